"""Record the operations that derive a value, and do them again when it is read in a later iteration.

Only leaves, and other tensors changed in place, can make the result differ. Every other input is what
it was, whatever has become of its name.
"""

from __future__ import annotations

import contextlib
import itertools
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.distributions.utils import lazy_property
from torch.utils.weak import WeakIdKeyDictionary

from autograd_magic.meanings import Replayed
from autograd_magic.program.source import Statement
from autograd_magic.torch_api.steering import Call, tensors_of
from autograd_magic.trace.records import Pass
from autograd_magic.verify.steering.rule import Iterations, Position, Proceed, Rule

_LAZY_PROPERTY = lazy_property.__get__.__code__
_PROPERTY_DEPTH = 16  # frames between it and us


@dataclass(eq=False)
class _Tape:
    """Operations that are connected by their results."""

    era: int
    steps: list[tuple[int, Call, bool, list[_Result]]] = field(default_factory=list)  # order, grad mode
    values: dict[_Result, torch.Tensor] | None = None  # of the last replay
    joined: _Tape | None = None

    @property
    def whole(self) -> _Tape:
        tape = self
        while tape.joined:
            tape = tape.joined
        return tape

    def replay(self, era: int, current: Callable[[torch.Tensor], torch.Tensor]) -> None:
        """`current` brings an input up to date, if it is on a tape of its own."""
        values: dict[_Result, torch.Tensor] = {}
        for _, call, grad_mode, results in sorted(self.steps, key=lambda step: step[0]):
            with torch.set_grad_enabled(grad_mode):
                values.update(
                    zip(
                        results,
                        tensors_of(call.mapped(current).mapped(values.get, _Result).run()),
                        strict=False,
                    )
                )
        self.era, self.values = era, values


@dataclass(eq=False)
class _Result:
    """Stands for a tensor on a tape, which must not keep it alive."""

    tape: _Tape


class Replaying(Rule):
    """For all such meanings of a chain together: one value may be derived from another."""

    def __init__(self, meanings: Sequence[Replayed], position: Position) -> None:
        self._meanings = meanings
        self._lines = frozenset().union(*(meaning.lines for meaning in meanings))
        self._moved = frozenset().union(*(meaning.moved for meaning in meanings))
        self._position = position
        self._iterations = [Iterations(meaning.period, position) for meaning in meanings if meaning.period]
        self._results = WeakIdKeyDictionary()
        self._stands_for: dict[int, torch.Tensor] = {}  # for the arguments of the call in hand
        self._arrivals = 0  # at the line before which it is derived
        self._order = 0
        self._in_prelude = False

    @property
    def _era(self) -> int:
        """A tape is replayed once for each value of this."""
        return self._arrivals + sum(iterations.count() for iterations in self._iterations)

    @contextlib.contextmanager
    def preparing(self, code: str) -> Iterator[None]:
        self._in_prelude = any(code in meaning.prelude for meaning in self._meanings)
        try:
            yield
        finally:
            self._in_prelude = False

    def before_statement(self, statement: Statement) -> None:
        self._arrivals += any(statement.place == meaning.before for meaning in self._meanings)

    def after_pass(self, record: Pass, reached: Sequence[torch.Tensor]) -> None:
        for iterations in self._iterations:
            iterations.note(record, reached)

    def read(self, tensor: torch.Tensor, is_written: bool) -> torch.Tensor:
        if (current := self._current(tensor)) is not tensor:
            self._stands_for[id(current)] = tensor
        return current

    def _current(self, tensor: torch.Tensor) -> torch.Tensor:
        era, result = self._era, self._results.get(tensor)
        if result is None:
            return tensor
        tape = result.tape.whole
        if tape.era != era:
            tape.replay(era, self._current)
        return tape.values.get(result, tensor) if tape.values else tensor

    def run(self, call: Call, proceed: Proceed) -> Any:
        places, originals, self._stands_for = self._position.now.places, self._stands_for, {}
        if not self._in_prelude and self._lines.isdisjoint(places) and not _fills_lazy_property():
            return proceed(call)
        tape, target = _Tape(self._era), call.target
        if target is not None and not _is_trained(target) and self._joined(target, tape) is target:
            originals.pop(id(target), None)
            # Each replay starts from the values that it has now, in a tensor of its own.
            self._record(tape, Call(torch.clone, (target.detach().clone(),), {}), [target])
        recorded = call.mapped(lambda tensor: self._joined(originals.get(id(tensor), tensor), tape))
        with torch.random.fork_rng(devices=[], enabled=not self._moved.isdisjoint(places)):
            result = proceed(call)
        self._record(tape, recorded, tensors_of(result), tensors_of([*call.args, *call.kwargs.values()]))
        return result

    def _joined(self, tensor: torch.Tensor, tape: _Tape) -> _Result | torch.Tensor:
        result: _Result | None = self._results.get(tensor)
        other = result.tape.whole if result else None
        if result is None or other is None or other.era != tape.era or other.values:
            return tensor
        if other is not tape:
            other.steps += tape.steps
            tape.steps, other.steps, other.joined = other.steps, [], tape
        return result

    def _record(
        self, tape: _Tape, call: Call, tensors: list[torch.Tensor], given: Sequence[torch.Tensor] = ()
    ) -> None:
        results = [_Result(tape) for _ in tensors]
        self._order += 1
        if tensors or call.function is torch.Tensor.__setitem__:
            tape.steps.append((self._order, call, torch.is_grad_enabled(), results))
        for tensor, result in zip(tensors, results, strict=True):
            if not any(tensor is argument for argument in given):  # as after `to`, or a write in place
                self._results[tensor] = result


def _fills_lazy_property() -> bool:
    """A distribution keeps what it derives on first use, such as `probs` from `logits`."""
    frames = itertools.islice(traceback.walk_stack(sys._getframe()), _PROPERTY_DEPTH)
    return any(frame.f_code is _LAZY_PROPERTY for frame, _ in frames)


def _is_trained(tensor: torch.Tensor) -> bool:
    return tensor.is_leaf and tensor.requires_grad

"""Record the flow of a trace. It slows every expression, so it is for the second look at a fault."""

from __future__ import annotations

import ast
import itertools
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import FunctionType, ModuleType
from typing import Any, TypeVar

import torch
from torch.utils.data import (
    DataLoader,
    DistributedSampler,
    RandomSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)

from autograd_magic.program.source import Statement
from autograd_magic.torch_api import graph
from autograd_magic.trace.finder import dict_of
from autograd_magic.trace.flow import Flow, SeenTensor, Value
from autograd_magic.trace.loop import Link, Loop
from autograd_magic.trace.scanner import grad_fn_of
from autograd_magic.trace.timeline import Timeline

T = TypeVar("T")

_ENDS = 8  # values kept from each end of the stretch between two passes, and items from each of a container
_MOST_KEPT = 16 * _ENDS  # from the start of a trace, and from its end
_MOST_PER_STRETCH = 500
_MOST_TENSORS = 64  # in one value
_MOST_DEPTH = 3
_SHUFFLING = (RandomSampler, SubsetRandomSampler, WeightedRandomSampler)
_OPAQUE = (torch.nn.Module, torch.optim.Optimizer, ModuleType, FunctionType, type, str, int, float)

_RawValue = tuple[
    Link, int, int, bool, tuple[SeenTensor, ...]
]  # a `Value` whose moment is still a link and run


@dataclass(slots=True)
class _KeptValues:
    """The values of one expression: the first and last of each stretch between two passes."""

    stretch: int = -1
    count: int = 0  # in this stretch
    early: list[_RawValue] = field(default_factory=list)
    late: deque[_RawValue] = field(default_factory=lambda: deque(maxlen=_MOST_KEPT))
    newest: deque[_RawValue] = field(default_factory=lambda: deque(maxlen=_ENDS))

    def keep(self, raw: _RawValue) -> None:
        (self.early if len(self.early) < _MOST_KEPT else self.late).append(raw)

    def end_stretch(self) -> None:
        while self.newest:
            self.keep(self.newest.popleft())
        self.count = 0


class FollowingTimeline(Timeline):
    """A timeline that also hears of each expression's value, and can pass on each statement's start."""

    def __init__(self, may_continue: Callable[[Loop], bool], allow_shell: bool) -> None:
        super().__init__(may_continue, allow_shell)
        self.listeners: list[Callable[[Statement], None]] = []
        self.on_value: Callable[[Statement, ast.expr, Any], None] | None = None
        self._shuffled: set[Statement] = set()
        self._kept: dict[tuple[int, int], _KeptValues] = {}

    def close(self) -> None:
        super().close()
        self.listeners, self.on_value = [], None  # they refer back to it

    def at(self, serial: int) -> None:
        super().at(serial)
        for listener in self.listeners if self.on_thread else ():
            listener(self.statements[serial])

    def saw(self, serial: int, index: int, value: T) -> T:
        if not self.on_thread or not self.run or graph.inside_transform():
            return value
        if self.on_value:
            self.on_value(self.statements[serial], self.statements[serial].expressions[index], value)
        kept = self._kept.get((serial, index)) or self._kept.setdefault((serial, index), _KeptValues())
        if kept.stretch != self._passes:
            kept.end_stretch()
            kept.stretch = self._passes
        kept.count += 1
        if issubclass(type(value), DataLoader) and _shuffles(value):
            self._shuffled.add(self.statements[serial])
        if kept.count <= _MOST_PER_STRETCH:
            with graph.unobserved():
                tensors = tuple(map(_seen, itertools.islice(_tensors_in(value, _MOST_DEPTH), _MOST_TENSORS)))
            raw = self.link, self.run, id(value), issubclass(type(value), torch.Tensor), tensors
            (kept.keep if kept.count <= _ENDS else kept.newest.append)(raw)
        return value

    def flow(self) -> Flow:
        flow = Flow(shuffled=self._shuffled)
        moments = {}
        for (serial, index), kept in self._kept.items():
            kept.end_stretch()
            statement = self.statements[serial]
            expression = statement.expressions[index]
            flow.statements[expression] = statement
            for link, run, *rest in (*kept.early, *kept.late):
                if id(link) not in moments:
                    moments[id(link)] = self.moment(link, run)
                flow.values.setdefault(expression, []).append(Value(moments[id(link)], *rest))  # type: ignore[arg-type]
        return flow


def _shuffles(loader: Any) -> bool:
    holders = (loader, dict_of(loader).get("batch_sampler"))
    return any(
        isinstance(sampler, _SHUFFLING) or (isinstance(sampler, DistributedSampler) and sampler.shuffle)
        for sampler in (dict_of(holder).get("sampler") for holder in holders)
    )


def _tensors_in(value: Any, depth: int) -> Iterator[torch.Tensor]:
    """The tensors in a value, found without running any of its code."""
    kind = type(value)
    if issubclass(kind, torch.Tensor):
        yield value
    elif depth and not issubclass(kind, _OPAQUE):
        base: Any = next((base for base in (list, tuple, deque) if issubclass(kind, base)), None)
        if base:
            size = base.__len__(value)
            ends = range(size) if size <= 2 * _ENDS else (*range(_ENDS), *range(size - _ENDS, size))
            items = [base.__getitem__(value, position) for position in ends]
        else:
            entries: Any = value if issubclass(kind, dict) else dict_of(value)
            items = list(itertools.islice(reversed(dict.values(entries)), 2 * _ENDS))
        for item in items:
            yield from _tensors_in(item, depth - 1)


def _seen(tensor: torch.Tensor) -> SeenTensor:
    node = grad_fn_of(tensor)
    if node is not None:
        graph.edges(node)  # lest a long chain of touched nodes overflow the stack when it is freed
    birth = None if node is None else graph.birth(node)
    return SeenTensor(birth, graph.storage_id(tensor), tensor.requires_grad)

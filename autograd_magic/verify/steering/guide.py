"""Carry out the meanings of a chain of remedies together."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from autograd_magic import meanings
from autograd_magic.meanings import Meaning
from autograd_magic.program.source import Statement
from autograd_magic.torch_api import graph, steering
from autograd_magic.torch_api.steering import Call
from autograd_magic.trace.guide import Stage
from autograd_magic.trace.records import Pass
from autograd_magic.verify.steering import cuts, passes, replay, restart, writes
from autograd_magic.verify.steering.rule import Position, Rule

_RULES: dict[type[Meaning], Callable[[Any, Position], Rule]] = {
    meanings.Restarted: restart.Restarting,
    meanings.Cloned: restart.Cloning,
    meanings.Constant: cuts.HoldingConstant,
    meanings.Truncated: cuts.Truncating,
    meanings.NewLeaf: cuts.MakingLeaves,
    meanings.Differentiated: passes.Differentiating,
    meanings.Postponed: writes.Postponing,
    meanings.PrivateWrite: writes.WritingToCopy,
    meanings.Unrecorded: writes.NotRecording,
    meanings.Copied: writes.Copying,
}


class Steering:
    """The guide of a reference run. With `rounding`, its gradients are disturbed by that much."""

    def __init__(self, chain: Sequence[Meaning], rounding: float = 0.0) -> None:
        self._chain = list(dict.fromkeys(chain))
        self._rounding = rounding
        self._rules: list[Rule] = []

    @contextlib.contextmanager
    def installed(self, stage: Stage) -> Iterator[None]:
        position = Position(stage)
        self._rules = [
            rule(m, position) for kind, rule in _RULES.items() for m in self._chain if type(m) is kind
        ]
        if replayed := [meaning for meaning in self._chain if isinstance(meaning, meanings.Replayed)]:
            # First: a value that has been derived anew is no longer old, and needs no cut.
            self._rules.insert(0, replay.Replaying(replayed, position))
        with contextlib.ExitStack() as stack:
            stack.callback(self._rules.clear)  # they hold tensors
            for rule in self._rules:
                stack.enter_context(rule.installed())
            if self._rules:
                stack.enter_context(steering.Intercepted(self._handle))
                stack.enter_context(steering.custom_functions(self._handle))
                stack.enter_context(steering.custom_function_inputs(self._read))
            if self._rounding:
                self._rules.insert(0, passes.Rounding(self._rounding))
            yield

    @contextlib.contextmanager
    def preparing(self, code: str) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for rule in self._rules:
                stack.enter_context(rule.preparing(code))
            yield

    def before_statement(self, statement: Statement) -> None:
        for rule in self._rules:
            rule.before_statement(statement)

    def after_pass(self, record: Pass, reached: Sequence[torch.Tensor]) -> None:
        for rule in self._rules:
            rule.after_pass(record, reached)

    def _read(self, tensor: torch.Tensor, target: torch.Tensor | None = None) -> torch.Tensor:
        is_written = tensor is target
        for rule in self._rules if tensor.requires_grad else ():
            tensor = rule.read(tensor, is_written)
        return tensor

    def _handle(self, call: Call) -> Any:
        if graph.inside_backward():
            return call.run()
        proceed: Callable[[Call], Any] = Call.run
        for rule in reversed(self._rules):
            proceed = functools.partial(rule.run, proceed=proceed)
        return proceed(call.mapped(functools.partial(self._read, target=call.target)))

"""Where in the training loop a line runs: before its backward pass, after it, or outside the loop."""

from __future__ import annotations

import ast
from functools import cached_property
from typing import Literal

from autograd_magic.program.source import Statement
from autograd_magic.trace.records import Moment, Trace

Phase = Literal["before", "after", "outside"]


class Phases:
    """Tells the phase of the lines that ran."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._known: dict[tuple[Statement, tuple[Statement, ...]], set[Phase]] = {}

    @cached_property
    def _by_key(self) -> dict[str, list[Statement]]:
        found: dict[str, list[Statement]] = {}
        for line in sorted(self._trace.executed, key=lambda line: line.serial):
            for key in line.read_keys | line.stored_keys:
                found.setdefault(key, []).append(line)
        return found

    def mentioning(self, key: str) -> list[Statement]:
        """The lines that ran, and read or store something of that name."""
        return self._by_key.get(key, [])

    def storing(self, key: str) -> list[Statement]:
        return [line for line in self.mentioning(key) if key in line.stored_keys]

    def runs_for_each_update(self, line: Statement) -> bool:
        moments = {at.moment.calls: at.moment for at in self._trace.passes if at.scan}
        return any(self.of(line, moment) - {"outside"} for moment in moments.values())

    def of(self, line: Statement, backward: Moment) -> set[Phase]:
        """The phases of a line, for the loop of this pass. In a function, those of the lines that call it."""
        key = line, backward.calls
        if key not in self._known:
            self._known[key] = set()  # for a function that calls itself
            self._known[key] = self._found(line, backward)
        return self._known[key]

    def _found(self, line: Statement, backward: Moment) -> set[Phase]:
        loops = [turn.loop for turn in backward.turns[-1:]]
        for depth, call in enumerate(backward.calls):
            if (call.function, call.source) == (line.function, line.source):
                around = [
                    *line.enclosing,
                    line,
                    *(s for outer in backward.calls[:depth] for s in outer.enclosing),
                ]
                if not all(loop in around for loop in loops):
                    return {"outside"}
                return {"before" if line.index <= call.index else "after"}
        if line.function is None:
            return {"outside"}
        name = line.function.class_name if line.function.name == "__init__" else line.function.name
        phases = {phase for caller in self.mentioning(name or "") for phase in self.of(caller, backward)}
        # No line names a `forward` or a hook.
        return phases or {"outside" if line.function.name == "__init__" else "before"}


def is_periodic(test: ast.expr) -> bool:
    """Is it a condition that comes round again and again, like `step % 100 == 0`?"""
    match test:
        case ast.Compare(left=part) | ast.UnaryOp(operand=part):
            return is_periodic(part)
        case ast.BoolOp(op=ast.Or(), values=parts):
            return any(map(is_periodic, parts))
    return isinstance(test, ast.BinOp) and isinstance(test.op, ast.Mod)

"""Note the numbers that conditions compare, and keep the program's own counters in step with a skip."""

from __future__ import annotations

import ast
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Integral
from threading import get_ident
from typing import Any, NamedTuple, TypeVar

from autograd_magic.program import syntax
from autograd_magic.program.gates import Gate
from autograd_magic.program.source import Statement
from autograd_magic.trace.loop import Loop

T = TypeVar("T")

_KEPT_SAMPLES = 3
_MOST_MEMBERS = 64


class Operands(NamedTuple):
    """The operands of a gate, or a counter's total, when an iteration first came to it."""

    position: int
    value: Any
    period: Any = 0
    bound: Any = 0


@dataclass(eq=False)
class Condition:
    """A gate, as one trace has seen it."""

    statement: Statement
    gate: Gate
    operands: list[Any]
    outcomes: Counter[bool] = field(default_factory=Counter)

    @cached_property
    def keys(self) -> set[str | None]:
        return set(map(syntax.key_of, ast.walk(self.gate.value)))


class Counts:
    """What the probes in conditions and in `count += 1` call. Keeps numbers alone, never a tensor."""

    def __init__(self, statements: Mapping[int, Statement], loops: Sequence[Loop]) -> None:
        self.thread: int | None = get_ident()
        self.conditions: dict[tuple[int, int], Condition] = {}
        self.owed: Counter[Statement] = Counter()  # by each counter, for iterations that did not run
        self._statements = statements
        self._loops = loops
        self._totals: Counter[Statement] = Counter()

    def operand(self, key: tuple[int, int], place: int, is_last: bool, value: T) -> T:
        if not self._loops or get_ident() != self.thread:
            return value
        condition = self.conditions.get(key) or self._condition(key)
        operands = condition.operands
        operands[place] = value if type(value) is int else _as_numbers(value)
        if is_last and None not in operands:
            try:
                condition.outcomes[outcome := condition.gate.holds(*operands)] += 1
                for loop in self._loops:
                    loop.outcomes.add((condition, outcome))
                due = self._due(condition) if self.owed else 0
                self._note(condition, operands[0] + due, operands[1], operands[2])
            except (TypeError, ArithmeticError):
                pass  # the program is about to say so itself
        return value

    def increment(self, serial: int, amount: Any) -> Any:
        if type(amount) is not int or not self._loops or get_ident() != self.thread:
            return amount
        line = self._statements[serial]
        due = self.owed.pop(line, 0)
        total = self._totals[line] + due
        self._totals[line] = total + amount
        self._note(line, total)
        return amount + due

    def _due(self, condition: Condition) -> int:
        return sum(amount for line, amount in self.owed.items() if line.stored_keys & condition.keys)

    def _condition(self, key: tuple[int, int]) -> Condition:
        statement = self._statements[key[0]]
        gate = statement.gates[key[1]]
        constants = [node.value if isinstance(node, ast.Constant) else None for node in gate.operands]
        return self.conditions.setdefault(key, Condition(statement, gate, constants))

    def _note(self, subject: Condition | Statement, value: Any, period: Any = 0, bound: Any = 0) -> None:
        for loop in reversed(self._loops):
            position = loop.position
            if (samples := loop.samples.get(subject)) is None:
                samples = loop.samples[subject] = deque(maxlen=_KEPT_SAMPLES)
            if not samples or samples[-1].position != position:
                samples.append(Operands(position, value, period, bound))
            elif samples[-1].value == value or subject in loop.moving:
                break
            else:
                loop.moving.add(subject)


def _as_numbers(value: Any) -> Any:
    kind = type(value)
    if kind is float:
        return value
    value = value[: _MOST_MEMBERS + 1] if kind is range else value  # a range may be too long for `len`
    if kind in (list, tuple, set, frozenset, dict, range):
        is_plain = len(value) <= _MOST_MEMBERS and all(type(member) is int for member in value)
        return frozenset(value) if is_plain else None
    return int(value) if kind is not bool and issubclass(kind, Integral) else None

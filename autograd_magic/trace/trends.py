"""Tell from a few iterations how a condition will come out in those to come."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from autograd_magic.trace.counts import Condition, Operands
from autograd_magic.trace.loop import Loop

_MOST_PERIODS = 64  # that are searched, for a value that moves by more than one


@dataclass(frozen=True)
class Trend:
    """A condition on a whole number that moves by the same amount in each iteration of a loop."""

    condition: Condition
    last: Operands
    step: int  # of the value against the bound, from one tick to the next
    ticks: int  # in an iteration: more than one where an inner loop moves the value too

    @property
    def is_periodic(self) -> bool:
        return bool(self.last.period)

    def at(self, position: int) -> bool:
        return self._holds((position - self.last.position) * self.ticks)

    def first(self, outcome: bool, start: int) -> float:
        """The first position from `start` on at which it comes out so; infinity if there is none."""
        begin = (start - self.last.position) * self.ticks
        ticks = [begin, begin + 1, *self._crossings(begin)]
        found = min((t for t in ticks if t >= begin and self._holds(t) == outcome), default=None)
        return math.inf if found is None else self.last.position + found // self.ticks

    def next_change(self, position: int) -> float:
        return self.first(not self.at(position), position + 1)

    def _holds(self, tick: int) -> bool:
        return self.condition.gate.holds(self.last.value + tick * self.step, *self.last[2:])

    def _crossings(self, begin: int) -> Iterator[int]:
        _, value, period, bound = self.last
        marks = [*bound] if isinstance(bound, frozenset) else [bound]
        if period:
            turn = (value + begin * self.step) // period
            turns = (turn + n * (1 if self.step > 0 else -1) for n in range(_MOST_PERIODS))
            marks = [n * period + mark for n in turns for mark in (0, *marks)]
        for mark in filter(math.isfinite, marks):
            tick = int((mark - value) // self.step)
            yield from (tick, tick + 1)


def trends_in(loop: Loop) -> list[Trend]:
    found = []
    for condition, samples in loop.samples.items():
        if isinstance(condition, Condition) and (step := _step(samples)):
            ticks = abs(step) if condition in loop.moving else 1
            found.append(Trend(condition, samples[-1], step // ticks, ticks))
    return found


def stands_still(samples: Sequence[Operands]) -> bool:
    return len(samples) > 1 and len({sample[1:] for sample in samples}) == 1


def slope(samples: Sequence[Operands], place: int = 1) -> int | None:
    """By how much an operand moves in each iteration. None unless that is one whole number."""
    slopes: set[int] = set()
    for before, after in itertools.pairwise(samples):
        if before[place] == after[place]:
            slopes.add(0)
            continue
        if type(before[place]) is not int or type(after[place]) is not int:
            return None
        each, rest = divmod(after[place] - before[place], after.position - before.position)
        if rest:
            return None
        slopes.add(each)
    return slopes.pop() if len(slopes) == 1 else None


def _step(samples: Sequence[Operands]) -> int:
    value, period, bound = (slope(samples, place) for place in (1, 2, 3))
    if value is None or period != 0 or bound is None or (bound and (value or samples[-1].period)):
        return 0
    return value - bound

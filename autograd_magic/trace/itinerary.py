"""Choose the iterations that a shortened loop has yet to visit: those at which its conditions change."""

from __future__ import annotations

import ast
import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from autograd_magic.program.hazards import Hazards
from autograd_magic.program.source import Statement
from autograd_magic.trace import iterators, loop_roles
from autograd_magic.trace.counts import Condition, Counts
from autograd_magic.trace.loop import Loop
from autograd_magic.trace.records import Trace
from autograd_magic.trace.trends import Trend, slope, stands_still, trends_in

_ENOUGH_TIMES = 3  # for each outcome: two show a carried graph, and three a growing one
_MOST_TRIES = 12  # for one condition, which may turn out not to follow the loop
_LEAST_SKIP = 3
_MOST_LEAD = 64  # iterations before the target at which a skip may land
_MOST_ROUNDS = 50
_EXITS = (ast.Break, ast.Return, ast.Raise)


class Need(NamedTuple):
    """What the loop lacks, beyond the outcomes that matter in themselves."""

    has_doubts: bool  # so any condition may be the one that leads to the missing lines
    awaits_update: bool


class Itinerary:
    """Plans the skips of all the loops of one trace."""

    def __init__(self, trace: Trace, counts: Counts, hazards: Callable[[], Hazards]) -> None:
        self._trace = trace
        self._counts = counts
        self._hazards = hazards
        self._matters: dict[Condition, bool] = {}
        self._ends: dict[Statement, bool] = {}  # whether a visit to its last iteration ran anything new
        self._fixed: set[Condition] = set()
        self._judged: set[tuple[Condition, Statement]] = set()
        self._open: set[Condition] = set()

    @property
    def settled(self) -> dict[ast.expr, bool]:
        """For each condition on moving numbers: would it have stayed so in every iteration left out?"""
        return {own.gate.node: own not in self._open for own in self._fixed | self._open}

    def next_skip(self, loop: Loop, need: Need, counters: Sequence[Statement]) -> int | None:
        """How many iterations to pass over: 0 to go on as it is, None if nothing is left to see."""
        trends, here, length = trends_in(loop), loop.position, extent(loop)
        has_counter = bool(counters or iterators.shift_of(loop.iterator))
        # A loop of unknown length may never get to a change that comes only once.
        once = (trend.next_change(here) - 1 for trend in trends if not trend.is_periodic)
        end = min(once, default=math.inf) if length is None else length
        targets = self._targets(loop, trends, need._replace(has_doubts=False), end)
        if not targets:  # only now are the doubts known not to lie behind a condition that matters
            targets = self._targets(loop, trends, need, end)
            if has_counter and length and self._ends.get(loop.statement, need.has_doubts):
                targets.append((end, loop.statement))
        target, reason = min(targets, key=lambda pair: pair[0], default=(math.inf, loop.statement))
        barriers = [(trend.next_change(here), trend) for trend in trends if _is_barrier(trend)]
        ends = (at for at, trend in barriers if trend.condition.statement is loop.statement)
        if target >= min(ends, default=math.inf):
            return None
        stop = int(min([target, *(at for at, _ in barriers)]))
        # What changes for good is met with the iteration before it. A counter is late by one.
        is_direct = not counters and isinstance(reason, Condition) and reason.gate.period and stop == target
        landing = _seamless(stop if is_direct else stop - 1, here, trends)
        skip = landing - here - 1
        if skip >= _LEAST_SKIP and not has_counter:
            return None
        loop.tries[reason] = loop.tries.get(reason, 0) + (skip >= _LEAST_SKIP or stop == here + 1)
        return skip if skip >= _LEAST_SKIP else 0

    def note_end(self, loop: Loop, *, has_news: bool) -> None:
        """Note whether its last iteration ran anything new, which the code after it may count on."""
        self._ends[loop.statement] = has_news or self._ends.get(loop.statement, False)

    def counters(self, loop: Loop, lines: Iterable[Statement]) -> list[Statement]:
        """Those that a condition on numbers reads, that move steadily, and that these lines never reset."""
        steady = [key for key, own in loop.samples.items() if isinstance(key, Statement) and slope(own)]
        read = {key for own in self._counts.conditions.values() if own.outcomes for key in own.keys}
        stores = Counter(key for line in set(lines) for key in line.stored_keys) if steady else {}
        return [line for line in steady if any(stores.get(key) == 1 for key in line.stored_keys & read)]

    def awaited(self, counters: Sequence[Statement]) -> list[Statement]:
        """The counters that a condition is still waiting on."""
        conditions = self._counts.conditions.values()
        keys = {key for c in conditions if self._unseen(c) and self._does_matter(c) for key in c.keys}
        return [line for line in counters if line.stored_keys & keys]

    def advance(self, loop: Loop, counters: Sequence[Statement], iterations: int) -> tuple[Statement, ...]:
        """Count these iterations as done. Gives the lines that would have come and gone in them."""
        for line in counters:
            self._counts.owed[line] += (slope(loop.samples[line]) or 0) * iterations
        here = loop.position
        changing = [own.condition for own in trends_in(loop) if own.next_change(here) <= here + iterations]
        self._open.update(changing)
        statements = [condition.statement for condition in changing]
        return tuple(
            line for own in statements for line in (own, *loop_roles.lines_of(own, self._trace.program))
        )

    def leave(self, loop: Loop, *, is_whole_inside: bool) -> None:
        """Note which conditions the rest of this loop could have changed."""
        end, here = extent(loop), loop.position
        # A count of inner iterations moves more slowly here than in a whole run.
        lasting = {
            trend.condition: trend.at(here)
            for trend in trends_in(loop)
            if end and trend.next_change(here) > end
            if is_whole_inside or trend.condition.keys - {None} <= loop.statement.stored_keys
        }
        shut = [condition for condition, outcome in lasting.items() if not outcome]
        for condition, samples in loop.samples.items():
            if not isinstance(condition, Condition):
                continue
            is_judged = len(samples) < 2 and (condition, loop.statement) in self._judged
            self._judged.add((condition, loop.statement))
            if condition in lasting or any(_is_behind(condition, own) for own in shut):
                self._fixed.add(condition)
            elif not (is_judged or stands_still(samples)):
                self._open.add(condition)

    def _targets(
        self, loop: Loop, trends: Sequence[Trend], need: Need, end: float
    ) -> list[tuple[float, Condition | Statement]]:
        wanted = ((trend, outcome) for trend in trends for outcome in self._wanted(trend, need, loop))
        arrivals = ((self._arrival(trend, outcome, trends, loop), trend) for trend, outcome in wanted)
        return [(at, trend.condition) for at, trend in arrivals if at <= end and at < math.inf]

    def _wanted(self, trend: Trend, need: Need, loop: Loop) -> list[bool]:
        condition = trend.condition
        if loop.tries.get(condition, 0) >= _MOST_TRIES or condition.statement.is_loop:
            return []
        if not self._does_matter(condition):
            return self._unseen(condition) if need.has_doubts else []
        if need.awaits_update and trend.is_periodic:
            return [not trend.at(loop.position)]
        # The code after the loop may count on it, so each execution of the loop has to get there.
        return [*self._unseen(condition), *(o for o in (True, False) if (condition, o) not in loop.outcomes)]

    @staticmethod
    def _unseen(condition: Condition) -> list[bool]:
        return [outcome for outcome in (True, False) if condition.outcomes[outcome] < _ENOUGH_TIMES]

    @staticmethod
    def _arrival(trend: Trend, outcome: bool, trends: Sequence[Trend], loop: Loop) -> float:
        """The next iteration with this outcome. For a nested condition, the others must let it be reached."""
        wanted = [(trend, outcome)]
        if trend.last.position < loop.position:
            seen = [sample.position for sample in loop.samples[trend.condition]]
            outcomes = ((other, set(map(other.at, seen))) for other in trends if other is not trend)
            wanted += [(other, own.pop()) for other, own in outcomes if other.is_periodic and len(own) == 1]
        position = loop.position + 1
        for _ in range(_MOST_ROUNDS):
            latest = max(own.first(value, position) for own, value in wanted)
            if latest in (position, math.inf):
                return latest
            position = int(latest)
        return math.inf

    def _does_matter(self, condition: Condition) -> bool:
        """May it decide what becomes of a graph, by the lines that it runs or by those that it leaves out?"""
        if condition not in self._matters:
            own, hazards = condition.statement, self._hazards()
            lines = list(loop_roles.lines_of(own, self._trace.program))
            self._matters[condition] = any(isinstance(line.node, ast.Continue) for line in own.inner) or any(
                hazards.touches_graph(line) or hazards.replaces_graph(line) for line in (own, *lines)
            )
        return self._matters[condition]


def extent(loop: Loop) -> float | None:
    """Its iterations in a whole run. A `while` has as many as its condition allows."""
    if isinstance(loop.statement.node, ast.While):
        return math.inf
    return None if loop.iterator is None else iterators.extent(loop.iterator, loop.iterations)


def _is_barrier(trend: Trend) -> bool:
    """Does it change only once, or may it end the loop? No skip goes past such a change."""
    inner = trend.condition.statement.inner
    return not trend.is_periodic or any(isinstance(line.node, _EXITS) for line in inner)


def _is_behind(condition: Condition, guard: Condition) -> bool:
    """Is it looked at only when the guard holds, as in `guard and condition`, or in the guard's block?"""
    node, own = guard.statement.node, condition.gate.node
    if not isinstance(node, ast.If):
        return False
    parts = (
        node.test.values
        if isinstance(node.test, ast.BoolOp) and isinstance(node.test.op, ast.And)
        else [node.test]
    )
    if guard.gate.node not in parts:
        return False
    later: list[ast.AST] = [*parts[parts.index(guard.gate.node) + 1 :], *node.body]
    return any(own in ast.walk(part) for part in later)


def _seamless(latest: int, here: int, trends: Sequence[Trend]) -> int:
    """A position whose predecessor is like the iteration that just ran, so that windows stay whole."""
    periodic = [trend for trend in trends if trend.is_periodic and trend.ticks == 1]
    positions = range(latest, max(here, latest - _MOST_LEAD), -1)
    return next((p for p in positions if all(t.at(p - 1) == t.at(here) for t in periodic)), here + 1)

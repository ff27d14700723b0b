"""Decide where long loops skip ahead or stop, so that a check takes seconds and still sees every boundary."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Protocol

import torch

from autograd_magic.program.hazards import Hazards
from autograd_magic.program.source import Statement
from autograd_magic.torch_api import graph
from autograd_magic.trace import iterators, loop_roles
from autograd_magic.trace.itinerary import Itinerary, Need, extent
from autograd_magic.trace.library_loops import LibraryLoops
from autograd_magic.trace.loop import Loop
from autograd_magic.trace.pace import Deadlines, Pace, least_updates
from autograd_magic.trace.records import Shortcut, ShortcutKey, Trace
from autograd_magic.trace.timeline import WATCHED_EXECUTIONS, Timeline

_AMPLE_ITERATIONS = 3  # of every loop, while they are cheap
_WATCHED_ITERATIONS = 4
_SHORT_SHARE = 0.25  # of the allowance, for a loop with no backward pass
_WHOLE_IF_WITHIN = 4  # times the limit


class Observer(Protocol):
    """What only the tracer can tell."""

    def count_updates(self, look_again: bool) -> int: ...
    def count_evaluations(self) -> int: ...
    def is_premature(self, shortcut: Shortcut) -> bool: ...
    def hazards(self) -> Hazards: ...


@dataclass(frozen=True)
class _Role:
    """What a loop that has run no backward pass may be for."""

    may_train: bool
    warms_up: bool  # it may train, and has not yet
    builds: bool  # a model, data or one forward pass


@dataclass(slots=True)
class _Progress:
    """How far one execution of a loop has got."""

    started: float
    passes: int  # at entry
    updates: int  # at entry
    planned: list[Shortcut]
    stamp: int  # at entry
    shortcuts: int  # at entry
    coverage: int  # lines and arms that had run, when it last asked
    news: int = 0  # the last iteration that ran one for the first time
    landed: int = 0  # the iteration before the last skip
    last_update: int = 0  # the iteration that made it
    trains_itself: bool = False  # some pass was in none of the loops inside it
    updates_seen: int | None = None  # at the last iteration's start
    passes_seen: int = 0
    evaluations: int | None = None
    clock: int = field(default_factory=graph.clock)  # at entry
    role: _Role | None = None
    collects: bool | None = None


class Shortener:
    """Stops a training loop only just after an update, where the program's state is consistent."""

    def __init__(self, trace: Trace, pace: Pace, timeline: Timeline, observer: Observer) -> None:
        self.itinerary = Itinerary(trace, timeline.counts, lambda: observer.hazards())
        self.libraries = LibraryLoops(trace, pace, timeline)
        self._trace = trace
        self._pace = pace
        self._timeline = timeline
        self._observer = observer
        self._now: Callable[[], float] = pace.clock
        self._deadlines = Deadlines(pace)
        self._setting_up_since: float | None = None
        self._holding_backward: dict[Statement, bool] = {}
        self._doubts: dict[tuple[Statement, int], bool] = {}  # of a loop, at some coverage

    def begin_run(self) -> None:
        self._setting_up_since = self._now()
        self._set_deadlines()

    def note_pass(self) -> None:
        if not self._timeline.passes_in_run:
            self._end_set_up()
            self._deadlines.wait_from(self._now())

    def _end_set_up(self) -> None:
        """Imports and loading data do not come out of the time for training."""
        if self._setting_up_since is not None:
            self._trace.set_up_seconds += self._now() - self._setting_up_since
            self._setting_up_since = None
            self._set_deadlines()

    def _set_deadlines(self) -> None:
        self._deadlines = Deadlines(self._pace)
        self._timeline.deadline, self._timeline.time = self._deadlines.shortening, self._now

    def _holds_backward(self, loop: Statement) -> bool:
        if loop not in self._holding_backward:
            self._holding_backward[loop] = loop_roles.awaits_backward(loop, self._trace.program, ())
        return self._holding_backward[loop]

    @property
    def is_late(self) -> bool:
        return self._now() > self._deadlines.shortening and len(self._trace.passes) >= self._pace.least_passes

    def before_pass(self, statement: Statement, is_late: bool, is_mid_step: bool) -> None:
        """Raises a Stop if many updates went by with no loop of the user's to stop."""
        progress = self._timeline.loops[-1].progress if self._timeline.loops else None
        if is_late or self._pace.plan:
            updates = self._observer.count_updates(is_late and not graph.inside_backward())
            if progress:
                progress.trains_itself = False  # if the call is stopped, it was a loop inside this one
            self.libraries.before_pass(statement, updates, self._deadlines if is_late else None, is_mid_step)
        else:
            self.libraries.note_early_pass()
        if progress:
            progress.trains_itself = True

    def may_continue(self, loop: Loop) -> bool:
        progress: _Progress | None = loop.progress
        if loop.is_drawn:
            self.libraries.note_iteration()
        if progress is None:
            self._enter(loop)
            return True
        if progress.coverage != (coverage := self._timeline.coverage):
            progress.coverage, progress.news = coverage, loop.iterations
        if progress.planned and loop.iterations >= progress.planned[0].iterations:
            shortcut = progress.planned.pop(0)
            if shortcut.skipped:
                return self._skip(loop, shortcut.skipped, shortcut.updates)
            return self._shortcut(loop, shortcut.updates, shortcut.counts_on)
        if loop.skipped and loop.position >= (extent(loop) or math.inf):
            self.itinerary.note_end(loop, has_news=progress.news > progress.landed)
            return self._shortcut(loop, self._updates_in(progress))
        if not self.is_late or (progress.planned and self._pace.is_bound_to_plan):
            return True
        if len(self._trace.passes) == progress.passes:
            return self._may_go_untrained(loop, progress)
        return self._may_train(loop, progress)

    def free_run(self, loop: Loop) -> float:
        """How many iterations it may make unasked, while there is time."""
        if loop.skipped or (loop.iterations < _WATCHED_ITERATIONS and loop.execution <= WATCHED_EXECUTIONS):
            return 0
        planned: list[Shortcut] = loop.progress.planned
        return planned[0].iterations if planned else math.inf

    def _enter(self, loop: Loop) -> None:
        timeline = self._timeline
        if self._setting_up_since is not None and self._holds_backward(loop.statement):
            self._end_set_up()
        planned = list(self._pace.plan.get(self._key(loop), ())) if self._pace.plan else []
        passes, updates = len(self._trace.passes), self._observer.count_updates(False)
        loop.progress = _Progress(
            self._now(),
            passes,
            updates,
            planned,
            timeline.stamp,
            len(self._trace.shortcuts),
            timeline.coverage,
        )
        loop.progress.trains_itself = loop.is_drawn
        if timeline.loops[:1] == [loop]:
            timeline.counts.owed.clear()

    def _updates_in(self, progress: _Progress) -> int | None:
        has_trained = len(self._trace.passes) > progress.passes
        return self._observer.count_updates(False) - progress.updates if has_trained else None

    def _may_train(self, loop: Loop, progress: _Progress) -> bool:
        passes, updates = len(self._trace.passes), self._observer.count_updates(True)
        before = progress.updates if loop.iterations == 1 else progress.updates_seen
        just_updated = before is not None and updates > before
        just_ran_backward = passes > progress.passes_seen
        progress.updates_seen, progress.passes_seen = updates, passes
        progress.last_update = loop.iterations if just_updated else progress.last_update
        if not self._has_settled(loop, progress):
            return True
        made, now = updates - progress.updates, self._now()
        if self._may_be_part_of_step(loop, progress) and not self._is_endless(loop, progress, now):
            return True
        is_ready = just_updated and made >= least_updates(self._key(loop))
        awaits_update = loop.iterations > progress.last_update + 1
        if (skip := self._next_skip(loop, progress, awaits_update)) is not None:
            return self._skip(loop, skip, made)
        if is_ready:
            is_patient = self._pace.patient and now < self._deadlines.awaited_line
            return (is_patient and self._has_doubts(loop, progress)) or self._shortcut(loop, made)
        # An update may be many passes away: accumulation, warm-up, a scaler's skipped steps.
        is_over = now > self._deadlines.awaited_update and (
            just_ran_backward or self._is_endless(loop, progress, now)
        )
        return not is_over or just_updated or self._shortcut(loop, made)

    def _may_be_part_of_step(self, loop: Loop, progress: _Progress) -> bool:
        """Does it only take derivatives, for a loss that may need it whole? So does an inner optimization."""
        if self._pace.stops_evaluation and not loop_roles.is_in_forward(loop.statement):
            return False
        passes = self._trace.passes[progress.passes :]
        return self._timeline.loops[:1] != [loop] and all(at.is_grad for at in passes)

    def _has_settled(self, loop: Loop, progress: _Progress) -> bool:
        """Have enough iterations followed its newest line? A fault takes two passes to show."""
        if progress.collects is None:
            progress.collects = loop_roles.collects_graphs(
                loop.statement, self._observer.hazards, self._trace.program
            )
        after = 2 if progress.trains_itself or (progress.collects and progress.news) else 1
        least = progress.news + after
        is_cheap = self._now() < self._deadlines.spare_iterations
        return loop.iterations >= max(least, _AMPLE_ITERATIONS if is_cheap else 0)

    def _may_go_untrained(self, loop: Loop, progress: _Progress) -> bool:
        """May a loop with no backward pass so far go on? Only a slow warm-up or evaluation is stopped."""
        now = self._now()
        is_short = (
            now - progress.started <= self._pace.allowance * _SHORT_SHARE
            or loop.iterations < _AMPLE_ITERATIONS
        )
        if is_short or loop_roles.is_in_forward(loop.statement):
            return True
        role = progress.role = progress.role or self._role(loop, progress)
        if role.may_train:
            if not self._has_settled(loop, progress):
                return True
            if (skip := self._next_skip(loop, progress, awaits_update=False)) is not None:
                return self._skip(loop, skip, None)
        if role.warms_up:
            is_over = now > (
                self._deadlines.awaited_update if self._trace.passes else self._deadlines.warm_up
            )
        elif not self._pace.stops_evaluation:
            is_over = self._is_endless(loop, progress, now)
        else:
            before, progress.evaluations = progress.evaluations, self._observer.count_evaluations()
            calls_model = before is not None and progress.evaluations > before
            has_trained = self._timeline.passes_in_run > 0
            is_over = (
                (calls_model and has_trained)
                or (not role.builds and (calls_model or not torch.is_grad_enabled()))
                or self._is_endless(loop, progress, now)
            )
        return not is_over or self._shortcut(loop, None)

    def _is_endless(self, loop: Loop, progress: _Progress, now: float) -> bool:
        """Has it had the time of a loop that is needed whole, with no end in sight?"""
        spent, limit = now - progress.started, self._deadlines.limit
        if spent <= limit:
            return False
        return spent / loop.iterations * (extent(loop) or math.inf) > limit * _WHOLE_IF_WITHIN

    def _role(self, loop: Loop, progress: _Progress) -> _Role:
        statement, program, timeline = loop.statement, self._trace.program, self._timeline
        is_part_of_pass = graph.inside_backward() or any(
            call.function and call.function.name == "forward" for call in timeline.now().calls
        )
        return _Role(
            self._holds_backward(statement),
            loop_roles.awaits_backward(statement, program, timeline.executed),
            is_part_of_pass
            or loop_roles.builds(statement, program, makes_graphs=graph.clock() > progress.clock),
        )

    def _has_doubts(self, loop: Loop, progress: _Progress) -> bool:
        key = loop.statement, progress.coverage
        if key not in self._doubts:
            self._doubts[key] = self._observer.is_premature(self._record(loop, None))
        return self._doubts[key]

    def _next_skip(self, loop: Loop, progress: _Progress, awaits_update: bool) -> int | None:
        if loop.is_drawn or not self._pace.skips:
            return None
        need = Need(self._has_doubts(loop, progress), awaits_update)
        skip = self.itinerary.next_skip(loop, need, self._counters(loop, loop))
        # One more iteration shows what the one that it landed on has left behind.
        return 0 if skip and loop.skipped and loop.iterations == progress.landed + 1 else skip

    def _counters(self, loop: Loop, unreset_in: Loop) -> list[Statement]:
        functions = self._timeline.entered_since(unreset_in.progress.stamp) if loop.samples else ()
        lines = (line for part in (unreset_in.statement, *functions) for line in part.inner)
        return self.itinerary.counters(loop, lines)

    def _skip(self, loop: Loop, iterations: int, updates: int | None) -> bool:
        if iterations:
            passed = self.itinerary.advance(loop, self._counters(loop, loop), iterations)
            self._trace.shortcuts.append(
                replace(self._record(loop, updates), skipped=iterations, counts_on=True, passed=passed)
            )
            loop.shift = iterators.shift_of(loop.iterator)
            loop.skipped += iterations
            loop.progress.landed = loop.iterations
        return True

    def _shortcut(self, loop: Loop, updates: int | None, counts_on: bool | None = None) -> bool:
        shortcut, outermost = self._record(loop, updates), next(iter(self._timeline.loops), loop)
        inner_shortcuts = self._trace.shortcuts[loop.progress.shortcuts :]
        self.itinerary.leave(
            loop, is_whole_inside=all(other.key == shortcut.key for other in inner_shortcuts)
        )
        # A count that runs on through the epochs has to reach its marks in the epochs where it would.
        may_count_on = (self._pace.skips if counts_on is None else counts_on) and outermost is not loop
        counters = self.itinerary.awaited(self._counters(loop, outermost)) if may_count_on else ()
        if counters and shortcut.length:
            passed = self.itinerary.advance(loop, counters, shortcut.length - loop.position)
            shortcut = replace(shortcut, counts_on=True, passed=passed)
        self._trace.shortcuts.append(shortcut)
        return False

    def _record(self, loop: Loop, updates: int | None) -> Shortcut:
        end = loop.length or extent(loop)
        length = int(end) if end and end < math.inf else None
        functions = self._timeline.entered_since(loop.progress.stamp)
        passes = len(self._trace.passes)
        return Shortcut(self._key(loop), loop.statement, loop.iterations, length, updates, passes, functions)

    def _key(self, loop: Loop) -> ShortcutKey:
        return self._trace.runs, loop.statement.id, loop.execution

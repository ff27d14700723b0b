"""Decide where long loops stop, so that a check takes seconds and still sees every boundary."""

from __future__ import annotations

import ast
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from time import perf_counter

import torch

from autograd_magic.program import syntax
from autograd_magic.program.source import Statement
from autograd_magic.torch_api import graph
from autograd_magic.trace import loop_roles
from autograd_magic.trace.probes import is_probed
from autograd_magic.trace.records import Cut, CutKey, Trace
from autograd_magic.trace.timeline import Loop, Stop, Timeline

LEAST_UPDATES = 3
LEAST_ITERATIONS = 3
_PATIENCE = 4  # times the allowance, for a line yet to run or an update yet to come
_MOST_LATE_UPDATES = 100  # by one top-level statement, whatever its loops look like


class StopStatement(Stop):
    """Ends a top-level statement whose loop is out of the probes' reach, as in `Trainer.fit`."""


@dataclass(frozen=True)
class Pace:
    """How long one run may take."""

    allowance: float = math.inf  # seconds before loops start to be cut
    patient: bool = True  # go on for a while where lines have yet to run
    plan: Mapping[CutKey, Cut] = field(default_factory=dict)  # cuts to make again
    least_passes: int = 0  # make no new cut before this many


@dataclass(frozen=True)
class _Role:
    warms_up: bool
    builds: bool


@dataclass(slots=True)
class _Progress:
    started: float
    passes: int  # at entry
    updates: int  # at entry
    planned: Cut | None
    stamp: int  # at entry
    updates_seen: int | None = None  # at the last iteration's start
    passes_seen: int = 0
    evaluations: int | None = None
    clock: int = field(default_factory=graph.clock)  # at entry
    role: _Role | None = None


class Shortener:
    """Cuts a training loop only just after an update, where the program's state is consistent."""

    def __init__(
        self,
        trace: Trace,
        pace: Pace,
        count_updates: Callable[[bool], int],
        count_evaluations: Callable[[], int],
    ) -> None:
        self._trace = trace
        self._pace = pace
        self._count_updates = count_updates  # takes whether to look at the leaves again first
        self._count_evaluations = count_evaluations
        self._deadline = self._last_deadline = self._hard_deadline = math.inf
        self._anchor: tuple[object, int] | None = None
        self._anchored = (0, 0)  # passes and updates when the anchor last moved
        self._late_since: int | None = None
        self._first_stamp: int | None = None  # of the top-level statement's first pass
        self._passes_before_run = 0

    def begin_run(self, timeline: Timeline) -> None:
        now = perf_counter()
        timeline.deadline = self._deadline = now + self._pace.allowance
        self._last_deadline = now + self._pace.allowance * _PATIENCE
        self._hard_deadline = now + self._pace.allowance * _PATIENCE * 1.5
        self._passes_before_run = len(self._trace.passes)

    def begin_statement(self) -> None:
        self._anchor = self._late_since = self._first_stamp = None

    @property
    def is_late(self) -> bool:
        return perf_counter() > self._deadline and len(self._trace.passes) >= self._pace.least_passes

    def may_continue(self, loop: Loop, timeline: Timeline) -> bool:
        progress: _Progress | None = loop.progress
        if progress is None:
            planned = self._pace.plan.get(self._key(loop)) if self._pace.plan else None
            loop.progress = _Progress(
                perf_counter(), len(self._trace.passes), self._count_updates(False), planned, timeline.stamp
            )
            return True
        if progress.planned and loop.iterations >= progress.planned.iterations:
            return self._cut(loop, progress.planned.updates, timeline)
        if not self.is_late:
            return True
        if len(self._trace.passes) == progress.passes:
            return self._may_go_untrained(loop, progress, timeline)
        return self._may_train(loop, progress, timeline)

    def may_draw(self, loop: Loop, timeline: Timeline) -> bool:
        """For a comprehension, or a generator's loop, whose last item ran a backward pass."""
        self._anchored = len(self._trace.passes), self._count_updates(False)  # it is within reach
        return self.may_continue(loop, timeline)

    def free_run(self, loop: Loop) -> float:
        """How many iterations it may make unasked, while there is time."""
        planned: Cut | None = loop.progress.planned
        return planned.iterations if planned else math.inf

    def _may_train(self, loop: Loop, progress: _Progress, timeline: Timeline) -> bool:
        passes, updates = len(self._trace.passes), self._count_updates(True)
        just_updated = progress.updates_seen is not None and updates > progress.updates_seen
        just_ran_backward = passes > progress.passes_seen
        progress.updates_seen, progress.passes_seen = updates, passes
        made = updates - progress.updates
        if loop.iterations < LEAST_ITERATIONS:
            return True
        if perf_counter() > self._last_deadline:
            # An update may be many passes away: accumulation, warm-up, a scaler's skipped steps.
            out_of_time = perf_counter() > self._hard_deadline
            enough = (just_updated and made >= LEAST_UPDATES) or (out_of_time and just_ran_backward)
            return not enough or self._cut(loop, made, timeline)
        if not just_updated or made < LEAST_UPDATES:
            return True
        if self._pace.patient and self._awaits_a_line(loop, timeline):
            return True
        return self._cut(loop, made, timeline)

    def _awaits_a_line(self, loop: Loop, timeline: Timeline) -> bool:
        return any(matters(inner) and inner.serial not in timeline.executed for inner in loop.statement.inner)

    def _may_go_untrained(self, loop: Loop, progress: _Progress, timeline: Timeline) -> bool:
        """With no backward pass in it so far, cut only a slow loop that warms up or evaluates."""
        now = perf_counter()
        if now - progress.started <= self._pace.allowance / _PATIENCE or is_in_forward(loop.statement):
            return True
        role = progress.role = progress.role or self._role(loop, progress, timeline)
        if role.warms_up:
            is_over = now > self._hard_deadline
        else:
            before, progress.evaluations = progress.evaluations, self._count_evaluations()
            calls_model = before is not None and progress.evaluations > before
            has_trained = len(self._trace.passes) > self._passes_before_run
            is_over = (calls_model and has_trained) or (
                not role.builds and (calls_model or not torch.is_grad_enabled())
            )
        return not is_over or loop.iterations < LEAST_ITERATIONS or self._cut(loop, None, timeline)

    def _role(self, loop: Loop, progress: _Progress, timeline: Timeline) -> _Role:
        statement, program = loop.statement, self._trace.program
        is_part_of_pass = graph.inside_backward() or any(
            call.function and call.function.name == "forward" for call in timeline.now().calls
        )
        return _Role(
            loop_roles.awaits_backward(statement, program, timeline.executed),
            is_part_of_pass
            or loop_roles.builds(statement, program, makes_graphs=graph.clock() > progress.clock),
        )

    def _key(self, loop: Loop) -> CutKey:
        return self._trace.runs, loop.statement.id, loop.entry

    def _cut(self, loop: Loop, updates: int | None, timeline: Timeline) -> bool:
        passes, functions = len(self._trace.passes), timeline.entered_since(loop.progress.stamp)
        self._trace.cuts.append(
            Cut(self._key(loop), loop.statement, loop.iterations, loop.length, updates, passes, functions)
        )
        return False

    def before_pass(self, statement: Statement, timeline: Timeline) -> None:
        """Raises StopStatement if many updates went by with no loop of the user's to cut."""
        passes = len(self._trace.passes)
        self._first_stamp = self._first_stamp or timeline.stamp + 1
        anchor = (timeline.loops[0], timeline.loops[0].iterations) if timeline.loops else (statement, 0)
        if anchor != self._anchor:
            self._anchor, self._anchored = anchor, (passes, self._count_updates(False))
        key = (self._trace.runs, statement.id, 0)
        planned = self._pace.plan.get(key) if self._pace.plan else None
        in_run = passes - self._passes_before_run
        if not (planned and in_run >= planned.iterations):
            if not self.is_late:
                return
            updates = self._count_updates(False)
            self._late_since = updates if self._late_since is None else self._late_since
            overdue = perf_counter() > self._last_deadline and passes - self._anchored[0] >= LEAST_ITERATIONS
            unreachable = not timeline.loops and (updates - self._anchored[1] >= LEAST_UPDATES or overdue)
            endless = (
                updates - self._late_since >= _MOST_LATE_UPDATES and perf_counter() > self._last_deadline
            )
            if not unreachable and not endless:
                return
        made = self._count_updates(False) - (0 if timeline.loops else self._anchored[1])
        functions = timeline.entered_since(self._first_stamp)
        self._trace.cuts.append(Cut(key, statement, in_run, None, made, passes, functions))
        self._trace.abandoned.append(timeline.now().calls)
        raise StopStatement


def is_in_forward(statement: Statement) -> bool:
    return statement.function is not None and statement.function.name in ("forward", "__call__")


def matters(statement: Statement) -> bool:
    """Could running this statement change a verdict? Printing and leaving a loop cannot."""
    if not is_probed(statement) or statement.name or isinstance(statement.node, _CONTROL):
        return False
    if any(
        isinstance(outer.node, ast.Try) and statement.node not in outer.node.body
        for outer in statement.enclosing
    ):
        return False
    return not (statement.value and syntax.called_name(statement.value) == "print")


_CONTROL = (ast.Break, ast.Continue, ast.Pass, ast.Raise, ast.Assert, ast.Global, ast.Nonlocal)

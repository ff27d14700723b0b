"""Stop training whose loop no probe can reach: in `Trainer.fit`, in `scipy.optimize`, or on a thread."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from autograd_magic.program.source import Statement
from autograd_magic.torch_api import graph
from autograd_magic.trace.loop import Link, StopCall, StopStatement
from autograd_magic.trace.pace import LEAST_UPDATES, Deadlines, Pace
from autograd_magic.trace.records import Shortcut, ShortcutKey, Trace
from autograd_magic.trace.timeline import Timeline

_LEAST_PASSES = 3
_MOST_LATE_UPDATES = 100  # by one top-level statement, whatever its loops look like


@dataclass
class _Stretch:
    """One iteration of the user's innermost loop; where there is none, a top-level statement."""

    anchor: object
    passes: int  # at its start
    updates: int
    link: Link | None = None  # of the latest pass
    calls: Counter[tuple[Statement, ...]] = field(default_factory=Counter)  # of the user's code, by library


class LibraryLoops:
    """Counts the passes and updates that one call makes, and ends the call once it has shown enough."""

    def __init__(self, trace: Trace, pace: Pace, timeline: Timeline) -> None:
        self._trace = trace
        self._pace = pace
        self._timeline = timeline
        self._stretch: _Stretch | None = None
        self._late_since: int | None = None
        self._first_stamp = 0
        self._made: Counter[ShortcutKey] = Counter()

    def begin_statement(self) -> None:
        self._stretch = self._late_since = None
        self._first_stamp = 0

    def note_early_pass(self) -> None:
        """Note where the loop begins: what the statement calls before its first pass is no part of it."""
        self._first_stamp = self._first_stamp or self._timeline.stamp + 1

    def note_iteration(self) -> None:
        """A comprehension has moved on, so its passes are within reach."""
        self._stretch = None

    def before_pass(
        self, statement: Statement, updates: int, late: Deadlines | None, is_mid_step: bool
    ) -> None:
        """Raises a Stop to end the call. An optimizer that is stopped within its step cannot go on."""
        trace, timeline = self._trace, self._timeline
        self.note_early_pass()
        loop = timeline.loops[-1] if timeline.loops else None
        anchor = (loop, loop.iterations) if loop else statement
        if self._stretch is None or self._stretch.anchor != anchor:
            self._stretch = _Stretch(anchor, len(trace.passes), updates)
        stretch, key = self._stretch, (trace.runs, statement.id, 0)
        in_run = timeline.passes_in_run
        planned = self._pace.plan.get(key, ())[self._made[key] :]
        is_endless = late is not None and self._is_endless(updates, late)
        is_due = is_endless or (planned and in_run >= planned[0].iterations)
        if not is_due and (
            not late or (loop and is_mid_step) or not self._has_shown_enough(stretch, updates, late)
        ):
            return
        functions = timeline.entered_since(self._first_stamp if timeline.on_thread else 0)
        made = updates - (0 if is_endless else stretch.updates)
        calls = timeline.now().calls
        owner = loop.statement if loop and timeline.on_thread and not is_endless else None
        call = next((line for line in calls if owner and owner in line.ancestors), statement)
        trace.shortcuts.append(Shortcut(key, call, in_run, None, made, len(trace.passes), functions))
        trace.abandoned.append(calls)
        self._made[key] += 1
        self._late_since = None if owner else self._late_since
        raise StopCall if owner else StopStatement

    def _is_endless(self, updates: int, late: Deadlines) -> bool:
        self._late_since = updates if self._late_since is None else self._late_since
        return updates - self._late_since >= _MOST_LATE_UPDATES and self._pace.clock() > late.awaited_update

    def _has_shown_enough(self, stretch: _Stretch, updates: int, late: Deadlines) -> bool:
        timeline = self._timeline
        is_overdue = self._pace.clock() > late.awaited_line
        has_updated = updates - stretch.updates >= LEAST_UPDATES
        if graph.inside_backward():
            return False
        if not timeline.loops or not timeline.on_thread:
            return has_updated or (is_overdue and len(self._trace.passes) - stretch.passes >= _LEAST_PASSES)
        # Within the user's loop, only one line's repeats are a loop. Those of `jacobian` are not: they
        # neither update nor come back to the user's code.
        calls = timeline.now().calls
        stretch.calls[calls] += has_updated or timeline.link is not stretch.link
        is_repeat, stretch.link = timeline.link is stretch.link, timeline.link
        if has_updated and is_repeat:
            return True
        return stretch.calls[calls] > _LEAST_PASSES and (has_updated or is_overdue)

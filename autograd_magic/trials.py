"""Trace a program as often as needed, each time from the same snapshot."""

from __future__ import annotations

import dataclasses
import functools
import math
import secrets
from collections.abc import Callable, Sequence
from time import perf_counter

from autograd_magic.diagnose import blockages, learning
from autograd_magic.diagnose.cause import Cause, Overwritten
from autograd_magic.host import Host
from autograd_magic.kinds import diagnose, diagnose_learning
from autograd_magic.options import Options
from autograd_magic.program.program import Program
from autograd_magic.sandbox import DryRun, SnapshotTooLarge
from autograd_magic.schema import Place
from autograd_magic.trace.entropy import repeatable
from autograd_magic.trace.pace import Pace, plan_of
from autograd_magic.trace.records import BackwardFault, Trace, ViewFault
from autograd_magic.trace.request import AT_START, TO_FAULT, USUAL, WHOLE, Course, Focus
from autograd_magic.trace.tracer import Tracer
from autograd_magic.trace.workspace import Workspace

# Shares of the budget that all the runs of one trace may take before their loops are shortened.
_FIRST_SHARE = 0.1
_LATER_SHARE = 0.04
_REFERENCE_SHARE = 0.4  # it takes the shortcuts of another trace, and this only stops one that goes astray
_SET_UP_SHARE = 2  # for the imports and data loading of all trials, on top of the budget
_LIMIT_SHARE = 0.5  # for one loop that later lines may need whole
_PASSES_FOR_SILENT_WRITES = 4
_MOST_PASSES_TO_REPEAT = 50  # in every later trace, if skipping sooner shows the same fault


@dataclasses.dataclass(frozen=True)
class Outcome:
    """A trace, and the causes of what went wrong in it."""

    trace: Trace
    causes: Sequence[Cause]
    preparations: tuple[str, ...] = ()  # that every later trial has to make too


def deadline_of(options: Options) -> float:
    return perf_counter() + options.budget


class Trials:
    """The trials of one check, which share a snapshot, a budget and a pace."""

    def __init__(
        self,
        workspace: Workspace,
        options: Options,
        dry_run: DryRun,
        host: Host,
        deadline: float,
    ) -> None:
        self._workspace = workspace
        self._options = options
        self._dry_run = dry_run
        self._host = host
        self._seed = secrets.randbits(64)
        self._deadline = deadline
        self._latest_deadline = deadline + options.budget * _SET_UP_SHARE
        self._pace = Pace(
            self._allowance(_FIRST_SHARE), limit=self._allowance(_LIMIT_SHARE), clock=perf_counter
        )

    @property
    def seconds_left(self) -> float:
        return self._deadline - perf_counter()

    def first(self, program: Program, preparations: tuple[str, ...] = ()) -> Outcome:
        """Trace and diagnose. Later traces take this one's shortcuts, and go at least as far as its fault."""
        is_as_written = not preparations and not any(source.previous for source in program.sources)
        self._pace = dataclasses.replace(self._pace, forgives=is_as_written)
        trace = self._scouted(program, preparations)
        least = trace.fault.at.index + 2 if isinstance(trace.fault, BackwardFault) else len(trace.passes[:1])
        self._pace = dataclasses.replace(
            self._pace,
            allowance=self._allowance(_LATER_SHARE),
            patient=bool(trace.fault and not trace.shortcuts),
            plan=plan_of(trace.shortcuts),
            least_passes=least,
            forgives=False,
            forgiven=_own_errors(trace) if is_as_written else self._pace.forgiven,
        )
        program = trace.program  # with the modules that it imported
        if not trace.fault and any(statement.writes_through_data for statement in trace.executed):
            logged = self.trace(
                program,
                preparations,
                Course(stop_at_fault=True, enough_passes=_PASSES_FOR_SILENT_WRITES),
                Focus(writes=True),
            )
            if logged.fault:
                return Outcome(logged, diagnose(logged), preparations)
        outcome = self.with_learning(self.examined(trace, preparations), preparations)
        return dataclasses.replace(outcome, preparations=preparations)

    def with_learning(self, outcome: Outcome, preparations: Sequence[str]) -> Outcome:
        """With the causes of what does not learn, too. Only a trace with no graph error can show them."""
        trace = outcome.trace
        if trace.fault:
            return outcome
        if learning.needs_closer_look(trace):
            self.closer_look(trace, preparations)
        causes = diagnose_learning(trace)
        # A graph that a cut keeps from its backward pass looks like a leak.
        leaks = [] if any(cause.finding.kind == "cut-graph" for cause in causes) else outcome.causes
        leaks = [leak for leak in leaks if not blockages.is_cut_off(leak, trace)]
        return dataclasses.replace(outcome, causes=[*causes, *leaks])

    def closer_look(self, trace: Trace, preparations: Sequence[str]) -> Trace:
        """Its start again, until each line has run backward, with the lineage of its values."""
        if trace.closer is None:
            course = Course(enough_passes=learning.passes_to_look_at(trace))
            focus = Focus(readings=True, flow=True, lineage=True)
            look = functools.partial(self.trace, trace.program, preparations, course, focus)
            trace.closer = self._at_late_terms(trace, look) or look()
        return trace.closer

    def _at_late_terms(self, trace: Trace, look: Callable[[], Trace]) -> Trace | None:
        """The look, skipping to a suspect term that is many passes away. A repair of it skips likewise."""
        late, pace = learning.late_suspects(trace), self._pace
        if not late or late[-1].index <= _MOST_PASSES_TO_REPEAT or self._options.no_shorten:
            return None
        self._pace = dataclasses.replace(pace, hurried=True, patient=True, plan={})
        trace.closer = sooner = look()
        is_found = any(own.at.new_lines and not own.is_note for own in blockages.find(trace))
        self._pace = dataclasses.replace(self._pace, plan=plan_of(sooner.shortcuts)) if is_found else pace
        return sooner if not sooner.failure and len(learning.late_suspects(sooner)) >= len(late) else None

    def _scouted(self, program: Program, preparations: Sequence[str]) -> Trace:
        """Trace; and again at another pace, if the shortcuts may be to blame or a quicker one will do."""
        trace = self.trace(program, preparations)
        has_failed = (trace.failure and not trace.failure.symptom) or (trace.excused and trace.unrun)
        stops = (own for own in trace.shortcuts if not own.skipped)
        if has_failed and any(own.updates is None or trace.passes[own.passes - 1].is_grad for own in stops):
            self._pace = dataclasses.replace(self._pace, stops_evaluation=False)
            trace = self.trace(program, preparations)
        if not any(shortcut.counts_on for shortcut in trace.shortcuts):
            return trace
        pace = self._pace
        if trace.failure or (trace.fault and not diagnose(trace)):  # the skipping may be to blame
            self._pace = dataclasses.replace(pace, skips=False)
            return self.trace(program, preparations)
        if trace.fault and len(trace.passes) > _MOST_PASSES_TO_REPEAT:
            self._pace = dataclasses.replace(pace, hurried=True)
            sooner = self.trace(program, preparations)
            if _identities(sooner) == _identities(trace):
                return sooner
            self._pace = pace
        return trace

    def trace(
        self,
        program: Program,
        preparations: Sequence[str],
        course: Course = WHOLE,
        focus: Focus = USUAL,
        following: Trace | None = None,
    ) -> Trace:
        """One trial. With `following`, loops are shortened as they were in that trace."""
        pace = self._pace
        if following:
            pace = Pace(
                self._allowance(_REFERENCE_SHARE),
                patient=False,
                plan=plan_of(following.shortcuts),
                is_bound_to_plan=True,
                least_passes=len(following.passes) + (not following.is_whole),
                skips=False,
                forgiven=pace.forgiven,
                stops_evaluation=pace.stops_evaluation,
                clock=pace.clock,
            )
        while True:
            with self._host.silenced(), self._dry_run.trial(), repeatable(self._seed):
                trace = Tracer(program, self._workspace, pace, course, focus).run(
                    self._options.runs, preparations
                )
            self._deadline = min(self._deadline + trace.set_up_seconds, self._latest_deadline)
            refused, trace.refused_writes = trace.refused_writes, []
            if any(map(self._dry_run.unlock, refused)):
                continue
            if trace.failure is None:
                return trace
            error = trace.failure.error
            if isinstance(error, SnapshotTooLarge):
                raise error
            # The error may be the sandbox's own, about an array that it had yet to copy.
            if not self._dry_run.unlock(error):
                # Only the first trace's error is shown, and its frames hold graphs.
                if (course, focus) != (WHOLE, USUAL):
                    error.__traceback__ = None
                return trace

    def examined(self, trace: Trace, preparations: Sequence[str]) -> Outcome:
        """Diagnose; where a pass, a write or a name is missing, after a slower look at just that."""
        if trace.fault and trace.has_gaps:
            trace = self._again(trace, preparations, USUAL)
        if (focus := _focus_for(trace, diagnose(trace))) != USUAL:
            trace = self._again(trace, preparations, focus)
        return Outcome(trace, diagnose(trace))

    def followed(self, outcome: Outcome, preparations: Sequence[str]) -> Outcome | None:
        """The same program again, with the flow that remedies need. None if it then shows no fault."""
        trace = outcome.trace
        focus = _focus_for(trace, outcome.causes)
        focus = dataclasses.replace(
            focus,
            flow=True,
            readings=not trace.fault,  # so that it can serve as a reference run
            every_pass=True,
            thorough_passes=focus.thorough_passes | trace.thorough_passes,
        )
        again = self.trace(trace.program, preparations, TO_FAULT, focus)
        if (closer := _focus_for(again, causes := diagnose(again))).writes > focus.writes:
            again = self.trace(
                trace.program, preparations, TO_FAULT, dataclasses.replace(focus, writes=closer.writes)
            )
            causes = diagnose(again)
        return Outcome(again, causes) if causes else None

    @staticmethod
    def is_fatal(error: Exception) -> bool:
        """Does it mean that no more trials may be made?"""
        return isinstance(error, SnapshotTooLarge)

    def _again(self, trace: Trace, preparations: Sequence[str], focus: Focus) -> Trace:
        """A program that does not repeat may not show its fault twice. Then the first trace has to do."""
        focus = dataclasses.replace(focus, every_pass=True)
        again = self.trace(trace.program, preparations, TO_FAULT, focus)
        return again if type(again.fault) is type(trace.fault) else trace

    def _allowance(self, share: float) -> float:
        return math.inf if self._options.no_shorten else self._options.budget * share / self._options.runs


def _own_errors(trace: Trace) -> frozenset[tuple[Place, str]]:
    """The errors passed over, for which no edit is to blame if they come again.

    At a line that reads a tensor at fault, an edit could cause another of the type, so the words count too.
    """
    causes = diagnose(trace) if trace.excused else ()
    at_fault = {key for cause in causes for binding in cause.bindings for key in binding.keys[-1:]}
    return frozenset(
        (line.place, type(own.error).__name__ if at_fault.isdisjoint(line.read_keys) else repr(own.error))
        for own in trace.excused
        if (line := own.statement)
    )


def _identities(trace: Trace) -> set[frozenset[str]]:
    return {cause.identity for cause in diagnose(trace)}


def _focus_for(trace: Trace, causes: Sequence[Cause]) -> Focus:
    if isinstance(trace.fault, ViewFault) or any(isinstance(cause, Overwritten) for cause in causes):
        return Focus(writes=True)
    unnamed = [
        cause for cause in causes if not cause.bindings or (cause.earlier and cause.earlier.scan is None)
    ]
    passes = {p.index if p else AT_START for cause in unnamed for p in (cause.earlier, cause.at)}
    return Focus(thorough_passes=frozenset(passes))

"""Run one more edit, and give a verdict on the whole chain of edits so far."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from autograd_magic.diagnose.cause import Cause, Overwritten, Refused
from autograd_magic.hotfix.optimizers import Keeper
from autograd_magic.kinds import diagnose
from autograd_magic.meanings import Cloned, Constant, Copied, Meaning, Replayed
from autograd_magic.program.program import Program
from autograd_magic.program.recipe import Recipe
from autograd_magic.program.source import Source, Statement
from autograd_magic.repair.edit.apply import apply
from autograd_magic.repair.remedies.assignables import healing
from autograd_magic.repair.remedies.candidate import Candidate
from autograd_magic.trace.records import Pass, Trace
from autograd_magic.trace.request import TO_FAULT, Course, Focus
from autograd_magic.trials import Outcome, Trials
from autograd_magic.verify import fit, routes
from autograd_magic.verify.reference import References
from autograd_magic.verify.steering.guide import Steering
from autograd_magic.verify.verdict import Failed, Passed, Unknown

_MOST_FORGIVEN_PASSES = 12
# An optimizer that only gains parameters keeps its state, in a trial as when the fix is applied.
_BEFORE_REGISTERING = f"__keeper = __import__('sys').modules[{Keeper.__module__!r}].Keeper(globals())"
_AFTER_REGISTERING = "__keeper.keep(); del __keeper"


@dataclass(frozen=True)
class Step:
    """One edit of a chain, and the cause that it is for."""

    cause: Cause
    candidate: Candidate
    programs: tuple[Program, Program] | None  # before and after; None once a later step has made it needless


@dataclass(frozen=True)
class Attempt:
    """A program with some edits made, and how it ran."""

    outcome: Outcome
    steps: tuple[Step, ...] = ()
    preparations: tuple[str, ...] = ()  # for it and for its reference run
    verdict: Passed | Unknown = dataclasses.field(default=Unknown("nothing was edited"))
    # For each preparation that only a trial may make, what to run in its place in the user's kernel.
    gentler: Mapping[str, tuple[str, ...]] = dataclasses.field(default_factory=dict)

    @property
    def trace(self) -> Trace:
        return self.outcome.trace

    @property
    def edits(self) -> list[Step]:
        """The steps that are still in the text."""
        return [step for step in self.steps if step.programs]

    @property
    def meanings(self) -> list[Meaning]:
        return [step.candidate.meaning for step in self.steps]

    @property
    def set_up(self) -> tuple[str, ...]:
        """All that has to run before the edited cell."""
        codes = (code for step in self.edits for code in step.candidate.stand_ins)
        stand_ins = [code for code in codes if code not in self.preparations]
        if any(code in self._registering for code in stand_ins):
            stand_ins = [_BEFORE_REGISTERING, *stand_ins, _AFTER_REGISTERING]
        return (*self.preparations, *stand_ins)

    @property
    def _registering(self) -> tuple[str, ...]:
        candidates = (step.candidate for step in self.edits if step.candidate.remedy == "register")
        return tuple(code for candidate in candidates for code in candidate.stand_ins)

    @property
    def recipe(self) -> Recipe:
        trace = self.trace
        loaded = (s for s in trace.program.context if s.module and not trace.executed.isdisjoint(_top(s)))
        return Recipe(
            trace.program,
            set_up=tuple(own for code in self.set_up for own in self.gentler.get(code, (code,))),
            tried=self.set_up,
            functions=frozenset(trace.entered),
            imported=frozenset(source.origin.file or "" for source in loaded),
            lasting=self._registering,
            runs=max(1, trace.runs),
            findings=len(self.outcome.causes),
            gets_through=trace.failure is None,
        )


def _top(source: Source) -> Iterator[Statement]:
    """The top-level statements of a source that has been edited. Others are not parsed for this."""
    return (s for s in source.statements if not s.parent) if source.previous else iter(())


class Judge:
    """Tries candidates for one program, and remembers the runs that this takes."""

    def __init__(self, original: Trace, trials: Trials) -> None:
        self.trained = routes.trained_in(original)
        self._original = original
        # Each of them may keep its graph, so no more than shows the steps of two iterations.
        self._forgiven_passes = min(2 * len(routes.first_iteration(original)) + 2, _MOST_FORGIVEN_PASSES)
        self._trials = trials
        self.references = References(original.program, trials)
        self._forgiving: dict[object, Trace] = {}
        self._edited: dict[object, Trace] = {}

    @property
    def runs(self) -> int:
        """How many edited programs it has run."""
        return len(self._edited)

    def look_past(self, cause: Cause, attempt: Attempt) -> Trace:
        """A run that gets past the fault, to show what is trained: it may strike before any step."""
        trace = self._forgiven(attempt.trace.program, attempt.set_up + healing(cause, attempt.trace))
        if cause.finding.kind == "computed-once" and not trace.updates and not self.trained:
            self.trained |= routes.sources_of(cause)
        return trace

    def _forgiven(self, program: Program, set_up: tuple[str, ...], *meanings: Meaning) -> Trace:
        """The first iterations as written, with no graph freed and no saved value overwritten."""
        key = program, set_up, meanings
        if key not in self._forgiving:
            course = Course(
                retain_all=True, enough_passes=self._forgiven_passes, guide=Steering([Copied(), *meanings])
            )
            self._forgiving[key] = self._trials.trace(program, set_up, course)
            self.trained |= routes.trained_in(self._forgiving[key])
        return self._forgiving[key]

    def attempt(self, parent: Attempt, cause: Cause, candidate: Candidate) -> Attempt | Failed:
        if isinstance(candidate.meaning, Constant) and (
            lost := self._lost_route(parent, cause, candidate.meaning, is_target=candidate.cuts_target)
        ):
            return lost
        if rival := candidate.unless_term_of:
            runs = [self._forgiven(parent.trace.program, parent.set_up, *way) for way in ([], [rival])]
            if routes.count_terms(runs[0]) < routes.count_terms(runs[1]):
                return Failed("a term of the loss would train nothing")
        try:
            program = apply(parent.trace.program, candidate.changes)
        except SyntaxError:
            return Failed("it does not parse")
        steps = (*parent.steps, Step(cause, candidate, (parent.trace.program, program)))
        preparations = tuple(dict.fromkeys(parent.preparations + candidate.preparations))
        attempt = self._run(program, Attempt(parent.outcome, steps, preparations, gentler=parent.gentler))
        trace = attempt.trace
        # After a merge the same state may still cross from one update to the next.
        if candidate.remedy != "merge" and any(
            _is_same_fault(found, cause) for found in attempt.outcome.causes
        ):
            return Failed("the fault remains")
        if candidate.needs_whole_run and (trace.shortcuts or trace.fault):
            return Failed("only a whole run could show that no old value is read")
        objection = fit.misfit(candidate.changes, parent.trace, trace) if not trace.failure else None
        if isinstance(candidate.meaning, Replayed) and candidate.meaning.period:
            objection = objection or routes.misderived(cause, trace)
        if isinstance(candidate.meaning, Cloned):
            objection = objection or routes.unused_copy(candidate.meaning, trace)
        return objection or self._judged(attempt)

    def reduced(self, attempt: Attempt, program: Program, step: Step) -> Attempt | Failed:
        """The attempt less one step's edit, which `program` lacks. It is held to the same reference."""
        steps = tuple(
            dataclasses.replace(own, programs=None) if own is step else own for own in attempt.steps
        )
        return self._judged(self._run(program, dataclasses.replace(attempt, steps=steps)))

    def _lost_route(self, parent: Attempt, cause: Cause, cut: Constant, *, is_target: bool) -> Failed | None:
        may_scale = cause.finding.kind not in ("shared-graph", "modified-in-place")
        known = parent.trace

        def lost(passes: Sequence[Pass], stepping: Trace) -> Failed | None:
            if is_target:
                return routes.lost_layer(cut, passes, self.trained)
            return routes.lost_route(cut, passes, stepping, self.trained, may_scale=may_scale)

        # Passes that were followed by their steps may settle it with no further run.
        stepped = known.passes[: known.updates[-1].passes] if known.updates else []
        return lost(stepped, known) or lost(
            [*self._forgiven(known.program, parent.set_up).passes, *known.passes],
            self.look_past(cause, parent),
        )

    def _run(self, program: Program, attempt: Attempt) -> Attempt:
        key = tuple(source.text for source in program.sources), attempt.set_up
        if key not in self._edited:
            self._edited[key] = self._trials.trace(program, attempt.set_up, TO_FAULT, Focus(readings=True))
            self.trained |= routes.trained_in(self._edited[key])
        return dataclasses.replace(attempt, outcome=Outcome(self._edited[key], diagnose(self._edited[key])))

    def _judged(self, attempt: Attempt) -> Attempt | Failed:
        trace, causes = attempt.trace, [step.cause for step in attempt.steps]
        keys = {binding.keys[-1] for cause in causes for binding in cause.bindings}
        # An error that is a finding of its own is for the next edit to repair.
        is_explained = trace.failure and any(
            own.finding.severity == "error" for own in attempt.outcome.causes
        )
        objection = None if is_explained else does_not_run(trace, keys)
        if not (trace.failure or self._original.passes):
            objection = None  # a cell that only evaluates
        if objection and self.references.fails_by_skipping(trace, attempt.meanings, attempt.preparations):
            objection = None
        if objection := objection or routes.starved(causes, self._original, trace, self.trained):
            return objection
        if trace.fault and not attempt.outcome.causes:
            return Failed("the fault remains")
        verdict = self.references.verdict(trace, attempt.meanings, attempt.preparations)
        return verdict if isinstance(verdict, Failed) else dataclasses.replace(attempt, verdict=verdict)


def does_not_run(trace: Trace, keys: set[str]) -> Failed | None:
    """Why this run rules its edits out, if it does. `keys` are the names that they concern."""
    failure = trace.failure
    if failure is None:
        return None if trace.passes or trace.fault else Failed("no backward pass is left")
    if "does not require grad" in str(failure.error):
        return Failed("nothing is left to learn", is_tempting=True)
    # A used-up schedule, a folder that exists by now or a typo further down is not the edit's doing.
    # The reference run then has to stop at the same line.
    statement = failure.statement
    has_trained = failure.run > 1 or len(trace.passes) > len(routes.first_iteration(trace))
    is_about_tensors = isinstance(failure.error, (RuntimeError, TypeError)) or "NoneType" in str(
        failure.error
    )
    if statement and has_trained and not is_about_tensors and keys.isdisjoint(statement.read_keys):
        is_as_written = (
            statement.place.text == statement.source.python_lines[statement.node.lineno - 1].strip()
        )
        if is_as_written:
            return None
    return Failed(f"it fails with {type(failure.error).__name__}")


def _is_same_fault(found: Cause, cause: Cause) -> bool:
    """Is it still there? Writes to one tensor are told apart by a closer look, which the next step takes."""
    if isinstance(found, Refused):  # the same tensor may be refused again, further on
        return found.stores[0].code == cause.stores[0].code
    if found.finding.kind == "shared-graph" and cause.earlier and _frees_next(found, cause.earlier):
        return False
    return not found.identity.isdisjoint(cause.identity) and not isinstance(found, Overwritten)


def _frees_next(found: Cause, former: Pass) -> bool:
    """Does a later pass than before free the graph? Each of several passes over one needs its own edit."""
    return found.earlier is not None and found.earlier.index > former.index

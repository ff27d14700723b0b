"""Try edits until all that is meant to learn does. A graph that is whole again may outlive its iteration."""

from __future__ import annotations

import dataclasses
import logging
from collections.abc import Callable, Iterator

from autograd_magic.diagnose.cause import Cause
from autograd_magic.diagnose.learning import NotLearning
from autograd_magic.kinds import diagnose, kind_of
from autograd_magic.repair import search, write_up
from autograd_magic.repair.edit.apply import apply
from autograd_magic.repair.remedies.candidate import Candidate
from autograd_magic.trace.request import TO_FAULT, Focus
from autograd_magic.trials import Outcome, Trials
from autograd_magic.verify import learning, routes
from autograd_magic.verify.judge import Attempt, Step, does_not_run
from autograd_magic.verify.verdict import Failed, Passed, Unknown

_MOST_STEPS = 8
_MOST_ATTEMPTS = 24
_LEAST_ATTEMPTS = 4  # made even when the budget is spent

_log = logging.getLogger(__name__)


def find_repair(outcome: Outcome, trials: Trials, progress: Callable[[str], None]) -> search.Found:
    """The best repair for findings of any kind."""
    start = Attempt(outcome, preparations=outcome.preparations, verdict=Passed(0, 0, state=False))
    found = search.Found(None, (), ("No edit could be verified.",), ())
    if not _not_learning(outcome):  # an error hides what does not learn
        found = search.find_repair(outcome, trials, progress)
        if not found.attempt or not (outcome.trace.fault or outcome.trace.failure):
            return found
        repaired = trials.with_learning(found.attempt.outcome, found.attempt.set_up)
        if not _not_learning(repaired):
            return found
        start = dataclasses.replace(found.attempt, outcome=repaired)
        found = dataclasses.replace(found, advice=())
    best = next(_Search(start, trials, progress).completions(start), start)
    known = {cause.finding.made_at for cause in (*outcome.causes, *found.hidden_causes)}
    leaks = {leak.identity for leak in diagnose(outcome.trace)}  # any other old graph is of an edit's making
    causes = [*(step.cause for step in best.steps), *best.outcome.causes]
    own = (cause for cause in causes if isinstance(cause, NotLearning) or cause.identity in leaks)
    hidden = [*found.hidden_causes, *(cause for cause in own if cause.finding.made_at not in known)]
    advice = tuple(dict.fromkeys(map(search.in_words, best.outcome.causes)))
    if not best.steps:
        return dataclasses.replace(found, advice=(*found.advice, *advice))
    repair = write_up.repair_of(best, outcome.trace, routes.trained_in(best.trace))
    return search.Found(repair, hidden, advice, found.notes, best)


def _not_learning(outcome: Outcome) -> list[NotLearning]:
    return [cause for cause in outcome.causes if isinstance(cause, NotLearning)]


class _Search:
    def __init__(self, start: Attempt, trials: Trials, progress: Callable[[str], None]) -> None:
        self._original = start.trace
        self._trials = trials
        self._progress = progress
        self._attempts = 0

    def completions(self, attempt: Attempt) -> Iterator[Attempt]:
        if not (causes := _not_learning(attempt.outcome)):
            if finished := self._finished(attempt):
                yield finished
            return
        cause = causes[0]
        if len(attempt.steps) == _MOST_STEPS or any(_is_same(step.cause, cause) for step in attempt.steps):
            return
        if _is_of_repair(cause, attempt):
            return
        for remedy in kind_of(cause).remedies(cause, attempt.trace, set()):
            for candidate in (candidate for candidate in remedy if candidate.changes and self._has_time()):
                result = self._try(attempt, cause, candidate)
                _log.debug("%s: %s", candidate, getattr(result, "verdict", result))
                if not isinstance(result, Failed):
                    yield from self.completions(result)

    def _has_time(self) -> bool:
        is_allowed = self._attempts < _MOST_ATTEMPTS and self._trials.seconds_left > 0
        return self._attempts < _LEAST_ATTEMPTS or is_allowed

    def _try(self, parent: Attempt, cause: NotLearning, candidate: Candidate) -> Attempt | Failed:
        self._attempts += 1
        self._progress(f"Trying {candidate.title}".replace("`", ""))
        try:
            program = apply(parent.trace.program, candidate.changes)
        except SyntaxError:
            return Failed("it does not parse")
        step = Step(cause, candidate, (parent.trace.program, program))
        attempt = dataclasses.replace(parent, steps=(*parent.steps, step))
        trace = self._trials.trace(program, attempt.set_up, TO_FAULT, Focus(readings=True))
        before = self._trials.closer_look(parent.trace, parent.set_up)
        verdict = learning.same_values(cause, before, trace)
        if isinstance(verdict, Failed):
            return verdict
        outcome = self._trials.with_learning(self._trials.examined(trace, attempt.set_up), attempt.set_up)
        if not outcome.causes and trace.failure and (objection := does_not_run(trace, set())):
            return objection
        verdict = parent.verdict if isinstance(parent.verdict, Unknown) else verdict
        return dataclasses.replace(attempt, outcome=outcome, verdict=verdict)

    def _finished(self, attempt: Attempt) -> Attempt | None:
        """The attempt with the faults of the other kinds repaired too, if it then learns as it should."""
        if attempt.outcome.causes:
            attempt = self._without_old_graphs(attempt)
        if (
            attempt.trace.fault
            or _not_learning(attempt.outcome)
            or (attempt.trace.failure and does_not_run(attempt.trace, set()))
        ):
            return None
        causes = [step.cause for step in attempt.steps if isinstance(step.cause, NotLearning)]
        losses = attempt.verdict.losses if isinstance(attempt.verdict, Passed) else 0
        verdict = learning.routes_verdict(causes, self._original, attempt.trace, losses)
        _log.debug("In the end: %s", verdict)
        if isinstance(verdict, Failed):
            return None
        return (
            attempt if isinstance(attempt.verdict, Unknown) else dataclasses.replace(attempt, verdict=verdict)
        )

    def _without_old_graphs(self, attempt: Attempt) -> Attempt:
        outcome = dataclasses.replace(attempt.outcome, preparations=attempt.set_up)
        if (more := search.best_attempt(outcome, self._trials, self._progress)) is None:
            return attempt
        outcome = self._trials.with_learning(more.outcome, more.set_up)
        verdict = more.verdict if isinstance(more.verdict, Unknown) else attempt.verdict
        gentler = {**attempt.gentler, **more.gentler}
        return Attempt(outcome, attempt.steps + more.steps, more.set_up, verdict, gentler)


def _is_of_repair(cause: Cause, attempt: Attempt) -> bool:
    """Is its line one that the repair of an old graph wrote? Taking that back would mend nothing."""
    edits = (step.programs for step in attempt.edits if not isinstance(step.cause, NotLearning))
    texts = ([own.text for own in program.sources] for pair in edits if pair for program in pair)
    has_line = [any(cause.stores[0].heading in text for text in own) for own in texts]
    return any(after and not before for before, after in zip(has_line[::2], has_line[1::2], strict=True))


def _is_same(one: Cause, other: Cause) -> bool:
    """Is it the same finding at the same line, so that the edit has not helped?"""
    return one.finding == other.finding and one.stores[0].code == other.stores[0].code

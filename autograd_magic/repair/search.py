"""Try edits until no finding is left. One error hides the next, so each edit gets a new diagnosis."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from autograd_magic.diagnose.cause import Cause, Overwritten
from autograd_magic.kinds import kind_of
from autograd_magic.meanings import Meaning
from autograd_magic.repair import failed_run, write_up
from autograd_magic.repair.edit.apply import undone
from autograd_magic.repair.remedies import retain
from autograd_magic.repair.remedies.assignables import healing
from autograd_magic.repair.remedies.candidate import Candidate, subject
from autograd_magic.repair.remedies.reallocate import starting_over
from autograd_magic.schema import Alternative, Remedy, Repair
from autograd_magic.trace.records import Trace
from autograd_magic.trace.request import Course
from autograd_magic.trials import Outcome, Trials
from autograd_magic.verify.comparison import computes_the_same
from autograd_magic.verify.judge import Attempt, Judge, Step
from autograd_magic.verify.verdict import Failed, Unknown

_MOST_STEPS = 8
_MOST_ATTEMPTS = 60
_LEAST_RUNS = 6  # of edited programs, made even when the budget is spent
_MOST_REJECTIONS = 2  # that the report explains
_MOST_ALTERNATIVES = 2
_RETAINED_PASSES = 12

_log = logging.getLogger(__name__)

Wanted = Callable[[Cause, Candidate], bool]


@dataclass(frozen=True)
class Found:
    """What a search came to."""

    repair: Repair | None
    hidden_causes: Sequence[Cause]  # that came to light once the first were repaired
    advice: tuple[str, ...]
    notes: tuple[str, ...]
    attempt: Attempt | None = None  # that the repair is of
    others: tuple[Attempt, ...] = ()  # that its alternatives are of


def find_repair(outcome: Outcome, trials: Trials, progress: Callable[[str], None]) -> Found:
    return _Search(outcome, trials, progress).run()


def best_attempt(outcome: Outcome, trials: Trials, progress: Callable[[str], None]) -> Attempt | None:
    """The best chain alone, with no alternatives or advice, for a program that is edited already."""
    search = _Search(outcome, trials, progress)
    best = search.best()
    return best and search.tidied(best)


class _Search:
    def __init__(self, outcome: Outcome, trials: Trials, progress: Callable[[str], None]) -> None:
        self._start = Attempt(outcome, preparations=outcome.preparations)
        self._trials = trials
        self._progress = progress
        self._judge = Judge(outcome.trace, trials)
        self._followed: dict[tuple[Trace, tuple[Meaning, ...]], Attempt] = {}
        self._tried: dict[object, Attempt | Failed] = {}
        self._rejections: dict[tuple[frozenset[str], Remedy], str] = {}
        self._notes: dict[str, None] = {}
        self._furthest = self._start

    def run(self) -> Found:
        best = self.best() or self._furthest
        if not best.steps or best.trace.fault:
            ran_out = "" if self._has_time() else " in the time allowed (`--budget` gives more)"
            advice = (f"No edit could be verified{ran_out}.", *map(in_words, self._start.outcome.causes))
            return Found(None, (), (*advice, *self._explained()), tuple(self._notes))
        leaks = best.outcome.causes
        best = best if leaks else self.tidied(best)
        if doubt := next(filter(None, (step.candidate.doubt for step in best.edits)), None):
            best = dataclasses.replace(best, verdict=Unknown(doubt))
        repair = write_up.repair_of(best, self._start.trace, self._judge.trained)
        others = list(self._alternatives(best)) if repair.verified else []
        repair = dataclasses.replace(repair, alternatives=tuple(alternative for alternative, _ in others))
        advice = (*map(in_words, leaks), *self._about_retaining(best), *self._explained(best))
        attempts = tuple(attempt for _, attempt in others)
        return Found(repair, self._hidden(best), advice, tuple(self._notes), best, attempts)

    def best(self, wanted: Wanted | None = None) -> Attempt | None:
        """The first chain that passes; failing that, the first that nothing speaks against."""
        likely = None
        for attempt in self._completions(self._start, wanted):
            if likely and not _intents(attempt) <= _intents(likely):
                continue  # that another meaning is easier to verify does not make it the one meant
            if not isinstance(attempt.verdict, Unknown):
                return attempt
            likely = likely or attempt
            if attempt.verdict.is_final:
                break
        return likely

    def _has_time(self) -> bool:
        has_budget = self._judge.runs < _LEAST_RUNS or self._trials.seconds_left > 0
        return has_budget and len(self._tried) < _MOST_ATTEMPTS

    def _completions(self, attempt: Attempt, wanted: Wanted | None) -> Iterator[Attempt]:
        """The chains that leave no finding: depth first, so the first is made of the likeliest edits."""
        if not attempt.outcome.causes:
            yield attempt
            return
        if len(attempt.steps) == _MOST_STEPS or not self._has_time():
            return
        attempt = self._with_flow(attempt)
        cause = min(attempt.outcome.causes, key=lambda cause: not kind_of(cause).goes_first)
        if any(
            step.cause.finding == cause.finding for step in attempt.steps if isinstance(cause, Overwritten)
        ):
            return
        postponed = []
        for candidate in self._candidates(attempt, cause):
            if wanted and not wanted(cause, candidate):
                continue
            if not self._has_time():
                break
            result = self._try(attempt, cause, candidate)
            if isinstance(result, Failed):
                if result.is_tempting and candidate.is_obvious and candidate.remedy in ("detach", "reorder"):
                    rejection = f"Tried {candidate.title}: {result.reason}."
                    self._rejections.setdefault((cause.identity, candidate.remedy), rejection)
                continue
            self._furthest = max(self._furthest, result, key=_progress_made)
            if candidate.remedy == "retain" and result.outcome.causes:
                postponed.append(result)  # what it brings to light may be its own doing
            else:
                yield from self._completions(result, wanted)
        for result in postponed:
            yield from self._completions(result, wanted)

    def _with_flow(self, attempt: Attempt) -> Attempt:
        key = attempt.trace, tuple(attempt.meanings)
        if key not in self._followed:
            outcome = failed_run.as_if_new(attempt.outcome, attempt.set_up, self._trials)
            preparations = attempt.preparations + outcome.preparations
            gentler = {**attempt.gentler, **_keeping_values(attempt.outcome, outcome.preparations)}
            self._followed[key] = dataclasses.replace(
                attempt, outcome=outcome, preparations=preparations, gentler=gentler
            )
            if not attempt.steps:
                self._judge.references.offer(outcome.trace, preparations)
        return self._followed[key]

    def _candidates(self, attempt: Attempt, cause: Cause) -> Iterator[Candidate]:
        if cause.advice:
            return
        if kind_of(cause).asks_what_is_trained:
            self._judge.look_past(cause, attempt)
        for remedy in kind_of(cause).remedies(cause, attempt.trace, self._judge.trained):
            try:
                yield from (candidate for candidate in remedy if candidate.changes)
            except Exception as error:
                self._note_failure(f"a remedy for {subject(cause)}", error)

    def _try(self, parent: Attempt, cause: Cause, candidate: Candidate) -> Attempt | Failed:
        terms = candidate.unless_term_of, candidate.cuts_target
        key = parent.trace, candidate.changes, (*parent.meanings, candidate.meaning), terms
        if key not in self._tried:
            self._progress(f"Trying {candidate.title}".replace("`", ""))
            try:
                self._tried[key] = self._judge.attempt(parent, cause, candidate)
                _log.debug("%s: %s", candidate, getattr(self._tried[key], "verdict", self._tried[key]))
            except Exception as error:
                self._note_failure(candidate.title, error)
                self._tried[key] = Failed("it could not be tried")
        return self._tried[key]

    def _note_failure(self, skipped: str, error: Exception) -> None:
        if self._trials.is_fatal(error):
            raise error
        _log.debug("Skipped %s", skipped, exc_info=error)
        self._notes[write_up.own_failure(f"Skipped {skipped}", error)] = None

    def tidied(self, best: Attempt) -> Attempt:
        """The chain less edits that later ones made needless, and any `retain_graph` that masked a fault."""
        for step in best.steps[:-1]:
            # An edit that no trial runs cannot be shown to be needless.
            was_run = not step.candidate.preparations and not step.candidate.stand_ins
            if was_run and step.programs and (program := undone(best.trace.program, *step.programs)):
                best = _if_as_good(self._judge.reduced(best, program, step), best) or best
        if all(s.cause.finding.severity == "warning" or s.candidate.remedy == "retain" for s in best.steps):
            return best
        kept = 0
        while kept < len(changes := retain.needless_retains(best.trace.passes)) and not best.trace.unrun:
            effect = "`retain_graph=True` is no longer needed."
            drop = Candidate(
                "without `retain_graph`", "drop-retain", (changes[kept],), effect, Meaning(), heals=True
            )
            dropped = _if_as_good(self._try(best, best.steps[-1].cause, drop), best)
            best, kept = dropped or best, kept + (dropped is None)
        return best

    def _alternatives(self, best: Attempt) -> Iterator[tuple[Alternative, Attempt]]:
        """For each choice that only intent can decide, the best repair that makes the other."""
        known = [best]
        for chosen in [step for step in best.edits if step.candidate.intent]:
            taken = {"", chosen.candidate.intent}
            while len(known) <= _MOST_ALTERNATIVES and self._trials.seconds_left > 0:
                # Tensors that got the same remedy, such as the parts of one state, get the other together.
                ways = (
                    functools.partial(_chooses_otherwise, chosen, frozenset(taken), a) for a in (True, False)
                )
                other = next(filter(None, map(self.best, ways)), None)
                steps = other.edits if other else []
                intents = [s.candidate.intent for s in steps if _is_same_choice(chosen, s.cause, s.candidate)]
                if other is None or not intents:
                    break
                taken.update(intents)
                other = self.tidied(other)
                if write_up.is_verified(other) and not any(
                    computes_the_same(k.trace, other.trace) for k in known
                ):
                    known.append(other)
                    edits = write_up.edits_of(other.trace.program)
                    yield Alternative(write_up.remedies_of(other), edits, f"If {intents[0]}."), other

    def _explained(self, best: Attempt | None = None) -> list[str]:
        """Tempting edits that lost, unless the same remedy won in another place."""
        won = {(step.cause.identity, step.candidate.remedy) for step in (best.steps if best else ())}
        return list(dict.fromkeys(text for key, text in self._rejections.items() if key not in won))[
            :_MOST_REJECTIONS
        ]

    def _about_retaining(self, best: Attempt) -> list[str]:
        """What happened when torch's own advice was followed."""
        if not self._start.trace.needed_freed_graph or "retain" in write_up.remedies_of(best):
            return []
        if self._trials.seconds_left <= 0:
            return []
        course = Course(retain_all=True, enough_passes=_RETAINED_PASSES, stop_at_fault=True)
        preparations = (
            best.preparations if failed_run.is_older(self._start.outcome) else self._start.preparations
        )
        return write_up.about_retaining(self._trials.trace(self._start.trace.program, preparations, course))

    def _hidden(self, best: Attempt) -> list[Cause]:
        known = list(self._start.outcome.causes)
        before_retain = itertools.takewhile(lambda step: step.candidate.remedy != "retain", best.steps)
        steps = best.steps[: len(list(before_retain)) + 1]
        for cause in (*(step.cause for step in steps), *best.outcome.causes):
            if all(cause.identity.isdisjoint(other.identity) for other in known):
                known.append(cause)
        return known[len(self._start.outcome.causes) :]


def in_words(cause: Cause) -> str:
    return cause.advice or cause.in_words or kind_of(cause).in_words.format(subject(cause))


def _keeping_values(outcome: Outcome, clearing: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """What to run in the kernel in place of each clearing: the user's history is only detached."""
    leaks = (
        cause
        for cause in outcome.causes
        if clearing and not cause.operations and not isinstance(cause, Overwritten)
    )
    return {
        code: () if index else healing(cause, outcome.trace)
        for cause in leaks
        for index, code in enumerate(own for own in starting_over(cause, outcome.trace) if own in clearing)
    }


def _intents(attempt: Attempt) -> set[str]:
    return {step.candidate.intent for step in attempt.steps} - {""}


def _if_as_good(result: Attempt | Failed, best: Attempt) -> Attempt | None:
    if isinstance(result, Failed) or result.outcome.causes:
        return None
    return result if type(result.verdict) is type(best.verdict) else None


def _is_same_choice(chosen: Step, cause: Cause, candidate: Candidate) -> bool:
    """Is it about the same tensor? Passes that share a graph are retained, or differentiated, all alike."""
    is_same_tensor = not cause.identity.isdisjoint(chosen.cause.identity)
    return is_same_tensor or chosen.candidate.remedy == candidate.remedy == "retain"


def _chooses_otherwise(
    chosen: Step, taken: frozenset[str], for_all_alike: bool, cause: Cause, candidate: Candidate
) -> bool:
    if _is_same_choice(chosen, cause, candidate):
        return candidate.intent not in taken
    return not for_all_alike or candidate.intent != chosen.candidate.intent


def _progress_made(attempt: Attempt) -> tuple[bool, int]:
    return not attempt.trace.fault, len(attempt.steps)

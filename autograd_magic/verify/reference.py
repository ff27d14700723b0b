"""Run the unedited program as a chain of remedies means it to run, and hold an edited one to that."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from autograd_magic.diagnose import wording
from autograd_magic.meanings import Meaning, Retained
from autograd_magic.program.program import Program
from autograd_magic.trace.records import BackwardFault, Trace
from autograd_magic.trace.request import Course, Focus
from autograd_magic.trials import Trials
from autograd_magic.verify.comparison import Difference, differences
from autograd_magic.verify.steering.guide import Steering
from autograd_magic.verify.verdict import Failed, Passed, Unknown, Verdict

_CHANCE = 30  # how many times further than a disturbed run an edit may stray, and still owe it to rounding
_LEAST_UPDATES = 3  # that must match where rounding soon takes over
_SINGLE_PRECISION = 2.0**-23


class References:
    """The reference runs of one program. Each is made once."""

    def __init__(self, program: Program, trials: Trials) -> None:
        self._program = program
        self._trials = trials
        self._made: dict[object, Trace] = {}

    def offer(self, trace: Trace, preparations: Sequence[str]) -> None:
        """A run of the program as it is stands for that of any chain which changes nothing computed."""
        if trace.readings and trace.is_whole and not trace.fault:
            self._made[
                (), tuple(preparations), 0.0, tuple(shortcut.mark for shortcut in trace.shortcuts), None
            ] = trace

    def verdict(self, edited: Trace, chain: Sequence[Meaning], preparations: Sequence[str]) -> Verdict:
        """How the edited run compares with its reference; if it has a fault left, as far as it got."""
        reference = self._run(edited, chain, preparations, 0.0)
        found = list(differences(reference, edited, chain, edited.rounding))
        matched = list(itertools.takewhile(lambda difference: difference.largest <= 1, found))
        if len(matched) == len(found):
            return _if_complete(reference, edited, matched)
        disturbed = self._run(edited, chain, preparations, edited.rounding or _SINGLE_PRECISION)
        spread = list(
            itertools.islice(differences(reference, disturbed, chain, edited.rounding), len(matched) + 1)
        )
        if not _is_within(found[len(matched)], spread):
            return _failure(found[len(matched)], matched)
        agreed = _passed(matched, until_rounding=True)
        if found[len(matched)].reading.kind == "state" or (agreed.updates or agreed.losses) >= _LEAST_UPDATES:
            return agreed
        return Unknown("two runs of the original do not agree with each other", is_final=not matched)

    def fails_by_skipping(self, edited: Trace, chain: Sequence[Meaning], preparations: Sequence[str]) -> bool:
        """Does the unedited program, skipping ahead in the same way, end with the same error?"""
        if not edited.failure or not any(shortcut.counts_on for shortcut in edited.shortcuts):
            return False
        failures = edited.failure, self._run(edited, chain, preparations, 0.0).failure
        return len({f and (repr(f.error), f.statement and f.statement.place) for f in failures}) == 1

    def _run(
        self, edited: Trace, chain: Sequence[Meaning], preparations: Sequence[str], rounding: float
    ) -> Trace:
        """The reference run. It takes the edited run's shortcuts, and goes no further than that got."""
        last = edited.fault.at.index + 1 if isinstance(edited.fault, BackwardFault) else None
        shortcuts = tuple(shortcut.mark for shortcut in edited.shortcuts)
        key = tuple(own for own in chain if own != Meaning()), tuple(preparations), rounding, shortcuts, last
        if key not in self._made:
            course = Course(
                retain_all=any(isinstance(meaning, Retained) for meaning in chain),
                enough_passes=last,
                guide=Steering(chain, rounding),
            )
            self._made[key] = self._trials.trace(
                self._program, preparations, course, Focus(readings=True), following=edited
            )
        return self._made[key]


def _passed(matched: Sequence[Difference], *, until_rounding: bool = False) -> Passed:
    kinds = [difference.reading.kind for difference in matched]
    return Passed(kinds.count("loss"), kinds.count("update"), "state" in kinds, until_rounding)


def _if_complete(reference: Trace, edited: Trace, matched: Sequence[Difference]) -> Verdict:
    """Nothing differed. That counts only if the reference got as far as the edited program did."""
    passed = _passed(matched)
    ends = [sum(reading.kind == "state" for reading in trace.readings) for trace in (reference, edited)]
    places = [
        trace.failure and trace.failure.statement and trace.failure.statement.place
        for trace in (reference, edited)
    ]
    is_ended_by_check = bool(reference.shortcuts) and not reference.failure and not reference.fault
    if not (reference.is_whole or is_ended_by_check) and (
        edited.is_whole or ends[0] < ends[1] or places[0] != places[1]
    ):
        error = type(reference.failure.error).__name__ if reference.failure else "graph error"
        return Unknown(f"the reference run stopped early ({error})")
    if not reference.passes and not edited.passes and reference.is_whole and edited.is_whole:
        return passed  # a cell that only evaluates
    if not passed.losses or (
        not passed.state and (passed.updates or passed.losses) < _LEAST_UPDATES and ends[1]
    ):
        return Unknown("too little of the reference run could be made in the time allowed")
    return passed


def _is_within(difference: Difference, spread: Sequence[Difference]) -> bool:
    """Could rounding, or the program's own chance, account for it?"""
    earlier = max((other.largest for other in spread if other.reading.kind != "state"), default=0.0)
    if difference.reading.kind != "state" or difference.is_out_of_step:
        return difference.largest <= _CHANCE * earlier
    own = spread[-1].excess if spread else {}
    return all(
        excess <= max(1, _CHANCE * max(earlier, own.get(key, 0))) for key, excess in difference.excess.items()
    )


def _failure(difference: Difference, matched: Sequence[Difference]) -> Failed:
    reading, before = difference.reading, _passed(matched)
    keys = [key for key, excess in difference.excess.items() if excess > 1]
    leaves = (reading.leaves[key].name if key in reading.leaves else key for key in keys)
    names = wording.leaves(sorted(name for name in leaves if isinstance(name, str)))
    if difference.is_out_of_step:
        change = "the order or number of backward passes and steps"
    elif reading.kind == "state":
        change = f"what is left in {names}"
    elif reading.kind == "loss":
        change = f"the {wording.ordinal(before.losses + 1)} loss"
    else:
        change = f"the {wording.ordinal(before.losses or 1)} gradient{f' of {names}' if names else ''}"
    return Failed(f"it runs, but changes {change}", is_tempting=True)

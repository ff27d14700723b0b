"""Compare the readings of two runs, each against a tolerance that follows from their precision."""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace

from autograd_magic.meanings import Meaning, Replayed, Summed
from autograd_magic.trace.records import BackwardFault, Fingerprint, Reading, Trace

_LEAST_TOLERANCE = 1e-4
_ROUNDINGS = 4  # that two ways to compute one number may differ by, in a low precision
_NOISE_FLOOR = 1e-2  # a gradient that should be zero is rounding noise, in proportion to the largest
_TINY = 1e-30  # keeps a share of nothing finite


@dataclass(frozen=True)
class Difference:
    """The gap between two readings at the same place in their runs."""

    reading: Reading  # the reference's
    excess: dict[Hashable, float]  # each value's deviation, in tolerances
    is_out_of_step: bool = False  # one run has a pass or a step where the other has none

    @property
    def largest(self) -> float:
        return math.inf if self.is_out_of_step else max(self.excess.values(), default=0.0)


def differences(
    reference: Trace, other: Trace, chain: Sequence[Meaning], rounding: float
) -> Iterator[Difference]:
    """One for each reading, up to a fault of `other`, the end of either, or a shortcut of only one."""
    tolerance = max(_LEAST_TOLERANCE, _ROUNDINGS * rounding)
    shared_shortcuts = sum(
        1
        for _ in itertools.takewhile(
            lambda pair: len({shortcut.mark for shortcut in pair}) == 1,
            zip(reference.shortcuts, other.shortcuts, strict=False),
        )
    )
    end = other.fault.at.index if isinstance(other.fault, BackwardFault) else math.inf
    ours, theirs = reference.readings, [reading for reading in other.readings if reading.passes <= end]
    if any(isinstance(meaning, Summed) for meaning in chain):
        ours, theirs = list(_summed(ours)), list(_summed(theirs))
    if any(isinstance(meaning, Replayed) for meaning in chain) and not all(at.is_grad for at in other.passes):
        # A derivative may be part of the value, and a replay then takes it at another time.
        ours, theirs = ([reading for reading in own if not reading.is_derivative] for own in (ours, theirs))
    compared = _comparable_state(reference, chain)
    shortcuts = 0
    for one, two in zip(ours, theirs, strict=False):
        if max(one.shortcuts, two.shortcuts) > shared_shortcuts:
            return
        follows_shortcut, shortcuts = one.shortcuts > shortcuts, one.shortcuts
        if one.kind != two.kind:
            # That one run ends at a shortcut, and the other goes on, is the check's doing.
            if not (follows_shortcut and "state" in (one.kind, two.kind)):
                yield Difference(one, {}, is_out_of_step=True)
            return
        keys = (
            one.values.keys() | two.values.keys()
            if one.kind == "update"
            else one.values.keys() & two.values.keys()
        )
        if one.kind == "state":
            keys &= compared
        largest = max((norm for norm, _ in one.values.values()), default=0.0)
        floor = 0.0 if one.kind == "state" else largest * _NOISE_FLOOR
        yield Difference(one, {key: _deviation(one, two, key, floor) / tolerance for key in keys})


def first_losses(one: Trace, other: Trace, passes: int) -> list[bool] | None:
    """Whether each loss of so many passes is the same in both. None if one has more of them."""
    tolerance = max(_LEAST_TOLERANCE, _ROUNDINGS * max(one.rounding, other.rounding))
    ours, theirs = (
        [r for r in own.readings if r.kind == "loss" and r.passes <= passes] for own in (one, other)
    )
    if len(ours) != len(theirs):
        return None
    pairs = zip(ours, theirs, strict=True)
    return [all(_deviation(a, b, key, 0.0) <= tolerance for key in {*a.values, *b.values}) for a, b in pairs]


def _comparable_state(reference: Trace, chain: Sequence[Meaning]) -> set[str]:
    """The names to compare after a run. A result with a graph is a temporary, which shows in the losses."""
    bindings = [binding for scan in reference.scans if scan.occasion == "end" for binding in scan.bindings]
    if not all(meaning.keeps_values for meaning in chain):
        return {item.name for item in bindings if item.leaf}
    lasting = {item.name for item in (reference.start.bindings if reference.passes else bindings)}
    return {item.name for item in bindings if item.node is None or item.name in lasting}


def _deviation(one: Reading, two: Reading, key: Hashable, floor: float) -> float:
    (norm, projection), (other_norm, other_projection) = (r.values.get(key, (0.0, 0.0)) for r in (one, two))
    if (norm, projection) == (other_norm, other_projection):
        return 0.0
    # A sum of losses has the sum of their projections, but not of their norms.
    gap = max(abs(projection - other_projection), 0.0 if one.kind == "loss" else abs(norm - other_norm))
    share = gap / max(norm, other_norm, floor, _TINY)
    return share if math.isfinite(share) else math.inf


def _summed(readings: Sequence[Reading]) -> Iterator[Reading]:
    """One loss for each stretch between two updates, and none for a stretch that is not over."""
    losses: list[Fingerprint] = []
    for reading in readings:
        if reading.kind == "loss":
            losses += reading.values.values()
        elif reading.kind != "gradient":
            if losses:
                total = sum(norm for norm, _ in losses), sum(projection for _, projection in losses)
                yield replace(reading, kind="loss", values={0: total})
            losses = []
            yield reading


def computes_the_same(one: Trace, other: Trace) -> bool:
    found = differences(one, other, (), max(one.rounding, other.rounding))
    return all(difference.largest <= 1 for difference in found if difference.reading.kind != "state")

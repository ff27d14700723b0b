"""Show what a repair did to one finding, by comparing the sketches from before and after it."""

from __future__ import annotations

from collections.abc import Sequence, Set
from dataclasses import replace
from typing import NamedTuple

from autograd_magic.diagnose.cause import Cause
from autograd_magic.diagnose.learning import NotLearning
from autograd_magic.diagnose.sketch import DraftNode, Ends, Sketch
from autograd_magic.schema import Place, Remedy


class Mend(NamedTuple):
    """One edit of a repair."""

    remedy: Remedy
    rewritten: frozenset[Place]  # lines that it changes, unlike those that it adds or moves
    cause: Cause  # as it was diagnosed after the edits before this one


def show_mended(before: Sketch, after: Sketch, index: int, cause: Cause, mends: Sequence[Mend]) -> None:
    """Mark the tensor and its cuts in `after`, and in `before` the edge on which each edit goes."""
    marked = [box for box in before.boxes.values() if index in box.findings]
    faults = before.at_fault(index) or [ends for ends in before.edges if ends[0] in marked]
    detaches = [mend.rewritten for mend in mends if mend.remedy == "detach"]
    cuts = _draw_cuts(before, after, marked, frozenset[Place]().union(*detaches)) if detaches else []
    for box in _successors(before, after, marked, faults, cause):
        box.repaired = True
    for remedy, rewritten, _ in mends:
        if remedy == "detach":
            at_edit = [ends for ends in cuts if ends not in faults and _is_in(ends[1], rewritten)]
            edges = [*at_edit, *(ends for ends in faults if ends in cuts), *cuts]
        else:
            later = {own for box in marked for own in before.downstream(box)}
            edges = [ends for ends in faults if any(_is_in(box, rewritten) for box in ends)]
            edges += [ends for ends in before.edges if ends[0] in later and _is_in(ends[1], rewritten)]
        for ends in [*edges, *faults][:1]:
            role, finding = before.edges[ends]
            before.edges[ends] = role, index if finding is None else finding
            before.remedies[ends] = tuple(dict.fromkeys((*before.remedies.get(ends, ()), remedy)))


def _is_in(box: DraftNode, lines: Set[Place]) -> bool:
    return box.place in lines or any(call.place in lines for call in box.calls)


def _draw_cuts(
    before: Sketch, after: Sketch, marked: Sequence[DraftNode], rewritten: Set[Place]
) -> list[Ends]:
    """Dash the edges of these boxes that no graph passes over any more. Returns those of `before`."""
    # A tensor that is at fault no more has no box of its own, so it has to be drawn in.
    missing = {box: after.maker(box) for box in marked if not after.counterpart(box)}
    for box, maker in missing.items():
        for source in () if maker else before.sources(box):
            after.adopt(source, before)
        own = after.adopt(box, before)
        own.operations = {}
        if maker:
            after.connect(maker, own, "cut" if box.place in rewritten else "flow")
    cuts = []
    for (source, target), (role, _) in before.edges.items():
        if role == "cut" or not (source in marked or (target in missing and not missing[target])):
            continue
        start = after.adopt(source, before)
        ends = (missing.get(box) or after.counterpart(box) for box in before.downstream(target))
        end = next(filter(None, ends), None) or after.adopt(target, before)
        origin = missing.get(source) or start
        if origin is not end and after.edges.get((origin, end), ("cut",))[0] == "cut":
            after.edges.pop((origin, end), None)
            after.connect(start, end, "cut")
            cuts.append((source, target))
            _repeat_cut(after, start, end)
    return cuts


def _repeat_cut(sketch: Sketch, start: DraftNode, end: DraftNode) -> None:
    """A cut within an iteration is there in the later ones too, which the original did not get to."""
    for lane in sketch.lanes if start.lane == end.lane else ():
        source, target = (sketch.counterpart(replace(box, lane=lane)) for box in (start, end))
        if source and target:
            sketch.connect(source, target, "cut")


def _successors(
    before: Sketch, after: Sketch, marked: Sequence[DraftNode], faults: Sequence[Ends], cause: Cause
) -> list[DraftNode]:
    """The boxes of the tensors that were at fault, wherever they are made now; failing those, the nearest."""
    tensors = [box for box in after.boxes.values() if box.kind == "tensor" and box.statement]
    places = {box.place for box in marked}
    makers = {place for box in marked for place in box.makers}
    keys = {key for box in marked if box.statement for key in box.statement.stored_keys}
    starved = cause.starved if isinstance(cause, NotLearning) else frozenset()
    return (
        [
            box
            for box in tensors
            if box.place in places or any(h.pattern in cause.identity for h in box.bindings)
        ]
        or [box for box in tensors if box.place in makers]
        or [box for box in tensors if box.statement and keys & box.statement.stored_keys]
        or [
            box
            for box in after.boxes.values()
            if box.kind == "parameter" and starved.intersection(box.tensors)
        ]
        or [own for ends in faults for box in ends if (own := after.counterpart(box))]
        or [after.adopt(box, before) for box in marked]
    )

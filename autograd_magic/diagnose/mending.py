"""Show what a repair did to one finding, by comparing the sketches from before and after it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence, Set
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
    marked = [draft for draft in before.drafts.values() if index in draft.findings]
    faults = before.at_fault(index) or [ends for ends in before.edges if ends[0] in marked]
    detaches = [mend.rewritten for mend in mends if mend.remedy == "detach"]
    cuts = _draw_cuts(before, after, marked, frozenset[Place]().union(*detaches)) if detaches else []
    for draft in next(filter(None, _successors(before, after, marked, faults, cause)), ()):
        draft.repaired = True
    for remedy, rewritten, _ in mends:
        if remedy == "detach":
            at_edit = [ends for ends in cuts if ends not in faults and _is_in(ends[1], rewritten)]
            edges = [*at_edit, *(ends for ends in faults if ends in cuts), *cuts]
        else:
            later = {own for draft in marked for own in before.downstream(draft)}
            edges = [ends for ends in faults if any(_is_in(draft, rewritten) for draft in ends)]
            edges += [ends for ends in before.edges if ends[0] in later and _is_in(ends[1], rewritten)]
        for ends in [*edges, *faults][:1]:
            role, finding = before.edges[ends]
            before.edges[ends] = role, index if finding is None else finding
            before.remedies[ends] = tuple(dict.fromkeys((*before.remedies.get(ends, ()), remedy)))


def _is_in(draft: DraftNode, lines: Set[Place]) -> bool:
    return draft.place in lines or any(call.place in lines for call in draft.calls)


def _draw_cuts(
    before: Sketch, after: Sketch, marked: Sequence[DraftNode], rewritten: Set[Place]
) -> list[Ends]:
    """Dash the edges of these drafts that no graph passes over any more. Returns those of `before`."""
    # A tensor that is at fault no more has no draft of its own, so it has to be drawn in.
    missing = {draft: after.maker(draft) for draft in marked if not after.counterpart(draft)}
    for draft, maker in missing.items():
        for source in () if maker else before.sources(draft):
            after.adopt(source, before)
        own = after.adopt(draft, before)
        own.operations = {}
        if maker:
            after.connect(maker, own, "cut" if draft.place in rewritten else "flow")
    cuts = []
    for (source, target), (role, _) in before.edges.items():
        if role == "cut" or not (source in marked or (target in missing and not missing[target])):
            continue
        start = after.adopt(source, before)
        ends = (missing.get(draft) or after.counterpart(draft) for draft in before.downstream(target))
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
        source, target = (sketch.counterpart(replace(draft, lane=lane)) for draft in (start, end))
        if source and target:
            sketch.connect(source, target, "cut")


def _successors(
    before: Sketch, after: Sketch, marked: Sequence[DraftNode], faults: Sequence[Ends], cause: Cause
) -> Iterator[list[DraftNode]]:
    """What may stand in `after` for the drafts that were at fault, the best match first."""
    tensors = [draft for draft in after.drafts.values() if draft.kind == "tensor" and draft.statement]
    places = {draft.place for draft in marked}
    # The same line or name; the line whose operations were drawn at the store; a new store to the name.
    yield [t for t in tensors if t.place in places or any(b.pattern in cause.identity for b in t.bindings)]
    yield [tensor for tensor in tensors if any(tensor.place in draft.makers for draft in marked)]
    keys = {key for draft in marked if draft.statement for key in draft.statement.stored_keys}
    yield [tensor for tensor in tensors if tensor.statement and keys & tensor.statement.stored_keys]
    # The line is gone, or makes no graph: the parameters that now learn; its neighbours; a copy of it.
    starved = cause.starved if isinstance(cause, NotLearning) else frozenset()
    yield [d for d in after.drafts.values() if d.kind == "parameter" and starved.intersection(d.tensors)]
    yield [own for ends in faults for draft in ends if (own := after.counterpart(draft))]
    yield [after.adopt(draft, before) for draft in marked]

"""Keep an optimizer's step from coming between a forward pass and its backward pass."""

from __future__ import annotations

from collections.abc import Iterator

from autograd_magic.diagnose.cause import Overwritten
from autograd_magic.diagnose.frontier import consumers_in
from autograd_magic.diagnose.reach import above
from autograd_magic.diagnose.updates import goes_backward, may_update
from autograd_magic.meanings import Postponed, Replayed
from autograd_magic.program.source import Statement
from autograd_magic.repair.edit.changes import Insert, Remove, with_comment
from autograd_magic.repair.remedies.candidate import Candidate
from autograd_magic.repair.remedies.derivation import names_read, names_written, places_in
from autograd_magic.schema import Remedy
from autograd_magic.trace.records import Trace


def candidates(cause: Overwritten, trace: Trace) -> Iterator[Candidate]:
    if cause.write is None or cause.at is None:
        return
    pairs = zip(cause.write.moment.calls, cause.at.moment.calls, strict=False)
    depth, parting = next(((d, pair) for d, pair in enumerate(pairs) if pair[0] is not pair[1]), (0, None))
    if parting is None or (siblings := _siblings(*parting)) is None:
        return
    step, backward = siblings
    block = step.block
    if step.index > backward.index:
        return

    if not goes_backward(step, trace) and not _would_gain_a_term(cause, trace):
        effect = f"`{step.place.text}` now waits until backward has used the old weights."
        changes = (Remove(step), Insert(backward, with_comment(step, step.code), after=True))
        meaning = Postponed(parting[0].place, cause.at.statement.place)
        yield Candidate("stepping after the backward pass", "reorder", changes, effect, meaning)

    dependent = above(set(cause.operations), consumers_in(cause.at))
    made_by = {op.made.calls[depth] for op in dependent if op.made and len(op.made.calls) > depth}
    forward = [line for line in block[: block.index(backward)] if made_by.intersection((line, *line.inner))]
    early = [line for line in forward if line.index < step.index]
    if not early or any(goes_backward(line, trace) or may_update(line, trace) for line in forward):
        return
    place = backward
    while (previous := block[block.index(place) - 1]).calls_to("zero_grad") and previous is not step:
        place = previous
    moved: list[Statement] = []
    for line in reversed(forward):
        others = (s for s in block[block.index(line) + 1 : block.index(place)] if s not in moved)
        if not any(names_written(line) & names_read(other) for other in others):
            moved.append(line)
    code = "\n".join(with_comment(line, line.code) if line in moved else line.code for line in forward)
    effect = f"`{cause.at.statement.place.text}` now uses a loss computed with the updated weights."
    remedy: Remedy = "reorder" if len(moved) == len(forward) else "recompute"
    replayed = Replayed(places_in(forward), None, place.place, places_in(moved))
    yield Candidate(
        "computing the loss after the step",
        remedy,
        (Insert(place, code), *map(Remove, moved)),
        effect,
        replayed,
    )


def _would_gain_a_term(cause: Overwritten, trace: Trace) -> bool:
    """Has the step had a pass of its own? Moved, it would consume the later one's gradient too."""
    at = cause.at
    if at is None or cause.write is None:
        return False
    stepped = {
        leaf for update in trace.updates if update.moment == cause.write.moment for leaf in update.leaves
    }
    own = (p for p in trace.passes[: at.index] if p.same_iteration(at) and not p.is_grad)
    return any(stepped.intersection(p.leaves or (), at.leaves or ()) for p in own)


def _siblings(one: Statement, other: Statement) -> tuple[Statement, Statement] | None:
    """The statements around these two that stand in one block."""
    for first in (one, *one.enclosing):
        for second in (other, *other.enclosing):
            if first is not second and second in first.block:
                return first, second
    return None

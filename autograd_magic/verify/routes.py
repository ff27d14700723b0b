"""Whether a remedy is right: a reference run only shows that an edit does what the remedy means.

No term of a loss may lose a leaf that its own update trains, and whatever learnt has to go on learning.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence, Set

from autograd_magic.diagnose import routes, wording
from autograd_magic.diagnose.cause import Cause
from autograd_magic.diagnose.frontier import beneath, consumers_in, leaves_beneath, roots_of
from autograd_magic.diagnose.learning import names
from autograd_magic.diagnose.reach import above, reach
from autograd_magic.meanings import Cloned, Constant
from autograd_magic.trace.operations import is_layer, is_view
from autograd_magic.trace.records import Leaf, Pass, Trace
from autograd_magic.verify.verdict import Failed

_NO_GRADIENT = 1e-12


def sources_of(cause: Cause) -> set[str]:
    return names(leaves_beneath(cause.operations))


def trained_in(trace: Trace) -> set[str]:
    """The leaves that something updates, or means to."""
    leaves = (binding.leaf for scan in trace.scans for binding in scan.bindings if binding.leaf)
    return names(leaf for leaf in leaves if leaf.optimized or leaf.written)


def first_iteration(trace: Trace) -> list[Pass]:
    passes = trace.passes[:1]
    for later in trace.passes[1:]:
        if not all(earlier.same_iteration(later) for earlier in passes):
            break
        passes.append(later)
    return passes


def _training(passes: Sequence[Pass]) -> Sequence[Pass]:
    """Calls of `grad` count only where nothing else gives gradients."""
    return [at for at in passes if not at.is_grad] or passes


def reached_in(passes: Sequence[Pass]) -> set[str]:
    return {name for at in _training(passes) for name in names(at.leaves)}


def learning_in(trace: Trace) -> set[str]:
    """The leaves that get a gradient in more than one iteration."""
    first: dict[Leaf, Pass] = {}
    again = set()
    for current in _training(trace.passes):
        for leaf in current.leaves or ():
            earlier = first.setdefault(leaf, current)
            if earlier is not current and not earlier.same_iteration(current):
                again.add(leaf)
    # A cell that builds its model and makes one update has no second iteration to show.
    return names(again) if again else reached_in(trace.passes)


def lost_route(
    cut: Constant, uncut: Sequence[Pass], stepping: Trace, trained: Set[str], *, may_scale: bool
) -> Failed | None:
    """What the cut would take from a term of these passes, whose updates `stepping` shows.

    With `may_scale`, a term that still trains may lose what only weighs it or is compared with it,
    and any leaf that it reaches another way too.
    """
    is_cut = routes.cut_by(cut)
    for at in (p for p in uncut if p.operations):
        consumers = consumers_in(at)
        readers = {user for source, users in consumers.items() for user in users if is_cut(user, source)}
        only_scales = may_scale and not any(
            is_layer(operation.name) for operation in above(readers, consumers)
        )
        steps = routes.updates_after(at, stepping)
        own = (
            names(at.leaves)
            if at.is_grad
            else names(leaf for u in steps for leaf in u.leaves)
            if steps
            else trained
        )
        kept = routes.terms_of(at, is_cut)
        behind = names(routes.reached_by(s for user in readers for s in user.inputs if is_cut(user, s)))
        left = {key: names(routes.reached_by(term, is_cut)) & own for key, term in kept.items()}
        # A layer that only a penalty on its weights still trains has stopped learning.
        together = [at, *(other for other in uncut if other.operations and _share_update(at, other))]
        abandoned = _behind_layers(at).difference(*(_behind_layers(own, is_cut) for own in together))
        for key, term in routes.terms_of(at).items():
            had = names(routes.reached_by(term)) & own
            lost = sorted(
                had - left.get(key, set()) if may_scale else had & behind | had - left.get(key, set())
            )
            if not lost or (only_scales and left.get(key) and abandoned.isdisjoint(lost)):
                continue
            if not any(routes.reached_by(other, is_cut) for other in kept.values()):
                return Failed("nothing is left to learn", is_tempting=True)
            whose = "that loss" if len(kept) == 1 and key in kept else "a term of that loss"
            return Failed(f"{whose} stops training {wording.leaves(lost)}", is_tempting=True)
    return None


def lost_layer(cut: Constant, uncut: Sequence[Pass], trained: Set[str]) -> Failed | None:
    """What a pass trains only by way of the cut. A target may be cut where the prediction trains the same."""
    is_cut = routes.cut_by(cut)
    for at in (own for own in uncut if own.operations):
        left = routes.reached_by((root for root in roots_of(at) if not is_cut(None, root)), is_cut)
        lost = (names(at.leaves) - names(left)) | (_behind_layers(at) - _behind_layers(at, is_cut))
        if lost := lost & trained:
            return Failed(f"that loss stops training {wording.leaves(sorted(lost))}", is_tempting=True)
    return None


def _share_update(one: Pass, other: Pass) -> bool:
    """Do their gradients add up for one step, as those of two terms would?"""
    return not other.is_grad and one.updates == other.updates and one.same_iteration(other)


def _behind_layers(at: Pass, is_cut: routes.IsCut = lambda *_: False) -> set[str]:
    """The leaves that the pass reaches through a layer."""
    roots = (root for root in roots_of(at) if not is_cut(None, root))
    reached = reach(roots, lambda op: (source for source in op.inputs if not is_cut(op, source)))
    return names(routes.reached_by((op for op in reached if is_layer(op.name)), is_cut))


def count_terms(trace: Trace) -> int:
    return sum(len(routes.terms_of(at)) for at in first_iteration(trace) if not at.is_grad)


def starved(causes: Iterable[Cause], original: Trace, edited: Trace, trained: Set[str]) -> Failed | None:
    """Every trained leaf behind a fault, or that the original reached, has to go on getting a gradient."""
    if edited.fault or (edited.failure and edited.failure.is_numpy_refusal):
        return None
    sources = {name for cause in causes for name in sources_of(cause)}
    lost = (sources - learning_in(edited)) | (
        reached_in(first_iteration(original)) - reached_in(edited.passes)
    )
    if not (lost := lost & trained):
        return None
    stop = "stops" if len(lost) == 1 else "stop"
    return Failed(f"it runs, but {wording.leaves(sorted(lost))} {stop} learning", is_tempting=True)


def unused_copy(copy: Cloned, edited: Trace) -> Failed | None:
    """A write to a copy that no loss reads is as good as deleted, and was meant for the leaf."""
    made = [op.made for at in edited.passes for op in at.operations or () if op.made]
    is_read = any(copy.line in moment.places for moment in made)
    return Failed("no loss reads the copy") if made and not is_read else None


def misderived(cause: Cause, edited: Trace) -> Failed | None:
    """What speaks against the way in which a value is now derived for each update."""
    sources = sources_of(cause)
    gradients = (r for r in edited.readings if r.kind == "gradient" or r.kind == "update")
    norms = [
        value[0]
        for reading in gradients
        for key, value in reading.values.items()
        if (reading.leaves[key].name if key in reading.leaves else key) in sources
    ]
    if norms and max(norms) < _NO_GRADIENT:  # as when a value is compared with its own copy
        return Failed("it runs, but the value then cancels its own gradient")
    # Lines from before the check were chosen by their names, and the old graph is the only witness.
    now = {operation.name for p in edited.passes for operation in p.operations or ()}
    old = (op.name for op in beneath(cause.operations) if op.made is None)
    # Putting a tensor back after a trial can add copies and views to its graph.
    missing = {name for name in old if not is_view(name) and "Copy" not in name} - now
    return Failed("it computes something else") if now and missing and not edited.fault else None

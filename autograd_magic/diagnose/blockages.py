"""Find the cuts that matter: those behind an error, a dead term, or a leaf that gets no gradient."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from autograd_magic.diagnose import freezes, learning, routes, updates
from autograd_magic.diagnose.cause import Cause
from autograd_magic.diagnose.frontier import beneath, roots_of
from autograd_magic.program import syntax
from autograd_magic.program.source import Statement
from autograd_magic.trace import operations
from autograd_magic.trace.lineage import Cut
from autograd_magic.trace.records import Leaf, Operation, Pass, Trace

_What = Literal["error", "term", "leaf", "constant", "frozen"]
_EXPLICIT = ("detach", "no-grad", "library")  # cuts that somebody asked for


@dataclass(frozen=True, eq=False)
class Spot:
    """The cuts that one expression or block made, and the wanted leaves behind them."""

    cuts: tuple[Cut, ...]
    leaves: frozenset[Leaf]

    @property
    def first(self) -> Cut:
        return self.cuts[0]

    @property
    def key(self) -> object:
        return _key(self.first)

    @property
    def is_target(self) -> bool:
        return all(cut.is_target for cut in self.cuts)

    @property
    def may_be_meant(self) -> bool:
        return self.first.how in _EXPLICIT or self.is_target


@dataclass(frozen=True, eq=False)
class Blockage:
    """Something that does not learn from a pass, though the value of that pass's loss depends on it."""

    what: _What
    at: Pass
    spots: tuple[Spot, ...]  # the likeliest first
    waiting: frozenset[Cut]  # that would cut the same value again
    rivals: tuple[Spot, ...] = ()  # as likely as the first
    term: Statement | None = None  # that made the term, or added it
    is_shared: bool = False  # the cut value is part of a term that trains, too
    is_untrained: bool = False  # the leaves that it starves still have their initial values

    @property
    def is_note(self) -> bool:
        """Might it just as well be meant?"""
        return self.what in ("constant", "frozen")


def find(trace: Trace) -> list[Blockage]:
    """Those of the first pass at each line, and of later terms. Empty with no closer look."""
    closer = trace.closer
    if closer is None or not closer.passes:
        return []
    if learning.ends_early(trace):
        return list(_behind_error(closer)) if closer.failure and closer.failure.symptom else []
    starved = learning.names(learning.unreached(trace))
    unfed = learning.names(learning.starved(trace))
    found: list[Blockage] = []
    for at in learning.first_passes(closer):
        wanted = learning.meant_to_learn(at, closer)
        if not _adds_gradients_by_hand(trace):
            found += _dead_terms(at, closer, wanted, starved, trace)
        found += _within_terms(at, closer, wanted, starved)
        found += _starved(at, closer, {leaf for leaf in wanted if leaf.name in unfed}, trace)
    for at in () if _adds_gradients_by_hand(trace) else learning.extended_passes(closer):
        dead = _dead_terms(at, closer, learning.meant_to_learn(at, closer), starved, trace)
        found += (blockage for blockage in dead if blockage.term in at.new_lines)
    return found


def is_cut_off(leak: Cause, trace: Trace) -> bool:
    """Does it hold a graph that would be consumed, but for a cut that may be a mistake?"""
    nodes = {
        birth for blockage in find(trace) for spot in blockage.spots for c in spot.cuts for birth in c.sources
    }
    scans = trace.closer.scans if trace.closer and nodes else ()
    return any(
        binding.node in nodes and binding.pattern in leak.identity
        for scan in scans
        for binding in scan.bindings
    )


def _key(cut: Cut) -> object:
    return cut.statement, None if cut.how in ("no-grad", "switched-off", "function") else cut.expression


def _spots(cuts: frozenset[Cut], wanted: set[Leaf], at: Pass, trace: Trace) -> list[Spot]:
    """The cuts by place, with the wanted leaves behind them that have not been stepped since.

    A value from before a leaf's last step is history, and can only be a constant.
    """
    steps = [update for update in trace.updates if update.passes <= at.index]
    by_key: dict[object, dict[Cut, frozenset[Leaf]]] = {}
    for cut in sorted(cuts, key=position):
        if leaves := (cut.leaves & wanted).difference(*(step.leaves for step in steps[cut.updates :])):
            by_key.setdefault(_key(cut), {})[cut] = leaves
    return [Spot(tuple(own), frozenset().union(*own.values())) for own in by_key.values()]


def position(cut: Cut) -> tuple[int, int, str]:
    """A key that sorts cuts in reading order."""
    return cut.statement.serial if cut.statement else -1, getattr(cut.expression, "col_offset", 0), cut.how


def _ranked(
    what: _What,
    at: Pass,
    spots: list[Spot],
    cuts: frozenset[Cut],
    starved: set[str],
    term: Statement | None = None,
) -> Iterator[Blockage]:
    """One blockage of these spots, if any. One with a starved leaf comes first, and a target last."""

    def is_drawn_target(spot: Spot) -> bool:
        return spot.is_target and spot.first.how in ("choice", "sample")

    def merit(spot: Spot) -> tuple[bool, bool]:
        return is_drawn_target(spot), starved.isdisjoint(learning.names(spot.leaves))

    spots = sorted(spots, key=lambda spot: -position(spot.first)[0])  # else the line nearest to the loss
    if spots := sorted(
        spots, key=lambda spot: (merit(spot), spot.is_target, spot.first.how == "choice", spot.may_be_meant)
    ):
        rivals = tuple(spot for spot in spots[1:] if merit(spot) == merit(spots[0]))
        waiting = frozenset(cut for cut in cuts if not cut.after.isdisjoint(spots[0].cuts))
        yield Blockage(what, at, tuple(spots), waiting, rivals, term)


def _behind_error(trace: Trace) -> Iterator[Blockage]:
    at = trace.passes[-1]
    has_learnt = learning.names(leaf for leaf in learning.all_leaves(trace) if leaf.fed)
    earlier = (part for index, parts in trace.lineage.losses.items() if index < at.index for part in parts)
    in_use = frozenset().union(*earlier)
    for part in trace.lineage.losses.get(at.index, ()):
        behind = {leaf for cut in part for leaf in cut.leaves}
        wanted = behind if at.is_grad else behind - (at.leaves or set())
        if not at.is_grad:
            wanted = wanted & learning.in_optimizers(trace.scans) or wanted
        starved = learning.names(wanted) - has_learnt
        spots = _without_old_values(_spots(part, wanted, at, trace), in_use, starved, at)
        yield from _ranked("error", at, spots, part, starved)


def _dead_terms(
    at: Pass, trace: Trace, wanted: set[Leaf], starved: set[str], whole: Trace
) -> Iterator[Blockage]:
    for part in trace.lineage.losses.get(at.index, ()) if at.operations == [] else ():  # the loss is a leaf
        yield from _ranked("term", at, _spots(part, wanted, at, trace), part, starved)
    idle = learning.idle_terms(at, trace, whole)
    sums = routes.sums_of(at)
    terms = [operation for term in routes.terms_of(at).values() for operation in term]
    in_use = _cuts_of([term for term in terms if term not in idle and term not in sums], trace)
    in_use |= _weights([total for total in sums if total not in idle], trace)
    for term in idle:
        part = _cuts_of([term], trace)
        spots = _suspects(_spots(part, wanted, at, trace), in_use, starved, at, trace)
        for own in _ranked("term", at, spots, part, starved, _line_of(term)):
            is_needed = not _is_bare_draw(own.spots[0], term, wanted, at, trace)
            yield replace(own, is_shared=is_needed and not in_use.isdisjoint(own.spots[0].cuts))
    yield from _constant_addends(at, trace, wanted, starved, in_use)


def _constant_addends(
    at: Pass, trace: Trace, wanted: set[Leaf], starved: set[str], in_use: frozenset[Cut]
) -> Iterator[Blockage]:
    """The terms that have no graph at all. `in_use` are the cuts behind the terms that train."""
    sums = routes.sums_of(at)
    addends = [(total, addend) for total in sums for addend in trace.lineage.addends.get(total.birth, ())]
    # `x - x.detach() + y.detach()` shows one value and follows the gradient of another.
    live = {operation.birth for total in sums for operation in total.inputs}
    cuts = (cut for _, addend in addends for cut in addend.cuts if cut.how in _EXPLICIT)
    if any(not live.isdisjoint(cut.sources) for cut in cuts):
        return
    earlier = (other for other in trace.passes[: at.index] if not other.is_grad and other.same_iteration(at))
    spent = {operation.birth for other in earlier for operation in other.operations or ()}
    for total, addend in addends:
        spots = _suspects(_spots(addend.cuts, wanted, at, trace), in_use, starved, at, trace)
        line = _line_of(total)
        deliberate = [spot for spot in spots if not _is_bare_draw(spot, total, wanted, at, trace)]
        is_explicit = deliberate == spots and all(spot.may_be_meant for spot in spots)
        is_shared = any(not in_use.isdisjoint(spot.cuts) for spot in deliberate)
        starves = any(starved & learning.names(spot.leaves) for spot in spots)
        is_baseline = is_explicit and addend.is_subtracted and not _is_weighted(line)
        is_mirror = any(_is_mirrored(spot, addend.cuts, at, trace) for spot in spots)
        is_meant = (
            (is_baseline and not any(_is_second_score(spot, total, at, trace) for spot in spots))
            or (is_explicit and (is_shared or is_mirror) and not starves)  # such as a shift
            or all(cut.sources and cut.sources <= spent for spot in spots for cut in spot.cuts)
        )
        if addend.is_comparison and (is_meant or not all(map(_had_gradient, spots))):
            continue  # a target
        found = _ranked("constant" if is_meant else "term", at, spots, addend.cuts, starved, line)
        yield from (replace(own, is_shared=is_shared) for own in found)


def _weights(sums: list[Operation], trace: Trace) -> frozenset[Cut]:
    """The cuts behind the factors with no graph by which these scale a term."""
    products = (total for total in sums if total.name.startswith(("Mul", "Div")))
    return frozenset().union(*(_cuts_of([own], trace) - _cuts_of(own.inputs, trace) for own in products))


def _suspects(
    spots: list[Spot], in_use: frozenset[Cut], starved: set[str], at: Pass, trace: Trace
) -> list[Spot]:
    """Less those that a term which trains needs too, if others can explain why this one does not."""
    if at.new_lines:  # only a later pass can meet what an iteration put aside after its step
        spots = [spot for spot in spots if spot.first.statement in trace.amid_graphs]
    own = (s for s in spots if in_use.isdisjoint(s.cuts) or starved & learning.names(s.leaves))
    return _without_old_values(list(own) or spots, in_use, starved, at)


def _without_old_values(spots: list[Spot], in_use: frozenset[Cut], starved: set[str], at: Pass) -> list[Spot]:
    """Less the targets and old values from before the loop, if a cut prediction starves the same leaves.

    They serve every turn, so they have to be constants, as the returns of a rollout are.
    """
    new = (s for s in spots if not s.is_target and all(_is_in_loop_of(at, cut) for cut in s.cuts))
    explained = starved & learning.names(leaf for spot in new for leaf in spot.leaves)

    def is_old(spot: Spot) -> bool:
        is_needed = spot.is_target or not in_use.isdisjoint(spot.cuts)
        is_before = not any(_is_in_loop_of(at, cut) for cut in spot.cuts)
        is_explained = starved & learning.names(spot.leaves) <= explained
        return spot.first.how in _EXPLICIT and is_needed and is_before and is_explained

    return [spot for spot in spots if not (explained and is_old(spot))]


def _is_in_loop_of(at: Pass, cut: Cut) -> bool:
    """Is it made in the innermost loop around this pass, if there is one?"""
    lines = filter(None, [cut.statement, *(call for calls in cut.callers for call in calls)])
    around = {outer for line in lines for outer in line.enclosing}
    return all(turn.loop in around for turn in at.moment.turns[-1:])


def _is_bare_draw(spot: Spot, dead: Operation, wanted: set[Leaf], at: Pass, trace: Trace) -> bool:
    """Is it a draw for whose gradient, in this dead part of the loss, no score function stands in?

    That would multiply a density by an outcome, and the part would belong to one or the other.
    """
    if spot.first.how != "sample":
        return False
    sums = routes.sums_of(at)
    products = [operation for operation in sums if operation.name.startswith("Mul")]
    return dead not in beneath(products) and not any(cut.leaves & wanted for cut in _weights(sums, trace))


def _is_mirrored(spot: Spot, cuts: frozenset[Cut], at: Pass, trace: Trace) -> bool:
    """Does another term compare the same two values, with the graph on this side? As in a VQ-VAE."""
    sources = {birth for cut in spot.cuts for birth in cut.sources}
    return any(
        operations.is_comparison(operation.name)
        and any(source.birth in sources for source in operation.inputs)
        and _cuts_of([operation], trace) & cuts - _cuts_of(operation.inputs, trace)
        for operation in at.operations or ()
    )


def _had_gradient(spot: Spot) -> bool:
    return spot.first.how not in ("choice", "flat")


def _is_second_score(spot: Spot, difference: Operation, at: Pass, trace: Trace) -> bool:
    """Is the constant another result of the model that the difference trains, as in a contrastive loss?

    A baseline has a model or a loss of its own, an old policy is from before the loop, and a teacher's
    output weighs the difference too.
    """
    if spot.leaves.isdisjoint(routes.reached_by([difference])) or _weights(routes.sums_of(at), trace):
        return False
    walked = {operation.birth for other in trace.passes for operation in other.operations or ()}

    def is_for_this_pass(cut: Cut) -> bool:
        return (
            _is_in_loop_of(at, cut) and cut.how != "library" and not (cut.sources and cut.sources <= walked)
        )

    return all(map(is_for_this_pass, spot.cuts))


def _within_terms(at: Pass, trace: Trace, wanted: set[Leaf], starved: set[str]) -> Iterator[Blockage]:
    """Two cuts that nobody writes as a stop-gradient, in a term that trains all the same.

    A draw whose density is never asked for gives no gradient by either way of estimating one. And the
    derivative of a prediction with respect to its input, in an equation, is as much a prediction.
    """
    for term in routes.terms_of(at).values():
        part = _cuts_of(term, trace)
        own = part - {earlier for cut in part for earlier in cut.after}
        draws = frozenset(cut for cut in own if cut.how == "sample" and not cut.is_target)
        slopes = frozenset(
            cut for cut in own if cut.is_added and not cut.is_input and not cut.against & wanted
        )
        spots = _spots(draws, wanted - routes.reached_by(term), at, trace) if draws else []
        # `torch.normal` keeps the graph, and passes back zeros.
        if noise := frozenset(
            c for c in own if c.expression and syntax.called_name(c.expression) == "normal"
        ):
            flattened = routes.reached_by(term) - learning.reached_with_slope(term)
            spots += _spots(noise, wanted & flattened, at, trace)
        for spot in (*spots, *_spots(slopes, wanted, at, trace)):
            yield from _ranked("term", at, [spot], part, starved, _line_of(term[0]))


def _starved(at: Pass, trace: Trace, leaves: set[Leaf], whole: Trace) -> Iterator[Blockage]:
    if not leaves or updates.unrun_may_train(whole):
        return
    part = frozenset().union(*trace.lineage.losses.get(at.index, ()))
    with_graph = learning.names(learning.reached(whole))
    sloped = learning.reached_with_slope(roots_of(at))
    flat = frozenset(cut for cut in part if cut.how == "flat")
    unreached = {leaf for leaf in leaves if leaf.name not in with_graph}
    flattened = (leaves & (at.leaves or set())) - sloped if at.operations else set()
    spots = [*_spots(part, unreached, at, trace), *_spots(flat, flattened, at, trace)]
    ways = {tuple(spot for spot in spots if leaf in spot.leaves) for leaf in leaves} - {()}
    for own in sorted(ways, key=lambda own: [position(spot.first) for spot in own]):
        meant = [spot for spot in own if spot.may_be_meant]
        fixed = [spot for spot in meant if not freezes.has_switch(spot.first)]
        if untrained := [
            s for s in fixed if freezes.keeps_initial_weights(s.cuts, s.leaves, at, trace, whole)
        ]:
            yield from (replace(b, is_untrained=True) for b in _ranked("leaf", at, untrained, part, set()))
            continue
        is_frozen = meant and not (meant[0] in fixed and freezes.idles_an_optimizer(meant[0].leaves, whole))
        yield from _ranked("frozen" if is_frozen else "leaf", at, meant or list(own), part, set())


def _cuts_of(term: list[Operation], trace: Trace) -> frozenset[Cut]:
    return frozenset().union(*(trace.lineage.cuts.get(operation.birth, ()) for operation in term))


def _line_of(operation: Operation) -> Statement | None:
    return operation.made.calls[-1] if operation.made and operation.made.calls else None


def _is_weighted(line: Statement | None) -> bool:
    """Does it subtract a multiple of something? A baseline is subtracted as it is."""
    nodes = [line.node, *line.expressions] if line else []
    differences = (
        n for n in nodes if isinstance(n, (ast.BinOp, ast.AugAssign)) and isinstance(n.op, ast.Sub)
    )
    subtracted = (n.right if isinstance(n, ast.BinOp) else n.value for n in differences)
    return any(isinstance(n, ast.BinOp) and isinstance(n.op, ast.Mult) for n in subtracted)


def _adds_gradients_by_hand(trace: Trace) -> bool:
    def adds(line: Statement) -> bool:
        is_sum = isinstance(line.node, ast.AugAssign) and isinstance(line.node.op, (ast.Add, ast.Sub))
        is_new = isinstance(line.node, ast.Assign) and not line.is_blank_store
        return is_sum or is_new or bool(line.calls_to("add_", "sub_", "addcmul_", "addcdiv_", "copy_"))

    stores = ((line, store) for line in trace.executed for store in line.stores)
    return any("grad" in syntax.keys_of(store)[1:] and adds(line) for line, store in stores)

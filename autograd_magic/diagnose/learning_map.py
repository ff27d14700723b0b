"""What learns from what: the routes of a trace, and the groups of parameters at their ends.

Everything goes by name here. A finding may come from the trace of a partly repaired program, and a cell
that builds its model has new leaves in each run.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from autograd_magic.diagnose import blockages, learning, parameters, routes, terms
from autograd_magic.diagnose.blockages import Blockage
from autograd_magic.diagnose.cause import Cause
from autograd_magic.diagnose.learning import NotLearning
from autograd_magic.diagnose.reach import reach
from autograd_magic.diagnose.terms import Term
from autograd_magic.schema import Place, Route, Trainable
from autograd_magic.trace import paths
from autograd_magic.trace.lineage import Lineage
from autograd_magic.trace.records import BackwardFault, Leaf, Pass, Trace

_MOST_ROUTES = 24


class _Key(NamedTuple):
    backward_at: Place
    term: Term


@dataclass(eq=False)
class _Way:
    """A route, to single parameters."""

    reached: set[str] = field(default_factory=set)
    trained: set[str] = field(default_factory=set)
    steps: dict[Place, None] = field(default_factory=dict)
    has_stray_leaves: bool = False  # that are no parameters
    finding: int | None = None


def learning_map(trace: Trace, causes: Sequence[Cause]) -> tuple[tuple[Route, ...], tuple[Trainable, ...]]:
    """The routes and the groups of parameters. `causes` are in the order of the report's findings."""
    faults = {index: cause for index, cause in enumerate(causes) if isinstance(cause, NotLearning)}
    blocked = {index: _blockages(cause) for index, cause in faults.items()}
    graphless = {
        own: term
        for index, found in blocked.items()
        for own in found
        if (term := _addend(own, faults[index]))
    }
    dead = set(graphless.values())
    names = parameters.names_of(trace, {name for cause in faults.values() for name in _blamed(cause)})
    ways = _ways(trace, names, dead)
    trainables = _trainables(trace, names)
    for index, cause in faults.items():
        if cause.finding.kind == "not-updated":
            _mark_unused(index, cause, ways, trainables)
            continue
        for own in blocked[index]:
            for term in [graphless[own]] if own in graphless else _cut_terms(own, cause, dead):
                _mark(ways, _Key(own.at.statement.place, term), index)
        _mark_starved(index, cause, blocked[index], ways, trainables)
    return _in_groups(ways, trainables) if ways else ((), ())


def _ways(trace: Trace, names: Mapping[Leaf, str], graphless: set[Term]) -> dict[_Key, _Way]:
    ways: dict[_Key, _Way] = {}
    updated = parameters.updated(trace, names)
    for at in learning.first_passes(trace):
        if at.leaves is None:
            continue
        own = [p for p in trace.passes if p.leaves and p.moment.calls == at.moment.calls and not p.is_grad]
        trained: set[Leaf] = set()
        known: set[Leaf] = set()
        for other in sorted(own, key=lambda other: not _is_followed(other)):
            leaves = set(other.leaves or ()) - (trained if _is_followed(other) else known)
            trained |= _trained_by(other, leaves & updated, trace)
            known |= leaves
        steps = [update for update in routes.updates_after(at, trace) or trace.updates if update.moment.calls]
        for term, leaves in _leaves_by_term(at, own, graphless).items():
            way = ways.setdefault(_Key(at.statement.place, term), _Way())
            way.reached.update(names[leaf] for leaf in leaves & names.keys())
            way.trained.update(names[leaf] for leaf in leaves & trained)
            way.steps |= {u.moment.calls[-1].place: None for u in steps if u.leaves & leaves & trained}
            way.has_stray_leaves |= not leaves <= names.keys()
    return ways


def _is_followed(at: Pass) -> bool:
    """Is it one of the first at its line, of whose gradients the trace knows what became?"""
    return at.iteration == 1 or (at.outer or at).fate is not None


def _leaves_by_term(first: Pass, passes: Sequence[Pass], graphless: set[Term]) -> dict[Term, set[Leaf]]:
    """The leaves that each term reaches, in any of the passes at one line.

    Only the first few were recorded term by term.
    """
    found: dict[Term, set[Leaf]] = {}
    # A line in a loop over heads or networks reaches another in each turn.
    others = {at.leaves: at for at in passes if at.operations and at.leaves != first.leaves and not at.outer}
    for at in (first, *others.values()):
        for term, ends in terms.written_terms(at, graphless).items():
            below = reach(ends, lambda operation: operation.inputs)
            found.setdefault(term, set()).update(leaf for operation in below for leaf in operation.leaves)
            if any(operation.name.startswith("Checkpoint") for operation in below):
                found[term].update(*(inner.leaves or () for inner in passes if inner.outer is at))
    if len(found) > 1:
        return found
    return {next(iter(found), terms.whole_loss(first)): set().union(*(own.leaves or () for own in passes))}


def _trained_by(at: Pass, leaves: set[Leaf], trace: Trace) -> set[Leaf]:
    """Of leaves that are updated, those for which the gradients of this pass were used."""
    fault, fate, calls = trace.fault, (at.outer or at).fate, at.moment.calls
    has_raised = isinstance(fault, BackwardFault) and fault.at is at and fault.raised
    if not leaves or has_raised or at is trace.later_error:
        return set()
    # Those that follow it, or whose closure it is in.
    steps = [
        u for u in trace.updates if u.passes > at.index or u.moment.calls == calls[: len(u.moment.calls)]
    ]
    ahead = set().union(*{update.leaves for update in steps})

    def is_trained(leaf: Leaf) -> bool:
        if not leaf.optimized:
            return True
        if fate and (leaf in fate.stepped or leaf in fate.wiped):
            return leaf in fate.stepped
        return leaf in ahead if steps else trace.is_whole  # only the first steps of a long run are recorded

    return set(filter(is_trained, leaves))


def _trainables(trace: Trace, names: Mapping[Leaf, str]) -> dict[str, Trainable]:
    """What becomes of each parameter, in the order in which the forward pass uses them."""
    optimizers_of, updated = parameters.optimizers_of(trace), parameters.updated(trace, names)
    with_gradient = {leaf for leaf in learning.reached(trace) if not leaf.optimized}
    with_gradient.update(*(at.fate.given for at in trace.passes if at.fate))
    steps = {(u.leaves, u.moment.calls[-1].place): None for u in trace.updates if u.moment.calls}
    by_name: dict[str, list[Leaf]] = {}
    for leaf, name in names.items():
        by_name.setdefault(name, []).append(leaf)
    operations = (operation for at in learning.first_passes(trace) for operation in at.operations or ())
    used = (leaf for operation in sorted(operations, key=lambda own: own.birth) for leaf in operation.leaves)
    trainables = {}
    for name in dict.fromkeys([*(names[leaf] for leaf in used if leaf in names), *sorted(by_name)]):
        own = by_name[name]
        optimizers = tuple(sorted({optimizer for leaf in own for optimizer in optimizers_of.get(leaf, ())}))
        places = tuple(dict.fromkeys(place for leaves, place in steps if not leaves.isdisjoint(own)))
        trainable = Trainable(name, optimizers, places, "unknown")
        if not updated.isdisjoint(own):
            trainable = replace(trainable, state="trained")
        elif trace.is_whole and not trace.unrun:
            trainable = replace(
                trainable, state="no gradient" if with_gradient.isdisjoint(own) else "no update"
            )
        trainables[name] = trainable
    return trainables


def _blamed(cause: NotLearning) -> set[str]:
    return {*cause.starved, *(binding.name for binding in cause.bindings)}


def _blockages(cause: NotLearning) -> list[Blockage]:
    if cause.finding.kind != "cut-graph" or cause.trace is None:
        return []
    own = (blockage for blockage in blockages.find(cause.trace) if blockage.at in cause.passes)
    return [
        blockage
        for blockage in own
        if not blockage.is_note
        if blockage.spots[0].first.statement in (None, cause.stores[0])
    ]


def _lineage(cause: Cause) -> Lineage:
    return cause.trace.closer.lineage if cause.trace and cause.trace.closer else Lineage()


def _addend(blockage: Blockage, cause: Cause) -> Term | None:
    """The term, if it has no graph, and was added to one that has."""
    line, spot, addends = blockage.term, blockage.spots[0], _lineage(cause).addends
    sums = (op for op in routes.sums_of(blockage.at) if op.made and op.made.calls[-1:] == (line,))
    is_added = any(spot.first in own.cuts for total in sums for own in addends.get(total.birth, ()))
    if not (line and cause.trace and is_added):
        return None
    own = terms.graphless_addend(line, spot.first, cause.trace)
    return own or Term(cause.finding.tensors[0], cause.finding.made_at)


def _cut_terms(blockage: Blockage, cause: Cause, graphless: set[Term]) -> list[Term]:
    """Those whose values came through the cut, and whose gradients do not go back through it."""
    if blockage.at.is_grad:
        return [terms.whole_loss(blockage.at)]
    spot, marks = blockage.spots[0], _lineage(cause).cuts
    own = terms.written_terms(blockage.at, graphless)
    cut = [t for t, ends in own.items() if any(marks.get(end.birth, set()) & set(spot.cuts) for end in ends)]
    short = [term for term in cut if not spot.leaves <= routes.reached_by(own[term])]
    return short or cut or ([] if len(own) > 1 else [next(iter(own), terms.whole_loss(blockage.at))])


def _mark(ways: dict[_Key, _Way], key: _Key, finding: int) -> None:
    way = ways.setdefault(key, _Way())
    way.finding = finding if way.finding is None else way.finding


def _mark_starved(
    finding: int,
    cause: NotLearning,
    blocked: Sequence[Blockage],
    ways: dict[_Key, _Way],
    trainables: dict[str, Trainable],
) -> None:
    if not blocked:  # the parameters themselves are frozen
        for at in cause.passes:
            _mark(ways, _Key(at.statement.place, terms.whole_loss(at)), finding)
    errors = (own.spots[0] for own in blocked if own.what == "error")
    behind = {name for spot in errors for name in learning.names(spot.leaves)}
    reached = set().union(*(way.reached for way in ways.values()))
    for name in sorted(_blamed(cause) | (behind - reached)):
        trainable = trainables.get(name) or _unseen(name, cause)
        if trainable.state != "trained" and (trainable.finding is None or trainable.state == "unknown"):
            trainables[name] = replace(trainable, state="no gradient", finding=finding)
    # What learns from another term keeps its state, but this one cannot reach it.
    for name in learning.names(leaf for own in blocked for leaf in own.spots[0].leaves) & trainables.keys():
        if trainables[name].finding is None:
            trainables[name] = replace(trainables[name], finding=finding)


def _mark_unused(
    finding: int, cause: NotLearning, ways: Mapping[_Key, _Way], trainables: dict[str, Trainable]
) -> None:
    lines, blamed = {at.statement.place for at in cause.passes}, _blamed(cause)
    own = [way for key, way in ways.items() if key.backward_at in lines]
    for name in sorted(blamed):
        if name not in trainables:  # it is no leaf, or a new one each time
            for way in (way for way in own if way.has_stray_leaves):
                way.reached.add(name)
        trainables[name] = replace(
            trainables.get(name) or _unseen(name, cause), state="no update", finding=finding
        )
    for way in ways.values():
        way.trained -= blamed
    for way in own:
        if way.finding is None and (way.reached & blamed or not blamed):
            way.finding = finding


def _unseen(name: str, cause: Cause) -> Trainable:
    """A parameter that no pass reached and no step held, as where the first pass fails."""
    scans = cause.trace.scans[-1:] if cause.trace else ()
    identities = {binding.identity for scan in scans for binding in scan.bindings if binding.name == name}
    ways = (
        learning.optimizer_of(binding)
        for scan in scans
        for binding in scan.bindings
        if binding.identity in identities
    )
    return Trainable(name, tuple(dict.fromkeys(paths.text_of(way) for way in ways if way)), (), "unknown")


def _in_groups(
    ways: Mapping[_Key, _Way], trainables: Mapping[str, Trainable]
) -> tuple[tuple[Route, ...], tuple[Trainable, ...]]:
    kept = set(sorted(ways, key=lambda key: ways[key].finding is None)[:_MOST_ROUTES])
    lines = list(dict.fromkeys(key.backward_at for key in ways))
    shown = {key: ways[key] for key in sorted(ways, key=lambda k: lines.index(k.backward_at)) if key in kept}
    groups = parameters.by_outcome(
        {
            name: (
                replace(trainable, name=""),
                *((name in w.reached, name in w.trained) for w in shown.values()),
            )
            for name, trainable in trainables.items()
        }
    )
    found = tuple(
        Route(
            key.backward_at,
            key.term.made_at,
            key.term.name,
            tuple(group for group, members in groups.items() if members[0] in way.reached),
            tuple(way.steps) if way.trained else (),
            tuple(group for group, members in groups.items() if members[0] in way.trained),
            way.finding,
        )
        for key, way in shown.items()
    )
    return found, tuple(replace(trainables[members[0]], name=group) for group, members in groups.items())

"""Which leaves of a trace count as parameters, what they are called, and which optimizers hold them."""

from __future__ import annotations

import re
from collections.abc import Hashable, Mapping, Sequence, Set

from autograd_magic.diagnose import learning, wording
from autograd_magic.trace import paths
from autograd_magic.trace.records import Leaf, Scan, Trace

_MOST_PARTS = 6  # of a model that learns all alike; with more, it goes by its own name
_OF_A_LAYER = re.compile(r"\.\w*(weight|bias)\w*")


def names_of(trace: Trace, blamed: Set[str]) -> dict[Leaf, str]:
    """A name for each leaf that the cell trains or sends gradients to, but for a forward pass's values.

    What no variable leads to but an optimizer is described in brackets.
    """
    known: dict[Leaf, list[str]] = {}
    for binding in (binding for scan in _scans(trace) for binding in scan.bindings):
        if binding.leaf and not learning.optimizer_of(binding):
            known.setdefault(binding.leaf, []).append(binding.name)
    optimizers = optimizers_of(trace)
    lasting = _lasting(trace, has_optimizer=bool(optimizers))
    names = {}
    for leaf in learning.reached(trace).union(*(update.leaves for update in trace.updates)):
        own = known.get(leaf, [])
        name = leaf.name if leaf.name in own else next(iter(own), None)
        if name and (
            leaf in optimizers or leaf.optimized or leaf.written or leaf in lasting or name in blamed
        ):
            names[leaf] = name
        elif leaf in optimizers:
            names[leaf] = f"(only in {min(optimizers[leaf])})"
        elif leaf.optimized:
            names[leaf] = "(no name)"
    trainable = {binding.leaf for scan in trace.scans for binding in scan.bindings} | learning.reached(trace)
    return {leaf: name for leaf, name in names.items() if leaf in trainable}


def optimizers_of(trace: Trace) -> dict[Leaf, set[str]]:
    """For each leaf, the names of the optimizers that hold it, also of those that have yet to step."""
    found: dict[Leaf, dict[int, str]] = {}
    for binding in (binding for scan in _scans(trace) for binding in scan.bindings):
        if binding.leaf and (path := learning.optimizer_of(binding)):
            found.setdefault(binding.leaf, {}).setdefault(path[-1].object_id, paths.text_of(path))
    # A scan sees only the ends of a long list of parameters.
    for identity, leaves in {(update.optimizer, update.leaves) for update in trace.updates}:
        name = next((found[leaf][identity] for leaf in leaves if identity in found.get(leaf, ())), None)
        for leaf in leaves if name else ():
            found.setdefault(leaf, {}).setdefault(identity, name or "")
    return {leaf: set(own.values()) for leaf, own in found.items()}


def updated(trace: Trace, names: Mapping[Leaf, str]) -> set[Leaf]:
    """The leaves that a step found with a gradient, and those that are updated by hand."""
    fed = {leaf for leaf in names if leaf.fed}
    # A bias whose gradient cancels out goes with its layer.
    layers = {names[leaf].rpartition(".")[0] for leaf in fed}
    stepped = (leaf for leaf in learning.reached(trace) & names.keys() if leaf.optimized)
    fed.update(leaf for leaf in stepped if names[leaf].removesuffix(".bias") in layers)
    # What is written while its optimizer has yet to step may only have been clamped.
    waiting = set() if trace.is_whole else learning.in_optimizers(_scans(trace))
    return fed | {leaf for leaf in names.keys() - waiting if leaf.written and not leaf.optimized}


def _scans(trace: Trace) -> list[Scan]:
    """The scans made in training: before and after it, a name may be another tensor's."""
    return [at.scan for at in trace.passes if at.scan] or trace.scans[-1:]


def _lasting(trace: Trace, has_optimizer: bool) -> set[Leaf]:
    """The leaves that are neither made anew by each forward pass, nor its inputs."""
    lasting = {binding.leaf for binding in trace.start.bindings if binding.leaf}
    lines: dict[object, list[frozenset[Leaf]]] = {}
    for at in trace.passes:
        if at.leaves and not at.is_grad:
            lines.setdefault((at.moment.run, at.moment.calls, at.outer is None), []).append(at.leaves)
    for first, *later in lines.values():
        if not later:
            lasting.update(leaf for leaf in first if leaf.is_parameter or not has_optimizer)
        seen = set(first)
        for leaves in later:
            lasting |= seen & leaves
            seen |= leaves
    if has_optimizer and any(at.is_grad for at in trace.passes):  # the points at which it differentiates
        return {leaf for leaf in lasting if leaf.is_parameter}
    return lasting


def by_outcome(outcomes: Mapping[str, Hashable]) -> dict[str, list[str]]:
    """Names in groups, by layer or model, such that all in a group have one outcome. In order."""
    return _split({name: wording.parts_of(name) for name in outcomes}, 0, outcomes)


def _split(
    parts: Mapping[str, Sequence[str]], depth: int, outcomes: Mapping[str, Hashable]
) -> dict[str, list[str]]:
    branches: dict[str, dict[str, Sequence[str]]] = {}
    for name, own in parts.items():
        branches.setdefault("".join(own[: depth + 1]), {})[name] = own
    first = next(iter(parts.values()), ())
    if len(parts) == 1:
        return {name: [name] for name in parts}
    if depth and len(branches) > 1 and len({outcomes[name] for name in parts}) == 1:
        is_layer = all(_OF_A_LAYER.fullmatch("".join(own[depth:])) for own in parts.values())
        if depth > 1 or is_layer or len(branches) > _MOST_PARTS:
            return {"".join(first[:depth]): list(parts)}
    groups: dict[str, list[str]] = {}
    for branch in branches.values():
        groups |= _split(branch, depth + 1, outcomes)
    return groups

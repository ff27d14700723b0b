"""Of the names that lead to a tensor, choose the one that its user would."""

from __future__ import annotations

from collections.abc import Collection, Set

from autograd_magic.diagnose import origins
from autograd_magic.trace import paths
from autograd_magic.trace.records import Binding, Layer, Scan, Trace


def merit(binding: Binding, others: Collection[Binding], read: Set[str], trace: Trace) -> tuple[bool, ...]:
    """A key that is higher for the name by which the user stored it, and the failing code reads it."""
    # `dataset.tensors[0]` is a library's name for what the user made as `features`.
    is_stored = origins.is_stored_by_user(binding, trace)
    is_own = not origins.is_borrowed(binding, others, trace)
    return is_own, is_stored, binding.keys[-1] in read, not read.isdisjoint(binding.keys)


def lifetime(binding: Binding) -> tuple[bool, ...]:
    """A key that is higher for a name that lasts."""
    return binding.scope is None, len(paths.variable_of(binding.path)) > 1


def public_part(binding: Binding, trace: Trace) -> str | None:
    """The object that keeps it, if that is in a private attribute which the user's code never mentions."""
    for depth, hop in enumerate(binding.path[1:], 1):
        is_private = hop.kind == "attribute" and hop.key and hop.key.startswith("_")
        if is_private and not any(hop.key in source.text for source in trace.program.sources if hop.key):
            return paths.text_of(binding.path[:depth])
    return None


def of_layer(layer: Layer, scan: Scan) -> str:
    """`model.features[2]`, or `ReLU` if no variable leads to it."""
    ways = (
        binding.path[:end]
        for binding in scan.bindings
        for end, hop in enumerate(binding.path, 1)
        if hop.object_id == layer.network
    )
    network = next(ways, None)
    if network is None:
        return layer.class_name
    parts = (f"[{part}]" if part.isdigit() else f".{part}" for part in layer.name.split(".") if part)
    return paths.text_of(network) + "".join(parts)

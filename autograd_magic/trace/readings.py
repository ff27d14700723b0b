"""Note the numbers by which two runs are compared: each loss, each gradient, and the state at the end."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import torch

from autograd_magic.torch_api import graph
from autograd_magic.torch_api.graph import Node
from autograd_magic.trace.leaves import Leaves
from autograd_magic.trace.records import Reading, ReadingKind, Scan, Trace


class Readings:
    """Adds each `Reading` to a trace."""

    def __init__(self, trace: Trace, leaves: Leaves) -> None:
        self._trace = trace
        self._leaves = leaves

    def note_losses(self, roots: Sequence[Any]) -> None:
        self._note("loss", enumerate(roots))

    def note_derivatives(self, results: Sequence[Any]) -> None:
        """What `torch.autograd.grad` returned."""
        self._note("gradient", enumerate(results))

    def note_gradients(self, reached: Iterable[torch.Tensor]) -> None:
        """Those that no optimizer is known to consume, as where the update is by hand."""
        leaves = ((self._leaves.of(tensor), tensor) for tensor in reached if tensor.is_leaf)
        self._note(
            "gradient", ((leaf.name, t.grad) for leaf, t in leaves if leaf.name and not leaf.optimized)
        )

    def note_update(self, parameters: Sequence[torch.Tensor]) -> None:
        """A step that finds no gradient does nothing, and is left out."""
        found = {at: tensor for at, tensor in enumerate(parameters) if tensor.grad is not None}
        if found:
            self._note("update", ((at, tensor.grad) for at, tensor in found.items()))
            self._trace.readings[-1].leaves.update((at, self._leaves.of(t)) for at, t in found.items())

    def note_state(self, scan: Scan) -> None:
        values: dict[Hashable, Any] = {
            binding.name: binding.value for binding in scan.bindings if binding.value
        }
        self._append("state", values)

    def note_precision(self, nodes: Iterable[Node]) -> None:
        """Under autocast only what the nodes saved shows it."""
        kinds = {tensor.dtype for node in nodes for tensor in graph.saved_tensors(node)}
        steps = (torch.finfo(kind).eps for kind in kinds if kind.is_floating_point)
        self._trace.rounding = max([self._trace.rounding, *steps])

    def _note(self, kind: ReadingKind, tensors: Iterable[tuple[Hashable, Any]]) -> None:
        """Tensors of one name, as the leaves of an unrolled loop are, come in no order and are added up."""
        values: dict[Hashable, Any] = {}
        with graph.unobserved():
            for key, tensor in tensors:
                if isinstance(tensor, torch.Tensor) and (value := self._leaves.fingerprint(tensor)):
                    norm, projection = values.get(key, (0.0, 0.0))
                    values[key] = norm + value[0], projection + value[1]
        self._append(kind, values)

    def _append(self, kind: ReadingKind, values: dict[Hashable, Any]) -> None:
        passes, shortcuts = self._trace.passes, self._trace.shortcuts
        is_derivative = kind in ("loss", "gradient") and passes[-1].is_grad
        self._trace.readings.append(Reading(kind, len(passes), len(shortcuts), is_derivative, values))

"""Notice when a leaf's value changes, however it was written."""

from __future__ import annotations

import functools
import math
import weakref
from collections.abc import Iterable, Set
from dataclasses import dataclass

import torch

from autograd_magic.torch_api import graph
from autograd_magic.trace.records import Fingerprint, Leaf

_MOST_SAMPLED = 4096
_SCRAMBLING = 997  # makes a projection's weights look random, without a draw from any generator


@dataclass(slots=True)
class _Watched:
    tensor: weakref.ref[torch.Tensor]
    leaf: Leaf
    version: int
    value: Fingerprint | None = None
    seen_at: int = -1  # index of the pass at which `value` was read
    changed_after: int = -1


class Leaves:
    """The `Leaf` of each tensor, and when its value last changed.

    Compares values, because `.data` writes and fused optimizers leave the version alone,
    and a step at a learning rate of zero changes nothing else.
    """

    def __init__(self) -> None:
        self._watched: dict[int, _Watched] = {}
        line = torch.linspace(1, 2, _MOST_SAMPLED, dtype=torch.float64, device="cpu")
        self._weights = line.mul(_SCRAMBLING).sin()

    def _watching(self, tensor: torch.Tensor) -> _Watched:
        watched = self._watched.get(id(tensor))
        if watched is None or watched.tensor() is not tensor:
            leaf = Leaf(is_parameter=isinstance(tensor, torch.nn.Parameter))
            watched = self._watched[id(tensor)] = _Watched(weakref.ref(tensor), leaf, graph.version(tensor))
        return watched

    def close(self) -> None:
        """Drop the weak references, which `torch.utils.swap_tensors` objects to."""
        self._watched.clear()

    def of(self, tensor: torch.Tensor) -> Leaf:
        return self._watching(tensor).leaf

    def tensors_of(self, leaves: Set[Leaf]) -> dict[Leaf, torch.Tensor]:
        """Those that are still alive."""
        found = (
            (watched.leaf, watched.tensor())
            for watched in list(self._watched.values())
            if watched.leaf in leaves
        )
        return {leaf: tensor for leaf, tensor in found if tensor is not None}

    def was_read(self, tensor: torch.Tensor) -> bool:
        return self._watching(tensor).seen_at >= 0

    def observe(self, tensors: Iterable[torch.Tensor], index: int) -> bool:
        """Read the values as of pass `index`. Has any been updated since it was last read?"""
        changed = False
        gradients = functools.cache(self._gradient_storages)
        for tensor in tensors:
            watched = self._watching(tensor)
            value, version = self.fingerprint(tensor), graph.version(tensor)
            sample_may_miss = value is None or tensor.numel() > _MOST_SAMPLED
            if watched.seen_at >= 0 and (
                value != watched.value or (sample_may_miss and version != watched.version)
            ):
                watched.changed_after = watched.seen_at
                watched.leaf.written = True
                # A leaf that wraps a gradient changes with every pass, which is no update.
                changed = changed or watched.leaf.is_parameter or graph.storage_id(tensor) not in gradients()
            watched.leaf.written |= version != watched.version
            watched.value, watched.version, watched.seen_at = value, version, index
        return changed

    def _gradient_storages(self) -> set[int]:
        tensors = (watched.tensor() for watched in list(self._watched.values()))
        return graph.gradient_storages(tensor for tensor in tensors if tensor is not None)

    def observe_again(self, index: int) -> bool:
        """The same, for every leaf that was read before and is still alive."""
        self._watched = {
            key: watched for key, watched in self._watched.items() if watched.tensor() is not None
        }
        tensors = (watched.tensor() for watched in list(self._watched.values()) if watched.seen_at >= 0)
        return self.observe((tensor for tensor in tensors if tensor is not None), index)

    def changed_since(self, tensor: torch.Tensor, index: int) -> bool:
        return self._watching(tensor).changed_after >= index

    def fingerprint(self, tensor: torch.Tensor) -> Fingerprint | None:
        """Two numbers for its values; None where those cannot be read, as on the meta device."""
        try:
            values = tensor.detach()
            if values.is_sparse:
                values = values.coalesce().values()
            if values.is_complex():
                values = torch.view_as_real(values.resolve_conj())
            values = values.reshape(-1)
            values = values[:: values.numel() // _MOST_SAMPLED + 1].cpu().double().nan_to_num(math.pi)
            return values.norm().item(), values.dot(self._weights[: values.numel()]).item()
        except (RuntimeError, NotImplementedError, TypeError, ValueError):
            return None

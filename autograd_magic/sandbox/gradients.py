"""Save a gradient on a device by its value alone, so that `zero_grad()` frees its memory as it usually does.

That is done only for a gradient that nothing but its leaf refers to: nothing can then tell it from a copy.
"""

from __future__ import annotations

import sys
import weakref
from typing import Any

import torch

from autograd_magic.sandbox.blocks import Block, storage_span, words
from autograd_magic.sandbox.record import Name, Phase
from autograd_magic.sandbox.tensors import gradient
from autograd_magic.torch_api import state

_LEAST_BYTES = 64 * 1024


def is_worth_freeing(leaf: torch.Tensor) -> bool:
    """Is its gradient replaceable, and large? A small one is held, and comes back as the same object."""
    return is_replaceable(leaf) and state.field(leaf, "grad").untyped_storage().nbytes() >= _LEAST_BYTES


def is_replaceable(leaf: torch.Tensor) -> bool:
    """Is its gradient an ordinary tensor on a device, with no variable, view or graph that leads to it?"""
    return _is_ordinary(gradient(leaf)) and _references(leaf) == _fewest_references()


def _is_ordinary(grad: torch.Tensor | None) -> bool:
    if type(grad) is not torch.Tensor or grad.is_cpu or state.glance(grad) is None:
        return False
    has_extras = grad.requires_grad or grad.is_neg() or vars(grad) or state.view_base(grad) is not None
    storage = grad.untyped_storage()  # if it cannot be resized, another library has lent it
    return grad.is_floating_point() and storage.nbytes() > 0 and storage.resizable() and not has_extras


def _references(leaf: torch.Tensor) -> list[int]:
    grad = state.field(leaf, "grad")
    owners = grad, grad.untyped_storage()
    return [*map(sys.getrefcount, owners), *map(weakref.getweakrefcount, owners), *state.use_counts(*owners)]


def _fewest_references() -> list[int]:
    """Those to a gradient that only its leaf holds. They differ between versions of Python and torch."""
    leaf = torch.empty(1, device="cpu")
    leaf.grad = torch.empty(1, device="cpu")
    return _references(leaf)


class GradientBlock(Block):
    """Holds the leaf, and a copy of the gradient in host memory. It must be saved before any trial."""

    phase = Phase.GRADIENTS

    def __init__(self, name: Name, leaf: torch.Tensor) -> None:
        grad = state.field(leaf, "grad")
        super().__init__(name, *storage_span(grad.untyped_storage()), None)
        self.will_change = True
        self._leaf, self._layout, self._version = leaf, _layout(grad), state.version(grad) or 0

    def save(self) -> None:
        self._saved = words(state.field(self._leaf, "grad").untyped_storage()).to("cpu", copy=True)

    def _write_back(self) -> None:
        leaf = self._leaf
        if not (is_replaceable(leaf) and _layout(state.field(leaf, "grad")) == self._layout):
            state.set_field(leaf, "grad", None)  # first, so that its memory can be used again
            device, dtype, *place = self._layout[1:]
            storage = torch.empty_like(self._saved, device=device).untyped_storage()
            state.set_field(leaf, "grad", torch.empty(0, dtype=dtype, device=device).set_(storage, *place))
        grad = state.field(leaf, "grad")
        words(grad.untyped_storage()).copy_(self._saved)
        state.set_version(grad, self._version)

    def _sample(self) -> object:
        return None


def _layout(grad: torch.Tensor) -> tuple[Any, ...]:
    size = grad.untyped_storage().nbytes()
    return size, grad.device, grad.dtype, grad.storage_offset(), grad.shape, grad.stride()

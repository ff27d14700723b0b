"""Records of all that a tensor is, apart from the bytes in its storage."""

from __future__ import annotations

import copy
from typing import Any, NamedTuple

import torch

from autograd_magic.sandbox.record import CannotRestore, Name, Phase, Record
from autograd_magic.torch_api import state
from autograd_magic.torch_api.state import TensorBase, field, set_field


class _Flags(NamedTuple):
    requires_grad: bool
    is_leaf: bool
    retains_grad: bool


class TensorRecord(Record):
    """A tensor's shape, type, storage, version, hooks and place in the graph."""

    phase = Phase.TENSORS

    def __init__(self, name: Name, tensor: torch.Tensor, holds_gradient: bool = True) -> None:
        self.name, self._tensor = name, tensor
        self.alias: torch.Tensor | None = None if state.wraps_other_tensors(tensor) else state.alias(tensor)
        self.base = state.view_base(tensor)
        self._had_gradient = gradient(tensor) is not None
        self.grad = gradient(tensor) if holds_gradient else None
        self.hooks = [field(tensor, kind) for kind in state.HOOK_FIELDS]
        self._layout = None if self.alias is None else _layout(self.alias)
        self._version = state.version(tensor)
        self._flags = _flags(tensor)
        self._written = self._stopped_retaining = False
        self._glance = state.glance(tensor)
        # Reading `grad_fn` would give each node a Python object, and freeing a long chain
        # of those overflows the stack.
        self._anchor = state.anchor(tensor) if self.base is None and not _is_leaf(tensor) else None

    @property
    def is_trainable(self) -> bool:
        return self._flags.requires_grad and self._flags.is_leaf

    @property
    def has_history(self) -> bool:
        return self._anchor is not None

    def notice_write(self) -> None:
        self._written = state.version(self._tensor) != self._version

    def has_changed(self) -> bool:
        return state.version(self._tensor) != self._version or _flags(self._tensor) != self._flags

    def restore(self) -> None:
        if not self._looks_unchanged():
            self._write_back()
        if self._stopped_retaining:
            raise CannotRestore("it was written in place, and its `retain_grad()` no longer has an effect")

    def _looks_unchanged(self) -> bool:
        """A quick test, as a data set may be tens of thousands of tensors."""
        tensor = self._tensor
        return (
            self._glance is not None
            and not self._written
            and state.glance(tensor) == self._glance
            and TensorBase.is_set_to(tensor, self.alias)
            and (self._had_gradient or self.has_history or tensor.grad is None)
        )

    def _write_back(self) -> None:
        tensor = self._tensor
        if not self._had_gradient and gradient(tensor) is not None:
            set_field(tensor, "grad", None)
        if self.alias is not None and _layout(tensor) != self._layout:
            if not (self.alias.is_floating_point() or self.alias.is_complex()):
                TensorBase.detach_(tensor)
            state.point_at(tensor, self.alias)
        if state.version(tensor) != self._version:
            self._restore_version()
        try:
            self._restore_history()
        finally:
            self._restore_hooks()
        if field(tensor, "retains_grad") != self._flags.retains_grad:
            raise CannotRestore("`retain_grad()` was called on it, which cannot be undone")

    def _restore_version(self) -> None:
        if self._version is not None:
            state.set_version(self._tensor, self._version)

    def _restore_history(self) -> None:
        tensor = self._tensor
        if not self._written and _flags(tensor) == self._flags:
            return
        if self._anchor is None:
            if not field(tensor, "is_leaf"):
                TensorBase.detach_(tensor)
            set_field(tensor, "requires_grad", self._flags.requires_grad)
        elif not state.is_linked(tensor, self._anchor):
            self._stopped_retaining = self._flags.retains_grad
            state.relink(tensor, self._anchor)
            self._restore_version()

    def _restore_hooks(self) -> None:
        for kind, saved in zip(state.HOOK_FIELDS, self.hooks, strict=True):
            current = field(self._tensor, kind)
            if current is not saved:
                if current is not None:
                    current.clear()  # the graph refers to this very dictionary
                set_field(self._tensor, kind, saved)


class WriteCheck(Record):
    """Looks at a tensor's version before any is restored, since its aliases share the counter."""

    phase = Phase.MEMORY

    def __init__(self, record: TensorRecord) -> None:
        self.name, self._record = record.name, record

    def has_changed(self) -> bool:
        return False

    def restore(self) -> None:
        self._record.notice_write()


class ViewRecord(TensorRecord):
    """A view, whose history torch derives from that of its base."""

    phase = Phase.VIEWS

    def _restore_history(self) -> None:
        tensor = self._tensor
        requires_grad, is_leaf, _ = self._flags
        # Asking for `is_leaf` makes torch derive the history anew, from the restored base.
        if _is_leaf(tensor) == is_leaf:
            if is_leaf and field(tensor, "requires_grad") != requires_grad:
                set_field(tensor, "requires_grad", requires_grad)
            return
        # A view cannot be detached, only exchanged for a new view of the same elements.
        assert self.base is not None and self.alias is not None
        with torch.enable_grad():
            place = self.alias.shape, self.alias.stride(), self.alias.storage_offset()
            fresh = TensorBase.as_strided(self.base, *place).requires_grad_(requires_grad)
        if fresh.dtype != self.alias.dtype or not state.swap_contents(tensor, fresh):
            raise CannotRestore("it is a view that joined a graph, and views cannot be detached")


class GradientRecord(Record):
    """Which tensor is another's `.grad`. Torch accepts it only once both have their old shapes."""

    __slots__ = ("_grad", "_tensor")
    phase = Phase.GRADIENTS

    def __init__(self, name: Name, tensor: torch.Tensor, grad: torch.Tensor) -> None:
        self.name, self._tensor, self._grad = name, tensor, grad

    def has_changed(self) -> bool:
        return gradient(self._tensor) is not self._grad

    def restore(self) -> None:
        if self.has_changed():
            set_field(self._tensor, "grad", self._grad)


class ScriptRecord(Record):
    """The attributes of a compiled module. Its lists and dictionaries are handed out as copies."""

    __slots__ = ("_module", "attributes")

    def __init__(self, name: Name, module: Any) -> None:
        self.name, self._module = name, module
        self.attributes = state.script_attributes(module)

    def restore(self) -> None:
        current = state.script_attributes(self._module)
        for key, value in self.attributes.items():
            if current[key] is not value:
                self._module.setattr(key, copy.copy(value) if type(value) in (list, dict) else value)


def gradient(tensor: torch.Tensor) -> torch.Tensor | None:
    """`tensor.grad`, without the warning for a tensor that cannot have one."""
    grad: torch.Tensor | None = None
    if _is_leaf(tensor) or field(tensor, "retains_grad"):
        grad = field(tensor, "grad")
    return grad


def is_trainable(tensor: Any) -> bool:
    return bool(field(tensor, "requires_grad")) and _is_leaf(tensor)


def _is_leaf(tensor: torch.Tensor) -> bool:
    try:
        return bool(field(tensor, "is_leaf"))
    except RuntimeError:  # a view that torch can no longer give a history, as its base was written
        return False


def _flags(tensor: torch.Tensor) -> _Flags:
    return _Flags(field(tensor, "requires_grad"), _is_leaf(tensor), field(tensor, "retains_grad"))


def _layout(tensor: torch.Tensor) -> tuple[object, ...]:
    """Which memory a tensor stands for, and how it reads it."""
    if field(tensor, "layout") is not torch.strided:
        return field(tensor, "shape"), *map(_layout, state.dense_parts(tensor))
    memory = state.storage_id(TensorBase.untyped_storage(tensor)), field(tensor, "dtype")
    if field(tensor, "is_nested"):
        return memory
    return memory, field(tensor, "shape"), TensorBase.stride(tensor), TensorBase.storage_offset(tensor)

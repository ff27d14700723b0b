"""A stretch of memory that belongs to a tensor's storage or to a NumPy array, and its copy."""

from __future__ import annotations

import sys
from abc import abstractmethod
from typing import Any

import torch

from autograd_magic.sandbox.mappings import Probe, is_closed
from autograd_magic.sandbox.record import CannotRestore, Name, Phase, Record
from autograd_magic.torch_api import state

_SAMPLES = 1021  # a prime, so that the samples do not fall in one column
_SAMPLED_SIZE = 1 << 20


class Block(Record):
    """A range of addresses, with a copy of its contents once `save` has been called."""

    phase = Phase.MEMORY

    def __init__(self, name: Name, start: int, end: int, probe: Probe | None) -> None:
        """Only borrowed memory needs a `probe`."""
        self.name, self.start, self.end = name, start, end
        self.size = end - start
        self.will_change = False
        self.thread: str | None = None  # an older one, which works on it
        self.is_doubtful = False  # the address may be another object's, unless the cell itself writes there
        self._probe = probe
        self._saved: Any = None
        self._versions: list[tuple[torch.Tensor, int | None]] = []
        self._sampled: object = None
        self._is_lost = False

    @property
    def is_saved(self) -> bool:
        return self._saved is not None

    @property
    def is_readable(self) -> bool:
        return self._probe is None or self._probe.can_read(self.end)

    def note_version(self, tensor: torch.Tensor) -> None:
        self._versions.append((tensor, state.version(tensor)))

    def absorb(self, other: Block) -> None:
        self.will_change |= other.will_change
        self.thread = self.thread or other.thread
        self._versions += other._versions

    def take_sample(self) -> None:
        """Note some elements, to notice writes that no guard sees: another thread's, or native ones."""
        if (self.size >= _SAMPLED_SIZE or self.thread) and not self.is_doubtful and self.is_readable:
            self._sampled = self._sample()

    def _step(self, length: int) -> int:
        return length // _SAMPLES | 1 if self.size >= _SAMPLED_SIZE else 1

    def has_changed(self) -> bool:
        """Has a block that has no copy been written to?"""
        self._is_lost = (
            self._is_lost
            or any(state.version(tensor) != version for tensor, version in self._versions)
            or (self._sampled is not None and not (self.is_readable and self._sample() == self._sampled))
        )
        return self._is_lost

    def restore(self) -> None:
        if self.is_saved and not self.is_readable:
            raise CannotRestore("its memory map was closed, or its file has shrunk")
        if self.is_saved:
            self._write_back()
        if self._is_lost if self.is_saved else self.has_changed():
            raise CannotRestore("it was not copied up front, and another thread or native code changed it")

    @abstractmethod
    def save(self) -> None: ...

    @abstractmethod
    def _write_back(self) -> None: ...

    @abstractmethod
    def _sample(self) -> object: ...


class StorageBlock(Block):
    """The memory of a tensor's storage. The copy is in host memory, wherever the storage is."""

    def __init__(self, name: Name, storage: torch.UntypedStorage, probe: Probe) -> None:
        self.on_host = storage.device.type == "cpu"
        self.is_borrowed = self.on_host and not storage.resizable()
        super().__init__(name, *storage_span(storage), probe if self.is_borrowed else None)
        self._storage = storage

    def save(self) -> None:
        self._live = words(self._storage)
        self._saved = self._live.to("cpu", copy=True)

    def _write_back(self) -> None:
        if self._storage.nbytes() < self.size:
            self._storage.resize_(self.size)
        # Host memory may be a read-only mapping. On a device, comparing costs as much as writing.
        if not (self.on_host and torch.equal(self._live, self._saved)):
            self._live.copy_(self._saved)

    def _sample(self) -> object:
        live = words(self._storage)
        return live[:: self._step(len(live))].tolist()


class ArrayBlock(Block):
    """The memory of a NumPy array and its views. Until it is copied, they can be locked against writes."""

    def __init__(self, name: Name, root: Any, probe: Probe) -> None:
        super().__init__(name, *array_span(root), None if root.flags.owndata else probe)
        self.size = root.nbytes
        self.is_dense = bool(root.flags.forc and root.flags.writeable)
        self._root = root
        self._views = [root] if root.flags.writeable else []  # the root first, as unlocking needs
        self._locked: list[Any] = []
        self._plain = sys.modules["numpy"].ndarray.view(root, sys.modules["numpy"].ndarray)
        self.can_be_locked = _can_be_locked(root)
        self.will_change = not self.can_be_locked

    @property
    def is_readable(self) -> bool:
        return not is_stale(self._root) and super().is_readable

    def add_view(self, array: Any) -> None:
        if array is not self._root and array.flags.writeable:
            self._views.append(array)

    def lock(self) -> None:
        self._locked = [array for array in self._views if array.flags.writeable]
        for array in self._locked:
            array.flags.writeable = False

    def unlock(self) -> None:
        for array in () if is_stale(self._root) else self._locked:
            array.flags.writeable = True
        self._locked = []

    def save(self) -> None:
        self._saved = self._plain.copy(order="K")
        self.unlock()

    def _write_back(self) -> None:
        if array_span(self._root)[0] != self.start:
            raise CannotRestore("it was resized in place")
        live, saved = self._plain, self._saved
        if live.size > _SAMPLES and live.itemsize in (1, 2, 4, 8) and not live.dtype.hasobject:
            unchanged = (live.view(f"u{live.itemsize}") == saved.view(f"u{live.itemsize}")).all()
        else:
            unchanged = live.tobytes() == saved.tobytes()
        if not unchanged:
            live[...] = saved

    def _sample(self) -> object:
        if array_span(self._root)[0] != self.start:
            return "resized"
        return self._plain.flat[:: self._step(self._plain.size)].tobytes()


class ArrayRecord(Record):
    """The shape, type and write flag of one array."""

    def __init__(self, name: Name, array: Any) -> None:
        self.name, self._array = name, array
        self._dtype, self._shape, self._writeable = array.dtype, array.shape, array.flags.writeable

    def has_changed(self) -> bool:
        return (self._array.dtype, self._array.shape) != (self._dtype, self._shape)

    def restore(self) -> None:
        array = self._array
        if array.dtype != self._dtype:
            array.dtype = self._dtype
        if array.shape != self._shape:
            array.shape = self._shape
        if array.flags.writeable != self._writeable:
            array.flags.writeable = self._writeable


def root_array(array: Any) -> Any:
    while isinstance(array.base, sys.modules["numpy"].ndarray):
        array = array.base
    return array


def is_stale(array: Any) -> bool:
    """Does it borrow from a memory map that has been closed?"""
    lender = root_array(array).base
    if type(lender).__module__.startswith("numpy") and hasattr(getattr(lender, "base", None), "base"):
        # `as_strided` puts an object of its own between the two arrays.
        return is_stale(lender.base)
    return is_closed(lender)


def words(storage: torch.UntypedStorage) -> torch.Tensor:
    """Its memory as integers, so that NaN equals itself; wide ones, which compare faster."""
    dtype = torch.uint8 if (storage.nbytes() | storage.data_ptr()) % 4 else torch.int32
    return torch.empty(0, dtype=dtype, device=storage.device).set_(storage)


def storage_span(storage: torch.UntypedStorage) -> tuple[int, int]:
    return storage.data_ptr(), storage.data_ptr() + storage.nbytes()


def array_span(array: Any) -> tuple[int, int]:
    start = end = array.__array_interface__["data"][0]
    for length, stride in zip(array.shape, array.strides, strict=True):
        start += min(0, (length - 1) * stride)
        end += max(0, (length - 1) * stride)
    return start, end + array.itemsize


def _can_be_locked(root: Any) -> bool:
    """Would NumPy make it writeable again? Not if its memory is borrowed, as from a tensor."""
    if not root.flags.writeable:
        return False
    try:
        root.flags.writeable = True
    except ValueError:
        return False
    return True

"""The bytes of tensors and arrays: copied at once if small or about to be trained, else on first write."""

from __future__ import annotations

import bisect
import contextlib
import importlib
import itertools
import os
import traceback
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import torch

from autograd_magic.sandbox.blocks import (
    ArrayBlock,
    Block,
    StorageBlock,
    array_span,
    is_stale,
    root_array,
    storage_span,
)
from autograd_magic.sandbox.gradients import GradientBlock
from autograd_magic.sandbox.mappings import Probe
from autograd_magic.sandbox.record import CannotSave, LeftAlone, Name, Record
from autograd_magic.sandbox.tensors import gradient
from autograd_magic.torch_api import state

EAGER_BYTES = 128 << 20  # watching for writes slows every operator, so this much is simply copied
_USABLE_SHARE = 0.8  # of free memory: the cell needs some too
_TRIVIAL_BYTES = 1 << 20  # copied without asking how much is free


class SnapshotTooLarge(CannotSave):
    """There is not enough free memory to save what the cell may change."""


class Memory:
    """All the blocks of one snapshot."""

    def __init__(self) -> None:
        self._found: dict[int, Block] = {}
        self._lazy: list[Block] = []  # by address
        self._starts: list[int] = []
        self._reach: list[int] = []  # the highest end among the blocks up to each
        self._exposed: set[Block] = set()  # those that NumPy was given read-only
        self._probe = Probe()

    @property
    def keys(self) -> Collection[int]:
        """One for each block: the id of its storage, or of the array that owns it."""
        return self._found.keys()

    @property
    def is_all_saved(self) -> bool:
        return all(block.is_saved for block in self._lazy)

    def add_tensor(self, name: Name, tensor: torch.Tensor, will_change: bool) -> None:
        if state.wraps_other_tensors(tensor):
            return
        if not state.has_known_layout(tensor):
            raise TypeError("its layout is opaque")
        for part in state.dense_parts(tensor):
            if block := self._storage_block(name, part):
                block.will_change |= will_change
                block.note_version(tensor)

    def add_gradient(self, name: Name, leaf: torch.Tensor) -> None:
        """Save it by value, under a key of its own: the trial may free its storage and reuse the id."""
        block = GradientBlock(name, leaf)
        self._found[id(block)] = block

    def add_array(self, name: Name, array: Any) -> None:
        root = root_array(array)
        if root.nbytes and (root.flags.writeable or array.flags.writeable) and not is_stale(root):
            if id(root) not in self._found:
                self._found[id(root)] = ArrayBlock(name, root, self._probe)
            block = self._found[id(root)]
            assert isinstance(block, ArrayBlock)
            block.add_view(array)

    def _storage_block(self, name: Name, tensor: torch.Tensor) -> Block | None:
        storage = state.TensorBase.untyped_storage(tensor)
        key = state.storage_id(storage)
        if key not in self._found and storage.nbytes() and storage.device.type != "meta":
            self._found[key] = StorageBlock(name, storage, self._probe)
        return self._found.get(key)

    def save(self, threads: Mapping[int, str], doubts_borrowed: bool) -> list[Record]:
        """Copy what should not wait, and return a record for each block.

        `threads` names, by a block's key, the older thread that works on it.
        """
        for key, block in self._found.items():
            block.thread = threads.get(key)
            block.is_doubtful = doubts_borrowed and isinstance(block, StorageBlock) and block.is_borrowed
        blocks = _without_duplicates(list(self._found.values()))
        copyable = [
            block for block in blocks if not (block.thread or block.is_doubtful) and block.is_readable
        ]
        optional = sorted(
            (block for block in copyable if not block.will_change), key=lambda block: block.size
        )
        totals = itertools.accumulate(block.size for block in optional)
        small = [block for block, total in zip(optional, totals, strict=True) if total <= EAGER_BYTES]
        _copy([block for block in copyable if block.will_change] + small)
        self._lazy = sorted((block for block in blocks if not block.is_saved), key=lambda block: block.start)
        self._starts = [block.start for block in self._lazy]
        self._reach = list(itertools.accumulate((block.end for block in self._lazy), max))
        for block in self._lazy:
            block.take_sample()
        return [LeftAlone(b.name, b.thread, b.has_changed) if b.thread else b for b in blocks]

    @contextlib.contextmanager
    def arrays_locked(self) -> Iterator[None]:
        """Make uncopied arrays read-only, except those that an older thread works on."""
        with contextlib.ExitStack() as stack:
            for block in self._lazy:
                if (
                    isinstance(block, ArrayBlock)
                    and block.can_be_locked
                    and not (block.is_saved or block.thread)
                ):
                    self._exposed.add(block)
                    stack.callback(block.unlock)
                    block.lock()
            yield

    def unlock(self, error: BaseException) -> bool:
        """If the error may come from writing to an array that we locked, copy that array."""
        locked = {block for block in self._exposed if not block.is_saved}
        message = str(error).lower() if locked and isinstance(error, Exception) else ""
        if not any(words in message for words in ("read-only", "readonly", "writeable", "writable")):
            return False
        suspects = {block for array in _arrays_near(error) for block in self._unsaved(*array_span(array))}
        with state.plain_torch():
            wanted = [
                block for block in suspects & locked or locked if not block.thread and block.is_readable
            ]
            _copy(wanted)
        return bool(wanted)

    def _unsaved(self, start: int, end: int) -> list[Block]:
        candidates = self._lazy[
            bisect.bisect_right(self._reach, start) : bisect.bisect_left(self._starts, end)
        ]
        return [block for block in candidates if block.end > start and not block.is_saved]

    def _unsaved_under(self, tensor: torch.Tensor) -> list[Block]:
        return [
            block
            for storage in state.storages(tensor)
            for block in self._unsaved(*storage_span(storage))
            if not block.is_doubtful or block is self._found.get(state.storage_id(storage))
        ]

    def before_write(self, tensor: torch.Tensor) -> None:
        """Copy what the write would change, or raise `CannotSave`."""
        blocks = self._unsaved_under(tensor)
        for block in blocks:
            if block.thread:
                raise in_use(block.name, block.thread)
            if not block.is_readable:
                raise CannotSave(f"The cell writes to `{block.name}`, whose memory map is no longer valid.")
        if blocks:
            with state.plain_torch():
                _copy(blocks)

    def to_numpy(self, original: Callable[..., Any], tensor: torch.Tensor, /, **options: Any) -> Any:
        """Stands in for `Tensor.numpy`, to lock the array if its memory has no copy."""
        array = original(tensor, **options)
        start, end = array_span(array)
        if blocks := [b for b in self._unsaved_under(tensor) if b.start < end and start < b.end]:
            self._exposed.update(blocks)
            array.flags.writeable = False
        return array


def in_use(name: Name, thread: str) -> CannotSave:
    return CannotSave(
        f"The cell would change `{name}`, on which thread {thread!r} is working, and a dry run could not "
        "undo one without the other. Check the cell once that thread has ended."
    )


def storage_keys(tensor: torch.Tensor) -> list[int]:
    """The keys of the blocks of a tensor and its gradient."""
    with contextlib.suppress(RuntimeError):  # it has no storage
        parts = [part for part in (tensor, gradient(tensor)) if part is not None]
        return [state.storage_id(storage) for part in parts for storage in state.storages(part)]
    return []


def _without_duplicates(blocks: list[Block]) -> list[Block]:
    """Drop the blocks of tensors that borrow their memory from an array."""
    arrays = sorted((b for b in blocks if isinstance(b, ArrayBlock) and b.is_dense), key=lambda b: b.start)
    starts = [array.start for array in arrays]
    kept = []
    for block in blocks:
        index = bisect.bisect_right(starts, block.start) - 1
        if (
            isinstance(block, StorageBlock)
            and block.on_host
            and index >= 0
            and block.end <= arrays[index].end
        ):
            arrays[index].absorb(block)
        else:
            kept.append(block)
    return kept


def _copy(blocks: list[Block]) -> None:
    needed = sum(block.size for block in blocks)
    free = free_memory() if needed > _TRIVIAL_BYTES else None
    if free is not None and needed > free * _USABLE_SHARE:
        largest = max(blocks, key=lambda block: block.size)
        raise SnapshotTooLarge(
            f"A dry run must first copy what the cell may change: {needed / 1e9:.2f} GB, of which "
            f"`{largest.name}` is the largest part, with {free / 1e9:.2f} GB of memory free. Check a smaller "
            "model, freeze or delete what the cell does not train, or use `%autograd_watch on`, "
            "which copies nothing."
        )
    for block in blocks:
        block.save()


def _arrays_near(error: BaseException) -> Iterator[Any]:
    """The arrays that the failed lines mention, directly or as an attribute."""
    for frame, number in traceback.walk_tb(error.__traceback__):
        line = traceback.FrameSummary(frame.f_code.co_filename, number, "").line
        code = frame.f_code
        names = [name for name in (*code.co_varnames, *code.co_names) if not line or name in line]
        scopes = [frame.f_locals, frame.f_globals]
        values = [scope[name] for scope in scopes for name in names if name in scope]
        for value in list(values):
            with contextlib.suppress(AttributeError):
                attributes = object.__getattribute__(value, "__dict__")
                values += [attributes[name] for name in names if name in attributes]
        yield from (value for value in values if type(value).__name__ in ("ndarray", "memmap"))


def free_memory() -> int | None:
    """Bytes that can be taken without swapping or passing a container's limit; None if unknown."""
    amounts = []
    with contextlib.suppress(OSError, KeyError):
        amounts.append(_table("/proc/meminfo")["MemAvailable:"] * 1024)
    for folder, limit, usage, cache in (
        ("/sys/fs/cgroup", "memory.max", "memory.current", "inactive_file"),
        ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
    ):
        with contextlib.suppress(OSError, KeyError, ValueError):
            reclaimable = _table(os.path.join(folder, "memory.stat"))[cache]
            amounts.append(_number(folder, limit) - _number(folder, usage) + reclaimable)
    if not amounts:
        with contextlib.suppress(ImportError):
            amounts.append(importlib.import_module("psutil").virtual_memory().available)  # with ipykernel
    return min(amounts, default=None)


def _number(folder: str, name: str) -> int:
    with open(os.path.join(folder, name)) as file:
        return int(file.read())


def _table(path: str) -> dict[str, int]:
    with open(path) as file:
        return {name: int(value) for name, value, *_ in map(str.split, file)}

"""Iterators: rewound where Python allows it, and otherwise watched."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import inspect
import itertools
import sys
import types
from collections.abc import Iterator, Sequence
from typing import Any

from autograd_magic.sandbox import objects
from autograd_magic.sandbox.record import CannotRestore, Identities, Name, ReadOnlyRecord, Record
from autograd_magic.torch_api import loaders

ADVANCED = "it was advanced, and cannot be rewound: make it again"

_SEQUENCES: tuple[Sequence[object], ...] = ([], (), "", "é", b"", bytearray(), range(0))
REWINDABLE = (
    *{type(iter(sequence)) for sequence in _SEQUENCES},
    type(reversed([])),
    reversed,
)
# All their state is in the iterators that they draw on.
STATELESS = (zip, map, filter, itertools.starmap, itertools.filterfalse, itertools.compress)

_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8


def is_native_iterator(kind: type) -> bool:
    flags = vars(type)["__flags__"].__get__(kind)
    is_native = not flags & _HEAP_TYPE or flags & _IMMUTABLE_TYPE
    return bool(is_native) and "__next__" in objects.class_attributes(kind)


def native_state(value: object) -> bytes:
    """The fields of a built-in object, such as the count of an `enumerate`, which nothing else shows."""
    getattr(value, "__dict__", None)  # made on first use, which would look like a change
    header = object.__basicsize__
    return ctypes.string_at(id(value) + header, type(value).__basicsize__ - header)


class IndexRecord(Record):
    """An iterator over a sequence. It can be rewound until it ends, when it lets go of the sequence."""

    def __init__(self, name: Name, iterator: Any) -> None:
        self.name, self._iterator = name, iterator
        self._saved = self._position()

    def _position(self) -> tuple[object, ...]:
        _, (sequence,), *index = self._iterator.__reduce__()
        return sequence if type(sequence) is range else bool(index), *index

    def has_changed(self) -> bool:
        return self._position() != self._saved

    def restore(self) -> None:
        if self.has_changed():
            if self._saved[-1] is not None:
                self._iterator.__setstate__(self._saved[-1])
            if self._position() != self._saved:
                raise CannotRestore(ADVANCED)


class IteratorWatch(ReadOnlyRecord):
    """A generator, a `DataLoader`'s iterator or the like, with every iterator that it draws on."""

    def __init__(self, name: Name, iterator: object) -> None:
        self.parts, self.sources = _take_apart(iterator)
        super().__init__(name, lambda: [_progress(part) for part in self.parts], ADVANCED)

    @property
    def suspended_frames(self) -> list[Any]:
        generators = [part for part in self.parts if type(part) is types.GeneratorType and not self.changed]
        return [g.gi_frame for g in generators if inspect.getgeneratorstate(g) == inspect.GEN_SUSPENDED]


@contextlib.contextmanager
def resumptions_noticed(watches: Sequence[IteratorWatch]) -> Iterator[None]:
    """Catch generators in the act, as a step of `while True: yield f()` leaves no trace.

    That slows calls down, so it ends once all are caught.
    """
    waiting: dict[types.FrameType, list[IteratorWatch]] = {}
    for watch in watches:
        for frame in watch.suspended_frames:
            waiting.setdefault(frame, []).append(watch)
    if not waiting or sys.getprofile() is not None:
        yield
        return

    def notice(frame: types.FrameType, event: str, argument: object) -> None:
        if frame in waiting:
            for watch in waiting.pop(frame):
                watch.changed = True
            if not waiting:
                sys.setprofile(None)

    sys.setprofile(notice)
    try:
        yield
    finally:
        if sys.getprofile() is notice:
            sys.setprofile(None)


def _take_apart(iterator: object) -> tuple[list[Any], list[object]]:
    """The iterators inside an iterator, itself included, and the other objects that they hold."""
    parts, sources, seen = [iterator], [], {id(iterator)}
    for part in parts:
        pending = _held_by(part)
        while pending:
            held = pending.pop()
            if id(held) in seen:
                continue
            seen.add(id(held))
            if is_native_iterator(type(held)) or loaders.is_iterator(type(held)):
                parts.append(held)
            elif type(held) is tuple and type(part) in STATELESS:
                pending += held
            else:
                sources.append(held)
    return parts, sources


def _held_by(part: Any) -> list[Any]:
    if loaders.is_iterator(type(part)):
        return [loaders.dataset(part)]
    if type(part) is not types.GeneratorType:
        return gc.get_referents(part)
    frame = part.gi_frame  # before Python 3.11 it is the frame that holds the variables
    bookkeeping = (dict, types.FrameType, types.CodeType)
    return [held for held in gc.get_referents(part, frame) if type(held) not in bookkeeping]


def _progress(part: Any) -> object:
    if loaders.is_iterator(type(part)):
        return loaders.position(part)
    if type(part) is types.GeneratorType:
        return part.gi_frame and part.gi_frame.f_lasti, Identities(_held_by(part))
    return None if type(part) in STATELESS else native_state(part)

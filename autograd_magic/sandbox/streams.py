"""File objects that were opened before the dry run."""

from __future__ import annotations

import contextlib
import io
import os
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from autograd_magic.sandbox.iterators import native_state
from autograd_magic.sandbox.record import Name, ReadOnlyRecord, Record

_STANDARD_STREAMS = (0, 1, 2)


class MemoryStreamRecord(Record):
    """A `StringIO` or `BytesIO`."""

    def __init__(self, name: Name, stream: Any, base: Any) -> None:
        self.name, self._stream, self._base = name, stream, base
        self._contents, self._position = base.getvalue(stream), base.tell(stream)

    def restore(self) -> None:
        base, stream = self._base, self._stream
        if base.getvalue(stream) != self._contents:
            base.seek(stream, 0)
            base.truncate(stream)
            base.write(stream, self._contents)
        base.seek(stream, self._position)


class PositionRecord(Record):
    """How far a file has been read."""

    def __init__(self, name: Name, stream: Any) -> None:
        self.name, self._stream, self._position = name, stream, stream.tell()

    def restore(self) -> None:
        if _position(self._stream) != self._position:
            self._stream.seek(self._position)


def stream_records(name: Name, stream: Any) -> Iterator[Record]:
    if stream.closed:
        return
    for base in (io.StringIO, io.BytesIO):
        if isinstance(stream, base):
            yield MemoryStreamRecord(name, stream, base)
            return
    if stream.writable():
        return
    if _position(stream) is not None and stream.seekable():
        yield PositionRecord(name, stream)
    else:  # a pipe, or a text file that `next` has been called on
        yield ReadOnlyRecord(name, lambda: native_state(stream), "it was read from, and cannot be rewound")


def _position(stream: Any) -> int | None:
    try:
        return int(stream.tell())
    except (OSError, ValueError):
        return None


@contextlib.contextmanager
def protected(stream: Any, applies: Callable[[], bool]) -> Iterator[None]:
    """Keep a stream open, and what is written to it away from its file. Needs a file sandbox around it."""
    with contextlib.ExitStack() as stack:
        if not stream.closed:
            stack.enter_context(shadowed(stream, applies, close=lambda: None))
            if stream.writable():
                _divert(stream, applies, stack)
        yield


@contextlib.contextmanager
def muted(stream: Any, applies: Callable[[], bool]) -> Iterator[None]:
    """Keep a stream open and drop what is written to it, while other threads go on using it for real."""
    with contextlib.ExitStack() as stack:
        if not stream.closed:
            stack.enter_context(shadowed(stream, applies, close=lambda: None))
        if not stream.closed and stream.writable():
            stack.enter_context(shadowed(stream, applies, seek=lambda *_: 0, truncate=lambda *_: 0))
            binary = stream
            if isinstance(stream, io.TextIOWrapper):
                # A `csv.writer` has kept the stream's own `write`. That must not mix two threads' text.
                stack.callback(_write_through, stream, stream.write_through)
                _write_through(stream, True)
                binary = stream.buffer
            stack.enter_context(shadowed(binary, applies, write=len))
        yield


def _write_through(stream: Any, on: bool) -> None:
    with contextlib.suppress(ValueError):  # its thread has closed it
        stream.reconfigure(write_through=on)


def _divert(stream: Any, applies: Callable[[], bool], stack: contextlib.ExitStack) -> None:
    raw = stream.buffer if isinstance(stream, io.TextIOWrapper) else stream
    raw = raw.raw if isinstance(raw, (io.BufferedWriter, io.BufferedRandom)) else raw
    if isinstance(raw, io.FileIO):
        if raw.fileno() not in _STANDARD_STREAMS and stat.S_ISREG(os.fstat(raw.fileno()).st_mode):
            stream.flush()
            stack.callback(_seek, stream, _position(stream))
            stack.enter_context(_on_a_copy(raw))
            stack.callback(stream.flush)
    elif type(raw).__module__ in ("gzip", "bz2", "lzma"):
        # A compressor cannot be rewound, so it must not see the data.
        stream.flush()
        stack.enter_context(shadowed(raw, applies, write=len))
        stack.callback(stream.flush)


def _seek(stream: Any, position: int | None) -> None:
    if position is not None:
        stream.seek(0, os.SEEK_END)  # drops what the buffer remembers of the copy
        stream.seek(position)


@contextlib.contextmanager
def _on_a_copy(raw: io.FileIO) -> Iterator[None]:
    descriptor, inheritable = raw.fileno(), os.get_inheritable(raw.fileno())
    position = raw.tell()
    with _open_copy(raw) as copy:
        copy.seek(position)
        original = os.dup(descriptor)
        try:
            os.dup2(copy.fileno(), descriptor, inheritable)
            yield
        finally:
            os.dup2(original, descriptor, inheritable)
            os.close(original)
            os.lseek(descriptor, position, os.SEEK_SET)


def _open_copy(raw: io.FileIO) -> Any:
    """A copy of the file: the file sandbox's if it has a name, so that the cell can read what it wrote."""
    for name in (raw.name, _link_target(f"/proc/self/fd/{raw.fileno()}")):
        with contextlib.suppress(OSError):
            if not isinstance(name, int) and os.path.samestat(os.stat(name), os.fstat(raw.fileno())):
                copy = open(name, "a+b" if "a" in raw.mode else "r+b", buffering=0)  # noqa: SIM115
                if not os.path.sameopenfile(copy.fileno(), raw.fileno()):
                    return copy
                copy.close()
    unnamed = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
    if raw.readable():
        raw.seek(0)
        shutil.copyfileobj(raw, unnamed)
    return unnamed


def _link_target(path: str) -> str:
    return os.readlink(path) if os.path.islink(path) else ""


@contextlib.contextmanager
def shadowed(target: object, applies: Callable[[], bool], **methods: Callable[..., Any]) -> Iterator[None]:
    """Replace some methods of one object, for the threads to which it applies."""

    def call(method: Callable[..., Any], original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return (method if applies() else original)(*args, **kwargs)

    attributes = getattr(target, "__dict__", {})
    before = {name: attributes[name] for name in methods if name in attributes}
    attributes.update({name: partial(call, new, getattr(target, name)) for name, new in methods.items()})
    try:
        yield
    finally:
        for name in methods.keys() - before.keys():
            attributes.pop(name, None)
        attributes.update(before)

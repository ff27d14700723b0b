"""Borrowed memory, which its lender may have unmapped. Reading it then kills the process."""

from __future__ import annotations

import ctypes
import mmap
import os
import weakref
from typing import Any


def is_closed(lender: Any) -> bool:
    """Is it a memory map or a view that has been closed? Its addresses may be another object's by now."""
    if issubclass(type(lender), (mmap.mmap, memoryview)):
        try:
            memoryview(lender).release()
        except ValueError:
            return True
    return False


class Probe:
    """Has the operating system read a byte for us: it answers a bad address with an error, not a signal."""

    def __init__(self) -> None:
        self._pipe: tuple[int, int] | None = None

    def can_read(self, end: int) -> bool:
        """Is memory that ends there mapped? A file that shrinks under its mapping loses its end first."""
        if self._pipe is None:
            self._pipe = os.pipe()
            for descriptor in self._pipe:
                weakref.finalize(self, os.close, descriptor)
        try:
            os.write(self._pipe[1], (ctypes.c_char * 1).from_address(end - 1))
        except OSError:
            return False
        return bool(os.read(self._pipe[0], 1))

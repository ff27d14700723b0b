"""Keep the garbage collector from going through all of torch's objects during a trace."""

from __future__ import annotations

import contextlib
import gc
import sys
from collections.abc import Iterator

_was_frozen = False


def is_anything_frozen() -> bool:
    """Is `gc.freeze()` in force? Walks the frozen objects or the others, whichever were fewer last time."""
    global _was_frozen
    # A freeze takes every object, so also one that is as old as the interpreter.
    if not _was_frozen or id(sys.modules) in map(id, gc.get_objects()):
        _was_frozen = gc.get_freeze_count() > 0
    return _was_frozen


@contextlib.contextmanager
def old_objects_frozen() -> Iterator[None]:
    """Hide what exists from the full collections that a trace's records set off."""
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()

"""Tell whether `gc.freeze()` is in force, without going through all of torch's objects for each check."""

from __future__ import annotations

import gc
import sys

_was_frozen = False


def is_anything_frozen() -> bool:
    """Is it in force? Counting walks the frozen objects, listing the others: we pick the likely fewer."""
    global _was_frozen
    # A freeze takes every object, so also one that is as old as the interpreter.
    if not _was_frozen or id(sys.modules) in map(id, gc.get_objects()):
        _was_frozen = gc.get_freeze_count() > 0
    return _was_frozen

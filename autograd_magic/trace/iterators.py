"""Read off a loop's iterator how long it is, and what an item would be some iterations later."""

from __future__ import annotations

import contextlib
import itertools
import math
import operator
from collections.abc import Callable
from types import GeneratorType
from typing import Any

Shift = Callable[[Any, int], Any]  # takes an item, and by how many iterations to move its counters

_RANGE_ITERATOR = type(iter(range(0)))


def plain_length(iterable: Any) -> int | None:
    """The length of a range, list or tuple. Any other may run the user's code to tell."""
    with contextlib.suppress(OverflowError):
        return len(iterable) if type(iterable) in (range, list, tuple) else None
    return None


def extent(iterator: Any, drawn: int) -> float | None:
    """How many items it gives in all, after `drawn` of them. None if that cannot be told."""
    if type(iterator) is itertools.count:
        return math.inf
    if type(iterator) in (enumerate, zip):
        parts = [extent(part, drawn) for part in _parts(iterator)]
        return None if None in parts else min(filter(None, parts), default=0)
    if (wrapped := _behind_progress_bar(iterator)) is not None:
        return extent(wrapped, drawn)
    # The length of a dataset that streams is the user's code, and may raise anything.
    with contextlib.suppress(Exception):
        if hasattr(type(iterator), "__length_hint__"):
            return drawn + operator.length_hint(iterator)
        return len(_owner_of(iterator))
    return None


def shift_of(iterator: Any) -> Shift | None:
    """How to move the counters in its items; None if they hold none. Data is never passed over."""
    if (wrapped := _behind_progress_bar(iterator)) is not None:
        return shift_of(wrapped)
    if step := _step(iterator):
        return lambda item, iterations: item + iterations * step
    if type(iterator) not in (enumerate, zip):
        return None
    counter = [operator.add] if type(iterator) is enumerate else []
    shifts = [*counter, *map(shift_of, _parts(iterator))]

    def shift(item: tuple[Any, ...], iterations: int) -> tuple[Any, ...]:
        return tuple(own(part, iterations) if own else part for own, part in zip(shifts, item, strict=True))

    return shift if any(shifts) else None


def _step(iterator: Any) -> int:
    if type(iterator) is range:
        return iterator.step
    if type(iterator) is _RANGE_ITERATOR:
        return _step(iterator.__reduce__()[1][0])
    if type(iterator) is itertools.count:  # it shows its step in no other way
        step = repr(iterator).removesuffix(")").partition(", ")[2] or "1"
        return int(step) if step.lstrip("-").isdigit() else 0
    return 0


def _parts(iterator: Any) -> tuple[Any, ...]:
    parts: tuple[Any, ...] = iterator.__reduce__()[1]
    return parts[:1] if type(iterator) is enumerate else parts


def _owner_of(iterator: Any) -> Any:
    """The loader whose `__iter__` made this generator; else the iterator itself."""
    frame = iterator.gi_frame if type(iterator) is GeneratorType else None
    return frame.f_locals.get("self") if frame and frame.f_code.co_name == "__iter__" else iterator


def _behind_progress_bar(iterator: Any) -> Any:
    frame = iterator.gi_frame if type(iterator) is GeneratorType else None
    if frame is None or not str(frame.f_globals.get("__name__")).startswith("tqdm."):
        return None
    return getattr(frame.f_locals.get("self"), "iterable", None)

"""Remember, by identity, which tensors, arrays and numbers came through a cut."""

from __future__ import annotations

import itertools
import numbers
import sys
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import torch

from autograd_magic.trace.lineage import Parts, merged

_MOST_ITEMS = 256  # from each end of a list
_MOST_MARKS = 200_000


class Marks:
    """The cuts behind each marked value."""

    def __init__(self) -> None:
        self._marks: dict[int, tuple[Callable[[], Any], Parts]] = {}

    def close(self) -> None:
        self._marks.clear()

    def set(self, value: Any, parts: Parts) -> None:
        """Mark a value, or its items. A number takes no weak reference, so it is kept, and its id with it."""
        for item in items_of(value) if parts and len(self._marks) < _MOST_MARKS else ():
            if is_float(item):
                self._marks[id(item)] = itertools.repeat(item).__next__, parts
            elif is_array(item) or issubclass(type(item), torch.Tensor):
                self._marks[id(item)] = weakref.ref(item), parts

    def of(self, value: Any) -> Parts:
        entry = self._marks.get(id(value))
        parts = entry[1] if entry and entry[0]() is value else ()
        if not parts and is_array(value) and value.base is not None:
            return self.of(value.base)
        if parts and issubclass(type(value), torch.Tensor) and _is_of_custom_function(value):
            kept = (frozenset(cut for cut in part if cut.how != "function") for part in parts)
            return tuple(filter(None, kept))
        return parts

    def within(self, value: Any) -> Parts:
        return merged(map(self.of, items_of(value))) if _sequence_type(value) else self.of(value)


def _is_of_custom_function(tensor: torch.Tensor) -> bool:
    """Its `forward` ran with no graph, and the result was given one afterwards."""
    return not tensor.is_leaf and isinstance(tensor.grad_fn, torch.autograd.function.BackwardCFunction)


def is_float(value: Any) -> bool:
    kind = type(value)
    return issubclass(kind, numbers.Real) and not issubclass(kind, numbers.Integral)


def is_array(value: Any) -> bool:
    return "numpy" in sys.modules and issubclass(type(value), sys.modules["numpy"].ndarray)


def _sequence_type(value: Any) -> Any:
    return next((base for base in (list, tuple, deque) if issubclass(type(value), base)), None)


def items_of(value: Any, depth: int = 2) -> Iterator[Any]:
    """The value itself, or what is at both ends of nested lists. Runs none of its code."""
    if not (base := _sequence_type(value)):
        yield value
    elif depth:
        size = base.__len__(value)
        ends = range(size) if size <= 2 * _MOST_ITEMS else range(-_MOST_ITEMS, _MOST_ITEMS)
        for position in ends:
            yield from items_of(base.__getitem__(value, position), depth - 1)

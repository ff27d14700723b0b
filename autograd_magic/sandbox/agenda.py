"""The order in which a snapshot visits objects, and where it gives up."""

from __future__ import annotations

import heapq
import itertools
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any

from autograd_magic.sandbox.boundaries import ATOM_IDS, holds_no_state
from autograd_magic.sandbox.record import Name

MOST_RECORDS = 200_000
_CROWD = 1_000

Member = tuple[Name, Any]


class Agenda:
    """Goes breadth first, so that each object gets its shortest name, but leaves crowds until last.

    A crowd is a container whose length, times that of the containers around it, is large: a data set.
    """

    def __init__(self) -> None:
        # Holding each object keeps its id from being reused.
        self.seen: dict[int, object] = {id(shared): shared for shared in (sys.modules, sys.path)}
        self.unfinished: dict[str, None] = {}  # variables
        self.fan_out = 1  # of the object being visited
        self._queue: deque[tuple[Name, Any, int]] = deque()
        self._crowds: list[tuple[int, int, Name, Iterator[Member]]] = []
        self._arrival = itertools.count()

    def add(self, name: Name, value: object, siblings: int = 1) -> None:
        if self._is_new(value):
            self.seen[id(value)] = value
            self._queue.append((name, value, self.fan_out * siblings))

    def add_all(self, name: Name, template: str, keys: Iterable[object], values: Sequence[Any]) -> None:
        if not values or holds_no_state(values):
            return
        members = ((Name(name, template, key), value) for key, value in zip(keys, values, strict=False))
        siblings = 1 if template == ".{}" else len(values)
        if siblings > 1 and self.fan_out * siblings > _CROWD:
            heapq.heappush(self._crowds, (self.fan_out * siblings, next(self._arrival), name, members))
        else:
            for member in members:
                self.add(*member, siblings)

    def queued(self) -> Iterator[Member]:
        """What has been added so far, however much that is, and nothing that it leads to."""
        for _ in range(len(self._queue)):
            yield self._next()

    def all(self, records: Sized, share: float = 1) -> Iterator[Member]:
        """Until the caller has added its share of `MOST_RECORDS` to `records`; twice that, outside crowds."""
        allowed = MOST_RECORDS * share
        limit = len(records) + allowed
        while self._queue or self._crowds:
            self.fan_out = 1
            if self._queue and len(records) < limit + allowed:
                yield self._next()
            elif self._queue:
                name, value, _ = self._queue.popleft()
                del self.seen[id(value)]
                self.unfinished[name.variable] = None
            elif len(records) < limit and (member := next(self._crowds[0][-1], None)):
                self.add(*member)
            else:
                *_, name, rest = heapq.heappop(self._crowds)
                if any(self._is_new(value) for _, value in rest):
                    self.unfinished[name.variable] = None
        self.fan_out = 1

    def _next(self) -> Member:
        name, value, self.fan_out = self._queue.popleft()
        return name, value

    def _is_new(self, value: object) -> bool:
        return id(value) not in self.seen and id(type(value)) not in ATOM_IDS

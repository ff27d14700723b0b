"""Log in-place writes, to tell which one spoiled a saved tensor. Slow, so used only for a second look."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from types import FrameType
from typing import NamedTuple

import torch

from autograd_magic.torch_api import graph
from autograd_magic.torch_api.graph import Node
from autograd_magic.trace.loop import Link
from autograd_magic.trace.records import Layer, Write
from autograd_magic.trace.timeline import Timeline

_MOST_WRITES_PER_STORAGE = 256


class _Logged(NamedTuple):
    order: int
    clock: int
    version: int  # before the write
    link: Link
    run: int
    by_optimizer: bool
    networks: tuple[torch.nn.Module, ...]  # that the user's statement was inside of, outermost first


class WriteLog:
    """The latest writes to each storage."""

    def __init__(self, timeline: Timeline, optimizer_is_stepping: Callable[[], bool]) -> None:
        self._timeline = timeline
        self._optimizer_is_stepping = optimizer_is_stepping
        self._logged: dict[int, deque[_Logged]] = {}
        self._count = 0
        # Memory as it was before each write through `.data` since the last pass.
        self._overwritten: dict[int, list[tuple[_Logged, torch.UntypedStorage]]] = {}
        self._last_pass = timeline.clock()

    def note(self, tensor: torch.Tensor) -> None:
        self._count += 1
        timeline, storage = self._timeline, graph.storage_id(tensor)
        by_optimizer = self._optimizer_is_stepping()
        networks = () if by_optimizer else tuple(_running_networks())[::-1]
        logged = _Logged(
            self._count,
            timeline.clock(),
            graph.version(tensor),
            timeline.link,
            timeline.run,
            by_optimizer,
            networks,
        )
        self._logged.setdefault(storage, deque(maxlen=_MOST_WRITES_PER_STORAGE)).append(logged)
        statement = timeline.statements.get(timeline.link[0])
        is_unchecked = statement and statement.writes_through_data and tensor.layout is torch.strided
        if is_unchecked and logged.clock > self._last_pass:
            copies = self._overwritten.setdefault(storage, [])
            if not copies or copies[-1][0].clock < logged.clock:
                copies.append((logged, tensor.untyped_storage().clone()))

    def overwritten(self, nodes: Iterable[Node]) -> dict[Node, tuple[int, Write]]:
        """The nodes of a pass whose saved values a write through `.data` has changed, with the storage."""
        found = {}
        for node in nodes if self._overwritten else ():
            for tensor in graph.saved_tensors(node):
                copies = self._overwritten.get(graph.storage_id(tensor), ())
                later = (copy for copy in copies if copy[0].clock > graph.birth(node))
                if (first := next(later, None)) and _differs(tensor, first[1]):
                    found[node] = graph.storage_id(tensor), self._write(first[0])
        self._overwritten.clear()
        self._last_pass = self._timeline.clock()
        return found

    def first_after(self, storage: int, birth: int, version: int | None) -> Write | None:
        """The first write to a tensor after the node with that birth saved it, at that version if known."""
        later = [logged for logged in self._logged.get(storage, ()) if logged.clock > birth]
        # A write through `.data` counts versions of its own, and raises no error.
        exact = [logged for logged in later if logged.version == version]
        return self._write((exact or later)[0]) if later else None

    def latest(self, storages: Collection[int]) -> Write | None:
        last = [self._logged[storage][-1] for storage in storages if storage in self._logged]
        return self._write(max(last)) if last else None

    def _write(self, logged: _Logged) -> Write:
        layer = None
        if logged.networks:
            outermost, innermost = logged.networks[0], logged.networks[-1]
            name = next((name for name, part in outermost.named_modules() if part is innermost), "")
            layer = Layer(id(outermost), name, type(innermost).__name__)
        return Write(self._timeline.moment(logged.link, logged.run), logged.by_optimizer, layer)


def _running_networks() -> Iterator[torch.nn.Module]:
    frame: FrameType | None = sys._getframe()
    while frame:
        if frame.f_code is graph.MODULE_CALL:
            yield frame.f_locals["self"]
        frame = frame.f_back


def _differs(tensor: torch.Tensor, before: torch.UntypedStorage) -> bool:
    now = tensor.detach()
    then = now.new_empty(0).set_(before, now.storage_offset(), now.size(), now.stride())
    return not bool(((now == then) | (now != now)).all())

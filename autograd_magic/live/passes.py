"""A short log of backward passes: after an error, it tells an old graph from the failing pass's own."""

from __future__ import annotations

import itertools
import sys
from collections import deque
from collections.abc import Iterator
from threading import get_ident
from types import FrameType
from typing import Any, NamedTuple

from autograd_magic.torch_api import graph
from autograd_magic.torch_api.passes import (
    BACKWARD_METHOD,
    CALLER_DEPTH,
    Caller,
    Tap,
    caller_at,
    engine_call,
)
from autograd_magic.trace.scanner import reachable
from autograd_magic.trace.walk import Mark, Walk, walk

# Only the first pass of each line is walked: later ones go through the same kind of graph.
_MOST_WALKED_NODES = 2000
_MOST_WALKS = 16  # in one cell
_STEADY_AFTER = 4  # passes at a line, from which on the tap logs them by itself
_MOST_PASSES = 64
MOST_CLOCKS = 10_000  # of one line

Site = tuple[tuple[str, int], ...]  # files and lines of the calls that led to a pass, innermost first


class LoggedPass(NamedTuple):
    """One call of `backward` or `grad`."""

    run: int  # of a cell
    site: Site
    iteration: int  # how often this site has gone backward in this run, counting this time
    clock: int
    retains: bool
    creates_graph: bool
    births: frozenset[int] | None  # of the nodes that it executed, if it was walked


class PassLog:
    """The latest passes. It listens only during a cell, to the shell's thread: each has its own clock."""

    def __init__(self) -> None:
        self.run = 0
        self.walked: deque[LoggedPass] = deque(maxlen=_MOST_PASSES)
        self.clocks: dict[Site, deque[int]] = {}  # at each line's passes, in the latest run
        self._counts: dict[Site, Iterator[int]] = {}
        self._site_by_caller: dict[Caller, Site | None] = {}  # None once it has had two
        self._walks = 0
        self._thread = get_ident()
        self._tap = Tap(self._note, deque(maxlen=_MOST_PASSES))

    def begin(self) -> None:
        self.run += 1
        self.clocks = {}
        self._counts, self._site_by_caller, self._walks, self._thread = {}, {}, 0, get_ident()
        self._tap.attach()

    def end(self) -> None:
        self._tap.detach()

    @property
    def is_listening(self) -> bool:
        """True while a cell runs, except in a dry run."""
        return self._tap.is_outermost

    @property
    def latest(self) -> object:
        """A token of the latest pass, to compare by identity."""
        return self._tap.entries[-1] if self._tap.entries else None

    @property
    def recent(self) -> list[LoggedPass]:
        return list(map(_logged, self._tap.entries))

    @property
    def has_run(self) -> bool:
        """Did the latest cell run any pass?"""
        return bool(self.clocks)

    @property
    def has_trained(self) -> bool:
        """Did it run one that creates no graph? One that does is part of a forward computation."""
        latest_first = map(_logged, reversed(self._tap.entries))
        return any(logged.run == self.run and not logged.creates_graph for logged in latest_first)

    def _note(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        try:
            is_plain = get_ident() == self._thread and self._tap.is_outermost and not graph.inside_transform()
            if not is_plain or (site := _site(sys._getframe(1))) is None:
                return
            call, count = engine_call(arguments, keywords), self._counts.setdefault(site, itertools.count(1))
            iteration, births = next(count), None
            if iteration == 1 and self._walks < _MOST_WALKS:
                self._walks += 1
                births = _births(call)
            entry = (self.run, site), iteration, graph.clock(), call.retain_graph, call.create_graph, births
            self._tap.entries.append(entry)
            clocks = self.clocks.setdefault(site, deque(maxlen=MOST_CLOCKS))
            clocks.append(graph.clock())
            if births is not None:
                self.walked.append(_logged(entry))

            caller = caller_at(sys._getframe(CALLER_DEPTH))
            if self._site_by_caller.setdefault(caller, site) != site:
                self._site_by_caller[caller] = None
            elif iteration >= _STEADY_AFTER and sys._getframe(CALLER_DEPTH - 1).f_code is BACKWARD_METHOD:
                self._tap.bypasses[caller] = (self.run, site), count, clocks
        except Exception:  # the user's pass must go on; a diagnosis will say less
            self._tap.entries.clear()


def _logged(entry: tuple[Any, ...]) -> LoggedPass:
    (run, site), iteration, clock, retains, creates_graph, births = entry
    return LoggedPass(run, site, iteration, clock, retains, creates_graph, births)


def _site(tap: FrameType) -> Site | None:
    """The calls that led to the tap. None for a pass within a pass."""
    calls = []
    frame = tap.f_back
    while frame:
        code = frame.f_code
        if code is tap.f_code:
            return None
        calls.append((code.co_filename, frame.f_lineno))
        frame = None if code.co_name == "<module>" else frame.f_back
    return tuple(calls)


def _births(call: graph.EngineCall) -> frozenset[int] | None:
    """The births of the nodes that the pass will execute. None if they are too many."""
    with graph.unobserved():
        roots = [node for node in map(graph.node_of, call.roots) if node is not None]
        nodes = list(itertools.islice(reachable(roots), _MOST_WALKED_NODES))
        if len(nodes) == _MOST_WALKED_NODES:
            return None
        return frozenset(map(graph.birth, executed(call).nodes if call.inputs else nodes))


def executed(call: graph.EngineCall) -> Walk:
    """The nodes that this call of the engine executes."""
    return walk(call, Mark(object(), 0, frees=False))

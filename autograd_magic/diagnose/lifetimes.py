"""Which tensor a name held at the end of each lane.

Scans tell tensors apart exactly, but are made only at backward passes and at the ends of runs. When a
tensor got its name in between is told by its graph's clock, or else by where the name's stores stand.
"""

from __future__ import annotations

import ast
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from autograd_magic.diagnose import origins
from autograd_magic.diagnose.lanes import Lanes, Time, time_of
from autograd_magic.diagnose.phases import Phases
from autograd_magic.program import syntax
from autograd_magic.program.source import Statement
from autograd_magic.schema import Lane
from autograd_magic.trace import paths
from autograd_magic.trace.records import Binding, Scan, Trace


class Sighting(NamedTuple):
    """What one scan found under one name."""

    scan: Scan
    bindings: list[Binding]
    is_collection: bool


@dataclass
class _Life:
    begin: Time
    last: Sighting


def rebinds(line: Statement, key: str) -> bool:
    """Does it assign to the name itself, and not to an element of what the name holds?"""
    whole = (t for t in line.targets if syntax.without_indices(t) is t)
    return any(syntax.key_of(target) == key for target in whole)


class Lifetimes:
    """Places what the scans found under a name in the lanes that are drawn."""

    def __init__(self, trace: Trace, lanes: Lanes, phases: Phases, columns: Sequence[Lane]) -> None:
        self._trace = trace
        self._lanes = lanes
        self._phases = phases
        self._columns = {lane.id: time_of(lane) for lane in columns if lane.run is not None}
        self._times = {scan: lanes.time_of_scan(scan) for scan in trace.scans}
        seen = set(self._times.values())
        # A run's set-up is judged from its first pass.
        self.unseen = [
            lane for lane, (run, at) in self._columns.items() if (run, at or min(run, 1)) not in seen
        ]

    def lives(self, sightings: Sequence[Sighting], *, must_show: bool) -> tuple[tuple[str, ...], ...]:
        """The lanes of each tensor in turn. With `must_show`, one between two lanes gets the earlier."""
        lives: list[_Life] = []
        for sighting in sightings:
            if lives and _is_same(lives[-1].last, sighting):
                lives[-1].last = sighting
            else:
                earliest = self._times[lives[-1].last.scan] if lives else (0, 0)
                lives.append(_Life(max(self._begin(sighting), earliest), sighting))
        lanes: dict[int, list[str]] = {}
        for lane, time in self._columns.items():
            index = sum(life.begin <= time for life in lives) - 1
            if index >= 0 and self._lasts_until(lives[index].last, time):
                lanes.setdefault(index, []).append(lane)
        if must_show and not lanes:
            earlier = [lane for lane, time in self._columns.items() if time <= lives[-1].begin]
            return (tuple(earlier[-1:]),)
        return tuple(map(tuple, lanes.values()))

    def _lasts_until(self, last: Sighting, time: Time) -> bool:
        if self._times[last.scan] >= time:
            return True
        # What the last run left outlasts the next one's set-up, unless that stores to the name.
        if time[1] != 0 or self._times[last.scan] != (time[0] - 1, math.inf if time[0] > 1 else 0):
            return False
        first = next((at for at in self._trace.passes if at.moment.run == time[0]), None)
        binding = last.bindings[0]
        stores = (s for key in binding.keys for s in self._phases.storing(key) if rebinds(s, key))
        return first is not None and not any("outside" in self._phases.of(s, first.moment) for s in stores)

    def _begin(self, sighting: Sighting) -> Time:
        scan, binding = sighting.scan, min(sighting.bindings, key=lambda binding: binding.node or math.inf)
        run, number = now = self._times[scan]
        born = None if binding.node is None else self._lanes.time_of_birth(binding.node)
        binders = [] if sighting.is_collection or scan.occasion == "start" else self._binders(binding)
        made = self._trace.births.get(-1 if binding.node is None else binding.node)
        if not binders or (made and not set(made.calls).isdisjoint(binders)) or not self._trace.passes:
            return min(born or now, now)
        at = self._trace.passes[scan.passes if scan.occasion == "pass" else scan.passes - 1]
        phases = {phase for line in binders for phase in self._phases.of(line, at.moment)}
        if scan.occasion != "pass":
            return now if "outside" in phases else self._lanes.time_of_pass(at.index)
        if "before" in phases:
            return now
        return run, 0 if number == 1 else number - (1 if "after" in phases else 0.5)

    def _binders(self, binding: Binding) -> list[Statement]:
        """The lines that ran and may have put a tensor under its name."""

        is_item = binding.path[-1].kind in ("index", "key")  # which an `append` or `x[0] = ...` replaces

        def binds(line: Statement, key: str) -> bool:
            is_in_place = isinstance(line.node, ast.AugAssign) and binding.version > 0
            # A blank value gets a graph only by being written to.
            is_other = isinstance(line.value, ast.Constant) or (
                line.is_blank_store and binding.node is not None and binding.version == 0
            )
            replaces = (is_item or rebinds(line, key)) and not is_in_place
            return replaces and not is_other and bool(origins.closeness(line, binding))

        for key in reversed(binding.keys):
            if lines := [line for line in self._phases.storing(key) if binds(line, key)]:
                return lines
        return []


def _is_same(one: Sighting, other: Sighting) -> bool:
    """Is it the same tensor? A collection is, while it is the same container or keeps an item."""
    if not {binding.serial for binding in one.bindings}.isdisjoint(
        binding.serial for binding in other.bindings
    ):
        return True
    containers = [_container(sighting.bindings[0]) for sighting in (one, other) if sighting.is_collection]
    return len(containers) == 2 and containers[0] == containers[1] is not None


def _container(binding: Binding) -> int | None:
    return next((binding.path[depth - 1].object_id for depth in paths.positions(binding.path)), None)

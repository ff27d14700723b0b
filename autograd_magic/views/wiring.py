"""Routes edges at right angles between the columns of a grid, so that none passes through a node.

Edges from one source share their vertical tracks, like wires from a bus.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from autograd_magic.schema import GraphEdge

Side = Literal["left", "right"]
# down: to the node below. across: to the same row of the next lane. beside: within a lane, past other
# nodes. next: to another row of the next lane. over: to any other lane, above the first row.
Course = Literal["down", "across", "beside", "next", "over"]
Bus = tuple[str, str]
_ABOVE_FIRST_ROW = -1


class GridCell(NamedTuple):
    column: int
    row: int


@dataclass(frozen=True)
class Wire:
    """An edge, the cells at its ends, and the course that it takes between them."""

    edge: GraphEdge
    source: GridCell
    target: GridCell
    course: Course

    @property
    def bus(self) -> Bus:
        return self.edge.source, self.edge.role


class Tracks:
    """Parallel tracks in one gap. Buses share a track where their stretches do not meet."""

    def __init__(self) -> None:
        self._stretches: dict[Bus, list[int]] = defaultdict(list)

    def reserve(self, bus: Bus, start: int, end: int) -> None:
        self._stretches[bus] += [start, end]

    def numbers(self) -> dict[Bus, int]:
        ends: dict[int, int] = {}
        numbers = {}
        for bus, stops in sorted(self._stretches.items(), key=lambda item: min(item[1])):
            numbers[bus] = next((track for track, end in ends.items() if end < min(stops)), len(ends))
            ends[numbers[bus]] = max(stops)
        return numbers


@dataclass(frozen=True)
class Wiring:
    """Every edge's course, and the track of each bus beside each column and above them all."""

    wires: list[Wire]
    beside: Mapping[tuple[int, Side], Mapping[Bus, int]]
    above: Mapping[Bus, int]

    def tracks_beside(self, column: int, side: Side) -> int:
        return len(set(self.beside.get((column, side), {}).values()))

    def tracks_above(self) -> int:
        return len(set(self.above.values()))


def lay_wires(edges: Sequence[GraphEdge], cells: Mapping[str, GridCell]) -> Wiring:
    """Give each edge a course, and each bus its tracks."""
    occupied = set(cells.values())
    beside: dict[tuple[int, Side], Tracks] = defaultdict(Tracks)
    above = Tracks()
    wires = []
    for edge in edges:
        source, target = cells[edge.source], cells[edge.target]
        wire = Wire(edge, source, target, _course(source, target, occupied))
        wires.append(wire)
        if wire.course == "beside":
            beside[source.column, "right"].reserve(wire.bus, source.row, target.row)
        elif wire.course == "next":
            beside[target.column, "left"].reserve(wire.bus, source.row, target.row)
        elif wire.course == "over":
            beside[source.column, "right"].reserve(wire.bus, source.row, _ABOVE_FIRST_ROW)
            above.reserve(wire.bus, source.column, target.column)
            beside[target.column, "left"].reserve(wire.bus, _ABOVE_FIRST_ROW, target.row)
    return Wiring(wires, {gap: tracks.numbers() for gap, tracks in beside.items()}, above.numbers())


def _course(source: GridCell, target: GridCell, occupied: set[GridCell]) -> Course:
    if source.column == target.column:
        blocked = any(GridCell(source.column, row) in occupied for row in range(source.row + 1, target.row))
        return "beside" if blocked or target.row < source.row else "down"
    if target.column == source.column + 1:
        return "across" if source.row == target.row else "next"
    return "over"

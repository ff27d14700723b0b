"""Where everything in a graph is drawn, in pixels. The picture and the widget share it.

Time runs left to right, a column for each lane. Statements run top to bottom, and one statement keeps
its row from lane to lane, so that a carried value is a level arrow over a lane's border.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from typing import Literal

from autograd_magic.schema import Graph, GraphEdge, GraphNode, Lane
from autograd_magic.views import labels, wording
from autograd_magic.views.labels import CAPTION_WIDTH, CODE_WIDTH, TAG_WIDTH, TITLE_WIDTH, width_of
from autograd_magic.views.wiring import GridCell, Side, Wire, Wiring, lay_wires

Point = tuple[int, int]
# broken: a cut that is the fault. trains, unused: a gradient that an update does, or does not, consume.
Stroke = Literal["flow", "fault", "cut", "broken", "trains", "unused"]
Tone = Literal["plain", "blamed", "repaired", "idle"]

NODE_HEIGHT = 40
TAG_HEIGHT = 20
SMALLEST_SCALE = 0.8  # any smaller and the labels are hard to read, so a picture scrolls instead
_NARROWEST_NODE = 92
_ROW_PITCH = 68
_HEADER_HEIGHT = 46
_LANE_GAP = 4
_MARGIN = 12
_TRACK_PITCH = 7
_ARROW_ROOM = 14
_BOX_PADDING, _TAG_PADDING = 20, 12  # both sides together
_TAG_GAP = 8  # between a tag and the wire that it stands beside
_CLEARANCE = 4  # between a wire and a lane's title or border
_ROUNDED_INSET = 6  # how far a parameter's rounded end falls short of its box, at a port
_BORDER = 2
_PORT_OFFSET = 13  # keeps plain edges clear of the marked ones and of their tags


@dataclass(frozen=True)
class Band:
    """A lane's column."""

    title: str
    caption: str
    x: int
    width: int


@dataclass(frozen=True)
class Box:
    """A node, by its centre."""

    node: GraphNode
    label: str
    caption: str
    x: int
    y: int
    width: int
    tone: Tone


@dataclass(frozen=True)
class Heading:
    """Words above some nodes, by their start."""

    text: str
    x: int
    y: int


@dataclass(frozen=True)
class Tag:
    """A word on an edge, by its centre."""

    text: str
    x: int
    y: int
    width: int


@dataclass(frozen=True)
class Arrow:
    """An edge, by the corners of its line."""

    edge: GraphEdge
    points: tuple[Point, ...]
    tag: Tag | None
    stroke: Stroke
    is_curve: bool = False  # from its first point to its second, level at both ends

    @property
    def path(self) -> str:
        """Its line as an SVG path."""
        (x, y), *rest = self.points
        if not self.is_curve:
            return f"M{x} {y}" + "".join(f"L{to_x} {to_y}" for to_x, to_y in rest)
        ((to_x, to_y),) = rest
        level = to_x - _ARROW_ROOM
        return f"M{x} {y}C{(x + level) // 2} {y} {(x + level) // 2} {to_y} {level} {to_y}H{to_x}"


@dataclass(frozen=True)
class Layout:
    """A whole picture, ready to be drawn."""

    width: int
    height: int
    bands: tuple[Band, ...]
    boxes: tuple[Box, ...]
    arrows: tuple[Arrow, ...]  # marked ones last, to be drawn on top
    headings: tuple[Heading, ...] = ()


def lay_out(graph: Graph, tags: Mapping[GraphEdge, str], cut_findings: Set[int] = frozenset()) -> Layout:
    """Place a graph's lanes, nodes and edges, leaving room for a tag on some of the edges.

    In `cut_findings`, what is at fault is that an edge has no graph.
    """
    lanes = [lane for lane in graph.lanes if any(node.lane == lane.id for node in graph.nodes)]
    columns = [[node for node in graph.nodes if node.lane == lane.id] for lane in lanes]
    cells = _assign_cells(columns)
    edges = [
        e for e in dict.fromkeys(graph.edges) if e.source != e.target and {e.source, e.target} <= cells.keys()
    ]
    wiring = lay_wires(sorted(edges, key=lambda edge: (edge.role != "flow", edge in tags)), cells)
    top = _HEADER_HEIGHT + wiring.tracks_above() * _TRACK_PITCH + _CLEARANCE

    bands: list[Band] = []
    boxes: dict[str, Box] = {}
    ports = _ports(wiring, tags)
    tags = _one_for_each_port(wiring, ports, tags)
    tag_room = _tag_room(wiring, tags)
    short = labels.abbreviated(node.label for node in graph.nodes)
    x = 0
    for column, (lane, nodes) in enumerate(zip(lanes, columns, strict=True)):
        left = _gutter(wiring, column, "left") + tag_room.get((column, "left"), 0)
        right = _gutter(wiring, column, "right") + tag_room.get((column, "right"), 0)
        title_width = max(width_of(lane.title, TITLE_WIDTH), width_of(_lane_caption(lane), CAPTION_WIDTH))
        widths = (box_width(short[node.label], _caption(node)) for node in nodes)
        half = max(*widths, title_width + 2 * _MARGIN - left - right) // 2 + 1
        for node in nodes:
            y = top + cells[node.id].row * _ROW_PITCH + NODE_HEIGHT // 2
            boxes[node.id] = Box(
                node, short[node.label], _caption(node), x + left + half, y, 2 * half, tone_of(node)
            )
        bands.append(Band(wording.one_line(lane.title), _lane_caption(lane), x, left + 2 * half + right))
        x += bands[-1].width + _LANE_GAP

    arrows = []
    for wire in wiring.wires:
        edge, points = wire.edge, _points(wire, ports[wire.edge], wiring, bands, boxes)
        stroke: Stroke = "broken" if edge.role != "flow" and edge.finding in cut_findings else edge.role
        arrows.append(Arrow(edge, points, _tag(tags[edge], points) if edge in tags else None, stroke))
    height = height_of(boxes.values())
    return Layout(max(x - _LANE_GAP, 0), height, tuple(bands), tuple(boxes.values()), tuple(arrows))


def _assign_cells(columns: list[list[GraphNode]]) -> dict[str, GridCell]:
    """A column and row for each node. A statement keeps its row from lane to lane, where it can."""
    usual_rows: dict[object, int] = {}
    tallest = max(map(len, columns), default=0)
    cells = {}
    for column, nodes in enumerate(columns):
        row = -1
        for index, node in enumerate(nodes):
            lowest = tallest - (len(nodes) - index)  # that leaves room for the rest of the lane
            statement = (node.kind == "backward", node.place or node.label)
            row = max(row + 1, min(usual_rows.get(statement, 0), lowest))
            usual_rows.setdefault(statement, row)
            cells[node.id] = GridCell(column, row)
    return cells


def _gutter(wiring: Wiring, column: int, side: Side) -> int:
    tracks = wiring.tracks_beside(column, side)
    return _MARGIN + (_ARROW_ROOM + (tracks - 1) * _TRACK_PITCH if tracks else _CLEARANCE)


def _ports(wiring: Wiring, tags: Mapping[GraphEdge, str]) -> dict[GraphEdge, int]:
    """How far below its target's centre each edge arrives. Two marked ones leave room for a tag each."""
    arriving: dict[tuple[str, str], list[Wire]] = {}
    for wire in sorted(wiring.wires, key=lambda wire: (wire.course != "over", wire.source.row)):
        arriving.setdefault(_arrival(wire), []).append(wire)
    # A marked edge leaves by the middle of the right side, where one from within the lane would arrive.
    taken = {(w.edge.source, "beside") for w in wiring.wires if w.edge.role != "flow" and w.course != "down"}
    ports: dict[GraphEdge, int] = {}
    for arrival, wires in arriving.items():
        marked = [wire.edge for wire in wires if wire.edge.role != "flow" or wire.edge in tags]
        ports |= {wire.edge: 0 if marked[1:] else -_PORT_OFFSET for wire in wires}
        if marked[1:]:
            ports |= dict.fromkeys(marked, TAG_HEIGHT // 2 + 1) | {marked[0]: -(TAG_HEIGHT // 2 + 1)}
        elif arrival not in taken:
            ports |= dict.fromkeys(marked, 0)
    return ports


def _arrival(wire: Wire) -> tuple[str, str]:
    """The node, and the side of it, at which an edge arrives."""
    return wire.edge.target, wire.course if wire.course in ("down", "beside") else "left"


def _one_for_each_port(
    wiring: Wiring, ports: Mapping[GraphEdge, int], tags: Mapping[GraphEdge, str]
) -> dict[GraphEdge, str]:
    """The tags, with those that would cover each other at one arrow's head joined."""
    sharing: dict[object, list[GraphEdge]] = {}
    for wire in (wire for wire in wiring.wires if wire.edge in tags):
        port = 0 if wire.course == "down" else ports[wire.edge]
        sharing.setdefault((_arrival(wire), port), []).append(wire.edge)
    return {edges[-1]: ", ".join(dict.fromkeys(tags[edge] for edge in edges)) for edges in sharing.values()}


def _tag_room(wiring: Wiring, tags: Mapping[GraphEdge, str]) -> dict[tuple[int, Side], int]:
    room: dict[tuple[int, Side], int] = {}
    for wire in wiring.wires:
        if wire.edge in tags:
            side: Side = "right" if wire.course in ("down", "beside") else "left"
            under_node = _NARROWEST_NODE // 2 if wire.course == "down" else 0
            gap = wire.target.column, side
            room[gap] = max(room.get(gap, 0), tag_width(tags[wire.edge]) + _TAG_GAP - under_node)
    return room


def _points(
    wire: Wire, port: int, wiring: Wiring, bands: list[Band], boxes: Mapping[str, Box]
) -> tuple[Point, ...]:
    def track_x(column: int, side: Side) -> int:
        inset = _MARGIN + wiring.beside[column, side][wire.bus] * _TRACK_PITCH
        return bands[column].x + (inset if side == "left" else bands[column].width - inset)

    source, target = boxes[wire.edge.source], boxes[wire.edge.target]
    if wire.course == "down":
        return (source.x, source.y + NODE_HEIGHT // 2), (target.x, target.y - NODE_HEIGHT // 2)

    offset = _PORT_OFFSET if wire.edge.role == "flow" else 0
    under_curve = _ROUNDED_INSET if source.node.kind == "parameter" else 0
    start = source.x + source.width // 2 - under_curve, source.y + offset
    end = target.x - target.width // 2, target.y + port
    if wire.course == "across":
        return (start[0], end[1]), end
    if wire.course == "beside":
        x = track_x(wire.source.column, "right")
        return start, (x, start[1]), (x, end[1]), (end[0] + target.width, end[1])
    down = track_x(wire.target.column, "left")
    if wire.course == "next":
        return start, (down, start[1]), (down, end[1]), end
    up = track_x(wire.source.column, "right")
    y = _HEADER_HEIGHT - _CLEARANCE + wiring.above[wire.bus] * _TRACK_PITCH
    return start, (up, start[1]), (up, y), (down, y), (down, end[1]), end


def _tag(text: str, points: tuple[Point, ...]) -> Tag:
    """Put a tag just before the arrow's head; beside it, if the arrow points down."""
    (from_x, _), (x, y) = points[-2:]
    width = tag_width(text)
    if from_x == x:
        return Tag(text, x + _TAG_GAP + width // 2, y - (_ROW_PITCH - NODE_HEIGHT) // 2, width)
    distance = _ARROW_ROOM + _BORDER + width // 2
    return Tag(text, x - distance if from_x < x else x + distance, y, width)


def height_of(boxes: Iterable[Box]) -> int:
    """The height of a picture with these boxes."""
    return max((box.y for box in boxes), default=0) + NODE_HEIGHT // 2 + _MARGIN + _BORDER


def tag_width(text: str) -> int:
    return width_of(text, TAG_WIDTH) + _TAG_PADDING


def box_width(label: str, caption: str) -> int:
    text_width = max(width_of(label, CODE_WIDTH), width_of(caption, CAPTION_WIDTH))
    return max(text_width + _BOX_PADDING, _NARROWEST_NODE)


def tone_of(node: GraphNode) -> Tone:
    return "blamed" if node.finding is not None else "repaired" if node.repaired else "plain"


def _caption(node: GraphNode) -> str:
    if node.kind == "parameter":
        return wording.count(len(node.tensors), "parameter") if len(node.tensors) > 1 else "leaf"
    return labels.where(node.places or ([node.place] if node.place else []))


def _lane_caption(lane: Lane) -> str:
    return f"and {lane.folded:,} more like it" if lane.folded else ""

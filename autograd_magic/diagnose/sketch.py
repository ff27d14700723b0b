"""A graph while it is being drawn: boxes that gather operations, and the edges between them."""

from __future__ import annotations

import ast
import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from autograd_magic.diagnose import origins, wording
from autograd_magic.diagnose.lanes import in_order
from autograd_magic.program import syntax
from autograd_magic.program.source import Statement
from autograd_magic.schema import GraphEdge, GraphNode, Lane, Place, Remedy, TensorLayout
from autograd_magic.trace.records import Binding, Moment, Operation, Turn

_MOST_BOXES_PER_LANE = 10
_LONGEST_LABEL = 22

Kind = Literal["parameter", "tensor", "statement", "backward"]
EdgeRole = Literal["flow", "fault", "cut"]
Time = tuple[float, float]  # autograd's clock, then a rank among the passes made while it stood still
FIRST, LAST = (-math.inf, 0.0), (math.inf, 0.0)


@dataclass(eq=False)
class DraftNode:
    id: str
    lane: str
    kind: Kind
    statement: Statement | None
    name: str = ""  # that tells it from others with the same statement, or with none
    order: Time = FIRST  # where it stands in its lane, if it has no operations to tell
    label: str = ""  # if it is not to be named after its tensors or its statement
    tensors: tuple[str, ...] = ()
    bindings: list[Binding] = field(default_factory=list)
    operations: dict[int, str] = field(default_factory=dict)  # names by birth
    calls: set[Statement] = field(default_factory=set)  # all that were running when it computed
    newest: dict[tuple[Turn, ...], int] = field(default_factory=dict)  # birth, for each time that it ran
    makers: set[Place] = field(default_factory=set)  # whose boxes its operations would be in, but for a fault
    findings: list[int] = field(default_factory=list)
    repaired: bool = False

    @property
    def place(self) -> Place | None:
        return self.statement.place if self.statement else None

    def blame(self, index: int) -> None:
        if index not in self.findings:
            self.findings.append(index)

    @property
    def time(self) -> Time:
        """When it first finished: after the functions that it calls, and in the order of an inner loop."""
        return (min(self.newest.values()), math.inf) if self.newest else self.order

    def add(self, operation: Operation) -> None:
        made = operation.made or Moment(0, (), ())
        self.operations[operation.birth] = operation.name
        self.calls.update(made.calls)
        self.newest[made.turns] = max(self.newest.get(made.turns, 0), operation.birth)


Ends = tuple[DraftNode, DraftNode]


class Sketch:
    def __init__(self) -> None:
        self.boxes: dict[tuple[str, Kind, object], DraftNode] = {}
        self.edges: dict[Ends, tuple[EdgeRole, int | None]] = {}
        self.remedies: dict[Ends, tuple[Remedy, ...]] = {}
        self.lanes: dict[str, Lane] = {}

    def box(self, lane: str, statement: Statement | None, kind: Kind = "tensor", name: str = "") -> DraftNode:
        key = lane, kind, name or statement
        if key not in self.boxes:
            self.boxes[key] = DraftNode(f"n{len(self.boxes)}", lane, kind, statement, name, label=name)
        return self.boxes[key]

    def in_lane(self, lane: str) -> list[DraftNode]:
        return sorted((box for box in self.boxes.values() if box.lane == lane), key=lambda box: box.time)

    def connect(
        self, source: DraftNode, target: DraftNode, role: EdgeRole = "flow", finding: int | None = None
    ) -> None:
        known = self.edges.get((source, target))
        if source is not target and (known is None or role == "fault" != known[0]):
            self.edges[source, target] = role, finding

    def at_fault(self, index: int) -> list[Ends]:
        return [ends for ends, mark in self.edges.items() if mark == ("fault", index)]

    def sources(self, box: DraftNode) -> Iterator[DraftNode]:
        return (source for source, target in list(self.edges) if target is box)

    def downstream(self, box: DraftNode) -> list[DraftNode]:
        """The box, and those that it feeds within its lane, nearest first."""
        found = [box]
        for source in found:
            found += [t for s, t in self.edges if s is source and t.lane == box.lane and t not in found]
        return found

    def counterpart(self, foreign: DraftNode) -> DraftNode | None:
        """The box that stands here for one of another trace's sketch."""
        key = foreign.lane, foreign.kind, foreign.name, foreign.place
        return next(
            (box for box in self.boxes.values() if (box.lane, box.kind, box.name, box.place) == key), None
        )

    def maker(self, foreign: DraftNode) -> DraftNode | None:
        """The box that has the operations of one at fault, which are drawn at the line that stores them."""
        return next((box for box in self.in_lane(foreign.lane) if box.place in foreign.makers), None)

    def adopt(self, foreign: DraftNode, home: Sketch) -> DraftNode:
        """Its counterpart; if there is none, a copy, which follows what it follows at home."""
        if box := self.counterpart(foreign):
            return box
        before = itertools.takewhile(lambda box: box is not foreign, home.in_lane(foreign.lane))
        known = [*map(self.counterpart, before), self.maker(foreign)]
        order = max((box.time for box in known if box), default=FIRST)
        box = replace(
            foreign,
            id=f"n{len(self.boxes)}",
            order=order,
            newest={},
            findings=[],
            bindings=foreign.bindings.copy(),
        )
        self.boxes[box.lane, box.kind, box.id] = box
        self.lanes.setdefault(box.lane, home.lanes[box.lane])
        return box

    def finish(self) -> tuple[tuple[GraphNode, ...], tuple[GraphEdge, ...]]:
        bindings_by_statement: dict[Statement | None, list[Binding]] = {}
        for box in self.boxes.values():
            bindings_by_statement.setdefault(box.statement, []).extend(box.bindings)
        groups = [
            group for lane in in_order(self.lanes.values()) for group in self._groups(self.in_lane(lane.id))
        ]
        nodes = tuple(_node(group, bindings_by_statement[group[-1].statement]) for group in groups)
        ids = {box: group[-1].id for group in groups for box in group}
        edges = (
            GraphEdge(ids[source], ids[target], *mark, self.remedies.get((source, target), ()))
            for (source, target), mark in self.edges.items()
        )
        return nodes, tuple(edge for edge in dict.fromkeys(edges) if edge.source != edge.target)

    def _groups(self, boxes: list[DraftNode]) -> list[list[DraftNode]]:
        """In a crowded lane, neighbours that play no part in a fault or a cut share a node."""
        marked = {box for ends, (role, _) in self.edges.items() if role != "flow" for box in ends}
        marked.update(box for ends in self.remedies for box in ends)

        def likeness(box: DraftNode) -> object:
            return (
                box if box in marked or box.findings or box.repaired or box.kind == "backward" else box.kind
            )

        stretches = [list(stretch) for _, stretch in itertools.groupby(boxes, likeness)]
        size = 1
        while sum(math.ceil(len(s) / size) for s in stretches) > max(_MOST_BOXES_PER_LANE, len(stretches)):
            size += 1
        return [stretch[at : at + size] for stretch in stretches for at in range(0, len(stretch), size)]


def _node(group: list[DraftNode], bindings_in_any_lane: list[Binding]) -> GraphNode:
    last = group[-1]
    # A statement has one name in all lanes, though a scan may have met its result in only one.
    bindings = _own(last.statement, bindings_in_any_lane) if last.kind == "tensor" else []
    label = last.label or _label(last.statement, bindings)
    names = (
        name
        for box in group
        for name in box.tensors or wording.tensor_names(bindings if box is last else box.bindings)
    )
    operations = Counter(name for box in group for name in box.operations.values())
    tensors = tuple(dict.fromkeys(names))
    return GraphNode(
        last.id,
        last.lane,
        "statement" if last.kind == "tensor" and not tensors else last.kind,
        label if len(group) == 1 else f"{label} (+{len(group) - 1})",
        last.place,
        tensors,
        tuple(operations.most_common()),
        next(iter(last.findings), None),
        tuple(
            {
                h.name: TensorLayout(h.name, h.shape, h.dtype, h.device)
                for h in bindings
                if h.name in tensors
            }.values()
        ),
        tuple(dict.fromkeys(box.statement.place for box in group if box.statement)),
        tuple(last.findings),
        last.repaired,
    )


def _own(statement: Statement | None, bindings: list[Binding]) -> list[Binding]:
    """Of the names that its results go by, those that the statement gave them."""
    if statement and statement.stores:
        bindings = [item for item in bindings if statement.stored_keys.intersection(item.keys)]
    return [item for item in bindings if item.scope is None] or bindings


def _label(statement: Statement | None, bindings: list[Binding]) -> str:
    if bindings:
        return tensors_label(bindings)
    if statement is None:
        return "older operations"
    if isinstance(statement.node, ast.Return) and statement.function:
        return f"{statement.function.name}()"
    if statement.stores or statement.value is None:
        return origins.name_in(statement)
    value = next(filter(None, map(syntax.receiver, statement.calls_to("backward"))), statement.value)
    text, called = ast.unparse(value), syntax.called_name(value)
    return f"{called}(…)" if called and len(text) > _LONGEST_LABEL else text


def tensors_label(bindings: Sequence[Binding]) -> str:
    names = list(dict.fromkeys(wording.collection_name(item.pattern) for item in bindings))
    return f"{names[0]}, …" if names[1:] and len(", ".join(names)) > _LONGEST_LABEL else ", ".join(names)


def backward_label(statement: Statement, is_grad: bool) -> str:
    name = "grad" if is_grad else "backward"
    written = (f"{ast.unparse(call.func)}()" for call in statement.calls_to(name))
    return next((text for text in written if len(text) <= _LONGEST_LABEL), f"{name}()")

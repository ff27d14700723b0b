"""A graph while it is being drawn: draft nodes that gather operations, and the edges between them."""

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

_MOST_NODES_PER_LANE = 10
_LONGEST_LABEL = 22

Kind = Literal["parameter", "tensor", "statement", "backward"]
EdgeRole = Literal["flow", "fault", "cut"]
Rank = tuple[float, float]  # autograd's clock, then a place among the passes made while it stood still
FIRST, LAST = (-math.inf, 0.0), (math.inf, 0.0)


@dataclass(eq=False)
class DraftNode:
    """A node in the making: the operations of one statement in one lane, or a pass, or parameters."""

    id: str
    lane: str
    kind: Kind
    statement: Statement | None
    name: str = ""  # that tells it from others with the same statement, or with none
    order: Rank = FIRST  # where it stands in its lane, if it has no operations to tell
    label: str = ""  # if it is not to be named after its tensors or its statement
    tensors: tuple[str, ...] = ()
    bindings: list[Binding] = field(default_factory=list)
    operations: dict[int, str] = field(default_factory=dict)  # names by birth
    calls: set[Statement] = field(default_factory=set)  # all that were running when it computed
    newest: dict[tuple[Turn, ...], int] = field(default_factory=dict)  # birth, for each time that it ran
    makers: set[Place] = field(default_factory=set)  # where its operations would be drawn, if not at fault
    findings: list[int] = field(default_factory=list)
    repaired: bool = False

    @property
    def place(self) -> Place | None:
        return self.statement.place if self.statement else None

    def blame(self, index: int) -> None:
        if index not in self.findings:
            self.findings.append(index)

    @property
    def rank(self) -> Rank:
        """Its place in its lane: by when it first finished, and so after the functions that it calls."""
        return (min(self.newest.values()), math.inf) if self.newest else self.order

    def add(self, operation: Operation) -> None:
        made = operation.made or Moment(0, (), ())
        self.operations[operation.birth] = operation.name
        self.calls.update(made.calls)
        self.newest[made.turns] = max(self.newest.get(made.turns, 0), operation.birth)


Ends = tuple[DraftNode, DraftNode]


class Sketch:
    """Draft nodes and their edges, which `finish` turns into the report's records."""

    def __init__(self) -> None:
        self.drafts: dict[tuple[str, Kind, object], DraftNode] = {}
        self.edges: dict[Ends, tuple[EdgeRole, int | None]] = {}
        self.remedies: dict[Ends, tuple[Remedy, ...]] = {}
        self.lanes: dict[str, Lane] = {}

    def draft(
        self, lane: str, statement: Statement | None, kind: Kind = "tensor", name: str = ""
    ) -> DraftNode:
        """The one for this statement or name in this lane, made if there is none."""
        key = lane, kind, name or statement
        if key not in self.drafts:
            self.drafts[key] = DraftNode(f"n{len(self.drafts)}", lane, kind, statement, name, label=name)
        return self.drafts[key]

    def in_lane(self, lane: str) -> list[DraftNode]:
        return sorted(
            (draft for draft in self.drafts.values() if draft.lane == lane), key=lambda draft: draft.rank
        )

    def connect(
        self, source: DraftNode, target: DraftNode, role: EdgeRole = "flow", finding: int | None = None
    ) -> None:
        """Add an edge. A fault's replaces any other; else the first stays."""
        known = self.edges.get((source, target))
        if source is not target and (known is None or role == "fault" != known[0]):
            self.edges[source, target] = role, finding

    def at_fault(self, index: int) -> list[Ends]:
        return [ends for ends, mark in self.edges.items() if mark == ("fault", index)]

    def sources(self, draft: DraftNode) -> Iterator[DraftNode]:
        return (source for source, target in list(self.edges) if target is draft)

    def downstream(self, draft: DraftNode) -> list[DraftNode]:
        """The draft, and those that it feeds within its lane, nearest first."""
        found = [draft]
        for source in found:
            found += [t for s, t in self.edges if s is source and t.lane == draft.lane and t not in found]
        return found

    def counterpart(self, foreign: DraftNode) -> DraftNode | None:
        """The draft that stands here for one of another trace's sketch."""
        key = foreign.lane, foreign.kind, foreign.name, foreign.place
        return next(
            (
                draft
                for draft in self.drafts.values()
                if (draft.lane, draft.kind, draft.name, draft.place) == key
            ),
            None,
        )

    def maker(self, foreign: DraftNode) -> DraftNode | None:
        """The draft that has the operations of one at fault, which are drawn at the line that stores them."""
        return next((draft for draft in self.in_lane(foreign.lane) if draft.place in foreign.makers), None)

    def adopt(self, foreign: DraftNode, home: Sketch) -> DraftNode:
        """Its counterpart; if there is none, a copy, which follows what it follows at home."""
        if draft := self.counterpart(foreign):
            return draft
        before = itertools.takewhile(lambda draft: draft is not foreign, home.in_lane(foreign.lane))
        known = [*map(self.counterpart, before), self.maker(foreign)]
        order = max((draft.rank for draft in known if draft), default=FIRST)
        draft = replace(
            foreign,
            id=f"n{len(self.drafts)}",
            order=order,
            newest={},
            findings=[],
            bindings=foreign.bindings.copy(),
        )
        self.drafts[draft.lane, draft.kind, draft.id] = draft
        self.lanes.setdefault(draft.lane, home.lanes[draft.lane])
        return draft

    def finish(self) -> tuple[tuple[GraphNode, ...], tuple[GraphEdge, ...]]:
        """The nodes and edges, with crowded lanes folded."""
        bindings_by_statement: dict[Statement | None, list[Binding]] = {}
        for draft in self.drafts.values():
            bindings_by_statement.setdefault(draft.statement, []).extend(draft.bindings)
        groups = [
            group for lane in in_order(self.lanes.values()) for group in self._groups(self.in_lane(lane.id))
        ]
        nodes = tuple(_node(group, bindings_by_statement[group[-1].statement]) for group in groups)
        ids = {draft: group[-1].id for group in groups for draft in group}
        edges = (
            GraphEdge(ids[source], ids[target], *mark, self.remedies.get((source, target), ()))
            for (source, target), mark in self.edges.items()
        )
        return nodes, tuple(edge for edge in dict.fromkeys(edges) if edge.source != edge.target)

    def _groups(self, drafts: list[DraftNode]) -> list[list[DraftNode]]:
        """The drafts of a lane by node. If it is crowded, neighbours with no part in a fault share one."""
        marked = {draft for ends, (role, _) in self.edges.items() if role != "flow" for draft in ends}
        marked.update(draft for ends in self.remedies for draft in ends)

        def likeness(draft: DraftNode) -> object:
            return (
                draft
                if draft in marked or draft.findings or draft.repaired or draft.kind == "backward"
                else draft.kind
            )

        stretches = [list(stretch) for _, stretch in itertools.groupby(drafts, likeness)]
        size = 1
        while sum(math.ceil(len(s) / size) for s in stretches) > max(_MOST_NODES_PER_LANE, len(stretches)):
            size += 1
        return [stretch[at : at + size] for stretch in stretches for at in range(0, len(stretch), size)]


def _node(group: list[DraftNode], bindings_in_any_lane: list[Binding]) -> GraphNode:
    last = group[-1]
    # A statement has one name in all lanes, though a scan may have met its result in only one.
    bindings = _own(last.statement, bindings_in_any_lane) if last.kind == "tensor" else []
    label = last.label or _label(last.statement, bindings)
    names = (
        name
        for draft in group
        for name in draft.tensors or wording.tensor_names(bindings if draft is last else draft.bindings)
    )
    operations = Counter(name for draft in group for name in draft.operations.values())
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
                binding.name: TensorLayout(binding.name, binding.shape, binding.dtype, binding.device)
                for binding in bindings
                if binding.name in tensors
            }.values()
        ),
        tuple(dict.fromkeys(draft.statement.place for draft in group if draft.statement)),
        tuple(last.findings),
        last.repaired,
    )


def _own(statement: Statement | None, bindings: list[Binding]) -> list[Binding]:
    """Of the names that its results go by, those that the statement gave them."""
    if statement and statement.stores:
        bindings = [binding for binding in bindings if statement.stored_keys.intersection(binding.keys)]
    return [binding for binding in bindings if binding.scope is None] or bindings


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
    names = list(dict.fromkeys(wording.collection_name(binding.pattern) for binding in bindings))
    return f"{names[0]}, …" if names[1:] and len(", ".join(names)) > _LONGEST_LABEL else ", ".join(names)


def backward_label(statement: Statement, is_grad: bool) -> str:
    name = "grad" if is_grad else "backward"
    written = (f"{ast.unparse(call.func)}()" for call in statement.calls_to(name))
    return next((text for text in written if len(text) <= _LONGEST_LABEL), f"{name}()")

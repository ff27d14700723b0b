"""What a check found, as frozen records that convert to and from JSON.

Every view is drawn from these records alone. They hold no tensor and no graph node.
In prose fields, text between backticks is code.
"""

from __future__ import annotations

import dataclasses
import types
import typing
from dataclasses import dataclass
from typing import Any, Literal

SCHEMA = 1

# Sentences of a repair that are true of a notebook, but not of a file that is run from the top.
NOT_RUN_AGAIN = " Earlier cells were not run again: the edit's effect was applied to the values they left."
RELOAD = "Restart the kernel, or reload the module, for the edit to its file to take effect."
OVERWRITES = " again by hand would overwrite files. Apply runs no earlier cell."

Status = Literal["findings", "clean", "partial", "could-not-check"]
Kind = Literal[
    "carried-state",
    "computed-once",
    "reused-buffer",
    "shared-graph",
    "modified-in-place",
    "graph-leak",
    "cut-graph",
    "not-updated",
    "not-detached",
]
Severity = Literal["error", "warning"]
Span = Literal["iterations", "runs", "cells"]
Role = Literal[
    "parameter", "detached state", "reset state", "plain state", "spent graph", "live graph", "at fault"
]
Remedy = Literal[
    "detach",
    "recompute",
    "reallocate",
    "retain",
    "merge",
    "reorder",
    "out-of-place",
    "drop-retain",
    "reconnect",
    "register",
]


@dataclass(frozen=True)
class Origin:
    """A cell, by execution count and front-end id, or a file. Each may be unknown."""

    cell: int | None
    cell_id: str | None
    file: str | None

    @property
    def title(self) -> str:
        if self.file:
            return self.file.replace("\\", "/").rsplit("/", 1)[-1]
        return "the cell" if self.cell is None else f"In [{self.cell}]"


@dataclass(frozen=True)
class Place(Origin):
    """A line, numbered as the user sees it: a magic's own line counts."""

    line: int
    text: str

    def __str__(self) -> str:
        return f"{self.title}, line {self.line}"


@dataclass(frozen=True)
class Annotation:
    """A line, and its part in a fault."""

    place: Place
    label: str


@dataclass(frozen=True)
class Finding:
    """One fault, as the report tells it."""

    kind: Kind
    severity: Severity
    tensors: tuple[str, ...]
    made_at: Place
    changed_at: Place | None
    used_at: Place | None
    spans: tuple[Span, ...]
    message: str
    annotations: tuple[Annotation, ...] = ()  # in reading order
    explanation: tuple[str, ...] = ()  # short paragraphs
    only_on_rerun: bool = False  # the cell's first run is sound
    remedies: tuple[Remedy, ...] = ()  # those of the repair that are for this finding


@dataclass(frozen=True)
class Crossing:
    """A named tensor that outlives an iteration, a run or a cell."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    device: str
    made_at: Place | None
    spans: tuple[Span, ...]
    role: Role
    cut_at: Place | None = None  # the line that keeps its graph from being carried
    lanes: tuple[str, ...] = ()  # ids of the graph's lanes in which it was alive
    lives: tuple[tuple[str, ...], ...] = ()  # those lanes, for each tensor that had the name in turn
    unseen: tuple[str, ...] = ()  # lanes in which the check did not look, or that the run did not reach
    finding: int | None = None  # index into `Report.findings`, if at fault


@dataclass(frozen=True)
class Lane:
    """A stretch of time: an earlier cell, or one iteration of a run."""

    id: str
    title: str
    folded: int = 0  # like iterations after this one that are not drawn
    run: int | None = None  # 0 for the earlier cells; None for a lane that is no stretch of time
    iteration: int | None = None  # 0 for the run's set-up; None for its end


@dataclass(frozen=True)
class TensorLayout:
    """What a named tensor looks like."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    device: str


@dataclass(frozen=True)
class GraphNode:
    """Parameters, a backward call, or all the operations of one statement in one lane."""

    id: str
    lane: str
    kind: Literal["parameter", "tensor", "statement", "backward"]
    label: str
    place: Place | None = None
    tensors: tuple[str, ...] = ()  # names, as in `Crossing.name`
    operations: tuple[tuple[str, int], ...] = ()  # ("MulBackward0", 3)
    finding: int | None = None  # index into `Report.findings`, if at fault
    layouts: tuple[TensorLayout, ...] = ()  # of its tensors, where known
    places: tuple[Place, ...] = ()  # every line that is folded into it, in the order in which they ran
    findings: tuple[int, ...] = ()  # all that it is at fault in; `finding` is the first
    repaired: bool = False  # in the graph of a repair: it was at fault before


@dataclass(frozen=True)
class GraphEdge:
    """Data flows from `source` to `target`. Over a `cut` edge only values flow, no graph."""

    source: str
    target: str
    role: Literal["flow", "fault", "cut"] = "flow"
    finding: int | None = None
    remedies: tuple[Remedy, ...] = ()  # of the edits that go here


@dataclass(frozen=True)
class Sample:
    """The graphs that the user's variables held just before one backward pass."""

    run: int
    iteration: int
    nodes: int
    saved_bytes: int


@dataclass(frozen=True)
class Growth:
    """How many nodes the tensors of one name kept alive, as iterations went by."""

    name: str
    points: tuple[tuple[int, int, int], ...]  # run, iteration and nodes


@dataclass(frozen=True)
class Graph:
    """The autograd graph, folded to the user's statements. Lanes are in time order."""

    lanes: tuple[Lane, ...] = ()
    nodes: tuple[GraphNode, ...] = ()
    edges: tuple[GraphEdge, ...] = ()
    samples: tuple[Sample, ...] = ()
    growth: tuple[Growth, ...] = ()  # of each leak


@dataclass(frozen=True)
class Edit(Origin):
    """The whole text of a cell (without the magic's line) or a module, before and after."""

    before: str
    after: str


@dataclass(frozen=True)
class Alternative:
    """Another verified repair, for a different intent."""

    remedies: tuple[Remedy, ...]
    edits: tuple[Edit, ...]
    when: str


@dataclass(frozen=True)
class Route:
    """Where the gradient of one term of a loss goes."""

    backward_at: Place
    made_at: Place | None
    term: str
    parameters: tuple[str, ...]  # in groups, by the layer or model that owns them
    updated_at: tuple[Place, ...]  # the optimizer steps that consume it
    trained: tuple[str, ...] = ()  # those of its parameters that were seen to be updated with it
    finding: int | None = None  # index into `Report.findings`, if the term is cut or its gradient unused


@dataclass(frozen=True)
class Trainable:
    """A group of tensors that require grad, and what becomes of their gradients."""

    name: str  # as in `Route.parameters`
    optimizers: tuple[str, ...]  # that hold it
    updated_at: tuple[Place, ...]
    state: Literal["trained", "no gradient", "no update", "unknown"]
    finding: int | None = None  # that starves it, or whose term cannot reach it


@dataclass(frozen=True)
class Repair:
    """One repair for all findings together."""

    remedies: tuple[Remedy, ...]
    edits: tuple[Edit, ...]
    verified: bool
    evidence: str
    alternatives: tuple[Alternative, ...] = ()
    effects: tuple[str, ...] = ()  # what the edit means for training
    rerun: tuple[Origin, ...] = ()  # cells to run again, in order, before the checked one
    graph: Graph = Graph()  # of the repaired program
    essential: tuple[Edit, ...] = ()  # those that stop the error, where the rest of `edits` only saves memory
    routes: tuple[Route, ...] = ()  # of the repaired program
    trainables: tuple[Trainable, ...] = ()  # likewise


@dataclass(frozen=True)
class NotRestored:
    """Something the dry run changed and could not put back."""

    name: str
    reason: str


@dataclass(frozen=True, repr=False)
class Contents:
    """All that one check found: a `Report` without its methods for callers, and what the views draw."""

    status: Status
    summary: str  # one sentence: what was checked, or why nothing could be
    findings: tuple[Finding, ...] = ()
    crossings: tuple[Crossing, ...] = ()
    repair: Repair | None = None
    advice: tuple[str, ...] = ()  # tempting repairs that lost; what to do if none was verified
    not_restored: tuple[NotRestored, ...] = ()
    notes: tuple[str, ...] = ()
    graph: Graph = Graph()
    output: str = ""  # what the cell printed in its first run
    routes: tuple[Route, ...] = ()
    cautions: tuple[str, ...] = ()  # those of the notes that are about something that does not learn
    trainables: tuple[Trainable, ...] = ()

    def __repr__(self) -> str:
        parts = [f"{f.kind} of {', '.join(f.tensors[:2])} at {f.made_at}" for f in self.findings[:3]]
        if more := len(self.findings) - len(parts):
            parts.append(f"{more} more")
        if repair := self.repair:
            parts.append(
                f"{'verified' if repair.verified else 'unverified'} fix: {', '.join(repair.remedies)}"
            )
        return f"<Report {self.status}: {'; '.join(parts) or self.summary}>"

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON values."""
        return {"schema": SCHEMA, **_to_json(self)}


def _to_json(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {field.name: _to_json(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, tuple):
        return [_to_json(item) for item in value]
    return value


def from_json(hint: Any, value: Any) -> Any:
    """The value of that type which these JSON values stand for. A missing field takes its default."""
    if value is None:
        return None
    arguments = typing.get_args(hint)
    if isinstance(hint, types.UnionType):
        return from_json(arguments[0], value)
    if typing.get_origin(hint) is tuple:
        hints = arguments[:1] * len(value) if arguments[-1] is ... else arguments
        return tuple(map(from_json, hints, value))
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        fields = typing.get_type_hints(hint)
        return hint(**{name: from_json(fields[name], value[name]) for name in fields if name in value})
    return value

"""What a look at the live namespace found, with nothing run. Like a report, these hold no tensor."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from autograd_magic.schema import Annotation, Origin, Severity

# What keeps a tensor alive: a variable, the `.grad` of one, the shell's `Out`, the frames of the last
# error, or something that no name leads to.
KeptBy = Literal["variable", "gradient", "output", "traceback", "unknown"]


@dataclass(frozen=True)
class CensusRow:
    """A holder of a graph: one tensor, or a collection of them."""

    name: str
    kept_by: KeptBy
    made_in: Origin | None
    spent: bool
    nodes: int
    saved_bytes: int
    exact: bool  # if not, the figures are lower bounds


@dataclass(frozen=True)
class Census:
    """The holders of graphs, largest first. Rows may share nodes; the totals count each once."""

    rows: tuple[CensusRow, ...] = ()
    nodes: int = 0
    saved_bytes: int = 0
    complete: bool = True  # with no rows: it is certain that nothing holds a graph


@dataclass(frozen=True)
class Note:
    """What watch mode says under a cell. It has no kind: telling those apart takes a run."""

    severity: Severity
    tensors: tuple[str, ...]
    message: str
    annotations: tuple[Annotation, ...] = ()
    advice: str = ""
    is_lead: bool = False  # it shows where a gradient is missing; only a check finds where it was lost

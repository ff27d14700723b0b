"""A finding, with what a repair needs to know about it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from autograd_magic.program.source import Statement
from autograd_magic.report import Finding
from autograd_magic.trace.flow import Flow
from autograd_magic.trace.records import Held, Moment, Operation, Pass, Scan, Trace, Write


class Watched(NamedTuple):
    """The holder of a leak, and the scans that show it grow."""

    pattern: str
    scans: tuple[Scan, ...]


@dataclass(frozen=True, eq=False)
class Cause:
    finding: Finding
    held: tuple[Held, ...]  # empty if no variable was found to hold it
    scans: tuple[Scan, ...]  # in which to look those names up
    stores: tuple[Statement, ...]  # the statements that make and store it; `made_at` first
    births: tuple[Moment, ...] = ()  # of its graph, as far as the trace saw them
    uses: tuple[Moment, ...] = ()  # where later code took that graph up, earliest first
    operations: tuple[Operation, ...] = ()
    at: Pass | None = None  # the pass that suffers
    earlier: Pass | None = None  # the pass that had the graph before
    write: Write | None = None
    shared: tuple[Cause, ...] = ()  # of a modified graph, the parts that an earlier pass had too
    needs_writes: bool = False  # a log of them, to be told in full
    advice: str = ""  # for a cause that no edit of ours fits
    in_words: str = ""  # its remedy, if its kind's words are too general
    idle_detaches: tuple[Statement, ...] = ()
    is_loss_term: bool = False  # it is added to the loss as it stands
    collects_terms: bool = False  # it is a sum or list of parts of the loss
    flow: Flow = field(default_factory=Flow)  # of its trace
    trace: Trace | None = field(default=None, repr=False)  # that shows it
    growth: Watched | None = None  # of a leak
    is_target: bool = False  # a newer value of the same parameters is compared with it

    @property
    def identity(self) -> frozenset[str]:
        """What it goes by, to recognise it in the trace of an edited program."""
        patterns = {held.pattern for held in self.held}
        return frozenset(patterns or self.finding.tensors)

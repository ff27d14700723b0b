"""Causes: each finding with the evidence behind it, which repairs and pictures are made from."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field
from typing import Literal

from autograd_magic.program.source import Statement
from autograd_magic.schema import Finding
from autograd_magic.trace.flow import Flow
from autograd_magic.trace.records import Binding, Moment, Operation, Pass, Scan, Trace, Write


@dataclass(frozen=True, eq=False)
class Cause:
    """A finding, and what the trace showed of it. A report keeps only the finding."""

    finding: Finding
    bindings: tuple[Binding, ...]  # empty if no variable was found to hold it
    scans: tuple[Scan, ...]  # in which to look those names up
    stores: tuple[Statement, ...]  # the statements that make and store it; `made_at` first
    births: tuple[Moment, ...] = ()  # of its graph, as far as the trace saw them
    uses: tuple[Moment, ...] = ()  # where later code took that graph up, earliest first
    operations: tuple[Operation, ...] = ()
    at: Pass | None = None  # the pass that suffers
    earlier: Pass | None = None  # the pass that had the graph before
    advice: str = ""  # for a cause that no edit of ours fits
    in_words: str = ""  # its remedy, if its kind's words are too general
    trace: Trace | None = field(default=None, repr=False)  # that shows it

    @property
    def identity(self) -> frozenset[str]:
        """What it goes by, to recognise it in the trace of an edited program."""
        patterns = {binding.pattern for binding in self.bindings}
        return frozenset(patterns or self.finding.tensors)

    @property
    def flow(self) -> Flow:
        return self.trace.flow if self.trace else Flow()


@dataclass(frozen=True, eq=False)
class Reused(Cause):
    """A graph that a pass runs into after another has had it."""

    is_loss_term: bool = False  # it is added to the loss as it stands
    collects_terms: bool = False  # it is a sum or list of parts of the loss
    is_target: bool = False  # a newer value of the same parameters is compared with it
    idle_detaches: tuple[Statement, ...] = ()


@dataclass(frozen=True, eq=False)
class Overwritten(Cause):
    """A saved tensor that was written before its pass. It takes a log of writes to tell in full."""

    write: Write | None = None
    shared: tuple[Reused, ...] = ()  # the parts of its graph that an earlier pass had too


@dataclass(frozen=True, eq=False)
class Leaking(Cause):
    """Holders in which graphs pile up."""

    costliest: str = ""  # the pattern of that holder
    growing: tuple[Scan, ...] = ()  # the scans that show it grow


# Handed to NumPy; written in place as an update; written in place on the way to a loss.
Refusal = Literal["converted", "updated", "overwritten"]


@dataclass(frozen=True, eq=False)
class Refused(Cause):
    """A tensor that requires grad, at the line where torch refused to treat it as plain data."""

    way: Refusal = "converted"
    expression: ast.expr | None = None  # that stands for it in that line, as far as the text tells


def write_of(cause: Cause) -> Write | None:
    return cause.write if isinstance(cause, Overwritten) else None

"""What is asked of one trace, beyond the usual."""

from __future__ import annotations

from dataclasses import dataclass

from autograd_magic.trace.guide import Guide

AT_START = -1  # in place of a pass's index: before the first run


@dataclass(frozen=True)
class Course:
    """How a traced run departs from a plain one, and where it ends."""

    stop_at_fault: bool = False
    enough_passes: int | None = None  # stop there, or soon after the first update
    retain_all: bool = False  # as if every pass had `retain_graph=True`
    guide: Guide | None = None
    for_real: bool = False  # no dry run will undo it: earlier graphs are freed, and imports stay


@dataclass(frozen=True)
class Focus:
    """What a trace records that is too slow to record always."""

    readings: bool = False  # to compare it with another
    flow: bool = False
    lineage: bool = False  # which needs the flow
    writes: bool = False
    every_pass: bool = False  # walk even the routine ones
    thorough_passes: frozenset[int] = frozenset()  # look in every container there


WHOLE = Course()
TO_FAULT = Course(stop_at_fault=True)
USUAL = Focus()

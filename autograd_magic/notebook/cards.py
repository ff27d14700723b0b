"""A report or a note as the sidebar takes it: `Card` in labextension/src/protocol.ts."""

from __future__ import annotations

import ast
import uuid
from collections.abc import Sequence
from typing import Any

from autograd_magic.live_records import Note
from autograd_magic.program.program import Program
from autograd_magic.program.source import Source, Statement
from autograd_magic.report import Report
from autograd_magic.schema import RELOAD, Annotation, Edit, Origin, Repair
from autograd_magic.views import wording
from autograd_magic.views.diff import hunks
from autograd_magic.views.learning import what_learns
from autograd_magic.views.wording import printable

Card = dict[str, Any]


def from_report(report: Report, program: Program) -> Card:
    cells = _Cells(program)
    findings = [
        _finding(cells, f.severity, f.kind, f.message, wording.annotated_lines(f)) for f in report.findings
    ]
    # The panel is narrow: it leaves out what does not change the next step.
    remarks = [] if report.repair or report.status == "clean" else [*report.advice, *report.notes]
    if learns := what_learns(report):
        remarks += [learns, *report.cautions]
    if report.not_restored:
        remarks.append(wording.closing(report, then_run=False))
    fixes = _fixes(cells, report.repair) if report.repair else []
    if report.status in ("clean", "partial"):
        cells.listed += _foundations(program)
    return _card(cells, report.status, report.summary, findings, fixes, remarks)


def from_note(note: Note, program: Program) -> Card:
    cells = _Cells(program)
    finding = _finding(cells, note.severity, "watch mode", note.message, note.annotations)
    status = "failed" if note.severity == "error" else "noted"
    return _card(cells, status, note.message, [finding], [], [note.advice] if note.advice else [])


class _Cells:
    """The cells that a card refers to, by position, with their text at the time. The checked one is first."""

    def __init__(self, program: Program) -> None:
        self.listed = [program.cell]
        self._known = {_identity(s.origin): s for s in program.sources if not s.origin.file}

    def source(self, origin: Origin) -> Source | None:
        return None if origin.file else self._known.get(_identity(origin))

    def position(self, origin: Origin) -> int | None:
        source = self.source(origin)
        if source is None:
            return None
        if source not in self.listed:
            self.listed.append(source)
        return self.listed.index(source)


def _identity(origin: Origin) -> tuple[int | None, str | None]:
    return origin.cell, origin.cell_id


def _card(
    cells: _Cells, status: str, summary: str, findings: list[Card], fixes: list[Card], remarks: Sequence[str]
) -> Card:
    return {
        "id": uuid.uuid4().hex,
        "status": status,
        "summary": printable(summary),
        "findings": findings,
        "fixes": fixes,
        "remarks": list(map(printable, remarks)),
        "cells": [{"id": s.origin.cell_id, "count": s.origin.cell, "text": s.text} for s in cells.listed],
    }


def _finding(cells: _Cells, severity: str, label: str, message: str, lines: Sequence[Annotation]) -> Card:
    def line(annotation: Annotation) -> Card:
        place, source = annotation.place, cells.source(annotation.place)
        return {
            "cell": cells.position(place),
            "line": place.line - (source.line_offset if source else 0),
            "where": printable(str(place)),
            "text": wording.one_line(place.text),
            "label": printable(annotation.label),
        }

    return {"severity": severity, "label": label, "message": printable(message), "lines": [*map(line, lines)]}


def _fixes(cells: _Cells, repair: Repair) -> list[Card]:
    def fix(edits: Sequence[Edit], when: str, remarks: Sequence[str]) -> Card:
        return {
            "when": printable(when),
            "verified": repair.verified or bool(when),
            "evidence": "" if when else printable(repair.evidence),
            "remarks": [printable(remark) for remark in remarks if remark != RELOAD],
            "edits": [from_edit(edit, cells.position(edit)) for edit in edits],
        }

    return [fix(repair.edits, "", repair.effects), *(fix(a.edits, a.when, ()) for a in repair.alternatives)]


def from_edit(edit: Edit, position: int | None) -> Card:
    return {
        "cell": position,
        "file": edit.file,
        "title": printable(edit.title),
        "before": edit.before,
        "after": edit.after,
        "hunks": [[{"sign": sign, "text": printable(text)} for sign, text in hunk] for hunk in hunks(edit)],
    }


def _foundations(program: Program) -> list[Source]:
    """The cells that last bound the names which the checked one takes as given, and theirs in turn."""
    found = [program.cell]
    tried: set[str] = set()
    for cell in found:
        bound: set[str] = set()
        for statement in cell.statements:
            for name in sorted(statement.read_keys - bound - tried):
                tried.add(name)
                mentioning = (s for s in reversed(program.context) if name in s.text)
                binder = next((s for s in mentioning if any(name in _bound(x) for x in s.statements)), None)
                if binder and binder not in found:
                    found.append(binder)
            bound |= _bound(statement)
    return found[1:]


def _bound(statement: Statement) -> set[str]:
    """The globals that it assigns or defines."""
    if statement.function or statement.class_name:
        return set()
    return {statement.name, *(target.id for target in statement.targets if isinstance(target, ast.Name))}

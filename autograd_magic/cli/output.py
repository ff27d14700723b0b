"""Results as text, JSON and HTML."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from autograd_magic.cli.fixes import shown_path
from autograd_magic.cli.result import Check, Result
from autograd_magic.report import Report
from autograd_magic.schema import NOT_RUN_AGAIN, OVERWRITES, RELOAD
from autograd_magic.views import wording
from autograd_magic.views.text import render_text

SCHEMA = 1
# Of a report: only the picture needs them, and they are most of its size.
_DRAWING_KEYS = ("graph", "lanes", "lives", "unseen")

Named = tuple[str, Result]  # with the file's name as it was given


def text_of_check(name: str, check: Check, colour: bool) -> str:
    heading = wording.one_line(_heading(name, check))
    report = replace(_for_files(check), output="")
    return f"{heading}\n{render_text(report, colour, closing=False)}\n"


def verdict_lines(name: str, result: Result) -> Iterator[str]:
    """The notes about a file, and last, one line on how it stands."""
    for line in (*(f"note: {note}" for note in result.notes), _verdict(result)):
        yield wording.one_line(f"{name}: {line}")


def as_json(results: Sequence[Named]) -> str:
    files = [
        {
            "path": name,
            "status": result.status,
            "error": result.error,
            "notes": result.notes,
            "fixed": result.fixed,
            "checks": [
                {"cell": c.cell.cell, "cell_id": c.cell.cell_id, "report": _undrawn(_for_files(c).to_dict())}
                for c in result.checks
            ],
        }
        for name, result in results
    ]
    return json.dumps({"schema": SCHEMA, "files": files}, indent=2)


def as_html(results: Sequence[Named]) -> str:
    from autograd_magic.views.page import Section, render_sections

    sections = []
    for name, result in results:
        sections.append(Section(name, (_verdict(result), *result.notes), None))
        sections += [Section(_heading(name, check), (), _for_files(check)) for check in result.checks]
    return render_sections(sections)


def _heading(name: str, check: Check) -> str:
    return name if check.cell.cell is None else f"{name}, {check.title}"


def _verdict(result: Result) -> str:
    if not result.checks:
        return f"could not check: {result.error}"
    findings = sum(len(check.report.findings) for check in result.checks)
    repaired = sum(len(check.report.findings) for check in result.checks if check.edits)
    unsure = [c.title for c in result.checks if (c.repaired or c.report.status) not in ("clean", "findings")]
    without_findings = "clean" if result.status == "clean" else "no finding"
    parts = [wording.count(findings, "finding") if findings else without_findings]
    if result.fixed:
        parts.append(f"fixed {repaired} in {wording.series([*map(shown_path, result.fixed)])}")
    elif repaired and not result.error:
        parts.append(f"`--fix` repairs {repaired}")
    if unsure:
        parts.append(f"{wording.series(unsure)} could not be checked in full")
    if result.error:
        parts.append(f"stopped: {result.error}")
    return "; ".join(parts)


def _for_files(check: Check) -> Report:
    """The check's report, without what it says about a live kernel."""
    report, repair = check.report, check.report.repair
    if repair:
        evidence = repair.evidence.replace(NOT_RUN_AGAIN, "")
        if check.repaired:
            evidence += " It also holds when the file is run from the top."
        effects = tuple(effect for effect in repair.effects if not effect.endswith((RELOAD, OVERWRITES)))
        repair = replace(repair, evidence=evidence, effects=effects, rerun=())
    return replace(report, repair=repair)


def _undrawn(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _undrawn(item) for key, item in value.items() if key not in _DRAWING_KEYS}
    return list(map(_undrawn, value)) if isinstance(value, list) else value

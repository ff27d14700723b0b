"""Verdicts and totals as text."""

import difflib
import itertools
import textwrap

from tests.generators.verdicts import Grade


def describe_miss(program, verdict):
    headline = f"{program.recipe}: {verdict.grade.value}"
    if verdict.remark:
        headline += f" ({textwrap.shorten(verdict.remark, 240)})"
    repair = verdict.report and verdict.report.repair
    if not repair or not repair.edits:
        return headline
    return f"{headline}\n{textwrap.indent(_edit(program.case, repair), '    ')}"


def describe_in_full(program, verdict):
    case, report = program.case, verdict.report
    sections = {
        "program": case.notebook.text,
        "labels": "\n".join(f"{key} = {value!r}" for key, value in case.labels.items()),
    }
    sections |= {f"reference {name}": _diff(case.notebook, other) for name, other in case.references.items()}
    if report:
        sections["report"] = "\n".join([report.summary, *(finding.message for finding in report.findings)])
        sections["advice and notes"] = "\n".join([*report.advice, *report.notes])
    if report and (repair := report.repair):
        sections["repair"] = f"{repair.evidence}\n{_edit(case, repair)}"
        for number, other in enumerate(repair.alternatives, 1):
            sections[f"alternative {number}"] = f"{other.when}\n{_edit(case, other)}"
    sections[f"{program.recipe}: {verdict.grade.value}"] = verdict.remark
    return "\n".join(f"==== {title}\n{text}" for title, text in sections.items())


def describe_totals(grades, discarded):
    total = grades.total()
    reasons = ", ".join(f"{reason}: {count}" for reason, count in discarded.most_common())
    rows = (f"{grades[grade]:5} {grades[grade] / total:4.0%}  {grade.value}" for grade in Grade)
    return "\n".join([f"{total} programs; {discarded.total()} discarded{reasons and f' ({reasons})'}", *rows])


def _edit(case, repair):
    try:
        return _diff(case.notebook, case.notebook.repaired(repair.edits))
    except ValueError as error:
        return str(error)


def _diff(before, after):
    lines = difflib.unified_diff(before.text.splitlines(), after.text.splitlines(), lineterm="", n=1)
    return "\n".join(itertools.islice(lines, 2, None))

"""Verdicts and totals as text."""

import difflib
import itertools
import textwrap

from autograd_magic.views.text import render_text
from tests.generators.cut_verdicts import tallies
from tests.generators.verdicts import Grade


def describe_miss(program, verdict):
    headline = f"{program.recipe}: {verdict.title}"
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
        sections["report"] = render_text(report)
    if report and (repair := report.repair):
        sections["repair"] = f"{repair.evidence}\n{_edit(case, repair)}"
        for number, other in enumerate(repair.alternatives, 1):
            sections[f"alternative {number}"] = f"{other.when}\n{_edit(case, other)}"
    sections[f"{program.recipe}: {verdict.title}"] = verdict.remark
    return "\n".join(f"==== {title}\n{text}" for title, text in sections.items())


def describe_totals(grades, discarded):
    return _table({grade.value: grades[grade] for grade in Grade}, grades.total(), discarded)


def describe_cut_totals(judged, discarded):
    rows, breakdowns = tallies(judged)
    lines = [_table(rows, len(judged), discarded)]
    for title, groups in breakdowns.items():
        shares = (f"{name} {sum(located)}/{len(located)}" for name, located in sorted(groups.items()))
        lines.append(f"located, by {title}: {', '.join(shares)}")
    return "\n".join(lines)


def _table(counts, total, discarded):
    reasons = ", ".join(f"{reason}: {count}" for reason, count in discarded.most_common())
    rows = (f"{count:5} {count / total:4.0%}  {name}" for name, count in counts.items())
    return "\n".join([f"{total} programs; {discarded.total()} discarded{reasons and f' ({reasons})'}", *rows])


def _edit(case, repair):
    try:
        return _diff(case.notebook, case.notebook.repaired(repair.edits))
    except ValueError as error:
        return str(error)


def _diff(before, after):
    lines = difflib.unified_diff(before.text.splitlines(), after.text.splitlines(), lineterm="", n=1)
    return "\n".join(itertools.islice(lines, 2, None))

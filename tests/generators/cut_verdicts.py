"""Check a program that has one cut: is the cut located, and is the repair right?"""

import collections
import enum
import re
from dataclasses import dataclass

from autograd_magic.schema import Place
from tests.generators.isolation import Crash, isolated, left_open
from tests.generators.verdicts import CPU_SECONDS, MOST_EXTRA_FINDINGS, Grade, Verdict, grade_repair
from tests.notebooks import reach_last_cell
from tests.shells import tidy


class Location(enum.Enum):
    BY_FINDING = "located by a finding"
    BY_NOTE = "located by a note"
    ONLY_NOTED = "only a note, where a finding is due"
    ELSEWHERE = "findings elsewhere"
    NOT_FOUND = "not found"


LOCATED = (Location.BY_FINDING, Location.BY_NOTE)


@dataclass(frozen=True)
class CutVerdict(Verdict):
    """`grade` is that of the repair alone."""

    location: Location = Location.NOT_FOUND

    @property
    def title(self):
        return f"{self.location.value}, {self.grade.value}"

    @property
    def is_miss(self):
        """A cut that is located and not repaired is no miss: not every cut has a mechanical repair."""
        return self.location not in LOCATED or self.grade in (Grade.WRONG, Grade.BY_ALTERNATIVE)


def is_good_enough(verdicts, share):
    """No wrong edit is verified, and this share of the cuts is located."""
    located = sum(verdict.location in LOCATED for verdict in verdicts)
    return all(verdict.grade is not Grade.WRONG for verdict in verdicts) and located >= share * len(verdicts)


def judge(program):
    """The program, and the verdict on what the magic reports of it."""
    try:
        report, places = isolated(
            check, program.case, program.recipe.mode, program.cut, cpu_seconds=CPU_SECONDS
        )
    except Crash as crash:
        return program, CutVerdict(Grade.CRASHED, str(crash))
    return program, verdict_on(report, program, places)


def check(case, mode, cut):
    """The report, and each way in which it may spell a line of the cut."""
    session, cells = left_open(case.notebook), case.notebook.cells
    report = reach_last_cell(session, case, mode, check=True)
    if cut.source >= len(cells):
        file = list(case.notebook.modules)[cut.source - len(cells)]
        return report, {str(Place(None, None, file, line, "")) for line in cut.lines}
    cell, places = tidy(cells[cut.source]), set()
    for count, typed in enumerate(session.shell.history_manager.input_hist_raw):
        has_magic = typed.startswith("%%")  # its line counts
        if (typed.partition("\n")[2] if has_magic else typed) == cell:
            places |= {str(Place(count, None, None, line + has_magic, "")) for line in cut.lines}
    return report, places


def verdict_on(report, program, places):
    grade, remark = grade_repair(report.repair, program.case)
    location = _location(report, program, places)
    if location not in LOCATED:
        found = "; ".join(f"{finding.kind} at {finding.made_at}" for finding in report.findings)
        remark = "; ".join(filter(None, (found or report.summary, remark)))
    return CutVerdict(grade, remark, report, location)


def _location(report, program, places):
    blamed = report.findings[: 1 + MOST_EXTRA_FINDINGS]  # a crowd would be right by chance
    if any(str(place) in places for finding in blamed for place in (finding.made_at, finding.changed_at)):
        return Location.BY_FINDING
    if any(re.search(rf"{re.escape(place)}\b", note) for place in places for note in report.notes):
        return Location.BY_NOTE if program.looks_deliberate else Location.ONLY_NOTED
    return Location.ELSEWHERE if report.findings else Location.NOT_FOUND


def tallies(judged):
    """The rows of the totals, and for each form and each effect how many are located of how many."""
    locations = collections.Counter(verdict.location for _, verdict in judged)
    grades = collections.Counter(verdict.grade for _, verdict in judged)
    rows = {location.value: locations[location] for location in LOCATED}
    rows["located, in all"] = sum(rows.values())
    rows |= {location.value: locations[location] for location in Location if location not in LOCATED}
    rows |= {grade.value: grades[grade] for grade in Grade if grade not in (Grade.ADVISED, Grade.MISNAMED)}
    forms, effects = collections.defaultdict(list), collections.defaultdict(list)
    for program, verdict in judged:
        forms[program.cut.form].append(verdict.location in LOCATED)
        effects[program.effect.value].append(verdict.location in LOCATED)
    return rows, {"form": forms, "effect": effects}

"""Check a program with the magic, and let plain PyTorch say what the report is worth."""

import enum
import re
from dataclasses import dataclass, replace

from autograd_magic import Report
from tests.generators.isolation import Crash, isolated, left_open
from tests.generators.plain import piles_up, plain_outcome
from tests.notebooks import flaw_of, offers_right_alternative, reach_last_cell

CPU_SECONDS = 240
MOST_NAMES = 4
MOST_EXTRA_FINDINGS = 3


class Grade(enum.Enum):
    """From best to worst. A program gets the worst that applies."""

    REPAIRED = "repaired"
    ADVISED = "advice only, as labelled"
    BY_ALTERNATIVE = "repaired only by an alternative"
    UNVERIFIED = "unverified edit"
    NO_REPAIR = "no repair"
    MISNAMED = "wrong kind or tensor"
    CRASHED = "the check crashed"
    WRONG = "WRONG edit called verified"


@dataclass(frozen=True)
class Verdict:
    grade: Grade
    remark: str = ""
    report: Report | None = None

    @property
    def title(self):
        return self.grade.value

    @property
    def is_miss(self):
        return self.grade not in (Grade.REPAIRED, Grade.ADVISED)


def is_good_enough(grades, share):
    """No wrong edit is verified, and this share is repaired of the programs that have a mechanical repair."""
    repairable = grades.total() - grades[Grade.ADVISED]
    return not grades[Grade.WRONG] and grades[Grade.REPAIRED] >= share * repairable


def judge(program):
    """The program, and the verdict on what the magic reports of it."""
    try:
        report = isolated(_check, program.case, program.recipe.mode, cpu_seconds=CPU_SECONDS)
    except Crash as crash:
        return program, Verdict(Grade.CRASHED, str(crash))
    return program, verdict_on(report, program.case)


def _check(case, mode):
    return reach_last_cell(left_open(case.notebook), case, mode, check=True)


def verdict_on(report, case):
    grade, remark = grade_repair(report.repair, case)
    if mistake := _mistake_in(report.findings, case):
        return Verdict(
            grade if grade is Grade.WRONG else Grade.MISNAMED,
            f"{mistake}; {remark or grade.value}" if report.findings else report.summary,
            report,
        )
    return Verdict(grade, remark, report)


def grade_repair(repair, case):
    is_optional = case.labels.get("advice_only")
    if repair is None or not repair.edits:
        return Grade.ADVISED if is_optional else Grade.NO_REPAIR, ""
    flaw = flaw_of(repair, case, _outcome)
    remark = f"{'+'.join(repair.remedies)} {flaw or 'is right'}"
    if not repair.verified:
        return Grade.ADVISED if is_optional else Grade.UNVERIFIED, remark
    # An alternative may learn something else, since it is for another intent. But it has to run.
    for other in repair.alternatives:
        if failure := _failure_of(other, case):
            return Grade.WRONG, f"the alternative {'+'.join(other.remedies)} fails with {failure}"
    if flaw is None:
        return Grade.REPAIRED, ""
    if not offers_right_alternative(repair, case, _outcome):
        return Grade.WRONG, remark
    return Grade.REPAIRED if case.labels.get("intent_decides") else Grade.BY_ALTERNATIVE, remark


def _failure_of(alternative, case):
    try:
        return plain_outcome(case.notebook.repaired(alternative.edits), case.labels).error
    except ValueError as error:
        return str(error)


def _outcome(notebook, labels):
    """A leak that was shown by counting nodes has to be gone by the same count."""
    outcome = plain_outcome(notebook, labels)
    if labels.get("piles_up") and not outcome.error and piles_up(notebook):
        return replace(outcome, holds=True)
    return outcome


def _mistake_in(findings, case):
    """What is wrong with the diagnosis, if anything. One that names a crowd would be right by chance."""
    groups = case.culprit_groups
    blamed = findings if len(groups) > 1 else findings[:1]
    if not any(finding.kind in case.kinds for finding in blamed):
        return f"kind {', '.join(finding.kind for finding in blamed)}, not {case.labels['kind']}"
    if len(findings) > len(groups) + MOST_EXTRA_FINDINGS:
        return f"{len(findings)} findings"
    if any(len(set(map(_last_name, finding.tensors))) > MOST_NAMES for finding in blamed):
        return "too many tensors"
    paths = [path for finding in blamed for path in finding.tensors]
    names = set(re.findall(r"\w+", " ".join(paths)))
    for group in groups:
        if group and names.isdisjoint(group):
            return f"names {', '.join(paths) or 'nothing'}, not {' or '.join(group)}"
    return None


def _last_name(path):
    return re.sub(r"\[.*?]", "", path).split(".")[-1]

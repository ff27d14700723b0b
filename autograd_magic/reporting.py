"""Put a report together from what the trials showed."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from autograd_magic import kinds, status
from autograd_magic.diagnose import learning
from autograd_magic.diagnose.cause import Cause
from autograd_magic.diagnose.learning_map import learning_map
from autograd_magic.diagnose.mending import Mend
from autograd_magic.diagnose.picture import Picture
from autograd_magic.repair.edit.changes import Rewrite
from autograd_magic.repair.search import Found
from autograd_magic.repair.write_up import own_failure
from autograd_magic.report import Report
from autograd_magic.schema import Place
from autograd_magic.trace.records import Trace
from autograd_magic.trials import Outcome
from autograd_magic.verify.judge import Step


def unexplained(outcome: Outcome) -> Trace:
    """The trace, less an error that is the symptom of a finding."""
    is_symptom = learning.ends_early(outcome.trace) and not outcome.trace.fault
    is_symptom = is_symptom and any(cause.finding.used_at for cause in outcome.causes)
    return dataclasses.replace(outcome.trace, failure=None) if is_symptom else outcome.trace


def diagnosis(outcome: Outcome) -> Report:
    """The report with no repair. It is whole, since the search for one may fail or be interrupted."""
    trace, causes = outcome.trace, outcome.causes
    report = Report(
        status=status.status(trace, causes),
        summary=status.summary(trace, causes),
        findings=status.findings(trace, causes),
        notes=tuple(status.notes(unexplained(outcome), causes)),
        output=trace.output,
        cautions=tuple(status.cautions(trace, causes)),
    )
    return _illustrated(report, outcome, (), None, ())


def with_repair(report: Report, outcome: Outcome, found: Found) -> Report:
    """The report with the repair, and with the findings that came to light on the way to it."""
    causes = [*outcome.causes, *found.hidden_causes]
    steps = _by_finding(found.attempt.edits if found.attempt else (), causes)
    mends = [[Mend(step.candidate.remedy, _rewritten(step), step.cause) for step in own] for own in steps]
    findings = (
        dataclasses.replace(finding, remedies=tuple(dict.fromkeys(mend.remedy for mend in own)))
        for finding, own in zip(status.findings(outcome.trace, causes), mends, strict=True)
    )
    report = dataclasses.replace(
        report,
        summary=status.summary(outcome.trace, causes),
        findings=tuple(findings),
        repair=found.repair,
        advice=(*found.advice, *report.advice),
        notes=(*report.notes, *found.notes),
    )
    repaired = found.attempt.trace if found.attempt else None
    return _illustrated(report, outcome, found.hidden_causes, repaired, mends)


def _illustrated(
    report: Report,
    outcome: Outcome,
    hidden: Sequence[Cause],
    repaired: Trace | None,
    mends: Sequence[Sequence[Mend]],
) -> Report:
    """The report with its graphs, lifetimes and routes. A failure to draw costs no finding."""
    repair = report.repair
    try:
        picture = Picture(outcome.trace, outcome.causes, hidden, kinds.draw)
        if repair and repaired:
            routes, trainables = learning_map(repaired, ())
            graph = picture.repaired(repaired, mends)
            repair = dataclasses.replace(repair, graph=graph, routes=routes, trainables=trainables)
        graph, crossings = picture.finished()
        routes, trainables = learning_map(outcome.trace, [*outcome.causes, *hidden])
    except Exception as error:
        notes = dict.fromkeys((*report.notes, own_failure("The picture is incomplete", error)))
        return dataclasses.replace(report, notes=tuple(notes))
    return dataclasses.replace(
        report, repair=repair, graph=graph, crossings=crossings, routes=routes, trainables=trainables
    )


def _by_finding(steps: Sequence[Step], causes: Sequence[Cause]) -> list[list[Step]]:
    """The steps for each cause. A step has a diagnosis of its own, so they match by tensor and line."""
    found: list[list[Step]] = [[] for _ in causes]
    for step in steps:
        likeness = [_likeness(step.cause, cause) for cause in causes]
        if any(best := max(likeness)) and step.candidate.remedy != "drop-retain":
            found[likeness.index(best)].append(step)
    return found


def _likeness(one: Cause, other: Cause) -> tuple[bool, bool]:
    is_same_line = (one.finding.kind, one.finding.made_at) == (other.finding.kind, other.finding.made_at)
    return not one.identity.isdisjoint(other.identity), is_same_line


def _rewritten(step: Step) -> frozenset[Place]:
    return frozenset(
        change.statement.place for change in step.candidate.changes if isinstance(change, Rewrite)
    )

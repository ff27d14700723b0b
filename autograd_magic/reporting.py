"""Put a report together from what the trials showed."""

from __future__ import annotations

import dataclasses

from autograd_magic import kinds, status
from autograd_magic.diagnose.crossings import find_crossings
from autograd_magic.diagnose.graph import GraphBuilder
from autograd_magic.diagnose.learning_map import learning_map
from autograd_magic.repair.search import Found
from autograd_magic.report import Report
from autograd_magic.trace.records import Trace
from autograd_magic.trials import Outcome


def unexplained(outcome: Outcome) -> Trace:
    """The trace, less an error that is the symptom of a finding."""
    is_symptom = not outcome.trace.fault and any(cause.finding.used_at for cause in outcome.causes)
    return dataclasses.replace(outcome.trace, failure=None) if is_symptom else outcome.trace


def diagnosis(outcome: Outcome) -> Report:
    trace, causes = outcome.trace, outcome.causes
    builder = GraphBuilder(trace, causes)
    routes, trainables = learning_map(trace, causes)
    return Report(
        status=status.status(trace, causes),
        summary=status.summary(trace, causes),
        findings=status.findings(trace, causes),
        crossings=find_crossings(trace, causes, builder.lanes_of),
        notes=tuple(status.notes(unexplained(outcome), causes)),
        graph=builder.build(kinds.draw),
        output=trace.output,
        routes=routes,
        cautions=tuple(status.cautions(trace, causes)),
        trainables=trainables,
    )


def with_repair(report: Report, outcome: Outcome, found: Found) -> Report:
    """With the repair, and the findings that came to light on the way to it."""
    causes = [*outcome.causes, *found.hidden_causes]
    routes, trainables = learning_map(outcome.trace, causes)
    repair = found.repair
    if repair and found.attempt:
        trace = found.attempt.trace
        after = learning_map(trace, ())
        graph = GraphBuilder(trace, ()).build()
        repair = dataclasses.replace(repair, graph=graph, routes=after[0], trainables=after[1])
    return dataclasses.replace(
        report,
        summary=status.summary(outcome.trace, causes),
        findings=status.findings(outcome.trace, causes),
        repair=repair,
        advice=(*found.advice, *report.advice),
        notes=(*report.notes, *found.notes),
        routes=routes,
        trainables=trainables,
    )

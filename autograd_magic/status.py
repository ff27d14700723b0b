"""Say how far a trace can be trusted: the report's status, summary and notes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from autograd_magic.diagnose.cause import Cause
from autograd_magic.diagnose.ignores import unknown_kinds
from autograd_magic.diagnose.learning import NotLearning
from autograd_magic.diagnose.wording import count
from autograd_magic.kinds import all_causes, notes_on_learning
from autograd_magic.program.ipython_syntax import shell_call
from autograd_magic.program.source import Statement
from autograd_magic.schema import Finding, Severity, Status
from autograd_magic.trace.loop_roles import may_update
from autograd_magic.trace.pace import LEAST_UPDATES, least_updates, plan_of
from autograd_magic.trace.records import BackwardFault, Failure, Shortcut, Trace

_MOST_LINES = 5
_MOST_SPANS = 8
_MOST_CHARACTERS = 200  # of an error's message
_SOONER = "For the check, make that happen in the first iterations, or pass `--no-shorten` to run them all."


def status(trace: Trace, causes: Sequence[Cause]) -> Status:
    return "findings" if causes else "partial" if doubts(trace) else "clean"


def findings(trace: Trace, causes: Sequence[Cause]) -> tuple[Finding, ...]:
    """The findings, marking those that take a second run. After a shortcut, that cannot be told."""
    if trace.failure and trace.failure.symptom and trace.failure.run > 1 and not trace.fault:
        return tuple(
            _on_rerun(cause.finding, "fails", "warning") if isinstance(cause, NotLearning) else cause.finding
            for cause in causes
        )
    if not isinstance(trace.fault, BackwardFault) or trace.fault.at.moment.run == 1 or trace.shortcuts:
        return tuple(cause.finding for cause in causes)
    trains = bool(trace.updates) or any(scan.updates for scan in trace.scans)
    outcome = "fails" if trace.fault.raised else "goes wrong"
    return tuple(
        _on_rerun(cause.finding, outcome, cause.finding.severity if trains else "warning")
        if cause.at and cause.at.moment.run > 1
        else cause.finding
        for cause in causes
    )


def _on_rerun(finding: Finding, outcome: str, severity: Severity) -> Finding:
    message = f"{finding.message}; the cell only {outcome} when it is run again"
    return replace(finding, message=message, severity=severity, only_on_rerun=True)


def summary(trace: Trace, causes: Sequence[Cause]) -> str:
    title = trace.program.cell.origin.title
    cell = "The cell" if title == "the cell" else title
    checked = f"{count(trace.runs, 'run')}, {count(len(trace.passes), 'backward pass')}"
    if causes:
        return f"{cell} has {count(len(causes), 'finding')}."
    if not trace.passes and not trace.failure and not trace.unrun:
        if trace.transformed_passes:
            return f"{cell} takes its gradients with `torch.func` alone, whose graphs the check cannot see."
        if trace.skipped:
            return f"{cell} ran no backward pass, but some of its lines were skipped."
        return f"{cell} ran no backward pass: check the cell that trains."
    if doubts(trace):
        return f"Nothing found in {title} ({checked}), but the check is incomplete."
    return f"No graph is reused after it is freed or out of date, and none piles up ({title}: {checked})."


def doubts(trace: Trace) -> list[str]:
    """Why finding nothing would not show that there is nothing."""
    found = []
    if trace.failure:
        found += [] if _needs_no_rerun(trace) else [_failed(trace.failure, trace)]
    elif trace.fault and all_causes(trace):
        found.append("The trace ends at a fault whose finding is ignored, so later ones may be hidden.")
    elif trace.fault:
        found.append(
            "A graph error followed a shortened loop, and may be due to it; `--no-shorten` will tell."
        )
    elif not _needs_no_rerun(trace):
        trained = {p.moment.run for p in trace.passes}
        found += [
            f"Run {run} had no backward pass." for run in range(1, trace.runs + 1) if run not in trained
        ][:1]
    if trace.unrun:
        found.append(_never_reached(trace))
    if trace.ran_once:
        found.append(
            "Ran only once in the shortened loops, too seldom to show a carried graph: "
            f"{_quoted(trace.ran_once)}. {_SOONER}"
        )
    starved = {
        shortcut.statement
        for shortcut in trace.shortcuts
        if shortcut.updates is not None and not shortcut.skipped and _is_meant_to_update(shortcut)
    }
    # Weights that have converged by the second run change no more.
    starved -= {
        shortcut.statement
        for shortcut in trace.shortcuts
        if (shortcut.updates or 0) >= least_updates(shortcut.key)
    }
    found += [
        f"The loop at {loop.place} made fewer than {LEAST_UPDATES} updates in the time it had."
        for loop in starved
    ]
    if not all(scan.complete for scan in trace.scans):
        found.append("The notebook holds too many objects to search them all for leaking graphs.")
    return found


def _needs_no_rerun(trace: Trace) -> bool:
    """Did one run train enough, where another cannot be made or has nothing to train?"""
    runs = Counter(at.moment.run for at in trace.passes)
    failure = trace.failure
    if failure is None:
        return max(runs.values(), default=0) >= LEAST_UPDATES
    is_about_graphs = failure.symptom or failure.is_numpy_refusal
    # Where a shortcut may be to blame, the rerun has to have shown what the first run left to it.
    is_own = not trace.shortcuts or runs[2] > 1
    return failure.run > 1 and runs[1] >= LEAST_UPDATES and is_own and not is_about_graphs


def _is_meant_to_update(shortcut: Shortcut) -> bool:
    """A loop that only takes gradients, as for an attack or one part of a batch, waits for no update."""
    return not shortcut.statement.is_loop or shortcut.is_of_library or may_update(shortcut.lines)


def _failed(failure: Failure, trace: Trace) -> str:
    where = f" at {failure.statement.place}" if failure.statement else ""
    excuse = " Shortening a loop may have caused this; `--no-shorten` will tell." if trace.shortcuts else ""
    return f"Run {failure.run} failed{where}, for a reason other than its graphs ({_error(failure)}).{excuse}"


def _error(failure: Failure) -> str:
    first_line = str(failure.error).strip().partition("\n")[0]
    return f"{type(failure.error).__name__}: {first_line[:_MOST_CHARACTERS]}"


def _quoted(lines: Sequence[Statement]) -> str:
    places = list(dict.fromkeys(f"{line.place} (`{line.place.text}`)" for line in lines))
    more = f"; and {len(places) - _MOST_LINES} more" if len(places) > _MOST_LINES else ""
    return "; ".join(places[:_MOST_LINES]) + more


def _never_reached(trace: Trace) -> str:
    lines = _quoted(trace.unrun)
    if not trace.shortcuts:
        return (
            f"Never reached, because the cell caught an error that the dry run may have caused: {lines}. "
            "Let the error through to see it."
        )
    return f"Never reached in the shortened loops: {lines}. {_SOONER}"


def notes(trace: Trace, causes: Sequence[Cause]) -> list[str]:
    told: dict[Statement, list[Shortcut]] = {}
    for shortcuts in plan_of(trace.shortcuts).values():
        if (loop := shortcuts[0].statement) not in told or shortcuts[0].skipped > told[loop][0].skipped == 0:
            told[loop] = shortcuts
    found = [
        _shortened(shortcuts)
        for shortcuts in told.values()
        if shortcuts[0].iterations != shortcuts[-1].length
    ]
    found += dict.fromkeys(
        f"Passed over {failure.statement.place} (`{failure.statement.place.text}`): "
        f"it may need a result that the shortened training did not get to ({_error(failure)})."
        for failure in trace.excused
        if failure.statement
    )
    found += [_failed(trace.failure, trace)] if trace.failure and _needs_no_rerun(trace) else []
    found += cautions(trace, causes)
    found += [_skipped(statement) for statement in trace.skipped]
    found += [
        f"`autograd: ignore[{kind}]` names no kind of finding, and silences nothing."
        for kind in unknown_kinds(source.text for source in trace.program.sources)
    ]
    has_doubts = not (causes and trace.fault) if trace.passes else trace.failure or trace.unrun
    return found + doubts(trace) if has_doubts else found


def cautions(trace: Trace, causes: Sequence[Cause]) -> list[str]:
    return [] if any(isinstance(cause, NotLearning) for cause in causes) else notes_on_learning(trace)


def _skipped(statement: Statement) -> str:
    is_timed = ("run_line_magic", "timeit") in map(shell_call, statement.calls)
    reason = "its repeats could outlast the budget" if is_timed else "it could not be undone"
    return f"Skipped {statement.place} (`{statement.place.text}`): {reason}. `--allow-side-effects` runs it."


def _shortened(shortcuts: Sequence[Shortcut]) -> str:
    """The note on one execution of a loop."""
    place, last = shortcuts[0].statement.place, shortcuts[-1]
    if last.is_of_library:
        return f"Stopped {place} (`{place.text}`) after {count(shortcuts[0].iterations, 'backward pass')}."
    length = f" of {last.length:,}" if last.length else ""
    if not shortcuts[0].skipped:
        return f"Shortened the loop at {place} to {last.iterations:,}{length} iterations."
    spans, first, skipped = [], 1, 0
    for shortcut in shortcuts:
        end = shortcut.iterations + skipped
        spans.append(f"{first:,} to {end:,}" if end > first else f"{first:,}")
        skipped += shortcut.skipped
        first = end + shortcut.skipped + 1
    spans += [f"{first:,} onward"] if last.skipped else []
    if len(spans) > _MOST_SPANS:
        spans[_MOST_SPANS - 2 : -1] = [f"{len(spans) - _MOST_SPANS + 1} more stretches"]
    ran = f"{', '.join(spans[:-1])} and {spans[-1]}"
    return (
        f"Shortened the loop at {place} to iterations {ran}{length}, skipping to where its conditions change."
    )

"""Turn an edited program, and how it ran, into the report's record of a repair."""

from __future__ import annotations

from collections.abc import Set

from autograd_magic.diagnose import learning, wording
from autograd_magic.program.effects import effects_of
from autograd_magic.program.program import Program
from autograd_magic.repair.edit.apply import undone
from autograd_magic.repair.remedies.assignables import existing_assignables
from autograd_magic.repair.remedies.candidate import subject
from autograd_magic.repair.rerun import cells_to_rerun
from autograd_magic.schema import NOT_RUN_AGAIN, OVERWRITES, RELOAD, Edit, Remedy, Repair
from autograd_magic.trace.records import BackwardFault, Trace
from autograd_magic.verify import routes
from autograd_magic.verify.judge import Attempt, Step
from autograd_magic.verify.learning import Learns
from autograd_magic.verify.verdict import Passed, Unknown

_LONGEST_ERROR = 120


def repair_of(attempt: Attempt, original: Trace, trained: Set[str]) -> Repair:
    trace = attempt.trace
    edits = edits_of(trace.program)
    edited = [source.original for source in trace.program.sources if source.text != source.original.text]
    spent = {
        assignable.path[0].text
        for step in attempt.steps
        if not step.candidate.heals
        for assignable in existing_assignables(step.cause, original)
    }
    essential = _essential(attempt)
    marked = (
        ("Optional: " if essential and _only_saves_memory(s) else "") + s.candidate.effect
        for s in attempt.edits
    )
    effects = list(dict.fromkeys(marked))
    if any(source.module for source in edited):
        effects.append(RELOAD)
    rerun = cells_to_rerun(original.program, edited, spent)
    writing = (cell.origin.title for cell in rerun if effects_of(cell, original.program).writes_files)
    if titles := ", ".join(writing):
        effects.append(f"Running {titles}{OVERWRITES}")
    return Repair(
        remedies_of(attempt),
        edits,
        is_verified(attempt),
        _evidence(attempt, trained),
        effects=tuple(effects),
        rerun=tuple(cell.origin for cell in rerun),
        essential=essential,
    )


def is_verified(attempt: Attempt) -> bool:
    """Did it match its reference, with no finding left, and get as far as the check let it?"""
    trace = attempt.trace
    gets_through = trace.failure is None or trace.failure.run > 1 or bool(trace.shortcuts)
    return isinstance(attempt.verdict, Passed) and not attempt.outcome.causes and gets_through


def remedies_of(attempt: Attempt) -> tuple[Remedy, ...]:
    return tuple(dict.fromkeys(step.candidate.remedy for step in attempt.edits))


def edits_of(program: Program) -> tuple[Edit, ...]:
    edited = (source for source in program.sources if source.text != source.original.text)
    return tuple(
        Edit(s.origin.cell, s.origin.cell_id, s.origin.file, s.original.text, s.text) for s in edited
    )


def _only_saves_memory(step: Step) -> bool:
    return step.cause.finding.severity == "warning" and step.candidate.remedy != "drop-retain"


def _essential(attempt: Attempt) -> tuple[Edit, ...]:
    """The edits that stop an error, if there are others too, which only stop a leak."""
    optional = list(filter(_only_saves_memory, attempt.edits))
    if not optional or not any(step.cause.finding.severity == "error" for step in attempt.edits):
        return ()
    if attempt.edits != list(attempt.steps):  # the edit against a leak has turned out to stop the error too
        return ()
    program: Program | None = attempt.trace.program
    for step in reversed(optional):
        program = program and step.programs and undone(program, *step.programs)
    return edits_of(program) if program else ()


def _evidence(attempt: Attempt, trained: Set[str]) -> str:
    trace, verdict = attempt.trace, attempt.verdict
    if left := attempt.outcome.causes:
        trouble = f"{subject(left[0])} still leaks"
        if isinstance(left[0], learning.NotLearning):
            trouble = left[0].finding.message
        sentences = [f"It runs with no graph error, but {trouble}."]
    elif isinstance(verdict, Unknown) and any(step.candidate.doubt for step in attempt.edits):
        sentences = [f"It runs with no finding, but {verdict.reason}."]
    elif isinstance(verdict, Unknown):
        sentences = [f"It runs with no finding, but could not be compared: {verdict.reason}."]
    elif isinstance(verdict, Learns):
        sentences = [_learning(verdict)]
    else:
        sentences = [_agreement(verdict, attempt), *_parameters_reached(trace, trained)]
    if (failure := trace.failure) and failure.statement:
        error = type(failure.error).__name__
        sentences.append(
            f"Run {failure.run} then stopped at {failure.statement.place}, with an unrelated {error}."
        )
    return " ".join(sentences) + (NOT_RUN_AGAIN if attempt.set_up else "")


def _agreement(verdict: Passed, attempt: Attempt) -> str:
    if not verdict.losses:
        return "The cell now runs to its end, and leaves the tensors that it would if torch refused nothing."
    compared = [wording.count(verdict.losses, "loss")]
    compared.append(wording.count(verdict.updates, "update") if verdict.updates else "the gradients")
    if verdict.state:
        compared.append(
            "the final state" if all(m.keeps_values for m in attempt.meanings) else "the final weights"
        )
    ways = " and ".join(dict.fromkeys(meaning.words for meaning in attempt.meanings if meaning.words))
    findings = (step.cause.finding for step in attempt.steps)
    if not ways and any(own.kind in ("graph-leak", "not-detached") and own.used_at for own in findings):
        ways = "with NumPy's refusal lifted"
    reference = f"the original run {ways}" if ways else "the original's"
    beyond = " Beyond that, rounding alone tells two runs apart." if verdict.until_rounding else ""
    return f"{', '.join(compared[:-1])} and {compared[-1]} match {reference}.{beyond}"


def _learning(verdict: Learns) -> str:
    values = "The original stops before its first loss"
    if verdict.losses:
        values = (
            f"The first {'loss is' if verdict.losses == 1 else f'{verdict.losses} losses are'} the original's"
        )
    route = (
        f"Updates now reach {learning.described(verdict.gained)}"
        if verdict.gained
        else "The gradient now gets through"
    )
    return f"{values}. {route}, and nothing that learnt before stops."


def _parameters_reached(trace: Trace, trained: Set[str]) -> list[str]:
    if not (reached := routes.reached_in(trace.passes) & trained):
        return []
    again = len(reached & routes.learning_in(trace))
    return [f"{again:,} of {wording.count(len(reached), 'parameter')} learn{'s' * (len(reached) == 1)}."]


def about_retaining(retained: Trace) -> list[str]:
    """What a run with `retain_graph=True` everywhere showed."""
    fault = retained.fault
    if isinstance(fault, BackwardFault) and fault.raised != "second-backward":
        where = f"iteration {fault.at.iteration}" + (f" of run {retained.runs}" if retained.runs > 1 else "")
        outcome = "fails" if fault.raised else "uses an outdated graph"
        return [f"`retain_graph=True` {outcome} in {where}."]
    if any(p.follows for p in retained.passes):
        return ["`retain_graph=True` runs, but walks the same graph again."]
    return []


def own_failure(consequence: str, error: Exception) -> str:
    reason = str(error).partition("\n")[0][:_LONGEST_ERROR].replace("`", "'")
    error_text = ": ".join(filter(None, [type(error).__name__, reason]))
    return f"{consequence}: autograd-magic itself failed ({error_text})."

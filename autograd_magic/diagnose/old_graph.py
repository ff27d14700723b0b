"""What the findings about a graph that is walked twice have in common."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from autograd_magic.diagnose import origins, wording
from autograd_magic.diagnose.cause import Reused
from autograd_magic.diagnose.frontier import Entry
from autograd_magic.program import syntax
from autograd_magic.program.source import Statement
from autograd_magic.schema import Annotation, Finding, Kind


def subject(entry: Entry, singular: str, plural: str) -> str:
    """The tensors' names, and the verb that agrees with them."""
    if entry.owners:
        return f"a value cached in {wording.listed(entry.owners)} {singular}"
    names, is_plural = wording.subject(entry.bindings, entry.names)
    return f"{names} {plural if is_plural else singular}"


def _backward_label(entry: Entry) -> str:
    earlier, at, raised = entry.earlier, entry.at, entry.fault.raised
    if earlier is None:
        if raised == "second-backward":
            return "needs that graph, which was freed before"
        return "runs into that graph, whose weights have changed since"
    if raised != "second-backward":
        return "reuses that graph after its weights have changed"
    if earlier.statement is not at.statement:
        return "needs that graph again"
    if earlier.moment.run == at.moment.run and at.iteration != earlier.iteration + 1:
        return f"frees that graph in {wording.iteration(earlier)}, needs it in {wording.iteration(at)}"
    return "frees that graph, then needs it again"


def _masking(entry: Entry) -> list[str]:
    """A remark on why torch raises another error than that of a second pass, or none."""
    if entry.fault.raised == "second-backward":
        return []
    is_silent = entry.fault.raised is None and entry.trace.later_error is None
    if entry.at.retains and not entry.at.creates_graph:
        outcome = (
            "training goes on with wrong gradients" if is_silent else "it comes back as an in-place error"
        )
        return [f"`retain_graph=True` only hides this fault: {outcome}."]
    if not is_silent:
        return []
    if entry.at.retains or (entry.earlier and entry.earlier.retains):
        return ["No error is raised, because the graph is retained."]
    return ["No error is raised, because those operations save nothing for backward."]


def _store_label(store: Statement, made_label: str) -> str:
    parts = list(syntax.flattened(store.payload)) if store.payload else []
    only_stores = parts and all(isinstance(part, syntax.REFERENCES) for part in parts)
    is_arithmetic = isinstance(store.node, ast.AugAssign)
    return made_label.replace("made", "stored") if only_stores and not is_arithmetic else made_label


def cause(entry: Entry, kind: Kind, message: str, made_label: str, explanation: Sequence[str]) -> Reused:
    """The cause for an entry, with the annotations and remarks that all these kinds share."""
    annotations = [
        Annotation(store.place, _store_label(store, made_label))
        for store in entry.stores[: wording.MOST_STORES]
    ]
    earlier, at = entry.earlier, entry.at
    if earlier and earlier.statement is not at.statement and entry.fault.raised == "second-backward":
        annotations.append(Annotation(earlier.statement.place, "frees that graph"))
    annotations.append(Annotation(at.statement.place, _backward_label(entry)))
    idle = origins.idle_detaches(entry.bindings, entry.trace, entry.reachable)
    remarks = [
        f"{statement.place} has no effect: `detach()` returns a new tensor, and nothing keeps it."
        for statement in idle
    ]
    finding = Finding(
        kind=kind,
        severity="error",
        tensors=entry.names,
        made_at=entry.store.place,
        changed_at=entry.store.place if kind == "reused-buffer" else None,
        used_at=at.statement.place,
        spans=entry.spans,
        message=message,
        annotations=tuple(annotations),
        explanation=(*explanation, *remarks, *_masking(entry)),
    )
    return Reused(
        finding,
        tuple(entry.bindings),
        (entry.now, entry.before, entry.trace.start),
        tuple(entry.stores),
        entry.births,
        entry.uses,
        tuple(entry.operations),
        at,
        earlier,
        idle_detaches=idle,
        is_loss_term=entry.is_loss_term,
        collects_terms=entry.collects_terms,
        is_target=entry.is_target,
    )

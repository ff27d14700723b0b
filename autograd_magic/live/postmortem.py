"""Say what a cell's graph error was about, from the state that it left. Nothing is run again."""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from typing import Any

from autograd_magic.diagnose import wording
from autograd_magic.live.bindings import MOST_STORES, IsHidden, LiveBinding
from autograd_magic.live.clock import CellClock
from autograd_magic.live.kernel_state import KernelState
from autograd_magic.live.old_graph import OldGraph, Suspect, find_old_graph
from autograd_magic.live.passes import PassLog, executed
from autograd_magic.live.writes import only_write
from autograd_magic.live_records import Note
from autograd_magic.program import syntax
from autograd_magic.program.program import Program
from autograd_magic.schema import Annotation
from autograd_magic.torch_api import graph
from autograd_magic.torch_api.graph import GraphError, Node
from autograd_magic.torch_api.passes import failed_call
from autograd_magic.torch_api.references import is_outdated_view

_MOST_INSPECTED = 5000  # asking a freed node takes a C++ exception
_CHANGED = "changed in place before backward had used the old value"
_UNNAMED = {
    GraphError.SECOND_BACKWARD: "This backward pass ran into a graph that an earlier one has freed",
    GraphError.MODIFIED: "A tensor that backward needs was changed in place after the forward pass",
    GraphError.VIEW_MODIFIED: "A tensor was changed in place while a view that shares its memory is in use",
}


def is_graph_error(error: BaseException) -> bool:
    return graph.graph_error(error) is not None


def examine(
    error: BaseException,
    program: Program,
    namespace: Mapping[str, Any],
    is_hidden: IsHidden,
    clock: CellClock,
    log: PassLog,
    watched_since: int,
) -> Note | None:
    """The note on a graph error, if it is one. It names a tensor only where the evidence points at one."""
    kind = graph.graph_error(error)
    if kind is None:
        return None
    with graph.unobserved():
        kernel = KernelState(error, program, namespace, is_hidden)
        call = failed_call(error)
        note = None
        if kind is GraphError.VIEW_MODIFIED and call is None:
            note = _about_view(kernel, error)
        elif call and log.recent and log.recent[-1].run == log.run:
            found = executed(call)
            freed = kind is GraphError.SECOND_BACKWARD
            broken = _broken(found.nodes, freed=freed)
            if old := find_old_graph(kernel, found, broken, log, watched_since, freed=freed):
                note = _about_old_graph(kernel, old, clock, log, freed=freed)
            elif not freed:
                note = _about_write(kernel, broken, found.nodes)
    return note or Note("error", (), _UNNAMED[kind], tuple(_at_failure(kernel, "fails here")))


def _broken(nodes: Sequence[Node], *, freed: bool) -> list[Node]:
    """The nodes whose saved tensors are gone, or changed, oldest first.

    The failed pass has freed its own newest nodes too, so the oldest tell the most.
    """
    oldest = sorted(nodes, key=graph.birth)
    half = _MOST_INSPECTED // 2
    inspected = oldest if len(oldest) <= _MOST_INSPECTED else [*oldest[:half], *oldest[-half:]]
    states = ((node, graph.saved(node, check_versions=not freed)) for node in inspected)
    if freed:
        return [node for node, state in states if state.freed or state.hidden]
    return [node for node, state in states if state.modified is not None]


def _at_failure(kernel: KernelState, label: str) -> list[Annotation]:
    return [Annotation(call.place, label) for call in kernel.calls[-1:]]


def _subject(bindings: Sequence[LiveBinding], singular: str, plural: str) -> tuple[tuple[str, ...], str]:
    """The tensors' names, and the start of a sentence about them, with the verb that fits."""
    records = [binding.record for binding in bindings]
    names = wording.tensor_names(records)
    subject, is_plural = wording.subject(records, names)
    return names, f"{subject} {plural if is_plural else singular}"


def _about_old_graph(
    kernel: KernelState, old: OldGraph, clock: CellClock, log: PassLog, *, freed: bool
) -> Note | None:
    if not old.suspects:
        return _about_earlier_root(kernel, old) if old.within_iteration else None
    bindings = [suspect.binding for suspect in old.suspects]
    earlier, at = old.earlier, log.recent[-1]
    if old.within_iteration:
        names, subject = _subject(bindings, "has", "have")
        message = f"{subject} one graph, and two backward passes need it"
    elif any(suspect.replaced for suspect in old.suspects):
        names, subject = _subject(bindings, "carries", "carry")
        source = "one iteration into the next" if earlier and earlier.run == at.run else "an earlier run"
        message = f"{subject} the graph of {source}"
    else:
        names, subject = _subject(bindings, "still has", "still have")
        fate = "an earlier backward pass has freed" if freed else "is older than a change to what it saved"
        message = f"{subject} a graph that {fate}"

    by_store = {suspect.store: suspect for suspect in old.suspects}
    annotations = [Annotation(s.place, _made(suspect, kernel, clock)) for s, suspect in by_store.items() if s]
    annotations = annotations[:MOST_STORES]
    if not annotations and (cell := clock.cell_of(old.suspects[0].birth)) and cell.cell:
        message += f" (made in {cell.title})"
    first = kernel.innermost(earlier.site) if earlier and freed else None
    if first and kernel.calls and first is not kernel.calls[-1]:
        annotations.append(Annotation(first.place, "frees that graph"))
    annotations += _at_failure(kernel, "needs that graph again" if freed else "runs into that graph")
    return Note("error", names, message, tuple(annotations))


def _about_earlier_root(kernel: KernelState, old: OldGraph) -> Note | None:
    """Name the tensor by the earlier pass's line, if its function has returned and no variable holds it."""
    first = kernel.innermost(old.earlier.site) if old.earlier else None
    calls = first.calls_to("backward", "grad") if first else []
    if first is None or len(calls) != 1 or old.depth is None:
        return None
    is_method = syntax.called_name(calls[0]) == "backward" and not calls[0].args
    root = syntax.receiver(calls[0]) if is_method else next(iter(calls[0].args), None)
    methods = 0
    while isinstance(root, ast.Call) and not root.args:  # `loss.mean()`
        root, methods = syntax.receiver(root), methods + 1
    if root is None or not syntax.is_dotted_name(root) or old.depth != methods:
        return None
    name = ast.unparse(root)
    lines = (Annotation(first.place, "frees that graph"), *_at_failure(kernel, "needs that graph again"))
    return Note("error", (name,), f"`{name}` has one graph, and two backward passes need it", lines)


def _made(suspect: Suspect, kernel: KernelState, clock: CellClock) -> str:
    """The label of its store. That may be in a function, which another cell called."""
    assert suspect.store
    verb = "written" if type(suspect.binding.node).__name__ == "CopySlices" else "made"
    cell = clock.cell_of(suspect.birth)
    obvious = None, suspect.store.source.origin.cell, kernel.program.cell.origin.cell
    is_elsewhere = cell and cell.cell not in obvious
    return f"{verb} here, when {cell.title} ran" if cell and is_elsewhere else f"{verb} here"


def _about_write(kernel: KernelState, broken: Sequence[Node], nodes: Sequence[Node]) -> Note | None:
    # The engine takes the newest node first, so that is the one that raised.
    changed = graph.saved(broken[-1]).modified if broken else None
    if changed is None:
        return None
    storage = graph.storage_id(changed)
    sharing = (binding for binding in kernel.bindings if graph.storage_id(binding.tensor) == storage)
    # Some other slice of the same memory may be neither what was saved nor what was written.
    bindings = [b for b in sharing if not graph.is_view(b.tensor) or b.tensor.is_set_to(changed)][:1]
    if not bindings:
        write = only_write(kernel, broken[-1], changed, nodes)
        if write is None:
            return None
        lines = (
            Annotation(write.line.place, "changes it in place"),
            *_at_failure(kernel, "needs the old value"),
        )
        advice = "No variable holds it now, but this is the only such write in your code."
        return Note("error", (write.name,), f"`{write.name}` was {_CHANGED}", lines, advice)
    names, subject = _subject(bindings, "was", "were")
    message = f"{subject} {_CHANGED}"
    store = kernel.stores.of(bindings[0]) if bindings[0].node else None
    stored = [Annotation(store.place, "stored here")] if store else []
    return Note("error", names, message, (*stored, *_at_failure(kernel, "needs the old value")))


def _about_view(kernel: KernelState, error: BaseException) -> Note | None:
    if not kernel.calls:
        return None
    if not graph.writes_to_view(error):
        return _about_outdated_view(kernel)
    statement = kernel.calls[-1]
    bindings = [
        binding
        for binding in kernel.bindings
        if binding.scope is statement.function and binding.keys[-1] in statement.stored_keys
    ]
    if len(bindings) != 1:
        return None
    names, subject = _subject(bindings, "is", "are")
    message = f"{subject} written in place, through a view that autograd cannot follow"
    return Note("error", names, message, tuple(_at_failure(kernel, "changes it in place")))


def _about_outdated_view(kernel: KernelState) -> Note | None:
    statement = kernel.calls[-1]
    read = (b for b in kernel.bindings if b.scope is statement.function and b.keys[-1] in statement.read_keys)
    bindings = [b for b in read if is_outdated_view(b.tensor)]
    if not bindings:
        return None
    names, subject = _subject(bindings, "is a view", "are views")
    message = f"{subject} of a tensor that has since been changed in place"
    return Note("error", names, message, tuple(_at_failure(kernel, "uses the view")))

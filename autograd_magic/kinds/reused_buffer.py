"""reused-buffer: a long-lived tensor is written in place, so it chains iterations.

A write in place adds to the tensor's history; it does not replace it, even if every element is overwritten.

    self.table[day] = score    # the table was allocated once, before the loop
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Set

from autograd_magic.diagnose import old_graph, origins
from autograd_magic.diagnose.cause import Reused
from autograd_magic.diagnose.frontier import Entry
from autograd_magic.kinds import carried_state
from autograd_magic.kinds.kind import Candidates, KindOfFault
from autograd_magic.program import syntax
from autograd_magic.program.source import Statement
from autograd_magic.repair.remedies import detach, detach_at_store, reallocate, refusals
from autograd_magic.trace.records import Trace


def applies(entry: Entry) -> bool:
    """Is it the same tensor from one iteration to the next, with a new graph each time?"""
    same = [(binding, entry.now.by_name.get(binding.name)) for binding in entry.bindings]
    persists = any(now and now.identity == binding.identity and now.version > 0 for binding, now in same)
    is_sliced = any(operation.name == "CopySlices" for operation in entry.operations)
    stores = (store for binding in entry.bindings[:1] for store in origins.all_stores(binding, entry.trace))
    is_written = any(_writes_in_place(store) for store in stores if store in entry.trace.executed)
    return (
        persists
        and (is_sliced or is_written or _writes_in_place(entry.store))
        and carried_state.applies(entry)
    )


def _writes_in_place(statement: Statement) -> bool:
    """Does it write into a buffer? `total += x` does not: to its user that is a running value."""
    is_running = (
        isinstance(statement.node, ast.AugAssign)
        and syntax.without_indices(statement.node.target) is statement.node.target
    )
    return statement.writes_in_place and not is_running


def describe(entry: Entry) -> Reused:
    step = "run" if "runs" in entry.spans else "iteration"
    message = (
        f"{old_graph.subject(entry, 'is', 'are')} written in place, which "
        f"chains each {step} to the one before"
    )
    why = "A write adds to a tensor's history, even if it overwrites every element."
    return old_graph.cause(entry, "reused-buffer", message, "written here", [why])


def remedies(cause: Reused, trace: Trace, trained: Set[str]) -> Iterator[Candidates]:
    yield refusals.frozen_update(cause, trace)
    yield detach_at_store.for_later_iterations(cause, trace)
    if origins.is_only_added_to(cause, trace):
        yield reallocate.reset(cause, trace)
    cuts = detach.between_updates(cause, trace)
    yield (edit for cut in cuts for edit in (reallocate.fresh_buffer(cause, trace, cut), cut) if edit)
    yield reallocate.reset(cause, trace)
    yield detach_at_store.as_constant(cause, trace, "no gradient should flow through it at all")


KIND = KindOfFault(
    "reused-buffer", remedies, "Allocate {} anew, or detach it, before the first write of each update."
)

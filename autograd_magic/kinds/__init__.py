"""The kinds of fault. Each has one file: its rule, its words, its remedies in order, and how it is drawn."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

from autograd_magic.diagnose import frontier, learning, saved_gradients
from autograd_magic.diagnose.cause import Cause
from autograd_magic.diagnose.frontier import Entry
from autograd_magic.diagnose.graph import GraphBuilder
from autograd_magic.diagnose.ignores import is_ignored
from autograd_magic.kinds import (
    carried_state,
    computed_once,
    cut_graph,
    graph_leak,
    modified_in_place,
    not_detached,
    not_updated,
    reused_buffer,
    shared_graph,
)
from autograd_magic.kinds.kind import KindOfFault
from autograd_magic.program.source import Statement
from autograd_magic.trace.records import BackwardFault, Trace, ViewFault
from autograd_magic.trace.unrun import unreached

_FILES = (
    carried_state,
    computed_once,
    cut_graph,
    graph_leak,
    modified_in_place,
    not_detached,
    not_updated,
    reused_buffer,
    shared_graph,
)
KINDS: dict[str, KindOfFault[Any]] = {file.KIND.name: file.KIND for file in _FILES}

# For a pass that enters an old graph, the first that applies names the cause.
_RULES: list[tuple[Callable[[Entry], bool], Callable[[Entry], Cause]]] = [
    (computed_once.is_autocast_copy, computed_once.describe_autocast_copy),
    (shared_graph.applies, shared_graph.describe),
    (reused_buffer.applies, reused_buffer.describe),
    (carried_state.applies, carried_state.describe),
    (shared_graph.is_looped_over, shared_graph.describe),
    (lambda entry: True, computed_once.describe),
]


def kind_of(cause: Cause) -> KindOfFault[Any]:
    return KINDS[cause.finding.kind]


def draw(picture: GraphBuilder, index: int, cause: Cause) -> None:
    if own := kind_of(cause).draw:
        own(picture, index, cause)


def diagnose(trace: Trace) -> list[Cause]:
    """The causes of graph errors and leaks, the most important first."""
    return [
        dataclasses.replace(cause, trace=trace)
        for cause in all_causes(trace)
        if not is_ignored(cause.finding)
    ]


def diagnose_learning(trace: Trace) -> list[Cause]:
    """The causes of what does not learn, in a trace with no graph error.

    A cut also leaves gradients unused, and a missing step starves, so only one of the two is told.
    """
    unused = not_updated.find(trace)
    causes = [cause for cause in unused if learning.ends_early(trace) or not_updated.lacks_step(cause)]
    found = causes or cut_graph.find(trace) or unused
    return [dataclasses.replace(cause, trace=trace) for cause in found if not is_ignored(cause.finding)]


def notes_on_learning(trace: Trace) -> list[str]:
    return (
        []
        if trace.fault or learning.ends_early(trace)
        else [*cut_graph.notes(trace), *not_updated.notes(trace)]
    )


def all_causes(trace: Trace) -> list[Cause]:
    """The same as `diagnose`, with those that the user has silenced."""
    if not trace.fault:
        leaks = graph_leak.find(trace)
        is_explained = any(leak.finding.used_at for leak in leaks)  # NumPy refused what a leak had stored
        return [*([] if is_explained else not_detached.find(trace)), *leaks]
    # Leaks are left out: a faulty graph grows as a matter of course, and so does what holds a piece of it.
    return [cause for cause in _errors(trace) if not follows_from_shortcut(cause, trace)]


def _errors(trace: Trace) -> list[Cause]:
    if isinstance(trace.fault, ViewFault):
        return [modified_in_place.from_forward(trace, trace.fault)]
    if not isinstance(trace.fault, BackwardFault):
        return []
    entries = frontier.find_entries(trace, trace.fault)
    if not entries or (entries[0].is_within_iteration and trace.fault.raised != "second-backward"):
        cause = saved_gradients.retold(modified_in_place.from_backward(trace, trace.fault), trace)
        shared = tuple(map(shared_graph.describe, frontier.merged(entries)))
        return [dataclasses.replace(cause, shared=shared)]
    by_rule: dict[Callable[[Entry], Cause], list[Entry]] = {}
    for entry in entries:
        describe = next(describe for applies, describe in _RULES if applies(entry))
        by_rule.setdefault(describe, []).append(entry)
    return [describe(entry) for describe, own in by_rule.items() for entry in frontier.merged(own)]


def follows_from_shortcut(cause: Cause, trace: Trace) -> bool:
    """Did a loop stop short of a line that resets this very tensor, between the passes or in a warm-up?"""
    if cause.at is None:
        return False
    keys = {key for binding in cause.bindings for key in binding.keys[-1:]}
    since = cause.earlier.index if cause.earlier else cause.at.index
    before = [shortcut for shortcut in trace.shortcuts if shortcut.passes <= cause.at.index]
    between = [shortcut for shortcut in before if shortcut.passes > since or shortcut.updates is None]
    unrun = unreached(trace, between) if between else ()
    passed = (line for shortcut in before if shortcut.passes > since for line in shortcut.passed)
    return any(keys & line.stored_keys for line in passed) or any(
        keys & s.stored_keys or (keys & s.read_keys and s in trace.unrun) or _calls_store(s, keys, trace)
        for s in unrun
    )


def _calls_store(statement: Statement, keys: set[str], trace: Trace) -> bool:
    functions = (f for name in statement.read_keys for f in trace.program.functions_named(name))
    return any(keys & inner.stored_keys for function in functions for inner in function.inner)

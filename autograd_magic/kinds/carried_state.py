"""carried-state: a value made in one iteration or run feeds the next with its graph attached.

The next backward pass then runs on into a graph that is freed, or whose weights have changed.

    for window in windows:
        out, state = rnn(window, state)    # still attached to the previous window
        loss_of(out).backward()
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Set
from dataclasses import replace

from autograd_magic.diagnose import old_graph, origins, routes, wording
from autograd_magic.diagnose.cause import Reused
from autograd_magic.diagnose.frontier import Entry, consumers_in
from autograd_magic.diagnose.reach import above
from autograd_magic.kinds.kind import Candidates, KindOfFault
from autograd_magic.repair.remedies import (
    detach,
    detach_at_store,
    helpers,
    reallocate,
    refusals,
    retain,
    sequences,
)
from autograd_magic.repair.remedies.candidate import constant
from autograd_magic.trace.operations import is_layer
from autograd_magic.trace.records import Trace

_UNTRAINED = "it is only a scale, a baseline or a first guess, and should not be trained at all"
_CUT_BY_USER = "your code detaches this state, so its values are probably meant to carry over instead"
_SHUFFLED = "the batches are shuffled, so the state should probably start afresh for each of them instead"


def applies(entry: Entry) -> bool:
    """Is the value made anew as training goes on?"""
    if any(_holds_another_graph(entry, binding.name, binding.node) for binding in entry.bindings):
        return True
    if origins.fills_cache(entry.store):
        return False
    if entry.is_older_than_check:
        # With two passes to compare, an unchanged holder has shown that it is not made anew between them.
        return (
            bool(entry.bindings)
            and entry.earlier is None
            and origins.can_run(entry.store, entry.trace, entry.reachable)
        )
    since = entry.earlier.clock if entry.earlier else 0
    if any(operation.birth >= since for operation in entry.operations):
        return True
    made_again = {op.made.calls for op in entry.at.operations or () if op.made and op.birth >= since}
    made_again |= {
        moment.calls for birth, moment in entry.trace.births.items() if since <= birth < entry.at.clock
    }
    return any(moment.calls in made_again for moment in entry.births)


def _holds_another_graph(entry: Entry, name: str, node: int | None) -> bool:
    now = entry.now.by_name.get(name)
    return now is not None and now.node != node


def describe(entry: Entry) -> Reused:
    carries = old_graph.subject(entry, "carries", "carry")
    if entry.earlier is None:
        message = f"{carries} the graph of an earlier run into this one"
    else:
        first = wording.iteration(entry.earlier, beside=entry.at)
        second = wording.iteration(entry.at, beside=entry.earlier)
        message = f"{carries} {first}'s graph into {second if first != second else 'the next'}"
    why = "A result keeps its history until it is detached or made anew; parameters have none."
    if zeroing := origins.zeroing(entry.bindings, entry.trace):
        why = f"{zeroing.place} overwrites the values, but keeps their history."
    elif entry.collects_terms:
        why = "A sum or list of loss terms still holds those that have gone backward, until it is emptied."
    return old_graph.cause(entry, "carried-state", message, "made here", [why])


def remedies(cause: Reused, trace: Trace, trained: Set[str]) -> Iterator[Candidates]:
    # That the edit which is meant could not be written, or verified, does not make the other one right.
    doubts = {}
    if helpers.is_stored_by_a_cut(cause):
        doubts[reallocate.RESTART] = _CUT_BY_USER
    elif (
        cause.at
        and sequences.is_shuffled(cause.at, trace)
        and sequences.links_unrelated_batches(cause, trace)
    ):
        doubts[detach.CARRY] = _SHUFFLED
    for candidates in _remedies(cause, trace):
        yield (replace(candidate, doubt=doubts.get(candidate.intent, "")) for candidate in candidates)


def _remedies(cause: Reused, trace: Trace) -> Iterator[Candidates]:
    yield refusals.frozen_update(cause, trace)
    yield detach.as_new_leaf(cause, trace)
    if cause.collects_terms:
        # The terms of a past update have no place in the next one, so there is no choice to offer.
        yield reallocate.reset(cause, trace, intent="")
    elif sequences.links_unrelated_batches(cause, trace):
        yield reallocate.reset(cause, trace)
    elif _only_weighs_the_loss(cause) or sequences.is_running_statistic(cause, trace):
        yield detach_at_store.as_constant(cause, trace, _UNTRAINED)
    if not cause.collects_terms:  # a sum of such losses would count the early terms again and again
        yield retain.after_loop(cause, trace)
    # A line that only puts a tensor aside for next time is the natural place to cut.
    is_put_aside = all(
        store.calls_to("append") or isinstance(store.payload, ast.Name) for store in cause.stores
    )
    if is_put_aside and not helpers.has_spare_method(cause, trace):
        yield detach_at_store.for_later_iterations(cause, trace, detach.CARRY)
    yield detach.between_updates(cause, trace)
    yield detach_at_store.for_later_iterations(cause, trace, detach.CARRY)
    # A store with a bound is there to keep values from one update to the next.
    if not any(step.bounded for binding in cause.bindings for step in binding.path):
        yield reallocate.reset(cause, trace)
    yield detach_at_store.as_constant(cause, trace, _UNTRAINED)


def _only_weighs_the_loss(cause: Reused) -> bool:
    """Is it a running number that feeds no layer, and through which no term reaches a leaf of its own?"""
    at = cause.at
    if at is None or not cause.bindings or any(binding.shape for binding in cause.bindings):
        return False
    if any(is_layer(op.name) for op in above(set(cause.operations), consumers_in(at))):
        return False
    is_cut = routes.cut_by(constant(cause))
    kept = routes.terms_of(at, is_cut)
    terms = routes.terms_of(at).items()
    return all(routes.reached_by(term) == routes.reached_by(kept.get(key, ()), is_cut) for key, term in terms)


KIND = KindOfFault(
    "carried-state",
    remedies,
    "Detach {} once for each update, after `backward()` and before its next use, or reset it there.",
)

"""Tell, from a run, whether a recurrent state belongs to one batch or is meant to go on into the next."""

from __future__ import annotations

import ast

from autograd_magic.diagnose.cause import Reused
from autograd_magic.diagnose.frontier import beneath, consumers_in
from autograd_magic.diagnose.reach import reach
from autograd_magic.program import syntax
from autograd_magic.repair.remedies import helpers
from autograd_magic.repair.remedies.assignables import assignables_of
from autograd_magic.trace.operations import is_layer, is_view
from autograd_magic.trace.records import Pass, Trace

_SHUFFLES = frozenset({"shuffle", "permutation", "randperm"})
_PICKS = frozenset({"choice", "choices", "randint", "randrange", "sample"})  # of `random` and `np.random`


def links_unrelated_batches(cause: Reused, trace: Trace) -> bool:
    """Is it the state of a sequence, in a loop whose batches do not continue one another?"""
    at = cause.at
    if at is None or not at.moment.turns or not _is_sequence_state(cause, at):
        return False
    if helpers.has_spare_cut(assignables_of(cause), cause, trace):
        return False
    return (
        at.moment.turns[-1].loop in trace.flow.shuffled
        or _draws_its_batches(cause, at, trace)
        or _lengths_differ(cause, at)
    )


def _is_sequence_state(cause: Reused, at: Pass) -> bool:
    """It comes of a layer, and either goes into one or is renewed step by step within an iteration."""
    if any(store.calls_to("append") for store in cause.stores):
        return False
    consumers = consumers_in(at)
    # A recurrent layer takes its state apart, and a cell of your own joins it to the input.
    readers = reach(
        (user for op in cause.operations for user in consumers.get(op, ())),
        lambda op: consumers.get(op, ()) if is_view(op.name) or op.name.startswith("Cat") else (),
    )
    feeds_layer = any(is_layer(reader.name) for reader in readers)
    has_steps = any(len(birth.turns) > len(at.moment.turns) for birth in cause.births)
    is_batched = all(binding.shape for binding in cause.bindings)
    return (feeds_layer or (has_steps and is_batched)) and any(
        is_layer(op.name) for op in beneath(cause.operations)
    )


def _draws_its_batches(cause: Reused, at: Pass, trace: Trace) -> bool:
    """A draw that follows the model's first step may be an action or a token, and does not count."""
    loop = at.moment.turns[-1].loop
    for node, statement in trace.flow.statements.items():  # in the order in which each first ran
        if statement in cause.stores:
            break
        name = syntax.called_name(node)
        if not isinstance(node, ast.Call) or name not in _SHUFFLES | _PICKS:
            continue
        moments = [value.moment for value in trace.flow.of(node)]
        is_per_batch = any(
            loop in (*moment.calls, *(turn.loop for turn in moment.turns)) for moment in moments
        )
        if name in _SHUFFLES or (is_per_batch and "random" in syntax.keys_of(node.func)):
            return True
    return False


def _lengths_differ(cause: Reused, at: Pass) -> bool:
    """A stream is cut into windows of one size; sentences and episodes each have their own."""
    then, now = cause.earlier and cause.earlier.scan, at.scan
    keys = {key for store in cause.stores for key in store.stored_keys}
    loop = at.moment.turns[-1].loop
    if not then or not now or any(keys & line.stored_keys and line.is_blank_store for line in loop.inner):
        return False  # the loop itself says where a sequence ends
    read = {key for use in cause.uses[:1] for call in use.calls for key in call.read_keys}
    data = (item for item in now.bindings if item.node is None and not item.leaf and item.keys[-1] in read)
    return any(item.shape != then.by_name.get(item.name, item).shape for item in data)

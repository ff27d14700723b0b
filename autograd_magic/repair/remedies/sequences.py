"""Tell, from a run, whether a recurrent state belongs to one batch or is meant to go on into the next."""

from __future__ import annotations

import ast

from autograd_magic.diagnose import origins
from autograd_magic.diagnose.cause import Reused
from autograd_magic.diagnose.frontier import beneath, consumers_in
from autograd_magic.diagnose.reach import reach
from autograd_magic.program import syntax
from autograd_magic.program.source import Statement
from autograd_magic.repair.remedies import helpers, positions
from autograd_magic.repair.remedies.assignables import Assignable, assignables_of
from autograd_magic.repair.remedies.reallocate import first_value
from autograd_magic.trace.operations import is_layer, is_view
from autograd_magic.trace.records import Pass, Trace

_SHUFFLES = frozenset({"shuffle", "permutation", "randperm"})
_PICKS = frozenset({"choice", "choices", "randint", "randrange", "sample"})  # of `random` and `np.random`


def links_unrelated_batches(cause: Reused, trace: Trace) -> bool:
    """Is it the state of a sequence, in a loop whose batches do not continue one another?"""
    at = cause.at
    if at is None or not at.moment.turns or not _is_sequence_state(cause, at):
        return False
    assignables = assignables_of(cause)
    if not assignables or cause.idle_detaches or helpers.has_spare_cut(assignables, cause, trace):
        return False
    if helpers.is_stored_by_a_cut(cause):
        return False
    resets = helpers.resetting_methods(assignables, cause, trace)
    first = first_value(assignables[0], cause, trace)
    called = (syntax.called_name(call) or "" for call in (first.calls if first else ()))
    has_maker = any(map(trace.program.functions_named, called))
    # A recurrent layer gives its outputs and its state; a lone value may be a warm start.
    is_of_sequence = bool(resets) or has_maker or any(map(_unpacks, cause.stores))
    return (
        is_shuffled(at, trace)
        or _draws_its_batches(cause, at, trace)
        or _lengths_differ(cause, at)
        or (is_of_sequence and _reads_the_same_data(cause, at, trace))
        or (
            _is_only_set_at_birth(assignables[0], cause, trace) and (bool(resets) or len(at.moment.turns) > 1)
        )
    )


def is_shuffled(at: Pass, trace: Trace) -> bool:
    """Do its batches come from a loader that shuffles? Also by way of `bar = tqdm(loader)` or `next(it)`."""
    if not at.moment.turns:
        return False
    loop, shuffled = at.moment.turns[-1].loop, trace.flow.shuffled
    wrappers = {
        key
        for line in shuffled
        if line.calls_to("iter", "enumerate", "tqdm", "cycle")
        for key in line.stored_keys
    }
    fetching = [loop, *(line for line in loop.inner if line.calls_to("next"))]
    return any(line in shuffled or wrappers & line.read_keys for line in fetching)


def _unpacks(store: Statement) -> bool:
    return isinstance(store.node, ast.Assign) and isinstance(store.node.targets[0], ast.Tuple)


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


def _reads_the_same_data(cause: Reused, at: Pass, trace: Trace) -> bool:
    """Is the model given the same in each iteration, but for the state? Then each one starts over."""
    if not cause.uses:
        return False
    line, loop = positions.frames_by_nearness(cause.uses[0], at)[0], at.moment.turns[-1].loop
    flow = trace.flow

    def brings_data(own: Statement) -> bool:
        """From anything but a tensor that it is given, as `next(batches)` and `torch.randn(3)` do."""
        plain = (call for call in own.calls if not flow.requires_grad(call))
        return not own.is_loop and any(
            not flow.is_tensor(syntax.receiver(call) or call.func) for call in plain
        )

    def is_fixed(key: str, needing: frozenset[str]) -> bool:
        stores = (own for own in (loop, *loop.inner) if key in own.stored_keys)
        return key not in needing and all(
            own is not loop
            and not brings_data(own)
            and all(is_fixed(read, needing | {key}) for read in own.read_keys)
            for own in stores
        )

    data = (node for node in line.expressions if flow.is_tensor(node) and not flow.requires_grad(node))
    return (
        loop in line.enclosing
        and any(syntax.key_of(node) not in line.stored_keys for node in data)
        and not brings_data(line)
        and all(is_fixed(key, line.stored_keys) for key in line.read_keys - line.stored_keys)
    )


def _is_only_set_at_birth(state: Assignable, cause: Reused, trace: Trace) -> bool:
    """Does only its owner's constructor start it? A stream's state is started again with each epoch."""
    stores = [store for store in origins.all_stores(state.members[0], trace) if store not in cause.stores]
    starts = [store for store in stores if state.key in store.stored_keys and store in trace.executed]
    moments = (value.moment for store in starts if store.value for value in trace.flow.of(store.value))
    return len(state.path) > 1 and all(
        any(call.function and call.function.name == "__init__" for call in moment.calls) for moment in moments
    )


def is_running_statistic(cause: Reused, trace: Trace) -> bool:
    """Is it a module's buffer that is blended with a new value once in each iteration, with no layer?"""
    stores = (store for binding in cause.bindings[:1] for store in origins.all_stores(binding, trace))
    depth = len(cause.at.moment.turns) if cause.at else 0
    return (
        any(store.calls_to("register_buffer") for store in stores)
        and all(len(store.stores) == 1 and store.stored_keys & store.read_keys for store in cause.stores)
        and all(len(birth.turns) <= depth for birth in cause.births)
        and not any(is_layer(op.name) and op.made in cause.births for op in beneath(cause.operations))
        and not any(store.calls_to("cat") for store in cause.stores)
    )

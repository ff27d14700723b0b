"""computed-once: a value derived from something trainable is made once and serves many updates.

Its graph is freed by the first backward pass, and its value never follows its source.

    self.gain = self.raw_gain.sqrt()    # in __init__, and used by every forward
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Set

from autograd_magic.diagnose import old_graph, origins, wording
from autograd_magic.diagnose.cause import Reused
from autograd_magic.diagnose.frontier import Entry, beneath, leaves_beneath
from autograd_magic.kinds.kind import Candidates, KindOfFault
from autograd_magic.program import syntax
from autograd_magic.repair.remedies import detach, detach_at_store, reallocate, recompute
from autograd_magic.trace.operations import is_layer
from autograd_magic.trace.records import Trace


def is_autocast_copy(entry: Entry) -> bool:
    """Is it one of the casts of weights that autocast keeps until its block ends, under no name?"""
    casts = (op.name.startswith("ToCopy") and op.leaves for op in entry.operations)
    return not entry.bindings and all(casts) and entry.fault.raised != "second-backward"


def describe_autocast_copy(entry: Entry) -> Reused:
    names = wording.leaves(entry.sources)
    why = (
        "Within one `autocast` block each weight is cast once, so the model goes on using its old values. "
        "Enter the block anew for each forward pass, and leave it before `backward()`."
    )
    message = f"autocast's copy of {names} is made once, and used in every iteration"
    cause = old_graph.cause(entry, "computed-once", message, "cast here, once", [why])
    finding = dataclasses.replace(cause.finding, tensors=tuple(entry.sources[: wording.MOST_NAMES]))
    return dataclasses.replace(cause, finding=finding, advice="Move the `autocast` block inside the loop.")


def describe(entry: Entry) -> Reused:
    source = wording.leaves(entry.sources) or "a tensor that requires grad"
    is_in_loop = any(birth.turns for birth in entry.births)
    computed = f"{old_graph.subject(entry, 'is', 'are')} computed once from {source}"
    why = "A result keeps its first value and its first graph; it does not follow its source."
    if any(map(syntax.makes_leaf, entry.store.calls)):
        why = f"{entry.store.place} makes a leaf, but stores a result of it, which gets no `.grad`."
    message = f"{computed}, and used {_how_often(entry, is_in_loop=is_in_loop)}"
    return old_graph.cause(
        entry, "computed-once", message, "made here" if is_in_loop else "made here, once", [why]
    )


def _how_often(entry: Entry, *, is_in_loop: bool) -> str:
    earlier, at = entry.earlier, entry.at
    if entry.spans[:1] == ("runs",):
        return "in every run of this cell"
    if earlier is None:
        return "again by this cell"
    if earlier.same_iteration(at):
        return "by two backward passes"
    # One that a loop makes, or that the first iterations did not all need, serves only some.
    is_every = not is_in_loop and (earlier.iteration, at.iteration) == (1, 2)
    return "in every iteration" if is_every else "in more than one iteration"


def remedies(cause: Reused, trace: Trace, trained: Set[str]) -> Iterator[Candidates]:
    source_is_trained = any(leaf.name in trained for leaf in leaves_beneath(cause.operations))
    yield reallocate.leaf_last(cause, trace)
    if not source_is_trained:
        yield detach.as_new_leaf(cause, trace)
        yield detach_at_store.as_constant(cause, trace, intent="")
    # A model's earlier output is a target; a function of the weights alone is part of the model.
    is_output = any(is_layer(operation.name) for operation in beneath(cause.operations))
    in_constructor = cause.stores[0].function is not None and cause.stores[0].function.name == "__init__"
    is_per_batch = any(moment.turns for moment in cause.births)
    if source_is_trained and (cause.is_target or ((is_per_batch or is_output) and not in_constructor)):
        yield detach_at_store.as_constant(cause, trace)
    # A target that followed the parameters would be compared with itself, so that is no choice to offer.
    yield recompute.at_use(cause, trace, "" if cause.is_target else recompute.LIVE)
    if origins.can_be_emptied(cause, trace):
        yield reallocate.reset(cause, trace, recompute.LIVE)
    if source_is_trained:
        yield detach_at_store.as_constant(cause, trace)
    yield detach.at_one_use(cause, trace, first=False)


KIND = KindOfFault(
    "computed-once",
    remedies,
    "Compute {} again for each update if its source should learn; detach it if it is a constant.",
    goes_first=True,
    asks_what_is_trained=True,
)

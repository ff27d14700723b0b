"""computed-once: a value derived from something trainable is made once and serves many updates.

Its graph is freed by the first backward pass, and its value never follows its source.

    self.gain = self.raw_gain.sqrt()    # in __init__, and used by every forward
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Set

from autograd_magic.diagnose import old_graph, origins, wording
from autograd_magic.diagnose.cause import Cause
from autograd_magic.diagnose.frontier import Entry, beneath, leaves_beneath
from autograd_magic.kinds.kind import Candidates, KindOfFault
from autograd_magic.program import syntax
from autograd_magic.repair.remedies import detach, reallocate, recompute, stored
from autograd_magic.trace.operations import is_layer
from autograd_magic.trace.records import Trace


def is_autocast_copy(entry: Entry) -> bool:
    """Autocast keeps its casts of the weights until its block ends. No variable holds them."""
    casts = (op.name.startswith("ToCopy") and op.leaves for op in entry.operations)
    return not entry.held and all(casts) and entry.fault.raised != "second-backward"


def describe_autocast_copy(entry: Entry) -> Cause:
    names = wording.leaves(entry.sources)
    why = (
        "Within one `autocast` block each weight is cast once, so the model goes on using its old values. "
        "Enter the block anew for each forward pass, and leave it before `backward()`."
    )
    message = f"autocast's copy of {names} is made once, and used in every iteration"
    cause = old_graph.cause(entry, "computed-once", message, "cast here, once", [why])
    finding = dataclasses.replace(cause.finding, tensors=tuple(entry.sources[: wording.MOST_NAMES]))
    return dataclasses.replace(cause, finding=finding, advice="Move the `autocast` block inside the loop.")


def describe(entry: Entry) -> Cause:
    source = wording.leaves(entry.sources) or "a tensor that requires grad"
    served = "every run of this cell" if entry.spans[:1] == ("runs",) else "every iteration"
    message = f"{old_graph.subject(entry, 'is', 'are')} computed once from {source}, and used in {served}"
    explanation = [
        "A derived tensor is a result, not a formula: it keeps its first value and its first graph when its "
        "source changes. If the source should learn, compute it again for each update; if it is meant as a "
        "constant, detach it."
    ]
    if any(map(syntax.makes_leaf, entry.store.calls)):
        explanation = [
            "This line makes a leaf and then computes with it. What it stores is the result, which has a "
            "graph and is no leaf: it gets no `.grad`, and no optimizer can train it."
        ]
    if entry.fault.raised == "second-backward":
        explanation.append(old_graph.second_time(entry))
    return old_graph.cause(entry, "computed-once", message, "made here, once", explanation)


def remedies(cause: Cause, trace: Trace, trained: Set[str]) -> Iterator[Candidates]:
    source_is_trained = any(leaf.name in trained for leaf in leaves_beneath(cause.operations))
    yield reallocate.leaf_last(cause, trace)
    if not source_is_trained:
        yield detach.as_new_leaf(cause, trace)
        yield stored.as_constant(cause, trace, intent="")
    # A model's earlier output is a target; a function of the weights alone is part of the model.
    is_output = any(is_layer(operation.name) for operation in beneath(cause.operations))
    in_constructor = cause.stores[0].function is not None and cause.stores[0].function.name == "__init__"
    is_per_batch = any(moment.turns for moment in cause.births)
    if source_is_trained and (cause.is_target or ((is_per_batch or is_output) and not in_constructor)):
        yield stored.as_constant(cause, trace)
    # A target that followed the parameters would be compared with itself, so that is no choice to offer.
    yield recompute.at_use(cause, trace, "" if cause.is_target else recompute.LIVE)
    if origins.can_be_emptied(cause, trace):
        yield reallocate.reset(cause, trace, recompute.LIVE)
    if source_is_trained:
        yield stored.as_constant(cause, trace)
    yield detach.at_one_use(cause, trace, first=False)


KIND = KindOfFault(
    "computed-once",
    remedies,
    "Compute {} again for each update if its source should learn; detach it if it is a constant.",
    goes_first=True,
    asks_what_is_trained=True,
)

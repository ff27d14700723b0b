"""shared-graph: two backward passes in one iteration need one forward graph.

The first frees it.

    fake = generator(noise)
    critic_loss(fake).backward()
    generator_loss(fake).backward()
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Set
from typing import Any

from autograd_magic.diagnose import old_graph
from autograd_magic.diagnose.cause import Reused
from autograd_magic.diagnose.frontier import Entry, beneath, roots_of
from autograd_magic.diagnose.updates import may_update
from autograd_magic.kinds.kind import Candidates, KindOfFault
from autograd_magic.repair.remedies import detach, detach_at_store, retain
from autograd_magic.repair.remedies.candidate import constant
from autograd_magic.trace.records import Trace

_TRAINED_TARGET = "the losses should also train the model through their target"


def applies(entry: Entry) -> bool:
    """Was the graph made in the very iteration that walks it twice?"""
    return entry.is_within_iteration and entry.fault.raised == "second-backward"


def is_looped_over(entry: Entry) -> bool:
    """Is it a loop over the heads, outputs or inputs of one forward pass, with no update inside?"""
    earlier, at = entry.earlier, entry.at
    if earlier is None or earlier.moment.run != at.moment.run or earlier.updates != at.updates:
        return False
    if entry.fault.raised != "second-backward" or any(
        earlier.index < update.passes <= at.index for update in entry.trace.updates
    ):
        return False
    loops = [turn.loop for turn in at.moment.turns if not entry.births or turn not in entry.births[0].turns]
    if any(may_update(loop, entry.trace) for loop in loops):
        return False  # gradients are being accumulated, and the update is yet to come
    old = set(entry.operations)
    own = beneath(roots_of(at), through=lambda operation: operation not in old) - old
    following = (s for loop in loops[:1] for s in loop.block if s.index > loop.index)
    serves_one_update = bool(entry.births) and (
        entry.births[0].turns or any(may_update(s, entry.trace) for s in following)
    )
    return bool(serves_one_update) or not any(operation.leaves for operation in own)


def describe(entry: Entry) -> Reused:
    message = f"{old_graph.subject(entry, 'has', 'have')} one graph, and two backward passes need it"
    why = "Backward frees a graph as it goes."
    if entry.at.is_grad or (entry.earlier and entry.earlier.is_grad):
        why = "Backward frees a graph as it goes, and so does `torch.autograd.grad`."
    return old_graph.cause(entry, "shared-graph", message, "made here", [why])


def remedies(cause: Reused, trace: Trace, trained: Set[str]) -> Iterator[Candidates]:
    def for_all(**changes: Any) -> Candidates:
        cuts = detach_at_store.as_constant(cause, trace, "")
        return (dataclasses.replace(cut, **changes) for cut in cuts if cut.meaning == constant(cause))

    yield for_all(is_obvious=False)
    is_target = detach.is_only_a_target(cause, trace)
    if is_target:
        yield for_all(intent=detach_at_store.CONSTANT, cuts_target=True)
    yield detach.at_one_use(cause, trace, first=True)
    yield detach.at_one_use(cause, trace, first=False)
    sharing = (
        retain.merged(cause, trace),
        retain.after_loop(cause, trace, intent=""),
        retain.retained(cause, trained),
    )
    for ways in sharing:
        yield (dataclasses.replace(way, intent=_TRAINED_TARGET) if is_target else way for way in ways)


KIND = KindOfFault(
    "shared-graph",
    remedies,
    "Detach {} for the loss that should not train it, add the losses, or retain the first pass's graph.",
    asks_what_is_trained=True,
)

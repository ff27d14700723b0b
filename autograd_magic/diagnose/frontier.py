"""Where a backward pass crosses into a graph that is not its own, and which variables lead there.

A node made before one pass and used after it must have been held by some variable during that
pass. So the scan made at the earlier pass can name every way in.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from autograd_magic.diagnose import naming, origins, reach, wording
from autograd_magic.program import syntax
from autograd_magic.program.source import Statement
from autograd_magic.schema import Span
from autograd_magic.trace import paths
from autograd_magic.trace.operations import is_comparison, is_layer, is_linear, is_view
from autograd_magic.trace.records import BackwardFault, Binding, Leaf, Moment, Operation, Pass, Scan, Trace


@dataclass(eq=False)
class Entry:
    """Old graphs that enter the failing pass through one variable, or through one object's."""

    trace: Trace
    fault: BackwardFault
    earlier: Pass | None
    reachable: Collection[Statement]
    operations: list[Operation] = field(default_factory=list)
    consumers: list[Operation] = field(default_factory=list)
    bindings: list[Binding] = field(default_factory=list)
    stores: list[Statement] = field(default_factory=list)

    @property
    def at(self) -> Pass:
        return self.fault.at

    @property
    def before(self) -> Scan:
        return (self.earlier and self.earlier.scan) or self.trace.start

    @property
    def now(self) -> Scan:
        return self.at.scan or self.trace.start

    @property
    def store(self) -> Statement:
        return self.stores[0]

    @property
    def is_within_iteration(self) -> bool:
        made = self.births[0] if self.births else None
        return self.earlier is not None and self.earlier.shares_forward_pass(self.at, made)

    @property
    def is_older_than_check(self) -> bool:
        return all(operation.made is None for operation in self.operations)

    @cached_property
    def owners(self) -> tuple[str, ...]:
        """The objects whose private caches hold it; none if the user has a name for it."""
        found = tuple(dict.fromkeys(naming.public_part(binding, self.trace) for binding in self.bindings))
        return () if None in found else tuple(filter(None, found))

    @cached_property
    def names(self) -> tuple[str, ...]:
        if self.owners:
            return self.owners
        if self.bindings and self.store.calls_to(*syntax.ADDING_METHODS):  # positions in it come and go
            return wording.collection_names(self.bindings)
        if self.bindings:
            return wording.tensor_names(self.bindings)
        if self.is_older_than_check:
            return (f"a value derived from {next(iter(self.sources), 'a parameter')}",)
        return (origins.name_in(self.store),)

    @cached_property
    def sources(self) -> list[str]:
        """The named leaves beneath it."""
        return sorted({leaf.name for leaf in leaves_beneath(self.operations) if leaf.name})

    @property
    def births(self) -> tuple[Moment, ...]:
        """Where its operations were made, as far as the trace saw that."""
        in_order = sorted(self.operations, key=lambda operation: operation.birth)
        return tuple(dict.fromkeys(operation.made for operation in in_order if operation.made))

    @property
    def uses(self) -> tuple[Moment, ...]:
        """Where the failing pass's own code took it up, earliest first."""
        in_order = sorted(self.consumers, key=lambda operation: operation.birth)
        return tuple(dict.fromkeys(operation.made for operation in in_order if operation.made)) or (
            self.at.moment,
        )

    @property
    def spans(self) -> tuple[Span, ...]:
        spans: list[Span] = []
        if self.earlier:
            same_run = self.earlier.moment.run == self.at.moment.run
            spans += (
                ["runs"] if not same_run else [] if self.earlier.same_iteration(self.at) else ["iterations"]
            )
        if self.is_older_than_check:
            remade = origins.can_run(self.store, self.trace, self.reachable) and not origins.fills_cache(
                self.store
            )
            spans.append("runs" if remade else "cells")
        return tuple(dict.fromkeys(spans))

    @cached_property
    def is_loss_term(self) -> bool:
        """Is it a number that is added to the loss as it stands?"""

        def adds_or_scales(operation: Operation) -> bool:
            return is_linear(operation.name, len(operation.inputs) + len(operation.leaves))

        summed = beneath(roots_of(self.at), through=adds_or_scales)
        is_scalar = all(binding.shape in ((), (1,)) for binding in self.bindings)
        return is_scalar and not summed.isdisjoint(self.operations)

    @cached_property
    def collects_terms(self) -> bool:
        """Is it a sum or list of parts of the loss, rather than an input of the model?"""
        if self.is_loss_term:
            return True
        is_bounded = any(hop.bounded for binding in self.bindings for hop in binding.path)
        is_list = self.store.calls_to("append", "extend") and not is_bounded
        near_loss = beneath(roots_of(self.at), through=lambda operation: not is_layer(operation.name))
        return bool(is_list) and not near_loss.isdisjoint(self.operations)

    @cached_property
    def is_target(self) -> bool:
        """Is it compared with a newer value of the same parameters?"""
        own = leaves_beneath(self.operations)
        comparisons = [consumer for consumer in self.consumers if is_comparison(consumer.name)]
        return bool(own) and own <= leaves_beneath(comparisons, through=lambda op: op not in self.operations)


def roots_of(at: Pass) -> list[Operation]:
    return (at.operations or [])[: at.root_count]


def beneath(
    tops: Iterable[Operation], through: Callable[[Operation], bool] = lambda _: True
) -> set[Operation]:
    """The tops, and all that can be reached from them by way of operations that `through` accepts."""
    return set(reach.reach(tops, lambda operation: operation.inputs if through(operation) else ()))


def leaves_beneath(
    tops: Iterable[Operation], through: Callable[[Operation], bool] = lambda _: True
) -> set[Leaf]:
    return {leaf for operation in beneath(tops, through) if through(operation) for leaf in operation.leaves}


def is_recurrent(old: Collection[Operation], at: Pass) -> bool:
    """Do these old operations feed a layer whose weights also went into them?"""
    new = reach.above(old, consumers_in(at)) - beneath(old)
    layers = {operation for operation in new if is_layer(operation.name)}
    weights = leaves_beneath(layers, through=lambda op: op in layers or (op not in new and is_view(op.name)))
    return not weights.isdisjoint(leaves_beneath(old))


def find_entries(trace: Trace, fault: BackwardFault) -> list[Entry]:
    """The ways into an old graph. Empty where no other pass has had it, and it was merely written to."""
    at = fault.at
    offending = _offending(trace, fault)
    if not offending:
        return []
    previous = {operation.last_pass or _pass_after(operation, trace, at) for operation in offending} - {None}
    passes = sorted((p for p in previous if p), key=lambda p: (not p.same_iteration(at), p.index))
    earlier = passes[-1] if passes else None

    consumers = consumers_in(at)
    leading = reach.above(offending, consumers)
    scans = [scan for scan in (at.scan, earlier and earlier.scan, trace.start) if scan]
    for is_old in _boundaries(at, passes):
        frontier = [op for op in reach.frontier(roots_of(at), lambda op: op.inputs, is_old) if op in leading]
        if frontier and all(any(operation.birth in scan.by_node for scan in scans) for operation in frontier):
            break

    reachable = trace.program.reachable_functions(trace.entered)

    def entry_at(operation: Operation, users: list[Operation]) -> Entry:
        bindings = _best_names(operation, users or consumers[operation], scans, trace)
        store = origins.find_store(bindings[0], operation.made, trace, reachable) if bindings else None
        moments = [operation.made, *(user.made for user in users), at.moment]
        store = store or next(moment.calls[-1] for moment in moments if moment and moment.calls)
        return Entry(trace, fault, earlier, reachable, [operation], users, bindings, [store])

    entries = []
    for operation in sorted(frontier, key=lambda operation: operation.birth):
        entry = entry_at(operation, [consumer for consumer in consumers[operation] if not is_old(consumer)])
        inner = [entry_at(source, entry.consumers) for source in _cached_inputs(entry, scans)]
        entries += [dataclasses.replace(own, stores=[own.store, entry.store]) for own in inner] or [entry]
    return [entry for entry in entries if entry.bindings] or entries


def _cached_inputs(entry: Entry, scans: list[Scan]) -> list[Operation]:
    """The old graphs that an object was given, and from which it derived this cache. Those are the cause."""
    if not entry.bindings or not origins.fills_cache(entry.store):
        return []
    owner = paths.text_of(paths.variable_of(entry.bindings[0].path)[:-1])

    def is_given(operation: Operation) -> bool:
        bindings = (binding for scan in scans for binding in scan.by_node.get(operation.birth, ()))
        own = (b for b in bindings if paths.text_of(paths.variable_of(b.path)[:-1]) == owner)
        stores = (origins.find_store(b, operation.made, entry.trace, entry.reachable) for b in own)
        return any(store and not origins.fills_cache(store) for store in stores)

    below = beneath(entry.operations, through=lambda operation: not is_given(operation))
    return sorted(filter(is_given, below), key=lambda operation: operation.birth) if owner else []


def _offending(trace: Trace, fault: BackwardFault) -> set[Operation]:
    """The operations of the failing pass that are freed or out of date."""
    # A gradient that changes under a graph shows a missing copy, and not that the graph is too old.
    operations = [operation for operation in fault.at.operations or () if not operation.saved_gradient]
    parameters = {binding.storage for binding in (fault.at.scan or trace.start).bindings if binding.leaf}

    def is_outdated(operation: Operation) -> bool:
        if operation.modified_storage is None:
            return False
        if operation.last_pass or (operation.made is None and operation.write is None):
            return True
        return (
            operation.modified_storage in parameters and _pass_after(operation, trace, fault.at) is not None
        )

    found = {
        operation for operation in operations if operation.freed or operation.stale or is_outdated(operation)
    }
    if not found and fault.raised == "second-backward":  # some nodes hide what they saved
        return {
            operation
            for operation in operations
            if operation.last_pass or operation.made is None or _pass_after(operation, trace, fault.at)
        }
    return found


def _pass_after(operation: Operation, trace: Trace, at: Pass) -> Pass | None:
    """The last pass of an earlier iteration that ran after this operation was made in the trace."""
    if operation.made is None or (operation.made.same_iteration(at.moment) and operation.made.turns):
        return None
    earlier = (p for p in reversed(trace.passes[: at.index]) if not p.same_iteration(at))
    return next((p for p in earlier if p.clock > operation.birth), None)


def consumers_in(at: Pass) -> dict[Operation, list[Operation]]:
    return reach.consumers_of(at.operations or (), lambda operation: operation.inputs)


def _boundaries(at: Pass, spoilers: Sequence[Pass]) -> list[Callable[[Operation], bool]]:
    """Ways to tell old operations from the pass's own: the most telling first, the surest last.

    `spoilers` are the passes that last ran what has failed, the one to blame last.
    """
    if not spoilers:
        return [lambda operation: operation.made is None]
    earlier = spoilers[-1]
    if earlier.same_iteration(at):  # another pass, such as for a derivative, may have done no harm
        return [lambda op: op.last_pass in spoilers, lambda op: op.last_pass is not None]

    def precedes_pass(operation: Operation) -> bool:
        return operation.made is None or operation.birth < earlier.clock

    def precedes_iteration(operation: Operation) -> bool:
        made = operation.made
        in_tail = (
            made is not None and made.same_iteration(earlier.moment) and not made.same_iteration(at.moment)
        )
        return in_tail or precedes_pass(operation)

    return [precedes_iteration, precedes_pass]


def _best_names(
    operation: Operation, users: list[Operation], scans: list[Scan], trace: Trace
) -> list[Binding]:
    """Of a tensor's names, the one through which the new code reads it."""
    read = {key for user in users if user.made for call in user.made.calls for key in call.read_keys}

    current = scans[0].by_node.get(operation.birth, [])

    def merit(binding: Binding) -> tuple[bool, ...]:
        return *naming.merit(binding, current, read, trace), binding in current, *naming.lifetime(binding)

    named = {
        (binding.scope, binding.name): binding
        for scan in reversed(scans)
        for binding in scan.by_node.get(operation.birth, ())
    }
    if len(named) < 2:
        return list(named.values())
    best = max(named.values(), key=merit)
    # One operation, such as `split`, may have several results.
    peers = (
        binding
        for binding in named.values()
        if merit(binding) == merit(best) and binding.identity != best.identity
    )
    return [
        *(binding for binding in named.values() if binding.pattern == best.pattern),
        *(p for p in peers if p.pattern != best.pattern),
    ]


def merged(entries: list[Entry]) -> list[Entry]:
    """The entries by cause: the parts of a variable, or an object's state that one function stores."""
    groups: list[Entry] = []
    for entry in entries:
        group = next((group for group in groups if _belong_together(group, entry)), None)
        if group is None:
            groups.append(entry)
            continue
        group.operations += entry.operations
        group.consumers += entry.consumers
        group.bindings += entry.bindings
        group.stores += [store for store in entry.stores if store not in group.stores]
    return groups


def _belong_together(one: Entry, other: Entry) -> bool:
    if other.store in one.stores:
        return True
    if not one.bindings or not other.bindings:
        return False
    first, second = (paths.variable_of(entry.bindings[0].path) for entry in (one, other))
    if paths.text_of(first) == paths.text_of(second):
        return True
    same_owner = len(first) > 1 and paths.text_of(first[:-1]) == paths.text_of(second[:-1])
    same_purpose = one.is_loss_term == other.is_loss_term
    return same_owner and same_purpose and one.store.function is other.store.function

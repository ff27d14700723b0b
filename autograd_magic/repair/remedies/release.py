"""Keep the numbers of a sum, list or log, and let go of their graphs."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

from autograd_magic.diagnose import origins
from autograd_magic.diagnose.cause import Cause
from autograd_magic.diagnose.leaks import receivers
from autograd_magic.diagnose.leaks.evaluation import adds_to_itself
from autograd_magic.diagnose.leaks.symptom import conversions
from autograd_magic.meanings import Meaning
from autograd_magic.program import syntax
from autograd_magic.program.source import Statement
from autograd_magic.repair.edit.changes import Change, Insert, rewrite
from autograd_magic.repair.remedies import carriers, positions
from autograd_magic.repair.remedies.assignables import Assignable, assignables_of, healing
from autograd_magic.repair.remedies.candidate import Candidate, subject
from autograd_magic.repair.remedies.carriers import Carrier
from autograd_magic.repair.remedies.detach_at_store import detach_stored, under_no_grad
from autograd_magic.trace.records import Trace

_LONG_LOOP = 10  # statements


def candidates(cause: Cause, trace: Trace) -> Iterator[Candidate]:
    effect = f"{subject(cause)} will hold the same numbers with no graph."
    preparations = healing(cause, trace)
    for title, changes in _edits(cause, trace):
        yield Candidate(title, "detach", tuple(changes), effect, Meaning(), preparations, heals=True)


def _edits(cause: Cause, trace: Trace) -> Iterator[tuple[str, Sequence[Change]]]:
    flow = trace.flow
    tallies = [tally for scan in cause.scans if (tally := scan.tallies.get(cause.bindings[-1].pattern))]
    if not any(tally.spent for tally in tallies):
        has_layers = any(tally.has_layers for tally in tallies)
        for changes in _without_grad(cause, trace, has_layers=has_layers):
            yield "computing it under `torch.no_grad()`", changes
    if sums := _returned_sums(cause, trace):
        terms = carriers.into_holder(cause, sums, flow)
        if _is_log_of_numbers(cause, sums, trace):
            yield "adding up `.item()`", carriers.calling("item", terms, flow)
        yield "detaching it as it is added up", carriers.calling("detach", terms, flow)

    stores = origins.sibling_stores(cause, trace)
    found = carriers.into_holder(cause, stores, flow)
    if _is_log_of_numbers(cause, stores, trace):
        yield "storing `.item()`", carriers.calling("item", found, flow)
    # A branch that did not run is left alone. What the caller passes is detached for that branch too.
    given = list(carriers.from_callers(found, flow))
    is_for_caller = not trace.executed.issuperset(stores) or _is_shared_meter(found, given, trace)
    for each in (*given, found) if is_for_caller else (found, *given):
        yield "detaching it as it is stored", carriers.calling("detach", each, flow)
    yield "detaching it where it is made", carriers.calling("detach", carriers.at_birth(found, flow), flow)
    for carrier in carriers.along_the_way(cause, flow):
        yield f"detaching it at {carrier.statement.place}", carriers.calling("detach", [carrier], flow)
    guarded = [
        rewrite(store, part, f"{part.id}.detach() if torch.is_tensor({part.id}) else {part.id}")
        for store, part in found
        if part is store.payload and isinstance(part, ast.Name)
    ]
    yield "detaching it if it is a tensor", guarded
    yield (
        "detaching it as it is stored",
        [c for store in cause.stores for c in detach_stored(store, cause, trace)],
    )

    # The newest entry may still be needed by the loss.
    for place in positions.after_update(trace.passes[-1], trace) if trace.passes else ():
        lines = [_detaching_newest(assignable, place) for assignable in assignables_of(cause)]
        if lines and all(lines):
            yield "detaching it after the update", [Insert(place.block[-1], "\n".join(lines), after=True)]


def _returned_sums(cause: Cause, trace: Trace) -> list[Statement]:
    """The sums over a training loop that a called function returns to its stores. The leak starts there."""
    storing = {store.function for store in cause.stores}
    called = {call.function for birth in cause.births for call in birth.calls} - storing
    loops = dict.fromkeys(turn.loop for at in trace.passes for turn in at.moment.turns)
    sums = []
    for loop in loops:
        if loop.function and loop.function in called:
            lines = loop.function.inner
            returned = {key for line in lines if isinstance(line.node, ast.Return) for key in line.read_keys}
            trained = {key for line in lines if receivers.goes_backward(line) for key in line.read_keys}
            keys = returned - trained
            adding = (
                line
                for line in loop.inner
                if any(adds_to_itself(line, key) for key in keys & line.stored_keys)
            )
            sums += [line for line in adding if line.value and trace.flow.requires_grad(line.value)]
    return list(dict.fromkeys(sums))


def _is_shared_meter(found: list[Carrier], given: list[list[Carrier]], trace: Trace) -> bool:
    """Does a function store its argument in several places, or have callers that have yet to run?

    Those may pass a plain number, which has no `detach`.
    """
    functions = {store.function for store, _ in found}
    if not given or len(functions) != 1 or not (function := functions.pop()):
        return False
    if not all(isinstance(node, ast.Name) and node.id in function.parameters for _, node in found):
        return False
    callers = (line for line in trace.program.mentioning(function.name) if line.calls_to(function.name))
    return len(given[0]) < len(found) or not trace.executed.issuperset(callers)


def _is_log_of_numbers(cause: Cause, stores: list[Statement], trace: Trace) -> bool:
    """Are they scalars that only go to `print` or NumPy? If not, `.detach()` is safer: it keeps the type."""
    if any(binding.shape for binding in cause.bindings):
        return False
    keys = {binding.keys[-1] for binding in cause.bindings}
    readers = [s for s in trace.program.mentioning(*keys) if keys & s.read_keys and s not in stores]
    if all(store.calls_to("append") and not store.function for store in stores):
        return bool(readers) and all(s.calls_to("print") or conversions(s) for s in readers)
    # On an accelerator NumPy cannot take even a detached tensor.
    names = (receivers.name_of(target, store) for store in stores for target in store.stores)
    users = receivers.receivers(names, trace.program, with_graph=False)
    return any(map(conversions, users)) and not any(_needs_tensor(*user) for user in users.items())


def _needs_tensor(line: Statement, references: set[ast.expr]) -> bool:
    """Does it take an attribute of a value made from these, or give one to torch?"""
    attributes = (node for node in line.expressions if isinstance(node, ast.Attribute))
    operands = [node.value for node in attributes if node.attr not in (*syntax.ADDING_METHODS, "format")]
    operands += [call for call in line.calls if syntax.keys_of(call.func)[:1] == ["torch"]]
    is_taken_apart = line.is_loop or any(
        isinstance(n, (ast.ListComp, ast.GeneratorExp)) for n in line.expressions
    )
    return is_taken_apart or any(not references.isdisjoint(ast.walk(operand)) for operand in operands)


def _without_grad(cause: Cause, trace: Trace, *, has_layers: bool) -> Iterator[list[Change]]:
    """The `no_grad` blocks for graphs that no backward pass wants, and that need not be built."""
    store = cause.stores[0]
    calls = [call for moment in cause.births[-1:] for call in moment.calls if call.function is store.function]
    maker = calls[-1] if calls else store
    training = {turn.loop for p in trace.passes for turn in p.moment.turns}
    # A replay store is filled in the thick of other work, and only what goes into it is at fault.
    is_store = any(hop.bounded for binding in cause.bindings[-1:] for hop in binding.path)
    loops = [
        outer
        for outer in ([] if is_store else maker.enclosing)
        if outer.is_loop
        and outer not in training
        and outer in trace.executed
        and not _may_train(outer, trace)
    ]
    computes = has_layers and any(syntax.called_name(c) not in syntax.ADDING_METHODS for c in maker.calls)
    if loops and (call := _lone_model_call(loops[-1], trace)):
        yield under_no_grad(call, cause, trace)
    if loops or computes:
        yield under_no_grad(loops[-1] if loops else maker, cause, trace)


def _lone_model_call(loop: Statement, trace: Trace) -> Statement | None:
    """The one line at which graphs start, in a long loop that is mostly about other things: a rollout."""
    flow = trace.flow
    with_graph = [line for line in loop.inner if any(map(flow.requires_grad, line.expressions))]
    starts = [
        line
        for line in with_graph
        if not any(flow.requires_grad(node) for node in syntax.references(line.value or line.expressions[0]))
    ]
    is_long = len(loop.inner) >= max(_LONG_LOOP, 2 * len(with_graph))
    return starts[0] if is_long and len(starts) == 1 and isinstance(starts[0].node, ast.Assign) else None


def _may_train(loop: Statement, trace: Trace) -> bool:
    """May a line that has yet to run train? No trial would show that `no_grad` breaks it."""
    waiting = (line for line in loop.inner if line not in trace.executed)
    return any(
        line.calls_to("backward", "grad") or any(map(trace.program.functions_named, line.read_keys))
        for line in waiting
    )


def _detaching_newest(assignable: Assignable, place: Statement) -> str:
    code, form = assignable.spelled_in(place.function), assignable.path[-1].form
    depth = len(assignable.members[0].path) - len(assignable.path)
    if code and depth == 1 and form in ("list", "deque"):
        return f"{code}[-1] = {code}[-1].detach()"
    if code and depth == 2:
        lists = f"{code}.values()" if form == "dict" else code
        return f"for entries in {lists}:\n    entries[-1] = entries[-1].detach()"
    return ""

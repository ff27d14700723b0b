"""Cut a graph where it is read, and keep its values."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence, Set

from autograd_magic.diagnose import origins
from autograd_magic.diagnose.cause import Cause, Reused
from autograd_magic.diagnose.frontier import is_recurrent
from autograd_magic.meanings import Meaning, NewLeaf
from autograd_magic.program import syntax
from autograd_magic.program.source import Statement
from autograd_magic.repair.edit.changes import Change, Insert, Remove, call_on, operand, rewrite
from autograd_magic.repair.remedies import carriers, helpers, positions
from autograd_magic.repair.remedies.assignables import (
    Assignable,
    assignables_of,
    existing_assignables,
    healing,
)
from autograd_magic.repair.remedies.candidate import Candidate, constant, sites_of, subject, truncated
from autograd_magic.trace import paths
from autograd_magic.trace.flow import SeenTensor
from autograd_magic.trace.operations import is_loss
from autograd_magic.trace.records import Operation, Pass, Trace

CARRY = "the values should carry over from one update to the next"


def between_updates(cause: Reused, trace: Trace) -> Iterator[Candidate]:
    """Detach a state or buffer after each update's backward pass, and before its next use."""
    assignables = assignables_of(cause)
    if not assignables or cause.at is None:
        return
    effect = f"Gradients will no longer reach earlier iterations through {subject(cause)}."
    if is_recurrent(cause.operations, cause.at) and not origins.zeroing(cause.bindings, trace):
        effect = (
            f"Backpropagation through time is now truncated at {subject(cause)}, whose values carry over."
        )
    tidy = tuple(
        Remove(_whole(statement)) for statement in cause.idle_detaches if statement in trace.executed
    )

    def candidate(title: str, changes: Sequence[Change], *, heals: bool) -> Candidate:
        title, meaning = f"detaching {subject(cause)} {title}", truncated(cause)
        return Candidate(
            title,
            "detach",
            (*changes, *tidy),
            effect,
            meaning,
            healing(cause, trace),
            heals=heals,
            intent=CARRY,
        )

    for idle in map(_whole, cause.idle_detaches):
        if code := assignments(assignables, [_spelled_near(assignable, idle) for assignable in assignables]):
            yield candidate(positions.where(idle), [Insert(idle, code)], heals=False)
    if changes := _where_zeroed(cause, trace):
        yield candidate("where it is zeroed", changes, heals=True)
    unset = [value for assignable in assignables for value in _unset_values(assignable, trace)]
    is_none = all(isinstance(value, ast.Constant) and value.value is None for value in unset)
    guard = "" if not unset else "{} is not None" if is_none else "torch.is_tensor({})"
    # The live value may be a tensor already, but from scratch the first update can come before the store.
    is_set_by_update = trace.executed.issuperset(cause.stores) and not (
        cause.earlier and cause.earlier.iteration > 1
    )
    if not unset and (changes := _at_own_reads(cause, assignables)):
        yield candidate("where it is read", changes, heals=True)

    # Then the trial shows whether a method of the user's copes with that.
    starts_unset = all(len(own.path) > 1 and not own.is_tensor for own in assignables) and not (
        existing_assignables(cause, trace, with_graph=False)
    )
    any_form = any(_may_be_tensor_or_tuple(assignable, trace) for assignable in assignables)
    before = [(place, False) for place in positions.before_use(cause)]
    after = [(place, True) for place in positions.after_update(cause.earlier or cause.at, trace)]
    first = after + before[:1] if unset and (is_set_by_update or starts_unset) else before[:1] + after
    # State deep inside a model is best cut by the layer that owns it, however many of those there are.
    is_deep = not unset and any(len(paths.variable_of(assignable.path)) > 2 for assignable in assignables)
    at_home = [item for item in before if is_deep and item[0].function is cause.stores[0].function]
    for place, is_after in dict.fromkeys(at_home + first + before[1:]):
        spellings = [assignable.spelled_at(place, cause) for assignable in assignables]
        needed_guard = "" if is_after and is_set_by_update else guard
        can_help = None not in spellings and (not needed_guard or starts_unset)
        own = helpers.cutting(assignables, list(filter(None, spellings)), cause, trace) if can_help else ()
        for code in filter(
            None, [*own, assignments(assignables, spellings, needed_guard, any_form=any_form)]
        ):
            title = "after the update" if is_after else f"before its use {positions.where(place)}"
            yield candidate(title, [Insert(place, code, is_after)], heals=not is_after)
    # A function can write to a buffer that it could not assign to: a global, or an argument.
    for place, _ in before if cause.finding.kind == "reused-buffer" else ():
        spellings = [assignable.spelled_by(place) for assignable in assignables if assignable.is_tensor]
        if len(spellings) == len(assignables) and all(spellings):
            code = "\n".join(dict.fromkeys(f"{name}.detach_()" for name in spellings))
            yield candidate(f"in place {positions.where(place)}", [Insert(place, code)], heals=True)


def _whole(idle: Statement) -> Statement:
    """`for t in state: t.detach()` goes as a whole."""
    return idle.parent if idle.parent and idle.parent.is_loop and len(idle.parent.inner) == 1 else idle


def _spelled_near(assignable: Assignable, idle: Statement) -> str | None:
    """How the useless detach itself refers to it."""
    for node in (node for statement in (idle, *idle.inner) for node in statement.expressions):
        if isinstance(node, syntax.REFERENCES) and syntax.key_of(node) == assignable.key:
            return ast.unparse(syntax.without_indices(node))
    return assignable.spelled_in(idle.function)


def assignments(
    assignables: Sequence[Assignable],
    spellings: Sequence[str | None],
    guard: str = "",
    *,
    any_form: bool = False,
) -> str | None:
    """Code that binds each to its detached value, under `if guard` if there is one."""
    lines = []
    for assignable, code in zip(assignables, spellings, strict=True):
        if code is None or (new := assignable.detached(code)) is None:
            return None
        if any_form:
            new = f"{code}.detach() if torch.is_tensor({code}) else tuple(t.detach() for t in {code})"
        lines.append(f"if {guard.format(code)}:\n    {code} = {new}" if guard else f"{code} = {new}")
    return "\n".join(dict.fromkeys(lines))


def _unset_values(assignable: Assignable, trace: Trace) -> list[ast.expr]:
    """The Nones and numbers that it may start as, which cannot be detached."""
    stores = origins.all_stores(assignable.members[0], trace)
    values = (
        value
        for store in stores
        if isinstance(store.node, (ast.Assign, ast.AnnAssign)) and not store.writes_in_place
        for value in store.values_for({assignable.key})
    )
    parts = (part for value in values for part in syntax.flattened(value))
    return [
        part
        for part in parts
        if isinstance(part, (ast.Constant, ast.UnaryOp)) or syntax.called_name(part) == "float"
    ]


def _may_be_tensor_or_tuple(assignable: Assignable, trace: Trace) -> bool:
    """Do its stores give both, as one class for LSTM and GRU does? The edit has to suit either."""
    stores = origins.all_stores(assignable.members[0], trace)
    values = [value for store in stores for value in store.values_for({assignable.key})]
    makers = (
        f for value in values for f in trace.program.functions_named(syntax.called_name(value) or "")[-1:]
    )
    returns = ([s.value for s in f.inner if isinstance(s.node, ast.Return) and s.value] for f in makers)
    for own in (*([value] for value in values), *returns):
        sides = [side for v in own for side in ((v.body, v.orelse) if isinstance(v, ast.IfExp) else (v,))]
        if len({isinstance(side, ast.Tuple) for side in sides if not isinstance(side, ast.Constant)}) > 1:
            return True
    return False


def _where_zeroed(cause: Cause, trace: Trace) -> list[Change]:
    """`state.zero_()` empties the values and keeps the graph; `state.detach_().zero_()` drops both."""
    births = {operation.birth for operation in cause.operations} | {
        binding.node for binding in cause.bindings if binding.node
    }
    storages = {binding.storage for binding in cause.bindings}
    return [
        call_on(statement, node, "detach_")
        for node, statement in trace.flow.statements.items()
        if any(syntax.receiver(call) is node for call in statement.calls_to("zero_", "fill_"))
        if trace.flow.has_history(node)
        and (trace.flow.gave(node, births) or any(t.storage in storages for t in trace.flow.tensors(node)))
    ]


def _at_own_reads(cause: Cause, assignables: Sequence[Assignable]) -> list[Change]:
    """`x = x + y` becomes `x = x.detach() + y`."""
    changes: list[Change] = []
    for assignable in assignables:
        stores = [
            s for s in cause.stores if assignable.key in s.stored_keys and isinstance(s.node, ast.Assign)
        ]
        if not assignable.is_tensor or len(stores) != 1 or not isinstance(stores[0].value, ast.BinOp):
            return []
        reads = [node for node in syntax.references(stores[0].value) if syntax.key_of(node) == assignable.key]
        if len(reads) != 1 or cause.finding.kind == "reused-buffer":
            return []
        changes.append(call_on(stores[0], reads[0], "detach"))
    return changes


def as_new_leaf(cause: Cause, trace: Trace) -> Iterator[Candidate]:
    """Make a leaf of a tensor whose own gradient is wanted: a weight that is updated by hand, say."""
    assignables = assignables_of(cause)
    if (
        not assignables
        or not all(assignable.is_tensor for assignable in assignables)
        or not _gradient_is_wanted(assignables, trace)
    ):
        return
    changes: list[Change] = []
    for store in cause.stores:
        if not isinstance(store.node, ast.Assign) or len(store.targets) != 1:
            return
        changes.append(
            rewrite(store, store.node.value, f"{operand(store, store.node.value)}.detach().requires_grad_()")
        )
        retains = (s for s in store.block if s.calls_to("retain_grad") and isinstance(s.node, ast.Expr))
        changes += [Remove(s) for s in retains if s.read_keys & store.stored_keys]
    effect = (
        f"{subject(cause)} becomes a leaf: it gets a `.grad` of its own, and passes "
        "none back to what it was made from."
    )
    meaning = NewLeaf(sites_of(cause)) if cause.operations else Meaning()
    preparations = healing(cause, trace, ".requires_grad_()")
    yield Candidate(
        f"making {subject(cause)} a leaf", "detach", tuple(changes), effect, meaning, preparations
    )


def _gradient_is_wanted(assignables: Sequence[Assignable], trace: Trace) -> bool:
    keys = {assignable.key for assignable in assignables}
    for statement in trace.program.mentioning("grad"):
        inputs = (
            node
            for call in statement.calls_to("grad")
            for part in call.args[1:2]
            for node in syntax.references(part)
        )
        if any(syntax.key_of(node) in keys for node in (*statement.gradients_read, *inputs)):
            return True
    return any(member.retains_grad for assignable in assignables for member in assignable.members)


def is_only_a_target(cause: Cause, trace: Trace) -> bool:
    """Do both passes meet it only as the `target` of one of torch's losses?"""
    births = {operation.birth for operation in cause.operations}

    def is_given_as_target(reader: Operation) -> bool:
        if reader.made is None or not reader.made.calls:
            return False
        line = reader.made.calls[-1]
        read = {own.expression for own in carriers.reading(line, reader.made, is_it, trace.flow)}
        losses = (call for call in line.calls if is_loss(reader.name, syntax.called_name(call) or ""))
        named = (own.value for call in line.calls if (own := syntax.keyword(call, "target")))
        return bool(read) and read <= {*named, *(part for call in losses for part in call.args[1:2])}

    def is_it(tensor: SeenTensor) -> bool:
        return tensor.node in births

    readers = [_readers(at, births) for at in (cause.earlier, cause.at)]
    return all(own and all(map(is_given_as_target, own)) for own in readers)


def _readers(at: Pass | None, births: Set[int]) -> list[Operation]:
    """The operations of a pass that take up those with these births."""
    operations = (op for op in (at and at.operations) or () if op.birth not in births)
    return [op for op in operations if any(source.birth in births for source in op.inputs)]


def at_one_use(cause: Cause, trace: Trace, *, first: bool) -> Iterator[Candidate]:
    """Where two losses reach one graph, let only the other one reach it."""
    victim, moments = cause.at, list(cause.uses)
    births = {operation.birth for operation in cause.operations}
    if first:
        victim = cause.earlier
        moments = [op.made for op in _readers(victim, births) if op.made]
    if victim is None or victim.is_grad or not moments:
        return
    by_frame = [
        [
            found
            for call in moment.calls
            if (found := carriers.reading(call, moment, lambda t: t.node in births, trace.flow))
        ]
        for moment in dict.fromkeys(moments)
    ]
    effect = f"`{victim.statement.place.text}` will no longer reach what lies behind {subject(cause)}."
    for end in (0, -1) if all(by_frame) else ():
        found = [carrier for frames in by_frame for carrier in frames[end]]
        title = f"detaching {subject(cause)} at {found[0].statement.place}"
        yield Candidate(
            title, "detach", carriers.calling("detach", found, trace.flow), effect, constant(cause, moments)
        )

"""Start afresh: reset state, empty a list, allocate a buffer anew, or make a real parameter."""

from __future__ import annotations

import ast
import dataclasses
import re
from collections.abc import Iterable, Iterator, Sequence

from autograd_magic.diagnose import origins
from autograd_magic.diagnose.cause import Cause, Reused
from autograd_magic.meanings import NewLeaf, Restarted
from autograd_magic.program import syntax
from autograd_magic.program.source import Statement
from autograd_magic.repair.edit.changes import Change, Insert, Remove, block_code, code_with, operand, rewrite
from autograd_magic.repair.remedies import helpers, positions
from autograd_magic.repair.remedies.assignables import (
    Assignable,
    assignables_of,
    existing_assignables,
    healing,
)
from autograd_magic.repair.remedies.candidate import Candidate, period_of, sites_of, subject
from autograd_magic.repair.remedies.paired_lists import paired_lists
from autograd_magic.trace import paths
from autograd_magic.trace.records import Scope, Trace

RESTART = "each update should start afresh"
_DRAWS = "rand|normal|uniform"


def reset(cause: Reused, trace: Trace, intent: str = RESTART) -> Iterator[Candidate]:
    """Give it its starting value again, once for each update."""
    assignables = assignables_of(cause)
    if not assignables or cause.at is None:
        return
    places = list(positions.before_use(cause))
    before = [(place, False) for place in dict.fromkeys(places[:1] + places[-1:])]
    keys = {assignable.key for assignable in assignables}
    after = [
        (_last_reader(place, keys), True)
        for place in positions.after_update(cause.earlier or cause.at, trace)
    ]
    # Where the user empties other things is the natural place.
    after.sort(key=lambda item: not any(map(_empties, item[0].block[item[0].block.index(item[0]) :])))
    effect = f"{subject(cause)} will start afresh for each update: neither values nor graph carry over."
    tidy = [Remove(idle) for idle in cause.idle_detaches if len(idle.block) > 1 and idle in trace.executed]
    users = frozenset(
        {*(store.place for store in cause.stores), *(p for use in cause.uses for p in use.places)}
    )
    spots, first = before + after, first_value(assignables[0], cause, trace)
    if cause.collects_terms:  # a list is filled before the loss reads it, so "before its use" is too late
        top = before[-1:]
        is_just_outside = first and any(place.parent in first.block for place, _ in top)
        spots = list(dict.fromkeys([*(top if is_just_outside else ()), *after, *before]))
    for place, is_after in spots:
        scope = place.function
        spellings = [assignable.spelled_at(place, cause) for assignable in assignables]
        assigning = _lines(
            _resetting(assignable, code, scope, cause, trace)
            for assignable, code in zip(assignables, spellings, strict=True)
        )
        # Other names for the same list or dict see it emptied, but not replaced.
        clearing = _lines(
            _clearing(assignable, code, cause, trace)
            for assignable, code in zip(assignables, spellings, strict=True)
        )
        if not (plain := clearing or assigning):
            continue
        companions = paired_lists(assignables[0], spellings[0], scope, cause, trace)
        emptying = [f"{code}.clear()" for code in companions]
        meaning = Restarted(
            period_of(cause),
            "\n".join([plain, *emptying]),
            scope.place if scope else None,
            users.difference(cause.at.moment.places[:-1]),
        )
        # Before its use, the reset serves the first update too, whatever an earlier cell left there.
        preparations = starting_over(cause, trace, with_graph=is_after) or healing(cause, trace)
        own = helpers.resetting(assignables, [code or "" for code in spellings], scope, cause, trace)
        plains = [assigning, *(f"{code} = []" for code in companions)], [clearing, *emptying]
        moved = [] if is_after or companions else _moved_to(place, assignables, assigning, cause, trace)
        ways: list[tuple[Change, ...]] = [(Insert(place, code, is_after),) for code in own]
        ways += moved
        ways += [(Insert(place, "\n".join(lines), is_after),) for lines in plains if all(lines)]
        for way in ways:
            title, changes = f"resetting {subject(cause)}", (*way, *tidy)
            if first and not is_after and _draws(first, trace):
                gone = (
                    (first.place, first.block[first.block.index(first) + 1].place) if way in moved else None
                )
                meaning = dataclasses.replace(meaning, draws_before=place.place, moved_from=gone)
            yield Candidate(
                title, "reallocate", changes, effect, meaning, preparations, heals=not is_after, intent=intent
            )


def _draws(first: Statement, trace: Trace) -> bool:
    """Is the first value random?"""
    called = (trace.program.functions_named(syntax.called_name(call) or "")[-1:] for call in first.calls)
    lines = [first, *(line for functions in called for function in functions for line in function.inner)]
    return any(re.search(_DRAWS, syntax.called_name(call) or "") for line in lines for call in line.calls)


def _empties(line: Statement) -> bool:
    return line.is_blank_store or helpers.empties(line)


def _moved_to(
    place: Statement, assignables: list[Assignable], code: str, cause: Cause, trace: Trace
) -> list[tuple[Change, ...]]:
    """The line that sets the first value, moved into the loop, if nothing else needs it where it is."""
    first = first_value(assignables[0], cause, trace)
    if not first or first.code != code or not any(outer in first.block for outer in place.enclosing):
        return []
    between = first.source.statements[first.index + 1 : place.index]
    if any(first.stored_keys & line.read_keys for line in between) or len(assignables[0].path) > 1:
        return []
    return [(Insert(place, block_code([first])), Remove(first))]


def starting_over(cause: Cause, trace: Trace, *, with_graph: bool = True) -> tuple[str, ...]:
    """Statements that give the live variables the values that they start with; or only those with a graph."""
    store = cause.stores[0]
    lines = []
    for assignable in existing_assignables(cause, trace, with_graph=with_graph):
        code = paths.code_of(assignable.path)
        if assignable.path[-1].kind == "cache":
            lines.append(f"{paths.code_of(assignable.path[:-1])}.cache_clear()")
        elif origins.is_cached_result(store) or (
            origins.fills_cache(store) and assignable.path[-1].kind == "key"
        ):
            lines.append(f"del {code}")
        else:
            lines.append(
                _clearing(assignable, None, cause, trace) or _resetting(assignable, code, None, cause, trace)
            )
    return tuple(dict.fromkeys(lines)) if all(lines) else ()


def _lines(lines: Iterable[str]) -> str:
    """These lines as one text; nothing, if one is missing."""
    unique = dict.fromkeys(lines)
    return "\n".join(unique) if all(unique) else ""


def _clearing(assignable: Assignable, code: str | None, cause: Cause, trace: Trace) -> str:
    first = first_value(assignable, cause, trace)
    starts_empty = first is None or first.value is None or syntax.is_empty(first.value)
    code = code or (paths.code_of(assignable.path) if assignable.scope is None else None)
    return (
        f"{code}.clear()"
        if code and starts_empty and assignable.path[-1].form in ("list", "deque", "dict")
        else ""
    )


def _last_reader(place: Statement, keys: set[str]) -> Statement:
    """The last line from here on that reads the value, to log it say. The reset has to follow that."""
    later = place.block[place.block.index(place) + 1 :]
    readers = [s for s in later if any(keys & line.read_keys for line in (s, *s.inner))]
    return readers[-1] if readers and not isinstance(readers[-1].node, ast.Return) else place


def _resetting(assignable: Assignable, code: str | None, scope: Scope, cause: Cause, trace: Trace) -> str:
    first = first_value(assignable, cause, trace)
    if code is None or first is None or first.value is None:
        return ""
    value = first.value
    if len(first.targets) > 1 and isinstance(value, ast.Tuple) and len(value.elts) == len(first.targets):
        value = value.elts[[syntax.key_of(target) for target in first.targets].index(assignable.key)]
    elif len(first.targets) > 1 and not isinstance(value, ast.Constant):
        # The parts of one state start together, as in `h, c = first_state()`.
        renewed = {key for store in cause.stores for key in store.stored_keys}
        is_one_state = {syntax.key_of(target) for target in first.targets} <= renewed
        if is_one_state and first.function is scope and code in map(ast.unparse, first.targets):
            return first.code
        zeros = _zeros(assignable, code) if _gives_zeros(value, trace) else None
        return f"{code} = {zeros}" if zeros else ""
    names = [node for node in ast.walk(value) if isinstance(node, ast.Name)]
    local = first.function.assigned_names.union(first.function.parameters) if first.function else set()
    # Its text may use names that mean nothing here. What `empty` gave cannot be had again.
    is_foreign = (first.class_name and not first.function) or first.source.module != (
        scope and scope.source.module
    )
    is_local = first.function is not scope and any(name.id in local - {"self"} for name in names)
    is_garbage = "empty" in (syntax.called_name(value) or "")
    if is_local or is_garbage or (is_foreign and any(name.id != "torch" for name in names)):
        if _gives_zeros(value, trace) and (zeros := _zeros(assignable, code)):
            return f"{code} = {zeros}"
        return _setter_call(first, code, trace)
    selves = [name for name in names if name.id == "self" and first.function is not scope]
    owner = code.rpartition(".")[0]
    return f"{code} = {code_with(first, value, dict.fromkeys(selves, owner))}"


def _gives_zeros(value: ast.expr, trace: Trace) -> bool:
    """Is it blank, or the call of a function of the user's that makes nothing but zeros?"""
    functions = trace.program.functions_named(syntax.called_name(value) or "")[-1:]
    names = {syntax.called_name(call) or "" for f in functions for line in f.inner for call in line.calls}
    return syntax.is_blank(value) or (
        any("zero" in name for name in names) and not any(re.search(f"{_DRAWS}|ones", n) for n in names)
    )


def _setter_call(first: Statement, code: str, trace: Trace) -> str:
    """`memory.reset(1)`, where a method sets the first value and the user calls it with plain numbers."""
    method, owner = first.function, code.rpartition(".")[0]
    if not method or not first.class_name or not owner or syntax.is_dunder(method.name):
        return ""
    for line in trace.program.mentioning(method.name):
        for call in line.calls_to(method.name):
            is_plain = call.args and not call.keywords and all(isinstance(a, ast.Constant) for a in call.args)
            if is_plain and len(call.args) == len(method.parameters) - 1:
                return f"{owner}.{method.name}({', '.join(map(line.source.code, call.args))})"
    return ""


def first_value(assignable: Assignable, cause: Cause, trace: Trace) -> Statement | None:
    """The assignment that it starts from."""
    stores = [
        store for store in origins.all_stores(assignable.members[0], trace) if store not in cause.stores
    ]
    owners = {kind.__name__ for hop in assignable.path[-2:-1] for kind in hop.object_type.__mro__} | {
        assignable.path[0].key
    }
    stores[:0] = [
        s
        for s in trace.program.storing(assignable.key)
        if not s.function and s.class_name and s.class_name in owners
    ]
    assigns = [
        store
        for store in stores
        if isinstance(store.node, (ast.Assign, ast.AnnAssign))
        and assignable.key not in store.read_keys
        and (store.is_blank_store or not origins.fills_cache(store))
        and any(syntax.key_of(t) == assignable.key and syntax.without_indices(t) is t for t in store.targets)
    ]
    # The method that renews an attribute may assign to it on the way, too.
    makers = {store.function for store in cause.stores} if len(assignable.path) > 1 else set()
    assigns = [store for store in assigns if not store.function or store.function not in makers] or assigns
    return assigns[-1] if assigns else None


def _zeros(assignable: Assignable, code: str) -> str | None:
    if assignable.is_tensor:
        return f"torch.zeros_like({code})"
    detached = assignable.detached(code)
    return (
        detached.replace("t.detach() for", "torch.zeros_like(t) for")
        if detached and "t.detach() for" in detached
        else None
    )


def fresh_buffer(cause: Cause, trace: Trace, instead_of: Candidate) -> Candidate | None:
    """The same edit as a detach, with a new tensor. Right only if nothing reads the old values."""
    assignables = assignables_of(cause)
    firsts = [first_value(assignable, cause, trace) for assignable in assignables]
    if not all(assignable.is_tensor for assignable in assignables) or not all(
        first and first.is_blank_store for first in firsts
    ):
        return None
    match instead_of.changes:
        case [Insert(code=code) as insert] if all(line.endswith(".detach()") for line in code.splitlines()):
            names = (line.partition(" = ")[0] for line in code.splitlines())
            change = Insert(
                insert.statement, "\n".join(f"{n} = torch.zeros_like({n})" for n in names), insert.after
            )
            effect = f"Each update gets {subject(cause)} anew; no old value was read."
            return dataclasses.replace(
                instead_of,
                title="allocating it anew",
                remedy="reallocate",
                changes=(change,),
                effect=effect,
                intent="",
                needs_whole_run=True,
            )
    return None


def leaf_last(cause: Cause, trace: Trace) -> Iterator[Candidate]:
    """`nn.Parameter(x) * 0.1` is no parameter: whatever makes a leaf has to come last."""
    store, assignables = cause.stores[0], assignables_of(cause)
    makers = [call for call in store.calls if syntax.makes_leaf(call)]
    value = store.value
    if len(makers) != 1 or len(store.targets) != 1 or value is None or makers[0] is value:
        return
    maker = makers[0]
    inner = code_with(store, value, {maker: without_grad(store, maker)})
    is_parameter = syntax.called_name(maker) == "Parameter"
    if is_parameter:
        new = f"{store.source.code(maker.func)}({inner})"
    else:
        new = f"{inner}.requires_grad_()" if isinstance(value, ast.Call) else f"({inner}).requires_grad_()"
    wrap = "__import__('torch').nn.Parameter({}.detach())" if is_parameter else "{}.detach().requires_grad_()"
    codes = [
        paths.code_of(assignable.path)
        for assignable in existing_assignables(cause, trace)
        if assignable.is_tensor
    ]
    effect = f"{subject(cause)} becomes a leaf, with a `.grad` of its own."
    if is_parameter:
        effect = f"{subject(cause)} becomes a real parameter, which optimizers made from now on will train."
    if all(assignable.is_tensor for assignable in assignables):
        yield Candidate(
            f"making {subject(cause)} a leaf",
            "reallocate" if is_parameter else "detach",
            (rewrite(store, value, new),),
            effect,
            NewLeaf(sites_of(cause), is_parameter),
            tuple(f"{code} = {wrap.format(code)}" for code in codes),
        )


def without_grad(store: Statement, maker: ast.Call) -> str:
    name, receiver = syntax.called_name(maker), syntax.receiver(maker)
    if name == "requires_grad_" and receiver:
        return operand(store, receiver)
    if name in ("Parameter", "Variable") and maker.args:
        return operand(store, maker.args[0])
    kept: Sequence[ast.expr | ast.keyword] = [
        *maker.args,
        *(k for k in maker.keywords if k.arg != "requires_grad"),
    ]
    return f"{store.source.code(maker.func)}({', '.join(map(store.source.code, kept))})"

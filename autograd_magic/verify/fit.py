"""Whether an edit would still hold outside the run that tried it: in another branch, or on a new kernel."""

from __future__ import annotations

import ast
from collections.abc import Iterable

from autograd_magic.program.source import Statement
from autograd_magic.repair.edit.changes import Change, Insert, Remove
from autograd_magic.trace.records import Trace
from autograd_magic.verify.verdict import Failed


def misfit(changes: Iterable[Change], before: Trace, after: Trace) -> Failed | None:
    """Why the changes might not hold. `before` may have stopped at its fault, so `after` says what runs."""
    ran = {statement.place for trace in (before, after) for statement in trace.executed}
    entered = {function.place for trace in (before, after) for function in trace.entered}
    for change in changes:
        statement = change.statement
        function = statement.function
        is_in_reach = function.place in entered if function else statement.source is before.program.cell
        if is_in_reach and statement.place not in ran and not after.fault and not isinstance(change, Remove):
            return Failed("it changes a line that never ran")
        if isinstance(change, Insert) and (name := _unbound_name(change, before)):
            return Failed(f"on a new kernel `{name}` would not be defined there")
    return None


def _unbound_name(insert: Insert, trace: Trace) -> str | None:
    """A name in the new code that only a later line binds, or a loop that is over by then."""
    place, tree = insert.statement, ast.parse(insert.code)
    own = {n.id for n in ast.walk(tree) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    first = next(iter(tree.body), None)
    read_first = (
        {n.id for n in ast.walk(first.value) if isinstance(n, ast.Name)}
        if isinstance(first, ast.Assign)
        else set()
    )
    loops = {
        n.id
        for c in ast.walk(tree)
        if isinstance(c, ast.comprehension)
        for n in ast.walk(c.target)
        if isinstance(n, ast.Name)
    }
    names = {n.id for n in ast.walk(tree) if isinstance(n, ast.Name)} - (own - read_first) - loops
    for name in sorted(names.difference(place.function.parameters if place.function else ())):
        binders = [s for s in trace.program.storing(name) if s.function is place.function and _binds(s, name)]
        if binders and not any(_is_bound_by(binder, insert) for binder in binders):
            return name
    return None


def _binds(statement: Statement, name: str) -> bool:
    return any(isinstance(target, ast.Name) and target.id == name for target in statement.targets)


def _is_bound_by(binder: Statement, insert: Insert) -> bool:
    place = insert.statement
    if binder.is_loop:
        return binder in place.enclosing
    if binder.source is not place.source or any(
        _declares(s) for s in (place.function.inner if place.function else [])
    ):
        return True
    return binder.index < place.index or (insert.after and binder in (place, *place.inner))


def _declares(statement: Statement) -> bool:
    return isinstance(statement.node, (ast.Global, ast.Nonlocal))

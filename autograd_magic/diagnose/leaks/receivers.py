"""Follow a holder's tensors through the text, to the lines that may receive them.

It serves for lines that never ran, of which no trace can tell. It goes by names, and errs on the side of yes.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from autograd_magic.program import syntax
from autograd_magic.program.program import Program
from autograd_magic.program.source import Statement
from autograd_magic.trace.records import Scope

_DROP_GRAPH = ("detach", "item", "tolist")


class ScopedName(NamedTuple):
    """A variable, attribute or key, as the text calls it."""

    key: str
    scope: Scope = None  # of a local variable


def receivers(
    names: Iterable[ScopedName], program: Program, *, with_graph: bool = True
) -> dict[Statement, set[ast.expr]]:
    """Each line of the cell or of a function, with its references that may bring them.

    Without `with_graph`, also those that bring just the values.
    """
    pending = list(names)
    seen = set(pending)
    found: dict[Statement, set[ast.expr]] = {}
    while pending:
        name = pending.pop()
        for line in (line for line in program.mentioning(name.key) if name.key in line.read_keys):
            if _is_current(line, program) and (references := _references(line, name, with_graph)):
                found.setdefault(line, set()).update(references)
                pending += (given := set(_given_on(line, references, program)) - seen)
                seen |= given
    return found


def goes_backward(line: Statement) -> bool:
    return bool(line.calls_to("backward", "grad"))


def name_of(reference: ast.expr, line: Statement) -> ScopedName:
    keys, function = syntax.keys_of(reference), line.function
    is_local = function and len(keys) == 1 and keys[0] in {*function.parameters, *function.assigned_names}
    is_shared = is_local and function and any(_shares(inner, keys[0]) for inner in function.inner)
    return ScopedName(keys[-1] if keys else "", function if is_local and not is_shared else None)


def _shares(line: Statement, key: str) -> bool:
    return isinstance(line.node, (ast.Global, ast.Nonlocal)) and key in line.node.names


def _is_current(line: Statement, program: Program) -> bool:
    """Can it still run? Earlier cells are over, and so is a function that has been defined anew."""
    function = line.function
    if function is None:
        return line.source is program.cell
    where = function.source.module, function.scope_name
    namesakes = [
        f for f in program.functions_named(function.name) if (f.source.module, f.scope_name) == where
    ]
    return function not in namesakes[:-1]


def _references(line: Statement, name: ScopedName, with_graph: bool) -> set[ast.expr]:
    ends = [part for call in line.calls_to("len") for part in call.args]
    if with_graph:
        ends += [part for call in line.calls_to(*_DROP_GRAPH) if (part := syntax.receiver(call))]
    dropped = {node for part in ends for node in ast.walk(part)}
    return {node for node in line.expressions if node not in dropped and _is(node, name, line)}


def _is(node: ast.expr, name: ScopedName, line: Statement) -> bool:
    if isinstance(node, ast.Attribute):
        return name == ScopedName(node.attr)
    return syntax.key_of(node) == name.key and name.scope in (
        name_of(node, line).scope,
        *filter(None, line.ancestors if name.scope else ()),  # a closure reads its maker's variables
    )


def _given_on(line: Statement, references: set[ast.expr], program: Program) -> Iterator[ScopedName]:
    """What it stores to, the function that it returns from, and the parameters of those that it calls."""
    yield from (name_of(store, line) for store in line.stores if syntax.key_of(store))
    returns = isinstance(line.node, ast.Return) or isinstance(line.value, (ast.Yield, ast.YieldFrom))
    if returns and line.function:
        yield ScopedName(line.function.name)
    for call in line.calls:
        arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
        parts = (node for argument in arguments for node in ast.walk(argument))
        if (callee := syntax.called_name(call)) and not references.isdisjoint(parts):
            for function in program.functions_named(callee):
                yield from (ScopedName(key, function) for key in function.parameters if key != "self")

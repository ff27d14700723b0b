"""Find, on the flow, the expressions that bring a graph to a variable or take it from there."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator, Set
from typing import NamedTuple

from autograd_magic.diagnose.cause import Cause
from autograd_magic.program import syntax
from autograd_magic.program.source import Statement
from autograd_magic.repair.edit.changes import Change, call_on
from autograd_magic.trace.flow import Flow, SeenTensor
from autograd_magic.trace.records import Moment

_MOST_HAND_OVERS = 4
_MOST_CALLERS = 3  # frames above the store


class Carrier(NamedTuple):
    """An expression that gave a tensor with its graph."""

    statement: Statement
    expression: ast.expr


def calling(method: str, carriers: Iterable[Carrier], flow: Flow) -> tuple[Change, ...]:
    """`.detach()` or the like on each. Nothing, unless all of them were tensors every time."""
    carriers = list(dict.fromkeys(carriers))
    are_tensors = all(flow.is_tensor(carrier.expression) for carrier in carriers)
    return tuple(call_on(*carrier, method) for carrier in carriers) if are_tensors else ()


def into_holder(cause: Cause, stores: Iterable[Statement], flow: Flow) -> list[Carrier]:
    """What these statements store, apart from the holder's own last value."""
    keys = {key for binding in cause.bindings for key in binding.keys}
    containers = {
        hop.object_id for binding in cause.bindings for hop in binding.path[:-1] if hop.form != "object"
    }
    found = []
    for store in stores:
        own = keys & store.stored_keys or store.stored_keys

        # In `self.target = target`, the variable is not the attribute.
        variables = {keys[0] for keys in map(syntax.keys_of, store.stores) if len(keys) == 1}

        def is_holder(node: ast.expr, own: Set[str] = own, variables: Set[str] = variables) -> bool:
            is_container = any(value.object_id in containers for value in flow.of(node))
            names = own if len(syntax.keys_of(node)) > 1 else own & variables
            return isinstance(node, syntax.REFERENCES) and (syntax.key_of(node) in names or is_container)

        values = store.values_for(own) if store.targets else filter(None, [store.value])
        found += [Carrier(store, part) for value in values for part in _attached(value, is_holder, flow)]
    return found


def _attached(node: ast.expr, is_holder: Callable[[ast.expr], bool], flow: Flow) -> list[ast.expr]:
    """The parts that require grad: as large as they can be without the holder, or a mere scaling, in them."""
    if is_holder(node):
        return []
    parts = [part for child in operands_of(node) for part in _attached(child, is_holder, flow)]
    if any(map(is_holder, syntax.references(node))) or not flow.of(node):
        return parts
    if not flow.requires_grad(node):
        return []
    if flow.is_tensor(node):
        is_scaling = isinstance(node, (ast.BinOp, ast.UnaryOp)) and len(parts) == 1
        return parts if is_scaling or isinstance(node, ast.IfExp) else [node]
    return [node] if isinstance(node, syntax.REFERENCES) else parts or [node]


def operands_of(node: ast.expr) -> list[ast.expr]:
    """The parts whose values may end up in its own."""
    match node:
        case ast.Call(args=arguments, keywords=keywords):
            return [*filter(None, [syntax.receiver(node)]), *arguments, *(item.value for item in keywords)]
        case ast.IfExp(body=one, orelse=other):
            return [one, other]
        case ast.ListComp(elt=item) | ast.GeneratorExp(elt=item) | ast.DictComp(value=item):
            return [item]
        case ast.Dict(values=items):
            return items
        case ast.Subscript(value=value):
            return [value]
    return [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)]


def from_callers(carriers: list[Carrier], flow: Flow) -> Iterator[list[Carrier]]:
    """The arguments by which the same graphs came, one frame further out each time."""
    for _ in range(_MOST_CALLERS):
        stacks = (value.moment.calls for _, expression in carriers for value in flow.of(expression))
        callers = dict.fromkeys(calls[-2] for calls in stacks if len(calls) > 1)
        births = _births(carriers, flow)
        arguments = [
            Carrier(caller, part)
            for caller in callers
            for call in syntax.outermost_calls(caller.value)
            for given in (*call.args, *(keyword.value for keyword in call.keywords))
            for part in _attached(given, lambda _: False, flow)
        ]
        carriers = [given for given in arguments if flow.gave(given.expression, births)] or arguments
        if not carriers:
            return
        yield carriers


def into_lists(stores: Iterable[Statement], flow: Flow) -> list[Carrier]:
    """Where these statements store a list that their function has filled, what it appended."""
    return [
        Carrier(line, part)
        for store in stores
        if store.function and isinstance(store.payload, ast.Name)
        for line in store.function.inner
        if store.payload.id in line.stored_keys and line.calls_to("append") and line.payload
        for part in _attached(line.payload, lambda _: False, flow)
    ]


def at_birth(carriers: list[Carrier], flow: Flow) -> list[Carrier]:
    """The assignments that first gave those tensors a name."""
    found = []
    for carrier in carriers:
        giving = flow.giving(_births([carrier], flow))
        named = (
            Carrier(s, node) for s, node in giving if s.targets and node is s.value and flow.is_tensor(node)
        )
        found.append(next(named, carrier))
    return found if found != carriers else []


def along_the_way(cause: Cause, flow: Flow) -> list[Carrier]:
    """Each expression that handed on one of its tensors, the last to run first."""
    births = {binding.node for binding in cause.bindings if binding.node is not None}
    found = []
    for statement, node in flow.giving(births):
        is_receiver = any(syntax.receiver(call) is node for call in statement.calls)
        if (
            flow.is_tensor(node)
            and not is_receiver
            and (statement.stores or isinstance(statement.node, ast.Return))
        ):
            found.append(Carrier(statement, node))
    return found[::-1][:_MOST_HAND_OVERS]


def _births(carriers: Iterable[Carrier], flow: Flow) -> set[int]:
    return {t.node for _, expression in carriers for t in flow.tensors(expression) if t.node is not None}


def reading(
    statement: Statement, when: Moment, is_wanted: Callable[[SeenTensor], bool], flow: Flow
) -> list[Carrier]:
    """The largest expressions of a statement that gave a wanted tensor, in the iteration of `when`."""

    def search(node: ast.expr) -> Iterator[ast.expr]:
        values = [value for value in flow.of(node) if value.moment.same_iteration(when)]
        if flow.is_tensor(node) and any(is_wanted(value.tensors[0]) for value in values):
            if syntax.called_name(node) != "detach" or not flow.requires_grad(syntax.receiver(node) or node):
                yield node
        elif not values or any(value.tensors for value in values) or node is statement.value:
            for child in operands_of(node):
                yield from search(child)

    return [Carrier(statement, node) for value in filter(None, [statement.value]) for node in search(value)]

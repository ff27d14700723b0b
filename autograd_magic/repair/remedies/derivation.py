"""The statements that derive a value: a backward slice of their block, and of the cells before it."""

from __future__ import annotations

import ast
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from autograd_magic.diagnose import origins
from autograd_magic.diagnose.cause import Cause
from autograd_magic.diagnose.frontier import beneath
from autograd_magic.diagnose.updates import goes_backward, may_update
from autograd_magic.program import syntax
from autograd_magic.program.source import Statement
from autograd_magic.repair.edit.changes import code_with
from autograd_magic.schema import Place
from autograd_magic.trace.records import Scope, Trace

_FIRST_SCANS = 2  # at the start, and at the first pass


@dataclass(frozen=True)
class Derivation:
    """The statements that compute a value, and the function that they stand in."""

    home: Scope
    statements: tuple[Statement, ...]
    arguments: Mapping[str, str]  # the attribute that keeps each argument of `home` which they read
    unsaved: tuple[str, ...]  # those for which that attribute has yet to be added


def _name(node: ast.AST) -> str:
    """`self.cache.rows` for `self.cache["rows"][0]`."""
    return ".".join(syntax.keys_of(node))


def names_written(statement: Statement) -> set[str]:
    """The dotted names that it, or any line inside it, stores to."""
    return {_name(store) for line in (statement, *statement.inner) for store in line.stores} - {""}


def names_read(statement: Statement) -> set[str]:
    names = set()
    for line in (statement, *statement.inner):
        names |= {
            _name(node) for node in line.expressions if isinstance(getattr(node, "ctx", None), ast.Load)
        }
        if isinstance(line.node, ast.AugAssign):
            names.add(_name(line.node.target))
    return names - {""}


def renamed(statement: Statement, names: Mapping[str, str]) -> str:
    """Its code at the left margin, with variables replaced."""
    source = statement.source
    line = source.python_lines[statement.node.lineno - 1]
    margin = line[: len(line) - len(line.lstrip())]
    node: ast.stmt | ast.expr = statement.node
    prefix = ""
    match statement.calls_to("register_buffer"):
        case [ast.Call(args=[ast.Constant(value=str(name)), node, *_])]:
            prefix = f"{names.get('self', 'self')}.{name} = "
    variables = (n for n in ast.walk(node) if isinstance(n, ast.Name) and n.id in names)
    code = code_with(statement, node, {variable: names[variable.id] for variable in variables})
    return textwrap.dedent(margin + prefix + code.replace("\r\n", "\n"))


def places_in(statements: Iterable[Statement]) -> frozenset[Place]:
    return frozenset(line.place for statement in statements for line in (statement, *statement.inner))


def derivation_of(cause: Cause, trace: Trace) -> Derivation | None:
    stores = [store for store in cause.stores if not origins.fills_cache(store)] or list(cause.stores)
    if maker := _caller_that_passes_it(stores[0], cause, trace):
        stores = [maker]
    store = stores[0]
    keys = {key for line in stores for key in line.stored_keys}
    last = _outermost(_caller_in_init(store) or max(stores, key=lambda line: line.serial), cause, trace)
    home = last.function
    stays = any(call.function is home for moment in cause.uses for call in moment.calls)
    wanted = {name for line in stores for name in names_written(line) if name.rpartition(".")[2] in keys}
    statements: list[Statement] = []
    for statement in _leading_up_to(last, trace):
        helpers = _helpers(statement) if store.function is not home else []
        written = names_written(statement).union(*(names_written(helper) & wanted for helper in helpers))
        # `dist.logits` comes from the line that binds `dist`, unless a later one sets it.
        served = {name for name in wanted if any(f"{name}.".startswith(f"{own}.") for own in written)}
        if statement.name or not served:
            continue
        if _makes_leaves(statement, trace) or any(
            line.gradients_read for line in (statement, *statement.inner)
        ):
            return None
        statements.insert(0, statement)
        if isinstance(statement.node, ast.Assign) or statement.calls_to("register_buffer"):
            whole = [_name(target) for target in statement.stores if syntax.without_indices(target) is target]
            wanted -= {name for name in served if any(f"{name}.".startswith(f"{own}.") for own in whole)}
        own = {ast.unparse(t) for line in (statement, *statement.inner) if line.is_loop for t in line.targets}
        lost_locals = {name for name in names_read(statement) if home and not stays and name.isidentifier()}
        wanted |= (_attached_reads(statement, cause, trace) | lost_locals) - own
    if not statements:
        return None
    read = [name for name in (home.parameters[1:] if home and not stays else []) if name in wanted]
    kept = _kept_arguments(home) if home else {}
    unsaved = tuple(name for name in read if name not in kept)
    taken = {key for method in _methods(last) for line in method.inner for key in _attributes(line)}
    arguments = {name: kept.get(name, f"_{name}" if name in taken else name) for name in read}
    return Derivation(home, tuple(statements), arguments, unsaved)


def _leading_up_to(last: Statement, trace: Trace) -> Iterator[Statement]:
    """The statements from it backwards through its block and earlier cells, less those that train."""
    earlier = last.block[: last.block.index(last) + 1]
    if last.parent is None and not last.source.module:
        cells = trace.program.sources[: trace.program.sources.index(last.source)]
        earlier[:0] = [s for cell in cells if not cell.module for s in cell.statements if s.parent is None]
    return (s for s in reversed(earlier) if s.name or not (goes_backward(s, trace) or may_update(s, trace)))


def _makes_leaves(statement: Statement, trace: Trace) -> bool:
    """Does it make a leaf or a model? To repeat it would be to start learning anew."""
    lines = (statement, *statement.inner)
    bindings = (
        item
        for scan in trace.scans[:_FIRST_SCANS]
        for item in scan.bindings
        if item.leaf and item.leaf.name == item.name
    )
    owners = {item.keys[0] for item in bindings if item.scope is statement.function}
    bound = {target.id for line in lines for target in line.targets if isinstance(target, ast.Name)}
    return not owners.isdisjoint(bound) or any(
        syntax.makes_leaf(call) for line in lines for call in line.calls
    )


def _attached_reads(statement: Statement, cause: Cause, trace: Trace) -> set[str]:
    """The names by which it takes up part of the graph: as the flow saw, or else as they stand now."""
    lines = (statement, *statement.inner)
    parts = (
        part for line in lines for part in ast.iter_child_nodes(line.node) if not isinstance(part, ast.stmt)
    )
    found = (node for part in parts for node in syntax.references(part))
    references = [node for node in found if isinstance(getattr(node, "ctx", None), ast.Load)]
    growing = {
        _name(store) for line in lines for store in line.stores if line.writes_in_place or not line.targets
    }
    if statement in trace.executed:
        births = {operation.birth for operation in beneath(cause.operations)}
        return growing | {_name(node) for node in references if trace.flow.gave(node, births)}
    attached = {
        tuple(binding.keys) for scan in cause.scans for binding in scan.bindings if binding.node is not None
    }
    owners = {
        binding.keys[0]
        for binding in trace.start.bindings
        if binding.leaf and binding.leaf.name == binding.name
    }

    def is_attached(keys: list[str]) -> bool:
        """Is it such a tensor or a view of one, or an object that holds one and nothing that is trained?"""
        holds = (
            own[: len(keys)] == tuple(keys) and (len(keys) > 1 or keys[0] not in owners) for own in attached
        )
        return any(holds) or any(own[-1] in keys for own in attached)

    return growing | {_name(node) for node in references if is_attached(syntax.keys_of(node))}


def _caller_that_passes_it(store: Statement, cause: Cause, trace: Trace) -> Statement | None:
    """For `self.factor = factor`, the line that makes the object: the value is derived there."""
    function = store.function
    values = store.values_for({binding.keys[-1] for binding in cause.bindings})
    if not function or not any(isinstance(v, ast.Name) and v.id in function.parameters for v in values):
        return None
    if any(value.id in function.assigned_names for value in values if isinstance(value, ast.Name)):
        return None
    if seen := trace.flow.of(values[0]):
        return seen[-1].moment.calls[-2]
    binders = (
        s
        for binding in cause.bindings
        for s in trace.program.storing(binding.keys[0])
        if s.calls_to(store.class_name or "")
    )
    return max(binders, key=lambda binder: binder.serial, default=None)


def _attributes(statement: Statement) -> set[str]:
    return {node.attr for node in statement.expressions if isinstance(node, ast.Attribute)}


def _outermost(statement: Statement, cause: Cause, trace: Trace) -> Statement:
    """The widest loop or `if` around it that the use is not in as well, and that does not train."""
    around_use = {outer for moment in cause.uses for call in moment.calls for outer in call.enclosing}
    for outer in statement.enclosing:
        if outer in around_use or goes_backward(outer, trace):
            break
        statement = outer
    return statement


def _methods(statement: Statement) -> list[Statement]:
    return statement.function.block if statement.function and statement.class_name else []


def _helpers(statement: Statement) -> list[Statement]:
    """The methods of its own class that it calls."""
    called = {syntax.called_name(call) for line in (statement, *statement.inner) for call in line.calls}
    return [method for method in _methods(statement) if method.is_function and method.name in called]


def _caller_in_init(store: Statement) -> Statement | None:
    """The line of `__init__` that calls this helper, which only adds to a value that is derived there."""
    if not store.function or store.function.name == "__init__" or not store.stored_keys & store.read_keys:
        return None
    init = next((method for method in _methods(store) if method.name == "__init__"), None)
    callers = [line for line in (init.inner if init else []) if line.calls_to(store.function.name)]
    return callers[-1] if callers else None


def _kept_arguments(function: Statement) -> dict[str, str]:
    """The attribute that keeps each argument, from lines such as `self.width = width`."""
    kept = {}
    for line in function.inner:
        values = (
            list(syntax.flattened(line.value)) if line.value and isinstance(line.node, ast.Assign) else []
        )
        for target, value in zip(line.targets, values, strict=False):
            if (
                isinstance(target, ast.Attribute)
                and isinstance(value, ast.Name)
                and len(values) == len(line.targets)
            ):
                kept[value.id] = target.attr
    return kept

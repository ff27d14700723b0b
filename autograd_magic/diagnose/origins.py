"""Find the user's statement that made and stored a tensor.

The innermost operation is the wrong line to blame: it is the store that gives a graph its long life.
"""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterable
from types import ModuleType

from autograd_magic.diagnose.cause import Cause
from autograd_magic.program import syntax
from autograd_magic.program.source import Statement
from autograd_magic.trace import paths
from autograd_magic.trace.records import Binding, Moment, Trace

_WHOLE_VARIABLE = 2  # the `closeness` of a store to a name's variable; each attribute or key adds as much


def closeness(statement: Statement, binding: Binding) -> int:
    """How much of the tensor's name this statement stores to; 0 if none of it."""
    keys = binding.keys
    if isinstance(statement.node, ast.Return) and statement.stored_keys.intersection(keys[-1:]):
        return _WHOLE_VARIABLE * len(keys)  # the body of a cached function or property
    return max((_closeness(store, statement, binding) for store in statement.stores), default=0)


def _closeness(store: ast.expr, statement: Statement, binding: Binding) -> int:
    stored, keys = syntax.keys_of(store), binding.keys
    if stored == ["self"] and "self" not in keys:  # a subclass of a container, which fills itself
        containers = (hop for hop in binding.path if hop.form in ("list", "deque", "dict"))
        classes = {kind.__name__ for hop in containers for kind in hop.object_type.__mro__}
        return _WHOLE_VARIABLE * len(keys) + 1 if statement.class_name in classes else 0
    if not stored or stored[-1] not in keys:
        return 0
    position = len(keys) - 1 - keys[::-1].index(stored[-1])
    depth = [depth for depth, hop in enumerate(binding.path) if hop.key][position]
    if len(stored) > 1:
        classes = {kind.__name__ for kind in binding.path[depth - 1].object_type.__mro__}
        is_other_class = stored == ["self", stored[-1]] and statement.class_name not in classes
        is_key = isinstance(syntax.without_indices(store), ast.Subscript)
        is_other_kind = (
            is_key != (binding.path[depth].kind == "key") and not binding.path[depth - 1].is_network
        )
        if position == 0:  # an object's name for a list or dict that a variable holds too
            return int(binding.path[0].form in ("list", "deque", "dict") and store not in statement.targets)
        return 0 if is_other_class or is_other_kind else _WHOLE_VARIABLE * (position + 1)
    rebinds = isinstance(store, ast.Name) and store in statement.targets
    if position == 0 and statement.function is binding.scope:
        return _WHOLE_VARIABLE
    if rebinds and position == 0:
        is_same = binding.scope is None and declares_global(statement.function, stored[0])
        return _WHOLE_VARIABLE if is_same else 0
    if binding.path[depth].kind == "hidden" and statement.function:  # a variable of a closure or generator
        return _WHOLE_VARIABLE * (position + 1)
    # A container reached from a function, or a variable of a module.
    is_global = binding.path[depth - 1].object_type is ModuleType and statement.source.module
    return 0 if rebinds and not is_global else 1


def declares_global(function: Statement | None, name: str) -> bool:
    inner = function.inner if function else []
    return any(isinstance(s.node, (ast.Global, ast.Nonlocal)) and name in s.node.names for s in inner)


def all_stores(binding: Binding, trace: Trace) -> list[Statement]:
    """Every statement that stores to any part of this name, oldest first."""
    named = {statement for key in (*binding.keys, "self") for statement in trace.program.storing(key)}
    order = {source: position for position, source in enumerate(trace.program.sources)}
    stores = (statement for statement in named if closeness(statement, binding))
    return sorted(stores, key=lambda statement: (order[statement.source], statement.index))


def sibling_stores(cause: Cause, trace: Trace) -> list[Statement]:
    """Its stores, and the others to the same variable in their functions, such as for its first value."""
    scopes = {(store.source, store.function) for store in cause.stores}
    keys = {key for store in cause.stores for key in store.stored_keys}
    found = (s for binding in _one_of_each(cause.bindings) for s in all_stores(binding, trace))
    related = (
        s for s in found if (s.source, s.function) in scopes and keys & s.stored_keys and not is_cut(s)
    )
    return list(dict.fromkeys([*cause.stores, *related]))


def _one_of_each(bindings: Iterable[Binding]) -> Iterable[Binding]:
    """One binding for each holder."""
    return {binding.pattern: binding for binding in bindings}.values()


def is_cut(statement: Statement) -> bool:
    """Does it only detach, copy or empty what it stores?"""
    if statement.is_blank_store:
        return True
    methods = {syntax.called_name(call) for call in statement.calls}
    harmless = {"detach", "detach_", "clone", "tuple", "list", "items", "zero_", "requires_grad_", "to"}
    is_arithmetic = any(isinstance(node, ast.BinOp) for node in statement.expressions)
    return bool(methods & {"detach", "detach_", "zero_"}) and methods <= harmless and not is_arithmetic


def find_store(
    binding: Binding, born: Moment | None, trace: Trace, reachable: Collection[Statement]
) -> Statement | None:
    """The line that gave the tensor this name. `born` is where its node was made, if during the trace."""
    if born and born.calls and binding.path[-1].is_parameter:  # only a write gives one a graph
        return born.calls[-1]
    if born:
        closest = max(reversed(born.calls), key=lambda call: closeness(call, binding), default=None)
        # `agent.update(batch)` may look like a store to `agent`, where a line inside it is the real one.
        ran = (s for s in all_stores(binding, trace) if s in trace.executed and not is_cut(s))
        inner = [s for s in ran if closeness(s, binding) > _WHOLE_VARIABLE]
        # Nor does `logs = train()` fill `logs["loss"]`, where a line of `train` adds to that.
        called = {call.function for call in born.calls[1:]}
        is_filled = any(s.function in called and s.calls_to(*syntax.ADDING_METHODS) for s in inner)
        if closest and closeness(closest, binding) > (_WHOLE_VARIABLE if is_filled else bool(inner)):
            return closest
    made_names = {key for call in born.calls for key in call.stored_keys} if born else set()

    def plausibility(item: tuple[int, Statement]) -> tuple[int, ...]:
        position, statement = item
        ran = statement in trace.executed
        return (
            ran and born is not None,
            bool(made_names & statement.read_keys),
            closeness(statement, binding),
            any(turn.loop in statement.enclosing for turn in (born.turns[-1:] if born else ())),
            ran or can_run(statement, trace, reachable),
            bool(statement.stored_keys & statement.read_keys),
            position,
        )

    stores = [statement for statement in all_stores(binding, trace) if not is_cut(statement)]
    if trace.failure:  # as in `losses = np.array(losses)`, which never got to store
        stores = [statement for statement in stores if statement is not trace.failure.statement] or stores
    if born:
        stores = [
            s for s in stores if s in trace.executed and closeness(s, binding) >= _least_closeness(binding, s)
        ]
    elif _is_emptied_by_function(binding, trace) and len(binding.keys) > 1:
        # A cache is filled after its owner is made, so the line that binds the owner is not to blame.
        stores = [s for s in stores if closeness(s, binding) > _WHOLE_VARIABLE or not s.targets]
    if stores:
        return max(enumerate(stores), key=plausibility)[1]
    return born.calls[-1] if born and born.calls else None


def _least_closeness(binding: Binding, statement: Statement) -> int:
    """The `closeness` that it takes to be the store: binding `model` does not store `model.state`."""
    only_binds_root = (
        len(binding.keys) > 1 and closeness(statement, binding) <= _WHOLE_VARIABLE and bool(statement.targets)
    )
    return _WHOLE_VARIABLE + 1 if only_binds_root and binding.path[-1].kind == "attribute" else 1


def is_stored_by_user(binding: Binding, trace: Trace) -> bool:
    """Does the user's code assign the variable or attribute that it is in?"""
    return bool(trace.program.storing(paths.keys_in(paths.variable_of(binding.path))[-1]))


def is_borrowed(binding: Binding, names: Collection[Binding], trace: Trace) -> bool:
    """Is this name an argument, loop variable or alias for a tensor that one of the other names keeps?"""
    others = {
        key
        for other in names
        if (other.scope, other.keys[0]) != (binding.scope, binding.keys[0])
        for key in other.keys
    }
    root = binding.keys[0]
    if not others:
        return False
    if binding.path[-1].kind == "hidden" and any(other.keys == binding.keys[-1:] for other in names):
        return True  # a closure's view of a variable whose function is still running
    if binding.scope and root in binding.scope.parameters:
        return True
    for binder in trace.program.storing(root):
        computes = not isinstance(binder.node, ast.For) and not isinstance(binder.value, syntax.REFERENCES)
        if (
            binder in trace.executed
            and binder.function is binding.scope
            and not computes
            and others & binder.read_keys
        ):
            return True
    return False


def can_run(statement: Statement, trace: Trace, reachable: Collection[Statement]) -> bool:
    """Is it part of the checked cell, or of a function that the cell may call?"""
    if statement.function:
        return statement.function in reachable
    return statement.source is trace.program.cell


def fills_cache(statement: Statement) -> bool:
    """Does it run only while what it stores is missing?"""
    if is_cached_result(statement):
        return True
    return cache_guard(statement) is not None and not statement.stored_keys & _payload_keys(statement)


def can_be_emptied(cause: Cause, trace: Trace) -> bool:
    """Does a function of the user's give it a blank value? Then it is a cache, whoever fills it."""
    return any(_is_emptied_by_function(binding, trace) for binding in cause.bindings[:1])


def _is_emptied_by_function(binding: Binding, trace: Trace) -> bool:
    stores = all_stores(binding, trace)
    return any(
        store.is_blank_store and store.function and store.function.name != "__init__" for store in stores
    )


def is_only_added_to(cause: Cause, trace: Trace) -> bool:
    """Is it a sum that no line of the run ever empties?"""
    stores = [s for binding in cause.bindings[:1] for s in all_stores(binding, trace) if s in trace.executed]
    in_loop = {call for at in trace.passes for op in at.operations or () if op.made for call in op.made.calls}

    def adds(store: Statement) -> bool:
        is_sum = isinstance(store.node, ast.AugAssign) and isinstance(store.node.op, ast.Add)
        return is_sum or bool(store.calls_to("add_", "index_add_", "scatter_add_"))

    return all(map(adds, cause.stores)) and all(adds(store) for store in stores if store in in_loop)


def zeroing(bindings: Iterable[Binding], trace: Trace) -> Statement | None:
    """A line that ran, and gives one of these a constant value without making a new history for it."""

    def zeroes(line: Statement) -> bool:
        match line.node:
            case ast.AugAssign(op=ast.Mult(), value=ast.Constant(value=0)):
                return True
            case ast.Assign(value=ast.BinOp(op=ast.Mult()) as product):
                return any(getattr(side, "value", None) == 0 for side in (product.left, product.right))
            case ast.Assign(targets=[ast.Subscript(slice=index)]) if ast.unparse(index) in (":", "..."):
                return line.is_blank_store
        return bool(line.calls_to("zero_", "fill_"))

    stores = (store for binding in _one_of_each(bindings) for store in all_stores(binding, trace))
    return next((store for store in stores if store in trace.executed and zeroes(store)), None)


def is_cached_result(statement: Statement) -> bool:
    """Is it the `return` of a function with a caching decorator?"""
    return isinstance(statement.node, ast.Return) and bool(statement.stored_keys)


def _payload_keys(statement: Statement) -> set[str | None]:
    if (
        isinstance(statement.node, ast.AugAssign)
        or statement.calls_to("append", "extend")
        or not statement.payload
    ):
        return set(statement.stored_keys)
    return {syntax.key_of(node) for node in syntax.references(statement.payload)}


def cache_guard(statement: Statement) -> Statement | None:
    """The `if` that tests what it stores: around it, or returning early before it."""
    earlier = (s for s in statement.block if s.index < statement.index and s.inner)
    exits = (s for s in earlier if isinstance(s.inner[-1].node, ast.Return))
    guards = (s for s in (*statement.enclosing, *exits) if isinstance(s.node, ast.If))
    tables = (syntax.key_of(t.value) for t in statement.targets if isinstance(t, ast.Subscript))
    keys = statement.stored_keys.union(filter(None, tables))
    return next((guard for guard in guards if guard.read_keys & keys), None)


def idle_detaches(
    bindings: Iterable[Binding], trace: Trace, reachable: Collection[Statement]
) -> tuple[Statement, ...]:
    """Statements that detach one of these and throw the result away."""
    keys = {binding.keys[-1] for binding in bindings}
    found = []
    for statement in trace.program.mentioning("detach"):
        value = statement.value
        if isinstance(statement.node, ast.Expr) and value and syntax.called_name(value) == "detach":
            loops = [outer for outer in statement.enclosing if outer.stored_keys & statement.read_keys]
            concerns = keys & statement.read_keys.union(*(loop.read_keys for loop in loops))
            if concerns and can_run(statement, trace, reachable):
                found.append(statement)
    return tuple(found)


def variable_in(store: ast.expr) -> ast.expr:
    """What a store writes to: `w` for `w[0]`, and for the `w.mul_(2)` of `w.mul_(2).add_(1)`."""
    variable = syntax.without_indices(store)
    inner = syntax.receiver(variable)
    return variable_in(inner) if inner else variable


def name_in(statement: Statement) -> str:
    """What a statement calls its result, for a tensor that no scan met."""
    if statement.stores:
        return ast.unparse(variable_in(statement.stores[0]))
    return ast.unparse(statement.value) if statement.value else statement.heading

"""Read off the text what a name may hold, and which of the user's functions a call may enter."""

from __future__ import annotations

import ast
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import NamedTuple

from autograd_magic.program import syntax
from autograd_magic.program.program import Program
from autograd_magic.program.source import Statement
from autograd_magic.program.training import is_tensor_method

UNKNOWN = ast.Name("<unknown>", ast.Load())  # the argument of a function that only a library calls
_NAMESPACE_MAKERS = ("parse_args", "parse_known_args", "Namespace", "SimpleNamespace")
_CALL_METHODS = ("__call__", "forward")

Callers = Mapping[Statement, Collection[Statement]]  # for each function, the lines that were seen to enter it
_IsTarget = Callable[[ast.expr], bool]


class Use(NamedTuple):
    """An expression where it stands; with `item`, just that part of the tuple that it gives."""

    node: ast.expr
    line: Statement
    item: int | None = None


class Names:
    """Variables are told apart by scope and by the order of lines. Attributes go by their name alone."""

    def __init__(self, program: Program, callers: Callers) -> None:
        self.program = program
        self._callers = callers
        self._modules = {part for source in program.sources for part in (source.module or "").split(".")}
        self._mentions: dict[tuple[Statement | None, str], list[Statement]] = {}
        self._members: dict[str, list[Use]] = {}
        self._called: dict[ast.Call, list[Statement]] = {}
        self._sites: dict[Statement, list[tuple[ast.Call, Statement]]] = {}

    def assigned(self, name: str, line: Statement) -> list[Use]:
        """The values that the variable may have been given when the line reads it."""
        clauses = (clause for node in line.expressions for clause in getattr(node, "generators", ()))
        if own := [c for c in clauses if name in map(syntax.key_of, syntax.flattened(c.target))]:
            return [Use(clause.iter, line) for clause in own]
        binders, function = self._reaching(name, line)
        found = [use for binder in binders for use in _assigned(binder, lambda t: _is_name(t, name))]
        return found + (self._arguments(function, name) if function else [])

    def put_into(self, name: str, line: Statement) -> list[Use]:
        """The values that are stored in the variable's object, as items or attributes."""

        def is_part(target: ast.expr) -> bool:
            return syntax.keys_of(target)[:1] == [name] and not syntax.goes_around_graph(target)

        def is_inner(target: ast.expr) -> bool:
            return is_part(target) and not isinstance(target, ast.Name)

        lines = self._sharing(name, line)
        return [use for other in lines for use in (*_assigned(other, is_inner), *_added(other, is_part))]

    def members(self, key: str) -> list[Use]:
        """The values that are stored in or into any attribute, or string key, of this name."""

        def is_member(target: ast.expr) -> bool:
            return key in syntax.keys_of(target)[1:] and not syntax.goes_around_graph(target)

        if key not in self._members:
            lines = (line for line in self.program.mentioning(key) if line.stores)
            uses = ((*_assigned(line, is_member), *_added(line, is_member)) for line in lines)
            self._members[key] = [use for own in uses for use in own]
        return self._members[key]

    def members_of(self, owner: ast.expr, key: str, line: Statement) -> list[Use]:
        """The same for one owner: `self.size = 3` does not set `args.size`."""
        values = self.members(key)
        own = [use for use in values if ["self", key] not in map(syntax.keys_of, use.line.stores)]
        return own if len(own) < len(values) and self._is_namespace(Use(owner, line)) else values

    def _is_namespace(self, owner: Use) -> bool:
        """Is it sure to be a bag of options, and no object of a class of the user's?"""
        pending, is_made = [owner], False
        for node, line, _ in pending:
            if syntax.called_name(node) in _NAMESPACE_MAKERS:
                is_made = True
            elif syntax.is_dotted_name(node) and (values := self._values_of(node, line)):
                pending += [use for use in values if use not in pending]
            else:
                return False
        return is_made

    def _values_of(self, node: ast.expr, line: Statement) -> list[Use]:
        if isinstance(node, ast.Attribute) and not self.is_library(node, line):
            return self.members(node.attr)
        return self.assigned(node.id, line) if isinstance(node, ast.Name) else []

    def binders(self, name: str, line: Statement) -> list[Statement]:
        """The statements that bind the variable, also in a module of the user's that it is imported from."""
        own = [other for other in self._sharing(name, line) if name in other.bound_names]
        imports = [other.node for other in own if isinstance(other.node, ast.ImportFrom)]
        if own and not any(map(self._is_users, imports)):
            return own
        real = next((a.name for node in imports for a in node.names if a.asname == name), name)
        exported = (other for other in self._mentioning(real, None) if other.source.module)
        return [other for other in exported if real in other.bound_names and not other.is_import] or own

    def is_library(self, node: ast.expr, line: Statement) -> bool:
        """Is it an installed package, or something in one?"""
        imports = self._imports_behind(node, line)
        return bool(imports) and not any(self._is_users(other.node) for other in imports)

    def is_variable_call(self, call: ast.Call, line: Statement) -> bool:
        """Does it call what a variable holds, such as a model, and not a function or a method?"""
        match call.func:
            case ast.Name(id=name):
                is_defined = any(binder.name or binder.is_import for binder in self.binders(name, line))
                return not is_defined and bool(self.assigned(name, line))
            case ast.Attribute(owner, key):
                is_method = (is_tensor_method(key) or hasattr(dict, key)) and not syntax.is_self(owner)
                return not (is_method or self.is_library(call.func, line)) and bool(self.members(key))
        return True

    def definitions(self, node: ast.expr, line: Statement) -> list[Statement]:
        """The functions, methods and classes that a name or an attribute may stand for."""
        if isinstance(node, ast.Name):
            return [binder for binder in self.binders(node.id, line) if binder.name]
        if not isinstance(node, ast.Attribute) or self.is_library(node, line):
            return []
        if self._imports_behind(node.value, line):
            return [other for other in self._mentioning(node.attr, None) if other.name == node.attr]
        return [function for function in self.program.functions_named(node.attr) if function.is_method]

    def functions_called(self, call: ast.Call, line: Statement) -> list[Statement]:
        """The user's functions that it may enter; of those, the ones that it did, if the line has run."""
        if call not in self._called:
            self._called[call] = []  # a function may be handed to itself
            found = [own for own in dict.fromkeys(self._behind(Use(call.func, line))) if _fits(call, own)]
            entered = [function for function, lines in self._callers.items() if line in lines]
            if not found and entered and self.is_variable_call(call, line):
                found = [function for function in entered if not line.calls_to(function.name)]
            self._called[call] = [function for function in found if function in entered] or found
        return self._called[call]

    def call_sites(self, function: Statement) -> list[tuple[ast.Call, Statement]]:
        """The calls that may enter it. There is none if only a library calls it."""
        if function not in self._sites:
            self._sites[function] = []
            seen = [(call, line) for line in self._callers.get(function, ()) for call in line.calls]
            # A model that was seen to be called as `net` may be called so in other lines.
            aliases = (
                syntax.called_name(c) for c, line in seen if function in self.functions_called(c, line)
            )
            owner = function.class_name if function.name == "__init__" else None
            names = set(filter(None, (function.name, owner, *aliases)))
            named = ((c, line) for line in self.program.mentioning(*names) for c in line.calls_to(*names))
            sites = dict.fromkeys((*named, *seen))
            self._sites[function] = [site for site in sites if function in self.functions_called(*site)]
        return self._sites[function]

    def _behind(self, callee: Use) -> Iterator[Statement]:
        """The functions that calling it may enter, following variables back to what made their values."""
        pending = [callee]
        for node, line, _ in pending:
            for definition in self.definitions(node, line):
                yield from [definition] if definition.is_function else _methods(definition, ["__init__"])
            for call in (part for part in ast.walk(node) if isinstance(part, ast.Call)):
                for made in self.definitions(call.func, line) if node is not callee.node else ():
                    yield from _methods(made, _CALL_METHODS)
            pending += [use for use in self._values_of(node, line) if use not in pending]

    def _arguments(self, function: Statement, name: str) -> list[Use]:
        assert isinstance(function.node, syntax.FUNCTIONS)
        signature, positional = function.node.args, _positional(function)
        is_named = name in (*positional, *(item.arg for item in signature.kwonlyargs))
        if name in ("self", "cls") or not (sites := self.call_sites(function)):
            return [Use(UNKNOWN, function)]
        found = [Use(default, function) for own, default in _defaults(signature) if own == name]
        for call, line in sites:
            given = _given(call)
            if is_named and not any(isinstance(item, ast.Starred) for item in given):
                given = [item for own, item in zip(positional, given, strict=False) if own == name]
            given += [item.value for item in call.keywords if item.arg in (name, None) or not is_named]
            found += [Use(item, line) for item in given]
        return found

    def _reaching(self, name: str, line: Statement) -> tuple[list[Statement], Statement | None]:
        """The binders that may have been the last before the line, and the function whose argument may be."""
        binders, scope = self.binders(name, line), _scope(name, line)
        given = scope if scope and name in scope.parameters else None
        own = [other for other in binders if other.source is line.source and other.function is line.function]
        last = next((other for other in reversed(own) if _always_precedes(other, line)), None)
        if (start := last or scope) is None or scope is not line.function:
            return binders, given
        loops = [outer for outer in (line, *line.enclosing) if outer.is_loop and outer.index > start.index]
        end = loops[-1].inner[-1].index + 1 if loops else line.index
        elsewhere = [other for other in binders if other.function is not line.function]
        between = [other for other in own if start.index <= other.index < end]
        return elsewhere + between, None if last else given

    def _sharing(self, name: str, line: Statement) -> list[Statement]:
        """The statements that bind or store into the variable that this name is in this line."""
        scope = _scope(name, line)
        lines = self._mentioning(name, scope)
        return lines if scope else [other for other in lines if other.source.module == line.source.module]

    def _mentioning(self, name: str, scope: Statement | None) -> list[Statement]:
        if (scope, name) not in self._mentions:
            self._mentions[scope, name] = [
                line
                for line in (scope.inner if scope else self.program.mentioning(name))
                if name in line.bound_names or any(syntax.keys_of(own)[:1] == [name] for own in line.stores)
                if _scope(name, line) is scope and not line.is_member
            ]
        return self._mentions[scope, name]

    def _imports_behind(self, node: ast.expr, line: Statement) -> list[Statement]:
        root = syntax.keys_of(node)[:1]
        return [binder for name in root for binder in self.binders(name, line) if binder.is_import]

    def _is_users(self, node: ast.stmt) -> bool:
        """Does this import take from a module of the user's?"""
        if isinstance(node, ast.ImportFrom):
            return node.level > 0 or (node.module or "").partition(".")[0] in self._modules
        return any(alias.name.partition(".")[0] in self._modules for alias in getattr(node, "names", ()))


def results_of(function: Statement, item: int | None = None) -> list[Use]:
    """What it returns or yields."""
    found = []
    for line in (line for line in function.inner if line.function is function):
        exits = [line.node, *line.expressions]
        values = (node.value for node in exits if isinstance(node, (ast.Return, ast.Yield, ast.YieldFrom)))
        found += [Use(value, line, item) for value in values if value]
    return found


def _scope(name: str, line: Statement) -> Statement | None:
    function = line.function
    while function and name not in function.local_names:
        function = function.function
    return function


def _always_precedes(earlier: Statement, line: Statement) -> bool:
    """Must it have run, since the function or cell began, whenever the line does?"""
    if earlier.index >= line.index:
        return False
    if earlier in line.enclosing:
        return True
    lifted = earlier
    while lifted.parent and isinstance(lifted.parent.node, ast.With):
        lifted = lifted.parent
    blocks = (earlier.block, lifted.block)
    return not earlier.is_loop and any(part in own for own in blocks for part in (line, *line.enclosing))


def _assigned(line: Statement, is_target: _IsTarget) -> Iterator[Use]:
    pairs: list[tuple[ast.expr | None, ast.expr | None]] = []
    match line.node:
        case ast.Assign(targets, value):
            pairs = [(target, value) for target in targets]
        case ast.AnnAssign(target=target, value=value) | ast.For(target=target, iter=value):
            pairs = [(target, value)]
        case ast.AugAssign(target=target, value=value):
            pairs = [(target, target), (target, value)]
        case ast.With(items):
            pairs = [(item.optional_vars, item.context_expr) for item in items]
    pairs += [(node.target, node.value) for node in line.expressions if isinstance(node, ast.NamedExpr)]
    for whole, given in pairs:
        parts = whole.elts if isinstance(whole, (ast.Tuple, ast.List)) else [whole] if whole else []
        is_unpacked = parts != [whole] and not any(isinstance(part, ast.Starred) for part in parts)
        is_unpacked &= not line.is_loop or isinstance(given, ast.Call)
        for item, part in enumerate(parts):
            if given and any(map(is_target, syntax.flattened(part))):
                yield Use(given, line, item if is_unpacked else None)


def _added(line: Statement, is_target: _IsTarget) -> Iterator[Use]:
    """By `append`, `copy_` and the like."""
    if any(is_target(store) for store in line.stores[len(line.targets) :]):
        for call in syntax.outermost_calls(line.value):
            yield from (Use(value, line) for value in syntax.arguments_of(call))


def _is_name(node: ast.expr, name: str) -> bool:
    return isinstance(node, ast.Name) and node.id == name


def _methods(definition: Statement, names: Collection[str]) -> list[Statement]:
    return [line for line in definition.inner if line.is_method and line.name in names]


def _positional(function: Statement) -> list[str]:
    """The parameters that a call fills by position."""
    assert isinstance(function.node, syntax.FUNCTIONS)
    names = [item.arg for item in (*function.node.args.posonlyargs, *function.node.args.args)]
    return names[function.is_method and "staticmethod" not in function.decorators :]


def _given(call: ast.Call) -> list[ast.expr]:
    """Its positional arguments, less the `self` of `Base.__init__(self)`."""
    passes_self = syntax.called_name(call) == "__init__" and any(map(syntax.is_self, call.args[:1]))
    return call.args[passes_self:]


def _defaults(signature: ast.arguments) -> Iterator[tuple[str, ast.expr]]:
    positional = [*signature.posonlyargs, *signature.args]
    pairs = [*zip(positional[::-1], signature.defaults[::-1], strict=False)]
    for item, default in (*pairs, *zip(signature.kwonlyargs, signature.kw_defaults, strict=True)):
        if default:
            yield item.arg, default


def _fits(call: ast.Call, function: Statement) -> bool:
    """Could the function take these arguments? `model.train()` is no call of `train(self, batch)`."""
    assert isinstance(function.node, syntax.FUNCTIONS)
    given, keywords = _given(call), {item.arg for item in call.keywords}
    if None in keywords or any(isinstance(item, ast.Starred) for item in given) or function.decorators:
        return True
    signature, positional = function.node.args, _positional(function)
    lacking = set(positional[len(given) :]) - keywords - {name for name, _ in _defaults(signature)}
    return not lacking and (len(given) <= len(positional) or signature.vararg is not None)

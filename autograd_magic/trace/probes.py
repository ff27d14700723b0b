"""Compile the user's code with calls that tell a `Timeline` where it is.

The timeline is a constant of the compiled code, so probes need no name in the user's namespace.
"""

from __future__ import annotations

import ast
import contextlib
import functools
import re
import weakref
from collections.abc import Iterator
from types import CodeType
from typing import Any

from autograd_magic.program import syntax
from autograd_magic.program.gates import gates_in, increment_of
from autograd_magic.program.ipython_syntax import shell_call
from autograd_magic.program.source import Source, Statement, blocks_of
from autograd_magic.trace.execute import compile_groups, is_future, register_lines, room_to_recurse

_PLACEHOLDER = "\0autograd_magic timeline"
# These read a function's bytecode, and would choke on a probe.
_COMPILING_DECORATORS = frozenset({"jit", "njit", "vectorize", "guvectorize", "cfunc", "stencil"})
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_VALUES = (*syntax.REFERENCES, ast.Call, ast.BinOp, ast.UnaryOp, ast.IfExp, ast.ListComp, ast.DictComp)
_PLAIN_CALLS = frozenset({"int", "float", "str", "len", "abs", "item", "detach", "clone", "to", "numel"})
_WORTH_A_VISIT = re.compile(r"\b(for|else|and|or|get_ipython)\b")
_MAY_COUNT = re.compile(r"[<>%+]|[=!]=|\bin\b")
_BRACKETED_DEPTHS = (100, 8, 4, 2, 1)
_compiled: weakref.WeakKeyDictionary[Source, dict[tuple[int, bool], list[CodeType]]] = (
    weakref.WeakKeyDictionary()
)


def probed_code(source: Source, timeline: object, future_flags: int, values: bool) -> list[CodeType]:
    """One code object for each top-level statement of a cell, or one for a whole module.

    With `values`, the timeline also sees what each expression gives.
    """
    by_flags, flags = _compiled.setdefault(source, {}), (future_flags, values)
    if flags not in by_flags:
        with room_to_recurse():
            by_flags[flags] = _compile(source, future_flags, values)
    else:
        register_lines(source)
    return [_bind(code, timeline) for code in by_flags[flags]]


def _compile(source: Source, future_flags: int, values: bool) -> list[CodeType]:
    """Compile with probes. They add blocks, whose nesting Python limits, so the innermost may give way."""
    for depth in _BRACKETED_DEPTHS:
        with contextlib.suppress(SyntaxError):
            return compile_groups(source, _Prober(source, values, depth).groups, future_flags)
    return compile_groups(source, _Prober(source, values, 0).groups, future_flags)


def _bind(code: CodeType, timeline: object) -> CodeType:
    def bound(constant: Any) -> Any:
        if isinstance(constant, CodeType):
            return _bind(constant, timeline)
        return timeline if isinstance(constant, str) and constant == _PLACEHOLDER else constant

    return code.replace(co_consts=tuple(map(bound, code.co_consts)))


def _is_docstring(node: ast.stmt) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def is_probed(statement: Statement) -> bool:
    """Will a probe announce this statement when it runs?"""
    if is_future(statement.node) or _is_docstring(statement.node):
        return False
    scope = next((outer for outer in statement.ancestors if outer.name), None)
    return scope is None or _takes_probes(scope)


def _takes_probes(function: Statement) -> bool:
    return function.is_function and _COMPILING_DECORATORS.isdisjoint(function.decorators)


def _is_generator(function: Statement | None) -> bool:
    if function is None or "yield" not in function.source.text:
        return False
    own = (inner for inner in function.inner if inner.function is function)
    return any(isinstance(node, (ast.Yield, ast.YieldFrom)) for inner in own for node in inner.expressions)


def _call(method: str, at: ast.stmt | ast.expr, *arguments: ast.expr | int) -> ast.Call:
    values = [ast.Constant(value) if isinstance(value, int) else value for value in arguments]
    call = ast.Call(ast.Attribute(ast.Constant(_PLACEHOLDER), method, ast.Load()), values, [])
    call.lineno = call.end_lineno = at.lineno
    call.col_offset = call.end_col_offset = at.col_offset
    return call


def _announce(method: str, at: ast.stmt, *arguments: int) -> ast.stmt:
    call = _call(method, at, *arguments)
    return ast.copy_location(ast.Expr(call), call)


def _bracketed(body: list[ast.stmt], enter: ast.stmt, at: ast.stmt) -> list[ast.stmt]:
    return [enter, ast.copy_location(ast.Try(body, [], [], [_announce("leave", at)]), enter)]


class _Prober:
    """Parses a source anew, and probes it. `groups` has what each top-level statement became."""

    def __init__(self, source: Source, values: bool, depth: int) -> None:
        """No block is added to a statement that is `depth` deep in its function."""
        self._values = values
        self._depth = depth
        self._statements = iter(source.statements)
        self._is_generator = functools.cache(_is_generator)
        self.groups = [self._probed(node) for node in ast.parse(source.python).body]

    def _probed(self, node: ast.stmt) -> list[ast.stmt]:
        """Visits in reading order, in step with `source.statements`."""
        statement = next(self._statements)
        probed = is_probed(statement)
        counts = _CountProber(statement, node) if probed and _has_text(statement, _MAY_COUNT) else None
        if probed and not statement.name and self._values:
            _ValueProber(statement, node).generic_visit(node)
        if counts and counts.probes:
            counts.generic_visit(node)
        if probed and not statement.name and _has_text(statement, _WORTH_A_VISIT):
            _ExpressionProber(statement).generic_visit(node)
        for block in blocks_of(node):
            block[:] = [new for child in block for new in self._probed(child)]
        if (
            isinstance(node, syntax.FUNCTIONS)
            and self._depth
            and _takes_probes(statement)
            and not self._is_generator(statement)
        ):
            docstring = node.body[:1] if _is_docstring(node.body[0]) else []
            if body := node.body[len(docstring) :]:
                node.body = docstring + _bracketed(body, _announce("call", node, statement.serial), node)
        if not probed:
            return [node]
        has_room = len(statement.enclosing) < self._depth
        for handler in getattr(node, "handlers", ()):
            handler.body.insert(0, _announce("caught", handler.body[0], statement.serial))
        if isinstance(node, ast.With) and has_room and statement.calls_to("suppress"):
            passing_on = ast.ExceptHandler(
                None, None, [_announce("caught", node, statement.serial), ast.Raise()]
            )
            node.body = [ast.copy_location(ast.Try(node.body, [passing_on], [], []), node)]
        # A generator's frame interleaves with its consumer's, so it has no calls or loops to bracket.
        if self._is_generator(statement.function):
            if isinstance(node, ast.For):
                node.iter = _call("drawn", node.iter, statement.serial, statement.inner[-1].serial, node.iter)
            return [_announce("at_in_generator", node, statement.serial), node]
        announce = _announce("at", node, statement.serial)
        if isinstance(node, ast.For) and has_room:
            node.iter = _call("items", node.iter, node.iter)
        elif isinstance(node, ast.While) and has_room:
            node.test = ast.BoolOp(ast.And(), [_call("again", node.test), node.test])
        else:
            return [announce, node]
        node.body = [_going_on_after_stop(node)]
        return [announce, *_bracketed([node], _announce("loop", node, statement.serial), node)]


def _going_on_after_stop(loop: ast.For | ast.While) -> ast.stmt:
    stop = _call("ends_iteration", loop)
    return ast.copy_location(ast.Try(loop.body, [ast.ExceptHandler(stop, None, [ast.Pass()])], [], []), loop)


def _has_text(statement: Statement, pattern: re.Pattern[str]) -> bool:
    """Do its lines match? Far quicker than a visit of its nodes."""
    node = statement.node
    lines = statement.source.python_lines[node.lineno - 1 : node.end_lineno]
    return any(map(pattern.search, lines))


class _CountProber(ast.NodeTransformer):
    """Shows the timeline the numbers that conditions compare, and lets it add to a counter."""

    def __init__(self, statement: Statement, copy: ast.stmt) -> None:
        self.probes: dict[ast.AST, tuple[str, Any]] = {}
        for index, gate in enumerate(gates_in(copy)):
            places = [place for place, node in enumerate(gate.operands) if not isinstance(node, ast.Constant)]
            for place in places:
                arguments = (statement.serial, index), place, place == places[-1]
                self.probes[gate.operands[place]] = "operand", arguments
        if amount := increment_of(copy):
            self.probes[amount] = "increment", (statement.serial,)

    def visit(self, node: ast.AST) -> ast.AST:
        if isinstance(node, ast.stmt):
            return node
        self.generic_visit(node)
        if node not in self.probes or not isinstance(node, ast.expr):
            return node
        method, arguments = self.probes[node]
        return _call(method, node, *map(ast.Constant, arguments), node)


class _ValueProber(ast.NodeTransformer):
    """Shows the timeline each value that may be or hold a tensor."""

    def __init__(self, statement: Statement, copy: ast.stmt) -> None:
        self._serial = statement.serial
        expressions = syntax.expressions_of(copy)
        self._indices = {node: index for index, node in enumerate(expressions)}
        self._callees = {node.func for node in expressions if isinstance(node, ast.Call)}
        self._annotation = getattr(copy, "annotation", None)

    def visit(self, node: ast.AST) -> ast.AST:
        if isinstance(node, (ast.stmt, ast.excepthandler, ast.match_case)) or node is self._annotation:
            return node
        if shell_call(node):
            return node
        self.generic_visit(node)
        is_read = isinstance(getattr(node, "ctx", ast.Load()), ast.Load)
        if isinstance(node, _VALUES) and is_read and node in self._indices and node not in self._callees:
            return _call("saw", node, self._serial, self._indices[node], node)
        return node


class _ExpressionProber(ast.NodeTransformer):
    """Lets the timeline decide whether a shell line or magic runs, and where a comprehension ends.

    It also hears which arms of a conditional run.
    """

    def __init__(self, statement: Statement) -> None:
        self._statement = statement
        self._lambdas = 0  # around the node; two on one line could not be told apart to take probes out again

    def visit(self, node: ast.AST) -> ast.AST:
        if isinstance(node, ast.stmt):
            return node
        if isinstance(node, ast.Call) and shell_call(node):
            allowed = _call("allows_shell", node, self._statement.serial)
            return ast.copy_location(ast.IfExp(allowed, node, ast.List([], ast.Load())), node)
        self._lambdas += isinstance(node, ast.Lambda)
        self.generic_visit(node)
        self._lambdas -= isinstance(node, ast.Lambda)
        if isinstance(node, ast.IfExp) and not self._lambdas:
            node.body, node.orelse = self._announced_arms(node)
        elif isinstance(node, ast.BoolOp) and not self._lambdas:
            node.values[1:] = self._announced_arms(node)
        if isinstance(node, _COMPREHENSIONS) and _may_train(node):
            serial = self._statement.serial
            for clause in node.generators:
                if not clause.is_async:
                    clause.iter = _call("drawn", clause.iter, serial, serial, clause.iter)
        return node

    def _announced_arms(self, node: ast.expr) -> Iterator[ast.expr]:
        for key, arm in syntax.arms(node):
            takes = _call("takes", arm, ast.Constant((self._statement.serial, key)))  # type: ignore[arg-type]
            yield ast.copy_location(ast.BoolOp(ast.Or(), [takes, arm]), arm)


def _may_train(node: ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp) -> bool:
    """Does an item call anything that could run a backward pass?"""
    parts = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
    calls = (inner for part in parts for inner in ast.walk(part) if isinstance(inner, ast.Call))
    return any(syntax.called_name(call) not in _PLAIN_CALLS for call in calls)

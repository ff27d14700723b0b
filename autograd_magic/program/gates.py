"""Find the conditions that a count may decide, such as `i % 100 == 0`, and the counts kept by hand."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from autograd_magic.program import syntax

_TESTS: dict[type[ast.cmpop], Callable[[Any, Any], bool]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda value, members: value in members,
    ast.NotIn: lambda value, members: value not in members,
}
_OWN_SCOPES = (ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


@dataclass(frozen=True, eq=False)
class Gate:
    """`value % period <test> bound`, with or without the period."""

    node: ast.expr
    value: ast.expr
    period: ast.expr | None
    bound: ast.expr
    test: Callable[[Any, Any], bool]

    @property
    def operands(self) -> tuple[ast.expr, ast.expr, ast.expr]:
        return self.value, self.period or ast.Constant(0), self.bound

    def holds(self, value: float, period: float, bound: Any) -> bool:
        return self.test(value % period if period else value, bound)


def gates_in(statement: ast.stmt) -> list[Gate]:
    """The gates of a statement's own expressions, in an order that every parse agrees on."""
    if isinstance(statement, (ast.Assert, ast.ClassDef, *syntax.FUNCTIONS)):
        return []
    found = filter(None, (_gate(*part) for part in _parts(statement)))
    return [gate for gate in found if all(map(_may_be_number, gate.operands))]


def _parts(statement: ast.stmt) -> Iterator[tuple[ast.AST, bool]]:
    """Each expression, and whether only its truth is used."""
    pending: list[tuple[ast.AST, bool]] = [(statement, False)]
    while pending:
        node, is_truth = pending.pop()
        yield node, is_truth
        is_logic = isinstance(node, ast.BoolOp) or isinstance(getattr(node, "op", None), ast.Not)
        pending += [
            (part, is_logic or part is getattr(node, "test", None))
            for part in ast.iter_child_nodes(node)
            if isinstance(part, ast.expr) and not isinstance(part, _OWN_SCOPES)
        ]


def _gate(node: ast.AST, is_truth: bool) -> Gate | None:
    match node:
        case ast.Compare(left, [op], [bound]) if type(op) in _TESTS:
            if isinstance(left, ast.BinOp) and isinstance(left.op, ast.Mod):
                return Gate(node, left.left, left.right, bound, _TESTS[type(op)])
            return Gate(node, left, None, bound, _TESTS[type(op)])
        case ast.BinOp(value, ast.Mod(), period) if is_truth:
            return Gate(node, value, period, ast.Constant(0), operator.ne)
    return None


def _may_be_number(node: ast.expr) -> bool:
    return type(node.value) in (int, float) if isinstance(node, ast.Constant) else True


def increment_of(statement: ast.stmt) -> ast.expr | None:
    """The `1` of `steps += 1` or `self.t = self.t + 1`."""
    match statement:
        case ast.AugAssign(ast.Name() | ast.Attribute(), ast.Add(), amount):
            pass
        case ast.Assign([ast.Name() | ast.Attribute() as target], ast.BinOp(left, ast.Add(), amount)) if (
            syntax.keys_of(target) == syntax.keys_of(left)
        ):
            pass
        case _:
            return None
    is_plain = isinstance(amount, (ast.Constant, ast.Name, ast.Attribute))
    return amount if is_plain and _may_be_number(amount) else None

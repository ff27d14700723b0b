"""Tell a condition that the configuration decides from one that may change as a loop goes on."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Sequence

from autograd_magic.program import syntax
from autograd_magic.program.program import Program
from autograd_magic.program.source import Statement

_ABOUT_TYPES = frozenset({"isinstance", "issubclass", "callable", "is_tensor", "is_available", "dim"})
_FIXED_ATTRIBUTES = frozenset({"training", "ndim", "dtype", "device", "is_cuda"})
_OPERATORS = (ast.BoolOp, ast.BinOp, ast.UnaryOp, ast.Compare, ast.Tuple, ast.List, ast.Set, ast.IfExp)


class Settings:
    """A setting is what the user's code sets, and no line that repeats does. In doubt it is none."""

    def __init__(
        self,
        program: Program,
        repeated: Sequence[Statement],
        taken: Collection[tuple[int, syntax.ArmKey]],
        settled: Collection[ast.expr],
    ) -> None:
        self._program = program
        self._repeated = repeated
        self._taken = taken
        self._settled = settled
        self._asked: set[tuple[Statement, str]] = set()

    def decide(self, node: ast.expr, line: Statement) -> bool:
        """Will this expression of a line that ran always come out as it did?"""
        if node in self._settled:
            return True
        match node:
            case ast.Constant():
                return True
            case ast.BoolOp(values=[first, *_]):
                tried = (arm for key, arm in syntax.arms(node) if (line.serial, key) in self._taken)
                return all(self.decide(part, line) for part in (first, *tried))
            case ast.Compare(left=ast.Name(id=name), ops=[ast.Is() | ast.IsNot()]) if _is_parameter(
                name, line
            ):
                return True  # a caller that came to pass something else would need a branch of its own
            case ast.Call():
                return syntax.called_name(node) in _ABOUT_TYPES
            case ast.Name(id=name):
                return self._is_fixed_name(name, line)
            case ast.Attribute(attr=key) if key in _FIXED_ATTRIBUTES:
                return True
            case ast.Attribute(value=owner, attr=key) | ast.Subscript(owner, ast.Constant(value=str(key))):
                is_self = isinstance(owner, ast.Name) and owner.id == "self"
                return self._is_option(key) and (is_self or self.decide(owner, line))
        parts = (part for part in ast.iter_child_nodes(node) if isinstance(part, ast.expr))
        return isinstance(node, _OPERATORS) and all(self.decide(part, line) for part in parts)

    def _is_fixed_name(self, name: str, line: Statement) -> bool:
        if any(name in _bound_by(other) and _shares(name, line, other) for other in self._repeated):
            return False
        function = line.function
        if function is None or name not in function.parameters or function not in self._repeated:
            return True
        if (function, name) in self._asked:
            return False
        self._asked.add((function, name))
        is_fixed = self._is_fixed_argument(function, name)
        self._asked.remove((function, name))
        return is_fixed

    def _is_fixed_argument(self, function: Statement, name: str) -> bool:
        if name in ("self", "cls"):
            return False
        position = [p for p in function.parameters if p not in ("self", "cls")].index(name)
        is_unnamed = function.name in ("forward", "__call__")  # any call may be one of it
        calls = [
            (call, line)
            for line in self._repeated
            for call in (line.calls if is_unnamed else line.calls_to(function.name))
        ]
        for call, line in calls:
            given = [item.value for item in call.keywords if item.arg in (name, None)]
            given += [item for item in call.args if isinstance(item, ast.Starred)]
            if not all(self.decide(value, line) for value in (*given, *call.args[position : position + 1])):
                return False
        return bool(calls)  # else it is a library that calls it

    def _is_option(self, key: str) -> bool:
        """What the user's code never sets is a library's or a property, and may be a counter."""
        if any(key in line.stored_keys for line in self._repeated):
            return False
        spelling = re.escape(key).replace("_", "[-_]")
        setting = re.compile(rf"""\b{spelling}\s*(:[^=\n]+)?=(?!=)|["']{spelling}["']\s*:|--{spelling}["']""")
        is_set = any(setting.search(source.text) for source in self._program.sources)
        return is_set and not self._program.functions_named(key)


def _is_parameter(name: str, line: Statement) -> bool:
    return line.function is not None and name in line.function.parameters


def _bound_by(line: Statement) -> set[str]:
    """Also by `with`, `:=` and comprehensions, and what a method that it calls may change."""
    names = (node for node in line.expressions if isinstance(node, ast.Name))
    receivers = (syntax.key_of(syntax.receiver(call) or call) or "" for call in line.calls)
    return {*line.stored_keys, *receivers, *(node.id for node in names if isinstance(node.ctx, ast.Store))}


def _shares(name: str, line: Statement, other: Statement) -> bool:
    """May the name mean the same variable in both?"""
    function = other.function
    if function is None or function in line.ancestors:
        return True
    is_declared = any(name in getattr(inner.node, "names", ()) for inner in function.inner)
    return is_declared or name not in function.assigned_names.union(function.parameters)

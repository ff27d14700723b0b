"""Small changes to statements."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from autograd_magic.program.source import Statement


@dataclass(frozen=True)
class Insert:
    statement: Statement
    code: str
    after: bool = False


@dataclass(frozen=True)
class Remove:
    statement: Statement


@dataclass(frozen=True)
class Wrap:
    """Put a statement under a `with` header."""

    statement: Statement
    header: str


@dataclass(frozen=True)
class Rewrite:
    """Replace a stretch of one statement's text."""

    statement: Statement
    span: tuple[int, int]
    code: str


Change = Insert | Remove | Wrap | Rewrite


def rewrite(statement: Statement, node: ast.expr | ast.stmt | ast.keyword, code: str) -> Rewrite:
    return Rewrite(statement, statement.source.span(node), code)


def operand(statement: Statement, node: ast.expr) -> str:
    """The expression's text, in brackets if a method call or an operator would bind tighter."""
    code = statement.source.code(node)
    is_atom = isinstance(node, (ast.Name, ast.Attribute, ast.Subscript, ast.Call, ast.Constant))
    return code if is_atom else f"({code})"


def call_on(statement: Statement, node: ast.expr, method: str) -> Rewrite:
    """`a + b` becomes `(a + b).detach()`."""
    return rewrite(statement, node, f"{operand(statement, node)}.{method}()")


def splice(text: str, replacements: Iterable[tuple[tuple[int, int], str]]) -> str:
    """Of replacements that overlap, the one that starts last wins."""
    limit = len(text)
    for (start, end), code in sorted(set(replacements), reverse=True):
        if end <= limit:
            text, limit = text[:start] + code + text[end:], start
    return text


def code_with(statement: Statement, node: ast.expr | ast.stmt, parts: Mapping[ast.expr, str]) -> str:
    """The node's text, with these parts of it replaced."""
    source = statement.source
    offset, _ = source.span(node)
    spans = ((source.span(part), code) for part, code in parts.items())
    return splice(source.code(node), [((start - offset, end - offset), code) for (start, end), code in spans])


def with_comment(statement: Statement, code: str) -> str:
    """Its code for another place, with the comment that ends its last line."""
    source = statement.source
    rest = source.python[source.span(statement.node)[1] :].partition("\n")[0].rstrip()
    return code + rest if rest.lstrip().startswith("#") else code

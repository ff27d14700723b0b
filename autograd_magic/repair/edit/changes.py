"""Small changes to statements."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from autograd_magic.program import syntax
from autograd_magic.program.source import Statement


@dataclass(frozen=True)
class Insert:
    """Put code before a statement, or after it."""

    statement: Statement
    code: str
    after: bool = False


@dataclass(frozen=True)
class Remove:
    """Take a statement out. Its comments stay."""

    statement: Statement


@dataclass(frozen=True)
class Wrap:
    """Put a statement under a `with` header."""

    statement: Statement
    header: str
    continues: bool = False  # the block that the statement before it is put in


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
    """`a + b` becomes `(a + b).detach()`. Brackets that it has already are used."""
    python, (start, end) = statement.source.python, statement.source.span(node)
    is_argument = any(node in call.args for call in statement.calls)
    if python[start - 1 : start] + python[end : end + 1] == "()" and not is_argument:
        return Rewrite(statement, (start - 1, end + 1), f"{python[start - 1 : end + 1]}.{method}()")
    return rewrite(statement, node, f"{operand(statement, node)}.{method}()")


def splice(text: str, replacements: Iterable[tuple[tuple[int, int], str]]) -> str:
    """The text with these spans replaced. Of two that overlap, the one that starts last wins."""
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
    """`code`, followed by the comment that ends the statement's last line."""
    source = statement.source
    rest = source.python[source.span(statement.node)[1] :].partition("\n")[0].rstrip()
    return code + rest if rest.lstrip().startswith("#") else code


def block_code(statements: Iterable[Statement]) -> str:
    """The code of these statements for another place, each with its comment."""
    return "\n".join(with_comment(statement, statement.code) for statement in statements)


def wrapped_together(statements: Sequence[Statement], header: str) -> tuple[Change, ...]:
    """Put neighbouring statements under one `with` header."""
    return tuple(Wrap(own, header, continues=own is not statements[0]) for own in statements)


def with_keyword(
    statement: Statement, call: ast.Call, name: str, value: str, instead_of: str = ""
) -> Rewrite:
    """Pass `name=value`: in place of that keyword or of `instead_of`, or else as the last argument."""
    source, new = statement.source, f"{name}={value}"
    if old := syntax.keyword(call, name) or syntax.keyword(call, instead_of):
        return rewrite(statement, old, new)
    if not (spans := argument_spans(statement, call)):
        end = source.span(call)[1] - 1
        return Rewrite(statement, (end, end), new)
    start, end = spans[-1]
    before = source.python[:start].rpartition("\n")[2]
    newline = "\r\n" if "\r\n" in source.python else "\n"
    # Arguments that have a line each get one more.
    return Rewrite(statement, (end, end), f",{newline + before if before.isspace() else ' '}{new}")


def argument_spans(statement: Statement, call: ast.Call) -> list[tuple[int, int]]:
    """The spans of a call's arguments, in the order written. The last includes brackets of its own."""
    python, (_, end) = statement.source.python, statement.source.span(call)
    spans = sorted([*map(statement.source.span, call.args), *map(statement.source.span, call.keywords)])
    if spans:
        rest = python[spans[-1][1] : end - 1]
        spans[-1] = spans[-1][0], spans[-1][1] + rest.partition("#")[0].rfind(")") + 1
    return spans


def without_decorator(function: Statement, decorator: ast.expr) -> Rewrite:
    source = function.source
    lines = source.offset(decorator.lineno, 0), source.offset((decorator.end_lineno or 0) + 1, 0)
    return Rewrite(function, lines, "")

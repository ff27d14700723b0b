"""Insert, remove and wrap statements with LibCST, which keeps comments, indentation and line ends."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import libcst as cst
from libcst import matchers

from autograd_magic.repair.edit.changes import Insert, Remove, Wrap

Move = Insert | Remove | Wrap


def restructure(python: str, moves: Sequence[Move]) -> str:
    """The text with these moves made. Raises SyntaxError."""
    try:
        return cst.parse_module(python).visit(_Restructurer(moves)).code
    except (cst.ParserSyntaxError, cst.CSTValidationError) as error:
        raise SyntaxError(str(error)) from error


class _Restructurer(cst.CSTTransformer):
    """Makes the moves. It numbers statements in reading order, as `Source.statements` does."""

    def __init__(self, moves: Sequence[Move]) -> None:
        self._by_index: dict[int, list[Move]] = {}
        for move in moves:
            self._by_index.setdefault(move.statement.index, []).append(move)
        self._inserted = "\n".join(move.code for move in moves if isinstance(move, Insert))
        self._count = 0
        self._continuing: set[cst.CSTNode] = set()  # `with` blocks that are part of the one before
        self._moves: dict[cst.CSTNode, list[Move]] = {}

    def on_visit(self, node: cst.CSTNode) -> bool:
        if isinstance(node, (cst.BaseSmallStatement, cst.BaseCompoundStatement)):
            if moves := self._by_index.get(self._count):
                self._moves[node] = moves
            self._count += 1
        return not isinstance(node, cst.BaseExpression)

    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        if isinstance(original_node, cst.SimpleStatementSuite) and self._touches(original_node):
            return cst.IndentedBlock(
                self._joined(self._lines(original_node, cst.SimpleStatementLine(original_node.body))),
                header=original_node.trailing_whitespace,
            )
        if not isinstance(original_node, (cst.Module, cst.IndentedBlock)):
            return updated_node
        body: list[cst.BaseStatement] = []
        comments: list[cst.EmptyLine] = []
        for before, after in zip(original_node.body, updated_node.body, strict=True):
            new = (
                self._lines(before, after)
                if self._touches(before)
                else self._moved(after, self._moves.get(before, []))
            )
            if not new:  # a comment may be about more than the line that went
                comments += [line for line in after.leading_lines if line.comment or not comments]
                comments += self._lost_comments(after)
            elif comments:
                kept = comments if any(line.comment for line in comments) or not new[0].leading_lines else []  # type: ignore[attr-defined]
                new[0], comments = new[0].with_changes(leading_lines=[*kept, *new[0].leading_lines]), []  # type: ignore[attr-defined]
            body += new
        footer = [*(line for line in comments if line.comment), *updated_node.footer]
        return updated_node.with_changes(body=self._joined(body), footer=footer)

    def _joined(self, statements: Sequence[Any]) -> list[cst.BaseStatement]:
        """The same, with each continuing block made part of the one before it."""
        joined: list[Any] = []
        for statement in statements:
            if statement in self._continuing:
                block, (line,) = joined[-1].body, statement.body.body
                lines = [*block.body, line.with_changes(leading_lines=statement.leading_lines)]
                joined[-1] = joined[-1].with_changes(body=block.with_changes(body=lines))
            else:
                joined.append(statement)
        return joined

    def _lost_comments(self, removed: cst.CSTNode) -> list[cst.EmptyLine]:
        """The comments on or inside a statement that goes, unless they have moved with its code."""
        found: Any = matchers.findall(removed.with_changes(leading_lines=()), matchers.Comment())
        return [cst.EmptyLine(comment=comment) for comment in found if comment.value not in self._inserted]

    def _touches(self, line: cst.CSTNode) -> bool:
        is_line = isinstance(line, (cst.SimpleStatementLine, cst.SimpleStatementSuite))
        return is_line and any(part in self._moves for part in line.body)  # type: ignore[attr-defined]

    def _lines(self, original: Any, line: cst.SimpleStatementLine) -> list[cst.BaseStatement]:
        """`a; b; c` stays on one line unless something comes between its parts."""
        parts = original.body
        moves = [self._moves.get(part, []) for part in parts]
        flat = [(position, move) for position, own in enumerate(moves) for move in own]
        if len(parts) == 1 or all(
            isinstance(m, Insert) and at == (len(parts) - 1 if m.after else 0) for at, m in flat
        ):
            return self._moved(line, [move for _, move in flat])
        lines: list[cst.BaseStatement] = []
        for position, part in enumerate(parts):
            single = cst.SimpleStatementLine(
                [part.with_changes(semicolon=cst.MaybeSentinel.DEFAULT)],
                leading_lines=line.leading_lines if position == 0 else (),
                trailing_whitespace=line.trailing_whitespace
                if position == len(parts) - 1
                else cst.TrailingWhitespace(),
            )
            lines += self._moved(single, moves[position])
        return lines

    def _moved(self, statement: Any, moves: Sequence[Move]) -> list[cst.BaseStatement]:
        if not moves:
            return [statement]
        leading, own = statement.leading_lines, [statement.with_changes(leading_lines=())]
        for move in moves:
            if isinstance(move, Wrap):
                own = [cst.parse_statement(f"{move.header}: pass").with_changes(body=cst.IndentedBlock(own))]
        if any(isinstance(move, Remove) for move in moves):
            own = []
        inserts = [move for move in moves if isinstance(move, Insert)]
        before, after = (
            [new for m in inserts if m.after is side for new in _parse(m.code)] for side in (False, True)
        )
        new = [*before, *own, *after]
        new[:1] = [first.with_changes(leading_lines=leading) for first in new[:1]]
        if any(isinstance(move, Wrap) and move.continues for move in moves):
            self._continuing.update(new)
        return new


def _parse(code: str) -> Sequence[cst.BaseStatement]:
    return cst.parse_module(code + "\n").body

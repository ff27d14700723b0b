"""Apply changes so that all other text stays as the user wrote it."""

from __future__ import annotations

import ast
import difflib
import re
from collections.abc import Sequence
from dataclasses import replace

from autograd_magic.program.ipython_syntax import split_lines
from autograd_magic.program.program import Program
from autograd_magic.program.source import Source
from autograd_magic.repair.edit.changes import Change, Insert, Remove, Rewrite, Wrap, splice


def apply(program: Program, changes: Sequence[Change]) -> Program:
    """The program with these changes made. Raises SyntaxError if the result does not parse."""
    by_source: dict[Source, list[Change]] = {}
    for change in dict.fromkeys(changes):
        by_source.setdefault(change.statement.source, []).append(change)
    return program.edited({source: _edited_text(source, own) for source, own in by_source.items()})


def _edited_text(source: Source, changes: Sequence[Change]) -> str:
    # Rewrites leave the number and order of statements alone, so their indices still hold afterwards.
    python = splice(source.python, [(c.span, c.code) for c in changes if isinstance(c, Rewrite)])
    if moves := [change for change in changes if not isinstance(change, Rewrite)]:
        from autograd_magic.repair.edit.restructure import restructure  # LibCST is slow to import

        python = restructure(python, [_in_style_of(source, move) for move in moves])
    ast.parse(python)
    return python if source.python == source.text else _with_magics(source, python)


def _in_style_of(source: Source, move: Insert | Remove | Wrap) -> Insert | Remove | Wrap:
    """Quote keys as the code around them does."""
    if (
        isinstance(move, Insert)
        and source.text.count('["') > source.text.count("['")
        and '"' not in move.code
    ):
        return replace(move, code=re.sub(r"\['(\w+)'\]", r'["\1"]', move.code))
    return move


def _with_magics(source: Source, python: str) -> str:
    """Carry an edit of the Python over to the cell, whose lines correspond one to one."""
    raw, before, after = split_lines(source.text), source.python_lines, split_lines(python)
    newline = "\r\n" if "\r\n" in source.text else "\n"
    margin = next((_indent(line) for line in raw if line.strip()), "")
    as_typed = {line.strip(): typed.strip() for line, typed in zip(before, raw, strict=False)}
    lines: list[str] = []
    for tag, start, end, start_after, end_after in difflib.SequenceMatcher(
        None, before, after, False
    ).get_opcodes():
        if tag == "equal":
            lines += [line if line.endswith("\n") else line + newline for line in raw[start:end]]
            continue
        for line in after[start_after:end_after]:
            indent, code = _indent(line), line.strip()
            lines.append(f"{margin}{indent}{as_typed.get(code, code)}{newline}" if code else newline)
    text = "".join(lines)
    return text if source.text.endswith("\n") else text.removesuffix(newline)


def _indent(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


def undone(program: Program, before: Program, after: Program) -> Program | None:
    """The program less what changed from `before` to `after`. None if those lines were edited again."""
    texts = {}
    for now, old, new in zip(program.sources, before.sources, after.sources, strict=True):
        lines, old_lines, new_lines = (split_lines(source.text) for source in (now, old, new))
        # A later edit may have put them under a `with`.
        then, later = ([line.strip() for line in own] for own in (new_lines, lines))
        blocks = difflib.SequenceMatcher(None, then, later, False).get_matching_blocks()
        for tag, start, end, start_old, end_old in difflib.SequenceMatcher(
            None, new_lines, old_lines, False
        ).get_opcodes()[::-1]:
            if tag != "equal":
                shift = next(
                    (at - own for own, at, size in blocks if own <= start and end <= own + size), None
                )
                if shift is None:
                    return None
                deeper = (
                    _indent(lines[start + shift]).removeprefix(_indent(new_lines[start]))
                    if start < end
                    else ""
                )
                lines[start + shift : end + shift] = [deeper + line for line in old_lines[start_old:end_old]]
                texts[now] = "".join(lines)
    return program.edited(texts)

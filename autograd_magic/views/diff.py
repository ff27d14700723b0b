"""The lines that an edit changes, with a little context. A block that is only indented anew is summed up."""

from __future__ import annotations

import difflib
import functools
import itertools
import textwrap
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal, NamedTuple

from autograd_magic.schema import Contents, Edit, Repair

_MOST_WRAPPED_LINES = 3  # of a longer block, only the ends are shown


class DiffLine(NamedTuple):
    sign: Literal["+", "-", " "]
    text: str


class _Block(NamedTuple):
    """Lines that one text has under a header, and the other has without it."""

    header: int  # in the text that has it; the lines follow
    start: int  # in the other text
    length: int


def hunks(edit: Edit, report: Contents | None = None) -> list[list[DiffLine]]:
    """Each run of changed lines between one line of context, without their common indentation.

    With the report that the edit is from, wrapped lines go by their numbers.
    """
    before, after = _summed_up(edit, _first_line(edit, report))
    found = []
    for group in difflib.SequenceMatcher(None, before, after, autojunk=False).get_grouped_opcodes(1):
        hunk: list[DiffLine] = []
        for tag, old_start, old_end, new_start, new_end in group:
            old, new = before[old_start:old_end], after[new_start:new_end]
            if tag == "equal":
                hunk += [DiffLine(" ", line.text) for line in old if line.text.strip()]
            else:
                hunk += [*(DiffLine("-", line.text) for line in old), *new]
        found.append(hunk)
    dedented = iter(textwrap.dedent("\n".join(line.text for hunk in found for line in hunk)).split("\n"))
    return [[DiffLine(line.sign, next(dedented)) for line in hunk] for hunk in found]


def one_line_change(edit: Edit, report: Contents) -> tuple[str, str] | None:
    """The place and text of the one line that an edit writes, if it is that simple."""
    before, after, first = _lines(edit.before), _lines(edit.after), _first_line(edit, report)
    changes = _changes(before, after)
    if first is None or len(changes) != 1:
        return None
    start, end, new_start, new_end = changes[0]
    if new_end - new_start != 1 or end - start > 1:
        return None
    code = after[new_start]
    neighbours = [("as", start)] if end > start else [("before", start), ("after", start - 1)]
    for word, index in neighbours:
        if 0 <= index < len(before) and before[index].strip() and _indent(before[index]) == _indent(code):
            return f"{edit.title}, {word} line {first + index}", code.strip()
    return None


def place_of(edit: Edit, report: Contents) -> str:
    """Its cell or file, with the lines that it changes if their numbers are known."""
    before, first = _lines(edit.before), _first_line(edit, report)
    changes = _changes(before, _lines(edit.after))
    if first is None or not changes:
        return edit.title
    start, end = changes[0][0], changes[-1][1]
    if start < end:
        return f"{edit.title}, {_span(first, start, end - start)}"
    return f"{edit.title}, after line {first + start - 1}" if start else f"{edit.title}, before line {first}"


def optional_edits(repair: Repair) -> list[Edit]:
    """What a repair's edits add to its essential ones."""
    essential = {edit.before: edit.after for edit in repair.essential}
    further = (replace(edit, before=essential.get(edit.before, edit.before)) for edit in repair.edits)
    return [edit for edit in further if edit.before != edit.after]


def _changes(before: list[str], after: list[str]) -> list[list[int]]:
    """The start and end of each run of changed lines, in one text and then in the other."""
    opcodes = difflib.SequenceMatcher(None, before, after, autojunk=False).get_opcodes()
    return [bounds for tag, *bounds in opcodes if tag != "equal"]


def _first_line(edit: Edit, report: Contents | None) -> int | None:
    """The number of its first line as the user sees it, if the lines that the report quotes settle that."""
    if report is None or report.repair is None:
        return None
    others = (own for other in report.repair.alternatives for own in other.edits)
    originals = {own.before for own in (*report.repair.edits, *others)}
    if edit.before not in originals:  # an optional edit starts from the edited text
        return None
    if edit.file:
        return 1
    places = [annotation.place for finding in report.findings for annotation in finding.annotations]
    places += filter(None, (node.place for node in report.graph.nodes))
    texts = [line.strip() for line in _lines(edit.before)]
    possible = [
        {place.line - index for index, text in enumerate(texts) if text == place.text.expandtabs(4)}
        for place in places
        if (place.cell, place.cell_id, place.file) == (edit.cell, edit.cell_id, edit.file)
    ]
    agreed = set.intersection(*possible) if possible else set()
    return min(agreed) if len(agreed) == 1 else None


def _summed_up(edit: Edit, first: int | None) -> tuple[list[DiffLine], list[DiffLine]]:
    """Both texts, signed as if new. Of a wrapped or unwrapped block, only the second keeps its ends."""
    old, new = _lines(edit.before), _lines(edit.after)
    before, after = ([[DiffLine("+", text)] for text in lines] for lines in (old, new))

    def sum_up(verb: str, header: list[DiffLine], old_start: int, new_start: int, length: int) -> None:
        header[0] = DiffLine("+", f"{header[0].text}  # {verb} {_span(first, old_start, length)}")
        ends = new[new_start : new_start + length]
        if length > _MOST_WRAPPED_LINES:
            ends[1:-1] = [f"{' ' * _indent(ends[1] if ends[1].strip() else ends[0])}..."]
        before[old_start : old_start + length] = [[]] * length
        after[new_start : new_start + length] = [[DiffLine(" ", text) for text in ends]] + [[]] * (length - 1)

    for block in _wrapped(old, new):
        sum_up("wrap", after[block.header], block.start, block.header + 1, block.length)
    for block in _wrapped(new, old):
        sum_up("unwrap", before[block.header], block.header + 1, block.start, block.length)
    return [line for own in before for line in own], [line for own in after for line in own]


def _wrapped(bare: list[str], nested: list[str]) -> Iterator[_Block]:
    """Each new header whose whole body is old lines, in order and all moved in alike."""
    one, other = ([line.strip() for line in lines] for lines in (bare, nested))
    for tag, _, start, _, end in difflib.SequenceMatcher(None, one, other, autojunk=False).get_opcodes():
        header = nested[end - 1] if tag in ("insert", "replace") else ""
        if not header.endswith(":"):
            continue
        body = list(itertools.takewhile(functools.partial(_is_under, header), nested[end:]))
        while body and not body[-1].strip():
            body.pop()
        own = bare[start : start + len(body)]
        if body and own and _indent(own[0]) == _indent(header) and _dedented(own) == _dedented(body):
            yield _Block(end - 1, start, len(body))


def _span(first: int | None, start: int, length: int) -> str:
    if first is None:
        return "this line" if length == 1 else f"these {length:,} lines"
    start += first
    return f"line {start}" if length == 1 else f"lines {start} to {start + length - 1}"


def _is_under(header: str, line: str) -> bool:
    return not line.strip() or _indent(line) > _indent(header)


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _dedented(lines: list[str]) -> str:
    return textwrap.dedent("\n".join(lines))


def _lines(source: str) -> list[str]:
    # Not splitlines(): a form feed or U+2028 in a string does not end a line of Python.
    return source.replace("\r\n", "\n").rstrip("\n").expandtabs(4).split("\n")

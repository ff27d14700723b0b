"""The lines that an edit changes, with a little context."""

from __future__ import annotations

import difflib
import textwrap
from dataclasses import replace
from typing import Literal, NamedTuple

from autograd_magic.report import Edit, Repair


class DiffLine(NamedTuple):
    sign: Literal["+", "-", " "]
    text: str


def hunks(edit: Edit) -> list[list[DiffLine]]:
    """Each run of changed lines between one line of context, without their common indentation."""
    before, after = _lines(edit.before), _lines(edit.after)
    found = []
    for group in difflib.SequenceMatcher(None, before, after, autojunk=False).get_grouped_opcodes(1):
        hunk: list[DiffLine] = []
        for tag, old_start, old_end, new_start, new_end in group:
            if tag == "equal":
                hunk += [DiffLine(" ", text) for text in before[old_start:old_end] if text.strip()]
            else:
                hunk += [DiffLine("-", text) for text in before[old_start:old_end]]
                hunk += [DiffLine("+", text) for text in after[new_start:new_end]]
        found.append(hunk)
    dedented = iter(textwrap.dedent("\n".join(line.text for hunk in found for line in hunk)).split("\n"))
    return [[DiffLine(line.sign, next(dedented)) for line in hunk] for hunk in found]


def optional_edits(repair: Repair) -> list[Edit]:
    """What its edits add to the essential ones."""
    essential = {edit.before: edit.after for edit in repair.essential}
    further = (replace(edit, before=essential.get(edit.before, edit.before)) for edit in repair.edits)
    return [edit for edit in further if edit.before != edit.after]


def _lines(source: str) -> list[str]:
    # Not splitlines(): a form feed or U+2028 in a string does not end a line of Python.
    return source.replace("\r\n", "\n").rstrip("\n").expandtabs(4).split("\n")

"""Carry an edit over to text whose lines do not end in line feeds alone."""

from __future__ import annotations

import difflib
from collections.abc import Iterator, Sequence

from autograd_magic.cli.document import with_line_feeds
from autograd_magic.program.ipython_syntax import split_lines


def matched_lines(old: Sequence[str], new: Sequence[str]) -> Iterator[tuple[str, int | None]]:
    """Each new line, and its index among the old ones if it is unchanged."""
    matcher = difflib.SequenceMatcher(None, old, new, autojunk=False)
    for tag, old_start, _, start, end in matcher.get_opcodes():
        for step, line in enumerate(new[start:end]):
            yield line, old_start + step if tag == "equal" else None


def with_ends_of(saved: str, edited: str) -> str:
    """`edited` with the line ends of `saved`. A new line takes that of the line above."""
    old = split_lines(saved)
    ends = [line[len(line.rstrip("\r\n")) :] for line in old]
    end = next(filter(None, ends), "\n")
    lines: list[str] = []
    for line, index in matched_lines([*map(with_line_feeds, old)], split_lines(edited)):
        end = end if index is None else ends[index] or end
        if line == end == "\n" and lines and lines[-1].endswith("\r"):  # together they would be one line end
            end = "\r"
        lines.append(line.replace("\n", end))
    return "".join(lines)

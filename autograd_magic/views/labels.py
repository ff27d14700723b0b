"""Text that has to fit in a box."""

from __future__ import annotations

import itertools
import unicodedata
from collections.abc import Iterable, Sequence

from autograd_magic.schema import Place
from autograd_magic.views.wording import one_line

COLUMNS = 24
_TITLE_COLUMNS = 20
# Generous widths of one character, since the reader's fonts are unknown.
CODE_WIDTH, TITLE_WIDTH, TAG_WIDTH, HEADING_WIDTH, CAPTION_WIDTH = 7.3, 7.0, 6.6, 6.4, 5.9


def width_of(text: str, character_width: float) -> int:
    return round(character_width * sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text))


def abbreviated(texts: Iterable[str], columns: int = COLUMNS) -> dict[str, str]:
    """Each text without its middle; those that would then read alike keep the part that differs."""
    whole = {text: one_line(text) for text in texts}
    alike: dict[str, set[str]] = {}
    for line in whole.values():
        alike.setdefault(_ends(line, columns), set()).add(line)
    short: dict[str, str] = {}
    for ends, lines in alike.items():
        short |= _told_apart(sorted(lines), columns) if len(lines) > 1 else dict.fromkeys(lines, ends)
    return {text: short[line] for text, line in whole.items()}


def where(places: Sequence[Place]) -> str:
    """`In [2], line 3`; for several, the stretch that they cover, and how many more lie elsewhere."""
    if not places:
        return ""
    title = places[-1].title
    lines = sorted({place.line for place in places if place.title == title})
    elsewhere = len({place for place in places if place.title != title})
    stretch = f"lines {lines[0]}\N{EN DASH}{lines[-1]}" if lines[1:] else f"line {lines[0]}"
    return f"{_ends(one_line(title), _TITLE_COLUMNS)}, {stretch}" + (f" (+{elsewhere})" if elsewhere else "")


def _ends(text: str, columns: int) -> str:
    return text if len(text) <= columns else f"{text[: columns // 2]}…{text[1 - columns // 2 :]}"


def _told_apart(lines: Sequence[str], columns: int) -> dict[str, str]:
    """The lines with only their shared start and end abbreviated. If that leaves them long, they stay so."""
    start = _shared_start(lines)
    end = _shared_start([line[start:][::-1] for line in lines])
    part = columns // 2 - 1
    return {
        line: _ends(line[:start], part + 3)
        + line[start : len(line) - end]
        + _ends(line[len(line) - end :], part)
        for line in lines
    }


def _shared_start(lines: Sequence[str]) -> int:
    return len(list(itertools.takewhile(lambda same: len(set(same)) == 1, zip(*lines, strict=False))))

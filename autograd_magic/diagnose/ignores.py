"""`# autograd: ignore[KIND]` on any line that a finding points at silences it."""

from __future__ import annotations

import re
import typing
from collections.abc import Iterable

from autograd_magic.schema import Finding, Kind

_COMMENT = re.compile(r"#\s*autograd:\s*ignore\[([^\]\n]*)\]")


def kinds_in(text: str) -> list[str]:
    """The kinds that the comments in this text silence."""
    return [kind.strip() for kinds in _COMMENT.findall(text) for kind in kinds.split(",")]


def is_ignored(finding: Finding) -> bool:
    places = [
        finding.made_at,
        finding.changed_at,
        finding.used_at,
        *(note.place for note in finding.annotations),
    ]
    return any(finding.kind in kinds_in(place.text) for place in places if place)


def unknown_kinds(texts: Iterable[str]) -> list[str]:
    """What such comments name that is no kind of finding."""
    named = dict.fromkeys(kind for text in texts for kind in kinds_in(text))
    return [kind for kind in named if kind not in typing.get_args(Kind)]

"""Read what earlier releases wrote, and compare JSON with it."""

import json
from pathlib import Path

import pytest

REPORTS = Path(__file__).parents[1] / "reports"
RELEASES = sorted(path.parent.name for path in REPORTS.glob("*/reports.json"))
each_release = pytest.mark.parametrize("release", RELEASES)


def stored(release, name):
    return json.loads((REPORTS / release / name).read_text(encoding="utf-8"))


def leaves(value, path=()):
    """Each plain value in some JSON, with the keys and positions that lead to it. A list's is its length."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from leaves(item, (*path, key))
    elif isinstance(value, list):
        yield path, ("items", len(value))
        for position, item in enumerate(value):
            yield from leaves(item, (*path, position))
    else:
        yield path, value


def fields(value):
    """Each field in some JSON, such as `findings.made_at.line`, with the types that it has."""
    return {
        (".".join(key for key in path if isinstance(key, str)), type(leaf).__name__)
        for path, leaf in leaves(value)
        if leaf is not None
    }

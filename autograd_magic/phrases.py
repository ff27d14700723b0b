"""How a sentence names tensors, for findings and views alike."""

from __future__ import annotations

from collections.abc import Iterable

_INSIDE_OPTIMIZER = ".param_groups"


def outside_optimizer(name: str) -> str:
    """`opt`, for a name that leads through `opt.param_groups`. Any other stays as it is."""
    return name.partition(_INSIDE_OPTIMIZER)[0]


def in_prose(names: Iterable[str]) -> list[str]:
    """Each name as code. What only an optimizer holds has no name that its user would know."""
    by_owner: dict[str, set[str]] = {}
    for name in names:
        by_owner.setdefault(outside_optimizer(name), set()).add(name)
    return [_phrase(owner, own) for owner, own in by_owner.items()]


def _phrase(owner: str, names: set[str]) -> str:
    if names == {owner}:
        return f"`{owner}`"
    is_one = len(names) == 1 and "['params'][" in min(names)
    return f"{'a parameter' if is_one else 'parameters'} of `{owner}`"

"""Phrases that several kinds of finding share."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Sequence

from autograd_magic.trace import paths
from autograd_magic.trace.records import Held, Pass

MOST_NAMES = 4


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 'es' if noun.endswith('s') else 's'}"


def listed(names: Iterable[str], most: int = 3) -> str:
    quoted = [f"`{name}`" for name in dict.fromkeys(names)]
    if len(quoted) > most:
        quoted = [*quoted[: most - 1], f"{len(quoted) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(quoted[:-1]), *quoted[-1:]]))


def leaves(names: Sequence[str]) -> str:
    """`w` and `b` by name; many of one model by the model's."""
    parts = zip(*(re.findall(r"\[[^]]*\]|\.?[^.[]+", name) for name in names), strict=False)
    owner = "".join(same[0] for same in itertools.takewhile(lambda same: len(set(same)) == 1, parts))
    return f"{len(names)} parameters of `{owner}`" if len(names) > 2 and owner else listed(names, most=2)


def owners(names: Sequence[str]) -> tuple[str, ...]:
    """Leaves in groups: `model.head` for its weight and bias, and `model` for many layers."""
    parts = [re.findall(r"\[[^]]*\]|\.?[^.[]+", name) for name in names]
    for depth in (2, 1):
        groups = tuple(dict.fromkeys("".join(own[:depth]) for own in parts))
        if len(groups) <= MOST_NAMES:
            break
    return groups


def groups(names: Sequence[str]) -> tuple[str, ...]:
    """The same, but as closely as is short: one leaf by its name, and one layer's by the layer's."""
    parts = [re.findall(r"\[[^]]*\]|\.?[^.[]+", name) for name in names]
    shared = "".join(
        same[0] for same in itertools.takewhile(lambda s: len(set(s)) == 1, zip(*parts, strict=False))
    )
    is_sequence = shared and all(own[1:2] and re.fullmatch(r"\[\d+\]", own[1]) for own in parts)
    is_layer = (
        shared and all(len(own) == 2 for own in parts) and {own[1] for own in parts} <= {".weight", ".bias"}
    )
    return (shared,) if is_sequence or is_layer or re.search(r"[.[]", shared) else owners(names)


def tensor_names(held: Sequence[Held]) -> tuple[str, ...]:
    """Each by its own name; a long collection by the collection's."""
    by_pattern: dict[str, dict[str, None]] = {}
    for item in held:
        by_pattern.setdefault(item.pattern, {})[item.name] = None
    names: list[str] = []
    for pattern, members in by_pattern.items():
        names += members if len(members) <= MOST_NAMES else [collection_name(pattern)]
    return tuple(dict.fromkeys(sorted(names)))


def collection_names(held: Sequence[Held]) -> tuple[str, ...]:
    """What collects these tensors: `logs['l1']` for its items, and `by_epoch` for its many keys."""
    by_pattern: dict[str, dict[str, None]] = {}
    for item in held:
        by_pattern.setdefault(item.pattern, {})[re.sub(r"(\[\d+\])+$", "", item.name)] = None
    groups = (
        names if len(names) <= 2 else [collection_name(pattern)] for pattern, names in by_pattern.items()
    )
    return tuple(dict.fromkeys(name for names in groups for name in names))


def collection_name(pattern: str) -> str:
    while pattern.endswith("[*]"):
        pattern = pattern.removesuffix("[*]")
    return pattern


def subject(held: Sequence[Held], names: Sequence[str]) -> tuple[str, bool]:
    """How a sentence names the tensors, and whether that is plural. One variable goes by its own name."""
    variables = dict.fromkeys(paths.text_of(paths.variable_of(item.path)) for item in held)
    if len(variables) == 1 and len(names) > 1:
        steps = zip(*([step.text for step in item.path] for item in held), strict=False)
        shared = itertools.takewhile(lambda texts: len(set(texts)) == 1, steps)
        return f"`{''.join(texts[0] for texts in shared)}`", False
    return listed(names), len(names) > 1


def iteration(of: Pass, *, beside: Pass | None = None) -> str:
    """`iteration 2`; `run 2` where what sets it apart from `beside` is the run."""
    if beside and beside.moment.run != of.moment.run:
        return f"run {of.moment.run}"
    return f"iteration {of.position or of.iteration:,}"


def ordinal(number: int) -> str:
    if number <= 3:
        return ("first", "second", "third")[number - 1]
    is_teen = number % 100 in (11, 12, 13)
    return f"{number:,}{'th' if is_teen else {1: 'st', 2: 'nd', 3: 'rd'}.get(number % 10, 'th')}"

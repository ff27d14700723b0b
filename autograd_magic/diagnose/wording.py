"""Phrases that several kinds of finding share."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Sequence

from autograd_magic.phrases import in_prose, outside_optimizer
from autograd_magic.trace import paths
from autograd_magic.trace.records import Binding, Pass

MOST_NAMES = 4  # of tensors, in one finding
MOST_STORES = 3  # that one finding points at


def count(number: int, noun: str) -> str:
    """`1 loss`, `2 losses`."""
    return f"{number:,} {noun}{'' if number == 1 else 'es' if noun.endswith('s') else 's'}"


def listed(names: Iterable[str], most: int = 3) -> str:
    """The names as code, joined by commas and `and`; beyond `most`, the rest are counted."""
    quoted = in_prose(names)
    if len(quoted) > most:
        quoted = [*quoted[: most - 1], f"{len(quoted) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(quoted[:-1]), *quoted[-1:]]))


def leaves(names: Sequence[str]) -> str:
    """`w` and `b` by name; many of one model by the model's."""
    owner = outside_optimizer("".join(_shared(map(parts_of, names))))
    return f"{len(names)} parameters of `{owner}`" if len(names) > 2 and owner else listed(names, most=2)


def groups(names: Sequence[str]) -> tuple[str, ...]:
    """Few names for many leaves: what those of a variable share, or else its two named parts."""
    by_variable: dict[str, list[list[str]]] = {}
    for parts in map(parts_of, names):
        by_variable.setdefault(parts[0], []).append(parts)
    found: list[str] = []
    for own in by_variable.values():
        depth = len(_shared(own))
        branches = dict.fromkeys("".join(parts[: depth + 1]) for parts in own)
        are_named = not any(re.search(r"(\[\d+\]|\.(weight|bias)\w*)$", branch) for branch in branches)
        found += branches if len(branches) == 2 and are_named else ["".join(own[0][:depth])]
    return tuple(found)


def parts_of(name: str) -> list[str]:
    """`net`, `[0]` and `.bias` for `net[0].bias`. A description in round brackets is one part."""
    return re.findall(r"^\(.*|\[[^]]*\]|\.?[^.[]+|.", name)


def _shared(parts: Iterable[Sequence[str]]) -> list[str]:
    columns = zip(*parts, strict=False)
    return [same[0] for same in itertools.takewhile(lambda same: len(set(same)) == 1, columns)]


def tensor_names(bindings: Sequence[Binding]) -> tuple[str, ...]:
    """Each tensor's own name; for the items of a long collection, the collection's."""
    by_pattern: dict[str, dict[str, None]] = {}
    for binding in bindings:
        by_pattern.setdefault(binding.pattern, {})[binding.name] = None
    names: list[str] = []
    for pattern, members in by_pattern.items():
        names += members if len(members) <= MOST_NAMES else [collection_name(pattern)]
    return tuple(dict.fromkeys(sorted(names)))


def collection_names(bindings: Sequence[Binding]) -> tuple[str, ...]:
    """What collects these tensors: `logs['l1']` for its items, and `by_epoch` for its many keys."""
    by_pattern: dict[str, dict[str, None]] = {}
    for binding in bindings:
        by_pattern.setdefault(binding.pattern, {})[re.sub(r"(\[\d+\])+$", "", binding.name)] = None
    groups = (
        names if len(names) <= 2 else [collection_name(pattern)] for pattern, names in by_pattern.items()
    )
    return tuple(dict.fromkeys(name for names in groups for name in names))


def collection_name(pattern: str) -> str:
    """`losses` for `losses[*]`."""
    while pattern.endswith("[*]"):
        pattern = pattern.removesuffix("[*]")
    return pattern


def subject(bindings: Sequence[Binding], names: Sequence[str]) -> tuple[str, bool]:
    """How a sentence names the tensors, and whether that is plural. One variable goes by its own name."""
    variables = dict.fromkeys(paths.text_of(paths.variable_of(binding.path)) for binding in bindings)
    if len(variables) == 1 and len(names) > 1:
        return listed(["".join(_shared([hop.text for hop in binding.path] for binding in bindings))]), False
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

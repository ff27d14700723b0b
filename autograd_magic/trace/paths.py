"""How to get from a variable to a tensor."""

from __future__ import annotations

import itertools
import re
from typing import Literal, NamedTuple

# What an object is, as far as rebuilding it with detached tensors goes.
Form = Literal["tensor", "tuple", "namedtuple", "list", "deque", "dict", "frozen", "object"]


class Hop(NamedTuple):
    """One hop of a path, and the object that it arrives at."""

    kind: Literal["name", "attribute", "index", "key", "hidden", "cache"]
    text: str  # `model`, `.state`, `[0]`, `['loss']`
    code: str  # the same, unless it takes more to evaluate: a closure's cell, a module
    key: str | None  # as `syntax.key_of` would give it
    object_id: int
    object_type: type
    form: Form
    size: int  # of a container
    bounded: bool  # a deque with a `maxlen`, or a size-limited cache
    capacity: int | None = None  # that `maxlen`

    @property
    def is_parameter(self) -> bool:
        return any(kind.__module__ == "torch.nn.parameter" for kind in self.object_type.__mro__)

    @property
    def is_network(self) -> bool:
        return any(kind.__module__ == "torch.nn.modules.module" for kind in self.object_type.__mro__)


Path = tuple[Hop, ...]

_MOST_NAMED_KEYS = 8


def text_of(path: Path) -> str:
    return "".join(hop.text for hop in path)


def code_of(path: Path) -> str:
    return "".join(hop.code for hop in path)


def keys_in(path: Path) -> list[str]:
    return [hop.key for hop in path if hop.key]


def pattern_of(path: Path) -> str:
    """The path with positions blanked, so that the items of one collection share it."""
    hops = ("[*]" if _is_position(*pair) else pair[1].text for pair in itertools.pairwise(path))
    return path[0].text + "".join(hops)


def positions(path: Path) -> list[int]:
    """Which of its hops pick an item of a collection that can grow."""
    pairs = enumerate(itertools.pairwise(path), 1)
    return [depth for depth, (parent, hop) in pairs if _is_position(parent, hop) and parent.form != "tuple"]


def _is_position(parent: Hop, hop: Hop) -> bool:
    """A key such as `'loss'` in a small dict is a name. One such as `'epoch3'` is a position."""
    is_name = hop.key and parent.size <= _MOST_NAMED_KEYS and not re.search(r"\d", hop.key)
    return parent.form != "object" and (hop.kind == "index" or (hop.kind == "key" and not is_name))


def variable_of(path: Path) -> Path:
    """The path up to its last variable or attribute: `gauge.state` for `gauge.state[0]`."""
    for end in range(len(path), 1, -1):
        if path[end - 1].kind in ("attribute", "hidden", "cache") and path[end - 2].form == "object":
            return path[:end]
    return path[:1]

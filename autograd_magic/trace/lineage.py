"""Where values lost their graphs, and which losses those values went into."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple

from autograd_magic.program.source import Statement

if TYPE_CHECKING:
    from autograd_magic.trace.records import Fingerprint, Leaf, Moment

How = Literal[
    "detach",  # or `.data`
    "no-grad",  # a block or a decorator
    "library",  # either of those, inside a call of someone else's code
    "switched-off",  # grad mode, with nothing to switch it on again
    "number",  # a Python one
    "foreign",  # a function that is not torch's
    "copy",  # `torch.tensor`
    "leaf",  # a new one, made of a result
    "derivative",  # without `create_graph`
    "function",  # a custom one, none of whose inputs requires grad
    "sample",
    "choice",  # an index or a truth value
    "flat",  # it has a graph, whose derivative is zero
]


@dataclass(eq=False)
class Cut:
    """A place where a value goes on, and its gradient cannot come back."""

    how: How
    statement: Statement | None  # None if grad mode was off from the start
    leaves: frozenset[Leaf]  # behind the value
    updates: int  # optimizer steps that came before it
    after: frozenset[Cut]  # if any, the graph was gone already, and this would cut it once they are mended
    sources: set[int] = field(default_factory=set)  # births of the nodes that it cuts off
    expression: ast.expr | None = None
    callers: set[tuple[Statement, ...]] = field(default_factory=set)
    lines: set[Statement] = field(default_factory=set)  # of a `no_grad` block, that made the value
    is_target: bool = False  # a loss or a density was given the value to compare with
    # Of a derivative:
    against: frozenset[Leaf] = frozenset()  # the leaves behind what it is taken with respect to
    is_added: bool = False  # to a value with a graph
    is_input: bool = False  # of a layer


# The cuts that a value came through. For a sum of scalars that have no graph, those of each addend.
Parts = tuple[frozenset[Cut], ...]
_MOST_PARTS = 16


def merged(values: Iterable[Parts]) -> Parts:
    """The cuts of all these values, as one part."""
    parts = [part for value in values for part in value]
    return (frozenset().union(*parts),) if len(parts) > 1 else tuple(parts)


def summed(values: Iterable[Parts]) -> Parts:
    """The parts of all these values, kept apart while they are few."""
    parts = tuple(dict.fromkeys(part for value in values for part in value))
    return parts if len(parts) <= _MOST_PARTS else merged([parts])


class Addend(NamedTuple):
    """A value with no graph that was added to one with a graph."""

    cuts: frozenset[Cut]
    is_subtracted: bool
    is_comparison: bool = False  # a difference of one value for each sample, as with a target


@dataclass(eq=False)
class Lineage:
    """The cuts that each result, addend and loss of a trace depends on."""

    cuts: dict[int, frozenset[Cut]] = field(default_factory=dict)  # by the birth of a result's node
    addends: dict[int, list[Addend]] = field(default_factory=dict)  # by the birth of the sum's node
    losses: dict[int, Parts] = field(default_factory=dict)  # by the index of the pass
    first_uses: dict[Leaf, Moment] = field(default_factory=dict)  # of parameters
    first_values: dict[Leaf, Fingerprint | None] = field(default_factory=dict)  # at their first pass

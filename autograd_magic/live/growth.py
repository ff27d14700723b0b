"""Notice a holder whose graph keeps growing from cell to cell."""

from __future__ import annotations

import heapq
import weakref
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from autograd_magic.live.bindings import LiveBinding
from autograd_magic.torch_api import graph
from autograd_magic.torch_api.graph import Node

_GROWTHS = 2  # in a row, before it is worth a word
_MOST_FOLLOWED = 500
_MOST_NODES = 20_000  # walked after one cell
_WITNESS_KEY = "autograd_magic.witness"


class _Witness:
    """Lives as long as the node that it is left on. A node itself takes no weak reference."""


@dataclass(frozen=True)
class _Seen:
    """A holder as it was after the last cell that changed it."""

    oldest: int  # births of its tensors' nodes
    newest: int
    tensor: weakref.ref[torch.Tensor]  # the newest
    witness: weakref.ref[_Witness]  # of its node
    items: int
    cell: str  # the text that last changed it
    growths: int


class GrowthWatch:
    """Follows holders from cell to cell.

    Building a graph step by step over several cells is no fault. So growth counts only in a cell that also
    goes backward, or in one that is run again.
    """

    def __init__(self) -> None:
        self._seen: dict[str, _Seen] = {}
        self._nodes_left = _MOST_NODES

    def begin(self) -> None:
        self._seen = dict(list(self._seen.items())[-_MOST_FOLLOWED:])
        self._nodes_left = _MOST_NODES

    def keeps_growing(self, bindings: Sequence[LiveBinding], cell: str, *, trained: bool) -> bool:
        """Note one holder's bindings, in order of birth. Has it now grown often enough in a row?"""
        newest, oldest = bindings[-1], bindings[0].birth
        assert newest.node is not None
        pattern, items = newest.pattern, sum(hop.size for hop in newest.path)
        before, growths = self._seen.get(pattern), 0
        if before and before.newest == newest.birth:
            return False
        if before and (trained or before.cell == cell):
            is_longer = oldest == before.oldest and items > before.items
            is_bounded = any(hop.bounded for hop in newest.path)
            if (is_longer and not is_bounded) or self._builds_on(newest, before):
                growths = before.growths + 1
        witness = newest.node.metadata.setdefault(_WITNESS_KEY, _Witness())
        self._seen.pop(pattern, None)
        self._seen[pattern] = _Seen(
            oldest, newest.birth, weakref.ref(newest.tensor), weakref.ref(witness), items, cell, growths
        )
        return growths >= _GROWTHS

    def _builds_on(self, binding: LiveBinding, before: _Seen) -> bool:
        """Is the graph seen before part of this one? Mostly it is gone, and this takes no walk."""
        if before.witness() is None:
            return False
        found = self._reaches(binding.node, before.newest)
        # `+=` keeps the tensor, and builds on its graph however many steps there were.
        return before.tensor() is binding.tensor if found is None else found

    def _reaches(self, top: Node, birth: int) -> bool | None:
        """Is the node of that birth beneath `top`? None if it is too far to tell.

        The oldest input comes first, which follows a running sum straight down.
        """
        pending, seen = [(graph.birth(top), id(top), top)], {top}
        while pending:
            if self._nodes_left <= 0:
                return None
            self._nodes_left -= 1
            for child, _ in graph.edges(heapq.heappop(pending)[2]):
                if child is None or child in seen or type(child) is graph.AccumulateGrad:
                    continue
                if (born := graph.birth(child)) == birth:
                    return True
                if born > birth:
                    seen.add(child)
                    heapq.heappush(pending, (born, id(child), child))
        return False

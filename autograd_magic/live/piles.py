"""Tell from the top of a holder's graph whether one cell has piled up many graphs in it.

Autograd's clock places each node between two passes, so a few links of a sum say as much as all of them.
"""

from __future__ import annotations

import bisect
import heapq
import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property

from autograd_magic.diagnose.leaks.leak import LEAST_GRAPHS
from autograd_magic.live.bindings import LiveBinding
from autograd_magic.live.passes import PassLog
from autograd_magic.torch_api import graph
from autograd_magic.torch_api.graph import Node
from autograd_magic.trace.scanner import is_spent, reachable

_LEAST_UPDATES = 3  # that a pile has to outlast
_MOST_LINKS = 2000  # followed down one sum
_NEARBY = 32  # nodes within which a link leads to the one before, and a graph shows that it is spent
_MOST_SAMPLED = 300  # nodes among which the uses of a leaf are counted
_MOST_SCALINGS = 3  # operations on top of a sum, such as a division by its length


class Training:
    """When the latest cell went backward, and when it made updates."""

    def __init__(self, log: PassLog, steps: Iterable[int]) -> None:
        self._log = log
        self._steps = steps

    @cached_property
    def _passes(self) -> list[int]:
        return sorted(itertools.chain(*self._log.clocks.values()))

    @cached_property
    def _updates(self) -> list[int]:
        """The clock at each update. One by hand goes unheard, so with no optimizer every pass counts."""
        return sorted(set(self._steps)) or self._passes

    @property
    def is_long(self) -> bool:
        """Were there enough passes for anything to pile up?"""
        return sum(map(len, self._log.clocks.values())) >= _LEAST_UPDATES

    def has_dead_pile(self, bindings: Sequence[LiveBinding]) -> bool:
        """Do they keep the graphs of many updates, which no pass has summed up and none ever can?

        `bindings` share a pattern, and are in order of birth.
        """
        top = bindings[-1]
        links = [binding.node for binding in reversed(bindings)]
        if len(set(links)) < LEAST_GRAPHS or not self._is_left_behind(links):
            links = self._links_beneath(top.node)
            if not self._is_left_behind(links):
                return False
        return any(map(is_dead, (links[-1], links[len(links) // 2])))

    def _turn(self, node: Node) -> int:
        """How many passes came before it."""
        return bisect.bisect_right(self._passes, graph.birth(node))

    def _links_beneath(self, top: Node) -> list[Node]:
        """A node from each turn that it leads back to, newest first, and only as many as it takes."""
        links, order = [top], itertools.count()
        pending, seen = [(turn := self._turn(top), next(order), top)], {top}
        patience = _NEARBY
        while pending and patience and turn and len(links) < _MOST_LINKS:
            its_turn, _, node = heapq.heappop(pending)
            patience -= 1
            if its_turn < turn:
                links.append(node)
                turn, patience = its_turn, _NEARBY
                if len(links) > _LEAST_UPDATES and self._is_left_behind([*links[:_LEAST_UPDATES], node]):
                    break
            for child, _ in graph.edges(node):
                if child is not None and child not in seen and type(child) is not graph.AccumulateGrad:
                    seen.add(child)
                    heapq.heappush(pending, (self._turn(child), next(order), child))
        return links

    def _is_left_behind(self, links: Sequence[Node]) -> bool:
        """Did update after update go by while these were gathered, with no pass through them all?"""
        newest, oldest = graph.birth(links[0]), graph.birth(links[-1])

        def meanwhile(clocks: Sequence[int]) -> int:
            return bisect.bisect_right(clocks, newest) - bisect.bisect_right(clocks, oldest)

        if meanwhile(self._updates) < _LEAST_UPDATES or len(set(map(self._turn, links))) < _LEAST_UPDATES:
            return False
        # A line that went backward all along is not what they were gathered for. Any other may be.
        return all(
            clocks[-1] <= oldest or meanwhile(clocks) > 1 or self._went_elsewhere(clocks, links)
            for clocks in self._log.clocks.values()
        )

    def _went_elsewhere(self, clocks: Sequence[int], links: Sequence[Node]) -> bool:
        """Did the line with these clocks go through none of the links?

        Only a line's first pass is walked, so that has to be newer than the links.
        """
        births = set(map(graph.birth, links))
        return clocks[0] > max(births) and any(
            logged.clock == clocks[0] and logged.births and births.isdisjoint(logged.births)
            for logged in self._log.walked
        )


def is_dead(top: Node) -> bool:
    """Has a pass freed what it saved, or an update changed that?"""
    nearest = list(itertools.islice(reachable([top]), _NEARBY))
    return any(state.freed or state.modified is not None for state in map(graph.saved, nearest))


def has_whole_pile(bindings: Sequence[LiveBinding]) -> bool:
    """Do they list or add up many runs of one model, which no pass has reached?"""
    tops = list(dict.fromkeys(binding.node for binding in bindings))
    is_sum = bindings[-1].tensor.numel() == 1 and _is_long_sum(tops[-1])
    if not (is_sum or len(tops) >= LEAST_GRAPHS) or is_spent(tops):
        return False
    nodes = itertools.islice(reachable(tops[-1:] if is_sum else tops), _MOST_SAMPLED)
    inputs = (child for node in nodes for child in dict(graph.edges(node)))
    uses = Counter(child for child in inputs if type(child) is graph.AccumulateGrad)
    return max(uses.values(), default=0) >= LEAST_GRAPHS


def _is_long_sum(node: Node) -> bool:
    """Is it a sum of many addends, perhaps divided or scaled at the end?"""
    additions = 0
    for _ in range(LEAST_GRAPHS - 1 + _MOST_SCALINGS):
        additions += type(node).__name__.startswith("AddBackward")
        inputs = [child for child, _ in graph.edges(node) if child is not None]
        if not inputs:
            break
        node = min(inputs, key=graph.birth)
    return additions >= LEAST_GRAPHS - 1

"""Searches of a graph, whether it is a trace's copy or autograd's own."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

Vertex = TypeVar("Vertex", bound=Hashable)
Neighbours = Callable[[Vertex], Iterable[Vertex]]


def reach(starts: Iterable[Vertex], neighbours: Neighbours[Vertex]) -> list[Vertex]:
    """The starts and all that they lead to, nearest first."""
    found = list(dict.fromkeys(starts))
    seen = set(found)
    for vertex in found:
        for neighbour in neighbours(vertex):
            if neighbour not in seen:
                seen.add(neighbour)
                found.append(neighbour)
    return found


def consumers_of(vertices: Iterable[Vertex], inputs: Neighbours[Vertex]) -> dict[Vertex, list[Vertex]]:
    consumers: dict[Vertex, list[Vertex]] = {vertex: [] for vertex in vertices}
    for vertex in list(consumers):
        for source in inputs(vertex):
            consumers.setdefault(source, []).append(vertex)
    return consumers


def above(bottom: Iterable[Vertex], consumers: dict[Vertex, list[Vertex]]) -> set[Vertex]:
    """The bottom, and all that it goes into."""
    return set(reach(bottom, lambda vertex: consumers.get(vertex, ())))


def frontier(
    roots: Iterable[Vertex], inputs: Neighbours[Vertex], is_old: Callable[[Vertex], bool]
) -> list[Vertex]:
    """The old vertices that new ones lead to directly."""
    return list(filter(is_old, reach(roots, lambda vertex: () if is_old(vertex) else inputs(vertex))))

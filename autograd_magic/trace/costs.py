"""Weigh what one iteration adds to a growing holder: the memory that storing it detached would save.

It sees the tensors that nodes saved and the leaves that they keep alive, but not what a custom
function put on its `ctx`.
"""

from __future__ import annotations

import bisect
import heapq
import itertools
from collections.abc import Iterator, Sequence, Set

import torch

from autograd_magic.torch_api import graph
from autograd_magic.torch_api.graph import Node

_OBJECT_BYTES = 700  # of a node, or a tensor apart from its data; see benchmarks/leak_cost.py
_MOST_ITERATIONS = 6
_LEAST_PARTS = 3  # the newest, the oldest, and one that counts
_MOST_NODES = 20_000


def of_items(tops: Sequence[Node], ends: Sequence[int], kept: Set[int]) -> int:
    """The cost of one item of a collection. `ends` are the births at which its items were complete."""
    before, ends = ends[-_MOST_ITERATIONS - 1 : -_MOST_ITERATIONS] or [-1], ends[-_MOST_ITERATIONS:]
    nodes = list(itertools.islice(_newest_first(tops, before[0]), _MOST_NODES))
    parts = itertools.groupby(nodes, lambda node: bisect.bisect_left(ends, graph.birth(node)))
    return _typical([list(part) for _, part in parts], kept, is_whole=len(nodes) < _MOST_NODES)


def of_links(tops: Sequence[Node], stride: int, kept: Set[int]) -> int:
    """The cost of one link of a sum or state, which gains `stride` nodes at a time."""
    nodes = list(itertools.islice(_newest_first(tops, -1), min(stride * _MOST_ITERATIONS, _MOST_NODES)))
    parts = [nodes[start : start + stride] for start in range(0, len(nodes), stride)]
    return _typical(parts, kept, is_whole=len(nodes) < _MOST_NODES)


def _typical(parts: list[list[Node]], kept: Set[int], *, is_whole: bool) -> int:
    """`parts` come newest first, and `kept` are the storages that variables hold anyway. 0 if unknown.

    The oldest part is charged with what all share, and the newest may yet be freed by a pass.
    So neither counts, if there are others.
    """
    if not parts or (len(parts) < _LEAST_PARTS and not is_whole):
        return 0
    seen, sizes = set(kept), []
    for part in reversed(parts):
        found = {graph.storage_id(tensor): _size(tensor) for node in part for tensor in _tensors_of(node)}
        new = [size for key, size in found.items() if key not in seen]
        sizes.append(sum(new) + (len(part) + len(new)) * _OBJECT_BYTES)
        seen.update(found)
    counted = sizes[1:-1] or sizes[:1]
    return sum(counted) // len(counted)


def _newest_first(tops: Sequence[Node], after: int) -> Iterator[Node]:
    seen = set(tops)
    pending = [(-graph.birth(top), id(top), top) for top in seen]
    heapq.heapify(pending)
    while pending and -pending[0][0] > after:
        yield (node := heapq.heappop(pending)[2])
        for child, _ in graph.edges(node):
            if child is not None and child not in seen and type(child) is not graph.AccumulateGrad:
                seen.add(child)
                heapq.heappush(pending, (-graph.birth(child), id(child), child))


def _tensors_of(node: Node) -> Iterator[torch.Tensor]:
    yield from (tensor for tensor in graph.saved_tensors(node) if not graph.is_parameter_or_its_view(tensor))
    for child, _ in graph.edges(node):
        # An input that requires grad lives as long as its graph, and so does its gradient.
        leaf = getattr(child, "variable", None)
        if isinstance(leaf, torch.Tensor) and not isinstance(leaf, torch.nn.Parameter):
            yield from (tensor for tensor in (leaf, leaf.grad) if tensor is not None)


def _size(tensor: torch.Tensor) -> int:
    """A view keeps all of its base alive."""
    try:
        return tensor.untyped_storage().nbytes()
    except (RuntimeError, NotImplementedError):  # sparse, or of a device that hides its memory
        return tensor.numel() * tensor.element_size()

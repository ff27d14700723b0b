"""Ask the garbage collector for every tensor, as a search by names cannot see into everything."""

from __future__ import annotations

import gc
import sys
from typing import NamedTuple

import torch

from autograd_magic.torch_api import graph
from autograd_magic.torch_api.graph import Node
from autograd_magic.torch_api.references import is_held_natively, is_outdated_view
from autograd_magic.trace.scanner import grad_fn_of

_BLOCKS_A_TENSOR = 200  # that take as long to go through as one tensor
_ALWAYS_FROZEN = 1000  # Python 3.12 freezes a few hundred objects of its own; `gc.freeze()` hides all


class Heap(NamedTuple):
    """The graphs of all the tensors that the garbage collector knows."""

    nodes: list[Node]  # of the tensors, their gradients and the tensors that they are views of
    rules_out_graphs: bool


def sweep(most_blocks: int) -> Heap | None:
    """Look at every tensor, under `graph.unobserved()`. None if the heap exceeds `most_blocks`."""
    if sys.getallocatedblocks() > most_blocks:
        return None
    sample = torch.Tensor()  # in case this torch hides its tensors from the collector
    tensors = _tensors()
    if len(tensors) * _BLOCKS_A_TENSOR > most_blocks:
        return None
    is_everything = any(tensor is sample for tensor in tensors) and gc.get_freeze_count() <= _ALWAYS_FROZEN
    gradients = [gradient for tensor in tensors if (gradient := gradient_of(tensor)) is not None]
    related = (*tensors, *gradients, *map(graph.base_of, tensors))
    nodes = [node for node in dict.fromkeys(map(grad_fn_of, related)) if node is not None]
    # Whoever holds a graph, even in C++, the graph holds its leaves.
    may_be_in_graph = any(tensor.requires_grad and is_held_natively(tensor) for tensor in tensors)
    return Heap(nodes, is_everything and not nodes and not may_be_in_graph)


def gradient_of(tensor: torch.Tensor) -> torch.Tensor | None:
    """Its `.grad`, without the warning that torch gives for a non-leaf that retains none."""
    has_one = not is_outdated_view(tensor) and (tensor.is_leaf or tensor.retains_grad)
    return tensor.grad if has_one else None


def _tensors() -> list[torch.Tensor]:
    """Every tensor, found by its reference to its class.

    `gc.get_objects()` could break a tuple that another thread is building.
    """
    classes: list[type] = [torch.Tensor]
    for known in classes:
        classes += type.__subclasses__(known)
    return [found for found in gc.get_referrers(*classes) if issubclass(type(found), torch.Tensor)]

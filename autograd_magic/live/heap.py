"""Ask the garbage collector for every tensor, as a search by names cannot see into everything."""

from __future__ import annotations

import functools
import gc
import itertools
import sys
from typing import NamedTuple

import torch

from autograd_magic.torch_api import graph
from autograd_magic.torch_api.graph import Node
from autograd_magic.torch_api.references import is_held_natively, is_outdated_view
from autograd_magic.trace.scanner import grad_fn_of


class Heap(NamedTuple):
    nodes: list[Node]  # of the tensors, their gradients and the tensors that they are views of
    rules_out_graphs: bool


def sweep(most_blocks: int) -> Heap | None:
    """None if Python has more blocks of memory than that. Call it under `graph.unobserved()`."""
    if sys.getallocatedblocks() > most_blocks:
        return None
    tensors, is_everything = _tensors()
    gradients = [gradient for tensor in tensors if (gradient := gradient_of(tensor)) is not None]
    held = (*tensors, *gradients, *map(graph.base_of, tensors))
    nodes = [node for node in dict.fromkeys(map(grad_fn_of, held)) if node is not None]
    # Whoever holds a graph, even in C++, the graph holds its leaves.
    may_be_in_graph = any(tensor.requires_grad and is_held_natively(tensor) for tensor in tensors)
    return Heap(nodes, is_everything and not nodes and not may_be_in_graph)


def gradient_of(tensor: torch.Tensor) -> torch.Tensor | None:
    """Reading the `.grad` of a non-leaf that retains none would warn."""
    has_one = not is_outdated_view(tensor) and (tensor.is_leaf or tensor.retains_grad)
    return tensor.grad if has_one else None


def _tensors() -> tuple[list[torch.Tensor], bool]:
    """And whether those are all. It evaluates no `__class__`, as `isinstance` would."""
    everything = gc.get_objects()
    is_tensor = functools.partial(type.__subclasscheck__, torch.Tensor)
    tensors = list(itertools.compress(everything, map(is_tensor, map(type, everything))))
    # `gc.freeze()` hides every object of its time, so also one that is as old as the interpreter.
    return tensors, id(sys.modules) in map(id, everything)

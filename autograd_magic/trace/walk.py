"""Walk the nodes that one backward pass is about to execute."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import torch

from autograd_magic.torch_api import graph
from autograd_magic.torch_api.graph import AccumulateGrad, EngineCall, Node, birth, edges
from autograd_magic.trace.operations import is_view

_MARK_KEY = "autograd_magic.pass"


class Mark(NamedTuple):
    """Left on each node that a pass executes. Births cannot identify nodes: threads reuse them."""

    trace: object
    index: int  # type: ignore[assignment]
    frees: bool


@dataclass(slots=True)
class Walk:
    """The nodes of one pass."""

    roots: list[Node]
    nodes: list[Node]
    accumulators: set[Node]
    reused: dict[Node, Mark]  # with the mark of the pass that executed each before
    oldest_new: int | None  # birth of the oldest node that is not reused

    @property
    def leaves(self) -> list[torch.Tensor]:
        return [accumulator.variable for accumulator in self.accumulators]

    def leaves_under(self, nodes: Iterable[Node]) -> list[torch.Tensor]:
        """Those that are direct inputs of these nodes."""
        inputs = {child for node in nodes for child, _ in edges(node)}
        return [accumulator.variable for accumulator in inputs & self.accumulators]


def walk(call: EngineCall, mark: Mark) -> Walk:
    """Mark the nodes that will execute. This runs for every node of every pass."""
    roots = [node for node in map(graph.node_of, call.roots) if node is not None]
    executing = _leading_to_inputs(roots, call) if call.inputs else None
    nodes: list[Node] = []
    accumulators: set[Node] = set()
    reused: dict[Node, Mark] = {}
    pending = roots.copy()
    while pending:
        node = pending.pop()
        if node is None or (executing is not None and node not in executing):
            continue
        if type(node) is AccumulateGrad:
            accumulators.add(node)
            continue
        metadata = node.metadata
        previous = metadata.get(_MARK_KEY)
        if previous is mark:
            continue
        if previous is not None and previous.trace is mark.trace:
            reused[node] = previous
        metadata[_MARK_KEY] = mark
        nodes.append(node)
        for child, _ in edges(node):
            pending.append(child)
    new = [node for node in nodes if node not in reused] if reused else nodes
    return Walk(roots, nodes, accumulators, reused, min(map(birth, new), default=None))


def _leading_to_inputs(roots: list[Node], call: EngineCall) -> set[Node]:
    """With `inputs=`, the engine executes only what lies between the roots and those."""
    consumers: dict[Node, list[Node]] = {root: [] for root in roots}
    pending = list(consumers)
    for node in pending:
        for child, _ in () if type(node) is AccumulateGrad else edges(node):
            if child is not None:
                if child not in consumers:
                    pending.append(child)
                consumers.setdefault(child, []).append(node)
    inputs = [node for node in map(graph.node_of, call.inputs) if node in consumers]
    pending = [consumer for node in inputs for consumer in consumers[node]]
    # `grad` captures what arrives at an input's node, and does not run it.
    executing = {node for node in inputs if call.accumulates or type(node) is AccumulateGrad}
    entered: set[Node] = set()
    while pending:
        if (node := pending.pop()) not in entered:
            entered.add(node)
            pending += consumers[node]
    return executing | entered


def stale_nodes(
    found: Walk, is_outdated: Callable[[Node, torch.Tensor, Mark], bool]
) -> dict[Node, torch.Tensor]:
    """The reused nodes that read a leaf which has changed since they last executed, with that leaf.

    A view is never stale itself, but what was computed from it is. A leaf that wraps a gradient is no
    weight: it changes with every pass, and that harms only a node that saved it.
    """
    stale = {}
    gradients = functools.cache(lambda: graph.gradient_storages(found.leaves))
    for node, mark in found.reused.items():
        if is_view(type(node).__name__):
            continue
        pending = [child for child, _ in edges(node)]
        while pending:
            child = pending.pop()
            if child in found.accumulators and is_outdated(node, child.variable, mark):
                storage = graph.storage_id(child.variable)
                if storage not in gradients() or graph.has_saved(node, storage):
                    stale[node] = child.variable
            elif child in found.reused and is_view(type(child).__name__):
                pending += [grandchild for grandchild, _ in edges(child)]
    return stale

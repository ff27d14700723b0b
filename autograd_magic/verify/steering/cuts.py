"""Cut graphs as they are built. What is cut off is freed, so the run needs no more memory than the cell."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from autograd_magic.meanings import Constant, NewLeaf, Truncated
from autograd_magic.torch_api import graph
from autograd_magic.torch_api.graph import Node
from autograd_magic.torch_api.steering import Call
from autograd_magic.trace.operations import is_view
from autograd_magic.trace.records import Pass
from autograd_magic.trace.scanner import grad_fn_of
from autograd_magic.verify.steering.rule import Iterations, Position, Proceed, Rule


def _without_graph(tensor: torch.Tensor, *, for_good: bool, is_written: bool) -> torch.Tensor:
    """The tensor, detached. One that is written must stay the same tensor, which a detached view cannot."""
    if graph.is_view(tensor):
        return tensor if is_written else tensor.detach()
    return tensor.detach_() if for_good or is_written else tensor.detach()


class Truncating(Rule):
    """Detaches what an earlier iteration computed, when a later one reads it."""

    def __init__(self, meaning: Truncated, position: Position) -> None:
        self._sites = meaning.sites
        self._position = position
        self._iterations = Iterations(meaning.period, position)
        self._known: tuple[int, dict[int, bool]] = 0, {}  # in this iteration, by birth

    def after_pass(self, record: Pass, reached: Sequence[torch.Tensor]) -> None:
        self._iterations.note(record, reached)

    def read(self, tensor: torch.Tensor, is_written: bool) -> torch.Tensor:
        count, node = self._iterations.count(), grad_fn_of(tensor)
        if node is None or (birth := graph.birth(node)) >= self._iterations.ended:
            return tensor
        if count != self._known[0]:
            self._known = count, {}
        if birth not in self._known[1]:
            self._known[1][birth] = self._position.is_from(node, self._sites) or self._has_been_trained(node)
        if not self._known[1][birth]:
            return tensor
        return _without_graph(
            tensor, for_good=not self._position.is_older_than_check(node), is_written=is_written
        )

    def _has_been_trained(self, top: Node) -> bool:
        """Was it computed, before the last pass, from a leaf which that iteration's passes reached?

        If not, it may be waiting for a pass of its own. A mere view of a leaf is never out of date.
        """
        pending: list[tuple[Node, bool]] = [(top, False)]
        seen = set()
        while pending:
            node, is_old = entry = pending.pop()
            if node is None or entry in seen:
                continue
            seen.add(entry)
            leaf = getattr(node, "variable", None) if type(node) is graph.AccumulateGrad else None
            if leaf is None:
                computes = graph.birth(node) < self._iterations.last_pass and not is_view(type(node).__name__)
                pending += [(child, is_old or computes) for child, _ in graph.edges(node)]
            elif is_old and id(leaf) in self._iterations.reached:
                return True
        return False


class HoldingConstant(Rule):
    """Detaches certain tensors when they are read."""

    def __init__(self, meaning: Constant, position: Position) -> None:
        self._meaning = meaning
        self._position = position

    def read(self, tensor: torch.Tensor, is_written: bool) -> torch.Tensor:
        meaning, position, node = self._meaning, self._position, grad_fn_of(tensor)
        if node is None or (meaning.readers is not None and position.now.places not in meaning.readers):
            return tensor
        is_older = graph.birth(node) in meaning.older and position.is_older_than_check(node)
        if not is_older and not position.is_from(node, meaning.sites):
            return tensor
        return _without_graph(
            tensor, for_good=meaning.readers is None and not is_older, is_written=is_written
        )


class MakingLeaves(Rule):
    """Turns the results of certain operations into leaves."""

    def __init__(self, meaning: NewLeaf, position: Position) -> None:
        self._meaning = meaning
        self._position = position

    def run(self, call: Call, proceed: Proceed) -> Any:
        result = proceed(call)
        node = grad_fn_of(result) if isinstance(result, torch.Tensor) else None
        sites = (site for site in self._meaning.sites if site.operation == type(node).__name__)
        if not any(site.lines.issubset(self._position.now.places) for site in sites):
            return result
        leaf = result.detach()
        return torch.nn.Parameter(leaf) if self._meaning.is_parameter else leaf.requires_grad_()

"""Move autograd's clock, and renumber nodes. Each thread has a clock of its own, which starts at 0."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from autograd_magic.torch_api.graph import Node, birth, clock, edges, unobserved

_cheapest_node: Callable[[], object] = torch._C._functions.UndefinedGrad
_UNNUMBERED = 2**64 - 1  # the birth of a node that only raises, as behind `once_differentiable`


def latest_birth(nodes: Iterable[Node]) -> int:
    return max((born for born in map(birth, nodes) if born != _UNNUMBERED), default=-1)


def advance_clock(reading: int) -> None:
    """Bring this thread's clock up to `reading`. It cannot be set, but ticks for each node that is made."""
    for _ in range(reading - clock()):
        _cheapest_node()


class Renumbering(TorchFunctionMode):
    """Gives the nodes that this thread makes the births that `reserve(count)` sets aside for them.

    No mode sees a custom `Function` or TorchScript, so their nodes wait for the next operation on them.
    """

    def __init__(self, reserve: Callable[[int], range], is_wanted: Callable[[], bool]) -> None:
        super().__init__()
        self._is_wanted = is_wanted  # a mode can only be left by its own thread
        self._reserve = reserve
        self._done_until = clock()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not (torch.is_grad_enabled() and self._is_wanted()):
            return func(*args, **(kwargs or {}))
        inputs = _nodes_in((args, kwargs))
        before = clock()
        result = func(*args, **(kwargs or {}))
        if clock() > before:
            # An input from another thread may happen to have a number that this operation has used too.
            lookalikes = {node for node in inputs if birth(node) >= before}
            self._renumber(_nodes_in((result, args[:1])), lookalikes)  # `x[i] = y` returns nothing
        return result

    def _renumber(self, pending: list[Node], lookalikes: set[Node]) -> None:
        found: dict[int, Node] = {}
        own = range(self._done_until, clock())
        for node in pending:
            if birth(node) in own and birth(node) not in found and node not in lookalikes:
                found[birth(node)] = node
                pending += [child for child, _ in edges(node) if child is not None]
        for old, new in zip(sorted(found), self._reserve(len(found)), strict=True):
            found[old]._set_sequence_nr(new)
        self._done_until = own.stop


def _nodes_in(values: object) -> list[Node]:
    nodes = []
    with unobserved():
        for value in tree_leaves(values):
            if isinstance(value, torch.Tensor):
                with contextlib.suppress(RuntimeError):  # a view whose base has changed; its use will say so
                    nodes.append(value.grad_fn)
                # A write through a view leaves its node on the base.
                nodes.append(None if value._base is None else value._base.grad_fn)
    return [node for node in nodes if node is not None]

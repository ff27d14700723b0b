"""Follow gradients from the pass that made them to the step that uses them, or the line that wipes them."""

from __future__ import annotations

import weakref
from dataclasses import dataclass

import torch

from autograd_magic.program.source import Statement
from autograd_magic.torch_api import graph
from autograd_magic.torch_api.values import has_gradient
from autograd_magic.trace.leaves import Leaves
from autograd_magic.trace.records import Fate, Leaf, Pass

_FOLLOWED_ITERATIONS = 2  # at each line, in each run
_MOST_LOOKS = 16  # at the gradients of one pass, which may wait for ever


@dataclass(slots=True)
class _Waiting:
    """The gradients of one pass that have been neither stepped nor wiped."""

    fate: Fate
    tensors: dict[Leaf, weakref.ref[torch.Tensor]]
    looks: int = 0


class Gradients:
    """Fills in the `Fate` of the first passes at each line, and which leaves are `fed`."""

    def __init__(self, leaves: Leaves) -> None:
        self._leaves = leaves
        self._waiting: list[_Waiting] = []
        self._statement: Statement | None = None
        self._all_fed = weakref.WeakValueDictionary[int, torch.optim.Optimizer]()

    def close(self) -> None:
        self._waiting.clear()

    def after_pass(self, record: Pass) -> None:
        if record.leaves and not all(leaf.fed for leaf in record.leaves):  # a layer may have been unfrozen
            self._all_fed.clear()
        if (
            record.iteration <= _FOLLOWED_ITERATIONS
            and record.leaves
            and not (record.is_grad or record.outer)
        ):
            with graph.unobserved():
                tensors = self._leaves.tensors_of(record.leaves).items()
                given = {leaf: weakref.ref(tensor) for leaf, tensor in tensors if has_gradient(tensor)}
            record.fate = Fate(frozenset(given))
            self._waiting.append(_Waiting(record.fate, given))

    def before_statement(self, statement: Statement) -> None:
        previous, self._statement = self._statement, statement
        if previous and any("grad" in key for key in previous.read_keys | previous.stored_keys):
            self.look(previous)

    def look(self, just_ran: Statement | None = None) -> None:
        """Note the gradients that have gone."""
        for waiting in self._waiting:
            with graph.unobserved():
                for leaf, reference in list(waiting.tensors.items()):
                    if (tensor := reference()) is None:
                        del waiting.tensors[leaf]
                    elif not has_gradient(tensor):
                        waiting.fate.wiped[leaf] = just_ran
                        del waiting.tensors[leaf]
            waiting.looks += just_ran is None
        if self._waiting:
            self._waiting = [own for own in self._waiting if own.tensors and own.looks < _MOST_LOOKS]

    def at_step(self, optimizer: torch.optim.Optimizer) -> None:
        if not self._waiting and id(optimizer) in self._all_fed:
            return
        self.look()
        with graph.unobserved():
            held = (tensor for group in optimizer.param_groups for tensor in group["params"])
            leaves = {self._leaves.of(tensor): tensor for tensor in held if tensor.requires_grad}
            for leaf, tensor in leaves.items():
                leaf.fed = leaf.fed or has_gradient(tensor)
        if all(leaf.fed for leaf in leaves):
            self._all_fed[id(optimizer)] = optimizer
        for waiting in self._waiting:
            for leaf in leaves.keys() & waiting.tensors.keys():
                waiting.fate.stepped.add(leaf)
                del waiting.tensors[leaf]

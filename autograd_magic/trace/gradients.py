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
_UNCLEARED_STEPS = 3  # in a row, to count as never cleared


@dataclass(slots=True)
class _Waiting:
    """The gradients of one pass that have been neither stepped nor wiped."""

    fate: Fate
    tensors: dict[Leaf, weakref.ref[torch.Tensor]]
    looks: int = 0


@dataclass(slots=True)
class _Stepped:
    """The gradients of an optimizer's first step that no pass has yet found cleared."""

    optimizer: weakref.ref[torch.optim.Optimizer]
    tensors: dict[Leaf, weakref.ref[torch.Tensor]]
    steps: int = 1
    is_added_to: bool = False  # by a pass since the last step


class Gradients:
    """Fills in the `Fate` of the first passes at each line, and which leaves are `fed` or never cleared."""

    def __init__(self, leaves: Leaves) -> None:
        self._leaves = leaves
        self._waiting: list[_Waiting] = []
        self._statement: Statement | None = None
        self._all_fed = weakref.WeakValueDictionary[int, torch.optim.Optimizer]()
        self._stepped: dict[int, _Stepped] = {}  # by the optimizer's id

    def close(self) -> None:
        self._waiting.clear()
        self._stepped.clear()

    def before_pass(self) -> None:
        self.look()
        for stepped in (own for own in self._stepped.values() if own.tensors):
            stepped.is_added_to = True
            self._drop_cleared(stepped)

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

    def _drop_cleared(self, stepped: _Stepped) -> None:
        with graph.unobserved():
            tensors = ((leaf, own, own()) for leaf, own in stepped.tensors.items())
            stepped.tensors = {leaf: own for leaf, own, t in tensors if t is not None and has_gradient(t)}

    def _count_step(self, optimizer: torch.optim.Optimizer) -> None:
        stepped = self._stepped.get(id(optimizer))
        if stepped is None or stepped.optimizer() is not optimizer:
            with graph.unobserved():
                held = (tensor for group in optimizer.param_groups for tensor in group["params"])
                tensors = {
                    self._leaves.of(tensor): weakref.ref(tensor) for tensor in held if tensor.requires_grad
                }
            self._stepped = {key: own for key, own in self._stepped.items() if own.optimizer() is not None}
            self._stepped[id(optimizer)] = _Stepped(weakref.ref(optimizer), tensors)
        elif stepped.is_added_to:
            stepped.steps, stepped.is_added_to = stepped.steps + 1, False
            if stepped.steps == _UNCLEARED_STEPS:
                self._drop_cleared(stepped)
                while stepped.tensors:
                    stepped.tensors.popitem()[0].is_never_cleared = True

    def at_step(self, optimizer: torch.optim.Optimizer) -> None:
        self._count_step(optimizer)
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

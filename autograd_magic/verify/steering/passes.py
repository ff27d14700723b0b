"""Change what a backward pass is asked for, or what it leaves."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from autograd_magic.meanings import Differentiated
from autograd_magic.torch_api import graph
from autograd_magic.torch_api.steering import Call
from autograd_magic.trace.records import Pass
from autograd_magic.verify.steering.rule import Position, Proceed, Rule

_CANCELLATION = 3e-8  # what is left of a gradient that should be zero, as a share of the largest
_SCRAMBLE = 997  # makes the sines of whole numbers look random, with no draw from a generator


class Differentiating(Rule):
    """Gives the derivative that one line takes a graph."""

    def __init__(self, meaning: Differentiated, position: Position) -> None:
        self._line = meaning.line
        self._position = position

    def run(self, call: Call, proceed: Proceed) -> Any:
        if call.function is torch.autograd.grad and self._line in self._position.now.places:
            call = replace(call, kwargs={**call.kwargs, "create_graph": True, "retain_graph": True})
        return proceed(call)


class Rounding(Rule):
    """Disturbs each gradient as another order of summation might, to show how far that alone leads."""

    def __init__(self, epsilon: float) -> None:
        self._epsilon = epsilon

    def after_pass(self, record: Pass, reached: Sequence[torch.Tensor]) -> None:
        with graph.unobserved(), torch.no_grad():
            found = (leaf.grad for leaf in reached if leaf.is_leaf and leaf.grad is not None)
            norms = {
                grad: float(grad.norm()) for grad in found if grad.layout is torch.strided and grad.numel()
            }
            for grad, norm in norms.items():
                size = self._epsilon * norm / 2 + _CANCELLATION * max(norms.values())
                noise = (
                    torch.arange(grad.numel(), device=grad.device).add(record.index + 1).mul(_SCRAMBLE).sin()
                )
                grad += (noise.view(grad.shape) * size / math.sqrt(grad.numel())).to(grad.dtype) * (norm > 0)

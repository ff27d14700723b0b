"""Which tensors each expression of the user's code gave, by identity."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from autograd_magic.program.source import Statement

if TYPE_CHECKING:
    from autograd_magic.trace.records import Moment


class SeenTensor(NamedTuple):
    """A tensor that an expression gave, alone or inside something else."""

    node: int | None  # birth of its `grad_fn`
    storage: int
    requires_grad: bool


class Value(NamedTuple):
    """What an expression gave once."""

    moment: Moment
    object_id: int
    is_tensor: bool
    tensors: tuple[SeenTensor, ...]


@dataclass(eq=False)
class Flow:
    """Holds each expression's first and last values between one backward pass and the next."""

    values: dict[ast.expr, list[Value]] = field(default_factory=dict)
    statements: dict[ast.expr, Statement] = field(default_factory=dict)
    shuffled: set[Statement] = field(default_factory=set)  # that named a `DataLoader` which shuffles

    def of(self, expression: ast.expr) -> list[Value]:
        """Empty if it was never evaluated."""
        return self.values.get(expression, [])

    def tensors(self, expression: ast.expr) -> Iterator[SeenTensor]:
        return (tensor for value in self.of(expression) for tensor in value.tensors)

    def is_tensor(self, expression: ast.expr) -> bool:
        """Every time, so that a tensor's method can be called on it."""
        return expression in self.values and all(value.is_tensor for value in self.values[expression])

    def requires_grad(self, expression: ast.expr) -> bool:
        return any(tensor.requires_grad for tensor in self.tensors(expression))

    def has_history(self, expression: ast.expr) -> bool:
        """Did it hold a computed tensor with its graph, and not just leaves?"""
        return any(tensor.node is not None for tensor in self.tensors(expression))

    def gave(self, expression: ast.expr, births: Collection[int]) -> bool:
        return any(tensor.node in births for tensor in self.tensors(expression))

    def giving(self, births: Collection[int]) -> Iterator[tuple[Statement, ast.expr]]:
        """The expressions that gave one of these tensors, in the order in which each first ran."""
        return ((self.statements[node], node) for node in self.values if self.gave(node, births))

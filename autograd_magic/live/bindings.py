"""The tensors that some variables lead to, and the statements that stored them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import Any

import torch

from autograd_magic.diagnose import origins
from autograd_magic.program.program import Program
from autograd_magic.program.source import Statement
from autograd_magic.program.syntax import is_dunder
from autograd_magic.torch_api import graph
from autograd_magic.torch_api.graph import Node
from autograd_magic.trace.finder import TensorFinder
from autograd_magic.trace.paths import Path
from autograd_magic.trace.records import Binding, Scope, Trace
from autograd_magic.trace.scanner import grad_fn_of

IsHidden = Callable[[str], bool]  # whether a name is the shell's, not the user's
Variables = Iterable[tuple[str, Any]]

MOST_STORES = 3  # that a note shows
MOST_NAMES = 8  # of one tensor, among which the best is chosen
_BINDS_VARIABLE = 2  # the `closeness` of a statement that assigns the variable at the start of a path


@dataclass(eq=False)
class LiveBinding:
    """One tensor under one name. It keeps the tensor alive, so drop it when the look is over."""

    path: Path
    scope: Scope
    tensor: torch.Tensor
    node: Node | None

    @cached_property
    def record(self) -> Binding:
        """The same as a trace would record it, for `diagnose`. Only its path and scope are filled in."""
        return Binding(self.path, self.scope, (), "", "", 0, 0, None, None)

    @property
    def name(self) -> str:
        return self.record.name

    @property
    def pattern(self) -> str:
        """The name of its holder, such as `losses[*]`."""
        return self.record.pattern

    @property
    def keys(self) -> list[str]:
        return self.record.keys

    @property
    def birth(self) -> int:
        return graph.birth(self.node)


def users_variables(namespace: Mapping[str, Any], is_hidden: IsHidden) -> list[tuple[str, Any]]:
    return [
        (name, value)
        for name, value in list(namespace.items())
        if isinstance(name, str) and not is_hidden(name) and not is_dunder(name)
    ]


def find_bindings(finder: TensorFinder, variables: Variables, scope: Scope = None) -> Iterator[LiveBinding]:
    """Each tensor that these variables lead to, by each name. Call it under `graph.unobserved()`."""
    try:
        for path, tensor in finder.search(variables):
            yield LiveBinding(path, scope, tensor, grad_fn_of(tensor))
    finally:
        finder.forget_readers()


class Stores:
    """Finds the statement that stored a tensor, from the text of the program alone."""

    def __init__(self, program: Program, running: Iterable[Statement] = ()) -> None:
        self.trace = Trace(program)
        # Calling a module mentions neither name.
        called = (f for name in ("forward", "__call__") for f in program.functions_named(name))
        self.reachable = program.reachable_functions([*running, *called])

    def of(self, binding: LiveBinding) -> Statement | None:
        """The likeliest store, or None if no statement stores to that name."""
        store = origins.find_store(binding.record, None, self.trace, self.reachable)
        # Binding `model` does not store `model.state`.
        is_attribute = binding.path[-1].kind == "attribute" and binding.path[-2].form == "object"
        is_attribute = is_attribute and binding.path[-2].object_type is not ModuleType
        return None if store and is_attribute and not stores_member(store, binding) else store


def stores_member(store: Statement, binding: LiveBinding) -> bool:
    """Does it store to an attribute or key on the binding's path, and not just to the variable?"""
    return origins.closeness(store, binding.record) > _BINDS_VARIABLE

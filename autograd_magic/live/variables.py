"""What a tensor is called after a cell, and which lines may have assigned it. No user code is run."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch.optim import Optimizer

from autograd_magic.diagnose import origins
from autograd_magic.live.bindings import MOST_NAMES, MOST_STORES, LiveBinding, stores_member
from autograd_magic.live.kernel_state import KernelState
from autograd_magic.program import syntax
from autograd_magic.program.source import Statement
from autograd_magic.torch_api import graph
from autograd_magic.trace.finder import dict_of


class Variable(NamedTuple):
    """A tensor's name, and the lines that assign it."""

    name: str
    stores: tuple[Statement, ...]  # the last to run was one of these, as far as the text shows


def variable_for(kernel: KernelState, tensor: torch.Tensor | None) -> Variable | None:
    """The tensor's best name: a model's for its own tensor, then the one that the failing line uses."""
    read = kernel.calls[-1].read_keys if kernel.calls else frozenset()

    def merit(binding: LiveBinding) -> tuple[bool, ...]:
        is_member = any(hop.is_network for hop in binding.path)
        return is_member, bool(_stores(kernel, binding)), binding.keys[-1] in read

    bindings = [b for b in kernel.bindings if b.tensor is tensor and not is_inside_optimizer(b)]
    best = max(bindings[:MOST_NAMES], key=merit, default=None)
    return Variable(best.name, _stores(kernel, best)) if best else None


def is_inside_optimizer(binding: LiveBinding) -> bool:
    return any(issubclass(hop.object_type, Optimizer) for hop in binding.path)


def _stores(kernel: KernelState, binding: LiveBinding) -> tuple[Statement, ...]:
    if len(binding.path) > 1:
        stores = origins.all_stores(binding.record, kernel.stores.trace)
        found = [store for store in stores if store.targets and stores_member(store, binding)]
        return tuple(found) if len(found) == 1 else ()
    found = assignments(kernel, binding.name, binding.scope)
    if len(found) > 1 and not (binding.tensor.is_leaf and binding.tensor.requires_grad):
        found = [s for s in found if not (isinstance(s.value, ast.Call) and syntax.makes_leaf(s.value))]
    return tuple(found) if len(found) <= MOST_STORES else ()


def assignments(kernel: KernelState, name: str, scope: Statement | None = None) -> list[Statement]:
    """The statements whose value the variable may have, at its scope's running line or after the cell."""
    at = next((call for call in reversed(kernel.calls) if call.function is scope), None)
    around = set(at.enclosing if at else ())
    stores = [
        statement
        for statement in kernel.program.storing(name)
        if statement.function is scope
        and any(isinstance(target, ast.Name) and target.id == name for target in statement.targets)
    ]
    later = [s for s in stores if at and s.source is at.source and s.index >= at.index]
    found: list[Statement] = []
    for statement in reversed([s for s in stores if s not in later]):
        found.insert(0, statement)
        if all(outer in around or isinstance(outer.node, ast.With) for outer in statement.enclosing):
            around -= set(statement.enclosing)
            break
    # A line further down counts if a loop leads back from it, without passing the last sure one.
    return found + [s for s in later if any(outer.is_loop for outer in around.intersection(s.enclosing))]


def optimizers_in(variables: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Optimizer]]:
    """The optimizers in these variables, then those in their attributes, each with its name."""
    owners = list(variables)
    members = [(f"{name}.{key}", item) for name, value in owners for key, item in dict_of(value).items()]
    return ((name, value) for name, value in (*owners, *members) if issubclass(type(value), Optimizer))


def value_of(node: ast.expr, frame: FrameType) -> Any:
    """The value of a chain of names, attributes and plain indices. None if it would take a call to tell."""
    match node:
        case ast.Constant(value=value):
            return value
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int(number))):
            return -number
        case ast.Name(id=name):
            return (frame.f_locals if name in frame.f_locals else frame.f_globals).get(name)
        case ast.Attribute(value=owner, attr=name):
            return _members(value_of(owner, frame)).get(name)
        case ast.Subscript(value=owner, slice=index):
            return _item(value_of(owner, frame), value_of(index, frame))
    return None


def _members(owner: Any) -> dict[str, Any]:
    return dict(graph.module_members(owner) if issubclass(type(owner), torch.nn.Module) else dict_of(owner))


def _item(owner: Any, key: Any) -> Any:
    if type(key) not in (int, str):
        return None
    if type(owner) in (torch.nn.Sequential, torch.nn.ModuleList):
        owner = [value for value in _members(owner).values() if issubclass(type(value), torch.nn.Module)]
    if type(owner) in (list, tuple):
        return owner[key] if type(key) is int and -len(owner) <= key < len(owner) else None
    if type(owner) in (torch.nn.ModuleDict, torch.nn.ParameterDict, torch.nn.ParameterList):
        return _members(owner).get(str(key))
    return owner.get(key) if type(owner) is dict else None

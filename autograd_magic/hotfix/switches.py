"""Notice which switches and definitions some code changes. These can be set back with no loss."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import Any

import torch

from autograd_magic.sandbox.caches import CACHE_TYPE

_DEFINITIONS = (FunctionType, CACHE_TYPE, property, functools.cached_property)


@dataclass(frozen=True)
class Switch:
    """One value, and how to read and write it. Its owner is held weakly, if it may hold tensors."""

    read: Callable[[], object]
    write: Callable[[Any], object]
    value: object


@dataclass(frozen=True)
class Switched:
    """A switch that was changed, and its new value."""

    switch: Switch
    new: object

    def take_back(self) -> None:
        """Set the old value, unless the user has set another since."""
        if self.switch.read() is self.new:
            self.switch.write(self.switch.value)


def switches_in(namespaces: Sequence[dict[str, Any]], modules: Sequence[torch.nn.Module]) -> list[Switch]:
    """Grad mode, the flags of layers and their parameters, and what the user's definitions are bound to."""
    found = [Switch(torch.is_grad_enabled, torch.set_grad_enabled, torch.is_grad_enabled())]
    for module in modules:
        members = vars(module)
        found += [_attribute(module, key, value) for key, value in members.items() if type(value) is bool]
        frozen = (p for p in members.get("_parameters", {}).values() if p is not None and not p.requires_grad)
        found += [_attribute(parameter, "requires_grad", False) for parameter in frozen]
    for namespace in namespaces:
        found += _definitions(namespace)
    return found


def switched(switches: Sequence[Switch]) -> list[Switched]:
    """Those that have changed since they were read. A cache that was replaced is emptied."""
    changed = [Switched(own, new) for own in switches if (new := own.read()) is not own.value]
    changed = [own for own in changed if isinstance(own.new, (bool, *_DEFINITIONS))]
    for own in changed:
        if clear := getattr(own.switch.value, "cache_clear", None):  # its results hold graphs
            clear()
    return changed


def _definitions(namespace: dict[str, Any]) -> Iterator[Switch]:
    for name, value in list(namespace.items()):
        if issubclass(type(value), _DEFINITIONS):
            read, write = (functools.partial(f, name) for f in (namespace.get, namespace.__setitem__))
            yield Switch(read, write, value)
        elif issubclass(type(value), type) and vars(value).get("__module__") == namespace.get("__name__"):
            for key, member in vars(value).items():
                if issubclass(type(member), _DEFINITIONS):
                    yield _attribute(value, key, member)


def _attribute(owner: object, name: str, value: object) -> Switch:
    reference = weakref.ref(owner)

    def read() -> object:
        owner = reference()
        return vars(owner).get(name) if isinstance(owner, type) else getattr(owner, name, None)

    return Switch(read, lambda value: setattr(reference(), name, value), value)

"""Leave modules as their edited `__init__` would have made them, once a fix has registered a member."""

from __future__ import annotations

import dis
import inspect
from collections.abc import Sequence
from types import FunctionType
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from autograd_magic.hotfix.optimizers import parameter_ids

_REGISTRIES = ("_modules", "_parameters")


class Members:
    """Follows the layers and parameters that modules gain.

    Make it before any is registered, and call `settle` after each statement that may register one.
    """

    def __init__(self, modules: Sequence[nn.Module], optimizers: Sequence[Optimizer]) -> None:
        self._optimizers = optimizers
        self._before = [(module, _registered(module), dict(vars(module))) for module in modules]
        self._gained: list[tuple[nn.Module, str, object]] = []  # with the plain attribute that it replaced

    def settle(self) -> None:
        """Put new members in their places: an optimizer's checkpoint goes by the order of parameters."""
        for module, known, plain in self._before:
            for key in _registered(module) - known:
                known.add(key)
                if later := _stored_from(type(module), key):
                    _move_ahead(module, later)
                    self._gained.append((module, key, plain.get(key)))

    def share(self) -> None:
        """Wrap the same attribute in the class's other objects, such as an EMA copy that no trial ran."""
        for module, key, old in self._gained:
            new = getattr(module, key)
            for other, _, _ in self._before:
                own = vars(other).get(key)
                if type(other) is type(module) and own is not None and type(own) is type(old):
                    self._wrap(other, key, own, type(new))
        self.settle()

    def is_behind(self, optimizer: object) -> bool:
        """Has it all of a module's parameters but some that were just registered?"""
        held = parameter_ids(optimizer)
        for module, key, _ in self._gained:
            new = {own for other, own, _ in self._gained if other is module}
            named = list(module.named_parameters())
            lacking = {name.partition(".")[0] for name, parameter in named if id(parameter) not in held}
            if key in lacking and lacking <= new and any(id(parameter) in held for _, parameter in named):
                return True
        return False

    def _wrap(self, module: nn.Module, key: str, value: Any, wrapper: type) -> None:
        if not isinstance(value, Tensor):
            setattr(module, key, wrapper(value))
        elif not any(id(value) in parameter_ids(own) for own in self._optimizers):  # which would lose it
            setattr(module, key, nn.Parameter(value.detach(), value.requires_grad))


def _registered(module: nn.Module) -> set[str]:
    """The names of its layers and parameters; none for a scripted module, whose registries are no dicts."""
    registries = (vars(module).get(name) for name in _REGISTRIES)
    return {key for registry in registries if isinstance(registry, dict) for key in registry}


def _stored_from(kind: type, key: str) -> list[str]:
    """The attributes that the constructors set, from this one on. Base classes' run first."""
    constructors = (vars(base).get("__init__") for base in reversed(kind.__mro__))
    functions = (inspect.unwrap(own) for own in constructors if own)
    codes = (own.__code__ for own in functions if isinstance(own, FunctionType))
    stores = (i.argval for code in codes for i in dis.get_instructions(code) if i.opname == "STORE_ATTR")
    keys = list(dict.fromkeys(stores))
    return keys[keys.index(key) :] if key in keys else []


def _move_ahead(module: nn.Module, keys: Sequence[str]) -> None:
    """Put the first of these members ahead of the others."""
    registry = next(own for own in map(vars(module).__getitem__, _REGISTRIES) if keys[0] in own)
    others = [key for key in registry if key != keys[0]]
    start = next((index for index, key in enumerate(others) if key in keys), len(others))
    for key in (keys[0], *others[start:]):
        registry[key] = registry.pop(key)

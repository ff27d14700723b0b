"""Keep an optimizer's state when it is made anew only to be given more parameters."""

from __future__ import annotations

from typing import Any

from torch.optim import LBFGS, Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

_SCHEDULERS = (LRScheduler, ReduceLROnPlateau)


class Keeper:
    """Made before the lines that build new optimizers and schedulers; `keep` is called after them."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        self._namespace = namespace
        kinds = (Optimizer, *_SCHEDULERS)
        self._old = {name: value for name, value in namespace.items() if issubclass(type(value), kinds)}

    def keep(self) -> None:
        """Each old optimizer takes in its successor's parameters, and gets its name and schedulers back."""
        kept = set()
        for name, old in self._old.items():
            new = self._namespace.get(name)
            if isinstance(old, Optimizer) and isinstance(new, Optimizer) and _only_adds(old, new):
                for group, wider in zip(old.param_groups, new.param_groups, strict=True):
                    group.update({key: wider[key] for key in ("params", "param_names") if key in wider})
                old.state.update({key: own for key, own in new.state.items() if key not in old.state})
                kept.add(id(old))
        for name, old in self._old.items():
            if id(old if isinstance(old, Optimizer) else old.optimizer) in kept:
                self._namespace[name] = old


def _only_adds(old: Optimizer, new: Optimizer) -> bool:
    """L-BFGS keeps one history for all its parameters, which would not fit more of them."""
    if new is old or type(new) is not type(old) or isinstance(old, LBFGS):
        return False
    return len(old.param_groups) == len(new.param_groups) and all(
        set(map(id, group["params"])) <= set(map(id, wider["params"]))
        for group, wider in zip(old.param_groups, new.param_groups, strict=True)
    )

"""Keep an optimizer's state when it is made anew only to be given more parameters."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

from torch.optim import LBFGS, Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

_SCHEDULERS = (LRScheduler, ReduceLROnPlateau)
_MOST_ITEMS = 200  # of a container that may hold an optimizer


class Seat(NamedTuple):
    """Where an optimizer or scheduler is kept, so that another can be put there."""

    owner: Any  # a dict or a list
    key: Any
    value: Any


def seats_in(namespace: dict[str, Any]) -> dict[str, Seat]:
    """Each optimizer and scheduler in a variable, or in an item or attribute of one, by its expression."""
    found = {}
    for name, value in list(namespace.items()):
        if _is_wanted(value):
            found[name] = Seat(namespace, name, value)
        elif not str(name).startswith("__"):
            found.update(_seats_within(name, value))
    return found


def _is_wanted(value: object) -> bool:
    return issubclass(type(value), (Optimizer, *_SCHEDULERS))


def _seats_within(name: str, value: object) -> Iterator[tuple[str, Seat]]:
    """The seats among one value's items or attributes. Runs none of the user's code."""
    owner: Any = value
    if type(value) not in (dict, list):
        try:
            owner = object.__getattribute__(value, "__dict__")
        except (AttributeError, TypeError):
            return
    if type(owner) in (dict, list) and len(owner) <= _MOST_ITEMS:
        for key, item in list(enumerate(owner) if type(owner) is list else owner.items()):
            if _is_wanted(item) and type(key) in (str, int):
                yield f"{name}[{key!r}]" if owner is value else f"{name}.{key}", Seat(owner, key, item)


class Keeper:
    """Carries optimizers' state over the lines that build new ones. Make it before; call `keep` after."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        self._namespace = namespace
        self._old = {name: seat.value for name, seat in seats_in(namespace).items()}

    def keep(self) -> None:
        """Each old optimizer takes in its successor's parameters, and gets its place and schedulers back."""
        seats = seats_in(self._namespace)
        pairs = [(old, seats[name]) for name, old in self._old.items() if name in seats]
        kept = set()
        for old, (_, _, new) in pairs:
            if isinstance(old, Optimizer) and isinstance(new, Optimizer) and _only_adds(old, new):
                for group, wider in zip(old.param_groups, new.param_groups, strict=True):
                    group.update({key: wider[key] for key in ("params", "param_names") if key in wider})
                old.state.update({key: own for key, own in new.state.items() if key not in old.state})
                kept.add(id(old))
        for old, seat in pairs:
            if id(old if isinstance(old, Optimizer) else getattr(old, "optimizer", None)) in kept:
                seat.owner[seat.key] = old


class OptimizerAudit:
    """Tells what the statements run since it was made did to the optimizers that had state."""

    def __init__(self, namespace: dict[str, Any], hidden: Collection[str]) -> None:
        self._namespace, self._hidden = namespace, hidden
        found = ((name, seat.value) for name, seat in self._seats().items())
        self._old = {name: (own, parameter_ids(own)) for name, own in found if getattr(own, "state", None)}

    def _seats(self) -> dict[str, Seat]:
        return seats_in({name: own for name, own in self._namespace.items() if name not in self._hidden})

    def remarks(self, is_behind: Callable[[object], bool]) -> list[str]:
        now, remarks = self._seats(), {}
        for name, (old, held) in self._old.items():
            if name not in now or now[name].value is not old or not old.state:
                remarks[id(old)] = f"`{name}` starts afresh: its state, such as momentum, was not kept."
            elif parameter_ids(old) > held:
                remarks.setdefault(id(old), f"`{name}` has gained parameters, and has kept its state.")
        for name, seat in now.items():
            if is_behind(seat.value):
                advice = "make it anew before you train with it"
                remarks[id(seat.value)] = f"`{name}` lacks the parameters that the fix registered: {advice}."
        return list(remarks.values())


def parameter_ids(optimizer: object) -> set[int]:
    return {id(own) for group in getattr(optimizer, "param_groups", ()) for own in group["params"]}


def _only_adds(old: Optimizer, new: Optimizer) -> bool:
    """Is `new` just `old` with more parameters? Not for L-BFGS, whose one history would not fit them."""
    if new is old or type(new) is not type(old) or isinstance(old, LBFGS):
        return False
    return len(old.param_groups) == len(new.param_groups) and all(
        set(map(id, group["params"])) <= set(map(id, wider["params"]))
        for group, wider in zip(old.param_groups, new.param_groups, strict=True)
    )

"""Find what a dry run must know of wherever it is kept, by asking the garbage collector."""

from __future__ import annotations

import gc
import mmap
from collections.abc import Iterable, Iterator
from types import FunctionType
from typing import Any

import torch

from autograd_magic.sandbox.libraries import loaded
from autograd_magic.sandbox.mappings import is_closed
from autograd_magic.sandbox.record import Name
from autograd_magic.sandbox.tensors import is_trainable

MODELS = (torch.nn.Module, torch.optim.Optimizer)
_SCHEDULES = (torch.optim.lr_scheduler.LRScheduler, torch.GradScaler)
_BATCH = 1000  # objects, which are let go while the processor's cache still holds them


class HeapSearch:
    """Every module, optimizer, scheduler, trainable leaf and SQLite connection in the process.

    Also the functions whose globals are one of `namespaces`, which would take another walk of the heap.
    """

    def __init__(self, namespaces: Iterable[dict[str, Any]]) -> None:
        connection, history = (
            loaded("sqlite3", "Connection"),
            loaded("IPython.core.history", "HistoryAccessor"),
        )
        graphs = loaded("torch.cuda", "CUDAGraph"), loaded("torch.xpu", "XPUGraph")
        kinds = *MODELS, *_SCHEDULES, *graphs, torch.Tensor, mmap.mmap, memoryview, connection, history
        found, self.functions = _instances(kinds, set(map(id, namespaces)))

        def only(kind: Any) -> list[Any]:
            return [value for value in found if issubclass(type(value), kind)]

        self.modules, self.optimizers = map(only, MODELS)
        self.distributed = only(torch.nn.parallel.DistributedDataParallel)
        self.schedules = only(_SCHEDULES)
        self.leaves = list(filter(is_trainable, only(torch.Tensor)))
        shells_own = {id(vars(owner).get("_trait_values", {}).get("db")) for owner in only(history)}
        self.connections = [value for value in only(connection) if id(value) not in shells_own]
        # A tensor does not say whose memory it borrows, but it keeps the lender alive.
        self.has_closed_mapping = any(map(is_closed, only((mmap.mmap, memoryview))))
        self.has_device_graph = bool(only(graphs))  # which knows tensors by their addresses

    def training_state(self) -> Iterator[tuple[Name, Any]]:
        """All that training changes, under names for when no variable leads to it."""
        for module in self.modules:
            yield from _module_parts(unnamed(module), module)
        for optimizer in self.optimizers:
            yield from _optimizer_parts(unnamed(optimizer), optimizer)
        for value in (*self.schedules, *self.leaves):
            yield unnamed(value), value


def unnamed(value: object) -> Name:
    return Name.of(f"<{type.__getattribute__(type(value), '__name__')}>")


def _instances(kinds: Iterable[Any], namespaces: set[int]) -> tuple[list[Any], list[FunctionType]]:
    """All instances of the kinds, and all functions whose globals have one of these ids.

    There can be millions of objects, so the loop is tight. It runs no metaclass's `__hash__`.
    """
    everything = gc.get_objects()
    wanted = [member for kind in kinds if kind for member in _family(kind)]
    plain, ids = {kind for kind in wanted if type(kind) is type}, set(map(id, wanted))
    found: list[Any] = []
    functions: list[FunctionType] = []
    foreign = None  # a module's functions lie side by side
    while everything:
        batch = everything[: -_BATCH - 1 : -1]
        del everything[-_BATCH:]
        for value in batch:
            kind = type(value)
            if kind is FunctionType:
                if value.__globals__ is foreign:
                    continue
                if id(value.__globals__) in namespaces:
                    functions.append(value)
                else:
                    foreign = value.__globals__
            elif kind in plain if type(kind) is type else id(kind) in ids:
                found.append(value)
    return found[::-1], functions[::-1]


def _family(kind: type) -> list[type]:
    family = [kind]
    for member in family:
        family += type.__subclasses__(member)
    return family


def _module_parts(name: Name, module: object) -> Iterator[tuple[Name, Any]]:
    yield name, module
    for key, value in list(object.__getattribute__(module, "__dict__").items()):
        if issubclass(type(value), torch.Tensor) or key in ("_modules", "_c"):
            yield name.attribute(key), value
        elif key in ("_parameters", "_buffers"):
            yield from _entries(name.attribute(key), value)


def _optimizer_parts(name: Name, optimizer: object) -> Iterator[tuple[Name, Any]]:
    yield name, optimizer
    attributes = object.__getattribute__(optimizer, "__dict__")
    for key in ("param_groups", "state"):
        yield from _entries(name.attribute(key), attributes.get(key), depth=3)


def _entries(name: Name, value: Any, depth: int = 1) -> Iterator[tuple[Name, Any]]:
    yield name, value
    if depth and issubclass(type(value), (dict, list)):
        items = (
            enumerate(value) if type(value) is list else dict.items(value) if isinstance(value, dict) else ()
        )
        for key, item in list(items):
            yield from _entries(Name(name, "[{!r}]", key), item, depth - 1)

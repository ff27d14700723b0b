"""What the threads from before the dry run are working on. Their work is real, so it is not rolled back.

Python does not say which thread changed an object. So all that a thread's code can reach counts as its own.
"""

from __future__ import annotations

import dis
import gc
import logging
import queue
import sys
import threading
import traceback
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

import torch

from autograd_magic.sandbox.boundaries import is_infrastructure_module
from autograd_magic.sandbox.census import MODELS, Census
from autograd_magic.sandbox.logs import handlers
from autograd_magic.sandbox.memory import storage_keys
from autograd_magic.sandbox.record import Name
from autograd_magic.sandbox.scan import Scanner

_NO_NAME = Name.of("")


@dataclass
class Shared:
    """Each table gives the name of the thread."""

    objects: dict[int, str] = field(default_factory=dict)  # by id
    memory: dict[int, str] = field(default_factory=dict)  # by the key that `Memory` uses
    variables: dict[int, dict[str, str]] = field(default_factory=dict)  # by a namespace's id, and name
    trained: list[object] = field(default_factory=list)  # the models and tensors of threads that train
    readers: list[str] = field(default_factory=list)  # the threads that use a model without training it
    _held: list[object] = field(default_factory=list)  # so that no id is reused


def shared_with_threads(own_modules: Collection[str], roots: Collection[object], census: Census) -> Shared:
    """A model is the exception: it is rolled back, unless the thread trains it. `roots` are not entered."""
    shared = Shared()
    threads = {thread.ident: thread for thread in threading.enumerate()}
    stacks = sys._current_frames()
    del stacks[threading.get_ident()]
    for ident, innermost in stacks.items():
        thread = threads.get(ident)
        title = thread.name if thread else str(ident)
        frames = [frame for frame, _ in traceback.walk_stack(innermost)]
        reach = _Reach(thread, frames, Scanner(own_modules, roots, opaque=MODELS), own_modules)
        if trains := reach.trains:
            reach = _Reach(thread, frames, Scanner(own_modules, roots), own_modules)
        found, keys = dict(reach.found), set(reach.memory_keys)
        if trains:
            shared.trained += [v for v in found.values() if issubclass(type(v), (*MODELS, torch.Tensor))]
        elif keys or reach.has(MODELS):
            parts = [part for _, part in census.training_state()]
            own_keys = {key for p in parts if issubclass(type(p), torch.Tensor) for key in storage_keys(p)}
            if [found.pop(id(part)) for part in parts if id(part) in found] or keys & own_keys:
                shared.readers.append(title)
            keys -= own_keys
        shared.objects |= dict.fromkeys(found, title)
        shared.memory |= dict.fromkeys(keys, title)
        shared._held += found.values()
        for namespace, name in reach.assigned:
            shared.variables.setdefault(namespace, {})[name] = title
    return shared


class _Reach:
    """All that a thread's variables lead to, and the globals that the user's code among that mentions."""

    def __init__(
        self,
        thread: threading.Thread | None,
        frames: list[FrameType],
        scanner: Scanner,
        own_modules: Collection[str],
    ) -> None:
        self.assigned: set[tuple[int, str]] = set()
        self._scanner, self._own_modules = scanner, own_modules
        self._boundary = set(scanner.seen)
        self._codes: set[CodeType] = set()
        self._attributes = {"forward"}  # that the code mentions, or torch would
        self._modules: dict[int, dict[str, Any]] = {}  # the user's, which the code mentions

        own = [frame for frame in frames if self._is_own(frame.f_globals)]
        plumbing = [f for f in frames if is_infrastructure_module(str(f.f_globals.get("__name__")))]
        self._follow(value for f in frames if f not in own and f not in plumbing for value in _variables(f))
        # A library's code cannot be read for what it will do, but it has an optimizer for one reason.
        self.trains = self.has(torch.optim.Optimizer)
        self._follow(value for frame in (*own, *plumbing) for value in _variables(frame))
        self._follow(vars(thread).values() if thread else ())
        self._read_all([(frame.f_code, frame.f_globals) for frame in own])
        if self._codes:  # any of it may log
            logs = (h for h in handlers() if not isinstance(h, logging.FileHandler))
            self._follow(vars(handler).get("stream") for handler in logs)
        self.trains |= "backward" in self._attributes

    @property
    def found(self) -> Iterator[tuple[int, object]]:
        return (item for item in self._scanner.seen.items() if item[0] not in self._boundary)

    @property
    def memory_keys(self) -> Collection[int]:
        return self._scanner.memory.keys

    def has(self, kinds: Any) -> bool:
        return any(issubclass(type(value), kinds) for _, value in self.found)

    def _is_own(self, namespace: dict[str, Any]) -> bool:
        return namespace.get("__name__") in self._own_modules

    def _follow(self, values: Any) -> None:
        for value in list(values):
            if type(value) is ModuleType and self._is_own(vars(value)):
                self._modules[id(value)] = vars(value)
            self._scanner.add(_NO_NAME, value)
        self._scanner.run()

    def _read_all(self, pending: list[tuple[CodeType, dict[str, Any]]]) -> None:
        while True:
            for code, namespace in pending:
                self._follow(self._globals_in(code, namespace))
            self._follow(m[name] for m in self._modules.values() for name in self._attributes & m.keys())
            functions = [value for _, value in self.found if type(value) is FunctionType]
            pending = [(f.__code__, f.__globals__) for f in functions if self._may_run(f)]
            if not pending:
                return

    def _may_run(self, function: FunctionType) -> bool:
        """An object leads to all its methods, but only those that the code mentions count."""
        if function.__code__ in self._codes or not self._is_own(function.__globals__):
            return False
        owner, _, name = function.__qualname__.rpartition(".")
        is_method = owner and not owner.endswith("<locals>")
        return not is_method or name in self._attributes or name.endswith("__")

    def _globals_in(self, code: CodeType, namespace: dict[str, Any]) -> Iterator[object]:
        self._codes.add(code)
        for instruction in dis.get_instructions(code):
            operation, argument = instruction.opname, instruction.argval
            if operation in ("LOAD_GLOBAL", "LOAD_NAME"):
                yield namespace.get(argument)
            elif operation in ("STORE_GLOBAL", "DELETE_GLOBAL"):
                self.assigned.add((id(namespace), argument))
            elif operation in ("LOAD_ATTR", "LOAD_METHOD"):
                self._attributes.add(argument)
            elif type(argument) is CodeType:
                yield from self._globals_in(argument, namespace)


def _variables(frame: FrameType) -> Iterator[object]:
    """A function's locals; for a pool's worker, also the jobs that it has yet to do."""
    for value in list(frame.f_locals.values()) if frame.f_locals is not frame.f_globals else ():
        yield value
        if type(value) is queue.SimpleQueue:
            for held in gc.get_referents(value):
                for job in held if type(held) is list else (held,):
                    yield from vars(job).values() if type(job).__name__ == "_WorkItem" else (job,)

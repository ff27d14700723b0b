"""What the threads from before the dry run are working on. Their work is real, so it is not rolled back.

Python does not say which thread changed an object. So all that a thread's code can reach counts as its own.
"""

from __future__ import annotations

import gc
import logging
import queue
import sys
import threading
import traceback
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from types import FrameType

import torch

from autograd_magic.sandbox.boundaries import is_infrastructure_module
from autograd_magic.sandbox.heap_search import MODELS, HeapSearch
from autograd_magic.sandbox.logs import handlers
from autograd_magic.sandbox.memory import storage_keys
from autograd_magic.sandbox.reach import Reach


@dataclass
class Shared:
    """What older threads work on. Each table gives the name of the thread."""

    objects: dict[int, str] = field(default_factory=dict)  # by id
    memory: dict[int, str] = field(default_factory=dict)  # by the key that `Memory` uses
    variables: dict[int, dict[str, str]] = field(default_factory=dict)  # by a namespace's id, and name
    readers: list[str] = field(default_factory=list)  # the threads that use a model without training it
    _held: list[object] = field(default_factory=list)  # so that no id is reused


def shared_with_threads(
    own_modules: Collection[str], roots: Collection[object], heap_search: HeapSearch
) -> Shared:
    """All that older threads can reach, without entering `roots`, less the models that they do not train."""
    shared = Shared()
    threads = {thread.ident: thread for thread in threading.enumerate()}
    stacks = sys._current_frames()
    del stacks[threading.get_ident()]
    for ident, innermost in stacks.items():
        thread = threads.get(ident)
        title = thread.name if thread else str(ident)
        frames = [frame for frame, _ in traceback.walk_stack(innermost)]
        reach, trains = _reach(thread, frames, Reach(own_modules, roots, opaque=MODELS))
        if trains:
            reach, _ = _reach(thread, frames, Reach(own_modules, roots))
        found, keys = dict(reach.found), set(reach.memory_keys)
        if not trains and (keys or reach.has(MODELS)):
            parts = [part for _, part in heap_search.training_state()]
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


def _reach(thread: threading.Thread | None, frames: list[FrameType], reach: Reach) -> tuple[Reach, bool]:
    """All that the thread's variables and code lead to, and whether it trains."""
    own = [frame for frame in frames if reach.is_own(frame.f_globals)]
    plumbing = [f for f in frames if is_infrastructure_module(str(f.f_globals.get("__name__")))]
    reach.follow(value for f in frames if f not in own and f not in plumbing for value in _variables(f))
    # A library's code cannot be read for what it will do, but it has an optimizer for one reason.
    trains = reach.has(torch.optim.Optimizer)
    reach.follow(value for frame in (*own, *plumbing) for value in _variables(frame))
    reach.follow(vars(thread).values() if thread else ())
    reach.read([(frame.f_code, frame.f_globals) for frame in own])
    if reach.codes:  # any of it may log
        reach.follow(vars(h).get("stream") for h in handlers() if not isinstance(h, logging.FileHandler))
    return reach, trains or "backward" in reach.attributes


def _variables(frame: FrameType) -> Iterator[object]:
    """A function's locals; for a pool's worker, also the jobs that it has yet to do."""
    for value in list(frame.f_locals.values()) if frame.f_locals is not frame.f_globals else ():
        yield value
        if type(value) is queue.SimpleQueue:
            for held in gc.get_referents(value):
                for job in held if type(held) is list else (held,):
                    yield from vars(job).values() if type(job).__name__ == "_WorkItem" else (job,)

"""The objects that a snapshot does not enter."""

from __future__ import annotations

import itertools
import socket
import sys
import threading
import types
from collections.abc import Sequence
from typing import Any

import torch

from autograd_magic.sandbox import objects

# By id, as a metaclass may define `__hash__` and `__eq__`.
ATOM_IDS = frozenset(
    map(id, (type(None), bool, int, float, complex, str, bytes, range, object, torch.dtype, torch.Size))
)

# Objects of these packages mirror something outside Python, or are shared with other threads.
# Rolling them back would put them out of step with it.
_INFRASTRUCTURE = frozenset(
    """
    IPython ipykernel jupyter_client traitlets comm ipywidgets zmq tornado debugpy autograd_magic
    asyncio concurrent multiprocessing threading _thread queue subprocess selectors signal
    logging warnings importlib _frozen_importlib _frozen_importlib_external os pathlib typing weakref
    socket ssl http urllib3 requests httpx aiohttp grpc sqlite3 sqlalchemy h5py fsspec filelock
    matplotlib tqdm rich wandb mlflow tensorboard tensorboardX huggingface_hub.hf_api _pytest pluggy _io
    pandas.core.indexes pandas.core.internals pandas.core.flags
    torch._dynamo torch._inductor torch._ops torch._library torch.backends torch.utils.tensorboard
    """.split()  # noqa: SIM905
)


_CHANNELS = frozenset(
    """
    multiprocessing.queues multiprocessing.connection multiprocessing.managers multiprocessing.sharedctypes
    sqlalchemy.engine.base _gdbm _dbm
    """.split()  # noqa: SIM905
)


def holds_no_state(values: Sequence[Any]) -> bool:
    """Are these all atoms, or all tuples of atoms? Quick enough for a million."""
    kinds = set(map(id, map(type, values)))
    if kinds == {id(tuple)}:
        kinds = set(map(id, map(type, itertools.chain.from_iterable(values))))
    return kinds <= ATOM_IDS


def is_infrastructure(kind: type) -> bool:
    if issubclass(kind, (torch.nn.Module, torch.Tensor)):
        return False
    for base in objects.ancestors(kind):
        module = objects.module_of(base)
        # `Generic` and `PathLike` say nothing about what a class does.
        if is_infrastructure_module(module) and (base is kind or module not in ("typing", "os")):
            return True
    return False


def is_infrastructure_module(name: str) -> bool:
    parts = name.split(".")
    return any(".".join(parts[:length]) in _INFRASTRUCTURE for length in (1, 2, 3))


def is_channel(kind: type) -> bool:
    """Does it lead to a database or another process, where a change can be neither seen nor undone?"""
    bases = objects.ancestors(kind)
    if any(objects.module_of(base) == "sqlite3" for base in bases):  # it counts its changes
        return False
    attributes = list(map(objects.class_attributes, bases))
    has_transactions = all(any(name in own for own in attributes) for name in ("commit", "rollback"))
    return has_transactions or any(objects.module_of(base) in _CHANNELS for base in bases)


def is_service(attributes: dict[str, Any]) -> bool:
    """Does an object of some other library run a thread or hold a connection?"""
    kinds = map(type, dict.values(attributes))
    return any(issubclass(kind, (threading.Thread, socket.socket)) for kind in kinds)


def is_module_namespace(value: dict[Any, Any]) -> bool:
    name = dict.get(value, "__name__")
    module = sys.modules.get(name) if type(name) is str else None
    return issubclass(type(module), types.ModuleType) and object.__getattribute__(module, "__dict__") is value

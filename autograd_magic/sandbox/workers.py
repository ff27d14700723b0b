"""Pools, `DataLoader` workers and child processes, which must work inside a sandbox and end with it.

A worker from before the sandbox is outside it, and so is one that is spawned rather than forked. So
work goes to a twin of its pool, whose workers are forked or else are threads.
"""

from __future__ import annotations

import contextlib
import inspect
import multiprocessing
import sys
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from autograd_magic.sandbox.interrupts import Scope
from autograd_magic.sandbox.patching import Function, Patch, Patcher
from autograd_magic.sandbox.threads import Applies, confined, everywhere
from autograd_magic.torch_api import loaders

_EXECUTORS = (
    ("concurrent.futures.thread", "ThreadPoolExecutor"),
    ("concurrent.futures.process", "ProcessPoolExecutor"),
)
_POOL_CALLS = ("apply_async", "_map_async", "imap", "imap_unordered", "close", "join", "terminate")
# How a thread pool starts a worker: before Python 3.14, and since.
_WORKER_SETUP = ("_initializer", "_initargs", "_create_worker_context", "_resolve_work_item_task")
_SPAWNING = ("spawn", "forkserver")


class Workers(Scope):
    """Keeps workers inside the file sandbox around it, and ends them with it. It can be entered again."""

    def __init__(self, may_spawn: bool = False, applies: Applies = everywhere) -> None:
        super().__init__()
        self.blocked: tuple[str, ...] = ()
        self._may_spawn = may_spawn
        self._twins: dict[int, tuple[object, Any]] = {}  # by a pool's id: it, and the pool that does its work
        self._own: weakref.WeakSet[Any] = weakref.WeakSet()  # pools and loaders whose workers are inside
        self._iterators: weakref.WeakSet[Any] = weakref.WeakSet()
        self._processes: weakref.WeakSet[Any] = weakref.WeakSet()
        self._undo = contextlib.ExitStack()
        patches = [
            *(Patch(module, f"{kind}.submit", self._submit) for module, kind in _EXECUTORS),
            *(Patch(module, f"{kind}.shutdown", self._shutdown) for module, kind in _EXECUTORS),
            *(Patch("multiprocessing.pool", f"Pool.{name}", self._use_pool) for name in _POOL_CALLS),
            Patch("multiprocessing.pool", "Pool.__init__", self._make_pool),
            Patch("multiprocessing.process", "BaseProcess.start", self._start),
            Patch("torch.utils.data", "DataLoader.__iter__", self._iterate),
        ]
        self._patcher = Patcher(confined(patches, applies))

    def _open(self, stack: contextlib.ExitStack) -> None:
        stack.callback(self._twins.clear)
        stack.enter_context(self._patcher.applied())
        stack.enter_context(self._undo)
        stack.callback(self.dismiss)

    def dismiss(self) -> None:
        """End every worker and process. A thread may still be finishing its job."""
        for iterator in list(self._iterators):
            loaders.end_workers(iterator)  # torch takes a killed worker for an error
        pools = list(self._own)
        for pool in pools:
            if hasattr(pool, "terminate"):
                pool.terminate()  # or it would replace its workers
        for process in list(self._processes):
            with contextlib.suppress(ValueError):  # it was closed
                process.kill()
                process.join()
        for pool in pools:
            if hasattr(pool, "shutdown"):
                pool.shutdown(wait=False, cancel_futures=isinstance(pool, ThreadPoolExecutor))
        self._processes.clear()

    def _twin(self, pool: object, make: Callable[[Any], Any]) -> Any:
        if id(pool) not in self._twins:
            self._own.add(twin := make(pool))
            self._twins[id(pool)] = pool, twin
        return self._twins[id(pool)][1]

    def _submit(self, original: Function, pool: Any, /, *args: Any, **kwargs: Any) -> Any:
        if pool in self._own or vars(pool).get("_shutdown") or vars(pool).get("_shutdown_thread"):
            return original(pool, *args, **kwargs)
        twin = self._twin(pool, _executor_like)
        is_same_kind = isinstance(pool, type(twin))
        return original(twin, *args, **kwargs) if is_same_kind else twin.submit(*args, **kwargs)

    def _shutdown(self, original: Function, pool: Any, /, *args: Any, **kwargs: Any) -> Any:
        if pool in self._own:
            return original(pool, *args, **kwargs)
        return self._twin(pool, _executor_like).shutdown(*args, **kwargs)

    def _use_pool(self, original: Function, pool: Any, /, *args: Any, **kwargs: Any) -> Any:
        is_usable = pool in self._own or pool._state != "RUN"
        return original(pool if is_usable else self._twin(pool, _pool_like), *args, **kwargs)

    def _make_pool(self, original: Function, pool: Any, /, *args: Any, **kwargs: Any) -> None:
        pools = sys.modules["multiprocessing.pool"]
        call = inspect.signature(original).bind(pool, *args, **kwargs)
        if type(pool) is pools.Pool and _start_method(call.arguments.get("context")) != "fork":
            pool.__class__ = pools.ThreadPool
            call.arguments["processes"] = 1  # each worker expects the globals to be its own
        original(*call.args, **call.kwargs)
        self._own.add(pool)

    def _start(self, original: Function, process: Any, /) -> None:
        method = getattr(process, "_start_method", None) or _start_method(None)
        if method in _SPAWNING and not self._may_spawn:
            self.blocked = ("A process was not started: only a forked one stays inside the dry run.",)
            raise PermissionError("a dry run spawns no processes; --allow-side-effects lets it")
        original(process)
        if method in ("fork", *_SPAWNING):  # any other is a library's own kind, which it will use again
            self._processes.add(process)

    def _iterate(self, original: Function, loader: Any, /) -> Any:
        if not loader.num_workers:
            return original(loader)
        if _start_method(loader.multiprocessing_context) != "fork":
            return loaders.iterate_in_process(loader)
        if loader.persistent_workers and id(loader) not in self._twins:
            self._twins[id(loader)] = loader, None
            self._undo.enter_context(loaders.persistent_workers_set_aside(loader))
        self._iterators.add(iterator := original(loader))
        return iterator


def _start_method(context: Any) -> str:
    """How the context starts processes. Asking for the default in the usual way would fix it for good."""
    chosen = (context or multiprocessing).get_start_method(allow_none=True)
    return str(chosen or multiprocessing.get_all_start_methods()[0])


def _executor_like(pool: Any) -> Any:
    if isinstance(pool, ThreadPoolExecutor):
        twin = ThreadPoolExecutor(pool._max_workers, pool._thread_name_prefix or "")
        vars(twin).update({name: vars(pool)[name] for name in _WORKER_SETUP if name in vars(pool)})
        return twin
    make: Function = partial(ThreadPoolExecutor, 1)
    if _start_method(pool._mp_context) == "fork":
        processes = sys.modules["concurrent.futures.process"].ProcessPoolExecutor
        make = partial(processes, pool._max_workers, pool._mp_context)
    return make(initializer=pool._initializer, initargs=pool._initargs)


def _pool_like(pool: Any) -> Any:
    pools, setup = sys.modules["multiprocessing.pool"], (pool._processes, pool._initializer, pool._initargs)
    if isinstance(pool, pools.ThreadPool):
        return pools.ThreadPool(*setup)
    return pools.Pool(*setup, context=pool._ctx)

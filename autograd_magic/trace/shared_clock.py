"""One clock for the cell's thread and the threads that work for it, such as those of `DataParallel`.

A trace tells where a node was made, and which of two is older, by their births. So the nodes that a
helper thread makes are renumbered to just ahead of the cell's clock, which then catches up with them.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from autograd_magic.torch_api.graph import backward_on_this_thread, clock
from autograd_magic.torch_api.numbering import Renumbering, advance_clock
from autograd_magic.trace.loop import StopStatement

Function = Callable[..., Any]

_HEADROOM = 512  # births left for the statement that the cell's thread is running meanwhile


class SharedClock:
    """Belongs to the thread that made it. It takes no lock, which a forked worker could inherit held."""

    def __init__(self, on_helper: Callable[[], None]) -> None:
        self._owner = threading.get_ident()
        self._on_helper = on_helper
        self._followed = {self._owner}
        self._submitting: set[int] = set()
        self._is_open = False
        self._owners_reading = clock()
        self._reserved_until = 0

    @property
    def follows_caller(self) -> bool:
        """Is this the cell's thread, or one that works for it?"""
        return threading.get_ident() in self._followed

    def read(self) -> int:
        """From any thread: a reading above the birth of every node so far."""
        if threading.get_ident() == self._owner:
            advance_clock(self._reserved_until)
            self._owners_reading = clock()
        return max(self._owners_reading, self._reserved_until)

    @contextlib.contextmanager
    def following(self) -> Iterator[None]:
        """Follow the threads that the owner starts and the tasks that it gives to pools, and theirs too."""
        with (
            _wrapped(threading.Thread, "start", self._start),
            _wrapped(ThreadPoolExecutor, "submit", self._submit),
            _wrapped(threading.Thread, "join", self._wait),
            _wrapped(Future, "result", self._wait),
        ):
            self._is_open = True
            try:
                yield
            finally:
                self._is_open = False

    def _start(self, start: Function, thread: threading.Thread, /) -> Any:
        # A pool starts its workers in `submit`. They outlive the trace, so only their tasks are followed.
        if threading.get_ident() in self._followed - self._submitting and thread.ident is None:
            vars(thread)["run"] = self._helper(thread.run, ends_quietly=True)
        return start(thread)

    def _submit(self, submit: Function, pool: object, task: Function, /, *args: Any, **kwargs: Any) -> Any:
        caller = threading.get_ident()
        if caller not in self._followed:
            return submit(pool, task, *args, **kwargs)
        self._submitting.add(caller)
        try:
            return submit(pool, self._helper(task), *args, **kwargs)
        finally:
            self._submitting.discard(caller)

    def _wait(self, wait: Function, /, *args: Any, **kwargs: Any) -> Any:
        """The rest of the statement may build on what it has waited for."""
        try:
            return wait(*args, **kwargs)
        finally:
            self.read()

    def _helper(self, work: Function, *, ends_quietly: bool = False) -> Function:
        self._on_helper()
        self.read()
        works = [work]  # let go of once it runs, as a thread lets go of its target

        def helper(*args: Any, **kwargs: Any) -> Any:
            if not self._is_open:
                return works.pop()(*args, **kwargs)
            self._followed.add(threading.get_ident())
            try:
                with backward_on_this_thread(), Renumbering(self._reserve, lambda: self._is_open):
                    return works.pop()(*args, **kwargs)
            except StopStatement:
                if not ends_quietly:  # a pool hands it on to whoever waits for the result
                    raise
            finally:
                self._followed.discard(threading.get_ident())

        return helper

    def _reserve(self, count: int) -> range:
        first = max(self._reserved_until, self._owners_reading + _HEADROOM)
        self._reserved_until = first + count
        return range(first, first + count)


@contextlib.contextmanager
def _wrapped(owner: type, name: str, handler: Function) -> Iterator[None]:
    """Calls of the method go to `handler(method, instance, *args, **kwargs)`."""
    stored, method = inspect.getattr_static(owner, name), getattr(owner, name)

    @functools.wraps(method, updated=())
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        return handler(method, *args, **kwargs)

    setattr(owner, name, wrapper)
    try:
        yield
    finally:
        setattr(owner, name, stored)

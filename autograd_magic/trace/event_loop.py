"""Run a cell's top-level `await` on the shell's event loop, which its queues and connections belong to.

A magic is a plain function, so in a kernel that loop is busy running us, and has to be turned from within.
The cell stays on its thread: grad mode, autograd's clock and interrupts all belong to that.
"""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import signal
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable, Collection, Coroutine, Iterator
from types import FrameType
from typing import Any

_PATIENCE = 2.0  # seconds for cancelled tasks to end


class _CellTasks:
    """The tasks that a trial starts. The kernel starts others meanwhile, for the cells that are queued."""

    def __init__(self, stack: contextlib.ExitStack) -> None:
        self._stack = stack
        self._loops: set[asyncio.AbstractEventLoop] = set()

    def collect_from(self, loop: asyncio.AbstractEventLoop) -> None:
        if loop in self._loops:
            return
        self._loops.add(loop)
        factory: Any = loop.get_task_factory()
        started: weakref.WeakSet[asyncio.Future[Any]] = weakref.WeakSet()

        def create(loop: asyncio.AbstractEventLoop, work: Any, **options: Any) -> Any:
            task = factory(loop, work, **options) if factory else asyncio.Task(work, loop=loop, **options)
            if _cell.get() is self and not _is_kernels(task):
                started.add(task)
            return task

        self._stack.callback(loop.set_task_factory, factory)
        self._stack.callback(_cancel, loop, started)
        loop.set_task_factory(create)


# Set in a trial's context, and so in that of every task that descends from it.
_cell: contextvars.ContextVar[_CellTasks | None] = contextvars.ContextVar("cell", default=None)
_spare = threading.local()


def wait_for(coroutine: Coroutine[Any, Any, Any]) -> Any:
    """Run a coroutine to its end, and the loop's other tasks meanwhile."""
    __tracebackhide__ = True
    loop = _shell_loop()
    if tasks := _cell.get():
        tasks.collect_from(loop)
    task = loop.create_task(coroutine)
    try:
        with _other_tasks_spared(loop, task):
            _turn(loop, task)
    finally:
        _cancel(loop, [task])
    return task.result()


@contextlib.contextmanager
def tasks_cancelled() -> Iterator[None]:
    """End the tasks that the block starts, which would otherwise run once the trial is over."""
    with contextlib.ExitStack() as stack:
        tasks = _CellTasks(stack)
        stack.callback(_cell.reset, _cell.set(tasks))
        if isinstance(loop := asyncio._get_running_loop(), asyncio.BaseEventLoop):
            tasks.collect_from(loop)
        yield


def _shell_loop() -> asyncio.AbstractEventLoop:
    """The running loop, or else one that lasts from cell to cell, as a terminal's does."""
    running = asyncio._get_running_loop()
    if isinstance(running, asyncio.BaseEventLoop):  # a native one, such as uvloop, cannot be re-entered
        return running
    helpers = sys.modules.get("IPython.core.async_helpers")
    threads = getattr(getattr(asyncio.events, "_event_loop_policy", None), "_local", None)  # IPython 7's
    terminals = getattr(helpers, "_asyncio_event_loop", None) or getattr(threads, "_loop", None)
    if isinstance(terminals, asyncio.BaseEventLoop) and not (terminals.is_closed() or terminals.is_running()):
        return terminals
    if not hasattr(_spare, "loop"):
        _spare.loop = asyncio.new_event_loop()
        weakref.finalize(threading.current_thread(), _spare.loop.close)
    return _spare.loop  # type: ignore[no-any-return]


def _cancel(loop: asyncio.AbstractEventLoop, tasks: Collection[asyncio.Future[Any]]) -> None:
    if unfinished := [task for task in list(tasks) if task.cancel()]:
        _turn(loop, loop.create_task(asyncio.wait(unfinished, timeout=_PATIENCE)))


def _turn(loop: Any, task: asyncio.Future[Any]) -> None:
    """Run the loop until the task is done."""
    __tracebackhide__ = True
    running: Any = asyncio._get_running_loop()
    with _current_task_set_aside(running):
        if loop is not running:
            asyncio._set_running_loop(None)
            try:
                loop.run_until_complete(asyncio.wait([task]))
            finally:
                asyncio._set_running_loop(running)
            return
        due = len(loop._ready)
        held: list[Any] = []
        try:
            while not task.done():
                held += _take_kernels_steps(loop._ready) if _cell.get() else ()
                loop._run_once()
        finally:
            loop._ready.extendleft(reversed(held))
            # The turn that we are inside of has counted its callbacks, and will take that many.
            for _ in range(due):
                loop.call_soon(int)


def _take_kernels_steps(ready: deque[Any]) -> list[Any]:
    """A message from the front end may run a widget's callback, whose work would be undone with the trial."""
    steps = [step for step in list(ready) if _is_kernels(getattr(step._callback, "__self__", None))]
    for step in steps:
        ready.remove(step)
    return steps


def _is_kernels(task: object) -> bool:
    frame = getattr(task.get_coro(), "cr_frame", None) if isinstance(task, asyncio.Task) else None
    return frame is not None and str(frame.f_globals.get("__name__")).startswith("ipykernel.")


@contextlib.contextmanager
def _current_task_set_aside(loop: asyncio.AbstractEventLoop | None) -> Iterator[None]:
    """No task can be entered while another is current: on that loop, or from Python 3.14, on that thread."""
    task = asyncio.current_task(loop) if loop else None
    if loop is None or task is None:
        yield
        return
    asyncio._leave_task(loop, task)
    try:
        yield
    finally:
        asyncio._enter_task(loop, task)


@contextlib.contextmanager
def _other_tasks_spared(loop: asyncio.AbstractEventLoop, own: object) -> Iterator[None]:
    """An interrupt is meant for the cell. Raised in another task it would end that, so it waits a turn."""
    handler: Callable[[int, FrameType | None], Any] | int | None = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return

    def interrupt(number: int, frame: FrameType | None) -> None:
        if asyncio.current_task(loop) not in (None, own) and not _cell.get():
            loop.call_soon_threadsafe(handler, number, frame)
        else:
            handler(number, frame)

    signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)

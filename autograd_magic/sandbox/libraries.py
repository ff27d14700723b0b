"""Library objects whose state is native, or lives outside the process. No library is imported here."""

from __future__ import annotations

import asyncio
import contextlib
import random
import sys
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import torch

from autograd_magic.sandbox.record import Identities, Name, RandomState, ReadOnlyRecord, Record

_SHELLS = ("ipykernel.", "IPython.", "tornado.", "autograd_magic.")


def loaded(module: str, name: str) -> Any:
    """A library's class, for `issubclass`. If the library is not loaded, nothing is an instance."""
    return getattr(sys.modules.get(module), name, ())


class FrameRecord(Record):
    """A pandas frame or series. Its `arrays` are saved like any others, so their aliases hold."""

    def __init__(self, name: Name, frame: Any) -> None:
        self.name, self._frame = name, frame
        self._original, self._manager = frame._mgr, frame._mgr.copy(deep=False)
        self._parts = self._current_parts()
        self._labels = [(axis, list(axis.names)) for axis in self._manager.axes]
        self.arrays = [block.values for block in self._manager.blocks]

    def _current_parts(self) -> Identities:
        parts = [part for block in self._original.blocks for part in (block.values, block.mgr_locs)]
        names = [name for axis in self._original.axes for name in (axis, *axis.names)]
        return Identities([*parts, *names])

    def restore(self) -> None:
        if self._current_parts() == self._parts:
            return
        for axis, names in self._labels:
            if list(axis.names) != names:
                axis.names = names
        attributes = vars(self._frame)
        attributes["_mgr"] = self._manager.copy(deep=False)
        attributes.get("_item_cache", {}).clear()  # before pandas 3


def _torch_generator(name: Name, generator: Any) -> Record:
    base = torch.Generator
    return RandomState(name, partial(base.get_state, generator), partial(base.set_state, generator))


def _python_generator(name: Name, generator: Any) -> Record:
    base = random.Random
    return RandomState(name, partial(base.getstate, generator), partial(base.setstate, generator))


def _bit_generator(name: Name, bits: Any) -> Record:
    return RandomState(name, lambda: bits.state, partial(setattr, bits, "state"))


def _numpy_generator(name: Name, generator: Any) -> Record:
    return _bit_generator(name, generator.bit_generator)


def _numpy_legacy_generator(name: Name, generator: Any) -> Record:
    return RandomState(name, partial(generator.get_state, legacy=False), generator.set_state)


def figure_watch(name: Name, figure: Any) -> Record:
    def contents() -> Identities:
        return Identities(artist for axes in figure.axes for artist in axes.get_children())

    return ReadOnlyRecord(name, contents, "the dry run drew on it")


def _axes(name: Name, axes: Any) -> Record:
    return ReadOnlyRecord(name, lambda: Identities(axes.get_children()), "the dry run drew on it")


def _line(name: Name, line: Any) -> Record:
    return ReadOnlyRecord(name, lambda: Identities(line.get_data()), "the dry run gave it new data")


def _widget(name: Name, widget: Any) -> Record:
    values = vars(widget).get("_trait_values", {})
    return ReadOnlyRecord(name, lambda: Identities([values.get("value")]), "the dry run changed its value")


def _progress_bar(name: Name, bar: Any) -> Record:
    return ReadOnlyRecord(
        name, lambda: (vars(bar).get("n"), vars(bar).get("disable")), "the dry run advanced it"
    )


def _queue(name: Name, queue: Any) -> Record:
    def items() -> Identities:
        return Identities(tuple(vars(queue).get("queue", ())))

    return ReadOnlyRecord(name, items, "its items changed, and other threads may have seen them")


def _async_queue(name: Name, queue: Any) -> Record:
    def items() -> tuple[Identities, object]:
        return Identities(vars(queue).get("_queue", ())), vars(queue).get("_unfinished_tasks")

    return ReadOnlyRecord(name, items, "its items changed, and other tasks may have seen them")


def task_watches() -> Iterator[Record]:
    """A watch on each of the user's asyncio tasks. They run inside the dry run while the cell awaits."""

    def progress(task: Any) -> tuple[bool, Identities]:
        return task.done(), Identities([task._fut_waiter, getattr(task.get_coro(), "cr_await", None)])

    running = asyncio._get_running_loop()
    loop = running or getattr(sys.modules.get("IPython.core.async_helpers"), "_asyncio_event_loop", None)
    for task in asyncio.all_tasks(loop) - {asyncio.current_task(loop)} if loop else ():
        frame = getattr(task.get_coro(), "cr_frame", None)
        if frame and not str(frame.f_globals.get("__name__")).startswith(_SHELLS):
            name = Name.of(f"task {task.get_name()!r} ({frame.f_code.co_name})")
            reason = "it ran while the cell awaited, and its changes were undone with the cell's"
            yield ReadOnlyRecord(name, partial(progress, task), reason)


def _database(name: Name, connection: Any) -> Record:
    sqlite3 = sys.modules["sqlite3"]

    @cache  # a connection remembers each cursor that it has had
    def cursor() -> Any:
        made = sqlite3.Connection.cursor(connection)
        made.row_factory = None
        return made

    def changes() -> list[object]:
        found: list[object] = []
        with contextlib.suppress(sqlite3.Error):  # it is closed, or only another thread may ask it
            found += connection.total_changes, connection.in_transaction
            found += [cursor().execute(f"PRAGMA {what}_version").fetchall() for what in ("schema", "user")]
        return found

    return ReadOnlyRecord(name, changes, "the dry run wrote to this database, or closed it")


def _thread(name: Name, thread: Any) -> Record:
    return ReadOnlyRecord(
        name, lambda: thread.ident, "the dry run started it, and a thread can only be started once"
    )


def native_records(kind: type) -> Iterator[Callable[[Name, Any], Record]]:
    """What makes a record of the native part of a type's instances."""
    for base, make in (
        (torch.Generator, _torch_generator),
        (random.Random, _python_generator),
        (loaded("numpy.random", "BitGenerator"), _bit_generator),
        (loaded("numpy.random", "Generator"), _numpy_generator),
        (loaded("numpy.random", "RandomState"), _numpy_legacy_generator),
        (loaded("matplotlib.figure", "Figure"), figure_watch),
        (loaded("matplotlib.axes", "Axes"), _axes),
        (loaded("matplotlib.lines", "Line2D"), _line),
        (loaded("ipywidgets", "Widget"), _widget),
        (loaded("tqdm.std", "tqdm"), _progress_bar),
        (loaded("queue", "Queue"), _queue),
        (loaded("asyncio", "Queue"), _async_queue),
        (loaded("threading", "Thread"), _thread),
        (loaded("sqlite3", "Connection"), _database),
    ):
        if issubclass(kind, base) and not issubclass(kind, random.SystemRandom):
            yield make

"""Follow the user's cells as they begin and end."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

from IPython.core.interactiveshell import InteractiveShell

from autograd_magic.live.clock import CellClock
from autograd_magic.notebook.history import History, source_of
from autograd_magic.program.source import Source
from autograd_magic.schema import Origin


class Cells:
    """Calls its listeners around each cell. One that another runs, as `%%capture` does, is part of that."""

    def __init__(self, shell: InteractiveShell, history: History) -> None:
        self.clock = CellClock()
        self.on_begin: list[Callable[[], None]] = []
        self.on_end: list[Callable[[Source, BaseException | None], None]] = []
        self._shell = shell
        self._history = history
        self._running: tuple[Any, Origin] | None = None

    def start(self) -> None:
        self._shell.events.register("pre_run_cell", self._begin)
        self._shell.events.register("post_run_cell", self._end)

    def stop(self) -> None:
        self._shell.events.unregister("pre_run_cell", self._begin)
        self._shell.events.unregister("post_run_cell", self._end)
        self._running = None

    def _begin(self, info: Any) -> None:
        if self._running and not info.store_history:
            return
        self._running = info, self._history.origin(info)
        self.clock.begin(self._running[1])
        for listener in self.on_begin:
            listener()

    def _end(self, result: Any) -> None:
        if self._running:
            info, origin = self._running
            if result is not None and result.info is not info:
                return
            cell = source_of(origin, info.raw_cell)
        elif result is not None and result.info is not None:  # the one that loaded the extension
            cell = self._history.latest(result.info)
        else:
            return
        self._running = None
        self.clock.end()
        error = (result.error_before_exec or result.error_in_exec) if result else KeyboardInterrupt()
        # The cell is over: an interrupt that comes now need only end our own work.
        with contextlib.suppress(KeyboardInterrupt):
            for listener in self.on_end:
                listener(cell, error)

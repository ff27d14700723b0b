"""The kernel's end of the JupyterLab sidebar. The messages are listed in labextension/src/protocol.ts."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

from IPython.core.interactiveshell import InteractiveShell

from autograd_magic.api import check_cell
from autograd_magic.live_records import Note
from autograd_magic.notebook import cards
from autograd_magic.notebook.applying import Applier, CannotApply
from autograd_magic.notebook.board import Board
from autograd_magic.notebook.cells import Cells
from autograd_magic.notebook.edited_history import EditedHistory
from autograd_magic.notebook.history import source_of
from autograd_magic.notebook.tensors import census_of
from autograd_magic.notebook.watch import Watch
from autograd_magic.options import Options
from autograd_magic.program.program import Program
from autograd_magic.program.source import Source
from autograd_magic.report import Report
from autograd_magic.schema import Origin
from autograd_magic.views import hosts, wording
from autograd_magic.views.live import census_table

TARGET = "autograd_magic"
PROTOCOL = 2
_CENSUS_SECONDS = 0.15  # the user's next cell may be waiting


class Sidebar:
    """Answers the page's requests, and tells it whenever the state has changed."""

    def __init__(
        self, shell: InteractiveShell, history: EditedHistory, cells: Cells, watch: Watch, applier: Applier
    ) -> None:
        self._shell = shell
        self._history = history
        self._clock = cells.clock
        self._watch = watch
        self._applier = applier
        self._board = Board(history, applier)
        self._comm: Any = None
        self._is_heard = False
        self._told: dict[str, Any] | None = None
        watch.on_note.append(self._add_note)
        cells.on_begin.append(self._begin_cell)
        cells.on_end.append(self._end_cell)

    def offer(self) -> None:
        """Open the comm if the front end names its cells. Notebook runners warn of one they do not know."""
        metadata = getattr(self._shell, "parent_header", {}).get("metadata", {})
        if hosts.has_kernel(self._shell) and metadata.get("cellId"):
            self.open()

    def open(self) -> str:
        """Open the comm, if it is not open, and give its id."""
        if self._comm is None:
            self._comm = _open_comm()
            self._comm.on_msg(self._receive)
            self._comm.on_close(self._forget_comm)
        return str(self._comm.comm_id)

    def close(self) -> None:
        if self._comm is not None:
            self._comm.close()
        self._forget_comm()

    def _forget_comm(self, _: object = None) -> None:
        self._comm, self._is_heard = None, False

    def add_report(self, report: Report, cell: Source) -> None:
        if hosts.has_kernel(self._shell):
            card = cards.from_report(report, Program(cell, self._history.before(cell)))
            self._board.add(card, cell, self._applier.fixes_of(report))
            self._send_state()

    def _add_note(self, note: Note, program: Program) -> None:
        # A check of the same text says more, and has the fix.
        if hosts.has_kernel(self._shell) and not self._board.offers_fix_for(program.cell):
            self._board.add(cards.from_note(note, program), program.cell)

    def _begin_cell(self) -> None:
        if self._board.note_start(self._history.current_id):
            self._send_state()

    def _end_cell(self, cell: Source, error: BaseException | None) -> None:
        self._board.note_run(cell, error)
        self._send_state(only_if_changed=True)

    def _send(self, kind: str, **content: Any) -> None:
        if self._is_heard:
            self._comm.send({"type": kind, **content})

    def _send_state(self, *, only_if_changed: bool = False) -> None:
        if self._is_heard:
            state = {"protocol": PROTOCOL, "watching": self._watch.is_on, **self._board.state()}
            if not only_if_changed or state != self._told:
                self._told = state
                self._send("state", **state)

    def _receive(self, message: dict[str, Any]) -> None:
        try:
            self._answer(message["content"]["data"])
        except KeyboardInterrupt:
            self._send("problem", text="Interrupted.")
        except (Exception, SystemExit) as error:
            self._send("problem", text=wording.error_line(error))

    def _answer(self, request: object) -> None:
        match request:
            case {"type": "hello"}:
                self._is_heard = True
                self._send_state()
            case {"type": "tensors"}:
                self._send_tensors()
            case {"type": "check", "id": str(cell_id), "count": int() | None as count, "text": str(text)}:
                self._check(source_of(Origin(count, cell_id, None), text))
            case {"type": "watch", "on": bool(on)}:
                if not on:
                    self._watch.turn_off()
                elif objection := self._watch.turn_on(within_cell=False):
                    self._send("problem", text=objection)
                self._send_state()
            case {"type": "dismiss", "card": str(card)}:
                self._board.dismiss(card)
                self._send_state()
            case {"type": "apply", "card": str(card), "fix": int(index), "cells": list(cell_ids)}:
                with self._reporting("Not applied"):
                    if self._board.apply(card, index, cell_ids):
                        self._send("done", remarks=[])
            case {"type": "undo", "card": str(card), "fix": int(index)}:
                with self._reporting("Not undone"):
                    self._send("done", remarks=self._board.undo(card, index))
            case {"type": "survey", "texts": list(texts)}:
                effects = self._applier.effects([*map(str, texts)])
                self._send("survey", cells=[{"trains": e.trains, "writes": e.writes_files} for e in effects])

    @contextlib.contextmanager
    def _reporting(self, failure: str) -> Iterator[None]:
        try:
            yield
        except CannotApply as refusal:
            self._send("problem", text=f"{failure}: {refusal}")
        finally:
            self._send_state()

    def _send_tensors(self) -> None:
        census = census_of(self._shell, self._history, self._clock, _CENSUS_SECONDS)
        table = {"rows": [], "summary": census} if isinstance(census, str) else census_table(census)
        self._send("tensors", **table)

    def _check(self, cell: Source) -> None:
        reports: list[Report] = []
        host = dataclasses.replace(
            self._history.host(cell),
            progress=lambda text: self._send("progress", text=text),
            interrupted=reports.append,
        )
        try:
            reports.append(check_cell(cell, self._shell.user_ns, Options(), host))
        except (Exception, SystemExit) as error:
            summary = f"The cell raised an error of its own: {wording.error_line(error)}"
            left = reports[-1].not_restored if reports else ()
            reports.append(Report("could-not-check", summary, not_restored=left))
        finally:
            if reports:
                self.add_report(reports[-1], cell)


def _open_comm() -> Any:
    try:
        from comm import create_comm
    except ImportError:  # ipykernel before 6.18
        from ipykernel.comm import Comm

        return Comm(target_name=TARGET)
    return create_comm(target_name=TARGET)

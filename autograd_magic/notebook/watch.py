"""Watch mode: a word under a cell that died of a graph error, that leaks graphs, or that steps in vain."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable
from time import perf_counter
from typing import TYPE_CHECKING

from IPython.core.interactiveshell import InteractiveShell

from autograd_magic import preflight
from autograd_magic.diagnose.ignores import kinds_in
from autograd_magic.live import clock
from autograd_magic.live_records import Note
from autograd_magic.notebook.cells import Cells
from autograd_magic.notebook.edited_history import EditedHistory
from autograd_magic.program.modules import read_modules, user_modules
from autograd_magic.program.program import Program
from autograd_magic.program.source import Source
from autograd_magic.views.live import show_note

if TYPE_CHECKING:
    from autograd_magic.live.idle import StepWatch
    from autograd_magic.live.leaks import LeakWatch
    from autograd_magic.live.passes import PassLog

_SHARE_OF_CELL = 0.005  # of its time, for looking further than watch mode always does
# Either silences a note on a missing gradient: telling them apart takes a run.
_LEARNING_KINDS = frozenset({"cut-graph", "not-updated"})


@dataclasses.dataclass
class _Watching:
    """What watch mode keeps while it is on."""

    passes: PassLog
    leaks: LeakWatch
    steps: StepWatch
    since: int  # autograd's clock
    cell_started: float = 0.0
    last_error: int = 0  # id of the one that had been shown when the cell began
    has_failed: bool = False


class Watch:
    """Turns watch mode on and off, and shows its notes after each cell."""

    def __init__(self, shell: InteractiveShell, history: EditedHistory, cells: Cells) -> None:
        self.on_note: list[Callable[[Note, Program], None]] = []
        self._shell = shell
        self._history = history
        self._clock = cells.clock
        self._watching: _Watching | None = None
        cells.on_begin.append(self._begin_cell)
        cells.on_end.append(self._end_cell)

    @property
    def is_on(self) -> bool:
        return self._watching is not None

    def turn_on(self, *, within_cell: bool) -> str | None:
        """Turn it on, or give the reason why not. This imports torch, so as to hear the very first pass."""
        if self._watching:
            return None
        if objection := preflight.about_torch():
            return objection
        from autograd_magic.live.idle import StepWatch
        from autograd_magic.live.leaks import LeakWatch
        from autograd_magic.live.passes import PassLog

        passes = PassLog()
        steps = StepWatch(passes)
        self._watching = _Watching(passes, LeakWatch(passes, steps.clocks), steps, clock.now())
        if within_cell:
            self._begin_cell()
        return None

    def turn_off(self) -> None:
        if self._watching:
            self._watching.passes.end()
            self._watching.steps.close()
        self._watching = None

    def _begin_cell(self) -> None:
        if watching := self._watching:
            watching.cell_started = perf_counter()
            watching.last_error = id(getattr(sys, "last_value", None))
            try:
                watching.steps.begin()
                watching.passes.begin()
            except Exception as fault:
                _admit(watching, fault)

    def _end_cell(self, cell: Source, error: BaseException | None) -> None:
        if watching := self._watching:
            try:
                watching.passes.end()
                # Before IPython 8, `%%time` shows an error itself, and the cell counts as a success.
                shown = getattr(sys, "last_value", None)
                error = error or (shown if id(shown) != watching.last_error else None)
                self._look_for_leaks(watching, cell, error)
                if isinstance(error, Exception):
                    self._diagnose(watching, cell, error)
                    self._explain_missing_gradient(cell, error)
                else:  # training that gets nowhere is often interrupted
                    self._look_at_steps(watching, cell, is_finished=error is None)
            except Exception as fault:
                _admit(watching, fault)

    def _diagnose(self, watching: _Watching, cell: Source, error: Exception) -> None:
        from autograd_magic.live import postmortem

        if not postmortem.is_graph_error(error):
            return
        program = self._program(cell)
        note = postmortem.examine(
            error,
            program,
            self._shell.user_ns,
            self._history.is_shell_name,
            self._clock,
            watching.passes,
            watching.since,
        )
        if note:
            self._say(note, program)

    def _explain_missing_gradient(self, cell: Source, error: Exception) -> None:
        from autograd_magic.live import no_gradient

        # After a dry run, the variables are no longer those that the error met.
        if _has_check(cell) or not no_gradient.may_explain(error):
            return
        program = self._program(cell)
        note = no_gradient.examine(error, program, self._shell.user_ns, self._history.is_shell_name)
        if note and not _is_ignored(note):
            self._say(note, program)

    def _look_at_steps(self, watching: _Watching, cell: Source, *, is_finished: bool) -> None:
        from autograd_magic.live.idle_note import describe

        if idle := watching.steps.idle(is_finished=is_finished):
            program = self._program(cell)
            namespace, is_hidden = self._shell.user_ns, self._history.is_shell_name
            for note in describe(idle, program, namespace, is_hidden, went_backward=watching.passes.has_run):
                if not _is_ignored(note):
                    self._say(note, program)

    def _look_for_leaks(self, watching: _Watching, cell: Source, error: BaseException | None) -> None:
        """Note the cell's leaks, also after an error: a leak ends in an interrupt, or runs out of memory."""
        from autograd_magic.live.postmortem import is_graph_error

        # Putting a tensor back after a dry run adds a node to it.
        is_dry_run = not watching.passes.has_trained and _has_check(cell)
        if clock.now() == self._clock.started or is_dry_run or (error and is_graph_error(error)):
            return
        namespace, seconds = self._shell.user_ns, _SHARE_OF_CELL * (perf_counter() - watching.cell_started)
        is_hidden = self._history.is_shell_name
        if piles := watching.leaks.look(namespace, is_hidden, cell.text, seconds, is_finished=error is None):
            program = self._program(cell)
            if note := watching.leaks.note(piles, program):
                self._say(note, program)

    def _program(self, cell: Source) -> Program:
        """The cell and its context, with each module as it runs: after Apply, not as its file reads."""
        modules = read_modules(user_modules(self._shell.user_ns, cell.text))
        return Program(cell, (*map(self._history.revised, modules), *self._history.before(cell)))

    def _say(self, note: Note, program: Program) -> None:
        show_note(self._shell, note, program.cell.origin)
        for listener in self.on_note:
            listener(note, program)


def _has_check(cell: Source) -> bool:
    return cell.line_offset > 0 or "%autograd_check" in cell.text


def _is_ignored(note: Note) -> bool:
    return any(_LEARNING_KINDS.intersection(kinds_in(line.place.text)) for line in note.annotations)


def _admit(watching: _Watching, fault: Exception) -> None:
    """Say, once, that watch mode itself has failed."""
    if not watching.has_failed:
        watching.has_failed = True
        print(f"%autograd_watch could not look at this cell, which is unaffected: {fault!r}", file=sys.stderr)

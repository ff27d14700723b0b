"""The magics that look at the notebook as it is, and run nothing."""

from __future__ import annotations

from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell
from IPython.core.magic import Magics, line_magic, magics_class, no_var_expand

from autograd_magic.notebook.cells import Cells
from autograd_magic.notebook.history import History
from autograd_magic.notebook.tensors import census_of
from autograd_magic.notebook.watch import Watch
from autograd_magic.views.live import show_census

_CENSUS_SECONDS = 3.0


@magics_class
class LiveMagics(Magics):
    shell: InteractiveShell

    def __init__(self, shell: InteractiveShell, history: History, cells: Cells, watch: Watch) -> None:
        super().__init__(shell)
        self._history = history
        self._cells = cells
        self._watch = watch

    @no_var_expand
    @line_magic
    def autograd_watch(self, line: str) -> None:
        """Name the tensor behind a graph error as soon as a cell dies of one.

        ::

            %autograd_watch on
            %autograd_watch off

        Nothing is run again. It also notes, once, a sum or list in which graphs pile up, and an
        optimizer that keeps stepping with no gradient. With no argument, it says whether it is on.
        """
        match line.partition("#")[0].strip():
            case "on":
                if objection := self._watch.turn_on(within_cell=True):
                    raise UsageError(objection)
            case "off":
                self._watch.turn_off()
            case "":
                print(f"Watch mode is {'on' if self._watch.is_on else 'off'}.")
            case other:
                raise UsageError(f"%autograd_watch takes on or off, not {other!r}.")

    @no_var_expand
    @line_magic
    def autograd_tensors(self, line: str) -> None:
        """List what holds an autograd graph right now, `Out` and the last traceback included.

        For each: the cell that made it, whether backward has spent its graph, its nodes, and the
        bytes that those saved.
        """
        if line.partition("#")[0].strip():
            raise UsageError("%autograd_tensors takes no arguments.")
        census = census_of(self.shell, self._history, self._cells.clock, _CENSUS_SECONDS)
        if isinstance(census, str):
            raise UsageError(census)
        show_census(self.shell, census)

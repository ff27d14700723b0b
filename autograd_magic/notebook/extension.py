"""Load into a shell, and unload without a trace."""

from __future__ import annotations

from typing import Any

from IPython.core.interactiveshell import InteractiveShell

from autograd_magic.api import EXTENSION
from autograd_magic.notebook.apply_magic import ApplyMagics
from autograd_magic.notebook.applying import Applier
from autograd_magic.notebook.cells import Cells
from autograd_magic.notebook.edited_history import EditedHistory
from autograd_magic.notebook.live_magics import LiveMagics
from autograd_magic.notebook.magics import AutogradMagics
from autograd_magic.notebook.sidebar import Sidebar
from autograd_magic.notebook.watch import Watch
from autograd_magic.views.display import close_widgets


class _Extension:
    """Everything that the package keeps in one shell."""

    def __init__(self, shell: InteractiveShell) -> None:
        self._shell = shell
        self.history = history = EditedHistory(shell)
        self._cells = cells = Cells(shell, history)
        self._watch = watch = Watch(shell, history, cells)
        self.applier = Applier(shell, history, cells)
        self.sidebar = Sidebar(shell, history, cells, watch, self.applier)
        self._magics: list[Any] = [
            AutogradMagics(shell, history, self.sidebar, self.applier),
            ApplyMagics(shell, history, self.applier),
            LiveMagics(shell, history, cells, watch),
        ]

    def start(self) -> None:
        self.history.start()
        self._cells.start()
        self._shell.register_magics(*self._magics)

    def stop(self) -> None:
        shell, manager = self._shell, self._shell.magics_manager
        for magics in self._magics:
            if manager:
                manager.registry.pop(type(magics).__name__, None)
                for kind, table in magics.magics.items():
                    for name in table:
                        manager.magics[kind].pop(name, None)
            if magics in shell.configurables:
                shell.configurables.remove(magics)
        self._watch.turn_off()
        self.sidebar.close()
        self._cells.stop()
        self.history.stop()
        close_widgets(shell)


def _loaded(shell: InteractiveShell) -> _Extension:
    """The shell's extension, started if need be. The sidebar may have loaded it before the user does."""
    extension: _Extension | None = getattr(shell, EXTENSION, None)
    if extension is None:
        extension = _Extension(shell)
        extension.start()
        setattr(shell, EXTENSION, extension)
    return extension


def load(shell: InteractiveShell) -> None:
    _loaded(shell).sidebar.offer()


def connect(shell: InteractiveShell) -> str:
    """What the sidebar calls, by this name, to load the kernel's side. Gives the id of the comm."""
    return _loaded(shell).sidebar.open()


def unload(shell: InteractiveShell) -> None:
    if extension := vars(shell).pop(EXTENSION, None):
        extension.stop()

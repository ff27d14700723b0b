"""The IPython shell that a notebook's cells run in. It withholds what a dry run could not undo."""

from __future__ import annotations

import dataclasses
import sys
import tempfile
from typing import Any

from IPython.core.interactiveshell import InteractiveShell
from IPython.core.pylabtools import import_pylab
from traitlets.config import Config

from autograd_magic.program.source import Source
from autograd_magic.sandbox.effects import made_folders, program_of

# The sandbox contains their effects.
_CONTAINED = frozenset({"cd", "env", "mkdir", "prun", "pwd", "run", "set_env", "time", "writefile"})
# They only set up or use a front end, and there is none.
_IDLE = frozenset(
    {"aimport", "autoreload", "config", "html", "javascript", "latex", "markdown", "matplotlib"}
    | {"colors", "debug", "pdb", "pinfo", "pinfo2", "load_ext", "reload_ext", "tensorboard"}
)


class BatchShell(InteractiveShell):
    """Runs the magics that the sandbox contains. It lists the others, and shell commands, in `skipped`."""

    allow_side_effects = False
    skipped: list[str]

    @classmethod
    def start(cls, allow_side_effects: bool) -> BatchShell:
        config = Config({"HistoryManager": {"enabled": False, "hist_file": ":memory:"}})
        shell = cls.instance(config=config, ipython_dir=tempfile.mkdtemp())
        shell.allow_side_effects, shell.skipped = allow_side_effects, []
        return shell

    def with_automagic(self, cell: Source) -> Source:
        """Alone in a cell, `pip install x` means `%pip install x`."""
        line = cell.text.strip()
        if "\n" not in line and "run_line_magic" in (python := InteractiveShell.transform_cell(self, line)):
            return dataclasses.replace(cell, text=python)
        return cell

    def close_figures(self) -> None:
        """Close them all, as Jupyter does after each cell. The next cell counts on a new one."""
        if pyplot := sys.modules.get("matplotlib.pyplot"):
            pyplot.close("all")

    def run_line_magic(self, magic_name: str, line: str, _stack_depth: int = 1) -> Any:
        if magic_name == "pylab":  # its names, without its backend
            import_pylab(self.user_ns, "--no-import-all" not in line)
            return None
        loads_other_magics = magic_name == "load_ext" and not line.startswith(("autograd_", "autoreload"))
        if (loads_other_magics and self.allow_side_effects) or self._runs(magic_name, "%"):
            return super().run_line_magic(magic_name, line, _stack_depth + 1)
        return None

    def run_cell_magic(self, magic_name: str, line: str, cell: str) -> Any:
        if self._runs(magic_name, "%%"):
            return InteractiveShell.run_cell_magic(self, magic_name, line, cell)
        return None

    def system(self, cmd: str) -> None:
        expanded = self.var_expand(cmd, depth=1)  # type: ignore[no-untyped-call]
        if not self.allow_side_effects and made_folders(expanded):
            return
        if self._allows(_title(cmd)):
            InteractiveShell.system_piped(self, cmd)

    def getoutput(self, cmd: str, split: bool = True, depth: int = 0) -> Any:
        return InteractiveShell.getoutput(self, cmd, split, depth + 1) if self._allows(_title(cmd)) else []

    def enable_gui(self, gui: str | None = None) -> None:
        pass

    def _runs(self, magic: str, prefix: str) -> bool:
        if magic in _IDLE or magic.startswith("autograd_"):
            return False
        return magic in _CONTAINED or self._allows(prefix + magic)

    def _allows(self, what: str) -> bool:
        if not self.allow_side_effects and what not in self.skipped:
            self.skipped.append(what)
        return self.allow_side_effects


def _title(command: str) -> str:
    return f"!{program_of(command.split())}"

"""The cells that a shell has run, as sources."""

from __future__ import annotations
import __future__

import contextlib
import linecache
import re
import sys
import traceback
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from autograd_magic.host import Host
from autograd_magic.program.modules import read_modules, user_modules
from autograd_magic.program.source import Source
from autograd_magic.program.training import Calls, only_looks
from autograd_magic.schema import Origin

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

MOST_CELLS = 500
_OUR_HEADER = re.compile(r"\s*%%autograd_check\b[^\n]*\n?")
_THEN_RUN = re.compile(r"[^#]*\s--th")  # argparse takes any start of it that no other option has
_SHELL_NAME = re.compile(r"In|Out|exit|quit|get_ipython|_{1,3}|_i{1,3}|_[iod]h|_i?\d+")
_HELP = re.compile(r"[\w.]+\?\??")
_ABOUT_AUTOGRAD = re.compile("backward|requires? grad|in-?place|non-leaf")


class History:
    """Adds what IPython does not keep to the shell's own history: cell ids, and which cells failed."""

    def __init__(self, shell: InteractiveShell) -> None:
        self.current_id: str | None = None
        self._shell = shell
        self._ids: dict[int, str] = {}
        self._failed: dict[int, bool] = {}  # whether the error was autograd's
        # A source keeps its parse and its compiled probes, so the next check pays only for new cells.
        self._kept: dict[tuple[Origin, str], Source] = {}

    def start(self) -> None:
        self._shell.events.register("pre_run_cell", self._note_cell)
        self._shell.events.register("post_run_cell", self._note_result)
        self._note_last_error()

    def stop(self) -> None:
        self._shell.events.unregister("pre_run_cell", self._note_cell)
        self._shell.events.unregister("post_run_cell", self._note_result)

    def _note_cell(self, info: Any) -> None:
        metadata = getattr(self._shell, "parent_header", {}).get("metadata", {})
        found = (
            getattr(info, "cell_id", None)
            or metadata.get("cellId")
            or metadata.get("colab", {}).get("cell_id")
        )
        self.current_id = found if isinstance(found, str) else None
        if self.current_id and info.store_history:
            self._ids[len(self._texts)] = self.current_id

    def _note_result(self, result: Any) -> None:
        if result and result.error_in_exec is not None and result.info.store_history:
            self._failed[len(self._texts) - 1] = _is_autograds(result.error_in_exec)

    def _note_last_error(self) -> None:
        """Note a failure from before the extension was loaded. The code in its traceback tells the cell."""
        frames = (frame for frame, _ in traceback.walk_tb(getattr(sys, "last_traceback", None)))
        frame = next((frame for frame in frames if frame.f_globals is self._shell.user_global_ns), None)
        if frame and (manager := self._shell.history_manager):
            code = "".join(linecache.getlines(frame.f_code.co_filename)).split()
            numbers = [n for n, parsed in enumerate(manager.input_hist_parsed) if parsed.split() == code]
            self._failed |= dict.fromkeys(numbers[-1:], _is_autograds(getattr(sys, "last_value", None)))

    @property
    def _texts(self) -> list[str]:
        """The text of each cell, by execution count."""
        manager = self._shell.history_manager
        return manager.input_hist_raw if manager else []

    def cell(self, number: int) -> Source | None:
        if not 0 < number < len(self._texts):
            return None
        return source_of(Origin(number, self._ids.get(number), None), self._texts[number])

    def origin(self, info: Any) -> Origin:
        """The origin of the cell that is about to run."""
        return Origin(len(self._texts) if info.store_history else None, self.current_id, None)

    def latest(self, info: Any) -> Source:
        """The cell that has just run."""
        stored = self.cell(len(self._texts) - 1) if info.store_history else None
        return stored or source_of(Origin(None, None, None), info.raw_cell)

    def current(self, body: str) -> Source:
        """The cell that is running, given the text below its magic."""
        stored = self.cell(len(self._texts) - 1)
        if stored and stored.line_offset and stored.text.split() == body.split():
            return stored
        return Source(Origin(None, self.current_id, None), body, 1)

    def previous(self) -> Source | None:
        """The cell that a bare `%autograd_check` means.

        That is the last with code of its own, unless it is part of the aftermath of an earlier one: a mere
        look after a cell that trained, or anything that does not train after one that failed.
        """
        calls = Calls()
        for source in (*read_modules(user_modules(self._shell.user_ns, "")), *self.before(None)):
            calls.add(source)
        later: list[Source] = []
        for cell in self._with_code():
            if any(_is_same_cell(cell, other) for other in later):
                continue
            is_autograds = self._failed.get(cell.origin.cell or 0)
            if calls.may_train(cell) or (is_autograds and not only_looks(cell)):
                if is_autograds is not None or all(map(only_looks, later)):
                    return cell
                break
            later.append(cell)
        return later[0] if later else None

    def _with_code(self) -> Iterator[Source]:
        """The cells with code, newest first. `%load_ext` and `h?` are none; a `%run` that failed is."""
        for number in range(len(self._texts) - 1, 0, -1)[:MOST_CELLS]:
            cell = self.cell(number)
            lines = [line.strip() for line in cell.text.splitlines()] if cell else []
            has_code = any(line and line[0] not in "%!#?" and not _HELP.fullmatch(line) for line in lines)
            is_a_check = any(line.startswith("%autograd_check") for line in lines)
            if cell and not is_a_check and (has_code or self._failed.get(number)):
                yield cell

    def before(self, checked: Source | None) -> tuple[Source, ...]:
        """The last run of each other cell that really ran, oldest first."""
        latest: dict[str, Source] = {}
        for number in range(max(1, len(self._texts) - MOST_CELLS), len(self._texts)):
            header, cell = _OUR_HEADER.match(self._texts[number]), self.cell(number)
            if cell and (not header or _THEN_RUN.match(header[0])) and not _is_same_cell(cell, checked):
                latest.pop(cell.text, None)
                latest[cell.text] = cell
        cells = [self._kept.get((cell.origin, text), cell) for text, cell in latest.items()]
        self._kept = {(cell.origin, cell.text): cell for cell in cells}
        return tuple(cells)

    def host(self, checked: Source | None) -> Host:
        """What a check of that cell needs from this shell."""
        hidden = frozenset(filter(self._is_shells_own, map(str, self._shell.user_ns)))
        flags = self._shell.compile.flags & __future__.annotations.compiler_flag
        return Host(self.before(checked), hidden, _silenced, future_flags=flags)

    def is_shell_name(self, name: str) -> bool:
        """Is it a name that no report should use? `_` is one, whoever set it last."""
        return name == "_" or self._is_shells_own(name)

    def _is_shells_own(self, name: str) -> bool:
        """Did the shell make this variable? A user may well call their own data `In` and `Out`."""
        if not _SHELL_NAME.fullmatch(name):
            return False
        shell, value = self._shell, self._shell.user_ns.get(name)
        records = ("input_hist_parsed", "input_hist_raw", "output_hist", "dir_hist")
        own = [shell.user_ns_hidden.get(name), *(getattr(shell.history_manager, r, None) for r in records)]
        return any(value is item for item in own)


def source_of(origin: Origin, text: str) -> Source:
    """A cell as it stands in the notebook, with or without the magic's line."""
    header = _OUR_HEADER.match(text)
    return Source(origin, text[header.end() :], header[0].count("\n")) if header else Source(origin, text)


def _is_autograds(error: BaseException | None) -> bool:
    return type(error) in (RuntimeError, ValueError) and bool(_ABOUT_AUTOGRAD.search(str(error)))


def _is_same_cell(cell: Source, other: Source | None) -> bool:
    if other is None:
        return False
    same_id = cell.origin.cell_id is not None and cell.origin.cell_id == other.origin.cell_id
    return same_id or cell.text.strip() == other.text.strip()


def host_for(namespace: dict[str, Any]) -> Host:
    """The host for `check(code, namespace)`: in a notebook's globals, one that knows its cells."""
    ipython = sys.modules.get("IPython")
    shell = ipython.get_ipython() if ipython else None
    return History(shell).host(None) if shell and shell.user_ns is namespace else Host()


@contextlib.contextmanager
def _silenced() -> Iterator[None]:
    """Drop a trial's plots and progress bars, and close the widgets behind them."""
    from IPython.core.getipython import get_ipython
    from IPython.utils.capture import capture_output

    before, shell = set(_open_widgets()), get_ipython()
    set_parent = getattr(getattr(shell, "display_pub", None), "set_parent", None)
    try:
        with capture_output(stdout=False, stderr=False, display=True):
            if shell and set_parent:  # a kernel calls it for `with Output():`, as in rich's progress bars
                vars(shell.display_pub)["set_parent"] = set_parent
            yield
    finally:
        for key, widget in _open_widgets().items():
            if key not in before:
                widget.close()


def _open_widgets() -> dict[str, Any]:
    module = sys.modules.get("ipywidgets.widgets.widget")
    if module is None:
        return {}
    return dict(module._instances if hasattr(module, "_instances") else module.Widget.widgets)

"""The cells that a shell has run, as they read after the fixes that were applied."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from autograd_magic.host import Host
from autograd_magic.notebook.history import History
from autograd_magic.program.recipe import Recipe
from autograd_magic.program.source import Source
from autograd_magic.report import Report

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell


class Revision(NamedTuple):
    """What ran as `before` now is `after`."""

    file: str | None
    before: str
    after: str
    cells: int  # that had run by then; a later one is what its own text says


class EditedHistory(History):
    """IPython's own record is left as it is."""

    def __init__(self, shell: InteractiveShell) -> None:
        super().__init__(shell)
        self.revisions: list[Revision] = []
        self.on_report: list[Callable[[Report, Sequence[Recipe]], None]] = []

    @property
    def count(self) -> int:
        """Of the latest cell."""
        return len(self._texts) - 1

    def revise(self, file: str | None, before: str, after: str) -> None:
        self.revisions.append(Revision(file, before, after, self.count))

    def revised(self, source: Source, since: int = 0) -> Source:
        """With the revisions from that position on."""
        text, origin = source.text, source.origin
        for revision in self.revisions[since:]:
            is_earlier = origin.cell is None or origin.cell <= revision.cells
            if is_earlier and revision.file == origin.file and revision.before.rstrip() == text.rstrip():
                text = revision.after
        return source if text == source.text else dataclasses.replace(source, text=text)

    def cell(self, number: int) -> Source | None:
        cell = super().cell(number)
        return cell and self.revised(cell)

    def host(self, checked: Source | None) -> Host:
        return dataclasses.replace(super().host(checked), as_loaded=self._as_loaded, finished=self._finished)

    def _as_loaded(self, module: Source) -> Source:
        """Its file's text, or the fixed one for as long as the module has not been loaded again."""
        revised = self.revised(module)
        if revised is module:
            return module
        from autograd_magic.hotfix.functions import is_loaded_as

        return revised if is_loaded_as(revised, module) else module

    def _finished(self, report: Report, recipes: Sequence[Recipe]) -> None:
        for listener in self.on_report:
            listener(report, recipes)

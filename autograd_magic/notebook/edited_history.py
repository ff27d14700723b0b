"""The cells that a shell has run, as they read after the fixes that were applied."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from autograd_magic.host import Host
from autograd_magic.notebook.history import History
from autograd_magic.program.modules import spec_of
from autograd_magic.program.recipe import Recipe
from autograd_magic.program.source import Source
from autograd_magic.report import Report

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell


class Revision(NamedTuple):
    """An applied or undone edit: the cell or module that ran as `before` now runs as `after`."""

    file: str | None
    before: str
    after: str
    cells: int  # that had run by then; a later one is what its own text says
    module: str | None
    spec: object  # of that module, which gets a new one each time that it is loaded

    def holds_for(self, source: Source) -> bool:
        if self.file != source.origin.file or self.before.rstrip() != source.text.rstrip():
            return False
        return not self.is_reloaded if self.file else (source.origin.cell or 0) <= self.cells

    @property
    def is_reloaded(self) -> bool:
        return spec_of(self.module) is not self.spec


class EditedHistory(History):
    """A history with its revisions laid over it. IPython's own record is left as it is."""

    def __init__(self, shell: InteractiveShell) -> None:
        super().__init__(shell)
        self.revisions: list[Revision] = []
        self.on_report: list[Callable[[Report, Sequence[Recipe]], None]] = []

    @property
    def count(self) -> int:
        """The execution count of the latest cell."""
        return len(self._texts) - 1

    def revise(self, source: Source, text: str) -> None:
        file, module = source.origin.file, source.module
        self.revisions.append(Revision(file, source.text, text, self.count, module, spec_of(module)))

    def revised(self, source: Source, since: int = 0) -> Source:
        """The source as it reads after the revisions from position `since` on."""
        for revision in self.revisions[since:]:
            if revision.holds_for(source):
                source = dataclasses.replace(source, text=revision.after)
        return source

    def cell(self, number: int) -> Source | None:
        cell = super().cell(number)
        return cell and self.revised(cell)

    def host(self, checked: Source | None) -> Host:
        return dataclasses.replace(super().host(checked), as_loaded=self.revised, finished=self._finished)

    def _finished(self, report: Report, recipes: Sequence[Recipe]) -> None:
        for listener in self.on_report:
            listener(report, recipes)

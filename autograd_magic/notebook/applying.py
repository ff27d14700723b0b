"""Apply a report's fix to the running kernel, and take it back. Neither writes a file, nor a cell's text."""

from __future__ import annotations

import linecache
import re
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from autograd_magic import api
from autograd_magic.notebook import staleness
from autograd_magic.notebook.cells import Cells
from autograd_magic.notebook.edited_history import EditedHistory
from autograd_magic.notebook.history import source_of
from autograd_magic.notebook.staleness import Progress
from autograd_magic.program.effects import Effects, effects_of
from autograd_magic.program.modules import read_modules, user_modules
from autograd_magic.program.program import Program
from autograd_magic.program.recipe import Recipe
from autograd_magic.program.source import Source
from autograd_magic.report import Report
from autograd_magic.schema import Edit, Origin
from autograd_magic.views import wording

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

    from autograd_magic.hotfix.install import Hotfix

_MOST_STATEMENTS = 3  # that a remark quotes
_CHANGES_NOTHING = re.compile(r"\s*(#|%autograd_|%load_ext\b|$)")


class CannotApply(Exception):
    """Nothing was changed. The message is a sentence or two for the user, with code between backticks."""


@dataclass(frozen=True, eq=False)
class Fix:
    """A repair, or one of its alternatives. Holds no tensor."""

    edits: tuple[Edit, ...]
    verified: bool
    when: str  # for an alternative, the intent that it serves
    recipe: Recipe = field(repr=False)
    checked_at: Progress = field(repr=False)  # one object for the fixes of one report
    can_rehearse: bool = field(repr=False)  # its dry run put everything back


class Applier:
    """Keeps a shell's fixes, and applies and undoes them. It hears of each check through `history`."""

    def __init__(self, shell: InteractiveShell, history: EditedHistory, cells: Cells) -> None:
        self.on_change: list[Callable[[], None]] = []  # after each apply and undo
        self.latest: tuple[Fix, ...] = ()  # of the last report
        self._shell = shell
        self._history = history
        self._report: Report | None = None
        self._applied: dict[Fix, Hotfix] = {}
        self._undone: weakref.WeakSet[Fix] = weakref.WeakSet()
        self._runs = 0  # of code that may have changed something
        history.on_report.append(self._keep)
        cells.on_end.append(self._end_cell)

    def fixes_of(self, report: Report) -> tuple[Fix, ...]:
        """The repair, then its alternatives. Only the last report's are known: keep them."""
        return self.latest if report is self._report else ()

    @property
    def applied(self) -> tuple[Fix, ...]:
        """The fixes that are in effect, oldest first."""
        return tuple(self._applied)

    def obstacle(self, fix: Fix) -> str | None:
        """Why it cannot take effect now. Quick, and runs nothing; `apply` may still find another reason."""
        if fix in self._applied:
            return "This fix is applied already. If the old text has been run since, check the cell again."
        if any(other.checked_at is fix.checked_at for other in self._applied):
            return "Another fix of this report is applied. Undo that first."
        return staleness.obstacle(fix.recipe, fix.checked_at, self._history)

    def apply(self, fix: Fix, *, even_unverified: bool = False) -> list[str]:
        """Make it take effect, so that only the checked cell is left to run, or raise `CannotApply`.

        Returns remarks for the user. If code has run since the check, this first takes one dry run.
        """
        from autograd_magic.hotfix.install import put_into_effect

        if not fix.verified and not even_unverified:
            raise CannotApply("This fix could not be verified.")
        recipe = fix.recipe.repeated if fix in self._undone else fix.recipe
        if reason := _busy() or self.obstacle(fix) or self._rehearsed(fix, recipe):
            raise CannotApply(reason)
        host = self._history.host(fix.recipe.program.cell)
        try:
            self._applied[fix] = put_into_effect(recipe, self._shell.user_ns, host, self._name_cell)
        except Exception as error:
            reason = wording.error_line(error)
            failure = f"The variables could not be prepared for it ({reason}). {staleness.AGAIN}"
        else:
            for source in recipe.edited:
                self._history.revise(source.original, source.text)
            self._changed()
            return [*_remarks(recipe), *self._applied[fix].remarks]
        raise CannotApply(failure)  # not in the handler: the error's frames hold tensors

    def undo(self, fix: Fix) -> list[str]:
        """Take its code back, and keep all that was learnt since; or raise `CannotApply`. Returns remarks."""
        if reason := _busy() or self.undo_obstacle(fix):
            raise CannotApply(reason)
        host = self._history.host(fix.recipe.program.cell)
        self._applied[fix].take_back(self._shell.user_ns, host, self._name_cell)
        del self._applied[fix]
        self._undone.add(fix)
        for source in fix.recipe.edited:
            self._history.revise(source, source.original.text)
        self._changed()
        kept = "The parameters that the fix registered stay, with what they have learnt."
        return [kept] if fix.recipe.lasting else []

    def undo_obstacle(self, fix: Fix) -> str | None:
        """Why it cannot be undone now, if it cannot."""
        if fix not in self._applied:
            return "This fix is not applied."
        later = self.applied[self.applied.index(fix) + 1 :]
        texts = {edit.after.rstrip() for edit in fix.edits}
        if any(edit.before.rstrip() in texts for other in later for edit in other.edits):
            return "A later fix builds on this one. Undo that first."
        return None

    def effects(self, texts: Sequence[str]) -> list[Effects]:
        """For each of a notebook's cells, whether its text shows that it `trains` or `writes_files`."""
        cells = [source_of(Origin(None, None, None), text) for text in texts]
        modules = read_modules(user_modules(self._shell.user_ns, "\n".join(texts)))
        program = Program(Source(Origin(None, None, None), ""), (*modules, *cells))
        return [effects_of(cell, program) for cell in cells]

    def note_cell(self, cell: Source) -> None:
        """Count a cell that has run or is running, unless it is a dry run or changes nothing."""
        if not cell.line_offset and not all(map(_CHANGES_NOTHING.match, cell.text.splitlines())):
            self.note_run()

    def note_run(self) -> None:
        self._runs += 1

    def _end_cell(self, cell: Source, _: BaseException | None) -> None:
        self.note_cell(cell)
        latest = {revision.file: revision for revision in self._history.revisions}
        for file, revision in latest.items():
            if file and revision.is_reloaded:  # its file's own lines are true again
                linecache.cache.pop(file, None)

    def _keep(self, report: Report, recipes: Sequence[Recipe]) -> None:
        repair = report.repair
        ways = [(repair.edits, repair.verified, "")] if repair else []
        ways += [(other.edits, True, other.when) for other in (repair.alternatives if repair else ())]
        now = Progress(self._history.count, len(self._history.revisions), self._runs)
        self._report = report
        self.latest = tuple(
            Fix(*way, recipe, now, not report.not_restored) for way, recipe in zip(ways, recipes, strict=True)
        )

    def _rehearsed(self, fix: Fix, recipe: Recipe) -> str | None:
        """What goes wrong in a dry run of the fix now. Only that tells whether later code matters."""
        has_moved_on = self._runs != fix.checked_at.runs
        if not fix.can_rehearse:
            return f"Code has run since the check. {staleness.AGAIN}" if has_moved_on else None
        if not has_moved_on and recipe.set_up == recipe.tried:
            return None
        host = self._history.host(fix.recipe.program.cell)
        trouble = api.rehearse(recipe, self._shell.user_ns, host)
        return trouble and f"With the variables as they are now, {trouble}. {staleness.AGAIN}"

    def _name_cell(self, text: str, number: int) -> str:
        """Register a text as if the shell had run it, so a traceback says `In [n]`. Gives its file name."""
        return str(self._shell.compile.cache(text, number, text))

    def _changed(self) -> None:
        self.note_run()
        for listener in self.on_change:
            listener()


def _busy() -> str | None:
    return "A check is running." if api.is_checking() else None


def _remarks(recipe: Recipe) -> list[str]:
    """Sentences on what applying it does that the diff does not show."""
    kept = "was not written: make the edit there too, or it is lost when the module is next loaded"
    remarks = [f"`{source.origin.title}` {kept}." for source in recipe.edited if source.origin.file]
    codes = (code.replace("__import__('torch')", "torch") for code in recipe.set_up)
    # The others are helpers, which mean nothing to the user.
    if plain := [f"`{wording.one_line(code)}`" for code in codes if "__" not in code]:
        more = [f"{len(plain) - _MOST_STATEMENTS} more"] * (len(plain) > _MOST_STATEMENTS)
        listed = wording.series([*plain[:_MOST_STATEMENTS], *more])
        remarks.append(f"To mend what earlier cells left, it ran {listed}.")
    return remarks

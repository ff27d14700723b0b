"""`%autograd_apply`: what the sidebar's Apply does, for front ends that have no sidebar."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator

from IPython.core import magic_arguments
from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell
from IPython.core.magic import Magics, line_magic, magics_class, no_var_expand

from autograd_magic.notebook.applying import Applier, CannotApply, Fix
from autograd_magic.notebook.edited_history import EditedHistory
from autograd_magic.schema import Edit
from autograd_magic.views import wording
from autograd_magic.views.diff import hunks
from autograd_magic.views.text import WIDTH

argument = magic_arguments.argument


@magics_class
class ApplyMagics(Magics):
    shell: InteractiveShell

    def __init__(self, shell: InteractiveShell, history: EditedHistory, applier: Applier) -> None:
        super().__init__(shell)
        self._history = history
        self._applier = applier

    @magic_arguments.magic_arguments()
    @argument("--alternative", type=int, metavar="N", help="Apply the report's Nth other fix, from 1.")
    @argument("--unverified", action="store_true", help="Apply a fix that could not be verified, too.")
    @argument("--undo", action="store_true", help="Take back the fix that was applied last.")
    @no_var_expand
    @line_magic
    def autograd_apply(self, line: str) -> None:
        """Make the last report's fix take effect in this kernel, and put the fixed cell below.

        Weights, optimizer state and data stay, and no cell but that one has to run. No file is written.
        Edits to other cells and to modules are shown, to be pasted there.
        """
        arguments = magic_arguments.parse_argstring(self.autograd_apply, line.partition("#")[0])
        if not arguments.undo:
            self._apply(self._chosen(arguments.alternative), arguments.unverified)
        elif arguments.alternative is not None or arguments.unverified:
            raise UsageError("--undo takes no other option.")
        else:
            self._undo()

    def _chosen(self, alternative: int | None) -> Fix:
        fixes = self._applier.latest
        if not fixes:
            raise UsageError("There is no fix to apply: the last %autograd_check, if any, proposed none.")
        if alternative is not None and not 0 < alternative < len(fixes):
            offered = wording.count(len(fixes) - 1, "alternative")
            raise UsageError(f"There is no alternative {alternative}: the last report has {offered}.")
        return fixes[alternative or 0]

    def _apply(self, fix: Fix, even_unverified: bool) -> None:
        if not fix.verified and not even_unverified:
            raise UsageError("This fix could not be verified. To apply it all the same, add --unverified.")
        if running := self._history.cell(self._history.count):
            self._applier.note_cell(running)
        try:
            remarks = self._applier.apply(fix, even_unverified=even_unverified)
        except CannotApply as refusal:
            is_in_use = any(other.checked_at is fix.checked_at for other in self._applier.applied)
            offer = [] if is_in_use else self._from_the_top()
            raise UsageError(_paragraphs(f"Nothing was applied. {refusal}", *offer)) from None
        cell = fix.recipe.program.cell
        self.shell.set_next_input(cell.text.rstrip())
        applied = "Applied" if fix.verified else "Applied, though not verified"
        print(_paragraphs(f"{applied}. Your weights are unchanged. Run the cell below."))
        for edit in fix.edits:
            if edit.file or edit.before != cell.original.text:
                place = edit.file or f"{edit.title}, which you need not run again"
                heading = _paragraphs(f"This edit is in effect. To keep it, paste it into {place}:")
                print("", heading, *_diff(edit), sep="\n")
        if remarks:
            print("", _paragraphs(*remarks), sep="\n")

    def _undo(self) -> None:
        if not self._applier.applied:
            raise UsageError("There is nothing to undo: no fix is applied.")
        fix = self._applier.applied[-1]
        try:
            remarks = self._applier.undo(fix)
        except CannotApply as refusal:
            raise UsageError(_paragraphs(f"Nothing was undone. {refusal}")) from None
        by_hand = f"If you have made its edit to {wording.titles(fix.edits)}, take that back too."
        print(_paragraphs(f"Undone. Your weights are unchanged. {by_hand}", *remarks))

    def _from_the_top(self) -> list[str]:
        """The offer to run the notebook from the top instead, with what that would do again."""
        cells = self._history.before(None)
        found = list(zip(cells, self._applier.effects([cell.text for cell in cells]), strict=True))
        costs = {
            "train again, from the start": [cell.origin for cell, own in found if own.trains],
            "write files again": [cell.origin for cell, own in found if own.writes_files],
        }
        offer = "You can also make the edits by hand, restart the kernel and run the notebook from the top."
        return [" ".join([offer, *(f"{wording.titles(own)} would {k}." for k, own in costs.items() if own)])]


def _paragraphs(*texts: str) -> str:
    wrapped = (textwrap.fill(wording.printable(text), WIDTH, break_long_words=False) for text in texts)
    return "\n".join(wrapped)


def _diff(edit: Edit) -> Iterator[str]:
    for index, hunk in enumerate(hunks(edit)):
        if index:
            yield "    ..."
        yield from (f"  {sign} {wording.printable(text)}".rstrip() for sign, text in hunk)

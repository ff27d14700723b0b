"""The sidebar's cards, and what has become of their fixes. Kept here, so that a reloaded page can ask."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from autograd_magic.notebook import cards
from autograd_magic.notebook.applying import Applier, CannotApply, Fix
from autograd_magic.notebook.cards import Card
from autograd_magic.notebook.edited_history import EditedHistory
from autograd_magic.program.modules import read_module
from autograd_magic.program.source import Source
from autograd_magic.schema import Edit

MOST_CARDS = 50


@dataclass(eq=False)
class _Posting:
    key: str
    card: Card
    fixes: Sequence[Fix]  # in the card's order
    ran: int
    applied_then: frozenset[Fix]
    obstacles: dict[Fix, str] = field(default_factory=dict)
    remarks: Sequence[str] = ()  # on what Apply did
    has_run: bool = False  # since its fix was applied
    has_failed: bool = False  # though it was clean


class Board:
    def __init__(self, history: EditedHistory, applier: Applier) -> None:
        self._history = history
        self._applier = applier
        self._entries: dict[str, _Posting] = {}  # the latest for each cell
        self._undoable: dict[Fix, _Posting] = {}  # oldest first
        self._known: tuple[Fix, ...] = applier.applied
        applier.on_change.append(self._follow_applier)

    def add(self, card: Card, cell: Source, fixes: Sequence[Fix] = ()) -> None:
        entry = _Posting(_key(cell), card, fixes, self._history.count, frozenset(self._applier.applied))
        entry.obstacles = self._obstacles(fixes)
        self._entries.pop(cell.text.strip(), None)  # from before its id was known
        self._entries.pop(entry.key, None)
        self._entries = dict([*self._entries.items(), (entry.key, entry)][-MOST_CARDS:])

    def offers_fix_for(self, cell: Source) -> bool:
        entry = self._entries.get(_key(cell))
        if not entry or not entry.fixes or self._is_applied(entry) or self._staleness(entry):
            return False
        return _is_same(entry.card["cells"][0]["text"], cell.text)

    def dismiss(self, card_id: str) -> None:
        self._entries = {key: entry for key, entry in self._entries.items() if entry.card["id"] != card_id}

    def apply(self, card_id: str, index: int, cell_ids: Sequence[object]) -> bool:
        """Whether the kernel now has the fix. If not, its card says why."""
        entry, fix = self._find(card_id, index)
        # A cell that ran before we were loaded could not be found by its text once that is edited.
        for cell, cell_id in zip(entry.card["cells"], cell_ids, strict=False):
            cell["id"] = cell_id if isinstance(cell_id, str) else cell["id"]
        try:
            if fix not in self._applier.applied:
                remarks = self._applier.apply(fix, even_unverified=True)  # its card warns if it is
                # A file has a banner of its own, which goes when the fix is copied in.
                files = [edit.title for edit in fix.edits if edit.file]
                entry.remarks = [text for text in remarks if not any(file in text for file in files)]
        except CannotApply as refusal:
            entry.obstacles[fix] = str(refusal)
        return fix in self._applier.applied

    def undo(self, card_id: str, index: int) -> list[str]:
        """Returns remarks, or raises `Refusal`. Another page on this kernel may have asked first."""
        _, fix = self._find(card_id, index)
        return self._applier.undo(fix) if fix in self._applier.applied else []

    def note_start(self, cell_id: str | None) -> bool:
        """Whether it is the cell that an applied fix was waiting for."""
        waiting = [
            e for e in self._undoable.values() if not e.has_run and e.card["cells"][0]["id"] == cell_id
        ]
        for entry in waiting:
            entry.has_run = True
        return bool(waiting)

    def note_run(self, cell: Source, error: BaseException | None) -> None:
        for fix, entry in list(self._undoable.items()):
            if _overwrites(cell, entry.card, entry.fixes.index(fix)) or any(map(self._is_lost, fix.edits)):
                del self._undoable[fix]
                self.dismiss(entry.card["id"])
        for entry in self._entries.values():
            entry.obstacles = self._obstacles(list(entry.obstacles))
        if kept := self._entries.get(_key(cell)):
            kept.has_failed |= isinstance(error, Exception) and kept.card["status"] == "clean"
            if error is None and (kept.card["status"] == "failed" or self._is_applied(kept)):
                del self._entries[kept.key]

    def state(self) -> dict[str, Any]:
        applied = None
        if self._undoable:
            fix, entry = [*self._undoable.items()][-1]
            applied = {
                "card": self._card(entry),
                "fix": entry.fixes.index(fix),
                "remarks": list(entry.remarks),
                "hasRun": entry.has_run,
            }
        return {
            "cards": [*map(self._card, self._entries.values())],
            "applied": applied,
            "unsaved": [cards.from_edit(edit, None) for edit in self._unsaved()],
        }

    def _follow_applier(self) -> None:
        """`%autograd_apply` counts too. A fix that is undone brings its card back."""
        before, self._known = self._known, self._applier.applied
        for entry in self._entries.values():
            for fix in set(entry.fixes).intersection(self._known).difference(before):
                self._undoable[fix] = entry
                entry.remarks, entry.has_run = (), False
        for fix in [fix for fix in self._undoable if fix not in self._known]:
            entry = self._undoable.pop(fix)
            self._entries[entry.key] = entry

    def _find(self, card_id: str, index: int) -> tuple[_Posting, Fix]:
        for entry in (*self._entries.values(), *self._undoable.values()):
            if entry.card["id"] == card_id and 0 <= index < len(entry.fixes):
                return entry, entry.fixes[index]
        raise CannotApply("The kernel no longer has this report. Check the cell again.")

    def _obstacles(self, fixes: Sequence[Fix]) -> dict[Fix, str]:
        waiting = (fix for fix in fixes if fix not in self._applier.applied)
        return {fix: reason for fix in waiting if (reason := self._applier.obstacle(fix))}

    def _is_applied(self, entry: _Posting) -> bool:
        return any(fix in self._applier.applied for fix in entry.fixes)

    def _card(self, entry: _Posting) -> Card:
        fixes = [
            {**shown, "obstacle": entry.obstacles.get(fix, "")}
            for shown, fix in zip(entry.card["fixes"], entry.fixes, strict=False)
        ]
        now = {"ran": entry.ran, "stale": self._staleness(entry), "isApplied": self._is_applied(entry)}
        return {**entry.card, "fixes": fixes, **now}

    def _staleness(self, entry: _Posting) -> str:
        if entry.has_failed:
            return "The cell has failed since the check."
        texts = {cell["text"].rstrip() for cell in entry.card["cells"]}
        for fix in entry.applied_then.symmetric_difference(self._applier.applied).difference(entry.fixes):
            if any(edit.file or {edit.before.rstrip(), edit.after.rstrip()} & texts for edit in fix.edits):
                change = "undone" if fix in entry.applied_then else "applied"
                return f"A fix has been {change} since the check."
        return ""

    def _unsaved(self) -> list[Edit]:
        """The last edit of each module that runs other code than its file has."""
        edits = {edit.file: edit for fix in self._applier.applied for edit in fix.edits if edit.file}
        modules = filter(None, (read_module("", path) for path in edits))
        return [edits[m.origin.file or ""] for m in modules if self._history.revised(m).text != m.text]

    def _is_lost(self, edit: Edit) -> bool:
        """Has its module been loaded again, from a file that lacks it?"""
        on_disk = read_module("", edit.file) if edit.file else None
        return on_disk is not None and self._history.revised(on_disk).text == edit.before


def _key(cell: Source) -> str:
    return cell.origin.cell_id or cell.text.strip()


def _is_same(one: str, other: str) -> bool:
    return one.rstrip() == other.rstrip()


def _is_cell(listed: Card, cell: Source) -> bool:
    return listed["id"] is not None and listed["id"] == cell.origin.cell_id


def _overwrites(cell: Source, card: Card, index: int) -> bool:
    """Is it a cell of that fix, run with another text? Then there is nothing left to undo."""
    edits = (edit for edit in card["fixes"][index]["edits"] if edit["cell"] is not None)
    return any(
        _is_cell(card["cells"][e["cell"]], cell) and not _is_same(e["after"], cell.text) for e in edits
    )

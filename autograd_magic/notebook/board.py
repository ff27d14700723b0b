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
    """A card on the board, with the state of its fixes."""

    key: str
    card: Card
    fixes: Sequence[Fix]  # in the card's order
    ran: int  # the shell's count when it was posted
    applied_then: frozenset[Fix]
    obstacles: dict[Fix, str] = field(default_factory=dict)
    remarks: Sequence[str] = ()  # on what Apply did
    has_run: bool = False  # since its fix was applied
    has_failed: bool = False  # though it was clean


class Board:
    """The latest card of each cell, and the cards whose fixes can be undone."""

    def __init__(self, history: EditedHistory, applier: Applier) -> None:
        self._history = history
        self._applier = applier
        self._postings: dict[str, _Posting] = {}  # the latest for each cell
        self._undoable: dict[Fix, _Posting] = {}  # oldest first
        self._known: tuple[Fix, ...] = applier.applied
        applier.on_change.append(self._follow_applier)

    def add(self, card: Card, cell: Source, fixes: Sequence[Fix] = ()) -> None:
        posting = _Posting(_key(cell), card, fixes, self._history.count, frozenset(self._applier.applied))
        posting.obstacles = self._obstacles(fixes)
        self._postings.pop(cell.text.strip(), None)  # from before its id was known
        self._postings.pop(posting.key, None)
        self._postings = dict([*self._postings.items(), (posting.key, posting)][-MOST_CARDS:])

    def offers_fix_for(self, cell: Source) -> bool:
        posting = self._postings.get(_key(cell))
        if not posting or not posting.fixes or self._is_applied(posting) or self._staleness(posting):
            return False
        return _is_same(posting.card["cells"][0]["text"], cell.text)

    def dismiss(self, card_id: str) -> None:
        self._postings = {
            key: posting for key, posting in self._postings.items() if posting.card["id"] != card_id
        }

    def apply(self, card_id: str, index: int, cell_ids: Sequence[object]) -> bool:
        """Apply a card's fix, and say whether the kernel now has it. If not, the card says why."""
        posting, fix = self._find(card_id, index)
        # A cell that ran before we were loaded could not be found by its text once that is edited.
        for cell, cell_id in zip(posting.card["cells"], cell_ids, strict=False):
            cell["id"] = cell_id if isinstance(cell_id, str) else cell["id"]
        try:
            if fix not in self._applier.applied:
                remarks = self._applier.apply(fix, even_unverified=True)  # the card has warned of that
                # A file has a banner of its own, which goes when the fix is copied in.
                files = [edit.title for edit in fix.edits if edit.file]
                posting.remarks = [text for text in remarks if not any(file in text for file in files)]
        except CannotApply as refusal:
            posting.obstacles[fix] = str(refusal)
        return fix in self._applier.applied

    def undo(self, card_id: str, index: int) -> list[str]:
        """Undo a card's fix, unless another page has. Returns remarks, or raises `CannotApply`."""
        _, fix = self._find(card_id, index)
        return self._applier.undo(fix) if fix in self._applier.applied else []

    def note_start(self, cell_id: str | None) -> bool:
        """Note that a cell begins, and say whether an applied fix was waiting for it."""
        own = (posting for posting in self._undoable.values() if posting.card["cells"][0]["id"] == cell_id)
        waiting = [posting for posting in own if not posting.has_run]
        for posting in waiting:
            posting.has_run = True
        return bool(waiting)

    def note_run(self, cell: Source, error: BaseException | None) -> None:
        """Bring the cards up to date after a cell has run."""
        for fix, posting in list(self._undoable.items()):
            is_overwritten = _overwrites(cell, posting.card, posting.fixes.index(fix))
            if is_overwritten or any(map(self._is_lost, fix.edits)):
                del self._undoable[fix]
                self.dismiss(posting.card["id"])
        for posting in self._postings.values():
            posting.obstacles = self._obstacles(list(posting.obstacles))
        if kept := self._postings.get(_key(cell)):
            kept.has_failed |= isinstance(error, Exception) and kept.card["status"] == "clean"
            if error is None and (kept.card["status"] == "failed" or self._is_applied(kept)):
                del self._postings[kept.key]

    def state(self) -> dict[str, Any]:
        """The board as the `state` message of the protocol has it."""
        applied = None
        if self._undoable:
            fix, posting = [*self._undoable.items()][-1]
            applied = {
                "card": self._card(posting),
                "fix": posting.fixes.index(fix),
                "remarks": list(posting.remarks),
                "hasRun": posting.has_run,
            }
        return {
            "cards": [*map(self._card, self._postings.values())],
            "applied": applied,
            "unsaved": [cards.from_edit(edit, None) for edit in self._unsaved()],
        }

    def _follow_applier(self) -> None:
        """Follow each apply and undo, also by `%autograd_apply`. An undone fix brings its card back."""
        before, self._known = self._known, self._applier.applied
        for posting in self._postings.values():
            for fix in set(posting.fixes).intersection(self._known).difference(before):
                self._undoable[fix] = posting
                posting.remarks, posting.has_run = (), False
        for fix in [fix for fix in self._undoable if fix not in self._known]:
            posting = self._undoable.pop(fix)
            self._postings[posting.key] = posting

    def _find(self, card_id: str, index: int) -> tuple[_Posting, Fix]:
        for posting in (*self._postings.values(), *self._undoable.values()):
            if posting.card["id"] == card_id and 0 <= index < len(posting.fixes):
                return posting, posting.fixes[index]
        raise CannotApply("The kernel no longer has this report. Check the cell again.")

    def _obstacles(self, fixes: Sequence[Fix]) -> dict[Fix, str]:
        waiting = (fix for fix in fixes if fix not in self._applier.applied)
        return {fix: reason for fix in waiting if (reason := self._applier.obstacle(fix))}

    def _is_applied(self, posting: _Posting) -> bool:
        return any(fix in self._applier.applied for fix in posting.fixes)

    def _card(self, posting: _Posting) -> Card:
        fixes = [
            {**shown, "obstacle": posting.obstacles.get(fix, "")}
            for shown, fix in zip(posting.card["fixes"], posting.fixes, strict=False)
        ]
        now = {"ran": posting.ran, "stale": self._staleness(posting), "isApplied": self._is_applied(posting)}
        return {**posting.card, "fixes": fixes, **now}

    def _staleness(self, posting: _Posting) -> str:
        """Why the card is outdated; empty if it is not."""
        if posting.has_failed:
            return "The cell has failed since the check."
        texts = {cell["text"].rstrip() for cell in posting.card["cells"]}
        for fix in posting.applied_then.symmetric_difference(self._applier.applied).difference(posting.fixes):
            if any(edit.file or {edit.before.rstrip(), edit.after.rstrip()} & texts for edit in fix.edits):
                change = "undone" if fix in posting.applied_then else "applied"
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
        _is_cell(card["cells"][edit["cell"]], cell) and not _is_same(edit["after"], cell.text)
        for edit in edits
    )

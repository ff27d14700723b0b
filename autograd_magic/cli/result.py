"""What has been found in one file, so far."""

from __future__ import annotations

from dataclasses import dataclass, replace

from autograd_magic.report import Report
from autograd_magic.schema import Edit, Origin, Status

CLEAN, FOUND, INCOMPLETE = range(3)  # exit statuses


@dataclass(frozen=True)
class Check:
    """The report on one cell."""

    cell: Origin
    title: str
    report: Report
    repaired: Status | None = None  # of the cell with its repair made, once that has been run
    trains: bool = True  # whether the check saw a backward pass

    @property
    def edits(self) -> tuple[Edit, ...]:
        """The edits of its repair, if that is verified."""
        repair = self.report.repair
        return repair.edits if repair and repair.verified else ()

    @property
    def is_unconfirmed(self) -> bool:
        return bool(self.edits) and self.repaired is None


@dataclass(frozen=True)
class Result:
    """The checks of one file, and what else there is to say about it."""

    checks: tuple[Check, ...] = ()
    notes: tuple[str, ...] = ()
    error: str | None = None  # why the file could not be checked, or not to its end
    fixed: tuple[str, ...] = ()  # the files that were written

    @property
    def status(self) -> Status:
        statuses = {check.report.status for check in self.checks}
        if "findings" in statuses:
            return "findings"
        if statuses <= {"could-not-check"}:
            return "could-not-check"
        return "clean" if statuses == {"clean"} and not self.error else "partial"

    @property
    def exit_code(self) -> int:
        """The command's exit status for this file. Findings that were fixed no longer count."""
        left = {(self.fixed and check.repaired) or check.report.status for check in self.checks}
        if "findings" in left:
            return FOUND
        return CLEAN if left == {"clean"} and not self.error else INCOMPLETE

    @property
    def unconfirmed(self) -> Check | None:
        """The check whose repair has yet to be run in the file as a whole."""
        return self.checks[-1] if self.checks and self.checks[-1].is_unconfirmed else None

    @property
    def edits(self) -> dict[Origin, Edit]:
        """All verified repairs together: for each cell or module, its first text and its last."""
        merged: dict[Origin, Edit] = {}
        for edit in (edit for check in self.checks for edit in check.edits):
            origin = Origin(edit.cell, edit.cell_id, edit.file)
            merged[origin] = replace(merged.get(origin, edit), after=edit.after)
        return merged

    def with_repair_confirmed(self, status: Status) -> Result:
        return replace(self, checks=(*self.checks[:-1], replace(self.checks[-1], repaired=status)))

    def with_repair_withdrawn(self, reason: str, check: Check | None = None) -> Result:
        """With the repair of `check`, or else of the last one, unverified, and no later checks."""
        *earlier, last = self.checks[: self.checks.index(check) + 1] if check else self.checks
        assert last.report.repair
        evidence = f"It passed its trial runs, but not a run of the whole file: {reason.rstrip('.')}."
        repair = replace(last.report.repair, verified=False, evidence=evidence, alternatives=())
        withdrawn = replace(last, report=replace(last.report, repair=repair), repaired=None)
        return replace(self, checks=(*earlier, withdrawn))

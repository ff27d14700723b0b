"""Go through a file's cells in order: check those that train, and carry on with their repairs made."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NoReturn

from autograd_magic.cli.document import Cell, Document
from autograd_magic.cli.failures import describe_failure, may_follow_from
from autograd_magic.cli.result import Check, Result
from autograd_magic.cli.script_file import encoded_like
from autograd_magic.cli.session import Session, Trains
from autograd_magic.program.source import Source
from autograd_magic.report import Report
from autograd_magic.schema import Place
from autograd_magic.trace.errors import symptom_of
from autograd_magic.trace.execute import ends_script

_REPORT_VARIABLE = re.compile(r"(?m)^\s*%%?autograd_check\b.*\s-o\s*(\w+)")
_SHORTENED = "An earlier loop was shortened, which may be the cause; `--no-shorten` will tell."
_DIED = "An earlier cell did not run to its end, which may be the cause."
_USED_UP = "A dry run could not put back `{}`, which may be the cause."
_EXPECTED = "The cell is tagged `raises-exception`."


class _Stop(Exception):
    """The file can be followed no further."""


class _StartOver(Exception):
    """The code that has run is not the code to go on with."""


@dataclass(frozen=True, eq=False)
class _Repaired(Source):
    """A cell with earlier repairs made. Its lines are numbered as they are on disk."""

    saved: str = ""

    def place(self, line: int) -> Place:
        if self.previous:
            return super().place(line)
        return Source(self.origin, self.saved, self.line_offset).edited(self.text).place(line)


class FileWalk:
    """One pass from the top. A repair to code that has already run ends it, and is proved by the next."""

    def __init__(
        self, document: Document, session: Session, result: Result, publish: Callable[[Result], None]
    ) -> None:
        self.result = result
        self._document = document
        self._session = session
        self._publish = publish
        self._excuse: str | None = None  # how our own way of running may make a later cell fail

    def run(self, announce: Callable[[Cell], None]) -> bool:
        """Says whether it takes another pass."""
        self._write_modules()
        cells = self._document.cells
        checked = {check.cell: check for check in self.result.checks}
        resume = max((index for index, cell in enumerate(cells) if cell.origin in checked), default=-1)
        try:
            for index, cell in enumerate(cells):
                announce(cell)
                if _is_blank(cell):
                    continue
                if index <= resume:
                    self._revisit(cell, checked.get(cell.origin))
                else:
                    self._visit(cell)
                self._bind_report(cell)
        except _StartOver:
            return True
        except _Stop:
            pass
        return False

    def _visit(self, cell: Cell) -> None:
        is_all = len(self._document.cells) == 1
        if not is_all and not self._session.may_train(self._source(cell)) and self._run(cell):
            return
        report = self._check(cell)
        # With no backward pass, graphs that pile up may be meant for one in a later cell.
        has_error = any(finding.severity == "error" for finding in report.findings)
        if not (self._session.passes or has_error or report.status == "could-not-check"):
            if not is_all and not self._run(cell):  # it trains only now and then
                self._record(cell, self._check(cell))
                self._carry_on(cell)
            return
        self._record(cell, report)
        if check := self.result.on_trial:
            if any((edit.cell, edit.file) != (cell.origin.cell, cell.origin.file) for edit in check.edits):
                raise _StartOver
            self._confirm(cell)
        self._carry_on(cell)

    def _revisit(self, cell: Cell, check: Check | None) -> None:
        """Rebuild the state that an earlier pass had reached."""
        if check is None:
            if not self._run(cell):
                self._carry_on(cell)
            return
        if check.is_on_trial and not self._confirm(cell):
            raise _StartOver
        trouble = self._carry_on(cell)
        if trouble and self.result.on_trial and (check.repaired or check.report.status) == "clean":
            self._start_over_without(self.result.on_trial, trouble)

    def _run(self, cell: Cell) -> bool:
        """Run a cell as it is, unless it turns out to train, or to give an optimizer what it cannot train."""
        source = self._source(cell)
        try:
            for index, error in enumerate(self._session.run(source)):
                if ends_script(error, source):
                    raise _Stop
                if symptom_of(error, reads_gradients=False) == "non-leaf":
                    return False
                if index == 0:
                    self._note(self._excused(cell, error))
        except Trains:
            return False
        return True

    def _check(self, cell: Cell) -> Report:
        source = self._source(cell)
        try:
            if not source.statements:
                _ = source.tree  # raises the syntax error
            report = self._session.check(source)
        except (Exception, SystemExit) as error:
            return Report("could-not-check", self._excused(cell, error))
        if report.not_restored:
            self._excuse = _USED_UP.format(report.not_restored[0].name)
        return self._unless_reported(report)

    def _unless_reported(self, report: Report) -> Report:
        """A fault that was not repaired strikes again in each cell that uses the same tensor."""
        known = {
            (finding.kind, finding.made_at): check.title
            for check in self.result.checks
            for finding in check.report.findings
            if not check.edits
        }
        titles = [known.get((finding.kind, finding.made_at)) for finding in report.findings]
        if titles and all(titles) and not (report.repair and report.repair.verified):
            return Report("could-not-check", f"It runs into the fault of {titles[0]}. Fix that first.")
        return report

    def _confirm(self, cell: Cell) -> bool:
        """Check the cell again, now that the repair is in the text of all that has run."""
        source = self._source(cell)
        try:
            report = self._session.check(source, diagnose_only=True)
        except (Exception, SystemExit) as error:
            report = Report("could-not-check", describe_failure(error, source))
        holds = report.status in ("clean", "partial") and self._session.passes > 0
        if holds:
            self._update(self.result.with_repair_confirmed(report.status))
        else:
            reason = report.findings[0].message if report.findings else report.summary
            self._update(self.result.with_repair_withdrawn(reason))
        return holds

    def _carry_on(self, cell: Cell) -> str | None:
        """Get past a cell that trains. Says what went wrong, if anything did."""
        source = self._source(cell)
        if cell is self._document.cells[-1] or not source.statements:
            return None
        trace = self._session.run_shortened(source)
        if trace.fault or trace.failure:
            self._excuse = _DIED
        elif trace.shortcuts:
            self._excuse = self._excuse or _SHORTENED
        if trace.failure:
            return describe_failure(trace.failure.error, source)
        return f"{self._document.title(cell)} now has a graph error" if trace.fault else None

    def _excused(self, cell: Cell, error: BaseException) -> str:
        """Describe an error that may be our doing. At any other, stop, as Run All would."""
        failure = describe_failure(error, self._source(cell))
        is_new = not any(note.startswith(failure) for note in self.result.notes)
        for check in reversed(self.result.checks) if is_new else ():
            if check.is_on_trial or any(may_follow_from(edit, error) for edit in check.edits):
                self._start_over_without(check, failure)
        excuse = _EXPECTED if cell.may_fail else None if isinstance(error, SyntaxError) else self._excuse
        if excuse is None:
            self._update(replace(self.result, error=failure))
            raise _Stop
        return f"{failure}. {excuse}"

    def _start_over_without(self, check: Check, reason: str) -> NoReturn:
        self._update(self.result.with_repair_withdrawn(reason, check))
        raise _StartOver

    def _source(self, cell: Cell) -> Source:
        edit = self.result.edits.get(cell.origin)
        return _Repaired(cell.origin, edit.after, cell.line_offset, saved=cell.code) if edit else cell.source

    def _write_modules(self) -> None:
        """Into the file sandbox, where imports will find them."""
        cells = {cell.origin for cell in self._document.cells}
        for origin, edit in self.result.edits.items():
            if origin not in cells and origin.file and (path := Path(origin.file)).exists():
                path.write_bytes(encoded_like(path.read_bytes(), edit.after))

    def _bind_report(self, cell: Cell) -> None:
        """Later cells may use what `-o NAME` would have stored."""
        for name in _REPORT_VARIABLE.findall(cell.header + cell.code) if self.result.checks else ():
            self._session.namespace[name] = self.result.checks[-1].report

    def _record(self, cell: Cell, report: Report) -> None:
        check = Check(cell.origin, self._document.title(cell), report)
        self._update(replace(self.result, checks=(*self.result.checks, check)))

    def _note(self, note: str) -> None:
        if note not in self.result.notes:
            self._update(replace(self.result, notes=(*self.result.notes, note)))

    def _update(self, result: Result) -> None:
        self.result = result
        self._publish(result)


def _is_blank(cell: Cell) -> bool:
    return all(line.strip()[:1] in ("", "#") for line in cell.code.split("\n"))

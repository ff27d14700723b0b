"""Go through a file's cells in order: check those that train, and carry on with their repairs made."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NoReturn

from autograd_magic.cli.document import Cell, Document
from autograd_magic.cli.evaluation import may_be_trained
from autograd_magic.cli.failures import describe_failure, may_follow_from, place_of
from autograd_magic.cli.result import Check, Result
from autograd_magic.cli.script_file import encoded_like
from autograd_magic.cli.session import Session, Trains
from autograd_magic.cli.time_limit import OutOfTime, time_limit
from autograd_magic.program.source import Source
from autograd_magic.report import Report
from autograd_magic.schema import Origin, Place
from autograd_magic.torch_api import arrays, graph
from autograd_magic.trace.errors import is_refusal, symptom_of
from autograd_magic.trace.execute import ends_script

_REPORT_VARIABLE = re.compile(r"(?m)^\s*%%?autograd_check\b.*\s-o\s*(\w+)")
_SHORTENED = "An earlier loop was shortened, which may be the cause; `--no-shorten` will tell."
_DIED = "An earlier cell did not run to its end, which may be the cause."
_USED_UP = "A dry run could not put back `{}`, which may be the cause."
_STOPPED = "An earlier line was stopped, which may be the cause; `--no-shorten` will tell."
_WITHHELD = "The check withholds input, the network and other programs, which may be the cause."
_EXPECTED = "The cell is tagged `raises-exception`."
_BUDGETS_AFTER_TRAINING = 3  # the time that a statement gets once no cell is left that may train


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
    """Goes through a file once. A repair to code that has already run ends it, and is proved by the next."""

    def __init__(
        self, document: Document, session: Session, result: Result, publish: Callable[[Result], None]
    ) -> None:
        self.result = result
        self._document = document
        self._indices = {cell.origin: index for index, cell in enumerate(document.cells)}
        self._session = session
        self._publish = publish
        self._excuse: str | None = None  # how our own way of running may make a later cell fail

    def run(self, announce: Callable[[Cell], None]) -> bool:
        """Go through the cells, and say whether it takes another walk."""
        self._write_modules()
        cells = self._document.cells
        checked = {check.cell: check for check in self.result.checks}
        resume = max((self._indices[origin] for origin in checked), default=-1)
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
        """Run a cell that no walk has reached yet, with a check first if it trains."""
        is_all = len(self._document.cells) == 1
        if not is_all and not self._session.may_train(self._source(cell)) and self._run_and_search(cell):
            return
        report = self._check(cell)
        has_error = any(finding.severity == "error" for finding in report.findings)
        if not (self._session.passes or has_error or report.status == "could-not-check"):
            if is_all or self._run_and_search(cell):
                return
            report = self._check(cell)  # it trains only now and then
        self._record(cell, report)
        if check := self.result.unconfirmed:
            if _edited(check) != {cell.origin}:
                raise _StartOver
            self._confirm(cell, check)
        self._carry_on(cell)

    def _revisit(self, cell: Cell, check: Check | None) -> None:
        """Rebuild the state that an earlier walk had reached, and see that a new repair does it no harm."""
        if check is None:
            if not self._run(cell):
                self._carry_on(cell)
            return
        if check.is_unconfirmed and not self._confirm(cell, check):
            raise _StartOver
        suspect, status = self.result.unconfirmed, check.repaired or check.report.status
        later = {other.origin for other in self._document.cells[self._indices[cell.origin] + 1 :]}
        may_be_harmed = suspect and status in ("clean", "partial") and not _edited(suspect) <= later
        if suspect and may_be_harmed and (findings := self._check_again(cell, check).findings):
            self._start_over_without(suspect, f"in {check.title}, {findings[0].message}")
        trouble = self._carry_on(cell)
        if trouble and suspect and status == "clean":
            self._start_over_without(suspect, trouble)

    def _run(self, cell: Cell) -> bool:
        """Run a cell as it is. False if it turns out to train, or fails in a way that a check may explain."""
        source, has_failed = self._source(cell), False
        try:
            for error in self._session.run(source, self._seconds if self._is_after_training(cell) else None):
                if ends_script(error, source):
                    raise _Stop
                if _is_symptom(error) and not cell.may_fail:
                    return False
                if isinstance(error, OutOfTime):
                    self._excuse = _STOPPED
                    self._note(
                        f"Stopped {place_of(error, source)} after {self._seconds:g} s: nothing from there "
                        "on seems to train. `--no-shorten` lets it finish."
                    )
                elif not has_failed:
                    has_failed = True
                    self._note(self._excused(cell, error))
        except Trains:
            return False
        return True

    def _run_and_search(self, cell: Cell) -> bool:
        """As `_run`. A cell that turns out to evaluate with gradients on is then searched for leaks."""
        start = graph.clock()
        if not self._run(cell):
            return False
        if graph.clock() > start and self._has_trained and (report := self._leaks_in(cell)):
            self._record(cell, report)
            if self.result.unconfirmed:
                raise _StartOver
        return True

    def _leaks_in(self, cell: Cell) -> Report | None:
        """The report on a cell that has just run with no backward pass, if it keeps graphs to no purpose."""
        source, cells = self._source(cell), list(map(self._source, self._document.cells))

        def leaks(report: Report) -> bool:
            return bool(report.findings) and all(
                finding.kind == "graph-leak" and not may_be_trained(finding, cells, self._session.modules)
                for finding in report.findings
            )

        try:
            with time_limit(self._seconds):
                report = self._session.check(source, diagnose_only=True, once=True)
            self._excuse_what_is_used_up(report)
            if leaks(report) and not self._session.options.diagnose_only:
                report = self._session.check(source, once=True)
        except (Exception, SystemExit, OutOfTime):  # nothing says that the cell can be run a second time
            return None
        return report if leaks(report) else None

    @property
    def _seconds(self) -> float | None:
        """The time limit of code that does not train."""
        options = self._session.options
        return None if options.no_shorten else options.budget * _BUDGETS_AFTER_TRAINING

    @property
    def _has_trained(self) -> bool:
        return any(check.trains for check in self.result.checks)

    def _is_after_training(self, cell: Cell) -> bool:
        """Has a cell trained, and does neither this one nor a later one seem to?"""
        trained = [self._indices[check.cell] for check in self.result.checks if check.trains]
        return bool(trained) and self._indices[cell.origin] > max(*trained, self._last_that_may_train)

    @cached_property
    def _last_that_may_train(self) -> int:
        guesses = [self._session.may_train(self._source(cell)) for cell in self._document.cells]
        return max((index for index, guess in enumerate(guesses) if guess), default=-1)

    def _check(self, cell: Cell) -> Report:
        source = self._source(cell)
        try:
            if not source.statements:
                _ = source.tree  # raises the syntax error
            report = self._session.check(source)
        except (Exception, SystemExit) as error:
            return Report("could-not-check", self._excused(cell, error))
        self._excuse_what_is_used_up(report)
        return self._unless_reported(report)

    def _excuse_what_is_used_up(self, report: Report) -> None:
        if report.not_restored:
            self._excuse = _USED_UP.format(report.not_restored[0].name)

    def _unless_reported(self, report: Report) -> Report:
        """The report, unless all that it found are unrepaired faults of earlier cells, striking again."""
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

    def _confirm(self, cell: Cell, check: Check) -> bool:
        """Check the cell again, now that its repair is in the text of all that has run. Did that hold?"""
        report = self._check_again(cell, check)
        holds = report.status in ("clean", "partial") and (self._session.passes > 0 or not check.trains)
        if holds:
            # With no backward pass, a check never says `clean`.
            self._update(self.result.with_repair_confirmed(report.status if check.trains else "clean"))
        else:
            reason = report.findings[0].message if report.findings else report.summary
            self._update(self.result.with_repair_withdrawn(reason))
        return holds

    def _check_again(self, cell: Cell, check: Check) -> Report:
        source = self._source(cell)
        try:
            return self._session.check(source, diagnose_only=True, once=not check.trains)
        except (Exception, SystemExit) as error:
            return Report("could-not-check", describe_failure(error, source))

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
            if check.is_unconfirmed or any(may_follow_from(edit, error) for edit in check.edits):
                self._start_over_without(check, failure)
        if (excuse := self._excuse_for(cell, error)) is None:
            self._update(replace(self.result, error=failure))
            raise _Stop
        return f"{failure}. {excuse}"

    def _excuse_for(self, cell: Cell, error: BaseException) -> str | None:
        if cell.may_fail:
            return _EXPECTED
        if isinstance(error, SyntaxError):
            return None
        # Earlier on, it would leave later training with a state that is not its own.
        is_withheld = bool(self._session.skipped) or is_refusal(error) or isinstance(error, EOFError)
        return self._excuse or (_WITHHELD if is_withheld and self._is_after_training(cell) else None)

    def _start_over_without(self, check: Check, reason: str) -> NoReturn:
        self._update(self.result.with_repair_withdrawn(reason, check))
        raise _StartOver

    def _source(self, cell: Cell) -> Source:
        edit = self.result.edits.get(cell.origin)
        return _Repaired(cell.origin, edit.after, cell.line_offset, saved=cell.code) if edit else cell.source

    def _write_modules(self) -> None:
        """Write the repaired modules into the file sandbox, where imports will find them."""
        cells = {cell.origin for cell in self._document.cells}
        for origin, edit in self.result.edits.items():
            if origin not in cells and origin.file and (path := Path(origin.file)).exists():
                path.write_bytes(encoded_like(path.read_bytes(), edit.after))

    def _bind_report(self, cell: Cell) -> None:
        """Store the report as `-o NAME` would, for later cells."""
        for name in _REPORT_VARIABLE.findall(cell.header + cell.code) if self.result.checks else ():
            self._session.namespace[name] = self.result.checks[-1].report

    def _record(self, cell: Cell, report: Report) -> None:
        check = Check(cell.origin, self._document.title(cell), report, trains=self._session.passes > 0)
        self._update(replace(self.result, checks=(*self.result.checks, check)))

    def _note(self, note: str) -> None:
        if note not in self.result.notes:
            self._update(replace(self.result, notes=(*self.result.notes, note)))

    def _update(self, result: Result) -> None:
        self.result = result
        self._publish(result)


def _edited(check: Check) -> set[Origin]:
    return {Origin(edit.cell, edit.cell_id, edit.file) for edit in check.edits}


def _is_symptom(error: BaseException) -> bool:
    """Did torch object to a tensor's graph?"""
    return arrays.is_refusal(error) or symptom_of(error, reads_gradients=False) not in (None, "no-graph")


def _is_blank(cell: Cell) -> bool:
    return all(line.strip()[:1] in ("", "#") for line in cell.code.split("\n"))

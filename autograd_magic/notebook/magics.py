"""The magics: read the options, run the check, show the report."""

from __future__ import annotations

import argparse
import dataclasses
import keyword
from typing import Any

from IPython.core import magic_arguments
from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell
from IPython.core.magic import Magics, line_cell_magic, magics_class, no_var_expand

from autograd_magic.api import check_cell
from autograd_magic.notebook.applying import Applier
from autograd_magic.notebook.history import History
from autograd_magic.notebook.sidebar import Sidebar
from autograd_magic.options import Options
from autograd_magic.program.source import Source
from autograd_magic.report import Report
from autograd_magic.trace.execute import run_for_real
from autograd_magic.views.display import Display

argument = magic_arguments.argument


@magics_class
class AutogradMagics(Magics):
    shell: InteractiveShell

    def __init__(self, shell: InteractiveShell, history: History, sidebar: Sidebar, applier: Applier) -> None:
        super().__init__(shell)
        self._history = history
        self._sidebar = sidebar
        self._applier = applier

    @magic_arguments.magic_arguments()
    @argument(
        "cell", nargs="?", type=int, metavar="N", help="As a line magic: check In [N], not the previous cell."
    )
    @argument("-o", dest="variable", metavar="NAME", help="Store the Report in the variable NAME.")
    @argument(
        "--runs",
        type=int,
        default=Options.runs,
        metavar="N",
        help="Runs of the cell; each starts from what the last left. Default 2.",
    )
    @argument(
        "--budget",
        type=float,
        default=Options.budget,
        metavar="SECONDS",
        help="Target time for the whole check. Long loops are shortened to fit. Default 10.",
    )
    @argument("--no-shorten", action="store_true", help="Never shorten a loop.")
    @argument("--diagnose-only", action="store_true", help="Look for no repair.")
    @argument(
        "--then-run",
        action="store_true",
        help="Unless there is an error finding, run the cell once for real afterwards.",
    )
    @argument(
        "--allow-side-effects",
        action="store_true",
        help="Let the trial runs use the network, loggers and !shell lines.",
    )
    @argument(
        "--strict",
        action="store_true",
        help="Raise AssertionError unless the status is clean, for notebook test runners.",
    )
    @argument("--text", action="store_true", help="Plain text only.")
    @no_var_expand
    @line_cell_magic
    def autograd_check(self, line: str, cell: str | None = None) -> Any:
        """Find the tensor whose graph outlives its iteration or cell, and a fix that is proved by running it.

        Put it on the cell that trains::

            %%autograd_check
            for x, y in batches:
                loss = criterion(model(x), y)
                loss.backward()

        or, right after "Trying to backward through the graph a second time", check the cell that failed::

            %autograd_check

        This is a dry run. The cell runs twice, and again for each fix that is tried; then variables,
        parameters, optimizers, random state and files are put back as they were.
        """
        __tracebackhide__ = True
        arguments = magic_arguments.parse_argstring(self.autograd_check, line.partition("#")[0])
        options = _options(arguments)
        source = self._source(arguments.cell, cell)
        display = Display(self._history.current_id, arguments.text, self.shell)

        def deliver(report: Report, then_run: bool = False) -> None:
            if arguments.variable:
                self.shell.user_ns[arguments.variable] = report
            display.show(report, then_run)
            self._sidebar.add_report(report, source)

        host = dataclasses.replace(
            self._history.host(source),
            progress=display.progress,
            preview=display.preview,
            interrupted=deliver,
        )
        try:
            report = check_cell(source, self.shell.user_ns, options, host)
            has_error = any(finding.severity == "error" for finding in report.findings)
            is_refused = arguments.strict and report.status != "clean"
            then_run = (
                arguments.then_run and not has_error and not is_refused and report.status != "could-not-check"
            )
            deliver(report, then_run)
        finally:
            display.close()
        if is_refused:
            raise AssertionError(
                f"autograd_check --strict: the status is {report.status!r}. {report.summary}"
            )
        if not then_run:
            return None
        self._applier.note_run()
        return run_for_real(source, self.shell.user_ns, host.future_flags)

    def _source(self, number: int | None, body: str | None) -> Source:
        if body is not None:
            if number is not None:
                raise UsageError(
                    f"%%autograd_check checks its own cell. For In [{number}], use %autograd_check {number}."
                )
            return self._history.current(body)
        source = self._history.previous() if number is None else self._history.cell(number)
        if source is None:
            raise UsageError("No cell has run yet." if number is None else f"There is no In [{number}].")
        return source


def _options(arguments: argparse.Namespace) -> Options:
    name = arguments.variable
    if name is not None and (not name.isidentifier() or keyword.iskeyword(name)):
        raise UsageError(f"-o takes the name of a variable, not {name!r}.")
    try:
        return Options(
            **{field.name: getattr(arguments, field.name) for field in dataclasses.fields(Options)}
        )
    except ValueError as error:
        raise UsageError(f"--{error}") from None

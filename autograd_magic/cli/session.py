"""The namespace of one file, and the three ways to run a cell in it. Needs a process of its own."""

from __future__ import annotations
import __future__

import ast
import contextlib
import dataclasses
import gc
import math
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from types import CodeType, FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

from autograd_magic.api import check_cell
from autograd_magic.cli.document import Document
from autograd_magic.cli.imports import import_from
from autograd_magic.cli.notebook_file import Notebook
from autograd_magic.cli.time_limit import OutOfTime, time_limit
from autograd_magic.host import Host
from autograd_magic.notebook.history import History
from autograd_magic.options import Options
from autograd_magic.pipeline import Subject
from autograd_magic.program.modules import read_modules, user_modules
from autograd_magic.program.source import Source
from autograd_magic.program.training import Calls
from autograd_magic.report import Report
from autograd_magic.schema import Finding
from autograd_magic.torch_api.graph import EngineCall, intercept_engine
from autograd_magic.trace.execute import compile_groups, execute, is_future
from autograd_magic.trace.functions import nested_code
from autograd_magic.trace.pace import Pace
from autograd_magic.trace.records import Trace
from autograd_magic.trace.request import USUAL, Course
from autograd_magic.trace.timeline import Timeline
from autograd_magic.trace.tracer import Tracer

if TYPE_CHECKING:
    from autograd_magic.cli.shell import BatchShell

_CARRY_ON_SHARE = 0.05  # of the budget, before loops are shortened: the same as one run of a check


class Trains(BaseException):
    """A cell that was not expected to has reached a backward pass."""


class Session:
    """What a kernel or an interpreter is to a file: its namespace, and the cells that have run in it."""

    def __init__(
        self, document: Document, arguments: Sequence[str], options: Options, progress: Callable[[str], None]
    ) -> None:
        self.passes = 0  # that the last call started
        self.options = options
        self._progress = progress
        self._done: list[Source] = []
        self._calls = Calls()
        self._futures: list[ast.stmt] = []
        self._shell: BatchShell | None = None
        sys.argv = [document.path, *arguments]
        if isinstance(document, Notebook):
            from autograd_magic.cli import shell  # a script does without IPython

            os.chdir(os.path.dirname(document.path))
            import_from(os.getcwd())
            sys.path.insert(1, "")  # as in a kernel, for imports after `%cd`
            self._shell = shell.BatchShell.start(options.allow_side_effects)
            self.namespace: dict[str, Any] = self._shell.user_ns
        else:
            import_from(os.path.dirname(os.path.realpath(document.path)))
            main = sys.modules["__main__"] = ModuleType("__main__")
            main.__file__ = document.path
            self.namespace = vars(main)

    @property
    def skipped(self) -> Sequence[str]:
        """Shell commands and magics that were not run."""
        return self._shell.skipped if self._shell else ()

    @property
    def modules(self) -> list[Source]:
        """The user's modules that the variables lead to."""
        return read_modules(user_modules(self.namespace, ""))

    def may_train(self, cell: Source) -> bool:
        return self._calls.may_train(cell)

    def check(self, cell: Source, *, diagnose_only: bool = False, once: bool = False) -> Report:
        """Check the cell in a dry run; with `once`, only its first run. Raises the cell's own error."""
        options = dataclasses.replace(
            self.options,
            diagnose_only=diagnose_only or self.options.diagnose_only,
            runs=1 if once else self.options.runs,
        )
        with self._counting_passes(stop=False):
            report = check_cell(cell, self.namespace, options, self._host(cell))
            harmless = list(filter(_is_harmless, report.findings))
            if not harmless:
                return report
            report = check_cell(cell, self.namespace, dataclasses.replace(options, runs=1), self._host(cell))
        return dataclasses.replace(report, notes=(*report.notes, *(f"{f.message}." for f in harmless)))

    def run(self, cell: Source, seconds: float | None) -> Iterator[BaseException]:
        """Run each statement for that long at most, yielding its error if it has one. Raises Trains."""
        try:
            cell = self._shell.with_automagic(cell) if self._shell else cell
            body = ast.parse(cell.python).body
            codes = compile_groups(cell, [self._futures, *([node] for node in body)])
        except (SyntaxError, ValueError) as error:
            yield error
            return
        for code in codes:
            failure = None
            with self._counting_passes(stop=True):
                try:
                    with time_limit(seconds):
                        execute(code, self.namespace)
                except (Exception, SystemExit, OutOfTime) as error:
                    failure = error
            if self.passes:  # a bare `except`, or a thread, has swallowed it
                raise Trains
            if failure:
                yield failure
        self._finish(cell)

    def run_shortened(self, cell: Source) -> Trace:
        """Run a cell that trains, for the state that later cells need."""
        options, host = self.options, self._host(cell)
        subject = Subject(cell, self.namespace, options, host)
        program = subject.program()
        workspace = subject.workspace(program)
        pace = Pace(
            math.inf if options.no_shorten else options.budget * _CARRY_ON_SHARE, patient=False, skips=False
        )
        with host.silenced():
            trace = Tracer(program, workspace, pace, Course(for_real=True), USUAL).run(1)
        _remove_probes([*program.sources, *trace.imported], host.future_flags)
        self._finish(cell)
        return trace

    def _finish(self, cell: Source) -> None:
        self._done.append(cell)
        if self._shell:
            self._shell.close_figures()
        # The modules behind the other variables were added by the cells that set those.
        modules = user_modules(self.namespace, cell.text, only_mentioned=True)
        for source in (cell, *read_modules(modules)):
            self._calls.add(source)
        self._futures += [s.node for s in cell.statements if is_future(s.node)]

    def _host(self, cell: Source) -> Host:
        host = History(self._shell).host(None) if self._shell else Host()
        features = {alias.name for node in self._futures for alias in getattr(node, "names", ())}
        flags = __future__.annotations.compiler_flag if "annotations" in features else 0
        earlier = tuple(done for done in self._done if done.origin != cell.origin)
        return dataclasses.replace(host, earlier_cells=earlier, progress=self._progress, future_flags=flags)

    @contextlib.contextmanager
    def _counting_passes(self, *, stop: bool) -> Iterator[None]:
        def count(call: EngineCall) -> Any:
            self.passes += 1
            if stop:
                raise Trains
            return call.run(call.retain_graph)

        self.passes = 0
        with intercept_engine(count):
            yield


def _is_harmless(finding: Finding) -> bool:
    """Does it only fail a second run, of a cell that trains nothing or ends a step that another began?"""
    is_old_loss = finding.kind == "computed-once" and any(
        finding.used_at and finding.used_at.text.startswith(f"{name}.backward(") for name in finding.tensors
    )
    return finding.only_on_rerun and (finding.severity == "warning" or is_old_loss)


def _remove_probes(sources: Sequence[Source], future_flags: int) -> None:
    """Give the functions that a trace defined their plain code, by which later checks recognise them."""
    probed = [
        function
        for function in gc.get_objects()
        if type(function) is FunctionType and Timeline in map(type, function.__code__.co_consts)
    ]
    plain: dict[tuple[str, str, int], CodeType] = {}
    for source in sources if probed else ():
        with contextlib.suppress(SyntaxError, ValueError):
            codes = compile_groups(source, [[node] for node in ast.parse(source.python).body], future_flags)
            plain |= {(c.co_filename, c.co_name, c.co_firstlineno): c for c in nested_code(codes)}
    for function in probed:
        old = function.__code__
        new = plain.get((old.co_filename, old.co_name, old.co_firstlineno))
        if new and new.co_freevars == old.co_freevars:
            function.__code__ = new

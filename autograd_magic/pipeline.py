"""One check: snapshot, trace, diagnose, repair, restore."""

from __future__ import annotations

import ast
import dataclasses
from collections.abc import Sequence
from types import FunctionType
from typing import Any

from autograd_magic import preflight
from autograd_magic.diagnose import untraced
from autograd_magic.host import Host
from autograd_magic.options import Options
from autograd_magic.program.modules import read_modules, user_modules
from autograd_magic.program.program import Program
from autograd_magic.program.recipe import Recipe
from autograd_magic.program.source import Source
from autograd_magic.repair.failed_run import discounted, past_broken_step
from autograd_magic.repair.relearning import find_repair
from autograd_magic.repair.write_up import own_failure
from autograd_magic.report import Report
from autograd_magic.reporting import diagnosis, unexplained, with_repair
from autograd_magic.sandbox import CannotSave, DryRun
from autograd_magic.trace.functions import find_definitions, users_functions
from autograd_magic.trace.tracer import Workspace
from autograd_magic.trials import Outcome, Trials, deadline_of

Checked = tuple[Report, Sequence[Recipe]]  # a recipe for its repair, and for each alternative


class Subject:
    """A cell in its namespace, with the user's modules that it may use. A check's parts are made from it."""

    def __init__(self, cell: Source, namespace: dict[str, Any], options: Options, host: Host) -> None:
        self._cell, self._namespace, self._options, self._host = cell, namespace, options, host
        self._modules = user_modules(namespace, cell.text)

    def program(self) -> Program:
        modules = read_modules(self._modules)
        if "reload" not in self._cell.text:  # which would bring back what the files say
            modules = list(map(self._host.as_loaded, modules))
        return Program(self._cell, (*modules, *self._host.earlier_cells))

    def dry_run(self) -> DryRun:
        __tracebackhide__ = True
        code = compile(self._cell.python, "<cell>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
        hidden, is_allowed = self._host.hidden_names, self._options.allow_side_effects
        return DryRun(self._namespace, self._modules, hidden, is_allowed, code)

    def workspace(self, program: Program, functions: Sequence[FunctionType] | None = None) -> Workspace:
        """`functions` are the user's, if a snapshot has found them already."""
        if functions is None:
            functions = users_functions([self._namespace, *map(vars, self._modules)])
        definitions = find_definitions(program, functions)
        lost = {f.__qualname__ for f in functions} - {f.__qualname__ for f in definitions}
        return Workspace(
            self._namespace,
            self._host.hidden_names,
            self._modules,
            definitions,
            self._options.allow_side_effects,
            self._host.future_flags,
            lost,
        )


def run_check(cell: Source, namespace: dict[str, Any], options: Options, host: Host) -> Checked:
    """Check a cell, and put everything back. Raises the cell's own error."""
    __tracebackhide__ = True
    subject = Subject(cell, namespace, options, host)
    program, dry_run = subject.program(), subject.dry_run()

    report = None
    recipes: Sequence[Recipe] = ()
    deadline = deadline_of(options)  # the snapshot comes out of the budget
    try:
        with dry_run:
            workspace = subject.workspace(program, dry_run.functions)
            trials = Trials(workspace, options, dry_run, host, deadline)
            host.progress("Running the cell")
            first = past_broken_step(trials.first(program), trials)
            _raise_own_error(first)
            outcome, of_failed_run = discounted(first, trials)
            report = dataclasses.replace(diagnosis(outcome), advice=(of_failed_run,) if of_failed_run else ())
            report = _with_notes(report, *untraced.notes(workspace.untraced, outcome.trace))
            is_sound = of_failed_run and not outcome.preparations
            if outcome.causes and not options.diagnose_only and not is_sound:
                report, recipes = _with_repair(report, outcome, trials, host)
    except CannotSave as error:
        report, recipes = Report("could-not-check", str(error)), ()
    except BaseException as error:
        if report and isinstance(error, KeyboardInterrupt):
            advice = ("Interrupted before a repair was verified.",)
            host.interrupted(_with_aftermath(dataclasses.replace(report, advice=advice), dry_run))
        elif dry_run.not_restored:
            ended = Report("could-not-check", f"The check ended with `{type(error).__name__}`.")
            host.interrupted(_with_aftermath(ended, dry_run))
        raise
    return _with_aftermath(report, dry_run), recipes


def run_rehearsal(recipe: Recipe, namespace: dict[str, Any], host: Host) -> str | None:
    """What goes wrong in a dry run of a repair as things are now, that did not in its trial."""
    options = Options(recipe.runs)
    subject = Subject(recipe.program.cell, namespace, options, host)
    dry_run = subject.dry_run()
    try:
        with dry_run:
            workspace = subject.workspace(recipe.original, dry_run.functions)
            trials = Trials(workspace, options, dry_run, host, deadline_of(options))
            trouble = _trouble(trials.first(recipe.program, recipe.set_up), recipe)
    except CannotSave:
        trouble = "the fix cannot be tried safely"
    left = [f"trying it changed `{own.name}` for good ({own.reason})" for own in dry_run.not_restored]
    return left[0] if left else trouble


def _trouble(outcome: Outcome, recipe: Recipe) -> str | None:
    trace = outcome.trace
    if trace.fault or len(outcome.causes) > recipe.findings:
        return "the fixed cell still has a fault"
    failure = trace.failure
    if failure and (failure.run == 0 or (recipe.gets_through and failure.run == 1)):
        return f"the fix fails with `{type(failure.error).__name__}`"
    return None


def _with_notes(report: Report, *notes: str) -> Report:
    return dataclasses.replace(report, notes=(*report.notes, *notes))


def _with_aftermath(report: Report, dry_run: DryRun) -> Report:
    """With what the dry run could not put back, and what it muted or refused."""
    return dataclasses.replace(_with_notes(report, *dry_run.blocked), not_restored=dry_run.not_restored)


def _raise_own_error(outcome: Outcome) -> None:
    """Raise an error of the first run, unless it may come of a shortcut or of a line that was skipped."""
    __tracebackhide__ = True
    trace = outcome.trace
    failure = unexplained(outcome).failure
    if failure and failure.run == 1 and not trace.shortcuts and not trace.skipped:
        raise preflight.without_our_frames(failure.error)


def _with_repair(report: Report, outcome: Outcome, trials: Trials, host: Host) -> Checked:
    host.preview(report)
    try:
        found = find_repair(outcome, trials, host.progress)
    except Exception as error:
        if trials.is_fatal(error):
            raise
        return _with_notes(report, own_failure("No repair was found", error)), ()
    attempts = (found.attempt, *found.others) if found.attempt else ()
    return with_repair(report, outcome, found), [attempt.recipe for attempt in attempts]

"""`check`, and the gate that every check passes through."""

from __future__ import annotations

import dataclasses
import threading
import warnings
from typing import Any

from autograd_magic import preflight
from autograd_magic.host import Host
from autograd_magic.options import Options
from autograd_magic.program.recipe import Recipe
from autograd_magic.program.source import Source
from autograd_magic.report import Report
from autograd_magic.schema import Origin

# An attribute of the shell, where a reload of this package cannot lose it.
EXTENSION = "_autograd_magic"

# Hooks on torch belong to the whole process.
_running = threading.Lock()


def check(
    source: str,
    namespace: dict[str, Any],
    *,
    runs: int = 2,
    budget: float = 10.0,
    no_shorten: bool = False,
    diagnose_only: bool = False,
    allow_side_effects: bool = False,
) -> Report:
    """Run `source` in `namespace` as a dry run, and report the graphs that outlive their iteration.

    Variables, random state and files are put back afterwards. Findings do not raise; any other
    error in the first run does. The options are those of `%%autograd_check`.
    """
    if not isinstance(source, str):
        raise TypeError(f"source must be a string of code, not {type(source).__name__}")
    if not isinstance(namespace, dict):
        raise TypeError(f"namespace must be a dict, such as globals(), not {type(namespace).__name__}")
    options = Options(runs, budget, no_shorten, diagnose_only, allow_side_effects)

    added = {"__name__", "__builtins__"} - namespace.keys()
    namespace.setdefault("__name__", "__main__")
    try:
        host = dataclasses.replace(_host_for(namespace), interrupted=_warn_of_not_restored)
        return check_cell(Source(Origin(None, None, None), source), namespace, options, host)
    finally:
        for name in added:
            namespace.pop(name, None)


def _host_for(namespace: dict[str, Any]) -> Host:
    """The host of that namespace: the extension's if it is loaded, which knows the fixes in effect."""
    from autograd_magic.notebook.history import host_for

    shell = getattr(namespace.get("get_ipython"), "__self__", None)
    extension = getattr(shell, EXTENSION, None) if getattr(shell, "user_ns", None) is namespace else None
    return extension.history.host(None) if extension else host_for(namespace)


def _warn_of_not_restored(report: Report) -> None:
    """Warn of each thing that was not put back, since a check that raises returns no report."""
    for left in report.not_restored:
        message = f"The dry run could not put back `{left.name}`: {left.reason}."
        warnings.warn(message, RuntimeWarning, stacklevel=5)  # the caller of `check`


def check_cell(cell: Source, namespace: dict[str, Any], options: Options, host: Host) -> Report:
    """Check a cell, unless there is a reason not to start or another check is running."""
    __tracebackhide__ = True
    if objection := preflight.objection(cell):
        report = Report("could-not-check", objection)
        host.finished(report, ())
        return report
    if not _running.acquire(blocking=False):
        return Report("could-not-check", "Another check is running, and checks cannot be nested.")
    try:
        from autograd_magic.pipeline import run_check

        report, recipes = run_check(cell, namespace, options, host)
    finally:
        _running.release()
    host.finished(report, recipes)
    return report


def is_checking() -> bool:
    return _running.locked()


def rehearse(recipe: Recipe, namespace: dict[str, Any], host: Host) -> str | None:
    """Dry-run a repair as things are now, and say what goes wrong, if anything does."""
    from autograd_magic.pipeline import run_rehearsal

    with _running:
        return run_rehearsal(recipe, namespace, host)

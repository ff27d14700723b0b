"""What holds a graph in a shell, its own hidden holders included."""

from __future__ import annotations

import sys
from types import TracebackType

from IPython.core.interactiveshell import InteractiveShell

from autograd_magic import preflight
from autograd_magic.live.clock import CellClock
from autograd_magic.live_records import Census
from autograd_magic.notebook.history import History
from autograd_magic.program.program import Program
from autograd_magic.program.source import Source
from autograd_magic.schema import Origin


def census_of(shell: InteractiveShell, history: History, clock: CellClock, seconds: float) -> Census | str:
    """The shell's census, or why there can be none. Imports no torch: without it, nothing has a graph."""
    if "torch" not in sys.modules:
        return Census()
    if objection := preflight.about_torch():
        return objection
    from autograd_magic.live.census import take_census

    def program() -> Program:
        return Program(Source(Origin(None, None, None), ""), history.before(None))

    return take_census(shell.user_ns, history.is_shell_name, _tracebacks(shell), clock, program, seconds)


def _tracebacks(shell: InteractiveShell) -> list[TracebackType]:
    """The tracebacks kept for `%debug` and `%tb`, which hold the locals of the functions that failed.

    An error also keeps those that it was raised from.
    """
    last = getattr(sys, "last_value", None)
    errors = [last] if isinstance(last, BaseException) else []
    for error in errors:
        earlier = (error.__cause__, error.__context__)
        errors += [e for e in earlier if e is not None and not any(e is known for known in errors)]
    kept = [getattr(sys, "last_traceback", None), getattr(shell.InteractiveTB, "tb", None)]
    kept += [error.__traceback__ for error in errors]
    return [start for start in kept if isinstance(start, TracebackType)]

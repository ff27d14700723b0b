"""Assign to a variable of the running program: its first value again, or a copy of what it holds."""

from __future__ import annotations

import contextlib
import ctypes
import sys
from collections.abc import Mapping, Sequence
from types import FrameType

import torch

from autograd_magic.meanings import Cloned, Restarted
from autograd_magic.program.source import Statement
from autograd_magic.schema import Place
from autograd_magic.trace.guide import Stage
from autograd_magic.trace.records import Pass
from autograd_magic.verify.steering.rule import Iterations, Position, Rule


class Restarting(Rule):
    """Runs the code that sets the first value as each iteration begins."""

    def __init__(self, meaning: Restarted, position: Position) -> None:
        self._meaning = meaning
        self._stage = position.stage
        self._iterations = Iterations(meaning.period, position)
        self._restarted = -1 if meaning.draws_before else 0
        self._undrawn = contextlib.ExitStack()

    def after_pass(self, record: Pass, reached: Sequence[torch.Tensor]) -> None:
        self._iterations.note(record, reached)

    def before_statement(self, statement: Statement) -> None:
        meaning, count = self._meaning, self._iterations.count()
        self._take_back_draws(statement)
        if meaning.draws_before and statement.place != meaning.draws_before:
            return
        # In a library's loop, only the next use shows that the next iteration has begun.
        if count == self._restarted or (meaning.period.in_library and statement.place not in meaning.users):
            return
        restarted, self._restarted = self._restarted, count
        # It may be gone already, or belong to a new call that has yet to set up its variables.
        with contextlib.suppress(NameError, LookupError):
            if not _execute(meaning.code, meaning.function, self._stage):
                self._restarted = restarted

    def _take_back_draws(self, statement: Statement) -> None:
        """A line that the edit moves must use up no random numbers where it stood."""
        start, end = self._meaning.moved_from or (None, None)
        if statement.place == start:
            devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
            self._undrawn = contextlib.ExitStack()
            self._undrawn.enter_context(torch.random.fork_rng(devices))
        elif statement.place == end:
            self._undrawn.close()


class Cloning(Rule):
    """Binds a variable to a copy of its tensor before one line runs."""

    def __init__(self, meaning: Cloned, position: Position) -> None:
        self._meaning = meaning
        self._stage = position.stage

    def before_statement(self, statement: Statement) -> None:
        meaning = self._meaning
        if statement.place == meaning.line:
            _execute(f"{meaning.variable} = {meaning.variable}.clone()", meaning.function, self._stage)


def _execute(code: str, function: Place | None, stage: Stage) -> bool:
    """Run code among the variables of that function, or of the cell. False if the function is not running."""
    if function is None:
        exec(code, stage.namespace)
        return True
    frame: FrameType | None = sys._getframe()
    while frame and not ((own := stage.function_of(frame)) and own.place == function):
        frame = frame.f_back
    if frame:
        _execute_in(frame, code, stage.namespace)
    return frame is not None


def _execute_in(frame: FrameType, code: str, namespace: Mapping[str, object]) -> None:
    """The code may call a container by the notebook's name for it, which a module's function cannot see."""
    before = {**namespace, **frame.f_globals, **frame.f_locals}
    exec(code, after := dict(before))
    own = (*frame.f_code.co_varnames, *frame.f_code.co_cellvars, *frame.f_code.co_freevars)
    variables = frame.f_locals
    for name, value in after.items():
        if name not in before or before[name] is not value:
            (variables if name in own else frame.f_globals)[name] = value
    if sys.version_info < (3, 13):  # from then on, `f_locals` writes through
        ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), ctypes.c_int(0))

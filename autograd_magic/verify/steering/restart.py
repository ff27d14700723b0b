"""Give a variable its first value again as each iteration begins."""

from __future__ import annotations

import contextlib
import ctypes
import sys
from collections.abc import Mapping, Sequence
from types import FrameType

import torch

from autograd_magic.meanings import Restarted
from autograd_magic.program.source import Statement
from autograd_magic.trace.records import Pass
from autograd_magic.verify.steering.rule import Iterations, Position, Rule


class Restarting(Rule):
    def __init__(self, meaning: Restarted, position: Position) -> None:
        self._meaning = meaning
        self._stage = position.stage
        self._iterations = Iterations(meaning.period, position)
        self._restarted = 0

    def after_pass(self, record: Pass, reached: Sequence[torch.Tensor]) -> None:
        self._iterations.note(record, reached)

    def before_statement(self, statement: Statement) -> None:
        meaning, count = self._meaning, self._iterations.count()
        # In a library's loop, only the next use shows that the next iteration has begun.
        if count == self._restarted or (meaning.period.in_library and statement.place not in meaning.users):
            return
        restarted, self._restarted = self._restarted, count
        # It may be gone already, or belong to a new call that has yet to set up its variables.
        with contextlib.suppress(NameError, LookupError):
            if meaning.function is None:
                exec(meaning.code, self._stage.namespace)
            elif frame := self._frame():
                _execute_in(frame, meaning.code, self._stage.namespace)
            else:
                self._restarted = restarted

    def _frame(self) -> FrameType | None:
        frame: FrameType | None = sys._getframe()
        while frame and not ((own := self._stage.function_of(frame)) and own.place == self._meaning.function):
            frame = frame.f_back
        return frame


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

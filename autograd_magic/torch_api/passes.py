"""Hear of backward passes without changing them, and find the one that an error came from."""

from __future__ import annotations

import sys
import traceback
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

import torch

from autograd_magic.torch_api.graph import EngineCall, clock

# Frames from a listener up to the caller of `Tensor.backward`: the tap, `autograd.backward`, the method.
CALLER_DEPTH = 4
BACKWARD_METHOD = torch.Tensor.backward.__code__

Listener = Callable[[tuple[Any, ...], dict[str, Any]], None]
Logged = tuple[Any, int, int, bool, bool, Any]  # site, count, clock, retain_graph, create_graph, details
Caller = tuple[int, int]  # the instructions that the caller of `Tensor.backward`, and its own caller, are at


def engine_call(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> EngineCall:
    """The engine's arguments as a record, to read and not to run."""
    roots, _, retain, create, inputs = arguments[:5]
    accumulates = keywords.get("accumulate_grad", True)
    return EngineCall(roots, retain, create, inputs or (), accumulates, lambda _: None)


def failed_call(error: BaseException) -> EngineCall | None:
    """The pass that raised this error. Of nested ones, as in a reentrant checkpoint, the outermost."""
    engine = torch.autograd.graph._engine_run_backward.__code__
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if frame.f_code is engine:
            roots, arguments, keywords = (frame.f_locals[name] for name in engine.co_varnames[:3])
            return engine_call((roots, *arguments), keywords)
    return None


def caller_at(frame: FrameType) -> Caller:
    """Where a frame and its caller stand: passes of different kinds may share a helper."""
    return frame.f_lasti, frame.f_back.f_lasti if frame.f_back else -1


@dataclass
class Tap:
    """Calls `listener` before each pass, between `attach` and `detach`.

    In a tight loop even that call shows, so for a caller in `bypasses` the tap makes the entry itself.
    """

    listener: Listener
    entries: deque[Logged]
    # What to enter as the caller's site, a count of its passes, and their clocks.
    bypasses: dict[Caller, tuple[Any, Iterator[int], deque[int]]] = field(default_factory=dict)
    _attached: tuple[Any, Any] | None = None  # the engine, and what stands in for it

    def attach(self) -> None:
        if self._attached:
            return
        autograd: Any = torch.autograd
        engine, listener = autograd._engine_run_backward, self.listener
        bypasses, append, getframe = self.bypasses, self.entries.append, sys._getframe

        def watched_backward(*arguments: Any, **keywords: Any) -> Any:
            __tracebackhide__ = True
            try:
                bypass = bypasses[getframe(CALLER_DEPTH - 1).f_lasti, getframe(CALLER_DEPTH).f_lasti]
            except (KeyError, ValueError):
                bypass = None
            if bypass:
                bypass[2].append(now := clock())
                append((bypass[0], next(bypass[1]), now, arguments[2], arguments[3], None))
            else:
                listener(arguments, keywords)
            return engine(*arguments, **keywords)

        keep_from_compiler(listener, callees_too=True)
        keep_from_compiler(watched_backward, callees_too=False)
        self._attached = engine, watched_backward
        autograd._engine_run_backward = watched_backward

    @property
    def is_outermost(self) -> bool:
        """Is no other wrapper around it? Under a dry run's, a pass may not be what it seems."""
        autograd: Any = torch.autograd
        return self._attached is not None and autograd._engine_run_backward is self._attached[1]

    def detach(self) -> None:
        autograd: Any = torch.autograd
        if self._attached and self.is_outermost:
            autograd._engine_run_backward = self._attached[0]
        self._attached = None
        self.bypasses.clear()


def keep_from_compiler(function: Callable[..., Any], *, callees_too: bool) -> None:
    """Keep a compiled step from compiling this too. `torch.compiler.disable` takes seconds to import."""
    frames = torch._C._dynamo.eval_frame
    skip, default = frames._FrameAction.SKIP, frames._FrameAction.DEFAULT
    strategy = frames._FrameExecStrategy(skip, skip if callees_too else default)
    frames.set_code_exec_strategy(function.__code__, strategy)

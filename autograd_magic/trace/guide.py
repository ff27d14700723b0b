"""How a reference run gets a say in a trace."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import FrameType
from typing import Any, Protocol

import torch

from autograd_magic.program.source import Statement
from autograd_magic.trace.records import Pass
from autograd_magic.trace.timeline import Timeline


@dataclass(frozen=True)
class Stage:
    """What a guide may know of the running trace."""

    timeline: Timeline
    namespace: dict[str, Any]
    function_of: Callable[[FrameType], Statement | None]


class Guide(Protocol):
    """Changes what the program's operations do, and leaves its text alone."""

    def installed(self, stage: Stage) -> contextlib.AbstractContextManager[Any]: ...

    def preparing(self, code: str) -> contextlib.AbstractContextManager[Any]: ...

    def before_statement(self, statement: Statement) -> None: ...

    def after_pass(self, record: Pass, reached: Sequence[torch.Tensor]) -> None: ...

"""The live side of a program."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from types import FunctionType, ModuleType
from typing import Any

from autograd_magic.program.source import Statement
from autograd_magic.trace.frozen import is_anything_frozen


@dataclass(frozen=True)
class Workspace:
    """The namespace that a cell runs in, and the user's modules and functions that are loaded."""

    namespace: dict[str, Any]
    hidden: Collection[str]  # names that belong to the shell
    modules: Sequence[ModuleType]
    definitions: dict[FunctionType, Statement]
    allow_shell: bool
    future_flags: int = 0
    untraced: Collection[str] = ()  # qualified names of the user's functions that have no definition
    # Objects that someone else has frozen are not ours to thaw. Asking is slow, so it is done once.
    may_freeze: bool = field(default_factory=lambda: not is_anything_frozen())

"""One execution of one of the user's loops, and the signals that end one which no probe reaches."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from autograd_magic.program.source import Statement
from autograd_magic.trace.iterators import Shift

# Probes run for every statement, so they build bare linked tuples; `Timeline.moment` reads them.
# (statement's serial, context), where a context is None, a caller's link or (loop, iteration, link).
Link = tuple[Any, ...]


class Stop(BaseException):
    """Ends some of the user's code, and is not for its `except` to catch."""


class StopStatement(Stop):
    """Ends a top-level statement, or the work of a thread."""


class StopCall(StopStatement):
    """Ends the iteration of the user's innermost loop."""


@dataclass(eq=False, slots=True)
class Loop:
    """One execution of a loop, and what its conditions have done so far."""

    statement: Statement
    execution: int  # counts down from -1 for the drawn ones, which may share a statement with a `for`
    link: Link
    iterations: int = 0  # started so far
    skipped: int = 0
    length: int | None = None
    iterator: Iterator[Any] | None = None
    shift: Shift | None = None  # once it has skipped
    ask_from: float = 0  # before the deadline, iterations up to this many need no permission
    progress: Any = None  # for whoever decides how long it runs
    samples: dict[Any, deque[Any]] = field(default_factory=dict)  # by condition or counter
    moving: set[Any] = field(default_factory=set)  # those of them that change within an iteration
    outcomes: set[tuple[Any, bool]] = field(default_factory=set)  # that its conditions have had
    tries: dict[Any, int] = field(default_factory=dict)  # at reaching each

    @property
    def is_drawn(self) -> bool:
        """Is it a comprehension or a generator's loop? Those can be stopped, but are no part of a moment."""
        return self.execution < 0

    @property
    def position(self) -> int:
        """The number that its latest iteration has in a whole run, from 1."""
        return self.iterations + self.skipped

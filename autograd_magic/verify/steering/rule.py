"""What all interventions in a reference run have in common."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch

from autograd_magic.meanings import Period, Site
from autograd_magic.program.source import Statement
from autograd_magic.torch_api import graph
from autograd_magic.torch_api.graph import Node
from autograd_magic.torch_api.steering import Call
from autograd_magic.trace.guide import Stage
from autograd_magic.trace.loop import Link
from autograd_magic.trace.records import Moment, Pass

Proceed = Callable[[Call], Any]


class Position:
    """Where the program stands, and where each node was made."""

    def __init__(self, stage: Stage) -> None:
        self.stage = stage
        self._timeline = stage.timeline
        self._now: tuple[Link | None, Moment] = None, Moment(0, (), ())

    @property
    def now(self) -> Moment:
        link, moment = self._now
        if link is not self._timeline.link or moment.run != self._timeline.run:
            self._now = self._timeline.link, self._timeline.now()
        return self._now[1]

    def is_from(self, node: Node, sites: Collection[Site]) -> bool:
        """Was it made at one of these, by a statement that has finished?"""
        own = [site for site in sites if site.operation == type(node).__name__]
        if not own or self._timeline.link_at(graph.birth(node)) is self._timeline.link:
            return False
        made = self._timeline.moment_at(graph.birth(node))
        return made is not None and any(site.lines.issubset(made.places) for site in own)

    def is_older_than_check(self, node: Node) -> bool:
        return self._timeline.link_at(graph.birth(node)) is None


class Iterations:
    """Counts the iterations that had a backward pass and are over."""

    def __init__(self, period: Period, position: Position) -> None:
        self.last_pass = self.ended = -1  # autograd's clock, for the latest of them
        self.reached: set[int] = set()  # ids of the leaves that its passes reached
        self._period = period
        self._position = position
        self._count = self._run = 0
        self._open: Pass | None = None
        self._reaching: set[int] = set()

    def note(self, record: Pass, reached: Sequence[torch.Tensor]) -> None:
        self.count()
        if any(lines.issubset(record.moment.places) for lines in self._period.passes):
            self._open = record
        self._reaching.update(map(id, reached))

    def count(self) -> int:
        run, self._run = self._run, self._position.now.run
        if (
            self._count and not self._open and run != self._run
        ):  # the last run may have ended with a forward pass
            self.ended = self._position.stage.timeline.clock()
            self._count += 1
        elif self._open and self._is_over(self._open.moment):
            self.last_pass, self.ended = self._open.clock, self._position.stage.timeline.clock()
            self.reached, self._reaching, self._open = self._reaching, set(), None
            self._count += 1
        return self._count

    def _is_over(self, then: Moment) -> bool:
        now = self._position.now
        turns = zip(then.turns[: self._period.loops], now.turns, strict=False)
        return now.run != then.run or self._period.in_library or any(a != b for a, b in turns)


class Rule:
    """One intervention. By itself it does nothing."""

    def installed(self) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext()

    def preparing(self, code: str) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext()

    def before_statement(self, statement: Statement) -> None:
        pass

    def read(self, tensor: torch.Tensor, is_written: bool) -> torch.Tensor:
        """What an operation gets in place of an argument that requires grad."""
        return tensor

    def run(self, call: Call, proceed: Proceed) -> Any:
        return proceed(call)

    def after_pass(self, record: Pass, reached: Sequence[torch.Tensor]) -> None:
        pass

"""Which cell made a node, by autograd's own clock."""

from __future__ import annotations

import bisect
import sys
from collections import deque
from typing import NamedTuple

from autograd_magic.schema import Origin

MOST_CELLS = 10_000


class _Span(NamedTuple):
    """The births of the nodes that one cell made, `end` excluded."""

    start: int
    end: int
    cell: Origin


def now() -> int:
    """The birth of the next node. Imports no torch: until the user does, no node has been made."""
    if "torch.autograd" not in sys.modules:
        return 0
    from autograd_magic.torch_api.graph import clock

    return clock()


class CellClock:
    """Reads autograd's clock as each cell begins and ends, and so knows the cell of any birth."""

    def __init__(self) -> None:
        self.first = self.started = now()
        self._spans: deque[_Span] = deque(maxlen=MOST_CELLS)
        self._running: Origin | None = None

    def begin(self, cell: Origin) -> None:
        self.started, self._running = now(), cell

    def end(self) -> None:
        if self._running and (end := now()) > self.started:
            self._spans.append(_Span(self.started, end, self._running))
        self._running = None

    def cell_of(self, birth: int) -> Origin | None:
        if self._running and birth >= self.started:
            return self._running
        index = bisect.bisect_right(self._spans, birth, key=lambda span: span.start) - 1
        return self._spans[index].cell if index >= 0 and birth < self._spans[index].end else None

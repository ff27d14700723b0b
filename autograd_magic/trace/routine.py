"""Tell when a backward pass is so like the many before it that walking its graph would show nothing."""

from __future__ import annotations

from autograd_magic.program.source import Statement
from autograd_magic.trace.records import Pass

_UNEVENTFUL_PASSES = 16  # in a row, before any is skipped
_PERIOD = 64  # two in each are walked all the same: it takes two to see a graph reused


class Routine:
    """Counts the passes in a row that stayed within their own graph.

    A skipped pass that raises is caught by tracing again with none skipped. What is given up is a silent
    fault that strikes only now and then, with no line or operation of its own.
    """

    def __init__(self) -> None:
        self._streak = 0
        self._previous: dict[tuple[Statement, ...], Pass] = {}
        self._shapes: dict[tuple[Statement, ...], tuple[int, int]] = {}

    def model_for(self, record: Pass, statements_seen: int) -> Pass | None:
        """The previous pass at this line, if this one may be taken to be the same."""
        line = record.moment.calls
        previous = self._previous.get(line)
        shape = (record.clock - previous.clock if previous else -1, statements_seen)
        if shape != self._shapes.get(line):
            self._shapes[line] = shape
            self._streak = min(self._streak, _UNEVENTFUL_PASSES - 2)
        is_routine = self._streak >= _UNEVENTFUL_PASSES and record.iteration % _PERIOD >= 2
        return previous if is_routine and record.outer is None else None

    def note(self, record: Pass) -> None:
        previous = self._previous.get(record.moment.calls)
        reaches_back = record.follows is not None or (previous is not None and record.oldest < previous.clock)
        self._streak = 0 if reaches_back else self._streak + 1
        self._previous[record.moment.calls] = record

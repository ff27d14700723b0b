"""How long one run may take, and where its loops were shortened before."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from time import perf_counter

from autograd_magic.schema import Place
from autograd_magic.trace.records import Shortcut, ShortcutKey

LEAST_UPDATES = 3

# How many allowances a run waits.
_FOR_SPARE_ITERATIONS = 1.25
_FOR_A_LINE = 4
_FOR_A_WHOLE_LOOP = 5
_FOR_AN_UPDATE = 6
_FOR_A_WARM_UP = 10


@dataclass(frozen=True)
class Pace:
    """When the loops of a trace are shortened."""

    allowance: float = math.inf  # seconds before loops start to be shortened
    patient: bool = True  # go on for a while where lines have yet to run
    plan: Mapping[ShortcutKey, Sequence[Shortcut]] = field(default_factory=dict)  # to take again
    is_bound_to_plan: bool = False  # take no other shortcut in a loop that it names
    least_passes: int = 0  # take no new shortcut before this many
    limit: float | None = None  # seconds for a loop that others may need whole
    hurried: bool = False  # shorten as soon as is allowed, however much time is left
    skips: bool = True
    stops_evaluation: bool = True
    forgives: bool = False  # after a shortcut, pass over any error that is aside from the training
    forgiven: frozenset[tuple[Place, str]] = frozenset()  # or just these, by line and type or `repr`
    clock: Callable[[], float] = perf_counter


class Deadlines:
    """The times at which one run's loops stop being let off, counted from now."""

    def __init__(self, pace: Pace) -> None:
        start = pace.clock()
        self.shortening = start + (0 if pace.hurried else pace.allowance)
        self.spare_iterations = start + pace.allowance * _FOR_SPARE_ITERATIONS
        self.warm_up = start + pace.allowance * _FOR_A_WARM_UP
        self.limit = pace.allowance * _FOR_A_WHOLE_LOOP if pace.limit is None else pace.limit
        self._allowance = pace.allowance
        self.wait_from(start)

    def wait_from(self, start: float) -> None:
        """Give the lines and updates that have yet to come their whole time, as after a warm-up."""
        self.awaited_line = start + self._allowance * _FOR_A_LINE
        self.awaited_update = start + self._allowance * _FOR_AN_UPDATE


def least_updates(key: ShortcutKey) -> int:
    """How many updates a loop makes before it may be stopped: one fewer once it has run before."""
    run, _, execution = key
    return LEAST_UPDATES if run == 1 and abs(execution) <= 1 else LEAST_UPDATES - 1


def plan_of(shortcuts: Iterable[Shortcut]) -> dict[ShortcutKey, list[Shortcut]]:
    """The shortcuts of each execution of a loop, in order."""
    plan: dict[ShortcutKey, list[Shortcut]] = {}
    for shortcut in shortcuts:
        plan.setdefault(shortcut.key, []).append(shortcut)
    return plan

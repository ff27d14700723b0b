"""How long one run may take, and where its loops were cut before."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from time import perf_counter

from autograd_magic.trace.records import Shortcut, ShortcutKey

LEAST_UPDATES = 3


@dataclass(frozen=True)
class Pace:
    allowance: float = math.inf  # seconds before loops start to be cut
    patient: bool = True  # go on for a while where lines have yet to run
    plan: Mapping[ShortcutKey, Sequence[Shortcut]] = field(default_factory=dict)  # cuts to make again
    is_bound_to_plan: bool = False  # make no other cut in a loop that it names
    least_passes: int = 0  # make no new cut before this many
    limit: float | None = None  # seconds for a loop that others may need whole; else five allowances
    hurried: bool = False  # cut as soon as is allowed, however much time is left
    skips: bool = True
    clock: Callable[[], float] = perf_counter


class Deadlines:
    """Of one run, from now."""

    def __init__(self, pace: Pace) -> None:
        start = pace.clock()
        self.shortening = start + (0 if pace.hurried else pace.allowance)
        self.spare_iterations = start + pace.allowance * 1.25
        self.awaited_line = start + pace.allowance * 4
        self.awaited_update = start + pace.allowance * 6
        self.limit = pace.allowance * 5 if pace.limit is None else pace.limit


def least_updates(key: ShortcutKey) -> int:
    """Before a loop is cut. Once it has shown its course, two show what it starts with."""
    run, _, execution = key
    return LEAST_UPDATES if run == 1 and abs(execution) <= 1 else LEAST_UPDATES - 1


def plan_of(shortcuts: Iterable[Shortcut]) -> dict[ShortcutKey, list[Shortcut]]:
    plan: dict[ShortcutKey, list[Shortcut]] = {}
    for shortcut in shortcuts:
        plan.setdefault(shortcut.key, []).append(shortcut)
    return plan

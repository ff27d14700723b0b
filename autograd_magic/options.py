"""How a check is to be run."""

from __future__ import annotations

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    """The options that the magic, `check` and the command line share. Raises ValueError for a bad one."""

    runs: int = 2
    budget: float = 10.0
    no_shorten: bool = False
    diagnose_only: bool = False
    allow_side_effects: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.runs, int) or self.runs < 1:
            raise ValueError(f"runs must be a whole number, 1 or more, not {self.runs!r}")
        if not isinstance(self.budget, (int, float)) or not 0 < self.budget < math.inf:
            raise ValueError(f"budget must be a positive number of seconds, not {self.budget!r}")

"""What is known of a chain of edits."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Passed:
    """It matched the reference run."""

    losses: int
    updates: int
    state: bool  # at the end of a run
    until_rounding: bool = False  # beyond these, rounding alone tells two runs apart


@dataclass(frozen=True)
class Failed:
    """It is ruled out."""

    reason: str  # completes "Tried ...: "
    is_tempting: bool = False  # the error does go away, so a user may well have tried it


@dataclass(frozen=True)
class Unknown:
    """Nothing speaks against it, and nothing proves it."""

    reason: str  # a clause: why it could not be compared
    is_final: bool = False  # no other edit could be compared either


Verdict = Passed | Failed | Unknown

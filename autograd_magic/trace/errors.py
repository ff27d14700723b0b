"""Tell what kind of error the cell has raised."""

from __future__ import annotations

import re
import traceback
from collections.abc import Iterator

from autograd_magic.trace.records import Symptom

_NOTHING_TO_UNSCALE = "No inf checks were recorded"  # by a `GradScaler`
_READ_ONLY = re.compile("read-?only|write?able")
_MOST_CAUSES = 8  # a chain of them may be a circle
_SYMPTOMS: dict[Symptom, re.Pattern[str]] = {
    "no-graph": re.compile("does not require grad|not have been used in the graph"),
    "non-leaf": re.compile("can't optimize a non-leaf|only change requires_grad flags of leaf"),
    "leaf-written": re.compile("leaf Variable that requires grad is being used in an in-place"),
    "no-gradient": re.compile("NoneType"),
}


def symptom_of(error: BaseException, reads_gradients: bool) -> Symptom | None:
    """What the error says about a tensor's graph or gradient, if anything."""
    if isinstance(error, AssertionError) and _NOTHING_TO_UNSCALE in str(error):
        return "no-gradient"
    own = (e for e in causes(error) if isinstance(e, (RuntimeError, ValueError, TypeError, AttributeError)))
    found = next((name for e in own for name, words in _SYMPTOMS.items() if words.search(str(e))), None)
    return None if found == "no-gradient" and not reads_gradients else found


def is_refused_write(error: BaseException) -> bool:
    """May it be NumPy's refusal to write to an array that the dry run has locked?"""
    return isinstance(error, ValueError) and bool(_READ_ONLY.search(str(error)))


def is_refusal(error: BaseException) -> bool:
    """Is it, or does it come of, the dry run's refusal of a connection or a process?"""
    refusals = (
        e for e in causes(error, or_contexts=True) if isinstance(e, (ConnectionRefusedError, PermissionError))
    )
    origins = (frame for e in refusals for frame, _ in list(traceback.walk_tb(e.__traceback__))[-1:])
    return any(str(frame.f_globals.get("__name__")).startswith("autograd_magic.") for frame in origins)


def causes(error: BaseException, or_contexts: bool = False) -> Iterator[BaseException]:
    """The error and those behind it: libraries and thread pools raise errors again as their own."""
    current: BaseException | None = error
    for _ in range(_MOST_CAUSES):
        if current is not None:
            yield current
            current = current.__cause__ or (current.__context__ if or_contexts else None)

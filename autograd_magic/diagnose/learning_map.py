"""What learns from what: the routes of a trace, and the groups of parameters at their ends."""

from __future__ import annotations

from collections.abc import Sequence

from autograd_magic.diagnose.cause import Cause
from autograd_magic.diagnose.routes import routes_of
from autograd_magic.report import Route, Trainable
from autograd_magic.trace.records import Trace


def learning_map(trace: Trace, causes: Sequence[Cause]) -> tuple[tuple[Route, ...], tuple[Trainable, ...]]:
    return routes_of(trace), ()

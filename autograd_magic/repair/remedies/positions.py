"""Where in the training loop a statement can go."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from autograd_magic.diagnose import updates
from autograd_magic.diagnose.cause import Cause
from autograd_magic.program.source import Statement
from autograd_magic.trace.records import Moment, Pass, Trace


def lifted(statement: Statement, at: Pass) -> Statement:
    """The statement around this one that runs once for each iteration of training.

    It is out of any loop that the backward pass is not in, but stays in the branch of an `if` that ran.
    """
    training = {turn.loop for turn in at.moment.turns}
    for outer in statement.enclosing:
        yields = any(isinstance(node, ast.Yield) for line in outer.inner for node in line.expressions)
        if (
            yields
            or outer in training
            or (not outer.is_loop and any(call in outer.inner for call in at.moment.calls))
        ):
            break
        if not isinstance(outer.node, (ast.If, ast.Match)):
            statement = outer
    return statement


def frames_by_nearness(moment: Moment, at: Pass) -> list[Statement]:
    """The calls of a moment: the one in the training loop itself first, then inwards, then outwards."""
    loops = [turn.loop for turn in at.moment.turns]
    calls = list(moment.calls)
    inside = [
        position for position, call in enumerate(calls) if any(outer in loops for outer in call.enclosing)
    ]
    start = inside[-1] if inside else 0
    return calls[start:] + calls[:start][::-1]


def before_use(cause: Cause) -> Iterator[Statement]:
    if cause.at and cause.uses:
        for call in frames_by_nearness(cause.uses[0], cause.at):
            yield lifted(call, cause.at)
        # Where each branch of an `if` uses it, one line above them serves them all.
        for turn in cause.at.moment.turns[-1:]:
            yield turn.loop.inner[0]


def after_update(at: Pass, trace: Trace) -> Iterator[Statement]:
    """In each running function, the last statement of the update that this pass belongs to."""
    for call in frames_by_nearness(at.moment, at):
        while call.parent and isinstance(call.parent.node, ast.With) and call is call.block[-1]:
            call = call.parent
        following = call.block[call.block.index(call) + 1 :]
        parts = [s for s in following if updates.may_update(s, trace) or updates.goes_backward(s, trace)]
        last = parts[-1] if parts else call
        if not isinstance(last.node, ast.Return):
            yield last


def where(statement: Statement) -> str:
    return f"in `{statement.function.name}`" if statement.function else f"at {statement.place}"

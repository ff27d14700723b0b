"""Let two backward passes share a graph, or stop retaining one that needs it no more."""

from __future__ import annotations

import ast
import dataclasses
import itertools
import re
from collections.abc import Iterable, Iterator, Set

from autograd_magic.diagnose.cause import Cause
from autograd_magic.diagnose.updates import may_update
from autograd_magic.meanings import Differentiated, Meaning, Retained, Summed
from autograd_magic.program import syntax
from autograd_magic.program.source import Statement
from autograd_magic.repair.edit.changes import (
    Change,
    Insert,
    Remove,
    Rewrite,
    argument_spans,
    operand,
    rewrite,
    with_keyword,
)
from autograd_magic.repair.remedies.assignables import healing
from autograd_magic.repair.remedies.candidate import Candidate
from autograd_magic.trace.records import Pass, Trace

DIFFERENTIATED = "the loss should be differentiated through that gradient"
MEASURED = "that gradient is only a measurement or a weight, and should not itself be trained"
WHOLE = "gradients should flow through the whole sequence, and it fits in memory"


def _engine_calls(statement: Statement) -> list[ast.Call]:
    return statement.calls_to("backward", "grad")


def merged(cause: Cause, trace: Trace) -> Iterator[Candidate]:
    """`a.backward()` and `b.backward()` become `(a + b).backward()`."""
    if cause.earlier is None or cause.at is None:
        return
    first, second = cause.earlier.statement, cause.at.statement
    losses = [_plain_loss(first), _plain_loss(second)]
    if first is second or first not in second.block or losses[0] is None or losses[1] is None:
        return
    between = second.block[second.block.index(first) + 1 : second.block.index(second)]
    if any(may_update(line, trace) or _reads_gradients(line) for line in between):
        return
    total = f"({first.source.code(losses[0])} + {second.source.code(losses[1])}).backward()"
    effect = "The gradients are the sum of the two, as they would be with `retain_graph=True`, from one pass."
    yield Candidate(
        "adding the two losses",
        "merge",
        (Remove(first), rewrite(second, second.node, total)),
        effect,
        Summed(),
    )


def after_loop(cause: Cause, trace: Trace, intent: str = WHOLE) -> Iterator[Candidate]:
    """A backward pass in each turn of a loop that makes no update becomes one pass after it."""
    if cause.at is None or cause.earlier is None or cause.earlier.statement is not cause.at.statement:
        return
    statement = cause.at.statement
    loop, loss = statement.parent, _plain_loss(statement)
    if loop is None or loss is None or not loop.is_loop or may_update(loop, trace) or _reads_gradients(loop):
        return
    later = loop.block[loop.block.index(loop) + 1 :]
    if not any(may_update(other, trace) for other in (*later, *loop.enclosing)):
        return
    words = set(re.findall(r"\w+", "".join(source.text for source in trace.program.sources)))
    total = next(name for n in itertools.count() if (name := f"total_loss{n or ''}") not in words)
    adding = rewrite(statement, statement.node, f"{total} = {total} + {operand(statement, loss)}")
    changes = (Insert(loop, f"{total} = 0"), adding, Insert(loop, f"{total}.backward()", after=True))
    effect = "One backward pass after the loop gives the sum of all its gradients, through the whole graph."
    yield Candidate(
        "one backward pass after the loop",
        "merge",
        changes,
        effect,
        Summed(),
        healing(cause, trace),
        intent=intent,
    )


def _reads_gradients(statement: Statement) -> bool:
    """Does it read a `.grad`? What it prints or logs would change, and no run compares that."""
    return any(line.gradients_read for line in (statement, *statement.inner))


def _plain_loss(statement: Statement) -> ast.expr | None:
    match statement.node:
        case ast.Expr(value=ast.Call(func=ast.Attribute(value=loss, attr="backward"), args=[], keywords=[])):
            return loss
    return None


def retained(cause: Cause, trained: Set[str]) -> Iterator[Candidate]:
    """Give the earlier pass `retain_graph=True`, or `create_graph=True` if a loss uses its result."""
    earlier = cause.earlier
    # A lambda's call is written on the line that passes it, not on the one that runs it.
    line = next(filter(_engine_calls, reversed(earlier.moment.calls)), None) if earlier else None
    if earlier is None or line is None:
        return

    def setting(name: str, effect: str, meaning: Meaning, intent: str = "") -> Candidate:
        changes = tuple(with_keyword(line, call, name, "True") for call in _engine_calls(line))
        return Candidate(f"`{name}=True`", "retain", changes, effect, meaning, intent=intent)

    is_right = "Here `retain_graph=True` is right: both passes belong to one forward pass."
    is_choice = False
    if earlier.is_grad and not earlier.creates_graph:
        effect = (
            "The derivative goes into a loss, so it needs a graph of its own. `retain_graph=True` alone "
            "would stop the error, and leave that term untrained."
        )
        # A derivative with respect to inputs is part of the model. One for weights may be a mere measurement.
        is_choice = bool(earlier.leaves) and {leaf.name for leaf in earlier.leaves or ()} <= trained
        differentiated = Differentiated(line.place)
        yield setting("retain_graph", is_right, differentiated)  # if no loss uses the derivative's graph
        if is_choice:  # it comes first if the derivative only weighs the terms of the loss
            measured = setting("retain_graph", is_right, Retained(), MEASURED)
            yield dataclasses.replace(measured, unless_term_of=differentiated)
        yield setting("create_graph", effect, differentiated, DIFFERENTIATED if is_choice else "")
    yield setting("retain_graph", is_right, Retained(), MEASURED if is_choice else "")


def needless_retains(passes: Iterable[Pass]) -> list[Change]:
    """One change for each `retain_graph=True` at these passes."""
    changes: list[Change] = []
    for statement in dict.fromkeys(p.statement for p in passes if p.retains and p.moment.calls):
        for call in _engine_calls(statement):
            flag = syntax.keyword(call, "retain_graph")
            if flag and isinstance(flag.value, ast.Constant) and not syntax.keyword(call, "create_graph"):
                changes.append(Rewrite(statement, _with_comma(statement, call, flag), ""))
    return changes


def _with_comma(statement: Statement, call: ast.Call, flag: ast.keyword) -> tuple[int, int]:
    source, spans = statement.source, argument_spans(statement, call)
    start, end = source.span(flag)
    position = [span[0] for span in spans].index(start)
    if position + 1 < len(spans):
        return start, spans[position + 1][0]
    if position:
        return source.python.rindex(",", 0, start), end
    return source.python.rindex("(", 0, start) + 1, source.span(call)[1] - 1

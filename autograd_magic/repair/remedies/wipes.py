"""Put a step between a backward pass and the line that wipes its gradients."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Iterable, Iterator

from autograd_magic.diagnose.updates import goes_backward
from autograd_magic.meanings import Meaning
from autograd_magic.program import syntax
from autograd_magic.program.source import Statement
from autograd_magic.repair.edit.changes import Change, Insert, Remove, block_code, rewrite
from autograd_magic.repair.remedies.candidate import Candidate
from autograd_magic.repair.remedies.register import NotUpdated
from autograd_magic.trace.records import Trace


def candidates(cause: NotUpdated, trace: Trace) -> Iterator[Candidate]:
    wiper, step = cause.stores[0], cause.step
    if step is None:
        owners = [syntax.receiver(call) for call in wiper.calls_to("zero_grad")]
        known = {key for scan in trace.scans for key in scan.optimizer_keys}
        last = _last_use(cause.passes[0].statement)
        if (
            not trace.updates
            and owners
            and owners[0]
            and syntax.key_of(owners[0]) in known
            and wiper in last.block
        ):
            yield _candidate(
                "The optimizer now steps.", Insert(last, f"{wiper.source.code(owners[0])}.step()", True)
            )
        return
    if not step.calls:
        yield _candidate("The optimizer now steps.", rewrite(step, step.node, f"{step.code}()"))
        return
    if step.parent and step.parent in wiper.block and isinstance(step.parent.node, ast.If):
        effect = "The gradients now add up until the step, and are wiped after it."
        is_repeated = any(line.code == wiper.code for line in step.block)
        steps = [line for line in step.block if line is step or line.calls_to("update")]  # as a scaler's
        wiping = [] if is_repeated else [Insert(steps[-1], block_code([wiper]), after=True)]
        yield _candidate(effect, Remove(wiper), *wiping)
        return
    calls = (line for call in cause.passes[0].moment.calls for line in (call, *call.enclosing))
    if (backward := next((line for line in calls if line in step.block), None)) is None:
        return
    effect = f"`{step.place.text}` now finds the gradients of `{backward.place.text}`."
    if step.index < backward.index:
        if _follows_a_pass(step, trace) and _turns_to_another(step, backward):
            return  # it would take up the gradients of another optimizer's loss
        comes_between = wiper in step.block and step.index < wiper.index < backward.index
        moved = [step, wiper] if comes_between and _follows_a_pass(step, trace) else [step]
        yield _candidate(
            effect, *map(Remove, moved), Insert(_last_use(backward), block_code(moved), after=True)
        )
    elif wiper in step.block and backward.index < wiper.index < step.index:
        is_repeated = any(line.code == wiper.code for line in step.block if line is not wiper)
        first = next(line for line in step.block if line is backward or _is_unstepped(line, backward, trace))
        yield _candidate(
            effect, Remove(wiper), *([] if is_repeated else [Insert(first, block_code([wiper]))])
        )


def _last_use(backward: Statement) -> Statement:
    """The last line after it that works on its gradients, as clipping does."""

    def has(line: Statement, *words: str) -> bool:
        return any(word in key for own in (line, *line.inner) for key in own.read_keys for word in words)

    later = backward.block[backward.block.index(backward) + 1 :]
    lines = itertools.takewhile(lambda line: not has(line, "zero_grad", "backward"), later)
    uses = (
        line
        for line in lines
        if has(line, "clip", "unscale") or any(s.gradients_read for s in (line, *line.inner))
    )
    return [backward, *uses][-1]


def _follows_a_pass(step: Statement, trace: Trace) -> bool:
    return any(goes_backward(line, trace) for line in step.block[: step.block.index(step)])


def _turns_to_another(step: Statement, backward: Statement) -> bool:
    """Is something other than its own optimizer zeroed between these two?"""

    def owners(lines: Iterable[Statement]) -> set[str]:
        calls = (call for line in lines for call in line.calls_to("step", "zero_grad"))
        return {ast.unparse(syntax.receiver(call) or call) for call in calls}

    between = step.block[step.block.index(step) : step.block.index(backward)]
    return not owners(line for line in between if line.calls_to("zero_grad")) <= owners([step])


def _is_unstepped(line: Statement, backward: Statement, trace: Trace) -> bool:
    """Is it an earlier pass whose gradients wait for the same step?"""
    steps = {call for update in trace.updates for call in update.moment.calls}
    between = line.block[line.block.index(line) : line.block.index(backward)]
    return goes_backward(line, trace) and steps.isdisjoint(between)


def _candidate(effect: str, *changes: Change) -> Candidate:
    return Candidate(
        "stepping before the gradients are wiped", "reorder", changes, effect, Meaning(), heals=True
    )

"""Find the passes whose gradients are wiped before any step uses them, where that cannot be meant."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence, Set
from typing import Literal, NamedTuple

from autograd_magic.diagnose import learning, optimizers, updates
from autograd_magic.diagnose.phases import is_periodic
from autograd_magic.program.source import Statement
from autograd_magic.trace.records import Leaf, Pass, Trace, Update

Miss = Literal["finds none", "finds the last", "fails", "is not called"]  # what becomes of the step


class Wipe(NamedTuple):
    """The lost gradients of the passes at one line."""

    at: Pass
    leaves: Set[Leaf]
    wiper: Statement
    step: Statement | None  # that should have used them
    miss: Miss


def find(trace: Trace) -> list[Wipe]:
    if learning.ends_early(trace):
        return list(_before_error(trace))
    if updates.unrun_may_train(trace):
        return []
    return [wipe for at in learning.wasted_passes(trace) for wipe in _of_pass(at, trace)]


def _of_pass(at: Pass, trace: Trace) -> Iterator[Wipe]:
    if not at.fate:
        return
    # What a pass spills into a model that another pass trains, as into a critic, is meant to be wiped.
    held = learning.in_optimizers(trace.scans) | {leaf for leaf in at.fate.given if leaf.optimized}
    meant = {leaf for leaf in at.leaves or () if leaf.is_parameter or leaf in held}
    unfed = {leaf for leaf in meant & at.fate.given if not leaf.fed}
    leaves = (unfed or meant) & at.fate.wiped.keys() & held
    if not (wiper := _wiper(at, leaves, trace)):
        return
    steps = [step for step in trace.updates if step.moment.calls and step.leaves >= (unfed & leaves or meant)]
    if step := _step_after_accumulating(at, wiper, steps):
        yield Wipe(at, leaves, wiper, step, "finds the last")
        return
    if any(own.fate and own.fate.stepped for own in trace.passes if own.moment.calls == at.moment.calls):
        return
    in_turn = (step.moment for step in steps if step.moment.turns[:1] == at.moment.turns[:1])
    if step := next((moment.calls[-1] for moment in in_turn if moment.same_iteration(at.moment)), None):
        # If another pass trains them, this one may be for a look at its gradients.
        if unfed or (at.moment.turns and not _reads_gradients(trace)):
            yield Wipe(at, leaves, wiper, step, "finds none")
        return
    step = optimizers.uncalled_step(trace)
    is_forgotten = bool(at.moment.turns) and not optimizers.is_ever_stepped(leaves, trace)
    if (step or is_forgotten) and not _reads_gradients(trace):
        yield Wipe(at, leaves, wiper, step, "is not called")


def _before_error(trace: Trace) -> Iterator[Wipe]:
    """A gradient scaler refuses to step an optimizer that has no gradients."""
    step = trace.failure.statement if trace.failure and trace.failure.symptom == "no-gradient" else None
    for at in trace.passes[-1:] if step and step.calls_to("step") else ():
        if at.fate and (wiper := _wiper(at, at.fate.given, trace)):
            yield Wipe(at, at.fate.given, wiper, step, "fails")


def _wiper(at: Pass, leaves: Set[Leaf], trace: Trace) -> Statement | None:
    """The line that wiped them, which only the closer look saw."""
    passes, names = trace.closer.passes if trace.closer else (), learning.names(leaves)
    fates = (own.fate for own in passes if own.fate and own.moment.calls == at.moment.calls)
    return next((line for fate in fates for leaf, line in fate.wiped.items() if leaf.name in names), None)


def _step_after_accumulating(at: Pass, wiper: Statement, steps: Sequence[Update]) -> Statement | None:
    """The only step, if it comes once in so many turns of a loop that wipes and goes backward in each."""
    loop = at.moment.turns[-1].loop if at.moment.turns else None
    if loop is None or wiper.parent is not loop or not any(call.parent is loop for call in at.moment.calls):
        return None
    match [*{call for step in steps for call in step.moment.calls if loop in call.enclosing}]:
        case [Statement(parent=Statement(node=ast.If(test=test))) as step] if is_periodic(test):
            return step
    return None


def _reads_gradients(trace: Trace) -> bool:
    """Does the user's code look at gradients, in a line that ran or in a hook?"""

    def reads(line: Statement) -> bool:
        is_measured = line.calls_to("clip_grad_norm_") and not isinstance(line.node, ast.Expr)
        return bool(is_measured or line.gradients_read) and not line.is_blank_store

    has_hooks = any(trace.program.mentioning("register_hook", "backward_hook", "grad_hook"))
    return has_hooks or any(map(reads, trace.executed))

"""Find the lists that have to be emptied together with one whose graphs are at fault."""

from __future__ import annotations

import ast

from autograd_magic.diagnose.cause import Cause
from autograd_magic.diagnose.leaks import receivers
from autograd_magic.program import syntax
from autograd_magic.repair.remedies.assignables import Assignable
from autograd_magic.trace.records import Scope, Trace


def paired_lists(main: Assignable, code: str | None, scope: Scope, cause: Cause, trace: Trace) -> list[str]:
    """Other lists that are filled beside this one, go into the loss and are never emptied, as rewards do.

    Were it emptied alone, its entries would be paired with their old ones.
    """
    flow, owner = trace.flow, main.path[-2].object_id if len(main.path) > 1 else None
    if not code or main.path[-1].form != "list" or not cause.births:
        return []
    loops = {turn.loop for birth in cause.births for turn in birth.turns[-1:]}
    found = []
    for node, line in flow.statements.items():
        if line in cause.stores or not any(syntax.receiver(call) is node for call in line.calls_to("append")):
            continue
        if loops.isdisjoint(turn.loop for value in flow.of(node) for turn in value.moment.turns[-1:]):
            continue
        if isinstance(node, ast.Attribute) and {value.object_id for value in flow.of(node.value)} == {owner}:
            spelled = f"{code.rpartition('.')[0]}.{node.attr}"
        elif isinstance(node, ast.Name) and line.function is scope:
            spelled = node.id
        else:
            continue
        name = receivers.name_of(node, line)
        users = receivers.receivers([name], trace.program, with_graph=False)
        if any(map(receivers.goes_backward, users)) and not _is_emptied_in_loop(name.key, cause, trace):
            found.append(spelled)
    return list(dict.fromkeys(found))


def _is_emptied_in_loop(key: str, cause: Cause, trace: Trace) -> bool:
    """Is it emptied as training goes on, trimmed, or given a bound?"""
    training = {turn.loop for turn in cause.at.moment.turns} if cause.at else set()
    repeated = {
        line
        for node, line in trace.flow.statements.items()
        if any(turn.loop in training for value in trace.flow.of(node) for turn in value.moment.turns)
    }
    for line in trace.program.mentioning(key):
        named = {syntax.key_of(node) for node in line.expressions}
        is_reset = key in map(syntax.key_of, line.targets)
        shrinks = isinstance(line.node, ast.Delete) or line.calls_to("clear", "pop", "popleft")
        may_repeat = (
            line in repeated or line.function in trace.entered or not training.isdisjoint(line.enclosing)
        )
        if key in named and (
            (shrinks and may_repeat)
            or (
                is_reset
                and (line.calls_to("deque") or line in repeated or not training.isdisjoint(line.enclosing))
            )
        ):
            return True
    return False

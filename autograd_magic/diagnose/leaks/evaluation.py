"""Tell evaluation with gradients on from a forward pass, whose graph grows as a matter of course."""

from __future__ import annotations

import ast

from autograd_magic.diagnose.leaks.leak import Leak
from autograd_magic.program import syntax
from autograd_magic.program.source import Statement

_LEAST_PASSES_OUTLASTED = 2
_MOST_IN_A_BATCH = 64  # such as the samples for a grid of pictures
# They gather what they are given, and compute nothing from it.
_GATHERING = frozenset({"cat", "concat", "concatenate", "stack", "vstack", "hstack", "len", "get"})


def is_evaluation(leak: Leak) -> bool:
    """Is this holder, which grew in a loop with no backward pass, filled by evaluation?"""
    if _is_let_go_for_update(leak):
        return False
    is_log = _only_collects(leak) and not _is_one_sequence(leak) and not _is_one_batch(leak)
    return is_log or _outlasts_training(leak) or is_chained_for_score(leak)


def _is_one_sequence(leak: Leak) -> bool:
    """Does it gather the steps of a recurrence, and not a score? They share one graph, as in training."""
    is_sum = not leak.is_collection and not leak.bindings[-1].shape
    return leak.tally.is_recurrent and not is_sum


def _is_one_batch(leak: Leak) -> bool:
    """Does a function gather a few results in a variable of its own, by a count that its text fixes?"""
    loops = [outer.header for outer in leak.store.enclosing if outer.is_loop]
    match loops[:1]:
        case [ast.Call(ast.Name(id="range"), [ast.Constant(value=int(count))])] if count <= _MOST_IN_A_BATCH:
            outlasts = any(
                leak.pattern in scan.tallies for scan in leak.trace.scans if scan.occasion == "end"
            )
            return leak.name.scope is not None and bool(leak.bindings[-1].shape) and not outlasts
    return False


def _is_let_go_for_update(leak: Leak) -> bool:
    """Is it a stage of each iteration, such as a rollout, whose graphs are gone by that iteration's pass?"""
    last, passes = leak.scans[-1], leak.trace.passes
    at = passes[last.passes] if last.passes < len(passes) else None
    if at is None or at.scan is None or leak.pattern in at.scan.tallies:
        return False
    scope = leak.bindings[0].scope
    shares_a_loop = any(turn in last.moment.turns for turn in at.moment.turns)
    return (
        shares_a_loop and at.moment.same_iteration(last.moment) and (scope is None or scope in at.scan.locals)
    )


def _only_collects(leak: Leak) -> bool:
    """Is it a log, and no state that feeds the next step?"""
    store, key = leak.store, leak.name.key
    loops = [outer for outer in store.enclosing if outer.is_loop]
    readers = [
        s for s in (loops[0].inner if loops else []) if key in s.read_keys and key not in s.stored_keys
    ]
    return not is_fed_back(store, key) and all(reader.calls_to("print", "item", "len") for reader in readers)


def is_fed_back(store: Statement, key: str) -> bool:
    """Does the line compute with the holder's last value, beyond adding to it?"""
    gathering = _GATHERING | syntax.ADDING_METHODS
    operands: list[ast.AST] = [call for call in store.calls if syntax.called_name(call) not in gathering]
    operands += [
        node for node in (store.node, *store.expressions) if isinstance(getattr(node, "op", 0), ast.MatMult)
    ]
    own = [syntax.keys_of(target) for target in store.stores if syntax.key_of(target) == key]
    return any(syntax.keys_of(reference) in own for part in operands for reference in syntax.references(part))


def adds_to_itself(store: Statement, key: str) -> bool:
    """Does the line add to the holder's last value, as a sum does, and not feed that to a model?"""
    return key in store.read_keys and not is_fed_back(store, key)


def _outlasts_training(leak: Leak) -> bool:
    """Is a state that the loop chained still there, unspent, after later updates of that run?"""
    last = leak.scans[-1]
    later = (s for s in leak.trace.scans if s.occasion == "pass" and s.moment.run == last.moment.run)
    return any(
        scan.passes >= last.passes + _LEAST_PASSES_OUTLASTED
        and scan.updates > last.updates
        and (tally := scan.tallies.get(leak.pattern))
        and not tally.spent
        and tally.streak == leak.tally.streak
        for scan in later
    )


def is_chained_for_score(leak: Leak) -> bool:
    """Does the loop add up a number from each step? Then it is done with graphs that its state keeps."""
    turns = leak.scans[-1].moment.turns
    loop = turns[-1].loop if turns else None
    sums = (
        line
        for line in (loop.inner if loop else [])
        if isinstance(line.node, ast.AugAssign) and line.calls_to("item") and line in leak.trace.executed
    )
    keys = {key for line in sums for key in line.stored_keys}
    starts = (line for key in keys for line in leak.trace.program.storing(key))
    values = (value for line in starts for value in line.values_for(keys))
    has_score = any(isinstance(value, ast.Constant) and value.value == 0 for value in values)
    # A loop that is ever followed by a pass through its graph is the forward pass of training.
    trains = any(
        turn.loop is loop
        for at in leak.trace.passes
        for operation in at.operations or ()
        for turn in (operation.made.turns if operation.made else ())
    )
    return has_score and not trains

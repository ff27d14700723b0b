"""Find the holders in which graphs pile up, and the lines that store them."""

from __future__ import annotations

from autograd_magic.diagnose.leaks import growth, outlets
from autograd_magic.diagnose.leaks.leak import Leak, holders
from autograd_magic.diagnose.leaks.receivers import goes_backward
from autograd_magic.trace.records import Trace


def find(trace: Trace) -> list[list[Leak]]:
    """The leaks, in groups that one edit may cure: stored in one block, or holding the same tensors."""
    failed = (
        [trace.failure.statement] if trace.shortcuts and trace.failure and trace.failure.statement else []
    )
    if any(map(goes_backward, (*trace.unrun, *failed))) or not (trace.passes or _only_evaluates(trace)):
        return []  # a backward pass that did not run, or a later cell's, may be what consumes them
    piling = [leak for holder in holders(trace) if (leak := growth.piling_up(holder))]
    leaks = {leak.pattern: leak for leak in piling if not outlets.has_outlet(leak)}
    # A name that is merely given a piece of a growing chain grows with it, and shares its outlet.
    excused = {leak.store for leak in piling if leak.pattern not in leaks and not leak.is_collection}
    aliases = {pattern for pattern, leak in leaks.items() if _is_alias(leak)}
    leaks = {pattern: leak for pattern, leak in leaks.items() if pattern not in aliases} or {
        pattern: leak for pattern, leak in leaks.items() if leak.born and excused.isdisjoint(leak.born.calls)
    }
    groups: list[list[Leak]] = []
    for leak in leaks.values():
        # A list of leaking sums is the same fault as the sum.
        if all(leaks[other].store in leak.store.block for other in leak.tally.includes & leaks.keys()):
            if group := next((group for group in groups if _go_together(group[0], leak)), None):
                group.append(leak)
            else:
                groups.append([leak])
    return groups


def _only_evaluates(trace: Trace) -> bool:
    """Does a cell with no pass put a model in eval mode, after an earlier cell that trains?"""
    program = trace.program
    earlier = (line for line in program.mentioning("backward") if line.source is not program.cell)
    switches = (call for line in trace.executed for call in line.calls_to("eval") if not call.args)
    return any(switches) and any(map(goes_backward, earlier))


def _is_alias(leak: Leak) -> bool:
    return not leak.is_collection and leak.born is not None and leak.store not in leak.born.calls


def _go_together(one: Leak, other: Leak) -> bool:
    nodes = {binding.node for binding in one.bindings}
    return one.store in other.store.block or any(binding.node in nodes for binding in other.bindings)

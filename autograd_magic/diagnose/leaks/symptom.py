"""Trace "Can't call numpy() on Tensor that requires grad" back to the lines that stored the graphs."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Iterable, Set

from autograd_magic.diagnose.leaks.evaluation import adds_to_itself, is_fed_back
from autograd_magic.diagnose.leaks.leak import Leak, holders
from autograd_magic.diagnose.leaks.receivers import goes_backward, receivers
from autograd_magic.program import syntax
from autograd_magic.program.source import Statement
from autograd_magic.trace.records import Trace

_ARRAY_MODULES = frozenset({"np", "numpy", "plt", "pd"})


def behind_refusal(trace: Trace, failed: Statement) -> list[Leak]:
    """The sums and collections that the failing line reads; then those that would stop a later line.

    Empty if the line converts a result that nothing collected: then it is itself at fault.
    """
    found = [holder for holder in holders(trace) if _collects(holder)]
    reach = {holder.pattern: receivers([holder.name], trace.program) for holder in found}
    found = [holder for holder in found if not _is_in_forward_pass(holder, reach[holder.pattern])]

    def feeds(one: Leak, other: Leak) -> bool:
        return other.store in reach[one.pattern] and other.name != one.name

    sources = [one for one in found if not any(feeds(o, one) and not feeds(one, o) for o in found)]
    read = [holder for holder in sources if _is_converted(failed, reach[holder.pattern].get(failed, set()))]
    later = [
        holder
        for holder in sources
        if holder not in read and any(map(conversions, reach[holder.pattern].keys() - trace.executed))
    ]
    return read + later if read else []


def _is_in_forward_pass(holder: Leak, readers: Iterable[Statement]) -> bool:
    """Does it gather the parts of one result, such as the terms of a loss? Those need their graphs."""
    if holder.tally.spent and any(map(goes_backward, readers)):
        return True
    if holder.is_collection:  # a function's own list, which it has turned into its result
        return not holder.tally.spent and not holder.bindings_in(holder.trace.scans[-1])
    walked = (operation for at in holder.trace.passes for operation in at.operations or ())
    return any(operation.made and operation.made.calls[-1:] == (holder.store,) for operation in walked)


def conversions(line: Statement) -> list[ast.Call]:
    """Its calls that hand something to NumPy, as far as their names tell."""
    calls = (call for call in line.calls if _ARRAY_MODULES.intersection(syntax.keys_of(call.func)[:1]))
    return [*line.calls_to("numpy", "plot"), *calls]


def _is_converted(failed: Statement, references: Set[ast.expr]) -> bool:
    """Does the line convert one of these? With no known conversion, any part of it may have."""
    parts: list[ast.AST] = [*conversions(failed)] or [failed.node]
    return any(node in references for part in parts for node in ast.walk(part))


def _collects(holder: Leak) -> bool:
    """Is it a sum or a collection that is added to?"""
    store = holder.found_store
    if not store or is_fed_back(store, holder.name.key):
        return False
    if holder.is_collection:
        parts = (part for target in store.targets for part in ast.walk(target))
        is_written = store.writes_in_place or any(isinstance(part, ast.Subscript) for part in parts)
        return bool(store.calls_to(*syntax.ADDING_METHODS) or is_written or holder.comprehensions)
    if not (store.writes_in_place or adds_to_itself(store, holder.name.key)):
        return False
    # A local and a global of one name hold two graphs between them, and are no sum.
    is_one_variable = (
        len({binding.scope for scan in holder.scans for binding in holder.bindings_in(scan)}) == 1
    )
    return is_one_variable and any(
        a.streak == b.streak and a.nodes < b.nodes for a, b in itertools.pairwise(holder.tallies)
    )

"""Store a value with no graph in the first place.

The storing statement may belong to an earlier cell, which is never run again. Edits there must be
right by construction: `.detach()` goes only on what a scan has shown to be a tensor.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from autograd_magic.diagnose import origins
from autograd_magic.diagnose.cause import Cause
from autograd_magic.diagnose.frontier import leaves_beneath
from autograd_magic.program import syntax
from autograd_magic.program.source import Statement
from autograd_magic.repair.edit.changes import Change, Insert, Wrap, call_on
from autograd_magic.repair.remedies import carriers
from autograd_magic.repair.remedies.assignables import assignables_of, healing
from autograd_magic.repair.remedies.candidate import Candidate, constant, subject, truncated
from autograd_magic.repair.remedies.detach import assignments
from autograd_magic.trace.records import Binding, Scan, Trace

CONSTANT = "it is meant as a fixed target or constant"


def as_constant(cause: Cause, trace: Trace, intent: str = CONSTANT) -> Iterator[Candidate]:
    """Detach it where it is stored: for every reader, or for those that ran into its graph."""
    effect = f"Backward will treat {subject(cause)} as constant."
    preparations = healing(cause, trace)
    at_start = tuple(
        change for store in _first_derivations(cause, trace) for change in detach_stored(store, cause, trace)
    )
    for changes in (own + at_start for own in edits(cause, trace)):
        for meaning in (constant(cause), constant(cause, list(cause.uses))):
            yield Candidate(
                f"detaching {subject(cause)}", "detach", changes, effect, meaning, preparations, intent=intent
            )


def _first_derivations(cause: Cause, trace: Trace) -> list[Statement]:
    """A constructor's lines that derive its first value from the same leaves. Only a new kernel runs them."""
    sources = {leaf.name.rpartition(".")[2] for leaf in leaves_beneath(cause.operations) if leaf.name}
    stores = (store for binding in cause.bindings[:1] for store in origins.all_stores(binding, trace))
    return [
        store
        for store in stores
        if store not in (*cause.stores, *trace.executed)
        and store.function
        and store.function.name == "__init__"
        if sources & store.read_keys
        and not isinstance(store.value, syntax.REFERENCES)
        and not store.calls_to("detach", "item")
    ]


def for_later_iterations(cause: Cause, trace: Trace, intent: str = "") -> Iterator[Candidate]:
    """What this iteration computes keeps its graph, and only what is put aside loses it."""
    title, effect = (
        f"detaching what goes into {subject(cause)}",
        f"No gradient will flow back through {subject(cause)}.",
    )
    for changes in edits(cause, trace):
        yield Candidate(
            title, "detach", changes, effect, truncated(cause), healing(cause, trace), intent=intent
        )


def edits(cause: Cause, trace: Trace) -> Iterator[tuple[Change, ...]]:
    """The ways to detach what is stored: in the stores, at their callers, or just after them."""
    flow = trace.flow
    found = carriers.into_holder(cause, cause.stores, flow) if trace.executed.issuperset(cause.stores) else []
    on_flow = [found, *carriers.from_callers(found, flow), carriers.into_lists(cause.stores, flow)]
    if changes := next(filter(None, (carriers.calling("detach", each, flow) for each in on_flow)), ()):
        yield changes
    by_scan = [detach_stored(store, cause, trace) for store in cause.stores]
    if all(by_scan):
        yield tuple(change for own in by_scan for change in own)


def detach_stored(store: Statement, cause: Cause, trace: Trace) -> list[Change]:
    """Detach within the statement if its tensors can be pointed at; else just after it."""
    own = [binding for binding in cause.bindings if store.stored_keys.intersection(binding.keys)]
    is_written_into = isinstance(store.node, ast.Expr) and store.payload is store.value
    if store.payload is not None and len(store.targets) <= 1 and not is_written_into:
        attached = _attached_names(cause)
        found = [_tensors_in(store.payload, _route(store, binding), attached) for binding in own]
        if not own and trace.flow.is_tensor(store.payload):
            found = [[store.payload]]
        if found and all(found):
            return [
                call_on(store, part, "detach") for part in dict.fromkeys(p for parts in found for p in parts)
            ]
    assignables = [assignable for assignable in assignables_of(cause) if assignable.key in store.stored_keys]
    if (
        assignables
        and (code := assignments(assignables, [assignable.spelled_by(store) for assignable in assignables]))
        and store.targets
    ):
        return [Insert(store, code, after=True)]
    return under_no_grad(store, cause, trace)


def _attached_names(cause: Cause) -> set[str]:
    return {binding.keys[-1] for scan in cause.scans for binding in scan.bindings if binding.node is not None}


def _route(store: Statement, binding: Binding) -> list[str]:
    """The hops from the value that is stored to the tensor inside it."""
    depth = max(depth for depth, hop in enumerate(binding.path) if hop.key in store.stored_keys)
    hops = [hop.text for hop in binding.path[depth + 1 :] if hop.kind != "cache"]
    target: ast.expr | None = store.stores[0] if store.stores else None
    while isinstance(target, ast.Subscript) and syntax.without_indices(target) is not target:
        hops, target = hops[1:], target.value
    return hops[1:] if store.calls_to("append", "appendleft", "insert", "add", "put") else hops


def _tensors_in(value: ast.expr, route: list[str], attached: set[str]) -> list[ast.expr]:
    """The expressions at the end of the route. Empty if the statement does not spell it out."""
    match value, route:
        case ast.IfExp(body=one, orelse=other), _:
            sides = (side for side in (one, other) if syntax.key_of(side) in (None, *attached))
            return [part for side in sides for part in _tensors_in(side, route, attached)]
        case ast.Constant(), _:
            return []
        case _, []:
            return [value]
        case ast.ListComp(elt=item) | ast.DictComp(value=item), [_, *rest]:
            return _tensors_in(item, rest, attached)
        case ast.List(elts=items) | ast.Tuple(elts=items), [hop, *rest]:
            by_hop = {f"[{position}]": item for position, item in enumerate(items)}
        case ast.Dict(keys=keys, values=items), [hop, *rest]:
            by_hop = {f"[{ast.unparse(key)}]": item for key, item in zip(keys, items, strict=True) if key}
        case _:
            return []
    is_plain = hop in by_hop and not any(isinstance(item, ast.Starred) for item in by_hop.values())
    return _tensors_in(by_hop[hop], rest, attached) if is_plain else []


def under_no_grad(statement: Statement, cause: Cause, trace: Trace) -> list[Change]:
    """Wrap it in `no_grad`. One that no trial runs must compute its tensors from none with a graph."""
    sources = [statement.source] if statement.source.module else trace.program.sources
    if not any(re.search(r"import torch\b(?! as|[.\w]* as)", source.text) for source in sources):
        return []
    if statement not in trace.executed:
        function = statement.function
        local = function.assigned_names.union(function.parameters[1:]) if function else set()
        unknown = local | _attached_names(cause)
        holders = {binding.keys[0] for binding in trace.start.bindings if binding.node is not None} - {"self"}
        unknown |= holders & _names_read_whole(statement, trace.start)
        if not statement.calls or unknown & statement.read_keys - statement.stored_keys:
            return []
    return [Wrap(statement, "with torch.no_grad()")]


def _names_read_whole(statement: Statement, scan: Scan) -> set[str]:
    """The names that it reads; not `state` in `state.y = f(state.x)`, if that `x` has no graph."""
    plain = {name for name, binding in scan.by_name.items() if binding.node is None}
    parts = (node for node in statement.expressions if isinstance(node, ast.Attribute))
    owners = {part.value for part in parts if part in statement.targets or ast.unparse(part) in plain}
    named = (node for node in statement.expressions if node not in owners)
    return {key for node in named if (key := syntax.key_of(node))}

"""Name the variable through which a failed pass ran into a graph that an earlier pass had used.

Either it holds that graph still, or it has been assigned again since. Then it holds what the same
operation made one iteration later.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

from autograd_magic.diagnose import naming, reach
from autograd_magic.live.bindings import MOST_NAMES, LiveBinding
from autograd_magic.live.kernel_state import KernelState
from autograd_magic.live.passes import LoggedPass, PassLog
from autograd_magic.program.source import Statement
from autograd_magic.torch_api import graph
from autograd_magic.torch_api.graph import Node
from autograd_magic.trace import paths
from autograd_magic.trace.scanner import reachable
from autograd_magic.trace.walk import Walk

Edge = tuple[Node, int]  # a node, and which of its outputs
_MOST_EDGES = 200


@dataclass(frozen=True)
class Suspect:
    """A binding that may be the failed pass's entry into the old graph."""

    binding: LiveBinding
    store: Statement | None
    birth: int  # of the old node
    replaced: bool  # the variable holds a newer tensor by now


@dataclass(frozen=True)
class OldGraph:
    """A graph that a failed pass ran into, and the pass that had used it."""

    earlier: LoggedPass | None  # None if it ran before watching began
    within_iteration: bool
    suspects: tuple[Suspect, ...]
    depth: int | None = None  # how many of the earlier pass's nodes are newer than the nearest way in


def find_old_graph(
    kernel: KernelState,
    found: Walk,
    broken: Collection[Node],
    log: PassLog,
    watched_since: int,
    *,
    freed: bool,
) -> OldGraph | None:
    """The old graph that the `broken` nodes belong to. None if they are the failed pass's own.

    A node is broken if its saved tensors are gone (`freed`) or changed.
    """
    at = log.recent[-1]
    births = set(map(graph.birth, broken))
    earlier = _earlier_pass(log, births, freed=freed)
    if earlier is None and min(births, default=watched_since) >= watched_since:
        return None
    within = earlier is not None and _same_iteration(earlier, at)
    if within and not freed:
        return None

    used = earlier.births if earlier else None
    clock = earlier.clock if earlier else watched_since
    culprits = {n for n in broken if (graph.birth(n) in used if used else graph.birth(n) < clock)}
    consumers = reach.consumers_of(found.nodes, lambda node: (child for child, _ in graph.edges(node)))
    leading = reach.above(culprits, consumers)
    left_over = _left_by_last_iteration(kernel, leading)
    boundaries: list[Callable[[Node], bool]] = [lambda node: graph.birth(node) < clock or node in left_over]
    if used:
        is_all_old = within or any(map(boundaries[0], found.roots))
        boundaries.insert(0 if is_all_old else 1, lambda node: graph.birth(node) in used)

    period = at.clock - earlier.clock if earlier and not within else None
    for is_old in boundaries:
        edges = _frontier(found, is_old, leading)[:_MOST_EDGES]
        suspects = [
            s for edge in edges if (s := _still_held(kernel, edge) or _replaced(kernel, edge, period))
        ]
        if suspects:
            return OldGraph(earlier, within, tuple(suspects))
    ways_in = _frontier(found, lambda node: graph.birth(node) in used, leading) if used else []
    depth = sum(birth > graph.birth(ways_in[-1][0]) for birth in used) if used and ways_in else None
    return OldGraph(earlier, within, (), depth)


def _earlier_pass(log: PassLog, births: set[int], *, freed: bool) -> LoggedPass | None:
    """The latest pass before the failed one that went through a node of these births."""
    *recent, at = log.recent
    passes = [p for p in dict.fromkeys([*log.walked, *recent]) if p != at and not (freed and p.retains)]
    latest_first = sorted(passes, key=lambda logged: logged.clock)[::-1]
    oldest = min(births, default=at.clock)
    for logged in latest_first:
        if logged.births is None:
            # Not walked, but the same line goes through the same kind of graph. A cell that
            # is run again may get a new file name, so there the line cannot be compared.
            if (logged.site == at.site or logged.run != at.run) and oldest < logged.clock:
                return logged
        elif not births.isdisjoint(logged.births):
            return logged
    return None


def _same_iteration(earlier: LoggedPass, at: LoggedPass) -> bool:
    return earlier.run == at.run and earlier.site != at.site and earlier.iteration >= at.iteration


def _frontier(found: Walk, is_old: Callable[[Node], bool], leading: set[Node]) -> list[Edge]:
    """Where new nodes lead to old ones, oldest first."""
    executing = set(found.nodes)

    def inputs(edge: Edge) -> list[Edge]:
        return [child for child in graph.edges(edge[0]) if child[0] in executing]

    roots = [(root, 0) for root in found.roots if root in executing]
    old = reach.frontier(roots, inputs, lambda edge: is_old(edge[0]))
    return sorted(
        (edge for edge in old if edge[0] in leading), key=lambda edge: (graph.birth(edge[0]), edge[1])
    )


def _left_by_last_iteration(kernel: KernelState, nodes: set[Node]) -> set[Node]:
    """The nodes of tensors stored below the failing line: newer than the earlier pass, yet old."""

    def is_further_down(store: Statement | None) -> bool:
        return store is not None and any(_comes_after(store, call) for call in kernel.calls)

    by_pattern = {b.pattern: b for b in kernel.bindings if b.node in nodes}
    late = {pattern for pattern, binding in by_pattern.items() if is_further_down(kernel.stores.of(binding))}
    return {binding.node for binding in kernel.bindings if binding.node in nodes and binding.pattern in late}


def _comes_after(store: Statement, call: Statement) -> bool:
    """Is the store, or every call of its function, below `call` in the loops or function around it?"""
    loops = [outer for outer in call.enclosing if outer.is_loop]
    around = loops[-1] if loops else call.function
    lines = around.inner if around else []
    if store not in lines and store.function:
        callers = [line for line in lines if line.calls_to(store.function.name)]
        return bool(callers) and callers[0].index > call.index
    return store in lines and store.index > call.index


def _still_held(kernel: KernelState, edge: Edge) -> Suspect | None:
    """The best name of the tensor at this edge, if a variable still holds it."""
    node, output = edge
    bindings = [b for b in kernel.bindings if b.node is node and b.tensor.output_nr == output]
    suspects = [
        Suspect(binding, kernel.stores.of(binding), binding.birth, False) for binding in bindings[:MOST_NAMES]
    ]
    return max(suspects, key=lambda suspect: _merit(kernel, suspect), default=None)


def _replaced(kernel: KernelState, edge: Edge, period: int | None) -> Suspect | None:
    """The variable that held it, known by holding its like, made `period` births later."""
    node, output = edge
    due = graph.birth(node) + (period or 0)
    alike = (b for b in kernel.bindings if type(b.node) is type(node) and b.tensor.output_nr == output)
    newer = sorted((b for b in alike if b.birth > graph.birth(node)), key=lambda b: abs(b.birth - due))
    suspects = list(_carried(kernel, newer[:MOST_NAMES], node, due))
    if not suspects:
        return None
    nearest = [suspect for suspect in suspects if suspect.binding.node is suspects[0].binding.node]
    # With two candidates and no exact match, either name might be the wrong one.
    is_sure = nearest[0].binding.birth == due or len({_variable(s.binding) for s in suspects}) == 1
    return max(nearest, key=lambda suspect: _merit(kernel, suspect)) if is_sure else None


def _carried(kernel: KernelState, bindings: list[LiveBinding], old: Node, due: int) -> Iterator[Suspect]:
    """Those of the bindings whose last value may have been the `old` node's tensor."""
    for binding in bindings:
        store = kernel.stores.of(binding)
        if store and not _is_read_before(binding, store):
            continue
        builds_on_old = (node is old for node in reachable([binding.node], graph.birth(old)))
        is_due = binding.birth == due
        # With no line to speak for it, it takes both signs.
        if (is_due or any(builds_on_old)) if store else (is_due and any(builds_on_old)):
            yield Suspect(binding, store, graph.birth(old), True)


def _is_read_before(binding: LiveBinding, store: Statement) -> bool:
    """Can the code read the variable's last value before it stores the next?"""
    if len(paths.variable_of(binding.path)) > 1:
        return True
    name = binding.keys[0]
    scope = store.function.inner if store.function else store.source.statements
    return any(name in other.read_keys for other in scope if other.index <= store.index)


def _variable(binding: LiveBinding) -> str:
    return paths.text_of(paths.variable_of(binding.path))


def _merit(kernel: KernelState, suspect: Suspect) -> tuple[bool, ...]:
    """How good a name it is; more is better. With no trace, any line that may run counts as a reader."""
    binding, store = suspect.binding, suspect.store
    others = [other.record for other in kernel.bindings if other.tensor is binding.tensor]
    feeds_itself = store is not None and binding.keys[-1] in store.read_keys
    is_carried = store is not None and _is_read_before(binding, store)
    return (
        *naming.merit(binding.record, others, kernel.read_keys, kernel.stores.trace),
        is_carried,
        *naming.lifetime(binding.record),
        feeds_itself,
    )

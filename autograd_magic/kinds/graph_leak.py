"""graph-leak: a sum, list or log keeps graphs alive.

Nothing fails, but memory grows for as long as the loop runs. Merely holding a graph is no
fault; holding more and more that no backward pass will consume is.

    total += loss
"""

from __future__ import annotations

import ast
import itertools
from collections.abc import Collection, Iterator, Set
from dataclasses import dataclass

from autograd_magic.diagnose import origins, wording
from autograd_magic.diagnose.cause import Cause
from autograd_magic.diagnose.graph import GraphBuilder
from autograd_magic.diagnose.sketch import LAST, Box
from autograd_magic.kinds.kind import Candidates, KindOfFault
from autograd_magic.program import syntax
from autograd_magic.program.source import Statement
from autograd_magic.repair.remedies import detach, release
from autograd_magic.report import Annotation, Finding, Span
from autograd_magic.trace.records import Held, Holding, Moment, Scan, Trace
from autograd_magic.trace.unrun import unreached

_LEAST_SIZES = 3  # that a holder must go through to count as growing
_LEAST_PASSES_OUTLASTED = 2  # by a graph that none of them needs, to count as left behind
_HEAP_POPS = ("heappop", "heappushpop", "heapreplace")
_LEAST_IDLE_GRAPHS = 8  # in a collection left by an earlier cell


@dataclass(frozen=True)
class _Leak:
    pattern: str
    scans: tuple[Scan, ...]  # from small to large

    @property
    def held(self) -> list[Held]:
        return [
            held for held in self.scans[-1].held if held.pattern == self.pattern and held.node is not None
        ]

    @property
    def holding(self) -> Holding:
        return self.scans[-1].holdings[self.pattern]


def find(trace: Trace) -> list[Cause]:
    if not trace.passes or any(statement.calls_to("backward", "grad") for statement in trace.unrun):
        return []  # a backward pass that did not run may be what consumes them
    patterns = dict.fromkeys(pattern for scan in trace.scans for pattern in scan.holdings)
    rules = (_growing, _idle, _staying)
    leaks = [leak for p in patterns if (leak := next(filter(None, (rule(trace, p) for rule in rules)), None))]
    if not leaks:
        return []
    reachable = trace.program.reachable_functions(trace.entered)
    leaks = [leak for leak in leaks if not _is_bounded(leak, trace, reachable) and not _is_trivial(leak)]
    stores = {leak.pattern: store for leak in leaks if (store := _store_of(leak, trace, reachable))}
    groups: dict[Statement, list[_Leak]] = {}
    for leak in (leak for leak in leaks if leak.pattern in stores):
        store = stores[leak.pattern]
        # A list of leaking sums is the same fault as the sum.
        if not any(stores[other] not in store.block for other in leak.holding.includes & stores.keys()):
            groups.setdefault(next((other for other in groups if other in store.block), store), []).append(
                leak
            )
    return [_describe(trace, [stores[leak.pattern] for leak in group], group) for group in groups.values()]


def _store_of(leak: _Leak, trace: Trace, reachable: Collection[Statement]) -> Statement | None:
    held = leak.held[-1]
    store = origins.find_store(held, trace.births.get(held.node or -1), trace, reachable)
    if store is None or leak.scans[-1].occasion != "loop":
        return store
    return store if _only_collects(store, leak) or _outlasts_training(leak, trace) else None


def _outlasts_training(leak: _Leak, trace: Trace) -> bool:
    """Is a state that a validation loop chained still there, unspent, after later updates of that run?"""
    last = leak.scans[-1]
    later = (scan for scan in trace.scans if scan.occasion == "pass" and scan.moment.run == last.moment.run)
    return any(
        scan.passes >= last.passes + _LEAST_PASSES_OUTLASTED
        and scan.updates > last.updates
        and (holding := scan.holdings.get(leak.pattern))
        and not holding.spent
        and holding.lineage == leak.holding.lineage
        for scan in later
    )


def _lineages(trace: Trace, pattern: str) -> Iterator[list[Scan]]:
    """The stretches over which this holder let nothing go."""
    by_lineage: dict[int, list[Scan]] = {}
    for scan in trace.scans:
        if holding := scan.holdings.get(pattern):
            by_lineage.setdefault(holding.lineage, []).append(scan)
    yield from by_lineage.values()


def _growing(trace: Trace, pattern: str) -> _Leak | None:
    found = None
    for scans in _lineages(trace, pattern):
        if _is_consumed(trace, pattern, scans):
            return None
        found = found or _over_updates(trace, pattern, scans) or _within_loop(trace, pattern, scans)
    return found


def _is_consumed(trace: Trace, pattern: str, scans: list[Scan]) -> bool:
    """Did it keep a graph through one pass for the sake of a later one?"""
    for scan in scans:
        if scan.occasion != "loop" and not scan.holdings[pattern].spent:
            own = trace.passes[scan.passes] if scan.occasion == "pass" else None
            newest = scan.holdings[pattern].newest
            reaching = (p for p in trace.passes[scan.passes :] if p.oldest <= newest and p is not own)
            if any(own is None or not p.same_iteration(own) for p in reaching):
                return True
    return False


def _sizes_grow(pattern: str, scans: list[Scan]) -> bool:
    return len({scan.holdings[pattern].nodes for scan in scans}) >= _LEAST_SIZES


def _over_updates(trace: Trace, pattern: str, scans: list[Scan]) -> _Leak | None:
    """One reading for each update at one line, so that the parts of one update do not count as growth."""
    trains = any(scan.updates for scan in trace.scans)
    at_passes = [scan for scan in scans if scan.occasion == "pass"]
    for calls in dict.fromkeys(scan.moment.calls for scan in at_passes) or [()]:
        readings = {
            scan.updates if trains else scan.passes: scan
            for scan in scans
            if scan.occasion in ("start", "end") or (scan.occasion == "pass" and scan.moment.calls == calls)
        }
        if _sizes_grow(pattern, list(readings.values())):
            return _Leak(pattern, tuple(readings.values()))
    return None


def _within_loop(trace: Trace, pattern: str, scans: list[Scan]) -> _Leak | None:
    """A loop that runs a model with no backward pass to follow, as in validation without `no_grad`."""
    scans = [scan for scan in scans if scan.occasion == "loop" and scan.holdings[pattern].has_layers]
    scans = [scan for scan in scans if scan.passes == scans[-1].passes]
    if not _sizes_grow(pattern, scans) or _is_let_go_for_update(trace, pattern, scans[-1]):
        return None
    newest = scans[-1].holdings[pattern].newest
    return (
        None
        if any(p.oldest <= newest for p in trace.passes[scans[-1].passes :])
        else _Leak(pattern, tuple(scans))
    )


def _is_let_go_for_update(trace: Trace, pattern: str, last: Scan) -> bool:
    """Is it a stage of each iteration, such as a rollout, whose graphs are gone by that iteration's pass?"""
    at = trace.passes[last.passes] if last.passes < len(trace.passes) else None
    if at is None or at.scan is None or pattern in at.scan.holdings:
        return False
    scope = next(held.scope for held in last.held if held.pattern == pattern)
    shares_a_loop = any(turn in last.moment.turns for turn in at.moment.turns)
    return (
        shares_a_loop and at.moment.same_iteration(last.moment) and (scope is None or scope in at.scan.locals)
    )


def _only_collects(store: Statement, leak: _Leak) -> bool:
    """A state that feeds the next step is a forward pass, not a log."""
    loops = [outer for outer in store.enclosing if outer.is_loop]
    key = leak.held[-1].keys[-1]
    readers = [
        s for s in (loops[0].inner if loops else []) if key in s.read_keys and key not in s.stored_keys
    ]
    passed_on = any(key in syntax.keys_of(argument) for call in store.calls for argument in call.args)
    return not passed_on and all(reader.calls_to("print", "item", "len") for reader in readers)


def _idle(trace: Trace, pattern: str) -> _Leak | None:
    """Many whole graphs from an earlier cell, of which this one reads just the values."""
    holding = trace.start.holdings.get(pattern)
    if holding is None or holding.spent or not holding.has_layers:
        return None
    leak = _Leak(pattern, (trace.start,))
    is_read = any(leak.held[0].keys[0] in statement.read_keys for statement in trace.executed)
    is_kept = pattern in trace.scans[-1].holdings and trace.scans[-1].occasion == "end"
    if len({held.node for held in leak.held}) < _LEAST_IDLE_GRAPHS or not is_read or not is_kept:
        return None
    return None if any(p.oldest <= holding.newest for p in trace.passes) else leak


def _staying(trace: Trace, pattern: str) -> _Leak | None:
    """Whole graphs in a list that a shortened loop would go on adding to, too seldom to be seen growing."""
    first_run = [scan for scan in trace.scans if scan.moment.run == 1 and scan.occasion == "pass"]
    scans = [scan for scan in first_run if pattern in scan.holdings]
    if not trace.cuts or not scans or not pattern.endswith("[*]") or scans[-1] is not first_run[-1]:
        return None
    leak = _Leak(pattern, tuple(scans))
    born = trace.births.get(leak.holding.newest)
    is_left_behind = (
        leak.holding.has_layers
        and not any(scan.holdings[pattern].spent for scan in trace.scans if pattern in scan.holdings)
        and len({scan.holdings[pattern].lineage for scan in scans}) == 1
        and len({scan.updates for scan in scans}) >= _LEAST_PASSES_OUTLASTED
        and not _is_consumed(trace, pattern, scans)
    )
    if not is_left_behind or not born or not born.turns:
        return None
    key, loop = leak.held[-1].keys[-1], born.turns[0].loop
    cut = [cut for cut in trace.cuts if cut.statement is loop]
    lines = [*loop.inner, *(line for function in cut[0].functions for line in function.inner)] if cut else []
    mentions = [line for line in lines if key in line.read_keys | line.stored_keys]
    # Any other line that knows the list may empty it, or hand it to a backward pass.
    return leak if mentions and all(line.calls_to("append") and _recurs(line) for line in mentions) else None


def _recurs(line: Statement) -> bool:
    """Does it run at a fixed period, as under `if step % 100 == 0`?"""
    tests = [outer.node.test for outer in line.enclosing if isinstance(outer.node, ast.If)]
    return bool(tests) and all(
        isinstance(test, ast.Compare) and isinstance(getattr(test.left, "op", None), ast.Mod)
        for test in tests
    )


def _is_trivial(leak: _Leak) -> bool:
    """Copies of leaves have next to no history, and a list of models is bigger than their last results."""
    path = leak.held[-1].path
    collects_models = any(
        step.is_network and parent.form != "object" for parent, step in itertools.pairwise(path)
    )
    return leak.holding.nodes <= len(leak.held) or (
        collects_models and len(leak.held) > 1 and leak.pattern.count("[*]") == 1
    )


def _is_bounded(leak: _Leak, trace: Trace, reachable: Collection[Statement]) -> bool:
    """Is it trimmed, or may it be emptied or consumed by a line that a shortened loop never reached?"""
    held = leak.held[-1]
    if any(step.bounded for step in held.path):
        return True
    key = held.keys[-1]
    if not leak.holding.spent and any(key in line.read_keys - line.stored_keys for line in trace.unrun):
        return True
    for statement in trace.program.mentioning(key):
        if (
            key in statement.read_keys
            or key in statement.stored_keys
            or isinstance(statement.node, ast.Delete)
        ):
            if _trims(statement, key) and origins.can_run(statement, trace, reachable):
                return True
            empties = (key in statement.stored_keys and origins.is_cut(statement)) or statement.calls_to(
                "clear"
            )
            if empties and statement in unreached(trace):
                return True
    return False


def _trims(statement: Statement, key: str) -> bool:
    if isinstance(statement.node, ast.Delete):
        return any(syntax.key_of(t) == key and isinstance(t, ast.Subscript) for t in statement.node.targets)
    if any(syntax.key_of(call.args[0]) == key for call in statement.calls_to(*_HEAP_POPS) if call.args):
        return True
    indices = (t.slice for t in statement.targets if isinstance(t, ast.Subscript) and syntax.key_of(t) == key)
    if any(isinstance(index, ast.BinOp) and isinstance(index.op, ast.Mod) for index in indices):
        return True  # a ring
    pops = statement.calls_to("pop", "popleft", "popitem")
    if any(syntax.key_of(syntax.receiver(call) or call) == key for call in pops):
        return True
    slices = (
        node
        for node in statement.expressions
        if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Slice)
    )
    return key in statement.stored_keys and any(
        syntax.key_of(n) == key and isinstance(n.ctx, ast.Load) for n in slices
    )


def _bytes_each(leak: _Leak) -> int:
    """From scans one iteration apart, or else from a list's first item. 0 if unknown."""
    steps = (
        later
        for earlier, later in itertools.pairwise(leak.scans)
        if later.passes - earlier.passes == (later.occasion != "loop") and later.occasion == earlier.occasion
    )
    sizes = [scan.holdings[leak.pattern].added_bytes for scan in steps]
    if sum(held.pattern == leak.pattern for held in leak.scans[0].held) == 1:
        sizes += [] if any(sizes) else [leak.scans[0].holdings[leak.pattern].added_bytes]
    return min(filter(None, sizes), default=0)


def _describe(trace: Trace, stores: list[Statement], leaks: list[_Leak]) -> Cause:
    held = [item for leak in leaks for item in leak.held]
    names = wording.collection_names(held)
    subject = f"{wording.listed(names)} {'keep' if len(names) > 1 else 'keeps'}"
    first = leaks[0]
    sizes = [scan.holdings[first.pattern].nodes for scan in first.scans]
    spans: list[Span] = ["iterations"]
    if first.scans[-1].occasion == "start":
        spans = ["cells"]
        message = (
            f"{subject} {wording.count(len(held), 'graph')} alive, of which this cell reads only the values"
        )
        growth = f"{wording.count(sizes[0], 'node')} stay alive"
    else:
        spans += ["runs"] if len({scan.moment.run for scan in first.scans} - {0}) > 1 else []
        message = f"{subject} the graph of every iteration alive"
        growth = f"It grew from {sizes[0]:,} to {wording.count(sizes[-1], 'node')} while it was watched"
        if sizes[0] == sizes[-1]:
            growth = f"It holds {wording.count(sizes[0], 'node')}, and the loop goes on adding to it"
        if cost := _bytes_each(first):
            growth += f", at up to {cost:,} bytes of saved tensors for each iteration that stores one"
    weight = (
        "Backward has freed their saved tensors, but not the nodes."
        if first.holding.spent
        else (
            "No backward pass in this cell frees them, so their activations stay in memory too. If a "
            "later cell goes backward through them, all is well."
        )
    )
    births = dict.fromkeys(trace.births[item.node] for item in held if item.node in trace.births)
    all_stores = tuple(dict.fromkeys(stores))
    finding = Finding(
        kind="graph-leak",
        severity="warning",
        tensors=names,
        made_at=stores[0].place,
        changed_at=None,
        used_at=None,
        spans=tuple(spans),
        message=message,
        annotations=tuple(
            Annotation(line.place, "stores a tensor with its graph") for line in all_stores[:3]
        ),
        explanation=(f"A tensor keeps its whole history alive, however small it is. {growth}. {weight}",),
    )
    return Cause(finding, tuple(held), tuple(reversed(trace.scans)), all_stores, tuple(births))


def remedies(cause: Cause, trace: Trace, trained: Set[str]) -> Iterator[Candidates]:
    yield detach.as_new_leaf(cause, trace)
    yield release.candidates(cause, trace)


def draw(picture: GraphBuilder, index: int, cause: Cause) -> None:
    """The holder in each iteration, handing all that it has kept on to the next."""
    store = cause.stores[0]
    keys = store.read_keys - store.stored_keys
    holders = []
    for iteration in picture.lanes.drawn:
        if _collects_in_loop(cause, iteration.passes[-1].moment):
            made = [box for box in picture.sketch.in_lane(iteration.lane) if _is_named(box, keys)]
            holder = picture.sketch.box(iteration.lane, store)
            picture.blame_box(holder, index)
            holder.slot = LAST
            for source in made[-1:]:
                picture.sketch.connect(source, holder)
            holders.append((iteration.run, holder))
    for (run, holder), (next_run, next_holder) in itertools.pairwise(holders):
        if run == next_run or "runs" in cause.finding.spans:
            picture.sketch.connect(holder, next_holder, "fault", index)


def _is_named(box: Box, keys: frozenset[str]) -> bool:
    stored = box.statement.stored_keys if box.statement else frozenset()
    return box.kind == "tensor" and not keys.isdisjoint(stored.union(*(held.keys for held in box.held)))


def _collects_in_loop(cause: Cause, backward: Moment) -> bool:
    """Does the leak grow in every turn of the loop that this backward pass is in?"""
    if not backward.turns:
        return False
    loop, store = backward.turns[-1].loop, cause.stores[0]
    made_in_loop = any(turn.loop is loop for birth in cause.births for turn in birth.turns)
    return made_in_loop and (store.function is not loop.function or loop in store.enclosing)


KIND = KindOfFault(
    "graph-leak",
    remedies,
    "Store `.detach()` or `.item()` of what goes into {}, or compute it under `torch.no_grad()`.",
    draw=draw,
)

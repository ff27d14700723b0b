"""The reasons why a holder that grew may be no leak: it is consumed later, emptied each round, or bounded."""

from __future__ import annotations

import ast
import itertools
import math
from collections.abc import Iterator

from autograd_magic.diagnose import origins
from autograd_magic.diagnose.leaks.evaluation import adds_to_itself, is_chained_for_score
from autograd_magic.diagnose.leaks.leak import LEAST_GRAPHS, Leak
from autograd_magic.diagnose.leaks.receivers import ScopedName, goes_backward, name_of, receivers
from autograd_magic.program import syntax
from autograd_magic.program.source import Statement
from autograd_magic.trace.records import Scan
from autograd_magic.trace.unrun import unreached

_HEAP_POPS = ("heappop", "heappushpop", "heapreplace")


def has_outlet(leak: Leak) -> bool:
    if _is_log_of_an_epoch(leak):
        return _is_bounded(leak)
    outlets = (_is_bounded, _is_emptied, _lasts_one_episode, _may_be_emptied, _may_be_consumed)
    return any(outlet(leak) for outlet in outlets)


def _is_log_of_an_epoch(leak: Leak) -> bool:
    """Is it a list of spent graphs that a long loop adds to, and that nothing empties before its end?

    It costs what their sum would, and grows with the data.
    """
    loop = next((outer for outer in leak.store.enclosing if outer.is_loop), None)
    if not loop or not leak.is_collection or not leak.tally.spent or leak.evaluates:
        return False
    key, cell = leak.name.key, leak.trace.program.cell
    lines = (line for line in _lines_about(leak, key) if line.function or line.source is cell)
    clearing = (s for s in lines if _clears(s, key) and (not s.targets or _rebinds(s, leak.name)))
    if any(line in loop.inner or not _is_beside(line, leak.store) for line in clearing):
        return False
    lengths = (own.length or 0 for own in leak.trace.shortcuts if own.statement is loop and own.updates)
    return max([len(leak.births_in(leak.scans[-1])), *lengths]) >= LEAST_GRAPHS


def _is_beside(line: Statement, store: Statement) -> bool:
    """Is it in a block around the store, so that it runs before or after that, under no other condition?"""
    return line.parent is None or line.parent in store.ancestors


def _lasts_one_episode(leak: Leak) -> bool:
    """Is it the state of a rollout, which each turn of a loop that trains starts afresh?"""
    store, key = leak.store, leak.name.key
    if leak.is_collection or leak.tally.spent or not leak.tally.has_layers or adds_to_itself(store, key):
        return False
    training = {turn.loop for at in leak.trace.passes for turn in at.moment.turns}
    episodes = [outer for outer in store.enclosing if outer.is_loop][1:]
    starts = (line for line in leak.trace.program.storing(key) if key not in line.read_keys)
    return not is_chained_for_score(leak) and any(
        line.parent in training and line.parent in episodes and line in leak.trace.executed for line in starts
    )


def _may_be_consumed(leak: Leak) -> bool:
    """Could a pass that has yet to run, or a line that a shortcut left out, get hold of its graphs?"""
    trace, binding = leak.trace, leak.bindings[-1]
    if leak.tally.spent:
        return False
    if any(leak.name.key in line.read_keys - line.stored_keys for line in trace.unrun):
        return True
    # An object may hand out its items under no name of theirs, as through `__iter__`.
    names = [leak.name, ScopedName(binding.keys[0], binding.scope)]
    return any(goes_backward(line) and line not in trace.executed for line in receivers(names, trace.program))


def _is_emptied(leak: Leak) -> bool:
    """Does a list start afresh each round? One that evaluation fills is a leak all the same, for its size."""
    if not leak.is_collection or not any(_empties(leak, *pair) for pair in _scans_of_one_run(leak)):
        return False
    if not leak.evaluates:
        return True
    return any(map(goes_backward, receivers([leak.name], leak.trace.program, with_graph=False)))  # a rollout


def _scans_of_one_run(leak: Leak) -> Iterator[tuple[Scan, Scan]]:
    """Each scan that met the holder, with the next one at the same line or that met it too."""
    scans = [scan for scan in leak.trace.scans if scan.occasion != "start"]
    for index, scan in enumerate(scans):
        if leak.pattern in scan.tallies and scan.occasion != "end":
            later = (s for s in scans[index + 1 :] if s.moment.run == scan.moment.run)
            alike = (s for s in later if s.moment.calls == scan.moment.calls or leak.pattern in s.tallies)
            yield from ((scan, other) for other in itertools.islice(alike, 1))


def _empties(leak: Leak, earlier: Scan, later: Scan) -> bool:
    old, new = (scan.tallies.get(leak.pattern) for scan in (earlier, later))
    is_this_runs = (born := old and leak.trace.births.get(old.newest)) and born.run == earlier.moment.run
    if not old or not is_this_runs or (new and new.streak == old.streak):
        return False
    return leak.births_in(earlier).isdisjoint(leak.births_in(later))


def _may_be_emptied(leak: Leak) -> bool:
    """Would a line that a shortcut left out empty it? For a list, also one that has run once at most."""
    trace, key = leak.trace, leak.name.key if leak.is_collection else leak.bindings[-1].keys[-1]
    lines = [line for line in _lines_about(leak, key) if _clears(line, key)]
    waiting = {line for line in lines if line not in trace.executed}
    if not leak.is_collection:
        # To start a sum of spent graphs afresh now and then only limits the leak, as a whole run would show.
        is_spent = any(tally.spent for tally in leak.tallies)
        waiting = {line for line in waiting if not (is_spent and line.is_blank_store)}
        return bool(waiting) and not waiting.isdisjoint(unreached(trace))
    own = [line for line in lines if not line.targets or _rebinds(line, leak.name)]
    repeated = (line for line in own if line not in waiting and any(o.is_loop for o in line.enclosing))
    return (not leak.evaluates and any(repeated)) or any(
        origins.can_run(line, trace, leak.reachable) for line in own if line in waiting
    )


def _rebinds(line: Statement, name: ScopedName) -> bool:
    """Does it assign to the whole, and not just to one item, as in `by_epoch[epoch] = []`?"""
    return any(syntax.without_indices(t) is t and name_of(t, line) == name for t in line.targets)


def _lines_about(leak: Leak, key: str) -> list[Statement]:
    lines = leak.trace.program.mentioning(key)
    return [s for s in lines if key in s.read_keys | s.stored_keys or isinstance(s.node, ast.Delete)]


def _clears(line: Statement, key: str) -> bool:
    if isinstance(line.node, ast.Delete):
        return any(syntax.key_of(t) == key and ast.unparse(t).endswith("[:]") for t in line.node.targets)
    if line.calls_to("append") or _is_first_use(line, key):
        return False
    return (key in line.stored_keys and origins.is_cut(line)) or bool(line.calls_to("clear"))


def _is_first_use(line: Statement, key: str) -> bool:
    """Is it like `if name not in logs: logs[name] = []`?"""
    tests = (getattr(outer.node, "test", None) for outer in line.enclosing[:1] if key in outer.read_keys)
    return any(
        isinstance(test, ast.Compare) and isinstance(test.ops[0], (ast.NotIn, ast.Is)) for test in tests
    )


def _is_bounded(leak: Leak) -> bool:
    """Has it a bound that keeps it cheap: of spent graphs, or of only a few whole ones?"""
    if any(hop.kind == "cache" for hop in leak.bindings[-1].path):
        return True
    room = _room(leak) if leak.is_collection else None
    return room is not None and (room < LEAST_GRAPHS or not leak.is_idle)


def _room(leak: Leak) -> float | None:
    """How many items it can hold: infinite if the bound is not known, and None if there is none."""
    if capacities := [hop.capacity for hop in leak.bindings[-1].path if hop.capacity is not None]:
        return max(capacities)
    trace, key = leak.trace, leak.name.key
    trims = [
        s for s in _lines_about(leak, key) if _trims(s, key) and origins.can_run(s, trace, leak.reachable)
    ]
    if not trims:
        return None
    seen = [leak.births_in(scan) for scan in trace.scans if scan.moment.run == leak.scans[-1].moment.run]
    if any(old - new and old & new for old, new in itertools.pairwise(seen)):
        return max(map(len, seen))
    guards = (outer for line in trims for outer in line.enclosing if isinstance(outer.node, ast.If))
    parts = (part for line in (*trims, *guards) for part in line.expressions)
    numbers = (part.value for part in parts if isinstance(part, ast.Constant) and type(part.value) is int)
    return max((number for number in numbers if number > 1), default=math.inf)


def _trims(statement: Statement, key: str) -> bool:
    """Does it drop some items of the collection?"""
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

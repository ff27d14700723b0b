"""The ways in which graphs are seen to pile up in a holder, with no pass to consume them."""

from __future__ import annotations

import ast
import bisect
import itertools

from autograd_magic.diagnose.leaks import evaluation
from autograd_magic.diagnose.leaks.leak import LEAST_GRAPHS, Leak
from autograd_magic.diagnose.phases import is_periodic
from autograd_magic.program import syntax
from autograd_magic.trace.records import Moment, Pass, Scan

_LEAST_SIZES = 3  # that a holder must go through to count as growing
_LEAST_ROLLS = 2  # times that a full store is seen to replace its oldest graphs
_LEAST_UPDATES_OUTLASTED = 2  # by a graph that none of them needs, to count as left behind


def piling_up(holder: Leak) -> Leak | None:
    """The holder with just the scans in which its graphs pile up; None if they do not."""
    if _is_consumed(holder):
        return None
    rules = (_growing, _rolling, _built_at_once, _idle, _staying)
    found = (leak for rule in rules if (leak := rule(holder)))
    return next((leak for leak in found if not _is_trivial(leak) and leak.found_store), None)


def _is_consumed(holder: Leak) -> bool:
    """Did it keep a graph through one pass for the sake of a later one?"""
    for scan, tally in zip(holder.scans, holder.tallies, strict=True):
        if scan.occasion != "loop" and not tally.spent:
            later = holder.trace.passes[scan.passes :]
            own, born = later[0] if scan.occasion == "pass" else None, holder.trace.births.get(tally.newest)
            reaching = (at for at in later if at.oldest <= tally.newest and at is not own)
            if any(own is None or not _shares_iteration(at, own, born) for at in reaching):
                return True
    return False


def _shares_iteration(later: Pass, earlier: Pass, born: Moment | None) -> bool:
    """Are both in one turn of the loops that made the graph? A pass after a loop is in none of its turns."""
    loops = {turn.loop for turn in born.turns} if born else set()
    turns = (turn for turn in earlier.moment.turns if turn.loop in loops)
    return later.same_iteration(earlier) and all(turn in later.moment.turns for turn in turns)


def _growing(holder: Leak) -> Leak | None:
    """A holder that grows in one of the stretches over which it lets nothing go."""
    stretches = itertools.groupby(holder.scans, lambda scan: scan.tallies[holder.pattern].streak)
    leaks = (holder.seen_in(scans) for _, scans in stretches)
    found = (_over_updates(leak) or _within_loop(leak) or _over_runs(leak) for leak in leaks)
    return next(filter(None, found), None)


def _sizes(leak: Leak) -> int:
    return len({tally.nodes for tally in leak.tallies})


def _over_updates(stretch: Leak) -> Leak | None:
    """Growth over updates. One scan counts for each, so that the parts of one do not look like growth."""
    trains = any(scan.updates for scan in stretch.trace.scans)
    at_passes = [scan for scan in stretch.scans if scan.occasion == "pass"]
    for calls in dict.fromkeys(scan.moment.calls for scan in at_passes) or [()]:
        readings = {
            scan.updates if trains else scan.passes: scan
            for scan in stretch.scans
            if scan.occasion in ("start", "end") or (scan.occasion == "pass" and scan.moment.calls == calls)
        }
        leak = stretch.seen_in(readings.values())
        if _sizes(leak) >= _LEAST_SIZES or (_sizes(leak) > 1 and _grew_until_shortcut(leak)):
            return leak
    return None


def _grew_until_shortcut(leak: Leak) -> bool:
    """Did it gain a graph in each of two turns of a loop that had more to come, and let none go after?"""
    in_run = (scan for scan in leak.trace.scans if scan.moment.run == leak.scans[-1].moment.run)
    streaks = [scan.tallies[leak.pattern].streak for scan in in_run if leak.pattern in scan.tallies]
    if streaks[-1] != leak.tally.streak:
        return False
    first, last = (leak.trace.births.get(tally.newest) for tally in (leak.tallies[0], leak.tally))
    pairs = zip(first.turns, last.turns, strict=False) if first and last and first.run == last.run else ()
    moved_on = {now.loop for then, now in pairs if then[:2] == now[:2] and then != now}
    return any(shortcut.statement in moved_on for shortcut in leak.trace.shortcuts)


def _within_loop(stretch: Leak) -> Leak | None:
    """A loop that runs a model with no backward pass to follow, as in validation without `no_grad`."""
    scans = [s for s in stretch.scans if s.occasion == "loop" and s.tallies[stretch.pattern].has_layers]
    leak = stretch.seen_in((scan for scan in scans if scan.passes == scans[-1].passes), evaluates=True)
    if _sizes(leak) < _LEAST_SIZES or not leak.found_store:
        return None
    is_consumed = any(at.oldest <= leak.tally.newest for at in leak.trace.passes[leak.scans[-1].passes :])
    return leak if not is_consumed and evaluation.is_evaluation(leak) else None


def _over_runs(stretch: Leak) -> Leak | None:
    """A sum that each run adds to; or a list, if the cell is one step of training."""
    leak = stretch.seen_in(scan for scan in stretch.scans if scan.occasion == "end")
    if _sizes(leak) < 2 or not leak.tally.spent:
        return None
    is_one_step = all(not at.moment.turns and at.iteration == 1 for at in leak.trace.passes)
    return leak if is_one_step or not leak.is_collection else None


def _rolling(holder: Leak) -> Leak | None:
    """A store that is full: it drops its oldest graphs for new ones, and keeps the rest."""
    leak = holder.seen_in(scan for scan in holder.scans if scan.occasion != "loop")
    if not leak.scans or not leak.is_collection or len(leak.bindings) < LEAST_GRAPHS or not leak.is_idle:
        return None

    def rolls(earlier: Scan, later: Scan) -> bool:
        old, new = leak.births_in(earlier), leak.births_in(later)
        is_renewed = max(new) > max(old) and max(new) in leak.trace.births
        return is_renewed and later.updates > earlier.updates and len(old & new) >= LEAST_GRAPHS - 1

    return leak if sum(itertools.starmap(rolls, itertools.pairwise(leak.scans))) >= _LEAST_ROLLS else None


def _built_at_once(holder: Leak) -> Leak | None:
    """A comprehension's list. It has no name while it grows, so what the run leaves in it counts."""
    leak = holder.seen_in([scan for scan in holder.scans if scan.occasion == "end"][:1])
    if not leak.scans or not leak.is_collection or len(leak.bindings) < _LEAST_SIZES or not leak.born:
        return None
    births, trace = leak.births_in(leak.scans[0]), leak.trace
    if leak.tally.spent:
        clocks = [at.clock for at in trace.passes]
        graphs = len({bisect.bisect_right(clocks, birth) for birth in births if birth in trace.births})
    else:
        graphs = len(births) if leak.is_idle and any(map(_repeats_one_call, leak.comprehensions)) else 0
    is_shortened = any(shortcut.statement in leak.born.calls for shortcut in trace.shortcuts)
    if graphs < (_LEAST_SIZES if is_shortened else LEAST_GRAPHS) or not leak.comprehensions:
        return None
    return leak.seen_in(leak.scans, evaluates=not leak.tally.spent)


def _repeats_one_call(comprehension: ast.ListComp | ast.DictComp) -> bool:
    """Is it like `[model(x) for x in data]`? `[f(x) for f in heads]` is one forward pass."""
    own = {syntax.key_of(item) for loop in comprehension.generators for item in syntax.flattened(loop.target)}
    calls = (node for node in ast.walk(comprehension) if isinstance(node, ast.Call))
    return not any(syntax.key_of(call.func) in own for call in calls)


def _idle(holder: Leak) -> Leak | None:
    """Many whole graphs from an earlier cell, of which this one reads just the values."""
    trace, leak = holder.trace, holder.seen_in(holder.scans[:1])
    is_kept = holder.scans[-1] is trace.scans[-1] and trace.scans[-1].occasion == "end"
    if leak.scans[0] is not trace.start or not is_kept or len(leak.births_in(trace.start)) < LEAST_GRAPHS:
        return None
    is_read = any(leak.bindings[0].keys[0] in statement.read_keys for statement in trace.executed)
    return leak if is_read and leak.is_idle else None


def _staying(holder: Leak) -> Leak | None:
    """Whole graphs in a list that a shortened loop would go on adding to, too seldom to be seen growing."""
    trace = holder.trace
    first_run = [scan for scan in trace.scans if scan.moment.run == 1 and scan.occasion == "pass"]
    leak = holder.seen_in(scan for scan in first_run if holder.pattern in scan.tallies)
    if not trace.shortcuts or not leak.scans or leak.scans[-1] is not first_run[-1] or not leak.is_collection:
        return None
    is_left_behind = (
        len({tally.streak for tally in leak.tallies}) == 1
        and len({scan.updates for scan in leak.scans}) >= _LEAST_UPDATES_OUTLASTED
        and holder.is_idle
    )
    if not is_left_behind or not leak.born or not leak.found_store:
        return None
    is_shortened = any(
        shortcut.statement is turn.loop for shortcut in trace.shortcuts for turn in leak.born.turns[:1]
    )
    lines = (leak.store, *leak.born.calls)
    tests = [outer.node.test for line in lines for outer in line.enclosing if isinstance(outer.node, ast.If)]
    adds = leak.store.calls_to("append") or leak.store.writes_in_place
    return leak if is_shortened and adds and tests and all(map(is_periodic, tests)) else None


def _is_trivial(leak: Leak) -> bool:
    """Is it just copies of leaves, or a list of models that are bigger than their last results?"""
    collects_models = any(
        hop.is_network and parent.form != "object"
        for parent, hop in itertools.pairwise(leak.bindings[-1].path)
    )
    grows_within_models = _sizes(leak) > 1 and len(leak.bindings_in(leak.scans[0])) == len(leak.bindings)
    is_list = collects_models and len(leak.bindings) > 1 and leak.pattern.count("[*]") == 1
    return leak.tally.nodes <= len(leak.bindings) or (is_list and not grows_within_models)

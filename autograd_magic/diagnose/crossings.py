"""List every named tensor that outlives an iteration, a run or a cell, harmless ones too."""

from __future__ import annotations

import ast
import dataclasses
from collections.abc import Mapping, Sequence
from functools import cached_property

from autograd_magic.diagnose import lifetimes, origins, wording
from autograd_magic.diagnose.cause import Cause
from autograd_magic.diagnose.lanes import Lanes
from autograd_magic.diagnose.lifetimes import Sighting
from autograd_magic.diagnose.phases import Phases
from autograd_magic.program import syntax
from autograd_magic.program.source import Statement
from autograd_magic.schema import Crossing, Lane, Role, Span
from autograd_magic.trace.records import Binding, Leaf, Trace

_MOST_CROSSINGS = 500
_ORDER: list[Role] = [
    "at fault",
    "detached state",
    "reset state",
    "live graph",
    "spent graph",
    "plain state",
    "parameter",
]


def ranked(crossings: Sequence[Crossing]) -> tuple[Crossing, ...]:
    """As many as a report lists, those that matter most first."""
    order = sorted(crossings, key=lambda crossing: (_ORDER.index(crossing.role), crossing.finding or 0))
    return tuple(order[:_MOST_CROSSINGS])


class Crossings:
    """The crossings of one trace."""

    def __init__(self, trace: Trace, causes: Mapping[int, Cause]) -> None:
        self._trace = trace
        self._causes = causes
        self._sightings = _by_name(trace)
        self._phases = Phases(trace)
        self._binders: dict[str, Statement | None] = {}

    def over(self, columns: Sequence[Lane], lanes: Lanes) -> list[Crossing]:
        """The crossings, with their lives in these lanes."""
        times = lifetimes.Lifetimes(self._trace, lanes, self._phases, columns)
        found = []
        for crossing in self._found:
            lives = times.lives(self._sightings[crossing.name], must_show=crossing.role == "at fault")
            alive = tuple(lane for life in lives for lane in life)
            unseen = tuple(lane for lane in times.unseen if lane not in alive)
            found.append(dataclasses.replace(crossing, lanes=alive, lives=lives, unseen=unseen))
        return found

    def detached_states(self) -> list[Binding]:
        """The states whose values carry over without their graphs, unlike those that are reset."""
        sightings = (self._sightings[c.name] for c in self._found if c.role == "detached state")
        return [binding for own in sightings if (binding := own[-1].bindings[0]).keys]

    @cached_property
    def _found(self) -> tuple[Crossing, ...]:
        trace = self._trace
        guilty = {
            binding.pattern: index
            for index, cause in reversed([*self._causes.items()])
            for binding in cause.bindings
        }
        reached = {leaf for p in trace.passes for leaf in p.leaves or ()}
        listed: set[Leaf] = set()
        reachable = trace.program.reachable_functions(trace.entered)
        crossings = []
        for name, sightings in self._sightings.items():
            firsts = [sighting.bindings[0] for sighting in reversed(sightings)]
            binding = next((binding for binding in firsts if binding.node is not None), firsts[0])
            spans, cut, store = _spans(sightings, trace), None, None
            if (index := guilty.get(binding.pattern)) is not None:
                role: Role | None = "at fault"
                cause = self._causes[index]
                store = self._binder(binding) if binding.leaf else cause.stores[0]
                spans = tuple(dict.fromkeys(spans + cause.finding.spans))
            elif binding.leaf:
                role = "parameter" if binding.leaf in reached and _persists(sightings) else None
            elif binding.node is None:
                role, store, cut = self._without_graph(sightings)
            else:
                store = origins.find_store(binding, trace.births.get(binding.node), trace, reachable)
                cut = self._cut(binding, store) if store and _could_be_carried(sightings[-1]) else None
                role = _graph_role(sightings)
                if cut:
                    role = "detached state" if _detaches(cut, binding.keys[-1], trace) else "reset state"
                    spans = tuple(dict.fromkeys(("iterations", *spans)))
            if binding.leaf:  # it goes by its first name, and not by its optimizer's too
                if binding.leaf in listed:
                    continue
                listed.add(binding.leaf)
            is_passing = all(sighting.scan.occasion == "loop" for sighting in sightings)
            if role == "at fault" or (role and spans and not is_passing):
                store = store or self._binder(binding)
                made_at, cut_at = (line.place if line else None for line in (store, cut))
                crossings.append(
                    Crossing(
                        name,
                        binding.shape,
                        binding.dtype,
                        binding.device,
                        made_at,
                        spans,
                        role,
                        cut_at,
                        finding=index,
                    )
                )
        return ranked(crossings)

    def _binder(self, binding: Binding) -> Statement | None:
        """The last line of a cell to give its variable a value: `model = Net()` for the model's weights."""
        root = binding.path[0].text
        if binding.scope is None and root not in self._binders:
            lines = (
                s
                for s in reversed(self._trace.program.storing(root))
                if not (s.function or s.class_name or s.writes_in_place)
            )
            ran = (s for s in lines if s.source is not self._trace.program.cell or s in self._trace.executed)
            self._binders[root] = next(
                (s for s in ran if lifetimes.rebinds(s, root) and not s.source.module), None
            )
        return self._binders.get(root) if binding.scope is None else None

    def _without_graph(
        self, sightings: list[Sighting]
    ) -> tuple[Role | None, Statement | None, Statement | None]:
        """State that is written in place or computed from its own last value: its role, store and cut."""
        first, last = sightings[0].bindings[0], sightings[-1].bindings[0]
        key, trace = first.keys[-1], self._trace
        if first.serial == last.serial and (
            first.version == last.version or any(s.bindings[0].leaf for s in sightings)
        ):
            return None, None, None
        stores = (s for s in self._phases.storing(key) if key in s.read_keys and origins.closeness(s, first))
        store = next(stores, None) if first.serial != last.serial else None
        if store and _detaches(store, key, trace):
            return "detached state", store, None
        return "plain state" if store or first.serial == last.serial else None, store, None

    def _cut(self, binding: Binding, store: Statement) -> Statement | None:
        """The line that keeps this graph from reaching the next update. It has to run for each one."""
        key = binding.keys[-1]
        feeds_itself = key in store.read_keys or bool(store.calls_to("append"))
        lines = [s for s in self._phases.mentioning(key) if s.function or s.parent]

        def is_detach(line: Statement) -> bool:
            reads_previous = (
                line.function is store.function and line.source is store.source and line.index < store.index
            )
            return _detaches(line, key, self._trace) and (key in line.stored_keys or reads_previous)

        def is_reset(line: Statement) -> bool:
            return (key in line.stored_keys and line.is_blank_store) or _receives(line.calls_to("clear"), key)

        cuts = [*filter(is_detach, lines), *filter(is_reset, lines if feeds_itself else ())]
        return next(filter(self._phases.runs_for_each_update, cuts), None)


def _by_name(trace: Trace) -> dict[str, list[Sighting]]:
    """What each scan found under each name. The items of a long collection share the collection's."""
    sizes: dict[str, set[str]] = {}
    for scan in trace.scans:
        for binding in scan.bindings:
            if not binding.leaf:
                sizes.setdefault(binding.pattern, set()).add(binding.name)
    found: dict[str, list[Sighting]] = {}
    for scan in trace.scans:
        for binding in scan.bindings:
            is_long = len(sizes.get(binding.pattern, ())) > wording.MOST_NAMES
            sightings = found.setdefault(
                wording.collection_name(binding.pattern) if is_long else binding.name, []
            )
            if not sightings or sightings[-1].scan is not scan:
                sightings.append(Sighting(scan, [binding], is_long))
            elif is_long:
                sightings[-1].bindings.append(binding)
    return found


def _could_be_carried(sighting: Sighting) -> bool:
    """Could it reach the next iteration? A function's variable goes, unless the loop is in there."""
    scope = sighting.bindings[0].scope
    return scope is None or any(turn.loop.function is scope for turn in sighting.scan.moment.turns[-1:])


def _persists(sightings: list[Sighting]) -> bool:
    """Is it the same leaf throughout, unlike an input that is made anew in each iteration?"""
    leaves = {sighting.bindings[0].leaf for sighting in sightings}
    return len(leaves) < len(sightings) - 1 or sightings[0].scan.occasion == "start"


def _spans(sightings: list[Sighting], trace: Trace) -> tuple[Span, ...]:
    at_passes: dict[object, set[int]] = {}
    for scan, (binding, *_), _ in sightings:
        if scan.occasion == "pass":
            at_passes.setdefault((binding.serial, scan.moment.run, scan.moment.calls), set()).add(scan.passes)
    spans: list[Span] = []
    if any(len(passes) > 1 for passes in at_passes.values()):
        spans.append("iterations")
    if any(s.scan.occasion == "end" and s.scan.moment.run < trace.runs for s in sightings):
        spans.append("runs")
    if sightings[0].scan.occasion == "start":
        spans.append("cells")
    return tuple(spans)


def _graph_role(sightings: list[Sighting]) -> Role:
    tallies = [s.scan.tallies[s.bindings[0].pattern] for s in sightings if s.bindings[0].node is not None]
    return "spent graph" if tallies[-1].spent else "live graph"


def _receives(calls: list[ast.Call], key: str) -> bool:
    return any(syntax.key_of(syntax.receiver(call) or call) == key for call in calls)


def _detaches(statement: Statement, key: str, trace: Trace) -> bool:
    if statement.is_blank_store or (
        isinstance(statement.node, ast.Expr) and not statement.calls_to("detach_")
    ):
        return False
    calls = statement.calls_to("detach", "detach_")
    if _receives(calls, key):
        return True
    if not origins.is_cut(statement) and not isinstance(statement.value, ast.Call):
        return False
    # `tuple(t.detach() for t in state)`, or a helper that does the same.
    helpers = (f for f in trace.entered if statement.value and f.name == syntax.called_name(statement.value))
    by_helper = any(inner.calls_to("detach") for helper in helpers for inner in helper.inner)
    return key in statement.stored_keys & statement.read_keys and (by_helper or origins.is_cut(statement))

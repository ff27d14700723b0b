"""The graphs and lifetimes of a report, from the traces that show its findings.

A trace ends at its first error, so a finding that came to light during repair has a trace of its own,
of a partly repaired program. Only that finding's part of it is drawn into the original's picture.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence

from autograd_magic.diagnose import wording
from autograd_magic.diagnose.cause import Cause, Leaking, write_of
from autograd_magic.diagnose.crossings import ranked
from autograd_magic.diagnose.graph import Draw, GraphBuilder
from autograd_magic.diagnose.lanes import Time, in_order
from autograd_magic.diagnose.mending import Mend, show_mended
from autograd_magic.diagnose.sketch import Sketch
from autograd_magic.schema import Crossing, Graph, Growth, Lane
from autograd_magic.trace.records import Scan, Trace


class Picture:
    """The graph of a trace with its causes. `hidden` are those that came to light during repair."""

    def __init__(self, trace: Trace, causes: Sequence[Cause], hidden: Sequence[Cause], draw: Draw) -> None:
        self._causes = [*causes, *hidden]
        self._draw = draw
        lines = [cause.stores[0] for cause in self._causes]
        lines += [write.moment.calls[-1] for write in map(write_of, self._causes) if write]
        self._main = GraphBuilder(trace, dict(enumerate(causes)), {line.place for line in lines}).build(draw)
        self._others: dict[int, GraphBuilder] = {}
        for index, cause in enumerate(hidden, len(causes)):
            other = self._like_main(cause.trace or trace, {index: cause})
            _graft(self._main.sketch, other.sketch, index)
            self._others[index] = other

    def _like_main(self, trace: Trace, causes: Mapping[int, Cause]) -> GraphBuilder:
        """The graph of another trace, folded as the original's is."""
        return GraphBuilder(trace, causes, like=self._main).build(self._draw)

    def repaired(self, trace: Trace, mends: Sequence[Sequence[Mend]]) -> Graph:
        """The graph of the repaired program. Notes in the original's where each finding's edits go."""
        after = self._like_main(trace, {})
        for index, (cause, own) in enumerate(zip(self._causes, mends, strict=True)):
            show_mended(self._main.sketch, after.sketch, index, cause, own)
            # One edit may uncover a fault of the same tensor, which only its own trace shows.
            for mend in own:
                if mend.cause.trace and mend.cause.finding.kind != cause.finding.kind:
                    between = self._like_main(mend.cause.trace, {index: mend.cause})
                    show_mended(between.sketch, after.sketch, index, mend.cause, [mend])
        scans = tuple(scan for scan in trace.scans if scan.occasion == "pass")
        growth = (
            _growth(after, cause.costliest, scans) for cause in self._causes if isinstance(cause, Leaking)
        )
        return _graph(after, set(), tuple(filter(None, growth)))

    def finished(self) -> tuple[Graph, tuple[Crossing, ...]]:
        """The original's graph, and its tensors with their lifetimes."""
        main = self._main
        for other in self._others.values():
            main.sketch.lanes |= {
                k: v for k, v in other.sketch.lanes.items() if _is_end(v) and k not in main.sketch.lanes
            }
        columns = in_order(main.sketch.lanes.values())
        rows = {row.name: row for row in main.crossings.over(columns, main.lanes)}
        for index, other in self._others.items():
            for row in other.crossings.over(columns, other.lanes):
                if row.finding == index and (row.name not in rows or rows[row.name].finding is None):
                    rows[row.name] = row
        # A run's set-up is worth a column only if something begins or ends there.
        needed = {lane.id for lane in columns if lane.iteration != 0 or lane.run == 0}
        needed &= {lane for row in rows.values() for lane in row.lanes}
        needed |= {life[0] for row in rows.values() for life in row.lives if life}
        growth = (
            _growth(self._others.get(index, main), cause.costliest, cause.growing)
            for index, cause in enumerate(self._causes)
            if isinstance(cause, Leaking)
        )
        graph = _graph(main, needed, tuple(filter(None, growth)))
        return graph, ranked([_within(row, {lane.id for lane in graph.lanes}) for row in rows.values()])


def _is_end(lane: Lane) -> bool:
    return lane.run is not None and lane.iteration is None


def _graft(main: Sketch, other: Sketch, index: int) -> None:
    """Add a finding's edges, what feeds its drafts, and the way on to the pass that suffers."""
    wanted = {draft for ends in other.at_fault(index) for draft in ends}
    wanted |= {source for draft in wanted if draft.findings for source in other.sources(draft)}
    for _, target in other.at_fault(index):
        wanted.update(other.downstream(target))
    lanes = in_order(other.lanes.values())
    own = {
        draft: main.adopt(draft, other)
        for lane in lanes
        for draft in other.in_lane(lane.id)
        if draft in wanted
    }
    for draft, adopted in own.items():
        if draft.findings:
            if not adopted.findings:
                adopted.label, adopted.tensors = draft.label, draft.tensors
            adopted.blame(index)
    for (source, target), (role, finding) in other.edges.items():
        if source in own and target in own and role != "cut":
            main.connect(own[source], own[target], role, finding)
    for source, target in () if main.at_fault(index) else other.at_fault(index):
        # Another finding has this edge too, and gives it up if it has more.
        _, finding = main.edges.get((own[source], own[target]), (None, None))
        if finding is not None and len(main.at_fault(finding)) > 1:
            main.edges[own[source], own[target]] = "fault", index


def _graph(builder: GraphBuilder, needed: set[str], growth: tuple[Growth, ...]) -> Graph:
    nodes, edges = builder.sketch.finish()
    needed = needed | {node.lane for node in nodes}
    lanes = tuple(lane for lane in in_order(builder.sketch.lanes.values()) if lane.id in needed)
    return Graph(lanes, nodes, edges, builder.lanes.samples(), growth)


def _within(row: Crossing, lanes: set[str]) -> Crossing:
    lives = tuple(own for life in row.lives if (own := tuple(filter(lanes.__contains__, life))))
    unseen = tuple(filter(lanes.__contains__, row.unseen))
    return dataclasses.replace(row, lanes=sum(lives, ()), lives=lives, unseen=unseen)


def _growth(builder: GraphBuilder, pattern: str, scans: Sequence[Scan]) -> Growth | None:
    """A holder's size, at each iteration that added to it. None if it grows by no loop that trains."""
    points: dict[Time, int] = {}
    for scan in scans:
        tally = scan.tallies.get(pattern)
        nodes = tally.nodes if tally else 0
        time = builder.lanes.time_of_birth(tally.newest) if tally else builder.lanes.time_of_scan(scan)
        run, iteration = time or (1, 0)
        if iteration % 1 or points.setdefault((run, iteration), nodes) != nodes:
            return None
    counts = tuple((int(run), int(iteration), nodes) for (run, iteration), nodes in points.items())
    return Growth(wording.collection_name(pattern), counts) if len(counts) > 1 else None

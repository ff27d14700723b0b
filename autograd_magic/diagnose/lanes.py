"""Divide a trace into iterations, and choose the few that are drawn."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace

from autograd_magic.schema import Lane, Sample
from autograd_magic.trace.records import Moment, Pass, Scan, Trace

EARLIER = "earlier"
_DRAWN = {(1, 1), (1, 2), (2, 1)}  # by run and number, besides those at fault

Time = tuple[float, float]  # a run and an iteration of it; a fraction lies between two iterations


@dataclass(eq=False)
class Iteration:
    """The passes from one at some line up to the next at that line."""

    run: int
    number: int
    passes: list[Pass] = field(default_factory=list)

    @property
    def lane(self) -> str:
        return f"run{self.run}-{self.number}"

    @property
    def lane_before(self) -> str:
        return f"before{self.run}"


class Lanes:
    """The iterations of a trace that are drawn. What happens in another falls to the last before it."""

    def __init__(
        self, trace: Trace, passes_at_fault: Collection[Pass | None], also: Collection[str] = ()
    ) -> None:
        """`also` are the ids of more lanes to draw, if the trace has them."""
        self._trace = trace
        self._iterations = _iterations(trace.passes)
        self._ends = [iteration.passes[-1].clock for iteration in self._iterations]
        at_fault = [i for i in self._iterations if any(p in passes_at_fault for p in i.passes)]
        until = self._iterations.index(at_fault[-1]) + 1 if at_fault else None
        self.drawn = [
            i
            for i in self._iterations[:until]
            if i in at_fault or (i.run, i.number) in _DRAWN or i.lane in also
        ]
        self._of_pass = {p: iteration.lane for iteration in self.drawn for p in iteration.passes}
        self._of_birth: dict[tuple[int, int], str] = {}

    @property
    def of_parameters(self) -> str:
        return (
            EARLIER
            if any(binding.leaf for binding in self._trace.start.bindings)
            else self.drawn[0].lane_before
        )

    def of_pass(self, at: Pass) -> str | None:
        return self._of_pass.get(at)

    def of_scan(self, scan: Scan) -> str | None:
        if scan.occasion == "start":
            return EARLIER
        return self.of_pass(self._trace.passes[scan.passes]) if scan.occasion == "pass" else None

    def of_birth(self, birth: int, made: Moment | None) -> str:
        if made is None:
            return EARLIER
        position = self._position(birth)
        key = position, id(made)
        if key not in self._of_birth:
            self._of_birth[key] = self._of_moment(made, position)
        return self._of_birth[key]

    def time_of_scan(self, scan: Scan) -> Time:
        if scan.occasion == "start":
            return 0, 0
        if scan.occasion == "end":
            return scan.moment.run, math.inf
        if scan.occasion == "pass":
            return self.time_of_pass(scan.passes)
        run, number = self.time_of_pass(scan.passes - 1) if scan.passes else (0, 0)
        return scan.moment.run, (number if run == scan.moment.run else 0) + 0.5

    def time_of_pass(self, index: int) -> Time:
        iteration = self._iterations[
            bisect.bisect_left(self._iterations, index, key=lambda i: i.passes[-1].index)
        ]
        return iteration.run, iteration.number

    def time_of_birth(self, birth: int) -> Time | None:
        """When a node that a scan met was made; None if before the trace, or if no pass tells."""
        if (made := self._trace.births.get(birth)) is None or not self._iterations:
            return None
        iteration = self._iteration_of(made, self._position(birth))
        if iteration.run == made.run and not _is_outside_loop(made, iteration):
            return iteration.run, iteration.number
        return made.run, iteration.number + (0.5 if birth >= iteration.passes[-1].clock else -1)

    def _position(self, birth: int) -> int:
        return min(bisect.bisect_right(self._ends, birth), len(self._ends) - 1)

    def _iteration_of(self, made: Moment, position: int) -> Iteration:
        """The iteration of a moment. `position` is that of the first one to end after it."""
        iteration = self._iterations[position]
        moment = iteration.passes[0].moment
        if position and not made.same_iteration(moment):
            previous = self._iterations[position - 1]
            iteration = previous if made.same_iteration(previous.passes[-1].moment) else iteration
        return iteration

    def _of_moment(self, made: Moment, position: int) -> str:
        iteration = self._iteration_of(made, position)
        if iteration.number == 1 and iteration in self.drawn and _is_outside_loop(made, iteration):
            return iteration.lane_before
        earlier = [i for i in self.drawn if (i.run, i.number) <= (iteration.run, iteration.number)]
        return (earlier or self.drawn[:1])[-1].lane

    def described(self) -> list[Lane]:
        """Every lane that may have something in it, in time order."""
        lanes = [Lane(EARLIER, "Earlier cells", run=0, iteration=0)]
        lengths = {iteration.run: iteration.number for iteration in self._iterations}
        for iteration in self.drawn:
            run, number = iteration.run, iteration.number
            if number == 1:
                title = "Before the loop" if run == 1 else f"Run {run}, set-up"
                lanes.append(Lane(iteration.lane_before, title, 0, run, 0))
            lanes.append(
                Lane(iteration.lane, f"Run {run}, iteration {number:,}", lengths[run] - number, run, number)
            )
        if any(scan.occasion == "end" and scan.moment.run == 1 for scan in self._trace.scans):
            lanes.append(Lane("end1", "End of run 1", run=1))
        return in_order(lanes)

    def samples(self) -> tuple[Sample, ...]:
        firsts = ((iteration, iteration.passes[0].scan) for iteration in self._iterations)
        return tuple(Sample(i.run, i.number, scan.nodes, scan.saved_bytes) for i, scan in firsts if scan)


def time_of(lane: Lane) -> Time:
    return math.inf if lane.run is None else lane.run, math.inf if lane.iteration is None else lane.iteration


def in_order(lanes: Iterable[Lane]) -> list[Lane]:
    """The lanes in time order, each standing only for the iterations up to the next."""
    ordered = sorted(lanes, key=time_of)
    for index, (lane, following) in enumerate(itertools.pairwise(ordered.copy())):
        if lane.run == following.run and lane.iteration and following.iteration:
            ordered[index] = replace(lane, folded=min(lane.folded, following.iteration - lane.iteration - 1))
    return ordered


def _is_outside_loop(made: Moment, iteration: Iteration) -> bool:
    turns = iteration.passes[0].moment.turns
    return bool(turns) and turns[-1].loop not in [turn.loop for turn in made.turns]


def _iterations(passes: Sequence[Pass]) -> list[Iteration]:
    """The passes by iteration. A new one begins when a line runs backward again."""
    iterations: list[Iteration] = []
    for current in passes:
        last = iterations[-1] if iterations else None
        if last is None or last.run != current.moment.run:
            iterations.append(Iteration(current.moment.run, 1))
        elif not all(earlier.same_iteration(current) for earlier in last.passes):
            iterations.append(Iteration(last.run, last.number + 1))
        iterations[-1].passes.append(current)
    return iterations

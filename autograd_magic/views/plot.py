"""Small line charts of what the graphs hold as iterations go by, before and after a repair."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from autograd_magic.schema import Contents, Graph
from autograd_magic.views import wording

WIDTH, HEIGHT = 280, 124
LEFT, RIGHT, TOP, BOTTOM = 50, 268, 16, 94  # of the area that the lines are drawn in
_MOST_POINTS = 32
_MOST_LEAKS = 3
_MOST_X_TICKS, _MOST_Y_TICKS = 5, 3

Value = tuple[int, int, int]  # run, iteration and what is measured
Point = tuple[float, float]
Tick = tuple[float, str]


@dataclass(frozen=True)
class Series:
    """One program's values in a chart."""

    name: str  # "before" or "after"
    lines: tuple[tuple[Point, ...], ...]  # one for each run
    summary: str


@dataclass(frozen=True)
class Plot:
    """One chart, in the coordinates of its SVG."""

    title: str
    series: tuple[Series, ...]
    x_ticks: tuple[Tick, ...]
    y_ticks: tuple[Tick, ...]
    runs: tuple[Tick, ...]  # where each begins, if there are several


def plots(report: Contents) -> list[Plot]:
    """Charts of nodes and saved bytes. Nodes are counted for each leak, or else for all variables."""
    graphs = {"before": report.graph}
    if report.repair and report.repair.verified:
        graphs["after"] = report.repair.graph

    def plot(
        title: str, values: Callable[[Graph], Sequence[Value]], spell: Callable[[int], str]
    ) -> list[Plot]:
        histories = {name: own for name, graph in graphs.items() if (own := values(graph))}
        return [_plot(title, histories, spell)] if histories else []

    found = []
    for name in [growth.name for growth in report.graph.growth[:_MOST_LEAKS]]:
        found += plot(f"Graph nodes that `{name}` keeps", functools.partial(_kept_by, name), "{:,}".format)
    found = found or plot(
        "Live graph nodes",
        lambda graph: [(s.run, s.iteration, s.nodes) for s in graph.samples],
        "{:,}".format,
    )
    return found + plot(
        "Saved for backward",
        lambda graph: [(s.run, s.iteration, s.saved_bytes) for s in graph.samples],
        wording.size,
    )


def _kept_by(name: str, graph: Graph) -> Sequence[Value]:
    return next((growth.points for growth in graph.growth if growth.name == name), ())


def _plot(title: str, histories: Mapping[str, Sequence[Value]], spell: Callable[[int], str]) -> Plot:
    everything = sorted(value for own in histories.values() for value in own)
    lengths = {run: iteration for run, iteration, _ in everything}
    starts = dict(zip(lengths, itertools.accumulate(lengths.values(), initial=0), strict=False))
    total = sum(lengths.values())
    y_step = _step(max(value for _, _, value in everything), _MOST_Y_TICKS)
    peak = y_step * max(1, math.ceil(max(value for _, _, value in everything) / y_step))

    def x(run: int, iteration: int) -> float:
        return round(LEFT + (RIGHT - LEFT) * (starts[run] + iteration) / total, 1)

    def y(value: int) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * value / peak, 1)

    series = []
    for name, values in histories.items():
        runs = itertools.groupby(sorted(values), lambda value: value[0])
        lines = tuple(_thin([(x(run, at), y(value)) for _, at, value in own]) for run, own in runs)
        series.append(Series(name, lines, _summary([value for _, _, value in sorted(values)], spell)))
    x_step = _step(total, _MOST_X_TICKS)
    return Plot(
        title,
        tuple(series),
        tuple((x(run, at), f"{at:,}") for run, n in lengths.items() for at in range(x_step, n + 1, x_step)),
        tuple((y(value), spell(value).replace(".0 ", " ")) for value in range(0, peak + 1, y_step)),
        tuple((x(run, 0), f"run {run}") for run in lengths) if len(lengths) > 1 else (),
    )


def _step(extent: int, most: int) -> int:
    """The least of 1, 2, 5, 10, 20 and so on that divides the extent into no more parts than that."""
    steps = (digit * 10**power for power in itertools.count() for digit in (1, 2, 5))
    return int(next(step for step in steps if step * most >= extent))


def _summary(values: Sequence[int], spell: Callable[[int], str]) -> str:
    if spell(min(values)) == spell(max(values)):
        return f"steady at {spell(values[0])}" if len(values) > 1 else spell(values[0])
    ends = f"{spell(values[0])} → {spell(values[-1])}"
    return ends if max(values) in (values[0], values[-1]) else f"{ends}, peak {spell(max(values))}"


def _thin(points: Sequence[Point]) -> tuple[Point, ...]:
    stride = -(-len(points) // _MOST_POINTS)
    highest = min(points, key=lambda point: point[1])
    return tuple(sorted({*points[::stride], highest, points[-1]}))

"""The table of lifetimes: a row for each name, and in it a bar for each tensor that had the name."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from autograd_magic import phrases
from autograd_magic.schema import Contents, Crossing, Lane
from autograd_magic.views import wording

_MOST_ROWS_OF_A_FINDING = 4
_MOST_ROWS_OF_PARAMETERS = 6
_ROLES = {"plain state": "state with no graph"}


@dataclass(frozen=True)
class LifetimeRow:
    """One name, and its tensors from lane to lane."""

    label: str
    tensor: str  # the name that picking it selects; empty for the parameters
    role: str
    caption: str
    cells: tuple[str, ...]  # "new", "same", "unseen" or empty
    finding: int | None = None


def columns(report: Contents) -> list[Lane]:
    """The lanes that are stretches of time. A report of release 0.1 does not say which those are."""
    return [lane for lane in report.graph.lanes if lane.run is not None] or list(report.graph.lanes)


def headings(lanes: Sequence[Lane]) -> list[tuple[str, list[str]]]:
    """Each run, with a short title for each of its lanes."""

    def short(lane: Lane) -> str:
        if not lane.run:
            return "cells" if lane.run == 0 else lane.title
        if not lane.iteration:
            return "end" if lane.iteration is None else "set-up"
        return f"iter. {lane.iteration:,}{' …' if lane.folded else ''}"

    runs = itertools.groupby(lanes, lambda lane: lane.run)
    return [({None: "", 0: "Earlier"}.get(run, f"Run {run}"), list(map(short, own))) for run, own in runs]


def rows(report: Contents) -> list[LifetimeRow]:
    """The table's rows: those of the findings first, and the parameters last."""
    lanes = columns(report)
    tensors = wording.non_parameters(report)[: wording.LIFETIME_ROWS]
    found = []
    for index, finding in enumerate(report.findings):
        own = [crossing for crossing in report.crossings if crossing.finding == index]
        own = own or [c for c in tensors if c.finding is None and c.name in finding.tensors]
        own = [replace(crossing, role="at fault", finding=index) for crossing in own]
        if len(own) > _MOST_ROWS_OF_A_FINDING:
            found.append(_row(own[0], lanes, f"{own[0].name} and {len(own) - 1:,} more"))
        elif own:
            found += [_row(crossing, lanes) for crossing in own]
        else:  # no variable holds it, or it is another finding's too
            drawn = {node.lane for node in report.graph.nodes if index in node.findings}
            cells = tuple("new" if lane.id in drawn else "" for lane in lanes)
            name = phrases.outside_optimizer(next(iter(finding.tensors), ""))
            found.append(LifetimeRow(name, name, "at fault", f"at fault · {finding.made_at}", cells, index))
    shown = {row.tensor for row in found}
    found += [_row(c, lanes) for c in tensors if c.finding is None and c.name not in shown]
    groups = _parameter_groups(report)[:_MOST_ROWS_OF_PARAMETERS]
    return found + [_row(own[0], lanes, _label(own)) for own in groups]


def left_out(report: Contents) -> int:
    """How many tensors have no row."""
    others = [c for c in wording.non_parameters(report)[wording.LIFETIME_ROWS :] if c.finding is None]
    return len(others) + sum(map(len, _parameter_groups(report)[_MOST_ROWS_OF_PARAMETERS:]))


def _parameter_groups(report: Contents) -> list[list[Crossing]]:
    alike: dict[object, list[Crossing]] = {}
    for crossing in wording.parameters(report):
        alike.setdefault((crossing.made_at, crossing.lives), []).append(crossing)
    return list(alike.values())


def _label(parameters: Sequence[Crossing]) -> str:
    if len(parameters) == 1:
        return parameters[0].name
    owners = {crossing.name.partition(".")[0].partition("[")[0] for crossing in parameters}
    number = wording.count(len(parameters), "parameter")
    return f"{owners.pop()}: {number}" if len(owners) == 1 else number


def _row(crossing: Crossing, lanes: Sequence[Lane], label: str = "") -> LifetimeRow:
    cells = dict.fromkeys(crossing.unseen, "unseen")
    for life in crossing.lives or [crossing.lanes]:
        cells |= dict.fromkeys(life, "same") | dict.fromkeys(life[:1], "new")
    role = "leaf, no history" if crossing.role == "parameter" else _ROLES.get(crossing.role, crossing.role)
    return LifetimeRow(
        label or crossing.name,
        "" if crossing.role == "parameter" else crossing.name,
        crossing.role,
        f"{role} · {crossing.made_at}" if crossing.made_at else role,
        tuple(cells.get(lane.id, "") for lane in lanes),
        crossing.finding,
    )

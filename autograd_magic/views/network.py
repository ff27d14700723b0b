"""A report as the data that the scripts under static/ read, with each graph as a pyvis network."""

from __future__ import annotations

import json
from dataclasses import asdict
from typing import Any

from pyvis.network import Network

from autograd_magic.schema import Contents, Crossing, Place, TensorLayout
from autograd_magic.views import wording
from autograd_magic.views.figures import Figure, figures_of
from autograd_magic.views.html import render_interactive
from autograd_magic.views.layout import NODE_HEIGHT, SMALLEST_SCALE, TAG_HEIGHT
from autograd_magic.views.wording import one_line

_OPTIONS = {
    "autoResize": False,
    "physics": False,
    # The graph scrolls like the rest of the page, and never takes over the wheel.
    "interaction": {"dragNodes": False, "dragView": False, "zoomView": False, "selectable": False},
}
_TENSORS_DESCRIBED = 6


def view_data(report: Contents, then_run: bool = False, in_shell: bool = False) -> dict[str, Any]:
    """The report as plain JSON values. Only `markup` is HTML; scripts must treat the rest as text."""
    figures = figures_of(report)
    repair = report.repair
    repairs = [repair.edits, *(other.edits for other in repair.alternatives)] if repair else []
    return {
        "markup": render_interactive(report, figures, then_run, in_shell),
        "figures": {f"{figure.view} {figure.stage}": _network(report, figure) for figure in figures},
        "view": figures[0].view if figures else "lifetimes",
        "findings": [
            {"tensors": list(map(one_line, finding.tensors)), "places": [_place(finding.made_at)]}
            for finding in report.findings
        ],
        "tensors": [*map(_tensor, _described(report)), *_passing_tensors(report)],
        "repairs": [[asdict(edit) for edit in edits] for edits in repairs],
    }


def _network(report: Contents, figure: Figure) -> dict[str, Any]:
    placed = figure.placed
    described = {crossing.name for crossing in _described(report)}
    network = Network(directed=True)
    network.options = _OPTIONS
    for box in placed.boxes:
        node = box.node
        is_listed = node.kind != "parameter" or figure.view == "learning"
        network.add_node(
            node.id,
            label=box.label,
            shape="custom",
            x=box.x,
            y=box.y,
            width=box.width,
            height=NODE_HEIGHT,
            kind=node.kind,
            tone=box.tone,
            caption=box.caption,
            name=one_line(node.label),
            lane=next(band.title for band in reversed(placed.bands) if band.x < box.x),
            places=[_place(place) for place in node.places or [node.place] if place],
            tensors=[one_line(name) for name in node.tensors if is_listed or name in described],
            operations=[[one_line(name), number] for name, number in node.operations],
            findings=node.findings or [index for index in [node.finding] if index is not None],
        )
    for arrow in placed.arrows:
        edge, tag = arrow.edge, arrow.tag and {**asdict(arrow.tag), "height": TAG_HEIGHT}
        network.add_edge(
            edge.source, edge.target, stroke=arrow.stroke, finding=edge.finding, points=arrow.points, tag=tag
        )
    nodes, edges, *_, options = network.get_network_data()
    return {
        "title": figure.title,
        "nodes": nodes,
        "edges": edges,
        "curved": any(arrow.is_curve for arrow in placed.arrows),
        "options": json.loads(options),
        "lanes": [asdict(band) for band in placed.bands],
        "headings": [asdict(heading) for heading in placed.headings],
        "width": placed.width,
        "height": placed.height,
        "smallest": SMALLEST_SCALE,
    }


def _described(report: Contents) -> list[Crossing]:
    """The crossings that can be picked. A model may have thousands of parameters: a few of each group do."""
    groups = [node.tensors for node in report.graph.nodes if node.kind == "parameter"]
    groups.append(tuple(crossing.name for crossing in wording.parameters(report)))
    names = {name for group in groups for name in group[:_TENSORS_DESCRIBED]}
    rows = wording.non_parameters(report)[: wording.LIFETIME_ROWS]
    return rows + [crossing for crossing in wording.parameters(report) if crossing.name in names]


def _layout(tensor: Crossing | TensorLayout) -> dict[str, Any]:
    return {
        "name": one_line(tensor.name),
        "shape": wording.shape(tensor),
        "dtype": one_line(tensor.dtype),
        "device": one_line(tensor.device),
    }


def _passing_tensors(report: Contents) -> list[dict[str, Any]]:
    """The tensors that are drawn, but outlive nothing: a function's locals, say."""
    described = {crossing.name for crossing in _described(report)}
    found = {layout.name: (layout, node) for node in report.graph.nodes for layout in node.layouts}
    return [
        {**_layout(layout), "place": _place(node.place)}
        for name, (layout, node) in found.items()
        if name not in described
    ]


def _tensor(crossing: Crossing) -> dict[str, Any]:
    return {
        **_layout(crossing),
        "role": crossing.role,
        "place": _place(crossing.made_at),
        "cut": _place(crossing.cut_at),
    }


def _place(place: Place | None) -> dict[str, str] | None:
    return {"where": one_line(str(place)), "text": one_line(place.text)} if place else None

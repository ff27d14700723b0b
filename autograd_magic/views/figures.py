"""The pictures of a report, laid out: its graph and what learns, each before and after the fix."""

from __future__ import annotations

from typing import Literal, NamedTuple

from autograd_magic.schema import Contents, Graph
from autograd_magic.views.layout import Layout, Stroke, lay_out
from autograd_magic.views.learning_layout import lay_out_learning
from autograd_magic.views.marks import edge_tags

View = Literal["graph", "learning"]

_LEGENDS: dict[View, dict[Stroke, str]] = {
    "graph": {
        "flow": "data and graph",
        "fault": "at fault",
        "broken": "cut, and at fault",
        "cut": "values only",
    },
    "learning": {
        "trains": "trains",
        "flow": "unknown: the check saw no step",
        "unused": "no update comes of it",
        "fault": "the gradient is lost",
        "broken": "missing",
    },
}


class Figure(NamedTuple):
    """One picture of a report."""

    view: View
    stage: Literal["before", "after"]
    placed: Layout

    @property
    def title(self) -> str:
        subject = "The autograd graph" if self.view == "graph" else "What learns from what"
        return subject if self.stage == "before" else f"{subject}, after the fix"

    @property
    def mends_learning(self) -> bool:
        return self.view == "learning" and any(box.tone == "repaired" for box in self.placed.boxes)

    @property
    def legend(self) -> dict[Stroke, str]:
        drawn = {arrow.stroke for arrow in self.placed.arrows}
        return {stroke: words for stroke, words in _LEGENDS[self.view].items() if stroke in drawn}

    @property
    def description(self) -> str:
        """The picture in words, for those who cannot see it."""
        if self.view == "graph":
            return f"{self.title}, in lanes: {'; '.join(band.title for band in self.placed.bands)}"
        boxes = (f"{box.label} ({box.caption})" for box in self.placed.boxes if box.node.kind != "backward")
        return f"{self.title}: {'; '.join(boxes)}"


def figures_of(report: Contents) -> list[Figure]:
    """A report's pictures, the one to open on first. Only a verified repair is drawn."""
    befores: dict[View, Layout | None] = {"graph": _graph(report, report.graph)}
    befores["learning"] = lay_out_learning(report)
    afters: dict[View, Layout | None] = {}
    if report.repair and report.repair.verified:
        afters = {"graph": _graph(report, report.repair.graph), "learning": lay_out_learning(report, True)}
    figures = []
    for view, before in befores.items():
        figures += [Figure(view, "before", before)] if before else []
        figures += [Figure(view, "after", after)] if before and (after := afters.get(view)) else []
    marked = {own.finding for own in report.routes} | {own.finding for own in report.trainables}
    is_about_learning = bool(report.findings) and marked.issuperset(range(len(report.findings)))
    return sorted(figures, key=lambda figure: (figure.view == "learning") != is_about_learning)


def _graph(report: Contents, graph: Graph) -> Layout | None:
    cuts = {index for index, finding in enumerate(report.findings) if finding.kind == "cut-graph"}
    return lay_out(graph, edge_tags(report, graph), cuts) if graph.nodes else None

"""A report as HTML. The static report and the widget share the templates, which escape all text."""

from __future__ import annotations

import base64
from typing import Any

import jinja2
from markupsafe import Markup

from autograd_magic.report import Graph, Report
from autograd_magic.views import assets, diff, layout, lifetimes, plot, wording
from autograd_magic.views.learning import what_learns
from autograd_magic.views.marks import edge_tags


def render_html(report: Report, *, then_run: bool = False, widget_follows: bool = False) -> str:
    """The static report, with its styles and a picture of the graph. It needs no script and no kernel.

    With `widget_follows`, it gives way to the widget in the next output, once that is drawn.
    """
    styles = assets.styles(*assets.REPORT_STYLES, *(["handover.css"] if widget_follows else []))
    return _render_report(report, then_run, styles=styles, interactive=False, widget_follows=widget_follows)


def render_interactive(report: Report, then_run: bool) -> str:
    """The markup that the scripts under static/ bring to life."""
    return _render_report(report, then_run, styles="", interactive=True, widget_follows=False)


def render_progress(message: str, preview: Report | None) -> str:
    """What a check is doing, under what it has found so far."""
    findings = preview.findings if preview else ()
    styles = assets.styles("palette.css", "report.css")
    return render_template("progress.html", message=message, findings=findings, styles=styles)


def render_picture(placed: layout.Layout) -> str:
    """A graph as an SVG document."""
    return render_template("picture.svg", placed=placed, styles=assets.styles("palette.css", "picture.css"))


def render_template(name: str, **values: Any) -> str:
    return _TEMPLATES.get_template(name).render(values)


def _render_report(report: Report, then_run: bool, **options: Any) -> str:
    placed = layout.lay_out(report.graph, edge_tags(report, report.graph))
    # Untrusted notebooks drop inline SVG, but keep an image.
    picture = base64.b64encode(render_picture(placed).encode()).decode()
    options |= {"placed": placed, "picture": picture, "figure_width": _figure_width(report, placed)}
    return render_template("report.html", report=report, then_run=then_run, **options)


def _figure_width(report: Report, before: layout.Layout) -> int:
    """The room that the figure needs to stay beside the findings, with both graphs legible."""
    repaired = report.repair.graph if report.repair else Graph()
    after = layout.lay_out(repaired, edge_tags(report, repaired))
    return round(max(420, 0.85 * before.width, 0.76 * after.width))


def _prose(text: str) -> Markup:
    pieces = wording.code_spans(wording.printable(text))
    return Markup().join(Markup("<code>{}</code>").format(piece) if code else piece for piece, code in pieces)


def _printable(value: object) -> object:
    return value if isinstance(value, Markup) else wording.printable(str(value))


class _UnindentedLoader(jinja2.PackageLoader):
    """Templates are indented for their readers; notebooks need not store that."""

    def get_source(self, environment: jinja2.Environment, template: str) -> Any:
        source, *rest = super().get_source(environment, template)
        return "\n".join(line.strip() for line in source.splitlines()), *rest


_TEMPLATES = jinja2.Environment(
    loader=_UnindentedLoader("autograd_magic.views"),
    autoescape=True,
    finalize=_printable,
    trim_blocks=True,
    undefined=jinja2.StrictUndefined,
)
_TEMPLATES.filters["prose"] = _prose
_TEMPLATES.globals["lifetimes"] = lifetimes
_TEMPLATES.globals.update(
    wording=wording, hunks=diff.hunks, layout=layout, plot=plot, what_learns=what_learns
)

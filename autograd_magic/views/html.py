"""A report as HTML. The static report and the widget share the templates, which escape all text."""

from __future__ import annotations

import base64
from collections.abc import Sequence
from typing import Any

import jinja2
from markupsafe import Markup

from autograd_magic.schema import Contents
from autograd_magic.views import assets, diff, layout, lifetimes, plot, wording
from autograd_magic.views.figures import Figure, figures_of
from autograd_magic.views.learning import what_learns

_NARROWEST_FIGURE = 420  # pixels


def render_html(report: Contents, *, then_run: bool = False, widget_follows: bool = False) -> str:
    """The static report, with its styles and pictures. It needs no script and no kernel, and offers none.

    With `widget_follows`, it gives way to the widget in the next output, once that is drawn.
    """
    styles = assets.styles(*assets.REPORT_STYLES, *(["handover.css"] if widget_follows else []))
    options = {"interactive": False, "in_shell": False, "widget_follows": widget_follows}
    return _render_report(report, figures_of(report), styles=styles, then_run=then_run, **options)


def render_interactive(report: Contents, figures: Sequence[Figure], then_run: bool, in_shell: bool) -> str:
    """The markup that the scripts under static/ bring to life."""
    options = {"interactive": True, "in_shell": in_shell, "widget_follows": False}
    return _render_report(report, figures, styles="", then_run=then_run, **options)


def render_progress(message: str, preview: Contents | None) -> str:
    """What a check is doing, under what it has found so far."""
    findings = preview.findings if preview else ()
    styles = assets.styles("palette.css", "report.css")
    return render_template("progress.html", message=message, findings=findings, styles=styles)


def render_picture(placed: layout.Layout) -> str:
    """A graph as an SVG document."""
    return render_template("picture.svg", placed=placed, styles=assets.styles("palette.css", "picture.css"))


def render_template(name: str, **values: Any) -> str:
    return _TEMPLATES.get_template(name).render(values)


def _render_report(report: Contents, figures: Sequence[Figure], **options: Any) -> str:
    # The room that the figure needs to stay beside the findings, and be legible.
    widths = (figure.placed.width for figure in figures if figure.stage == "before")
    width = max(_NARROWEST_FIGURE, round(layout.SMALLEST_SCALE * max(widths, default=0)))
    return render_template("report.html", report=report, figures=figures, figure_width=width, **options)


def _picture_url(placed: layout.Layout) -> str:
    return f"data:image/svg+xml;base64,{base64.b64encode(render_picture(placed).encode()).decode()}"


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
_TEMPLATES.globals.update(
    wording=wording,
    hunks=diff.hunks,
    layout=layout,
    lifetimes=lifetimes,
    plot=plot,
    what_learns=what_learns,
    picture_url=_picture_url,
)

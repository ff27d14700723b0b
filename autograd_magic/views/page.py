"""Reports as one interactive page that needs no kernel and no network."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from autograd_magic.schema import Contents
from autograd_magic.views import assets
from autograd_magic.views.html import render_html, render_template
from autograd_magic.views.network import view_data


class Section(NamedTuple):
    """A part of a page: a report under a heading, or words alone."""

    heading: str
    paragraphs: Sequence[str]
    report: Contents | None


def render_page(report: Contents) -> str:
    return render_sections([Section("", (), report)])


def render_sections(sections: Sequence[Section]) -> str:
    return render_template(
        "page.html",
        sections=sections,
        render_html=render_html,
        view_data=view_data,
        styles=assets.styles("page.css", *assets.INTERACTIVE_STYLES),
        vis_network=assets.vis_network(),
        script=assets.script("page.js"),
    )

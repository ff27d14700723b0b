"""The interactive report, as an anywidget."""

from __future__ import annotations

import base64
import json
import zlib

import anywidget
import traitlets

from autograd_magic.schema import Contents
from autograd_magic.views import assets
from autograd_magic.views.network import view_data


class ReportWidget(anywidget.AnyWidget):
    """One report. vis-network is sent when a page asks: as state, it would be saved with every report."""

    _esm = assets.script("widget.js")
    _css = assets.styles(*assets.INTERACTIVE_STYLES)
    # Deflated JSON in base64: some hosts save it in the notebook, and it is very repetitive.
    data = traitlets.Unicode().tag(sync=True)

    def __init__(self, report: Contents, then_run: bool = False) -> None:
        text = json.dumps(view_data(report, then_run, in_shell=True), separators=(",", ":"))
        super().__init__(data=base64.b64encode(zlib.compress(text.encode())).decode())
        self.on_msg(_answer)

    def close(self) -> None:
        if self.comm is not None:
            self.layout.close()  # a widget of its own, which ipywidgets would keep for ever
        super().close()


def _answer(widget: ReportWidget, message: object, buffers: object) -> None:
    if message == {"type": "need-vis"}:
        widget.send({"type": "vis"}, buffers=[assets.vis_network().encode()])

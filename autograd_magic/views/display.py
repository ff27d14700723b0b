"""Shows one check, from its progress to its report, in whatever runs the shell."""

from __future__ import annotations

import shutil
import sys
import uuid
import weakref
from typing import TYPE_CHECKING

from autograd_magic.schema import Contents
from autograd_magic.views import hosts, wording
from autograd_magic.views.text import render_text

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

    from autograd_magic.views.widget import ReportWidget

# A deleted cell never says so. Beyond this many, the oldest widget gives way to its static report.
MOST_WIDGETS = 50

_widgets: weakref.WeakKeyDictionary[InteractiveShell, dict[str, ReportWidget]] = weakref.WeakKeyDictionary()


class Display:
    """The output of one check. Call `progress` and `preview` at will, `show` at most once, `close` always.

    A new display with the same `cell_key` frees the previous one's widget.
    """

    def __init__(self, cell_key: str | None, text_only: bool, shell: InteractiveShell) -> None:
        key = cell_key or uuid.uuid4().hex
        if previous := _widgets.get(shell, {}).pop(key, None):
            previous.close()
        self._screen = _Notebook(key, shell) if hosts.has_kernel(shell) and not text_only else _Console()
        self._message = "Checking"
        self._preview: Contents | None = None

    def progress(self, message: str) -> None:
        self._message = message
        self._screen.show_progress(message, self._preview)

    def preview(self, report: Contents) -> None:
        """Show the diagnosis while repairs are still being tried."""
        self._preview = report
        self._screen.show_progress(self._message, report)

    def show(self, report: Contents, then_run: bool = False) -> None:
        self._screen.show_report(report, then_run)

    def close(self) -> None:
        self._screen.clear_progress()


def close_widgets(shell: InteractiveShell) -> None:
    """Free every widget that checks in this shell have shown."""
    for widget in _widgets.pop(shell, {}).values():
        widget.close()


class _Console:
    """Text on standard output. Progress shows only on a terminal, where it can be erased."""

    def __init__(self) -> None:
        self._progress_shown = False

    def show_progress(self, message: str, preview: Contents | None) -> None:
        if hosts.is_terminal(sys.stdout):
            found = f"{wording.count(len(preview.findings), 'finding')}. " if preview else ""
            line = wording.one_line(f"{found}{message}...")[: shutil.get_terminal_size().columns - 1]
            print(f"\r\x1b[K{line}", end="", flush=True)
            self._progress_shown = True

    def clear_progress(self) -> None:
        if self._progress_shown:
            print("\r\x1b[K", end="", flush=True)
            self._progress_shown = False

    def show_report(self, report: Contents, then_run: bool) -> None:
        self.clear_progress()
        print(render_text(report, hosts.wants_colour(sys.stdout), then_run=then_run), flush=True)


class _Notebook:
    """HTML and a widget. Their libraries are slow to import, so they are imported on use."""

    def __init__(self, key: str, shell: InteractiveShell) -> None:
        self._key = key
        self._shell = shell
        self._progress_id: str | None = None

    def show_progress(self, message: str, preview: Contents | None) -> None:
        from autograd_magic.views.html import render_progress

        data = {"text/html": render_progress(message, preview), "text/plain": wording.one_line(message)}
        update = self._progress_id is not None
        self._progress_id = self._progress_id or uuid.uuid4().hex
        self._shell.display_pub.publish(data, transient={"display_id": self._progress_id}, update=update)

    def clear_progress(self) -> None:
        # Emptied, since clear_output would also take what the cell showed before the check.
        if self._progress_id:
            self._shell.display_pub.publish(
                hosts.BLANK, transient={"display_id": self._progress_id}, update=True
            )
            self._progress_id = None

    def show_report(self, report: Contents, then_run: bool) -> None:
        from autograd_magic.views.html import render_html

        widget = self._open_widget(report, then_run) if report.graph.nodes or report.findings else None
        separate = widget is not None and hosts.needs_separate_outputs(self._shell)
        static = {
            "text/html": render_html(report, then_run=then_run, widget_follows=separate),
            "text/plain": render_text(report, then_run=then_run),
        }
        outputs = [hosts.Output(static, {})] if separate or widget is None else []
        if widget is not None:
            outputs.append(hosts.widget_output(widget, hosts.BLANK if separate else static))
        self.clear_progress()
        for output in outputs:
            self._shell.display_pub.publish(output.data, output.metadata)

    def _open_widget(self, report: Contents, then_run: bool) -> ReportWidget:
        from autograd_magic.views.widget import ReportWidget

        widgets = _widgets.setdefault(self._shell, {})
        if len(widgets) >= MOST_WIDGETS:
            widgets.pop(next(iter(widgets))).close()
        widgets[self._key] = ReportWidget(report, then_run)
        return widgets[self._key]

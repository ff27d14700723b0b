"""Watch mode's notes and the table of tensors, as text and as HTML."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

from autograd_magic.live_records import Census, CensusRow, Note
from autograd_magic.schema import Origin
from autograd_magic.views import assets, hosts, text, wording

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

_HEADINGS = {"name": "Holder", "made": "Made in", "state": "Graph", "nodes": "Nodes", "size": "Keeps alive"}
_NUMBERS = ("nodes", "size")
_KEPT_BY = {
    "variable": "",
    "gradient": "a gradient with a graph",
    "output": "a cell's output",
    "traceback": "the last traceback",
    "unknown": "no name found",
}


def show_note(shell: InteractiveShell, note: Note, cell: Origin) -> None:
    call = "%autograd_check" if cell.cell is None else f"%autograd_check {cell.cell}"
    if note.is_lead:
        goal = "To find the line at fault, and try fixes"
    else:
        goal = "For a verified fix" if note.tensors else "To find the tensor, and a verified fix"
    closing = [*filter(None, [note.advice]), f"{goal}, run `{call}` in a new cell."]
    colour = not hosts.has_kernel(shell) and hosts.wants_colour(sys.stdout)
    _show(shell, text.render_note(note, closing, colour), "note.html", note=note, closing=closing)


def show_census(shell: InteractiveShell, census: Census) -> None:
    table = census_table(census)
    _show(shell, _as_text(**table), "census.html", headings=_HEADINGS, **table)


def census_table(census: Census) -> dict[str, Any]:
    """A census's rows and summary, in the words that the magic and the sidebar share."""
    if not census.rows:
        unsure = "No holder of a graph was found, but one may be out of the search's reach."
        return {"rows": [], "summary": "Nothing holds a graph." if census.complete else unsure}
    summary = (
        f"{wording.count(len(census.rows), 'holder')}: {wording.count(census.nodes, 'node')} in all, "
        f"with {wording.size(census.saved_bytes)} saved for backward."
    )
    if not census.complete:
        summary += " There may be more: the search stops at a limit."
    return {"rows": [_row(row) for row in census.rows], "summary": summary}


def _row(row: CensusRow) -> dict[str, Any]:
    at_least = "" if row.exact else "≥ "
    return {
        "name": wording.one_line(row.name),
        "keeper": _KEPT_BY[row.kept_by],
        "made": row.made_in.title if row.made_in and (row.made_in.cell or row.made_in.file) else "",
        "cell": {"id": row.made_in.cell_id, "count": row.made_in.cell} if row.made_in else None,
        "state": "spent" if row.spent else "live",
        "nodes": f"{at_least}{row.nodes:,}",
        "size": f"{at_least}{wording.size(row.saved_bytes)}",
    }


def _as_text(rows: list[dict[str, Any]], summary: str) -> str:
    named = [{**row, "name": f"{row['name']} ({row['keeper']})"} if row["keeper"] else row for row in rows]
    table = [_HEADINGS, *named] if rows else []
    widths = {key: max((len(row[key]) for row in table), default=0) for key in _HEADINGS}
    lines = [
        "   ".join((str.rjust if key in _NUMBERS else str.ljust)(row[key], widths[key]) for key in _HEADINGS)
        for row in table
    ]
    return "\n".join([*lines, summary])


def _show(shell: InteractiveShell, plain: str, template: str, **values: Any) -> None:
    if not hosts.has_kernel(shell):
        print(plain, flush=True)
        return
    from autograd_magic.views.html import render_template

    styles = assets.styles("palette.css", "report.css", "census.css")
    shell.display_pub.publish(
        {"text/html": render_template(template, styles=styles, **values), "text/plain": plain}
    )

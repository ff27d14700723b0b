"""Tell from the text of what has run whether a fix is still about the code in the kernel."""

from __future__ import annotations

import ast
from collections import defaultdict
from dataclasses import dataclass

from autograd_magic.notebook.edited_history import EditedHistory
from autograd_magic.program.modules import read_module
from autograd_magic.program.recipe import Recipe
from autograd_magic.program.source import Source, Statement

AGAIN = "Check the cell again."


@dataclass(frozen=True, eq=False)
class Progress:
    """How much had happened in a shell."""

    cells: int
    revisions: int
    runs: int


def obstacle(recipe: Recipe, checked_at: Progress, history: EditedHistory) -> str | None:
    """What has changed under the fix since its check, if anything.

    Running a cell again as it was, or with the fix pasted in, is no obstacle.
    """
    numbers = range(checked_at.cells + 1, history.count + 1)
    since = [cell for cell in map(history.cell, numbers) if cell]
    for source in recipe.edited:
        title = source.origin.title
        now = history.revised(source.original, checked_at.revisions)
        if now.text.rstrip() != source.original.text.rstrip():
            return f"Another fix has changed {title} since the check. {AGAIN}"
        if reason := _of_module(source, recipe, history) if source.module else _of_cell(source, since):
            return reason
    return _redefinition(recipe, since)


def _of_module(source: Source, recipe: Recipe, history: EditedHistory) -> str | None:
    path, title = source.origin.file or "", source.origin.title
    on_disk = read_module(source.module or "", path)
    if on_disk and on_disk.text.rstrip().splitlines() == source.text.rstrip().splitlines():
        return None
    if not on_disk or source.original.text not in (on_disk.text, history.revised(on_disk).text):
        return f"`{title}` has changed since the check. {AGAIN}"
    if path in recipe.imported:
        return f"The cell loads `{title}` from its file, which is never written for you. Make the edit there."
    return None


def _of_cell(source: Source, since: list[Source]) -> str | None:
    own = [cell for cell in since if cell.origin.cell_id and cell.origin.cell_id == source.origin.cell_id]
    if own and own[-1].text.rstrip() not in (source.text.rstrip(), source.original.text.rstrip()):
        return f"{source.origin.title} has been changed and run since the check. {AGAIN}"
    return None


def _redefinition(recipe: Recipe, since: list[Source]) -> str | None:
    """The obstacle if a function that the trial ran, or the fix edits, has since got another body."""
    sources = {function.source for function in recipe.functions}.union(recipe.edited)
    names = {name for source in sources for name in source.function_names}
    cells = [cell for cell in since if cell.function_names & names and not cell.line_offset]
    latest = {_name(s): s for cell in cells for s in cell.statements if s.is_function}
    bodies: dict[str, set[str]] = defaultdict(set)
    for source in (revision for own in sources if not own.module for revision in (own, own.original)):
        for function in filter(lambda s: s.is_function and _name(s) in latest, source.statements):
            bodies[_name(function)].add(ast.dump(function.node))
    ran = set(map(_name, recipe.functions))
    for name, known in bodies.items():
        if (name in ran or len(known) > 1) and ast.dump(latest[name].node) not in known:
            return f"{latest[name].source.origin.title} has defined `{name}` anew since the check. {AGAIN}"
    return None


def _name(function: Statement) -> str:
    return f"{function.scope_name}.{function.name}".lstrip(".")

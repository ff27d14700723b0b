"""Say in one line how the user's code failed, and where."""

from __future__ import annotations

import os
import re
import traceback

from autograd_magic.program.modules import is_user_file
from autograd_magic.program.source import Source
from autograd_magic.schema import Edit
from autograd_magic.trace.errors import symptom_of

_CELL_FILE = re.compile(r"<(In \[\d+\])>")
_LONGEST_MESSAGE = 300


def may_follow_from(edit: Edit, error: BaseException) -> bool:
    """Is this what comes of an edit that took away a graph, or a name, which later code needs?"""
    if isinstance(error, (NameError, AttributeError)):
        removed = "\n".join(set(edit.before.split("\n")) - set(edit.after.split("\n")))
        return error.name in re.findall(r"\w+", removed)
    return symptom_of(error, reads_gradients=False) == "no-graph"


def describe_failure(error: BaseException, cell: Source) -> str:
    if isinstance(error, SyntaxError) and not cell.statements:
        return f"{cell.place(error.lineno or 1)} is not valid Python ({error.msg})"
    place = place_of(error, cell)
    if complaint := _argparse_complaint(error):
        return f"{place} rejected its arguments ({complaint}); give them after `--`"
    if isinstance(error, SystemExit):
        return f"{place} exited with {error.code!r}"
    message = str(error).strip().partition("\n")[0][:_LONGEST_MESSAGE].rstrip(".")
    reason = f"{type(error).__name__}{': ' if message else ''}{message}"
    if place == cell.origin.title and not isinstance(error, SyntaxError):  # no line of the user's was running
        return f"autograd-check itself failed on {place} ({reason}); please report this"
    return f"{place} raised {reason}"


def place_of(error: BaseException, cell: Source) -> str:
    """The innermost line of the user's that the error went through, or else the cell's title."""
    place = cell.origin.title
    for frame, line in traceback.walk_tb(error.__traceback__):
        filename = frame.f_code.co_filename
        if match := _CELL_FILE.fullmatch(filename):
            place = f"{match[1]}, line {line}"
        elif is_user_file(filename) or filename == cell.origin.file:
            place = f"{os.path.basename(filename)}, line {line}"
    return place


def _argparse_complaint(error: BaseException) -> str | None:
    """What argparse printed before it exited, which is not in the exception."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if frame.f_globals.get("__name__") == "argparse" and frame.f_code.co_name == "error":
            return frame.f_locals.get("message")
    return None

"""Say in one line how the user's code failed, and where."""

from __future__ import annotations

import os
import re
import traceback

from autograd_magic.program.modules import is_user_file
from autograd_magic.program.source import Source
from autograd_magic.schema import Edit

_CELL_FILE = re.compile(r"<(In \[\d+\])>")
_NO_GRAPH = re.compile("does not require grad|not have been used in the graph")
_LONGEST_MESSAGE = 300


def may_follow_from(edit: Edit, error: BaseException) -> bool:
    """Is this what comes of an edit that took away a graph, or a name, which later code needs?"""
    if isinstance(error, (NameError, AttributeError)):
        removed = "\n".join(set(edit.before.split("\n")) - set(edit.after.split("\n")))
        return error.name in re.findall(r"\w+", removed)
    return isinstance(error, RuntimeError) and _NO_GRAPH.search(str(error)) is not None


def describe_failure(error: BaseException, cell: Source) -> str:
    if isinstance(error, SyntaxError) and not cell.statements:
        return f"{cell.place(error.lineno or 1)} is not valid Python ({error.msg})"
    place, complaint = "", None
    for frame, line in traceback.walk_tb(error.__traceback__):
        filename = frame.f_code.co_filename
        if match := _CELL_FILE.fullmatch(filename):
            place = f"{match[1]}, line {line}"
        elif is_user_file(filename) or filename == cell.origin.file:
            place = f"{os.path.basename(filename)}, line {line}"
        elif frame.f_globals.get("__name__") == "argparse" and frame.f_code.co_name == "error":
            complaint = frame.f_locals.get("message")  # it was printed, and is not in the exception
    if complaint:
        return f"{place or cell.origin.title} rejected its arguments ({complaint}); give them after `--`"
    if isinstance(error, SystemExit):
        return f"{place or cell.origin.title} exited with {error.code!r}"
    message = str(error).strip().partition("\n")[0][:_LONGEST_MESSAGE].rstrip(".")
    reason = f"{type(error).__name__}{': ' if message else ''}{message}"
    if not place and not isinstance(error, SyntaxError):  # none of the user's code was running
        return f"autograd-check itself failed on {cell.origin.title} ({reason}); please report this"
    return f"{place or cell.origin.title} raised {reason}"

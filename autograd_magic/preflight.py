"""Reasons not to start a check, each as one clear message."""

from __future__ import annotations

import ast
import re
from types import TracebackType

from autograd_magic.program.ipython_syntax import shell_call
from autograd_magic.program.source import Source

OLDEST_TORCH = (2, 11)


def objection(cell: Source) -> str | None:
    """Why this cell cannot be checked here, if there is a reason."""
    return _about_code(cell) or about_torch()


def _about_code(cell: Source) -> str | None:
    try:
        compile(cell.python, "<cell>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    except SyntaxError as error:
        place = cell.place(error.lineno or 1)
        return f"The cell has a syntax error on line {place.line} (`{place.text}`): {error.msg}."
    except ValueError as error:
        return f"The cell is not valid Python: {error}."
    if not cell.statements:
        return "The cell is empty: put the magic above the code that trains."
    for method, name in filter(None, (shell_call(call) for s in cell.statements for call in s.calls)):
        if method.endswith("_magic") and name == "autograd_check":
            return "The cell itself calls `%autograd_check`, and checks cannot be nested."
        if method == "run_cell_magic":
            return (
                f"The cell is handed to `%%{name}`, so its code cannot be followed. "
                "Remove that line to check it."
            )
    return None


def about_torch() -> str | None:
    """Why the installed torch will not do, if it will not."""
    oldest = ".".join(map(str, OLDEST_TORCH))
    try:
        import torch
    except ImportError as error:
        return f"PyTorch cannot be imported in this kernel ({error}). Install torch {oldest} or newer."
    if tuple(map(int, re.findall(r"\d+", torch.__version__)[:2])) < OLDEST_TORCH:
        return f"This needs torch {oldest} or newer, and the kernel has {torch.__version__}."

    from autograd_magic.torch_api.requirements import missing_calls

    if missing := missing_calls():
        return (
            f"torch {torch.__version__} lacks `{missing[0]}`, which the check "
            "relies on. Upgrade autograd-magic."
        )
    return None


def without_our_frames(error: BaseException) -> BaseException:
    """The error, with a traceback that reads as it would without the magic."""
    kept: TracebackType | None = None
    entries = []
    entry = error.__traceback__
    while entry:
        entries.append(entry)
        entry = entry.tb_next
    for entry in reversed(entries):
        if entry.tb_frame.f_globals.get("__name__", "").partition(".")[0] != __package__:
            kept = TracebackType(kept, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return error.with_traceback(kept)

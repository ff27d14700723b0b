"""Compile and run statements as a notebook would."""

from __future__ import annotations

import ast
import contextlib
import inspect
import io
import itertools
import linecache
import os
import sys
import threading
from collections.abc import Iterator
from types import CodeType
from typing import Any, TextIO

from autograd_magic.program.ipython_syntax import split_lines
from autograd_magic.program.source import Source
from autograd_magic.trace.event_loop import wait_for

MOST_OUTPUT = 20_000
_DEEPEST = 10_000
_AWAIT = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT


@contextlib.contextmanager
def room_to_recurse() -> Iterator[None]:
    """Raise the recursion limit: Python compiles longer expressions from text than from a tree."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(max(limit, _DEEPEST))
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


@room_to_recurse()
def compile_groups(source: Source, groups: list[list[ast.stmt]], future_flags: int = 0) -> list[CodeType]:
    """Each group apart for a cell, all as one for a module. Renumbers their lines as the user sees them.

    Cells share their `from __future__` imports; a module has only its own.
    """
    filename = register_lines(source)
    whole = ast.Module([node for group in groups for node in group], [])
    ast.increment_lineno(ast.fix_missing_locations(whole), source.line_offset)
    if source.module:
        return [compile(whole, filename, "exec", dont_inherit=True)]
    futures = list(filter(is_future, whole.body))
    return [
        compile(ast.Module(body, []), filename, "exec", _AWAIT | future_flags, dont_inherit=True)
        for body in ([*futures, *itertools.filterfalse(is_future, group)] for group in groups)
    ]


def is_future(node: ast.stmt) -> bool:
    return isinstance(node, ast.ImportFrom) and node.module == "__future__"


def register_lines(source: Source) -> str:
    """The file name under which `inspect` and tracebacks find this source."""
    if source.origin.file and not source.previous:
        return source.origin.file
    filename = f"<{source.origin.title}{', edited' if source.previous else ''}>"
    lines = ["\n"] * source.line_offset + split_lines(source.python)
    linecache.cache[filename] = (len(source.python), None, lines, filename)
    return filename


def run_for_real(source: Source, namespace: dict[str, Any], future_flags: int = 0) -> Any:
    """Run a cell with no probes and no sandbox. Returns the value of a final expression."""
    __tracebackhide__ = True
    body = ast.parse(source.python).body
    codes = compile_groups(source, [[node] for node in body], future_flags)
    is_shown = isinstance(body[-1], ast.Expr) and not source.python.rstrip().endswith(";")
    for code in codes[:-1] if is_shown else codes:
        execute(code, namespace)
    if isinstance(body[-1], ast.Expr) and is_shown:
        return execute(
            compile(ast.Expression(body[-1].value), codes[-1].co_filename, "eval", _AWAIT), namespace
        )
    return None


def execute(code: CodeType, namespace: dict[str, Any]) -> Any:
    __tracebackhide__ = True
    result = eval(code, namespace)
    return wait_for(result) if code.co_flags & inspect.CO_COROUTINE else result


def ends_script(error: BaseException, source: Source) -> bool:
    """Is it a script's way to succeed, as with `sys.exit(main())`?"""
    return isinstance(error, SystemExit) and error.code in (0, None) and source.origin.file is not None


class CapturedOutput(io.TextIOBase):
    """Keeps the start of what is written to it. What older threads write goes on to `real`."""

    encoding = "utf-8"

    def __init__(self, real: TextIO) -> None:
        self._real, self._older_threads = real, set(threading.enumerate()) - {threading.current_thread()}
        self._parts: list[str] = []
        self._room = MOST_OUTPUT
        self._null: int | None = None

    @property
    def buffer(self) -> _Bytes:
        return _Bytes(self)

    def fileno(self) -> int:
        """Of the null device: what a child process or C code writes is dropped."""
        if self._null is None:
            self._null = os.open(os.devnull, os.O_WRONLY)
        return self._null

    def close(self) -> None:
        """Gives up the descriptor. Writing goes on working, for a logger that has kept this stream."""
        null, self._null = self._null, None
        with contextlib.suppress(OSError):
            # The cell may have closed it, and the number may be another file's by now.
            if null is not None and os.path.samestat(os.fstat(null), os.stat(os.devnull)):
                os.close(null)

    def writable(self) -> bool:
        return True

    def write(self, text: str) -> int:
        if threading.current_thread() in self._older_threads:
            return self._real.write(text)
        if self._room > 0:
            self._parts.append(text[: self._room])
            self._room -= len(text)
        return len(text)

    def text(self) -> str:
        # A progress bar redraws its line; keep the last drawing.
        lines = "".join(self._parts).replace("\r\n", "\n").split("\n")
        text = "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines)
        return text if self._room >= 0 else f"{text}\n[more output not kept]\n"


class _Bytes(io.RawIOBase):
    """`sys.stdout.buffer`."""

    def __init__(self, output: CapturedOutput) -> None:
        self._output = output

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._output.fileno()

    def write(self, data: Any) -> int:
        written = bytes(data)
        self._output.write(written.decode(errors="replace"))
        return len(written)


@contextlib.contextmanager
def captured_output() -> Iterator[CapturedOutput]:
    with (
        CapturedOutput(sys.stdout) as output,
        contextlib.redirect_stdout(output),
        contextlib.redirect_stderr(output),
    ):
        yield output

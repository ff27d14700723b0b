"""What a cell left: every variable in reach and, if it died, the statements that were running."""

from __future__ import annotations

import linecache
import traceback
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

from autograd_magic.live.bindings import IsHidden, LiveBinding, Stores, find_bindings, users_variables
from autograd_magic.program.modules import user_modules
from autograd_magic.program.program import Program
from autograd_magic.program.source import Source, Statement
from autograd_magic.trace.finder import TensorFinder
from autograd_magic.trace.scanner import MOST_ITEMS, MOST_OBJECTS

_LINES_COMPARED = 3


class KernelState:
    """The bindings of the globals, the user's modules and the frames of an error.

    Make it, and use it, under `graph.unobserved()`. `program` has the user's modules, as they run.
    """

    def __init__(
        self, error: BaseException | None, program: Program, namespace: Mapping[str, Any], is_hidden: IsHidden
    ) -> None:
        modules = user_modules(namespace, program.cell.text)
        self.program = program

        frames = list(traceback.walk_tb(error.__traceback__)) if error else []
        own = set(map(id, [namespace, *map(vars, modules)]))
        located = [
            (frame, self.statement_at(frame.f_code.co_filename, line))
            for frame, line in frames
            if id(frame.f_globals) in own
        ]
        self.calls = [statement for _, statement in located if statement]  # outermost first
        self.frames = [frame for frame, statement in located if statement]  # one for each call
        self.stores = Stores(self.program, (call.function for call in self.calls if call.function))

        finder = TensorFinder(namespace, MOST_ITEMS, MOST_OBJECTS)
        self.variables = users_variables(namespace, is_hidden)
        self.bindings: list[LiveBinding] = list(find_bindings(finder, self.variables))
        for frame, statement in located:
            if statement and statement.function:
                variables = [item for item in frame.f_locals.items() if item[0] != "_"]
                self.bindings += find_bindings(finder, variables, statement.function)
                self.variables += variables
        self.bindings += find_bindings(finder, [(module.__name__, module) for module in modules])

    @cached_property
    def read_keys(self) -> set[str]:
        """The names and keys that the cell, or any function that it may call, reads."""
        lines = [*self.program.cell.statements, *(s for f in self.stores.reachable for s in f.inner)]
        return {key for line in lines for key in line.read_keys}

    def innermost(self, site: Iterable[tuple[str, int]]) -> Statement | None:
        """The innermost statement of the user's among these files and lines."""
        return next(filter(None, (self.statement_at(file, line) for file, line in site)), None)

    def statement_at(self, filename: str, line: int) -> Statement | None:
        source = self._source_of(filename)
        if source is None:
            return None
        if not source.origin.file:  # the shell drops the blank lines at the top
            line += next((number for number, text in enumerate(source.python_lines) if text.strip()), 0)
        around = [s for s in source.statements if s.node.lineno <= line <= (s.node.end_lineno or 0)]
        return around[-1] if around else None

    def _source_of(self, filename: str) -> Source | None:
        if filename.startswith("<timed"):  # `%%time` compiles the cell again, and keeps no text
            return self.program.cell if self.program.cell.text.lstrip().startswith("%%") else None
        # The names that shells give to cells differ, but all of them register the text.
        lines = _code_lines(linecache.getlines(filename)) if not _is_library(filename) else []
        for source in reversed(self.program.sources):
            if source.origin.file:
                if source.origin.file == filename:
                    return source
            elif lines and _may_be(source, lines) and _code_lines(source.python_lines) == lines:
                return source
        return None


def _is_library(filename: str) -> bool:
    return "site-packages" in filename or "dist-packages" in filename


def _may_be(source: Source, lines: list[str]) -> bool:
    """Are the last of these lines in the source's text? This spares parsing most cells."""
    return all(line in source.text for line in lines[-_LINES_COMPARED:])


def _code_lines(lines: Iterable[str]) -> list[str]:
    return [line.strip() for line in lines if line.strip() and "get_ipython()" not in line]

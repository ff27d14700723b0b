"""Give live functions the plain code of their edited text."""

from __future__ import annotations

import ast
import contextlib
import linecache
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from types import CodeType, FunctionType
from typing import Any

from autograd_magic.program.ipython_syntax import split_lines
from autograd_magic.program.program import Program
from autograd_magic.program.source import Source
from autograd_magic.trace.execute import compile_groups
from autograd_magic.trace.functions import find_definitions, nested_code, users_functions

Namer = Callable[[str, int], str]  # registers the text of the cell with that number, and gives its file name


def namespaces_of(program: Program, namespace: dict[str, Any]) -> list[dict[str, Any]]:
    modules = (sys.modules.get(source.module) for source in program.sources if source.module)
    return [namespace, *(vars(module) for module in modules if module)]


def swaps_for(
    program: Program, namespace: dict[str, Any], name_cell: Namer, future_flags: int
) -> dict[FunctionType, CodeType]:
    """New code for each function of an edited source, found as a trial finds it. Its lines may have moved."""
    revisions = {source.original: source for source in program.sources if source.text != source.original.text}
    original = Program(program.cell.original, tuple(source.original for source in program.context))
    definitions = find_definitions(original, users_functions(namespaces_of(program, namespace)))
    codes: dict[str, CodeType] = {}
    for source in revisions.keys() & {definition.source for definition in definitions.values()}:
        codes.update(_compiled(revisions[source], name_cell, future_flags))
    found = ((function, codes.get(definition.id)) for function, definition in definitions.items())
    return {f: code for f, code in found if code and code.co_freevars == f.__code__.co_freevars}


def _compiled(source: Source, name_cell: Namer, future_flags: int) -> Iterator[tuple[str, CodeType]]:
    """The code of each `def`, by the id of its statement."""
    offset, lines = source.line_offset, source.python_lines
    if not offset and not source.origin.file:  # a shell drops the blank lines at the top
        offset = -next((number for number, line in enumerate(lines) if line.strip()), 0)
    text = "\n" * offset + "".join(lines[max(0, -offset) :])
    filename = source.origin.file or name_cell(text, source.origin.cell or 0)
    groups = [[node] for node in ast.parse(source.python).body]
    compiled = compile_groups(replace(source, line_offset=offset), groups, future_flags)
    codes = nested_code(_renamed(code, filename) for code in compiled)
    by_position = {(code.co_name, code.co_firstlineno - offset): code for code in codes}
    for statement in filter(lambda statement: statement.is_function, source.statements):
        first = min(node.lineno for node in (statement.node, *getattr(statement.node, "decorator_list", ())))
        if code := by_position.get((statement.name, first)):
            yield statement.id, code


def _renamed(code: CodeType, filename: str) -> CodeType:
    constants = (_renamed(c, filename) if isinstance(c, CodeType) else c for c in code.co_consts)
    return code.replace(co_filename=filename, co_consts=tuple(constants))


def show_lines(path: str, text: str) -> None:
    """Have tracebacks and `inspect` read this text for a file, until the file itself changes."""
    with contextlib.suppress(OSError):
        status = os.stat(path)
        lines = [line.rstrip("\r\n") + "\n" for line in split_lines(text)]
        linecache.cache[path] = (status.st_size, status.st_mtime, lines, path)

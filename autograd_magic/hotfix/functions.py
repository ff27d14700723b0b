"""Give live functions the plain code of their edited text."""

from __future__ import annotations

import ast
import contextlib
import linecache
import os
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType
from typing import Any

from autograd_magic.program.ipython_syntax import split_lines
from autograd_magic.program.program import Program
from autograd_magic.program.source import Source
from autograd_magic.trace.execute import compile_groups
from autograd_magic.trace.functions import find_definitions, nested_code, users_functions

Namer = Callable[[Source], str]  # registers a cell's lines, and gives the file name that they have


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
        edited = revisions[source]
        codes.update(_compiled(edited, edited.origin.file or name_cell(edited), future_flags))
    found = ((function, codes.get(definition.id)) for function, definition in definitions.items())
    return {f: code for f, code in found if code and code.co_freevars == f.__code__.co_freevars}


def _compiled(source: Source, filename: str, future_flags: int) -> Iterator[tuple[str, CodeType]]:
    """The code of each `def`, by the id of its statement."""
    groups = [[node] for node in ast.parse(source.python).body]
    codes = nested_code(_renamed(code, filename) for code in compile_groups(source, groups, future_flags))
    by_position = {(code.co_name, code.co_firstlineno - source.line_offset): code for code in codes}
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


def is_loaded_as(edited: Source, on_disk: Source) -> bool:
    """Does the module run that text, or has it been loaded from its file since?"""
    module = sys.modules.get(edited.module or "")
    functions = list(_functions_in(vars(module))) if module else []
    known = [len(find_definitions(Program(source), functions)) for source in (edited, on_disk)]
    return module is not None and known[0] >= known[1]


def _functions_in(namespace: dict[str, Any]) -> Iterator[FunctionType]:
    """Those that its names lead to now. Older objects may have kept others."""
    classes = (value for value in namespace.values() if issubclass(type(value), type))
    for value in (*namespace.values(), *(member for kind in classes for member in vars(kind).values())):
        if type(value) is FunctionType and value.__globals__ is namespace:
            yield value

"""Put probed, and possibly edited, code into the user's live functions for one trial."""

from __future__ import annotations
import __future__

import ast
import contextlib
import gc
import importlib.abc
import importlib.machinery
import re
import sys
import weakref
from collections.abc import Iterable, Iterator, Sequence
from types import CodeType, FunctionType, ModuleType
from typing import Any

from autograd_magic.program.modules import is_user_file, read_module
from autograd_magic.program.program import Program
from autograd_magic.program.source import Source, Statement
from autograd_magic.trace.execute import room_to_recurse
from autograd_magic.trace.probes import probed_code
from autograd_magic.trace.records import Trace
from autograd_magic.trace.timeline import Timeline

_Behaviours = dict[tuple[Any, ...], list[int]]  # indices of statements, which would keep their source alive
_known: weakref.WeakKeyDictionary[Source, dict[int, _Behaviours]] = weakref.WeakKeyDictionary()


def nested_code(codes: Iterable[CodeType]) -> Iterator[CodeType]:
    pending = list(codes)
    while pending:
        yield (code := pending.pop())
        pending += [constant for constant in code.co_consts if isinstance(constant, CodeType)]


def _definitions(source: Source, codes: Iterable[CodeType], offset: int) -> dict[CodeType, Statement]:
    """The `def` that each function's code came from."""
    by_position = {}
    for statement in source.statements:
        if statement.is_function:
            first = min(node.lineno for node in (statement.node, *statement.node.decorator_list))  # type: ignore[attr-defined]
            by_position[statement.name, first + offset] = statement
    positions = ((code, (code.co_name, code.co_firstlineno)) for code in nested_code(codes))
    return {code: by_position[position] for code, position in positions if position in by_position}


def _behaviour(code: CodeType) -> tuple[Any, ...]:
    """What a function does, apart from where it stands."""
    constants = [_behaviour(c) if isinstance(c, CodeType) else repr(_unpadded(c)) for c in code.co_consts]
    return code.co_name, code.co_code, code.co_names, code.co_varnames, code.co_freevars, *constants


def _unpadded(constant: object) -> object:
    """IPython empties lines of spaces before it compiles a cell, also inside strings."""
    return re.sub(r"(?m)^[ \t]+$", "", constant) if isinstance(constant, str) else constant


def _twins(source: Source, future_flags: int, behaviour: tuple[Any, ...]) -> list[Statement]:
    by_flags = _known.setdefault(source, {})
    if future_flags not in by_flags:
        by_flags[future_flags] = _behaviours(source, future_flags)
    return [source.statements[index] for index in by_flags[future_flags].get(behaviour, ())]


@room_to_recurse()
def _behaviours(source: Source, future_flags: int) -> _Behaviours:
    if not source.statements:
        return {}
    # Bytecode depends on whether imports are compiled alongside; IPython compiles them apart.
    whole, body = [source.tree], source.tree.body
    apart = [] if source.module or len(body) == 1 else [ast.Module([node], []) for node in body]
    found: _Behaviours = {}
    for tree in apart + whole:
        with contextlib.suppress(SyntaxError):
            code = compile(tree, "", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT | future_flags, dont_inherit=True)
            for inner, statement in _definitions(source, [code], 0).items():
                found.setdefault(_behaviour(inner), []).append(statement.index)
    return found


def users_functions(namespaces: Sequence[dict[str, Any]]) -> list[FunctionType]:
    own = set(map(id, namespaces))
    return [f for f in gc.get_referrers(*namespaces) if type(f) is FunctionType and id(f.__globals__) in own]


def find_definitions(program: Program, functions: Iterable[FunctionType]) -> dict[FunctionType, Statement]:
    """The `def` behind each live function. One whose text has changed since it ran has none."""
    files = {source.origin.file for source in program.sources}
    definitions = {}
    for function in functions:
        code = function.__code__
        behaviour, flags = _behaviour(code), code.co_flags & __future__.annotations.compiler_flag
        # A module's function may have a twin in the cell that it was copied from.
        home = code.co_filename if code.co_filename in files else None
        owners = getattr(code, "co_qualname", function.__qualname__).split(".")
        for source in reversed(program.defining(code.co_name)):
            if source.origin.file != home:
                continue
            # Two classes may have methods that read the same.
            twins = _twins(source, flags, behaviour)
            if twins := [twin for twin in twins if twin.class_name in (None, *owners)]:
                definitions[function] = min(twins, key=lambda s: abs(s.node.lineno - code.co_firstlineno))
                break
    return definitions


class ProbedProgram:
    """A trace's program, compiled for its timeline. The modules that the cell imports join the program."""

    def __init__(self, trace: Trace, timeline: Timeline, future_flags: int, values: bool) -> None:
        self._trace = trace
        self._values = values
        self.scopes: dict[int, Statement] = {}  # by id of the code that a frame runs
        self._timeline = timeline
        self._future_flags = future_flags
        self._revisions = {source.original: source for source in trace.program.sources}
        self._codes: dict[Source, list[CodeType]] = {}
        self._functions: dict[str, CodeType] = {}

    def code(self, source: Source) -> list[CodeType]:
        if source not in self._codes:
            self._timeline.register(source)
            self._codes[source] = codes = probed_code(
                source, self._timeline, self._future_flags, self._values
            )
            for code, statement in _definitions(source, codes, source.line_offset).items():
                self.scopes[id(code)] = statement
                self._functions[statement.id] = code
        return self._codes[source]

    def module_code(self, name: str, path: str) -> CodeType | None:
        source = next((s for s in self._revisions.values() if s.origin.file == path), None)
        if source is None and (source := read_module(name, path)):
            trace, known = self._trace, len(self._trace.imported)
            trace.imported += (source,)
            trace.program = Program(trace.program.cell, (*trace.imported, *trace.program.context[known:]))
        return self.code(source)[0] if source and source.statements else None

    @contextlib.contextmanager
    def installed(
        self, definitions: dict[FunctionType, Statement], keep_imports: bool = False
    ) -> Iterator[None]:
        originals = {function: function.__code__ for function in definitions}
        finder = _UserModuleFinder(self)
        try:
            for function, definition in definitions.items():
                self.code(self._revisions[definition.source])
                code = self._functions.get(definition.id)
                if code and code.co_freevars == function.__code__.co_freevars:
                    function.__code__ = code
            sys.meta_path.insert(0, finder)
            yield
        finally:
            for function, code in originals.items():
                function.__code__ = code
            with contextlib.suppress(ValueError):
                sys.meta_path.remove(finder)
            if not keep_imports:
                finder.forget_imports()


class _UserModuleFinder(importlib.abc.MetaPathFinder):
    """Probes the user's modules that a trial is the first to import, and forgets them after it."""

    def __init__(self, program: ProbedProgram) -> None:
        self._program = program
        self._names: list[str] = []

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name in sys.builtin_module_names:
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        if not spec or not spec.origin or not is_user_file(spec.origin):
            return None
        code = self._program.module_code(name, spec.origin)
        if code is None:
            return None
        if name not in sys.modules:
            self._names.append(name)
        spec.loader = _CodeLoader(code)
        return spec

    def forget_imports(self) -> None:
        # A part that stayed, such as a native one, would be missing from its package at the next import.
        packages = tuple(f"{name}." for name in self._names)
        for name in [*self._names, *(name for name in list(sys.modules) if name.startswith(packages))]:
            module = sys.modules.pop(name, None)
            package, _, child = name.rpartition(".")
            if package in sys.modules and vars(sys.modules[package]).get(child) is module:
                vars(sys.modules[package]).pop(child, None)


class _CodeLoader(importlib.abc.Loader):
    def __init__(self, code: CodeType) -> None:
        self._code = code

    def exec_module(self, module: ModuleType) -> None:
        exec(self._code, vars(module))

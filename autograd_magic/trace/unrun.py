"""Find the lines that a trace left out and a full run might not, and which of them could hide a fault."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from autograd_magic.program import syntax
from autograd_magic.program.inert import Inert
from autograd_magic.program.settings import Settings
from autograd_magic.program.source import Statement, blocks_of
from autograd_magic.trace.probes import is_probed
from autograd_magic.trace.records import Shortcut, Trace

_JUMPS = (ast.Return, ast.Continue, ast.Break, ast.Raise)
_PASSES = ("backward", "grad")


def unreached(trace: Trace, shortcuts: Sequence[Shortcut] | None = None) -> list[Statement]:
    """What never ran, and might have but for these shortcuts, or but for anything of our doing."""
    return _Search(trace, shortcuts).lines


def doubtful(trace: Trace, shortcuts: Sequence[Shortcut] | None = None) -> list[Statement]:
    """Those of them that may touch a graph, and the lines with such a part that never ran."""
    search, inert = _Search(trace, shortcuts), Inert(trace.program)
    found = {line for line in search.lines if not inert.statement(line)}
    found |= {line for line, arm in search.arms if not inert.value(arm, line)}
    return sorted(found, key=lambda line: line.serial)


def is_premature(trace: Trace, shortcut: Shortcut) -> bool:
    """Would it leave out a line that may touch a graph, or one that lets go of one?"""
    inert = Inert(trace.program)
    return bool(doubtful(trace, [shortcut])) or any(map(inert.replaces_graph, unreached(trace, [shortcut])))


def feeding_themselves(trace: Trace) -> list[Statement]:
    """The lines of shortened loops that alone renew a value from its last, and so have to run twice."""
    found = []
    for loop in dict.fromkeys(shortcut.statement for shortcut in trace.shortcuts):
        stores = Counter(key for line in loop.inner for key in line.stored_keys)
        found += [
            line
            for line in loop.inner
            if any(stores[key] == 1 for key in line.read_keys & set(map(syntax.key_of, line.targets)) if key)
        ]
    return list(dict.fromkeys(found))


def follows_from_shortcut(error: BaseException, statement: Statement, trace: Trace) -> bool:
    """Did a line that only reports fail for want of something that a shortcut kept from being stored?"""
    stopped = [calls[0] for calls in trace.abandoned]
    missing = {key for line in (*unreached(trace), *stopped) for key in line.stored_keys}
    if isinstance(error, (NameError, AttributeError)) and error.name:
        lacks = error.name in missing
    else:
        is_about_nothing = isinstance(error, (LookupError, ValueError, ZeroDivisionError))
        if is_about_nothing and not isinstance(error, KeyError):  # or about too few items
            missing |= {
                key
                for shortcut in trace.shortcuts
                for line in _repeated_by(shortcut)
                for key in line.stored_keys
            }
        lacks = is_about_nothing and not missing.isdisjoint(statement.read_keys)
    return lacks and Inert(trace.program).statement(statement)


def _repeated_by(shortcut: Shortcut) -> Iterator[Statement]:
    return (line for part in (shortcut.statement, *shortcut.functions) for line in part.inner)


class _Search:
    def __init__(self, trace: Trace, only: Sequence[Shortcut] | None) -> None:
        self.arms: list[tuple[Statement, ast.expr]] = []
        self._trace = trace
        self._found: dict[Statement, None] = {}
        shortcuts = trace.shortcuts if only is None else only
        repeated = dict.fromkeys(
            part for shortcut in shortcuts for part in (shortcut.statement, *shortcut.functions)
        )
        left = dict.fromkeys(line for calls in trace.abandoned for line in calls)
        live = [line for part in repeated for line in (part, *part.inner)]
        repeating = [*live, *self._called_by(self._not_run(live))]
        self._settings = Settings(trace.program, repeating, trace.taken, trace.settled)
        for part in repeated:
            self._visit([part] if not part.is_function else _children(part, blocks_of(part.node)[0]))
        for line in left:
            self._leave_out(self._not_run(_rest_after(line)))
        if only is None:
            for block in trace.swallowed:
                self._visit([block])
            self._leave_out(self._passes_to_come(live) if shortcuts else ())
        self._leave_out(self._called_by(self._found))
        self.lines = list(self._found)

    def _not_run(self, lines: Iterable[Statement]) -> list[Statement]:
        return [line for line in lines if line not in self._trace.executed and is_probed(line)]

    def _leave_out(self, lines: Iterable[Statement]) -> None:
        self._found.update(dict.fromkeys([line for line in lines if not _is_in_handler(line)]))

    def _visit(self, block: Sequence[Statement]) -> bool:
        """Says whether the block always ends in a jump, so that nothing after it can run."""
        has_jumped = False
        for line in block:
            if line.name or not is_probed(line):
                continue
            if line not in self._trace.executed:
                if has_jumped:
                    break
                self._leave_out(self._not_run(s for s in (line, *line.inner) if s.function is line.function))
                continue
            self._note_arms(line)
            branches = [_children(line, nodes) for nodes in blocks_of(line.node)]
            header = getattr(line.node, "test", None) or getattr(line.node, "iter", None)
            is_settled = header is not None and self._settings.decide(header, line)
            if is_settled:
                branches = [branch for branch in branches if not self._trace.executed.isdisjoint(branch)]
            jumps = [self._visit(branch) for branch in branches]
            is_guard = is_settled and isinstance(line.node, ast.If) and bool(jumps) and all(jumps)
            has_jumped = is_guard or isinstance(line.node, _JUMPS)
        return has_jumped

    def _note_arms(self, line: Statement) -> None:
        # An operand of `and` or `or` is a truth value, unless the line is there for its effects.
        kinds = (ast.IfExp, ast.BoolOp) if isinstance(line.node, ast.Expr) else ast.IfExp
        unprobed = {part for n in line.expressions if isinstance(n, ast.Lambda) for part in ast.walk(n)}
        for node in (n for n in line.expressions if isinstance(n, kinds) and n not in unprobed):
            left_out = [arm for key, arm in syntax.arms(node) if (line.serial, key) not in self._trace.taken]
            if left_out and not self._settings.decide(getattr(node, "test", node), line):
                self.arms += [(line, arm) for arm in left_out]

    def _called_by(self, lines: Iterable[Statement]) -> list[Statement]:
        """The lines of the functions that these name and that were never entered, at any depth."""
        pending, tried, found = list(lines), {"__init__"}, []
        while pending:
            for name in pending.pop().read_keys - tried:
                tried.add(name)
                functions = self._trace.program.functions_named(name)[-2:]
                if self._trace.entered.isdisjoint(functions):
                    found += (inner := self._not_run(s for function in functions for s in function.inner))
                    pending += inner
        return found

    def _passes_to_come(self, live: Sequence[Statement]) -> Iterator[Statement]:
        """A function that goes backward through what the loops collect may be called in any way."""
        collected = {key for line in live if line.calls_to("append", "extend") for key in line.stored_keys}
        calls = (line for line in self._trace.program.mentioning(*_PASSES) if line.calls_to(*_PASSES))
        for function in dict.fromkeys(line.function for line in calls):
            if function and function not in self._trace.entered:
                own = function.assigned_names.union(function.parameters)
                if any(collected & (line.read_keys - own) for line in function.inner):
                    yield from self._not_run(function.inner)


def _children(statement: Statement, nodes: list[ast.stmt]) -> list[Statement]:
    return [line for line in statement.inner if line.parent is statement and line.node in nodes]


def _rest_after(line: Statement) -> list[Statement]:
    """What its function, or its top-level statement, would have gone on to."""
    return [
        other
        for part in (line, *line.enclosing)
        if part.parent
        for sibling in part.block
        if sibling.index > part.index and not sibling.name
        for other in (sibling, *sibling.inner)
    ]


def _is_in_handler(line: Statement) -> bool:
    handlers = (h for outer in line.enclosing for h in getattr(outer.node, "handlers", ()))
    return any(h.lineno <= line.node.lineno <= h.end_lineno for h in handlers)

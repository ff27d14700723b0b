"""Find the lines that a trace left out and a full run might not, and which of them could hide a fault."""

from __future__ import annotations

import ast
import itertools
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from autograd_magic.program import syntax
from autograd_magic.program.graph_flow import GraphFlow, Known
from autograd_magic.program.hazards import Hazards
from autograd_magic.program.names import Names
from autograd_magic.program.settings import Repeats, Settings
from autograd_magic.program.source import Statement, blocks_of
from autograd_magic.trace.probes import is_probed
from autograd_magic.trace.records import Shortcut, Trace

_JUMPS = (ast.Return, ast.Continue, ast.Break, ast.Raise)
_PASSES = ("backward", "grad")
_judges: weakref.WeakKeyDictionary[Trace, tuple[tuple[int, ...], Hazards]] = weakref.WeakKeyDictionary()


def hazards_in(trace: Trace) -> Hazards:
    """A judge of lines, which knows what the trace has seen so far."""
    scans = {scan.moment.calls: scan for scan in trace.scans}  # the latest at each line
    news = len(trace.executed), sum(map(len, trace.callers.values())), len(scans), len(trace.program.sources)
    if trace not in _judges or _judges[trace][0] != news:
        bindings = [binding for scan in scans.values() for binding in scan.bindings]
        known = Known(
            {key for binding in bindings if binding.leaf for key in binding.keys},
            {key for binding in bindings if binding.node is not None for key in binding.keys},
        )
        _judges[trace] = news, Hazards(GraphFlow(Names(trace.program, trace.callers), known))
    return _judges[trace][1]


def unreached(trace: Trace, shortcuts: Sequence[Shortcut] | None = None) -> list[Statement]:
    """What never ran, and might have but for these shortcuts, or but for anything of our doing."""
    return list(_Search(trace, shortcuts).lines)


def doubtful(trace: Trace) -> list[Statement]:
    """Those of them that could hide a fault, and the lines with such a part that never ran."""
    return _Search(trace, None).doubts()


def is_premature(trace: Trace, shortcut: Shortcut) -> bool:
    """Would it leave out a line that could hide a fault, or one that lets go of a graph?"""
    search = _Search(trace, [shortcut])
    return bool(search.doubts()) or any(map(search.hazards.replaces_graph, search.lines))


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


class _Search:
    """Finds the lines that were left out, each with whether a graph may be waiting for its pass there."""

    def __init__(self, trace: Trace, only: Sequence[Shortcut] | None) -> None:
        self.lines: dict[Statement, bool] = {}
        self._arms: list[tuple[Statement, ast.expr]] = []
        self._trace = trace
        self._shortcuts = shortcuts = trace.shortcuts if only is None else only
        self._parts = dict.fromkeys(
            part for shortcut in shortcuts for part in (shortcut.statement, *shortcut.functions)
        )
        self._live = [line for part in self._parts for line in (part, *part.inner)]
        for part in self._parts:
            self._visit([part] if not part.is_function else _children(part, blocks_of(part.node)[0]))
        for line in dict.fromkeys(line for calls in trace.abandoned for line in calls):
            self._leave_out(self._not_run(rest_after(line)), line in trace.amid_graphs)
        if only is None:
            for block in trace.swallowed:
                self._visit([block])
            self._leave_out(self._passes_to_come(self._live) if shortcuts else (), is_amid=True)
        for is_amid in (True, False):
            callers = [(line, None) for line, own in self.lines.items() if own is is_amid]
            arms = [(line, arm) for line, arm in self._arms if (line in trace.amid_graphs) is is_amid]
            self._leave_out(self._called_by([*callers, *arms]), is_amid)

    @cached_property
    def hazards(self) -> Hazards:
        return hazards_in(self._trace)

    @cached_property
    def _settings(self) -> Settings:
        trace = self._trace
        called = self._called_by([(line, None) for line in self._not_run(self._live)])
        loops = {shortcut.statement for shortcut in self._shortcuts}
        repeats = Repeats({*self._live, *called}, loops, trace.executed, trace.taken, trace.settled)
        return Settings(self.hazards.flow, repeats)

    def doubts(self) -> list[Statement]:
        """The lines that may train, spoil a waiting graph, hand a graph to a pass or a pile, or empty one."""
        if not self.lines and not self._arms:
            return []
        hazards = self.hazards
        found = {
            line
            for line, amid in self.lines.items()
            if hazards.trains(line) or (amid and hazards.writes(line))
        }
        found |= {line for line, arm in self._arms if hazards.trains(line, arm)}
        found |= hazards.emptying(self._trace.executed, self.lines)
        parts = {part for _, arm in self._arms for part in ast.walk(arm)}
        for use in hazards.kept(self._trace.executed, self.lines):
            if (use.line in self.lines or use.node in parts) and hazards.flow.has_history(*use):
                found.add(use.line)
        return sorted((line for line in found if not self._has_twin(line)), key=lambda line: line.serial)

    def _has_twin(self, line: Statement) -> bool:
        """Did the same call run in another arm of the same `if`? What it is given is judged apart."""
        if not isinstance(line.node, ast.Expr) or line in self._trace.executed:
            return False
        choices = itertools.takewhile(lambda outer: isinstance(outer.node, ast.If), line.enclosing)
        arms = (_children(choice, nodes) for choice in choices for nodes in blocks_of(choice.node))
        others = (other for arm in arms if {line, *line.enclosing}.isdisjoint(arm) for other in arm)
        is_alone = sum(other.code == line.code for other in line.block) == 1
        return is_alone and any(own in self._trace.executed and own.code == line.code for own in others)

    def _not_run(self, lines: Iterable[Statement]) -> list[Statement]:
        return [line for line in lines if line not in self._trace.executed and is_probed(line)]

    def _leave_out(self, lines: Iterable[Statement], is_amid: bool) -> None:
        for line in lines:
            if not _is_in_handler(line):
                self.lines[line] = is_amid or self.lines.get(line, False)

    def _visit(self, block: Sequence[Statement]) -> bool:
        """Says whether the block always ends in a jump, so that nothing after it can run."""
        has_jumped, last_run = False, block[0].parent if block else None
        for line in block:
            if line.name or not is_probed(line):
                continue
            if line not in self._trace.executed:
                if has_jumped:
                    break
                own = (inner for inner in (line, *line.inner) if inner.function is line.function)
                self._leave_out(self._not_run(own), last_run in self._trace.amid_graphs)
                continue
            last_run = line
            self._note_arms(line)
            branches = [_children(line, nodes) for nodes in blocks_of(line.node)]
            is_open = bool(self._not_run(line.inner)) or any(isinstance(s.node, _JUMPS) for s in line.inner)
            is_settled = is_open and line.header is not None and self._settings.decide(line.header, line)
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
                self._arms += [(line, arm) for arm in left_out]
            unprobed |= {part for arm in left_out for part in ast.walk(arm)}

    def _called_by(self, callers: Iterable[tuple[Statement, ast.expr | None]]) -> list[Statement]:
        """The lines of the functions that these lines, or parts, may lead to and that were never entered."""
        pending, tried, found = list(callers), set(), []
        while pending:
            line, part = pending.pop()
            for node in ast.walk(part) if part else line.expressions:
                functions = self._functions_at(node, line)
                for function in functions if self._trace.entered.isdisjoint(functions) else ():
                    if function not in tried:
                        tried.add(function)
                        found += (inner := self._not_run(function.inner))
                        pending += [(own, None) for own in inner]
        return found

    def _functions_at(self, node: ast.AST, line: Statement) -> list[Statement]:
        """Those that a call may enter, or that a reference hands on."""
        names = self.hazards.names
        if isinstance(node, ast.Call):
            return names.functions_called(node, line)
        if not isinstance(node, (ast.Name, ast.Attribute)) or any(call.func is node for call in line.calls):
            return []
        return [definition for definition in names.definitions(node, line) if definition.is_function]

    def _passes_to_come(self, live: Sequence[Statement]) -> Iterator[Statement]:
        """A function that goes backward through what the loops collect may be called in any way."""
        collected = {key for line in live if line.calls_to("append", "extend") for key in line.stored_keys}
        calls = (line for line in self._trace.program.mentioning(*_PASSES) if line.calls_to(*_PASSES))
        for function in dict.fromkeys(line.function for line in calls):
            if function is None or function in self._trace.entered:
                continue
            if any(collected & (line.read_keys - function.local_names) for line in function.inner):
                yield from self._not_run(function.inner)


def _children(statement: Statement, nodes: list[ast.stmt]) -> list[Statement]:
    return [line for line in statement.inner if line.parent is statement and line.node in nodes]


def rest_after(line: Statement) -> list[Statement]:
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

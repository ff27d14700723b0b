"""Find the lines that make and step an optimizer, also in cells that ran before the check."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Set

from autograd_magic.diagnose import learning, origins
from autograd_magic.program import syntax
from autograd_magic.program.source import Statement
from autograd_magic.trace import paths
from autograd_magic.trace.paths import Path
from autograd_magic.trace.records import Binding, Leaf, Trace


def order(statement: Statement, trace: Trace) -> tuple[int, int]:
    """A key that sorts the lines at the top of cells as they ran."""
    return trace.program.sources.index(statement.source), statement.index


def constructor_of(optimizer: Path, trace: Trace) -> Statement | None:
    """The line that last made this optimizer."""
    key = paths.keys_in(optimizer)[-1]
    lines = [line for line in trace.program.storing(key) if isinstance(line.node, ast.Assign) and line.calls]
    lines = [line for line in lines if line in trace.executed] or lines
    return lines[-1] if lines else None


def _selections(constructor: Statement, trace: Trace) -> list[Statement]:
    """Earlier lines that pick the parameters for it."""
    found = []
    for key in constructor.read_keys:
        lines = [
            s for s in _at_top(trace.program.storing(key)) if order(s, trace) < order(constructor, trace)
        ]
        found += [
            line for line in lines[-1:] if line.targets and line.calls_to("parameters", "named_parameters")
        ]
    return sorted(found, key=lambda line: order(line, trace))


def keys_given(constructor: Statement, trace: Trace) -> set[str]:
    """The names from which the optimizer's parameters were taken."""
    return set(constructor.read_keys).union(*(line.read_keys for line in _selections(constructor, trace)))


def set_up_of(constructor: Statement, trace: Trace) -> list[Statement]:
    """The lines to run for a new one: those that pick its parameters, itself, and its schedulers."""
    if constructor.parent:
        return []
    users = {}
    for line in _at_top(trace.program.mentioning(*constructor.stored_keys)):
        given = line.value.args[:1] if isinstance(line.value, ast.Call) and len(line.targets) == 1 else []
        is_later = order(line, trace) > order(constructor, trace) and line not in trace.executed
        if is_later and any(syntax.key_of(argument) in constructor.stored_keys for argument in given):
            users[line.stored_keys] = line
    return [*_selections(constructor, trace), constructor, *users.values()]


def remaking(bindings: Iterable[Binding], constructor: Statement, trace: Trace) -> Statement | None:
    """The last line after the constructor that replaced these leaves, or what holds them."""
    lines = [
        line
        for binding in bindings
        for line in origins.all_stores(binding, trace)
        if line.targets and not line.function and order(line, trace) > order(constructor, trace)
    ]
    making = [line for line in lines if not line.stored_keys & line.read_keys] or lines
    return max(making, key=lambda line: order(line, trace), default=None)


def is_ever_stepped(leaves: Set[Leaf], trace: Trace) -> bool:
    """Does any line, run or not, look like a step of their optimizer?"""
    bindings = (binding for scan in trace.scans for binding in scan.bindings if binding.leaf in leaves)
    keys = {key for binding in bindings for key in paths.keys_in(learning.optimizer_of(binding) or ())}
    steps = [line for line in trace.program.mentioning("step") if line.calls_to("step")]
    seen = {call for update in trace.updates for call in update.moment.calls}
    return any(leaf.optimized for leaf in leaves) or any(
        keys & s.read_keys or (s not in seen and s.function) for s in steps
    )


def uncalled_step(trace: Trace) -> Statement | None:
    """A line that says `optimizer.step`, with no brackets."""
    bare = (line for line in trace.executed if isinstance(line.node, ast.Expr))
    return next((line for line in bare if getattr(line.value, "attr", None) == "step"), None)


def _at_top(lines: Iterable[Statement]) -> list[Statement]:
    return [line for line in lines if not line.parent]

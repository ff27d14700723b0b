"""Read off a loop's text what it is for, while it has run no backward pass to tell by."""

from __future__ import annotations

import ast
from collections.abc import Callable, Collection, Iterable, Iterator

from autograd_magic.program import syntax
from autograd_magic.program.hazards import Hazards
from autograd_magic.program.program import Program
from autograd_magic.program.source import Statement

_PARTS_OF_MODEL = ("param", "modules", "children", "layers", "buffers", "state_dict")


def is_in_forward(statement: Statement) -> bool:
    return statement.function is not None and statement.function.name in ("forward", "__call__")


def awaits_backward(loop: Statement, program: Program, executed: Collection[int]) -> bool:
    """Does it, or a function that it calls, hold a backward call that has yet to run?"""
    return any(s.calls_to("backward", "grad") and s.serial not in executed for s in lines_of(loop, program))


def may_update(lines: Iterable[Statement]) -> bool:
    """Does one of them step an optimizer, or write to something with the help of gradients?"""
    own = list(lines)
    reads_gradients = any(line.gradients_read or line.calls_to("grad") for line in own)
    return any(line.calls_to("step") or (reads_gradients and line.writes_in_place) for line in own)


def accumulates(line: Statement) -> bool:
    """May it add to what an earlier iteration left?"""
    rebuilds = isinstance(line.node, ast.Assign) and line.stored_keys & line.read_keys
    return bool(rebuilds or isinstance(line.node, ast.AugAssign) or line.calls_to("append", "extend"))


def collects_graphs(loop: Statement, hazards: Callable[[], Hazards], program: Program) -> bool:
    """May it add a graph to something in each iteration, apart from the loops inside it?"""
    own = [line for line in loop.inner if next(o for o in line.ancestors if o.is_loop) is loop]
    adding = list(filter(accumulates, _with_callees(own, program)))
    return bool(adding) and any(map(hazards().touches_graph, adding))


def builds(loop: Statement, program: Program, *, makes_graphs: bool) -> bool:
    """Might it be building a model, data or one forward pass, which later lines need whole?"""
    if any(part in key for key in loop.read_keys for part in _PARTS_OF_MODEL):
        return True
    return any(map(_collects, lines_of(loop, program))) or any(
        _carries(line, loop, makes_graphs) for line in loop.inner
    )


def lines_of(loop: Statement, program: Program) -> Iterator[Statement]:
    """Its own, and those of the functions that it calls by name, at any depth."""
    return _with_callees(loop.inner, program)


def _with_callees(lines: Iterable[Statement], program: Program) -> Iterator[Statement]:
    pending, tried = list(lines), {None, "__init__"}
    while pending:
        yield (line := pending.pop())
        for name in set(map(syntax.called_name, line.calls)) - tried:
            tried.add(name)
            for function in program.functions_named(name or "")[-2:]:
                pending += function.inner


def _collects(line: Statement) -> bool:
    fills = isinstance(line.node, ast.Assign) and any(
        isinstance(target, (ast.Subscript, ast.Attribute)) for target in line.targets
    )
    writes = len(line.stores) > len(line.targets)  # by `append`, `copy_` and the like
    return (fills or writes) and not _is_number(line.payload)


def _carries(line: Statement, loop: Statement, makes_graphs: bool) -> bool:
    """Does one iteration feed the next? A running total does not, unless it is a graph."""
    own = line.stored_keys - loop.stored_keys
    match line.node:
        case ast.AugAssign(value=term):
            if not own:  # `weight *= 0.5`, for each weight
                return True
        case ast.Assign(value=ast.BinOp(left=ast.Name(id=name), op=ast.Add(), right=term)) if name in own:
            pass
        case ast.Assign():
            return bool(own & line.read_keys - _fresh_keys(line, loop))
        case _:
            return False
    reads_itself = any(isinstance(node, ast.Name) and node.id in own for node in ast.walk(term))
    return reads_itself or (makes_graphs and not _is_number(term))


def _fresh_keys(line: Statement, loop: Statement) -> set[str]:
    """What the iteration has set before this line."""
    return {key for other in loop.inner if other.index < line.index for key in other.stored_keys}


def _is_number(value: ast.expr | None) -> bool:
    if value is None:
        return False
    calls = map(syntax.called_name, (node for node in ast.walk(value) if isinstance(node, ast.Call)))
    return isinstance(value, ast.Constant) or not {"item", "float", "int", "len"}.isdisjoint(calls)

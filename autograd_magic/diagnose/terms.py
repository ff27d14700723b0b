"""The terms of a loss as its author wrote them: `fit` and `kl`, and not each addend inside `kl`."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Set
from typing import NamedTuple

from autograd_magic.diagnose import origins
from autograd_magic.diagnose.frontier import roots_of
from autograd_magic.diagnose.reach import reach
from autograd_magic.diagnose.routes import is_sum
from autograd_magic.program import syntax
from autograd_magic.program.source import Statement
from autograd_magic.schema import Place
from autograd_magic.trace.lineage import Cut
from autograd_magic.trace.records import Operation, Pass, Trace


class Term(NamedTuple):
    """A term of a loss, known by what is the same in every trace of a program and of its edits."""

    name: str
    made_at: Place | None


class _Way(NamedTuple):
    """From the loss down to one of its operations."""

    operation: Operation
    calls: tuple[Statement, ...]  # of the operation above
    written: ast.expr | None  # what stands for this one in that line, if known
    term: Term
    is_settled: bool  # a line has given the term a name, and nothing was added to it since


def written_terms(at: Pass, graphless: Set[Term] = frozenset()) -> dict[Term, list[Operation]]:
    """Each term of a recorded pass, with its last operations. `graphless` are known to have none."""
    found: dict[Term, list[Operation]] = {}
    ways = [_Way(root, at.moment.calls[:-1], None, whole_loss(at), False) for root in reversed(roots_of(at))]
    seen = set()
    while ways:
        way = _in_own_line(ways.pop())
        if way.operation in seen:
            continue
        seen.add(way.operation)
        if _joins_terms(way.operation):
            ways += reversed(list(_inputs(way, graphless)))
        else:
            found.setdefault(way.term, []).append(way.operation)
    return found


def whole_loss(at: Pass) -> Term:
    """The loss as one term, by what the line that goes backward calls it."""
    line = at.statement
    for call in line.calls_to("backward", "grad"):
        is_given = call.args and (at.is_grad or "autograd" in syntax.keys_of(call.func))
        if loss := call.args[0] if is_given else syntax.receiver(call):
            name = _term(loss, line).name
            makers = [own for own in line.block if own.targets and origins.name_in(own) == name]
            return Term(name, makers[0].place if len(makers) == 1 else line.place)
    return Term(origins.name_in(line), line.place)


def graphless_addend(line: Statement, cut: Cut, trace: Trace) -> Term | None:
    """The addend in this line whose value came through the cut, if only one can have."""
    addends = _addends(line.value)
    if cut.statement is line and (expression := cut.expression):
        own = [one for one in addends if one is expression or syntax.is_inside(expression, one)]
    else:
        keys = _reached_keys(cut, line, trace)
        own = [one for one in addends if keys & set(map(syntax.key_of, ast.walk(one)))]
    return _term(own[0], line) if len(own) == 1 else None


def _reached_keys(cut: Cut, end: Statement, trace: Trace) -> set[str]:
    """The names that may hold the cut value by the time that `end` runs."""
    first = [cut.statement, *cut.statement.inner] if cut.statement else []
    keys = {line.function.name for line in first if line.function and line.function is not end.function}
    first += [call for calls in cut.callers for call in calls[-1:] if keys]
    keys.update(*(line.stored_keys for line in first if line is not end))
    start = min((line.index for line in first if line.source is end.source), default=0)
    for line in end.source.statements[start : end.index]:
        if line in trace.executed and line.function is end.function and keys & line.read_keys:
            keys |= line.stored_keys
    return keys


def _in_own_line(way: _Way) -> _Way:
    made = way.operation.made
    calls = made.calls if made else ()
    if not calls:
        is_named = way.is_settled or (way.written is not None and syntax.is_dotted_name(way.written))
        term = way.term if is_named else Term("a term from an earlier cell", None)
        return way._replace(calls=(), written=None, term=term, is_settled=True)
    if calls == way.calls:  # it may be the argument of a function that goes backward for many callers
        return way if way.is_settled else way._replace(term=way.term._replace(made_at=calls[-1].place))
    way, above = way._replace(calls=calls, written=_computed(calls[-1])), way.calls
    lines = (call for call in reversed(calls) if call.stores and not call.is_loop and call not in above)
    if way.is_settled or (naming := next(lines, None)) is None:
        return way
    name = origins.name_in(naming)
    if len(naming.targets) > 1:  # only the line above can tell which of them it is
        names = [ast.unparse(target) for target in naming.targets]
        name = next((own for own in names if own in re.findall(r"[\w.]+", way.term.name)), way.term.name)
    return way._replace(term=Term(name, naming.place), is_settled=True)


def _joins_terms(operation: Operation) -> bool:
    """Does it add up terms? A mean over the samples of a formula does not: that is one term."""
    if not is_sum(operation) or not operation.inputs:
        return False
    if not operation.name.startswith(("Sum", "Mean")):
        return True
    in_line = reach([operation], lambda own: (s for s in own.inputs if s.made == operation.made))
    return all(map(is_sum, in_line)) and any(len(own.inputs) > 1 for own in in_line)


def _inputs(way: _Way, graphless: Set[Term]) -> Iterator[_Way]:
    operation, written = way.operation, way.written
    is_addition = operation.name.startswith(("AddBackward", "SubBackward", "RsubBackward"))
    if is_addition and isinstance(written, ast.BinOp) and _is_addition(written):
        line = way.calls[-1]
        sides = [side for side in (written.left, written.right) if _addends(side)]
        if len(sides) == 2:
            way = way._replace(is_settled=False)
            live = [s for s in sides if any(_term(a, line) not in graphless for a in _addends(s))]
            if len(live) == len(operation.inputs):
                for source, side in zip(operation.inputs, live, strict=True):
                    yield _Way(source, way.calls, side, _term(side, line), False)
                return
        written = sides[0] if len(sides) == 1 else None
    else:
        written = _operand(written) if len(operation.inputs) == 1 else None
    is_settled = way.is_settled and len(operation.inputs) == 1
    for source in operation.inputs:
        yield _Way(source, way.calls, written, way.term, is_settled)


def _computed(line: Statement) -> ast.expr | None:
    if isinstance(line.node, ast.AugAssign):
        return ast.BinOp(line.node.target, line.node.op, line.node.value)
    return next(filter(None, map(syntax.receiver, line.calls_to("backward"))), line.value)


def _is_addition(node: ast.BinOp) -> bool:
    return isinstance(node.op, (ast.Add, ast.Sub))


def _unscaled(node: ast.expr) -> ast.expr:
    """`kl` for `-0.5 * kl`."""
    match node:
        case ast.UnaryOp(op=ast.USub() | ast.UAdd(), operand=inner):
            return _unscaled(inner)
        case ast.BinOp(op=ast.Mult() | ast.Div(), left=inner, right=factor) if _is_number(factor):
            return _unscaled(inner)
        case ast.BinOp(op=ast.Mult(), left=factor, right=inner) if _is_number(factor):
            return _unscaled(inner)
    return node


def _is_number(node: ast.expr) -> bool:
    return isinstance(_unscaled(node), ast.Constant)


def _operand(node: ast.expr | None) -> ast.expr | None:
    """The sum in `-(a + b)`, `scale * (a + b)` or `(a + b).mean()`."""
    match node:
        case ast.UnaryOp(operand=inner):
            return inner
        case ast.BinOp(op=ast.Mult() | ast.Div(), left=left, right=right):
            sums = [side for side in (left, right) if len(_addends(side)) > 1]
            return sums[0] if len(sums) == 1 else None
        case ast.Call(func=ast.Attribute(value=inner, attr="mean" | "sum" | "backward")):
            return inner
    return None


def _addends(node: ast.expr | None) -> list[ast.expr]:
    """Left to right, without plain numbers."""
    if node is None or _is_number(node):
        return []
    if isinstance(node, ast.BinOp) and _is_addition(node):
        return [*_addends(node.left), *_addends(node.right)]
    inner = _addends(_operand(node))
    return inner if len(inner) > 1 else [node]


def _term(node: ast.expr, line: Statement) -> Term:
    return Term(" ".join(line.source.code(_unscaled(node)).split()), line.place)

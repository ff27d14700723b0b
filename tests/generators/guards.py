"""Every way to take one guard out of a correct program. Whether that makes it faulty is not decided here."""

import collections
import re
from dataclasses import dataclass

import libcst as cst
import libcst.matchers as m
import torch

from tests.generators.scopes import code_of, parsed
from tests.notebooks import Notebook

LOOPS = (cst.For, cst.While)
CUTS = {"detach": "detach", "detach_": "detach", "item": "item", "tolist": "item", "clone": "clone"}
ALLOCATION = re.compile(
    r"[-\d., ]+|None|\[\]|\{\}|(list|dict|deque|defaultdict)\(\w*\)"
    r"|.*\b(new_)?(zeros|ones|empty|full|eye)(_like)?\(.*"
)
GUARDING = re.compile(r"detach|\.data\b|zeros|\.clear\(|= None|= \[\]|= \{\}")
NOT_COMPUTING = re.compile(
    r"detach_?|clone|clear|(new_)?zeros(_like)?|zero_|requires_grad_|size|len|range"
    r"|tuple|list|dict|type|isinstance|items|values|modules|_make|[A-Z]\w*"
)
NO_GRAD = re.compile(r"(torch\.)?(no_grad|inference_mode)(\(\))?")
AUGMENTED = {
    cst.Add: cst.AddAssign,
    cst.Subtract: cst.SubtractAssign,
    cst.Multiply: cst.MultiplyAssign,
    cst.Divide: cst.DivideAssign,
}


@dataclass(frozen=True)
class Mutant:
    """A program less one guard. `site` is the code that the guard was in, and `function` holds that.

    Each of `side_effects` is the correct program with a part of the change that is not about the graph.
    """

    guard: str
    notebook: Notebook
    site: str
    function: str | None
    side_effects: tuple


class _Swap(cst.CSTTransformer):
    """Replaces nodes. A list of statements, perhaps empty, may stand for one.

    For speed, it looks only into the nodes of `above`.
    """

    def __init__(self, replacements, above):
        self.replacements, self.above = replacements, above

    def on_visit(self, node):
        return node in self.above

    def on_leave(self, original, updated):
        new = self.replacements.get(original, updated)
        if isinstance(new, list):
            return cst.FlattenSentinel(new) if new else cst.RemoveFromParent()
        is_line = isinstance(new, cst.SimpleStatementLine)
        return cst.RemoveFromParent() if is_line and _is_idle(new) and not _is_idle(original) else new


def mutants_of(notebook):
    """Mutants by a name such as `detach-2`, which depends on this notebook alone."""
    helpers = {
        function.name.value
        for source in notebook.sources
        for function in m.findall(parsed(source), m.FunctionDef())
        if _only_guards(function)
    } - {"__init__", "forward"}
    mutants, counts, seen = {}, collections.Counter(), {notebook.text}
    for index, source in enumerate(notebook.sources):
        tree = parsed(source)
        for node, ancestors in _walk(tree, ()):
            for guard, site, *changes in _removals(node, ancestors, helpers):
                above = {*ancestors, *(part for part, _ in _walk(node, ()))}
                trees = (tree.visit(_Swap(change, above)) for change in changes)
                changed, *side_effects = (_with_source(notebook, index, each.code) for each in trees)
                if changed.text not in seen:
                    seen.add(changed.text)
                    counts[guard] += 1
                    function = _innermost((*ancestors, node), cst.FunctionDef)
                    name = function and function.name.value
                    mutant = Mutant(guard, changed, code_of(site).strip(), name, tuple(side_effects))
                    mutants[f"{guard}-{counts[guard]}"] = mutant
    return mutants


def _only_guards(function):
    """Does it cut or reset, and compute nothing? Only then is a call to it a guard."""
    callees = {_callee(call) for call in m.findall(function.body, m.Call())} - {function.name.value}
    return (
        bool(GUARDING.search(code_of(function.body)))
        and all(NOT_COMPUTING.fullmatch(name or "") for name in callees)
        and not m.findall(function.body, m.BinaryOperation() | m.AugAssign())
    )


def _with_source(notebook, index, source):
    sources = notebook.sources
    sources[index] = source
    return notebook.with_sources(sources)


def _walk(node, ancestors):
    yield node, ancestors
    if not isinstance(node, cst.FormattedString) and _callee(node) != "print":  # nothing is kept there
        for child in node.children:
            yield from _walk(child, (*ancestors, node))


def _innermost(ancestors, kind):
    return next((node for node in reversed(ancestors) if isinstance(node, kind)), None)


def _removals(node, ancestors, helpers):
    """A guard's name, its statement, the replacements that remove it, and any for its side effects."""
    line = _innermost(ancestors, cst.SimpleStatementLine)
    if line and (cut := _cut(node)):
        yield cut[0], line, {node: cut[1]}
    if line and isinstance(node, cst.Call):
        yield from _flags(node, line)
        if _callee(node) in helpers and len(node.args) == 1 and not isinstance(ancestors[-1], cst.Expr):
            yield "helper", line, {node: node.args[0].value}
    if isinstance(node, cst.With) and all(NO_GRAD.fullmatch(code_of(item.item)) for item in node.items):
        if isinstance(node.body, cst.IndentedBlock):
            yield "no_grad", node, {node: list(node.body.body)}
    elif isinstance(node, cst.Decorator) and NO_GRAD.fullmatch(code_of(node.decorator)):
        yield "no_grad", ancestors[-1].body, {node: []}
    elif isinstance(node, cst.SimpleStatementLine):
        yield from _all_cuts(node)
        if len(node.body) == 1:
            yield from _in_place(node.body[0], node)
            yield from _resets(node, ancestors, helpers)
    elif isinstance(node, LOOPS) and isinstance(node.body, cst.IndentedBlock):
        yield from _hoists(node, helpers)


def _callee(node):
    if not isinstance(node, cst.Call):
        return None
    name = getattr(node.func, "attr", node.func)
    return name.value if isinstance(name, cst.Name) else None


def _cut(node):
    """For `x.detach()` and its like: the guard's name, and `x`."""
    if not isinstance(node, (cst.Call, cst.Attribute)):
        return None
    if m.matches(node, m.Call(func=m.Attribute(), args=[])) and _callee(node) in CUTS:
        return CUTS[_callee(node)], node.func.value
    if m.matches(node, m.Call(func=m.Name("float"), args=[m.Arg(m.Name() | m.Attribute() | m.Call())])):
        return "item", node.args[0].value
    if m.matches(node, m.Attribute(attr=m.Name("data"))) and code_of(node.value) != "self":
        return "data", node.value
    return None


def _all_cuts(line):
    """`h, c = h.detach(), c.detach()` is one guard too."""
    cuts = {node: cut[1] for node, _ in _walk(line, ()) if (cut := _cut(node)) and cut[0] == "detach"}
    if len(cuts) > 1:
        yield "detach", line, cuts


def _is_idle(node):
    """Is it `h = h`, or a bare name? Left in, it would give away where the guard was."""
    if not m.matches(node, m.SimpleStatementLine(body=[m.Assign() | m.Expr(m.Name() | m.Attribute())])):
        return False
    statement = node.body[0]
    if isinstance(statement, cst.Expr):
        return True
    target, value = (code_of(side).strip("()") for side in (statement.targets[0].target, statement.value))
    copy = rf"(tuple|list)?[(\[](\w+) for \2 in {re.escape(target)}\]?"
    return target == value or bool(re.fullmatch(copy, value))


def _flags(call, line):
    for flag in ("retain_graph", "create_graph"):
        kept = [arg for arg in call.args if not m.matches(arg, m.Arg(m.Name("True"), keyword=m.Name(flag)))]
        if len(kept) < len(call.args):
            kept[-1:] = [last.with_changes(comma=cst.MaybeSentinel.DEFAULT) for last in kept[-1:]]
            yield flag, line, {call: call.with_changes(args=kept)}


def _in_place(statement, line):
    if not isinstance(statement, cst.Assign):
        return
    target, value = statement.targets[0].target, statement.value
    if isinstance(value, cst.BinaryOperation) and type(value.operator) in AUGMENTED:
        if value.left.deep_equals(target):
            operator = AUGMENTED[type(value.operator)]()
            yield "in_place", line, {statement: cst.AugAssign(target, operator, value.right)}
    elif (name := _callee(value)) and name != "detach" and hasattr(torch.Tensor, f"{name}_"):
        receiver = getattr(value.func, "value", None)
        if not isinstance(receiver, (cst.Name, cst.Attribute, cst.Subscript)):
            return
        if code_of(receiver) not in ("torch", "F", "nn.functional", "np", "math"):
            yield "in_place", line, {value.func.attr: cst.Name(f"{name}_")}
        elif value.args and isinstance(value.args[0].value, (cst.Name, cst.Attribute)):
            method = cst.Attribute(value.args[0].value, cst.Name(f"{name}_"))
            yield "in_place", line, {value: value.with_changes(func=method, args=value.args[1:])}


def _is_fresh(value, helpers):
    return bool(ALLOCATION.fullmatch(code_of(value))) or (_callee(value) in helpers and not value.args)


def _resets(line, ancestors, helpers):
    """Statements that start afresh in a loop, or in a function that a loop may call."""
    holder = _innermost(ancestors, (*LOOPS, cst.FunctionDef))
    if holder is None or m.matches(holder, m.FunctionDef(name=m.Name("__init__"))):
        return
    statement = line.body[0]
    if isinstance(statement, cst.Expr) and _callee(statement.value) in helpers:
        yield "reset_call", line, {line: []}
    clears = isinstance(statement, cst.Expr) and _callee(statement.value) in ("clear", "cache_clear")
    if clears or (isinstance(statement, cst.Assign) and _is_fresh(statement.value, helpers)):
        yield "reset", line, {line: []}


def _bound_by(node):
    targets = m.findall(node, m.AssignTarget() | m.AugAssign() | m.For() | m.NamedExpr())
    parts = (part for found in targets for part in _unpacked(found.target))
    return [code_of(part) for part in parts]


def _unpacked(target):
    if isinstance(target, (cst.Tuple, cst.List)):
        return [part for element in target.elements for part in _unpacked(element.value)]
    return [target]


def _hoists(loop, helpers):
    """An assignment moved to before the loop, with the earlier ones that it needs."""
    bound, movable = _bound_by(loop), {}
    for line in loop.body.body:
        if not m.matches(line, m.SimpleStatementLine(body=[m.Assign()])):
            continue
        value, targets = line.body[0].value, _bound_by(line)
        read = {code_of(node) for node in m.findall(value, m.Name() | m.Attribute() | m.Subscript())}
        varying = read.intersection(bound)
        if not varying <= movable.keys():
            continue
        moved = {line}.union(*(movable[name] for name in varying))
        movable |= {name: moved for name in targets if bound.count(name) == 1}
        *before, _ = hoisted = _hoisted(loop, moved)
        side_effects = [[*before, loop]]  # the lines may draw random numbers
        side_effects += [
            _hoisted(loop, movable[name]) for name in sorted(varying)
        ]  # or be stale, with no graph
        side_effects += [[_gathered(loop, moved, line)]] if varying else []  # or need a line between them
        restarts = _is_fresh(value, helpers) or any(bound.count(name) > 1 for name in targets)
        changes = ({loop: statements} for statements in (hoisted, *side_effects))
        yield "reset" if restarts else "hoist", cst.Module(before), *changes


def _gathered(loop, lines, last):
    end = loop.body.body.index(last)
    start = sorted(loop.body.body[:end], key=lambda line: line in lines)
    return loop.with_deep_changes(loop.body, body=[*start, *loop.body.body[end:]])


def _hoisted(loop, lines):
    before = [line.with_changes(leading_lines=()) for line in loop.body.body if line in lines]
    rest = loop.body.with_changes(body=[line for line in loop.body.body if line not in lines])
    return [*before, loop.with_changes(body=rest)]

"""Keep a saved tensor as it was: write to a new one, or let the reader have a copy."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Iterable, Iterator

from autograd_magic.diagnose.cause import Overwritten
from autograd_magic.meanings import Copied, PrivateWrite
from autograd_magic.program import syntax
from autograd_magic.program.source import Statement
from autograd_magic.repair.edit.changes import Change, Insert, Rewrite, operand, rewrite
from autograd_magic.repair.remedies import carriers
from autograd_magic.repair.remedies.candidate import Candidate, subject
from autograd_magic.repair.remedies.carriers import Carrier
from autograd_magic.trace import paths
from autograd_magic.trace.paths import Path
from autograd_magic.trace.records import Layer, Moment, Trace

_OPERATORS = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.Pow: "**",
    ast.MatMult: "@",
    ast.Mod: "%",
    ast.FloorDiv: "//",
}
_FRESH = {"fill_": "torch.full_like({0}, {1})", "zero_": "torch.zeros_like({0})", "copy_": "{1}.clone()"}
_RANDOM = frozenset({"normal_", "uniform_", "bernoulli_", "random_", "exponential_"})
_SAME_VALUES = "The values are the same; the tensor that backward needs is left alone."
_PRIVATE = "the write is for the function's own use"
_SHARED = "the caller's tensor is meant to change too"
_MOST_SINGLE_COPIES = 2
_MOST_LAYERS_AT_FIRST = 4  # to change more declarations is worse than one `.clone()`


def candidates(cause: Overwritten, trace: Trace) -> Iterator[Candidate]:
    if cause.write is None or not cause.write.moment.calls:
        return
    writer, flow = cause.write.moment.calls[-1], trace.flow
    storages = {op.modified_storage for op in cause.operations} or {
        binding.storage for binding in cause.bindings
    }

    def reads(statement: Statement, when: Moment) -> list[Carrier]:
        return carriers.reading(statement, when, lambda tensor: tensor.storage in storages, flow)

    def candidate(title: str, changes: Iterable[Change], intent: str = "") -> Candidate:
        return Candidate(title, "out-of-place", tuple(changes), _SAME_VALUES, Copied(), intent=intent)

    anew = rewritten(writer, trace)
    written = [_variable(store) for store in writer.stores if writer.writes_in_place]
    cloned = [Insert(writer, f"{name} = {name}.clone()") for name in written[:1]]
    yield candidate(f"writing {subject(cause)} out of place", anew)

    layer = None if writer.writes_in_place else cause.write.layer
    by_layer = list(_layers_out_of_place(layer, trace)) if layer else []
    yield from (own for own in by_layer if len(own.changes) <= _MOST_LAYERS_AT_FIRST)

    intent = ""
    if writer.function and _uses_written_argument(writer, written):
        name, intent = writer.function.name, _SHARED
        effect = f"`{name}` no longer changes its caller's tensor, so later uses see the original."
        title = f"leaving the argument of `{name}` alone"
        yield Candidate(
            title, "out-of-place", tuple(anew), effect, PrivateWrite(writer.place), intent=_PRIVATE
        )

    when = (cause.births or cause.uses)[:1]
    savers = [(call, moment) for moment in when for call in reversed(moment.calls)]
    viewers = [(s, moment) for moment in when for s in _view_takers(trace, {writer, *moment.calls})]
    for statement, moment in dict.fromkeys(savers + viewers):
        # A result that is saved and then written needs its copy later, just before the write.
        found = [
            read
            for read in reads(statement, moment)
            if statement in dict(viewers) or read[1] is not statement.value
        ]
        for some in (*([one] for one in found[:_MOST_SINGLE_COPIES]), found):
            title = f"cloning {subject(cause)} at {statement.place}"
            yield candidate(title, carriers.calling("clone", some, flow), intent)
    yield candidate(f"writing to a copy of {subject(cause)}", cloned, intent)
    for caller in cause.write.moment.calls[-2:-1]:
        for _, passed in reads(caller, cause.write.moment)[:1]:
            code = caller.source.code(passed)
            copy = Insert(caller, f"{code} = {code}.clone()")
            yield candidate(
                f"passing a copy of `{code}`", [copy] if isinstance(passed, ast.Name) else [], intent
            )
    yield from by_layer
    for statement, moment in savers:
        results = [read for read in reads(statement, moment) if read.expression is statement.value]
        yield candidate(
            f"cloning the result of {statement.place}", carriers.calling("clone", results, flow), intent
        )


def _variable(store: ast.expr) -> str:
    """`d` for `d.data[0]` and for `d.mul_(2)`."""
    node = syntax.without_indices(store)
    while syntax.is_in_place_method(syntax.called_name(node)) and (inner := syntax.receiver(node)):
        node = syntax.without_indices(inner)
    return ast.unparse(node.value if isinstance(node, ast.Attribute) and node.attr == "data" else node)


def _uses_written_argument(writer: Statement, written: list[str]) -> bool:
    """Does the function go on to use the argument? If not, it writes to it for its caller's sake."""
    function = writer.function
    arguments = set(written).intersection(function.parameters if function else ())
    return any(
        arguments & s.read_keys for s in (function.inner if function else []) if s.index > writer.index
    )


def _view_takers(trace: Trace, near: set[Statement]) -> list[Statement]:
    """Lines such as `a, b = rows[t]`, in the functions of those near the fault."""
    functions = {statement.function for statement in near}
    return [
        line
        for line in sorted(trace.executed, key=lambda line: line.serial)
        if line.function in functions
        and isinstance(line.node, ast.Assign)
        and isinstance(line.value, ast.Subscript)
    ]


def rewritten(writer: Statement, trace: Trace) -> list[Change]:
    """The same statement with a new tensor for its result; nothing if it writes to a part of one."""
    node, code = writer.node, writer.source.code
    # `items[i] += x` can be rewritten for a list, but would still write a tensor in place.
    if any(trace.flow.is_tensor(own.value) for own in writer.targets if isinstance(own, ast.Subscript)):
        return []
    if isinstance(node, ast.AugAssign) and type(node.op) in _OPERATORS:
        binds_tighter = (
            isinstance(node.op, (ast.Add, ast.Sub))
            and isinstance(node.value, ast.BinOp)
            and isinstance(node.value.op, (ast.Mult, ast.Div, ast.MatMult, ast.Pow))
        )
        value = code(node.value) if binds_tighter else operand(writer, node.value)
        target = code(node.target)
        return [rewrite(writer, node, f"{target} = {target} {_OPERATORS[type(node.op)]} {value}")]
    if flags := [flag for call in writer.calls if (flag := syntax.keyword(call, "inplace"))]:
        return [rewrite(writer, flag.value, "False") for flag in flags]
    return _without_underscores(writer)


def _without_underscores(writer: Statement) -> list[Change]:
    """`x.mul_(a).add_(b)` becomes `x.mul(a).add(b)`, which a line of its own has to assign."""
    code = writer.source.code
    calls = [call for call in writer.calls if syntax.is_in_place_method(syntax.called_name(call))]
    target = syntax.receiver(calls[-1]) if calls else None
    if target is None or syntax.without_indices(target) is not target:
        return []
    first, name = calls[-1], syntax.called_name(calls[-1]) or ""
    is_chain = all(syntax.receiver(outer) is inner for outer, inner in itertools.pairwise(calls))
    changes: list[Change] = []
    if isinstance(writer.node, ast.Expr):
        if not is_chain or calls[0] is not writer.value or not isinstance(target, syntax.REFERENCES):
            return []
        assigning = f"{code(target)} = "
    else:
        assigning = ""
    if name in _FRESH:
        new = _FRESH[name].format(code(target), *(operand(writer, argument) for argument in first.args), "")
    elif name in _RANDOM:
        new = f"torch.empty_like({code(target)}){code(first)[len(code(target)) :]}"
    else:
        new = code(first.func)[:-1] + code(first)[len(code(first.func)) :]
    changes.append(rewrite(writer, first, assigning + new))
    for call in calls[:-1] if is_chain else ():
        if syntax.called_name(call) not in (*_FRESH, *_RANDOM):
            end = writer.source.span(call.func)[1]
            changes.append(Rewrite(writer, (end - 1, end), ""))
    return changes


def _layers_out_of_place(layer: Layer, trace: Trace) -> Iterator[Candidate]:
    """`nn.ReLU(inplace=True)` writes far from where it is declared: under its own name, or as any such."""
    kind, name = layer.class_name, layer.name.rpartition(".")[2]
    changes = []
    for statement in trace.program.mentioning(kind):
        for call in statement.calls_to(kind):
            flag = syntax.keyword(call, "inplace")
            value = flag.value if flag else call.args[-1] if call.args else None
            if isinstance(value, ast.Constant) and value.value is True:
                changes.append(rewrite(statement, value, "False"))
    networks = {code for binding in trace.start.bindings if (code := _network_of(binding.path))}
    named = [change for change in changes if name in change.statement.stored_keys]
    for own, condition in ((named, f" and n.rpartition('.')[2] == {name!r}"), (changes, "")):
        live = tuple(
            f"[setattr(m, 'inplace', False) for n, m in {network}.named_modules()"
            f" if type(m).__name__ == {kind!r}{condition}]"
            for network in sorted(networks)
        )
        title = f"`inplace=False` for {kind}"
        yield Candidate(title, "out-of-place", tuple(own), _SAME_VALUES, Copied(), stand_ins=live)


def _network_of(path: Path) -> str | None:
    """The outermost `nn.Module` on the way to a tensor."""
    for end, hop in enumerate(path, 1):
        if hop.is_network:
            return paths.code_of(path[:end])
    return None

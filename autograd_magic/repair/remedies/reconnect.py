"""Keep the graph: drop a cut, or say the same thing in a way that autograd can follow."""

from __future__ import annotations

import ast
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass

from autograd_magic.diagnose.learning import NotLearning
from autograd_magic.meanings import Meaning
from autograd_magic.program import syntax
from autograd_magic.program.source import Statement
from autograd_magic.repair.edit.changes import (
    Change,
    Insert,
    Remove,
    block_code,
    call_on,
    code_with,
    operand,
    rewrite,
    splice,
    with_keyword,
    without_decorator,
    wrapped_together,
)
from autograd_magic.repair.remedies.candidate import Candidate, is_defined_anew, live_name
from autograd_magic.trace import paths
from autograd_magic.trace.lineage import Cut, How
from autograd_magic.trace.records import Trace

_METHODS = frozenset({"detach", "detach_", "item", "numpy", "tolist", "requires_grad_"})
_WRAPPERS = frozenset({"float", "Variable", "Parameter", "from_numpy"})
_CONSTRUCTORS = frozenset({"tensor", "as_tensor", "Tensor", "FloatTensor", "DoubleTensor", "array"})
_IN_TORCH_TOO = re.compile(
    r"exp(m1)?|log(1p|2|10)?|sqrt|(a|arc)?(sin|cos|tan)h?|erfc?|lgamma|abs|square|pow|sum|mean|prod|cumsum|diff"
    r"|clip|maximum|minimum|where|dot|matmul|outer|einsum|trace|[hv]?stack|concatenate|linalg\.\w+"
)
_MOVES = frozenset({"cpu", "cuda", "to", "float", "astype", "copy"})  # that go with a trip through NumPy
_JOININGS = ("torch.stack", "", "torch.cat")  # a run tells which of them gives the same values

_Chosen = Mapping[ast.expr | None, How]  # the expressions to rewrite, and how each one cuts


@dataclass(frozen=True, eq=False)
class CutGraph(NotLearning):
    """A cut that keeps a term or a leaf from learning."""

    cut: Cut | None = None  # None if the leaves themselves are frozen
    term: Statement | None = None  # that takes its value
    waiting: tuple[Cut, ...] = ()  # that would cut the same value again
    strays: tuple[Statement, ...] = ()  # the lines at fault in a `no_grad` block, if it has others too


def candidates(cause: CutGraph, trace: Trace) -> Iterator[Candidate]:
    line, cut = cause.stores[0], cause.cut
    effect = "The values stay as they are, and the gradient gets through."
    stand_ins: tuple[str, ...] = ()
    ways: list[list[Change]]
    cures = [own for own in cause.waiting if own.how == "leaf"]
    if cut is None:
        effect = "The table is now trained; `from_pretrained` freezes it by default."
        ways = [[with_keyword(line, call, "freeze", "False")] for call in filter(None, [frozen_table(line)])]
        lasting = (binding for binding in cause.bindings if binding.name in trace.start.by_name)
        stand_ins = tuple(
            f"{paths.code_of(binding.path)}.requires_grad_()"
            for binding in lasting
            if line.stored_keys & {*binding.keys}
        )
    elif cut.how == "switched-off":
        effect = "Grad mode is on again for training."
        ways = [_switching_back(line, trace)]
        is_replayed = cut.statement or not line.function
        stand_ins = () if is_replayed else ("__import__('torch').set_grad_enabled(True)",)
    elif cut.how == "no-grad" and (decorated := _decorated(line, trace)):
        function, decorator = decorated
        effect = (
            f"`{function.name}` now builds a graph. Call it under `torch.no_grad()` where none is wanted."
        )
        ways = [[without_decorator(function, decorator), *_reconnected(cures, "")]]
        name = live_name(function)
        stand_ins = () if is_defined_anew(function, trace) else (f"{name} = {name}.__wrapped__",)
    elif cause.strays:
        moved = Insert(line, block_code(cause.strays), after=True)
        ways = [[*map(Remove, cause.strays), moved, *_reconnected(cures, "")]]
    elif cut.how in ("no-grad", "function"):
        own = _without_block(line) if cut.how == "no-grad" else _not_reentrant(line)
        ways = [own + _reconnected(cures, "")] if own else []
    else:
        near = [cut, *cures, *(own for own in cause.waiting if own.statement is line)]
        far = [*near, *(own for own in cause.waiting if own.how != "detach")]
        ways = [_as_functional_call(line, cut)]
        if _code(line, cut.expression, {cut.expression: cut.how}, "") != _code(line, cut.expression, {}, ""):
            ways += [_reconnected(own, joining) for own in (near, far) for joining in _joinings(far, trace)]
    for changes in dict.fromkeys(map(tuple, ways)):
        title = f"keeping the graph at {line.place}"
        yield Candidate(title, "reconnect", changes, effect, Meaning(), stand_ins=stand_ins, heals=True)


def _joinings(cuts: Sequence[Cut], trace: Trace) -> Sequence[str]:
    """What may take the place of a constructor. A whole tensor needs nothing."""
    flow = (trace.closer or trace).flow
    given = (operand_of(cut.expression) for cut in cuts if cut.how == "copy")
    is_whole = any(node and flow.is_tensor(node) for node in given) or any(
        cut.expression and syntax.called_name(cut.expression) == "numpy" for cut in cuts
    )
    return sorted(_JOININGS, key=bool) if is_whole else _JOININGS


def _decorated(line: Statement, trace: Trace) -> tuple[Statement, ast.expr] | None:
    """The function that this line defines or calls, if a decorator switches its gradients off."""
    stacks = (
        value.moment.calls for values in (trace.closer or trace).flow.values.values() for value in values
    )
    called = (
        inner.function for calls in stacks for outer, inner in itertools.pairwise(calls) if outer is line
    )
    for function in dict.fromkeys(filter(None, [line, *called])):
        for decorator, name in zip(
            getattr(function.node, "decorator_list", ()), function.decorators, strict=True
        ):
            if name in ("no_grad", "inference_mode"):
                return function, decorator
    return None


def operand_of(node: ast.expr | None) -> ast.expr | None:
    """`x`, for `x.detach()`, `x.data` and `float(x)`."""
    if isinstance(node, ast.Call):
        receiver = syntax.receiver(node) if syntax.called_name(node) in _METHODS | _MOVES else None
        return receiver or next(iter(node.args), None)
    return node.value if isinstance(node, ast.Attribute) else None


def _reconnected(cuts: Iterable[Cut], joining: str) -> list[Change]:
    by_line: dict[Statement, dict[ast.expr | None, How]] = {}
    for cut in cuts:
        if cut.statement:
            by_line.setdefault(cut.statement, {})[cut.expression] = cut.how
    changes: list[Change] = []
    for line, chosen in by_line.items():
        chosen |= dict.fromkeys(_moves_around(line, chosen.keys()), "number")
        after = _code(line, line.value, chosen, joining)
        is_idle = isinstance(line.node, ast.Expr) and after.replace(".", "").isidentifier()
        is_same = isinstance(line.node, ast.Assign) and [after] == list(map(line.source.code, line.targets))
        if is_idle or is_same or "requires_grad" in line.stored_keys:
            changes += [_removed(line), *_still_logged_as_number(line)]
        else:
            changes += [
                rewrite(line, node, _code(line, node, chosen, joining)) for node in _outermost(chosen)
            ]
    return changes


def _moves_around(line: Statement, chosen: Set[ast.expr | None]) -> set[ast.expr]:
    """The `.cpu()` before a chosen `.numpy()`, and the `.to(device)` that undoes it."""
    exits = [node for node in line.calls_to("numpy") if node in chosen]
    moves: set[ast.expr] = set()
    for node in exits:
        inner = syntax.receiver(node)
        while inner and (syntax.called_name(inner) or getattr(inner, "attr", None)) in (
            "cpu",
            "detach",
            "data",
        ):
            moves.add(inner)
            inner = operand_of(inner)
    for call in reversed(line.calls_to(*_MOVES)):  # the innermost first
        inner = syntax.receiver(call)
        if (
            inner
            and inner in chosen | moves
            and any(own is inner or syntax.is_inside(own, inner) for own in exits)
        ):
            moves.add(call)
    return moves


def _outermost(nodes: Iterable[ast.expr | None]) -> list[ast.expr]:
    own = sorted((node for node in nodes if node), key=lambda node: (node.lineno, node.col_offset))
    return [node for node in own if not any(syntax.is_inside(node, other) for other in own)]


def _code(line: Statement, node: ast.expr | None, chosen: _Chosen, joining: str) -> str:
    """Its text, with the chosen expressions in it written so that they keep the graph."""

    def code(part: ast.expr) -> str:
        return _code(line, part, chosen, joining)

    if node is None:
        return ""
    inner = _outermost(part for part in chosen if part and syntax.is_inside(part, node))
    parts = {part: code(part) for part in inner}
    given, name = operand_of(node), syntax.called_name(node)
    if node not in chosen or not isinstance(node, (ast.Call, ast.Attribute)):
        return code_with(line, node, parts)
    if isinstance(node, ast.Call):
        package = syntax.key_of(syntax.receiver(node) or node)
        if chosen[node] == "derivative":
            flag = with_keyword(line, node, "create_graph", "True", instead_of="retain_graph")
            start = line.source.span(node)[0]
            return splice(line.source.code(node), [((flag.span[0] - start, flag.span[1] - start), flag.code)])
        if name == "normal" and package == "torch" and len(node.args) == 2:
            mean, spread = (operand(line, argument) for argument in node.args)
            drawn = f"{mean} + {spread} * torch.randn_like({code(node.args[0])})"
            return drawn if _stands_alone(line, node) else f"({drawn})"
        if name == "sample":
            return code_with(
                line, node, {node.func: line.source.code(node.func).removesuffix(name) + "rsample"}
            )
        library, _, function = line.source.code(node.func).partition(".")
        if library in ("math", "np", "numpy") and _IN_TORCH_TOO.fullmatch(function):
            return code_with(line, node, parts | {node.func: f"torch.{function}"})
        if name in _CONSTRUCTORS and joining and given:
            return f"{joining}({code(given)})"
        if name == "round":
            given = syntax.receiver(node) if package != "torch" and not node.args else given
        elif name not in _METHODS | _MOVES | _WRAPPERS | _CONSTRUCTORS:
            given = None
    if given is None:
        return code_with(line, node, parts)
    # Brackets are for the outermost of a chain of dropped calls to decide.
    while given in chosen and _is_dropped(given) and (deeper := operand_of(given)):
        given = deeper
    is_atom = isinstance(given, (*syntax.REFERENCES, ast.Call))
    return code(given) if is_atom or _stands_alone(line, node) else f"({code(given)})"


def _is_dropped(node: ast.expr) -> bool:
    return isinstance(node, ast.Attribute) or syntax.called_name(node) in _METHODS | _MOVES


def _stands_alone(line: Statement, node: ast.expr) -> bool:
    """Is it a whole value or argument, so that whatever takes its place needs no brackets?"""
    arguments = (item for call in line.calls for item in (*call.args, *(k.value for k in call.keywords)))
    items = (own.elt for own in line.expressions if isinstance(own, (ast.ListComp, ast.GeneratorExp)))
    return (node is line.value and node.lineno == node.end_lineno) or node in (*arguments, *items)


def _removed(line: Statement) -> Remove:
    """The line's removal, with that of an `if` which has nothing else to do."""
    parent = line.parent
    is_all = parent and isinstance(parent.node, ast.If) and parent.inner == [line] and not parent.calls
    return Remove(parent if parent and is_all and parent.place.text.startswith("if") else line)


def _still_logged_as_number(line: Statement) -> Iterator[Change]:
    """After `x = x.item()` has gone, what `log.append(x)` stores must not keep the graph."""
    later = line.block[line.block.index(line) + 1 :] if line.calls_to("item") else []
    for other in itertools.takewhile(
        lambda other: line.stored_keys.isdisjoint(map(syntax.key_of, other.targets)), later
    ):
        payload = other.payload if other.calls_to("append") else None
        if isinstance(payload, ast.Name) and payload.id in line.stored_keys:
            yield call_on(other, payload, "item")


def _not_reentrant(line: Statement) -> list[Change]:
    calls = line.calls_to("checkpoint", "checkpoint_sequential")
    return [with_keyword(line, call, "use_reentrant", "False") for call in calls]


def frozen_table(line: Statement) -> ast.Call | None:
    """`Embedding.from_pretrained`, unless it is told not to freeze."""
    for call in line.calls_to("from_pretrained"):
        flag, owner = syntax.keyword(call, "freeze"), syntax.key_of(syntax.receiver(call) or call) or ""
        if (
            owner.startswith("Embedding")
            and len(call.args) == 1
            and (not flag or getattr(flag.value, "value", False))
        ):
            return call
    return None


def _as_functional_call(line: Statement, cut: Cut) -> list[Change]:
    """A layer's weight can only be a leaf. A computed one is handed to it for the call."""
    match line.node:
        case ast.Assign([ast.Attribute(layer, name)], ast.Call(args=[weight, *_])) if (
            line.value is cut.expression
        ):
            if cut.how != "leaf":
                return []
        case _:
            return []
    code = line.source.code
    later = (own for other in line.block if other.index > line.index for own in (other, *other.inner))
    calls = [(other, call) for other in later for call in other.calls if code(call.func) == code(layer)]
    changes: list[Change] = []
    for other, call in calls:
        arguments = ", ".join(map(code, call.args))
        arguments = arguments if len(call.args) == 1 else f"({arguments})"
        new = f'torch.func.functional_call({code(layer)}, {{"{name}": {code(weight)}}}, {arguments})'
        changes.append(rewrite(other, call, new))
    return [Remove(line), *changes] if calls and not any(call.keywords for _, call in calls) else []


def _without_block(line: Statement) -> list[Change]:
    if not isinstance(line.node, ast.With) or len(line.node.items) > 1:
        return []
    return [Insert(line, block_code(line.inner[0].block)), Remove(line)]


def switches_off(line: Statement) -> bool:
    calls = line.calls_to("set_grad_enabled") if isinstance(line.node, ast.Expr) else []
    flags = (flag for call in calls for flag in (*call.args, *(keyword.value for keyword in call.keywords)))
    return any(not getattr(flag, "value", False) for flag in flags)


def _switching_back(line: Statement, trace: Trace) -> list[Change]:
    """What it was switched off for goes in a block. An earlier cell's own lines are left alone."""
    cell = trace.program.cell
    if not switches_off(line) or not (line.function or line.source is cell):
        return [Insert(cell.statements[0], "torch.set_grad_enabled(True)")]
    if not (rest := line.block[line.block.index(line) + 1 :]):
        return []
    return [Remove(line), *wrapped_together(rest, "with torch.no_grad()")]

"""Make it a leaf that stays, and that its optimizer holds."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from autograd_magic.diagnose import learning, optimizers
from autograd_magic.diagnose.learning import NotLearning
from autograd_magic.meanings import Meaning
from autograd_magic.program import syntax
from autograd_magic.program.source import Statement
from autograd_magic.repair.edit.changes import Change, Insert, Remove, Wrap, code_with, operand, rewrite
from autograd_magic.repair.remedies.candidate import Candidate
from autograd_magic.repair.remedies.reallocate import without_grad
from autograd_magic.trace import paths
from autograd_magic.trace.paths import Path
from autograd_magic.trace.records import Binding, Trace

Way = Literal["wiped", "rebound", "stale", "container", "attribute", "non-leaf", "passing"]
_NN = "__import__('torch').nn"
_OPERATORS: dict[type, str] = {ast.Add: "+=", ast.Sub: "-=", ast.Mult: "*=", ast.Div: "/="}
_ALSO_IN_PLACE = frozenset(
    {"clamp", "clip", "clamp_min", "clamp_max", "abs", "relu", "add", "sub", "mul", "div"}
)


@dataclass(frozen=True, eq=False)
class NotUpdated(NotLearning):
    """Gradients that arrive, and that no update uses."""

    way: Way = "wiped"
    optimizer: Path = ()
    dropped: tuple[Binding, ...] = ()  # what only the optimizer still holds
    step: Statement | None = None  # that comes at the wrong time; for a stale optimizer, what outdated it


def hiding(binding: Binding) -> tuple[Way | None, int]:
    """What keeps it out of its module's `parameters()`, and at which hop of its path."""
    for depth, (owner, hop) in enumerate(zip(binding.path, binding.path[1:], strict=False), 1):
        if owner.is_network and hop.form in ("list", "tuple", "dict"):
            return ("container" if binding.path[-1].is_parameter else None), depth
        if owner.is_network and hop.form == "tensor" and not hop.is_parameter:
            return "attribute", depth
    return None, 0


def assignment(path: Path, trace: Trace) -> Statement | None:
    """The line that sets this attribute of a module."""
    classes = {None, *(kind.__name__ for kind in path[-2].object_type.__mro__)}
    lines = [
        line
        for line in trace.program.storing(path[-1].key or "")
        if line.class_name in classes
        and [getattr(target, "attr", None) for target in line.targets] == [path[-1].key]
    ]
    return lines[-1] if lines else None


def candidates(cause: NotUpdated, trace: Trace) -> Iterator[Candidate]:
    ways = {"rebound": _in_place, "stale": _new_optimizer, "non-leaf": _leaf_last, "passing": _hoisted}
    for effect, changes, stand_ins in ways.get(cause.way, _registered)(cause, trace):
        title = f"registering `{cause.finding.tensors[0]}`"
        yield Candidate(
            title, "register", tuple(changes), effect, Meaning(), stand_ins=tuple(stand_ins), heals=True
        )


_Edits = Iterator[tuple[str, list[Change], list[str]]]  # the effect, the changes, and their stand-ins


def _nn(line: Statement) -> str:
    return "nn" if re.search(r"(?<![\w.])nn\.", line.source.text) else "torch.nn"


def _lasting(bindings: Iterable[Binding], line: Statement, trace: Trace) -> list[Binding]:
    """Those that the edited line has made already, and will not make again in a trial."""
    return [item for item in bindings if item.name in trace.start.by_name and line not in trace.executed]


def _remade_optimizers(trace: Trace) -> list[str]:
    """The user's own lines that make the optimizers: only they show what those will be given."""
    stepping = {update.optimizer for update in trace.updates}
    own = (learning.optimizer_of(binding) for binding in trace.start.bindings)
    unique = {path[-1].object_id: path for path in own if path and path[-1].object_id in stepping}
    makers = (optimizers.constructor_of(path, trace) for path in unique.values())
    lines = (line for maker in makers if maker for line in optimizers.set_up_of(maker, trace))
    return [line.code for line in dict.fromkeys(lines) if line not in trace.executed]


def _registered(cause: NotUpdated, trace: Trace) -> _Edits:
    line, (way, depth) = cause.stores[0], hiding(cause.bindings[0])
    if line.value is None:
        return
    if way == "container":
        container, item = cause.bindings[0].path[depth : depth + 2]
        wrapper = ("Module" if item.is_network else "Parameter") + (
            "Dict" if container.form == "dict" else "List"
        )
        content = "" if syntax.is_empty(line.value) else line.source.code(line.value)
    else:
        wrapper, content = "Parameter", _without_makers(line, line.value)
    codes = dict.fromkeys(
        paths.code_of(binding.path[: depth + 1]) for binding in _lasting(cause.bindings, line, trace)
    )
    stand_ins = [f"{code} = {_NN}.{wrapper}({code}{'.detach()' * (way == 'attribute')})" for code in codes]
    effect = "It is now among its module's parameters: trained, moved by `.to()` and saved with the rest."
    change = rewrite(line, line.value, f"{_nn(line)}.{wrapper}({content})")
    yield effect, [change], stand_ins and stand_ins + _remade_optimizers(trace)


def _without_makers(line: Statement, value: ast.expr) -> str:
    return code_with(
        line, value, {call: without_grad(line, call) for call in line.calls if syntax.makes_leaf(call)}
    )


def _leaf_last(cause: NotUpdated, trace: Trace) -> _Edits:
    line = cause.stores[0]
    if line.value is None:
        return
    makers = [call for call in line.calls if syntax.makes_leaf(call)]
    value = _without_makers(line, line.value)
    if wrappers := [call for call in makers if syntax.called_name(call) == "Parameter"]:
        new = f"{line.source.code(wrappers[0].func)}({value})"
    else:
        value = value if isinstance(line.value, ast.Call) else f"({value})"
        new = f"{value}{'' if makers else '.detach()'}.requires_grad_()"
    codes = (paths.code_of(binding.path) for binding in _lasting(cause.bindings, line, trace))
    form = f"{_NN}.Parameter({{}}.detach())" if wrappers else "{}.detach().requires_grad_()"
    effect = f"`{cause.bindings[0].name}` becomes a leaf, with the same values and a `.grad` of its own."
    yield effect, [rewrite(line, line.value, new)], [f"{code} = {form.format(code)}" for code in codes]


def _new_optimizer(cause: NotUpdated, trace: Trace) -> _Edits:
    maker, remade = optimizers.constructor_of(cause.optimizer, trace), cause.step
    if not maker or not remade or remade.parent or not (lines := optimizers.set_up_of(maker, trace)):
        return
    lines = [line for line in lines if optimizers.order(line, trace) < optimizers.order(remade, trace)]
    between = (
        remade.block[remade.block.index(lines[-1]) : remade.block.index(remade)]
        if lines[-1] in remade.block
        else None
    )
    is_unused = between is not None and not any(
        maker.stored_keys & s.read_keys for b in between[1:] for s in (b, *b.inner)
    )
    moved = [Remove(line) for line in lines if is_unused and line.source is remade.source]
    # Lines that go on to move or freeze the new model come first.
    place = remade
    for line in remade.block[remade.block.index(remade) + 1 :]:
        if any(maker.stored_keys & own.read_keys for own in (line, *line.inner)):
            break
        place = line if line.stored_keys & remade.stored_keys else place
    code = [line.code for line in lines]
    effect = (
        f"`{paths.text_of(cause.optimizer)}` is made for the parameters that are in use, and starts afresh."
    )
    yield (
        effect,
        [Insert(place, "\n".join(code), after=True), *moved],
        [] if remade in trace.executed else code,
    )


def _in_place(cause: NotUpdated, trace: Trace) -> _Edits:
    changes: list[Change] = []
    for line in dict.fromkeys(cause.stores):
        name = line.source.code(line.targets[0])
        changes.append(rewrite(line, line.node, _written(line, name)))
        blocks = (*line.enclosing, *filter(None, [line.function]))
        if not any(block.calls_to("no_grad") or "no_grad" in block.decorators for block in blocks):
            changes.append(Wrap(line, "with torch.no_grad()"))
        # The new tensor came with no gradient, and the old one keeps its own.
        lines = line.function.inner if line.function else trace.program.cell.statements
        if not cause.optimizer and not any(_clears_gradient(other, name) for other in lines):
            last = [other for other in cause.stores if other.block == line.block][-1]
            changes.append(Insert(last, f"{name}.grad = None", after=True))
    before = [
        trace.start.by_name[binding.name] for binding in cause.bindings if binding.name in trace.start.by_name
    ]
    stand_ins = [
        "{0} = {0}.detach().requires_grad_()".format(paths.code_of(own.path))
        for own in before
        if not own.leaf
    ]
    for old, new in zip(cause.dropped, before, strict=False):
        if new.leaf and new.leaf is not old.leaf and old.shape == new.shape:
            stand_ins.append(f"{paths.code_of(old.path)} = {paths.code_of(new.path)}")
    yield "The new values go into the old tensor, which stays a leaf.", changes, stand_ins


def _written(line: Statement, name: str) -> str:
    """The same new values, written into the old tensor."""
    value = line.value
    while isinstance(value, ast.Call) and (inner := _unwrapped(value)):
        value = inner
    assert value is not None
    inside = [
        call for call in line.calls if syntax.called_name(call) == "detach" and syntax.is_inside(call, value)
    ]
    plain: dict[ast.expr, str] = {call: operand(line, syntax.receiver(call) or call) for call in inside}

    def code(node: ast.expr) -> str:
        return plain.get(node) or code_with(
            line, node, {k: v for k, v in plain.items() if syntax.is_inside(k, node)}
        )

    if isinstance(value, ast.BinOp) and type(value.op) in _OPERATORS and code(value.left) == name:
        return f"{name} {_OPERATORS[type(value.op)]} {code(value.right)}"
    method = syntax.called_name(value)
    if method in _ALSO_IN_PLACE and code(syntax.receiver(value) or value) == name:
        return code(value).replace(f".{method}(", f".{method}_(", 1)
    return f"{name}.copy_({code(value)})"


def _unwrapped(call: ast.Call) -> ast.expr | None:
    name = syntax.called_name(call)
    if name in ("requires_grad_", "detach", "clone"):
        return syntax.receiver(call)
    return next(iter(call.args), None) if name in ("Parameter", "Variable") else None


def _clears_gradient(line: Statement, name: str) -> bool:
    return bool(line.calls_to("zero_grad")) or any(
        ast.unparse(store).startswith(f"{name}.grad") for store in line.stores
    )


def _hoisted(cause: NotUpdated, trace: Trace) -> _Edits:
    line = cause.stores[0]
    method = line.function
    init = next((other for other in method.block if other.name == "__init__"), None) if method else None
    inline = [call.func for call in line.calls if isinstance(call.func, ast.Call)]
    layer = inline[0] if len(inline) == 1 else line.value if len(line.targets) == 1 else None
    if not (method and init and isinstance(layer, ast.Call)) or any(
        outer.is_loop for outer in line.enclosing
    ):
        return
    used = [node for node in ast.walk(layer) if isinstance(node, ast.Name)]
    name = (syntax.called_name(layer) or "layer").lower() if inline else syntax.key_of(line.targets[0]) or ""
    is_taken = any(
        other is not line and other.class_name == line.class_name and f"self.{name} " in other.heading
        for other in trace.program.storing(name)
    )
    if is_taken or not method.assigned_names.union(method.parameters[1:]).isdisjoint(
        node.id for node in used
    ):
        return
    changes: list[Change] = [
        Insert(init.inner[0].block[-1], f"self.{name} = {line.source.code(layer)}", True)
    ]
    changes.append(rewrite(line, layer, f"self.{name}") if inline else Remove(line))
    for other in method.inner if not inline else ():
        readers = (
            n for n in other.expressions if isinstance(n, ast.Name) and n.id == name and other is not line
        )
        changes += [rewrite(other, node, f"self.{name}") for node in readers]
    hops = ((binding.path, end) for binding in trace.start.bindings for end in range(1, len(binding.path)))
    owners = {
        path[end - 1].object_id: paths.code_of(path[:end])
        for path, end in hops
        if any(kind.__name__ == line.class_name for kind in path[end - 1].object_type.__mro__)
    }
    selves = [node for node in used if node.id == "self"]
    stand_ins = [
        f"{owner}.{name} = {code_with(line, layer, dict.fromkeys(selves, owner))}"
        for owner in owners.values()
        if init not in trace.entered
    ]
    effect = f"`self.{name}` is made once, and trained with the rest."
    yield effect, changes, stand_ins and stand_ins + _remade_optimizers(trace)

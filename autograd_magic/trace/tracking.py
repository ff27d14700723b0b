"""Follow values past the places where they lose their graphs: through torch, and outside it.

It slows every operation and expression, so it is for a short second look at a program that may not learn.
"""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch

from autograd_magic.program import syntax
from autograd_magic.program.source import Statement
from autograd_magic.torch_api import graph, steering, values
from autograd_magic.torch_api.steering import Call
from autograd_magic.trace.cut_log import CutLog, Upstream
from autograd_magic.trace.leaves import Leaves
from autograd_magic.trace.lineage import Addend, Cut, How, Lineage, Parts, merged, summed
from autograd_magic.trace.marks import Marks, is_array, is_float, items_of
from autograd_magic.trace.operations import is_flat, is_layer
from autograd_magic.trace.records import Trace
from autograd_magic.trace.scanner import grad_fn_of
from autograd_magic.trace.timeline import Timeline

# What cuts even where the graph has gone already.
_CUTTING: dict[str, How] = {
    "detach": "detach",
    "data": "detach",
    "tensor": "copy",
    "requires_grad": "leaf",
    **dict.fromkeys(values.LEAVING_TORCH, "number"),
}


class _Flowing(NamedTuple):
    """What flows into one call of torch."""

    origins: list[Upstream]  # of the arguments that require grad
    parts: Parts  # of all the arguments
    dead: Parts  # of those with no graph
    addends: list[Addend]


class LineageTracker:
    """Records a trace's lineage, from each call of torch and each expression's value."""

    def __init__(self, trace: Trace, timeline: Timeline, leaves: Leaves) -> None:
        self.lineage = Lineage()
        self._timeline = timeline
        self._leaves = leaves
        self._cuts = CutLog(trace, timeline, leaves)
        self._marks = Marks()
        self._escaped: list[Parts] = []  # from torch, since the last expression finished
        self._operands: dict[Statement, dict[ast.expr, tuple[Parts, torch.Tensor | None]]] = {}
        self._totals: dict[tuple[Statement | None, str | None], Parts] = {}  # numbers made by `+=`
        self._last_result: Any = None  # of torch, or of an expression

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        try:
            with steering.Intercepted(self._run):
                yield
        finally:
            self._marks.close()
            self._operands.clear()
            self._last_result = None

    def before_statement(self, statement: Statement) -> None:
        self._cuts.before_statement(statement)
        self._escaped.clear()
        self._operands.pop(statement, None)
        for key in statement.stored_keys - statement.read_keys if self._totals else ():
            self._totals.pop((statement.function, key), None)

    def before_pass(self, index: int, roots: Sequence[Any]) -> None:
        with graph.unobserved():
            self.lineage.losses[index] = summed(map(self._marks.of, roots))
            unread = self.lineage.first_uses.keys() - self.lineage.first_values.keys()
            for leaf, tensor in self._leaves.tensors_of(unread).items():
                self.lineage.first_values[leaf] = self._leaves.fingerprint(tensor)

    def _run(self, call: Call) -> Any:
        name = values.name_of(call)
        is_setter = getattr(call.function, "__name__", "") == "__set__"
        is_ignored = (
            is_setter and name != "requires_grad" and not (name == "data" and _has_graph(call.args[1]))
        )
        if is_ignored or graph.inside_backward() or graph.inside_transform():
            return call.run()
        with graph.unobserved():
            read = [item for argument in values.arguments_read(call, name) for item in items_of(argument)]
            marked = [(item, parts) for item in read if (parts := self._marks.of(item))]
            origins = self._origins(read)
            addends = _addends(name, read, marked)
            # A value that still has a graph was not cut off by what it came through.
            dead = [(item, parts) for item, parts in marked if not _has_graph(item)]
            flowing = _Flowing(origins, _combined(name, read, marked), _combined(name, read, dead), addends)
        result = call.run()
        if origins or marked:
            with graph.unobserved():
                for part in self._marks.within(values.target_of(call, name)):
                    for cut in part:
                        cut.is_target = True
                self._note(call, name, result, flowing)
                self._note_derivatives(call, name, result, flowing)
        self._last_result = result
        return result

    def _origins(self, read: list[Any]) -> list[Upstream]:
        tensors = [item for item in read if issubclass(type(item), torch.Tensor) and item.requires_grad]
        for leaf in (self._leaves.of(t) for t in tensors if isinstance(t, torch.nn.Parameter)):
            if leaf not in self.lineage.first_uses:
                self.lineage.first_uses[leaf] = self._timeline.now()
        return [tensor if (node := grad_fn_of(tensor)) is None else node for tensor in tensors]

    def _note(self, call: Call, name: str, result: Any, flowing: _Flowing) -> None:
        origins, parts, dead, addends = flowing
        if name in values.LEAVING_TORCH:
            self._escaped.append(self._through(name, None, origins, dead))
            return
        if name in values.ITEM_BY_ITEM and torch.is_grad_enabled():
            for given, output in zip(*map(steering.tensors_of, (call.args, result)), strict=False):
                self._marks.set(output, self._marks.of(given))
            return
        target = call.target
        if target is not None and name == "data":
            self._marks.set(target, self._through(name, target, origins[-1:], ()))
            return
        is_weight = isinstance(target, torch.nn.Parameter) or (target is not None and target.requires_grad)
        if is_weight and not _has_graph(target) and name != "requires_grad":
            return  # an update
        outputs = steering.tensors_of(result) if target is None else [target]
        for output in outputs:
            node = grad_fn_of(output)
            if node is None or not torch.is_grad_enabled():
                is_same = target is None and any(output is origin for origin in origins)
                live = [] if is_same or name == "requires_grad" else origins
                own = self._through(name, output, live, dead if live and target is None else parts)
            else:
                self._cuts.note_grad_mode_is_on()
                is_dead = is_flat(type(node).__name__)
                own = merged([parts, (frozenset([self._cuts.made("flat", origins)]),) if is_dead else ()])
                if own:
                    self.lineage.cuts[graph.birth(node)] = own[0]
                if addends:
                    self.lineage.addends[graph.birth(node)] = addends
            self._marks.set(output, own)
            if target is not None and not graph.is_parameter_or_its_view(target):
                self._marks.set(base := graph.base_of(target), summed([own, self._marks.of(base)]))

    def _note_derivatives(self, call: Call, name: str, result: Any, flowing: _Flowing) -> None:
        """Note a derivative's use: an equation adds it to a prediction, an attack feeds it to a layer."""
        is_made = call.function is torch.autograd.grad
        parts = self._marks.within(result) if is_made else flowing.parts
        for cut in (cut for part in parts for cut in part if cut.how == "derivative"):
            if is_made:
                inputs = steering.tensors_of(call.kwargs.get("inputs", call.args[1:2]))
                cut.against |= self._cuts.leaves_beneath(self._origins(list(inputs)))
            for node in filter(None, map(grad_fn_of, steering.tensors_of(result))):
                cut.is_added |= name in values.SUMS | values.DIFFERENCES or name.endswith("loss")
                cut.is_input |= is_layer(type(node).__name__)

    def _through(
        self, name: str, output: torch.Tensor | None, origins: list[Upstream], parts: Parts
    ) -> Parts:
        """What a result with no graph has come through."""
        if not origins and not (parts and name in _CUTTING and torch.is_grad_enabled()):
            return parts
        if not torch.is_grad_enabled():
            cut = self._cuts.of_grad_mode(origins)
        elif name in _CUTTING or name == "grad":
            cut = self._cuts.made(_CUTTING.get(name, "derivative"), origins, parts)
        else:
            is_real = output is not None and (output.is_floating_point() or output.is_complex())
            cut = self._cuts.made("copy" if is_real else "choice", origins)
        return merged([parts, (frozenset([cut]),)]) if origins else tuple(part | {cut} for part in parts)

    def after_expression(self, statement: Statement, node: ast.expr, value: Any) -> None:
        """Carries the marks through `math`, NumPy and the constructors that no mode hears of."""
        if graph.inside_backward():
            return
        waiting = self._operands.setdefault(statement, {})
        operands = [waiting.pop(inner) for inner in list(waiting) if syntax.is_inside(inner, node)]
        escaped, self._escaped = self._escaped, []
        is_tensor = issubclass(type(value), torch.Tensor)
        with graph.unobserved():
            if syntax.called_name(node) == "log_prob":
                for cut in (cut for parts, _ in operands for part in parts for cut in part):
                    cut.is_target |= cut.how in ("sample", "library", "choice")
            parts = self._marks.within(value)
            if escaped or (not parts and value is not self._last_result):
                parts = self._inherited(statement, node, value, escaped, operands) or parts
            if parts or (is_tensor and value.requires_grad):
                before = waiting[node][0] if node in waiting else ()
                waiting[node] = summed([before, parts]), value if is_tensor else None
        if parts and not is_tensor and node is statement.value and isinstance(statement.node, ast.AugAssign):
            key = statement.function, syntax.key_of(statement.node.target)
            self._totals[key] = summed([self._totals.get(key, ()), parts])
        self._cuts.after_expression(statement, node)
        self._last_result = value

    def _inherited(
        self,
        statement: Statement,
        node: ast.expr,
        value: Any,
        escaped: list[Parts],
        operands: list[tuple[Parts, torch.Tensor | None]],
    ) -> Parts:
        outside = [*escaped, *(parts for parts, tensor in operands if tensor is None)]
        if issubclass(type(value), torch.Tensor):
            if not isinstance(node, ast.Call) or not value.is_leaf or value is self._last_result:
                return ()
            for parts, tensor in operands:
                is_other = tensor is not None and tensor is not value
                if is_other and graph.storage_id(tensor) == graph.storage_id(value):  # type: ignore[arg-type]
                    origins = self._origins([tensor])
                    cut = self._cuts.made("leaf", origins, parts)
                    earlier = parts if parts and not _has_graph(tensor) else (frozenset[Cut](),)
                    self._marks.set(value, own := tuple(part | {cut} for part in earlier))
                    return own
        elif is_float(value) and isinstance(node, syntax.REFERENCES):
            outside.append(self._totals.get((statement.function, syntax.key_of(node)), ()))
        elif not (escaped or is_float(value) or is_array(value)):
            return ()
        is_sum = is_float(value) and isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add)
        is_scaled = is_float(value) and not isinstance(node, ast.Call) and sum(map(bool, outside)) == 1
        parts = summed(outside) if is_sum or is_scaled else merged(outside)
        if parts and not escaped and isinstance(node, ast.Call) and torch.is_grad_enabled():
            parts = (parts[0] | {self._cuts.made("foreign", (), parts)},)
        self._marks.set(value, parts)
        return parts


def _is_scalar(value: Any) -> bool:
    return not issubclass(type(value), torch.Tensor) or (not value.is_nested and value.numel() == 1)


def _has_graph(value: Any) -> bool:
    return issubclass(type(value), torch.Tensor) and grad_fn_of(value) is not None


def _addends(name: str, read: list[Any], marked: list[tuple[Any, Parts]]) -> list[Addend]:
    """The values with no graph that this call adds or subtracts, if they are of the other operands' shape."""
    is_difference = name in values.DIFFERENCES
    if not marked or not (is_difference or name in values.SUMS or name == "stack"):
        return []
    shapes = {None if _is_scalar(item) or item.is_nested else item.shape for item in read}
    constants = [parts for item, parts in marked if not _has_graph(item)]
    if len(shapes) > 1:  # a loss may be added to the losses of a batch, and averaged with them
        is_term = not is_difference and all(_is_scalar(item) for item, _ in marked if not _has_graph(item))
        constants = constants if is_term else []
    is_comparison = is_difference and shapes != {None}
    return [Addend(part, is_difference, is_comparison) for parts in constants for part in parts]


def _combined(name: str, read: list[Any], marked: list[tuple[Any, Parts]]) -> Parts:
    if name.endswith("mul") and any(type(item) in (int, float) and item == 0 for item in read):
        return merged(parts for item, parts in marked if is_float(item))
    is_linear = name in values.SUMS or ((name in values.SCALINGS or name in _CUTTING) and len(marked) == 1)
    combine = summed if is_linear and all(map(_is_scalar, read)) else merged
    return combine(parts for _, parts in marked)

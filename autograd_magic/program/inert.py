"""Read off a line's text that it cannot touch a graph: it logs, saves, counts or leaves."""

from __future__ import annotations

import ast

from autograd_magic.program import syntax
from autograd_magic.program.program import Program
from autograd_magic.program.source import Statement

_GIVE_NO_GRAPH = frozenset(
    {"item", "tolist", "numpy", "detach", "state_dict", "float", "int", "bool", "str", "len", "range"}
    | {"format", "size", "numel", "argmax", "time", "perf_counter", "zeros", "ones", "rand", "randn"}
)
_REPORT = frozenset(
    {"print", "save", "savefig", "save_image", "dump", "write", "flush", "close", "display", "clear_output"}
    | {"debug", "info", "warn", "warning", "add_scalar", "add_scalars", "add_image", "add_histogram"}
    | {"set_postfix", "set_description", "log_metric", "log_metrics", "makedirs", "mkdir", "sleep", "exit"}
)
_MODULES_WITHOUT_GRAPHS = frozenset({"np", "numpy", "math", "os", "time", "plt", "logging", "wandb"})
_KEEP_WHAT_THEY_GET = frozenset({"sum", "min", "max", "abs", "round", "mean", "cpu", "clone", "deepcopy"})
_DO_NOTHING = (ast.Break, ast.Continue, ast.Pass, ast.Raise, ast.Assert, ast.Global, ast.Nonlocal, ast.Delete)
_MOST_DEPTH = 30


class Inert:
    """In doubt the answer is no. A function of the user's that a line calls answers for its own lines."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._names: dict[tuple[Statement | None, str], bool] = {}
        self._depth = 0

    def statement(self, line: Statement) -> bool:
        if line.calls_to("backward", "grad", "step"):
            return False
        if isinstance(line.node, _DO_NOTHING) or line.value is None or self._goes_back_to_training(line):
            return True
        if any(syntax.is_in_place_method(syntax.called_name(call)) for call in line.calls):
            return False
        if any(syntax.without_indices(target) is not target for target in line.targets):
            return False
        if isinstance(line.node, ast.AugAssign):
            return self.value(line.node.target, line) and self.value(line.node.value, line)
        return self._stores_no_graph(line)

    def replaces_graph(self, line: Statement) -> bool:
        """As `h = h.detach()` does, which matters where it is left out."""
        return not all(self.value(target, line) for target in line.targets)

    def _goes_back_to_training(self, line: Statement) -> bool:
        """`model.train()` beside a `model.eval()`, unlike `trainer.train()`."""
        trained = {syntax.key_of(syntax.receiver(call) or call) for call in line.calls_to("train")}
        calls = (call for other in (line.block if trained else ()) for call in other.calls_to("eval"))
        return any(syntax.key_of(syntax.receiver(call) or call) in trained - {None} for call in calls)

    def _stores_no_graph(self, line: Statement) -> bool:
        if isinstance(line.node, ast.For):
            return self.value(line.node.iter, line)
        return _has_gradients_off(line) or line.payload is None or self.value(line.payload, line)

    def value(self, node: ast.expr, line: Statement) -> bool:
        """Is it sure to have no graph?"""
        self._depth += 1
        try:
            return self._depth < _MOST_DEPTH and self._value(node, line)
        finally:
            self._depth -= 1

    def _value(self, node: ast.expr, line: Statement) -> bool:
        match node:
            case ast.Constant() | ast.JoinedStr() | ast.Compare():
                return True
            case ast.Call():
                return self._result(node, line)
            case ast.Name(id=key):
                is_given = line.function is not None and key in line.function.parameters
                return not is_given and self._holds_no_graph(key, line.function)
            case ast.Attribute(attr=key):
                return key in ("data", "shape") or self._holds_no_graph(key, None)
            case ast.Subscript(value=part) | ast.ListComp(elt=part) | ast.GeneratorExp(elt=part):
                return self.value(part, line)
        parts = [part for part in ast.iter_child_nodes(node) if isinstance(part, ast.expr)]
        return all(self.value(part, line) for part in parts)

    def _result(self, call: ast.Call, line: Statement) -> bool:
        name, receiver = syntax.called_name(call) or "", syntax.receiver(call)
        if functions := self._program.functions_named(name)[-2:]:
            returns = (s for f in functions for s in f.inner if isinstance(s.node, ast.Return))
            return self._holds_no_graph(f"{name}()", None, list(returns))
        if syntax.makes_leaf(call) or (name == "float" and receiver):
            return False
        if name in _GIVE_NO_GRAPH or name in _REPORT or (name == "eval" and not line.targets):
            return True
        if receiver and _MODULES_WITHOUT_GRAPHS.intersection(syntax.keys_of(receiver)[:1]):
            return True
        parts = [*call.args, *([receiver] if receiver else [])]
        return name in _KEEP_WHAT_THEY_GET and all(self.value(part, line) for part in parts)

    def _holds_no_graph(
        self, key: str, function: Statement | None, stores: list[Statement] | None = None
    ) -> bool:
        if (function, key) not in self._names:
            self._names[function, key] = True  # `count = count + 1` adds none of itself
            lines = self._program.storing(key) if stores is None else stores
            lines = [line for line in lines if function and line.function is function] or lines
            is_known = bool(lines) or stores is not None
            self._names[function, key] = is_known and all(map(self._stores_no_graph, lines))
        return self._names[function, key]


def _has_gradients_off(line: Statement) -> bool:
    switches = ("no_grad", "inference_mode")
    decorators = line.function.decorators if line.function else []
    return any(outer.calls_to(*switches) for outer in line.enclosing) or any(
        d in switches for d in decorators
    )

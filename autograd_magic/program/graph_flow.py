"""Read off the text which values may have a graph, and where those may go.

A graph starts only at a leaf that requires grad. So a value has none unless it is computed from a model or a
leaf, with gradients on, and by nothing that gives a number or detaches.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator, Set
from typing import NamedTuple

from autograd_magic.program import syntax
from autograd_magic.program.names import UNKNOWN, Names, Use, results_of
from autograd_magic.program.source import Statement
from autograd_magic.program.training import is_tensor_method

_GIVE_NO_GRAPH = re.compile(
    r"item|tolist|numpy|detach|int|bool|str|repr|len|range|format|isinstance|hasattr|size|numel|dim"
    r"|arg(max|min|sort)|eq|ne|[lg][te]|is(nan|inf|finite|close)|any|all|long|nonzero|multinomial|sample"
    r"|(zeros|ones|empty|full|randn?)_like|new_\w+|tensor|state_dict|deepcopy"
    r"|\w+LR|ReduceLROnPlateau|CosineAnnealingWarmRestarts|get_\w*schedule\w*"  # they only set a rate
    r"|print|save\w*|dump|write|display|debug|info|warn(ing)?|add_(scalars?|images?|histogram|figure|text)"
    r"|set_(postfix|description)|log_metrics?|zero_grad"
)
_PARTS_WITHOUT_GRAPH = frozenset({"data", "grad", "shape", "ndim", "dtype", "device", "indices", "lr"})
_PACKAGES_WITHOUT_GRAPHS = frozenset({"np", "numpy", "math", "os", "time", "plt", "logging", "wandb"})
_GIVE_INDICES_SECOND = frozenset({"max", "min", "topk", "sort", "median"})
_MOVING = frozenset({"to", "cpu", "cuda", "float"})
# They may hand back the very tensor that they got, which keeps its graph though gradients are off.
_HANDING_BACK = _MOVING | {"contiguous", "list", "tuple", "dict", "pop", "get"}
_SWITCHES = ("no_grad", "inference_mode", "enable_grad")


class Known(NamedTuple):
    """The variables and attributes that were seen to lead to a leaf, and to a graph."""

    with_leaves: Set[str] = frozenset()
    with_graphs: Set[str] = frozenset()


class _Inputs(NamedTuple):
    """What a value may take a graph from."""

    uses: Iterable[Use] = ()
    is_source: bool = False  # it may have one of its own


class GraphFlow:
    """Follows values back through assignments, arguments and results. In doubt, a value has a graph."""

    def __init__(self, names: Names, known: Known) -> None:
        self.names = names
        self.known = known
        self._inputs: dict[Use, _Inputs] = {}
        self._graphless: set[Use] = set()
        self._switched_off: dict[Statement, bool] = {}

    def has_graph(self, node: ast.expr, line: Statement, item: int | None = None) -> bool:
        """May it be or hold a tensor that requires grad?"""
        seen = []
        for use in self.behind([Use(node, line, item)], self._graphless):
            if self._inputs_of(use).is_source:
                return True
            seen.append(use)
        self._graphless.update(seen)
        return False

    def has_history(self, node: ast.expr, line: Statement, item: int | None = None) -> bool:
        """May it have a graph of its own, and not just be a model, or hold other values?"""
        while syntax.called_name(node) in _MOVING and (moved := syntax.receiver(node)):
            node = moved
        key = syntax.key_of(node) if syntax.is_dotted_name(node) else None
        is_model = key in self.known.with_leaves and key not in self.known.with_graphs
        is_container = isinstance(node, (ast.Tuple, ast.List, ast.Dict))
        return not is_model and not is_container and self.has_graph(node, line, item)

    def behind(self, uses: Iterable[Use], leaving_out: Set[Use] = frozenset()) -> Iterator[Use]:
        """These values, and all whose graphs may be part of theirs."""
        pending = [use for use in dict.fromkeys(uses) if use not in leaving_out]
        seen = set(pending)
        while pending:
            yield (use := pending.pop())
            new = {own for own in self._inputs_of(use).uses if own not in seen and own not in leaving_out}
            seen |= new
            pending += new

    def feeds_itself(self, value: ast.expr, line: Statement) -> bool:
        """May the graph of one execution's value be part of the next one's?"""
        first = [*self._inputs_of(Use(value, line)).uses]
        first += [Use(line.node.target, line)] if isinstance(line.node, ast.AugAssign) else []
        return any(use.node is value for use in self.behind(first))

    def has_gradients_off(self, line: Statement) -> bool:
        """By a block around it, by a decorator, or at every call of its function."""
        function = line.function
        switches = [syntax.called_name(c) for outer in line.enclosing for c in outer.calls_to(*_SWITCHES)]
        switches += [name for name in (function.decorators if function else ()) if name in _SWITCHES]
        if switches or function is None:
            return bool(switches) and switches[0] != "enable_grad"
        if function not in self._switched_off:
            self._switched_off[function] = False  # it may call itself
            sites = self.names.call_sites(function)
            self._switched_off[function] = bool(sites) and all(self.has_gradients_off(s) for _, s in sites)
        return self._switched_off[function]

    def _inputs_of(self, use: Use) -> _Inputs:
        if use not in self._inputs:
            uses, is_source = self._find_inputs(*use)
            self._inputs[use] = _Inputs(list(uses), is_source)
        return self._inputs[use]

    def _find_inputs(self, node: ast.expr, line: Statement, item: int | None) -> _Inputs:
        parts = [part for part in ast.iter_child_nodes(node) if isinstance(part, ast.expr)]
        match node:
            case ast.JoinedStr() | ast.Compare() | ast.UnaryOp(op=ast.Not()):
                parts = []
            case ast.BinOp() | ast.UnaryOp() if self.has_gradients_off(line):
                parts = []
            case ast.Name(id=name):
                return _Inputs(is_source=True) if node is UNKNOWN else self._of_variable(name, line)
            case ast.Attribute() | ast.Subscript() if _names_part_without_graph(node):
                parts = []
            case ast.Attribute():
                return self._of_attribute(node, line)
            case ast.Call():
                return self._of_call(node, line, item)
            case ast.Subscript(ast.Call() as call, ast.Constant(value=int(index))) if index >= 0:
                return _Inputs([Use(call, line, index)])
            case ast.Subscript(value=whole):
                parts = [whole]
            case ast.IfExp(_, body, orelse):
                return _Inputs([Use(body, line, item), Use(orelse, line, item)])
            case ast.Tuple():
                parts = _picked(parts, item)
        return _Inputs([Use(part, line) for part in parts])

    def _of_variable(self, name: str, line: Statement) -> _Inputs:
        binders, values = self.names.binders(name, line), self.names.assigned(name, line)
        if any(binder.is_import for binder in binders):
            return _Inputs()
        is_source = name in self.known.with_leaves or (name in self.known.with_graphs and not values)
        return _Inputs([*values, *self.names.put_into(name, line)], is_source)

    def _of_attribute(self, node: ast.Attribute, line: Statement) -> _Inputs:
        if self.names.is_library(node, line):
            return _Inputs()
        values, functions = (
            self.names.members_of(node.value, node.attr, line),
            self.names.definitions(node, line),
        )
        values = [*values, *(use for function in functions for use in results_of(function))]
        is_own = syntax.is_self(node.value)
        is_source = node.attr in self.known.with_leaves or node.attr in self.known.with_graphs
        return _Inputs(values if values or is_own else [Use(node.value, line)], is_source)

    def _of_call(self, call: ast.Call, line: Statement, item: int | None) -> _Inputs:
        name, receiver = syntax.called_name(call) or "", syntax.receiver(call)
        path = syntax.keys_of(call.func)
        if syntax.makes_leaf(call) or ("nn" in path and name[:1].isupper()):
            return _Inputs(is_source=True)
        if self.has_gradients_off(line) and name not in _HANDING_BACK:
            return _Inputs()
        functions = self.names.functions_called(call, line)
        results = [use for function in functions for use in results_of(function, item)]
        given = syntax.arguments_of(call)
        makes_object = any(not own.is_function for own in self.names.definitions(call.func, line))
        is_unexplained = len(path) == 1 and name in self.known.with_leaves
        if makes_object or is_unexplained or self.names.is_variable_call(call, line):
            return _Inputs([*results, *(Use(part, line) for part in (call.func, *given))], is_source=True)
        if functions and not (receiver and is_tensor_method(name)):
            return _Inputs(results)
        if _gives_no_graph(call, item):
            return _Inputs(results)
        if name in ("zip", "enumerate"):
            given = _picked(given if name == "zip" else [ast.Constant(0), *given[:1]], item)
        return _Inputs([*results, *(Use(part, line) for part in filter(None, (receiver, *given)))])


def _gives_no_graph(call: ast.Call, item: int | None) -> bool:
    """Of a call of a library's."""
    name, receiver = syntax.called_name(call) or "", syntax.receiver(call)
    if receiver and _PACKAGES_WITHOUT_GRAPHS.intersection(syntax.keys_of(receiver)[:1]):
        return True
    if name in _GIVE_INDICES_SECOND and item == 1:
        return True
    return bool(_GIVE_NO_GRAPH.fullmatch(name)) or (name == "float" and receiver is None)


def _names_part_without_graph(node: ast.Attribute | ast.Subscript) -> bool:
    key = node.attr if isinstance(node, ast.Attribute) else getattr(node.slice, "value", None)
    is_own = syntax.is_self(node.value)
    return key in _PARTS_WITHOUT_GRAPH and not is_own and (key == "lr" or isinstance(node, ast.Attribute))


def _picked(parts: list[ast.expr], item: int | None) -> list[ast.expr]:
    is_known = item is not None and item < len(parts) and not any(isinstance(p, ast.Starred) for p in parts)
    return [parts[item or 0]] if is_known else parts

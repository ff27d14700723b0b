"""Find the write behind an in-place error when no variable holds the tensor any more.

The graph shows which operation wrote it. If the user's code has just one variable that is written in that
way, and no library may be at work, that is the one.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch

from autograd_magic.live.kernel_state import KernelState
from autograd_magic.program import syntax
from autograd_magic.program.source import Statement
from autograd_magic.torch_api import graph
from autograd_magic.torch_api.graph import Node
from autograd_magic.torch_api.references import saved_result
from autograd_magic.trace.scanner import grad_fn_of

_TAKES_INPLACE = re.compile(r"elu|silu|mish|hard|threshold|dropout", re.IGNORECASE)
_OPERATORS = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div", ast.Pow: "pow"}
_OPERATOR_FUNCTIONS = ("iadd", "isub", "imul", "itruediv", "ipow", "setitem")
_GIVE_NUMBERS = ("item", "len", "size", "float", "int")
_ANY = None  # for an operation that is not known


class LiveWrite(NamedTuple):
    """A line that writes to a variable in place."""

    name: str
    line: Statement


def only_write(
    kernel: KernelState, broken: Node, changed: torch.Tensor, nodes: Sequence[Node]
) -> LiveWrite | None:
    """The one write that can have changed the tensor which `broken` saved, among the pass's `nodes`."""
    if _library_may_write(kernel):
        return None
    operation = _operation(broken, changed, nodes)
    writes = [
        LiveWrite(ast.unparse(syntax.without_indices(target)), line)
        for source in kernel.program.sources
        for line in source.statements
        if (line.function or source is kernel.program.cell) and not _is_counting(line)
        for target, how in _writes_in(line)
        if _ANY in (operation, how) or how == operation
    ]
    if len({(write.name, write.line.function) for write in writes}) != 1:
        return None
    name, line = writes[0]
    # What outlasts its function would have been found by its memory.
    function = line.function
    is_running = any(call.function is function for call in kernel.calls)
    if function is None or function not in kernel.stores.reachable or is_running:
        return None
    return writes[0] if name in (*function.parameters, *function.assigned_names) else None


def _library_may_write(kernel: KernelState) -> bool:
    own = {(source.module or "__main__").partition(".")[0] for source in kernel.program.sources}
    kinds = {hop.object_type for binding in kernel.bindings for hop in binding.path if hop.is_network}
    packages = {base.__module__.partition(".")[0] for kind in kinds for base in kind.__mro__}
    calls = (call for source in kernel.program.sources for line in source.statements for call in line.calls)
    return any(map(_asks_for_write, calls)) or not packages <= own | {"torch", "builtins", "abc", "typing"}


def _asks_for_write(call: ast.Call) -> bool:
    """Does the call ask for a write in place? Torch's layers and functions make none otherwise."""
    has_flag = any(getattr(argument, "value", None) is True for argument in call.args)
    is_positional = has_flag and _TAKES_INPLACE.search(syntax.called_name(call) or "")
    is_operator = syntax.called_name(call) in _OPERATOR_FUNCTIONS
    return bool(
        is_operator or is_positional or syntax.keyword(call, "inplace") or syntax.keyword(call, "out")
    )


def _operation(broken: Node, changed: torch.Tensor, nodes: Sequence[Node]) -> str | None:
    """The operation that wrote it, such as `add`. A write to a part or through a view may be any."""
    writer = grad_fn_of(graph.base_of(changed))
    if writer is None and _is_result(broken, changed):
        # Whatever read it after the write has the writer for its input.
        readers = (node for node in nodes if any(child is broken for child, _ in graph.edges(node)))
        writer = max(readers, key=graph.birth, default=None)
    # A write under `no_grad` leaves no node.
    if writer is None or graph.birth(writer) <= graph.birth(broken):
        return _ANY
    name = re.fullmatch(r"(\w+)Backward\d*", type(writer).__name__)
    return name[1].lower() if name and name[1].lower() in _OPERATORS.values() else _ANY


def _is_result(node: Node, saved: torch.Tensor) -> bool:
    result = saved_result(node)
    return result is not None and graph.storage_id(result) == graph.storage_id(saved)


def _writes_in(line: Statement) -> Iterator[tuple[ast.expr, str | None]]:
    """Each target that the line writes in place, with the operation."""
    if isinstance(line.node, ast.AugAssign):
        yield line.node.target, _OPERATORS.get(type(line.node.op))
    else:
        yield from ((t, "copy") for t in line.targets if syntax.without_indices(t) is not t)
    for call in line.calls:
        if (name := syntax.called_name(call)) and syntax.is_in_place_method(name):
            yield syntax.receiver(call) or call, name[:-1] if name[:-1] in _OPERATORS.values() else _ANY


def _is_counting(line: Statement) -> bool:
    """Is it like `seen += len(x)` or `total += loss.item()`, for a variable that starts as a number?"""
    if not isinstance(line.node, ast.AugAssign) or not isinstance(line.node.target, ast.Name):
        return False
    scope = line.function.inner if line.function else None
    starts = [s for s in scope or line.source.statements if isinstance(s.node, ast.Assign)]
    values = [v for s in starts if s.stored_keys & line.stored_keys for v in s.values_for(line.stored_keys)]
    is_global = not values and line.function is None
    return _is_number(line.node.value) and (is_global or (bool(values) and all(map(_is_number, values))))


def _is_number(value: ast.expr) -> bool:
    if isinstance(value, ast.BinOp):
        return _is_number(value.left) and _is_number(value.right)
    return isinstance(value, ast.Constant) or syntax.called_name(value) in _GIVE_NUMBERS

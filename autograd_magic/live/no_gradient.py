"""Say what is known of a tensor that had no graph or no gradient when a cell needed one.

A tensor that has lost its graph keeps no trace of where. Naming that line takes the check.
"""

from __future__ import annotations

import ast
import re
import traceback
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch

from autograd_magic.diagnose import wording
from autograd_magic.live.bindings import IsHidden
from autograd_magic.live.kernel_state import KernelState
from autograd_magic.live.variables import Variable, optimizers_in, value_of, variable_for
from autograd_magic.live_records import Note
from autograd_magic.program import syntax
from autograd_magic.program.program import Program
from autograd_magic.program.source import Statement
from autograd_magic.schema import Annotation
from autograd_magic.torch_api import graph
from autograd_magic.torch_api.refusals import Reason, refusal_in
from autograd_magic.torch_api.steps import parameters_of

_MODES_OFF = ("no_grad", "inference_mode")
_MODES = (*_MODES_OFF, "enable_grad", "set_grad_enabled")
_ASKS = "asks for its gradient"
_MOST_CONSTANTS = 2  # whose assignments a note shows

Clue = tuple[str, list[Annotation]]  # a sentence, and the lines that it is about


def may_explain(error: BaseException) -> bool:
    """Might `examine` have a note on it? Quick, as every error passes through here."""
    if not isinstance(error, (TypeError, AttributeError)):
        return refusal_in(error) is not None
    frames = traceback.walk_tb(error.__traceback__)
    return "NoneType" in str(error) and any("grad" in frame.f_code.co_names for frame, _ in frames)


def examine(
    error: BaseException, program: Program, namespace: Mapping[str, Any], is_hidden: IsHidden
) -> Note | None:
    """The note on an error of a missing graph or gradient, if it is one."""
    with graph.unobserved():
        kernel = KernelState(error, program, namespace, is_hidden)
        refusal = refusal_in(error)
        if refusal is None:
            return _about_empty_grad(kernel, error)
        variable = variable_for(kernel, refusal.tensor)
        match refusal.reason:
            case Reason.NO_GRAPH:
                clue = _grad_mode_off(kernel) or _made_without_grad(refusal.tensor, variable)
                message = f"{_called(variable, 'What this line differentiates')} has no graph"
                clue = clue or _frozen(kernel) or _constants(kernel)
                return _note(kernel, variable, message, "needs its graph", clue)
            case Reason.UNUSED_INPUT:
                message = f"No gradient reaches {_called(variable, 'one of the inputs')} from this output"
                return _note(kernel, variable, message, _ASKS)
            case Reason.CONSTANT_INPUT:
                message = f"{_called(variable, 'One of the inputs')} does not require grad"
                return _note(kernel, variable, message, _ASKS)
            case Reason.NON_LEAF:
                message = f"{_called(variable, 'One of these tensors')} is not a leaf"
                clue = f"{_result_of(refusal.tensor)} An optimizer can only update a leaf.", []
                return _note(kernel, variable, message, "gives it to an optimizer", clue)


def _called(variable: Variable | None, otherwise: str) -> str:
    return f"`{variable.name}`" if variable else otherwise


def _note(
    kernel: KernelState, variable: Variable | None, message: str, use: str, clue: Clue | None = None
) -> Note:
    advice, lines = clue or ("", [])
    failing = [Annotation(call.place, use) for call in kernel.calls[-1:]]
    annotations = (*lines, *_assigned(variable, "assigned"), *failing)
    return Note("error", (variable.name,) if variable else (), message, annotations, advice, is_lead=True)


def _assigned(variable: Variable | None, label: str) -> list[Annotation]:
    stores = variable.stores if variable else ()
    return [Annotation(s.place, "or here" if n else f"{label} here") for n, s in enumerate(stores)]


def _result_of(tensor: torch.Tensor | None) -> str:
    node = None if tensor is None else tensor.grad_fn
    return f"It is the result of an operation{f' (`{type(node).__name__}`)' if node else ''}."


def _grad_mode_off(kernel: KernelState) -> Clue | None:
    if torch.is_grad_enabled():
        return None
    lines = [
        Annotation(statement.place, "turns grad mode off")
        for statement in kernel.program.mentioning("set_grad_enabled")
        if isinstance(statement.node, ast.Expr)
        and any(_is_only(call, False) for call in statement.calls_to("set_grad_enabled"))
    ]
    advice = "Grad mode is off in this kernel. `torch.set_grad_enabled(True)` turns it on."
    return advice, lines if len(lines) == 1 else []


def _is_only(call: ast.Call, value: bool) -> bool:
    arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
    return [getattr(argument, "value", None) for argument in arguments] == [value]


def _made_without_grad(tensor: torch.Tensor | None, variable: Variable | None) -> Clue | None:
    """A clue if it was made with grad mode off. The error has left the `with`, so the text must tell."""
    if tensor is not None and tensor.is_inference():
        return "It was made in inference mode, which builds no graph.", []
    if variable is None or len(variable.stores) != 1:
        return None
    for outer in variable.stores[0].enclosing:
        if isinstance(outer.node, ast.With) and (calls := outer.calls_to(*_MODES)):
            mode = syntax.called_name(calls[-1])
            if mode not in _MODES_OFF or calls[-1].args or calls[-1].keywords:
                return None
            return f"It is assigned under `{mode}`.", [Annotation(outer.place, "turns grad mode off")]
    return None


def _frozen(kernel: KernelState) -> Clue | None:
    """A clue if all the cell's optimizers are frozen. One beside another that is not may be meant."""
    names: dict[int, str] = {}
    for name, optimizer in optimizers_in(kernel.variables):
        if name.rpartition(".")[2] in kernel.read_keys:
            if any(tensor.requires_grad for tensor in parameters_of(optimizer)):
                return None
            names.setdefault(id(optimizer), name)
    frozen = f"Every parameter of {wording.listed(names.values())} is frozen: none requires grad."
    return (frozen, []) if names else None


def _constants(kernel: KernelState) -> Clue | None:
    """A clue if the tensors of an update by hand, known by its reads of `.grad`, do not require grad."""
    if not kernel.calls:
        return None
    at, frame = kernel.calls[-1], kernel.frames[-1]
    lines = (statement for statement in at.source.statements if statement.function is at.function)
    tensors = _tensors(value_of(owner, frame) for line in lines for owner in line.gradients_read)
    variables = [variable for tensor in tensors if (variable := variable_for(kernel, tensor))]
    if not variables or any(tensor.requires_grad for tensor in tensors):
        return None
    names = wording.listed(variable.name for variable in variables)
    verb = "does" if len(variables) == 1 else "do"
    assigned = [line for v in variables[:_MOST_CONSTANTS] for line in _assigned(v, f"`{v.name}` is assigned")]
    return f"{names}, whose `.grad` this code reads, {verb} not require grad.", assigned


def _tensors(values: Iterable[Any]) -> list[torch.Tensor]:
    return list({id(value): value for value in values if issubclass(type(value), torch.Tensor)}.values())


def _about_empty_grad(kernel: KernelState, error: BaseException) -> Note | None:
    """A note if the failing line uses a `.grad` that is None. Any other None raises the same errors."""
    if not kernel.calls:
        return None
    *_, (raised_in, _) = traceback.walk_tb(error.__traceback__)
    for owner in _used_unchecked(kernel.calls[-1], error, in_callee=raised_in is not kernel.frames[-1]):
        for tensor in _tensors([value_of(owner, kernel.frames[-1])]):
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # torch has warned of a non-leaf's `.grad` already
                if tensor.grad is not None:
                    continue
            variable = variable_for(kernel, tensor) or Variable(ast.unparse(owner), ())
            message = f"`{variable.name}.grad` is None"
            return _note(kernel, variable, message, "uses that gradient", (_why_empty(tensor), []))
    return None


def _used_unchecked(statement: Statement, error: BaseException, *, in_callee: bool) -> Sequence[ast.expr]:
    """`w` for each `w.grad` that is used in a way that would raise this error."""
    missing = re.search(r"'NoneType' object has no attribute '(\w+)'", str(error))
    used: list[ast.expr] = []
    tested = set()
    for node in (statement.node, *statement.expressions):
        match node:
            case ast.Compare(left=left, ops=[ast.Is() | ast.IsNot()]):
                tested.add(ast.unparse(left))
            case ast.Attribute(value=value, attr=name) if missing and not in_callee:
                used += [value] if name == missing[1] else []
            case _ if isinstance(error, TypeError) or in_callee:
                used += _operands(node)
    grads = (node for node in used if isinstance(node, ast.Attribute) and node.attr == "grad")
    return [node.value for node in grads if ast.unparse(node) not in tested]


def _operands(node: ast.AST) -> list[ast.expr]:
    match node:
        case ast.BinOp(left=left, right=right) | ast.AugAssign(target=left, value=right):
            return [left, right]
        case ast.Compare(left=left, comparators=others):
            return [left, *others]
        case ast.UnaryOp(operand=value) | ast.Subscript(value=value):
            return [value]
        case ast.FormattedValue(value=value, format_spec=ast.JoinedStr()):
            return [value]
        case ast.Call(args=arguments) if syntax.called_name(node) != "print":
            return [item for argument in arguments for item in syntax.flattened(argument)]
    return []


def _why_empty(tensor: torch.Tensor) -> str:
    if not tensor.requires_grad:
        return "It does not require grad."
    if not tensor.is_leaf and not tensor.retains_grad:
        return f"{_result_of(tensor)} Backward fills `.grad` only for a leaf, or after `retain_grad()`."
    return "No `backward()` has reached it since it was made, or since its gradient was cleared."

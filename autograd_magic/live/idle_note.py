"""Word the note on an optimizer that steps with no gradient."""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from typing import Any

from torch.optim import Optimizer

from autograd_magic.diagnose import wording
from autograd_magic.live.bindings import IsHidden
from autograd_magic.live.idle import Stepper
from autograd_magic.live.kernel_state import KernelState
from autograd_magic.live.variables import assignments, is_inside_optimizer, optimizers_in
from autograd_magic.live_records import Note
from autograd_magic.program import syntax
from autograd_magic.program.program import Program
from autograd_magic.program.source import Statement
from autograd_magic.schema import Annotation
from autograd_magic.torch_api import graph
from autograd_magic.torch_api.steps import parameters_of

_MOST_NOTES = 3


def describe(
    idle: Sequence[Stepper],
    program: Program,
    namespace: Mapping[str, Any],
    is_hidden: IsHidden,
    *,
    went_backward: bool,
) -> list[Note]:
    """One note for each line that steps."""
    with graph.unobserved():
        kernel = KernelState(None, program, namespace, is_hidden)
        by_site = {stepper.site: stepper for stepper in idle}
        return [_note(kernel, stepper, went_backward) for stepper in list(by_site.values())[:_MOST_NOTES]]


def _note(kernel: KernelState, stepper: Stepper, went_backward: bool) -> Note:
    optimizer, step = stepper.optimizer(), kernel.innermost(stepper.site)
    variable = next((name for name, found in optimizers_in(kernel.variables) if found is optimizer), None)
    name = variable or _name_at(step)
    lines = _made(kernel, variable, "made here") if variable else []
    if stepper.is_frozen:
        advice = "Every parameter of it is frozen: none requires grad."
    elif not went_backward:
        advice = "No backward pass ran in this cell."
    elif optimizer and (others := _fed_instead(kernel, optimizer)):
        advice = (
            f"The gradients are in {wording.listed(others)}, and it holds other tensors: "
            "an optimizer keeps the ones that it was made with."
        )
        lines += _made(kernel, others[0], f"`{others[0]}` is assigned here")
    else:
        advice = "Those steps changed nothing."
    subject = f"`{name}`" if name else f"An optimizer (`{stepper.kind}`)"
    message = f"{subject} keeps stepping, but none of its parameters has a gradient"
    lines += [Annotation(step.place, "steps with no gradient")] if step else []
    return Note("warning", (name,) if name else (), message, tuple(lines), advice, is_lead=True)


def _name_at(step: Statement | None) -> str | None:
    """`opt`, for `opt.step()`. Not for `scaler.step(opt)`, whose argument could as well be a closure."""
    calls = step.calls_to("step") if step else []
    receiver = syntax.receiver(calls[0]) if len(calls) == 1 and not calls[0].args else None
    return ast.unparse(receiver) if receiver else None


def _made(kernel: KernelState, name: str, label: str) -> list[Annotation]:
    stores = assignments(kernel, name)
    return [Annotation(stores[0].place, label)] if len(stores) == 1 else []


def _fed_instead(kernel: KernelState, optimizer: Optimizer) -> list[str]:
    """The variables with gradients that no optimizer holds, if this one's tensors belong to no variable."""
    named = [binding for binding in kernel.bindings if not is_inside_optimizer(binding)]
    own = set(map(id, parameters_of(optimizer)))
    if any(id(binding.tensor) in own for binding in named):
        return []
    optimized = {
        id(tensor) for _, other in optimizers_in(kernel.variables) for tensor in parameters_of(other)
    }
    leaves = (binding for binding in named if binding.tensor.is_leaf and id(binding.tensor) not in optimized)
    return list(dict.fromkeys(binding.path[0].text for binding in leaves if binding.tensor.grad is not None))

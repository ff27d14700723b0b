"""What a torch function does with the values that it is given."""

from __future__ import annotations

from typing import Any

import torch

from autograd_magic.torch_api.steering import Call

_SHAPED_AFTER_OTHERS = frozenset({"to", "type_as", "view_as", "expand_as", "reshape_as"})
_LOSSES = ("loss", "entropy", "entropy_with_logits", "kl_div")
_SAMPLED = 1024

LEAVING_TORCH = frozenset({"item", "float_of", "int_of", "tolist", "numpy", "array_of"})
ITEM_BY_ITEM = frozenset({"broadcast_tensors", "meshgrid"})  # each result is of one argument
SUMS = frozenset({"add", "radd", "iadd"})
DIFFERENCES = frozenset({"sub", "rsub", "isub", "subtract"})
SCALINGS = frozenset(
    {"mul", "rmul", "imul", "div", "truediv", "itruediv", "neg", "sum", "mean", "to", "item"}
)


def name_of(call: Call) -> str:
    """`add` for `+` and `add_`, `data` for that property, and `float_of` for `float(x)`."""
    name = str(getattr(call.function, "__name__", ""))
    if name in ("__get__", "__set__"):
        return str(getattr(call.function.__self__, "__name__", ""))  # type: ignore[attr-defined]
    return name.strip("_") + "_of" * (name in ("__float__", "__int__", "__array__"))


def arguments_read(call: Call, name: str) -> list[Any]:
    """The arguments whose values matter, and not just their shape and type."""
    if name in _SHAPED_AFTER_OTHERS or call.function is torch.autograd.grad:
        return list(call.args[:1])
    is_template = name.endswith("_like") or name == "new" or name.startswith("new_")
    return [*call.args[is_template:], *call.kwargs.values()]


def target_of(call: Call, name: str) -> Any:
    """What a loss function compares its input with."""
    return call.kwargs.get("target", call.args[1:2]) if name.endswith(_LOSSES) else None


def inside_custom_function() -> bool:
    """Is one's `forward` running? Both modes of differentiation are off there; `no_grad` leaves one on."""
    return not torch._C._is_fwd_grad_enabled() and not torch.is_inference_mode_enabled()


def has_gradient(tensor: torch.Tensor) -> bool:
    """Has it a gradient that is not all zeros? Reads little of it where it can, and copies none."""
    gradient = tensor.grad if tensor.is_leaf else None
    if gradient is None:
        return False
    try:
        gradient = (gradient._values() if gradient.is_sparse else gradient).detach()
        is_large = gradient.numel() > _SAMPLED and gradient.is_contiguous()
        parts = [gradient.view(-1)[:_SAMPLED], gradient] if is_large else [gradient]
        return any(part.numel() and torch.linalg.vector_norm(part, torch.inf).item() != 0 for part in parts)
    except (RuntimeError, NotImplementedError, TypeError):  # values that cannot be read
        return True

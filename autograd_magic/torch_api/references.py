"""What ties a tensor to a graph, beyond what its `grad_fn` shows."""

from __future__ import annotations

from typing import Any

import torch

from autograd_magic.torch_api.graph import Node

TensorBase: Any = torch._C.TensorBase


def is_held_natively(tensor: torch.Tensor) -> bool:
    """Does native code hold it, such as a graph or a view? Its Python object counts for one reference."""
    return int(TensorBase._use_count(tensor)) > 1


def saved_result(node: Node) -> torch.Tensor | None:
    """Its own result, if it saved that. Unlike a saved input, this comes without its graph."""
    result = getattr(getattr(node, "_raw_saved_result", None), "data", None)
    return result if isinstance(result, torch.Tensor) else None


def is_outdated_view(tensor: torch.Tensor) -> bool:
    """Has its base been written in a way that autograd cannot follow? Even `is_leaf` then raises."""
    try:
        _ = tensor.grad_fn
    except RuntimeError:
        return True
    return False

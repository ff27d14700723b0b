"""Hear of optimizers' steps without changing them."""

from __future__ import annotations

import contextlib
from collections import deque
from collections.abc import Callable, Container

import torch
from torch.optim.optimizer import (
    Optimizer,
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from autograd_magic.torch_api.graph import clock
from autograd_magic.torch_api.passes import keep_from_compiler

Listener = Callable[[Optimizer], None]


def listen(
    before: Listener, after: Listener, muted: Container[int], clocks: deque[int]
) -> contextlib.ExitStack:
    """Call `before` and `after` around each step, until the result is closed.

    Compiled steps are not heard, nor optimizers whose id is `muted`.
    Autograd's clock at each step, muted or not, goes into `clocks`.
    """
    hooks = contextlib.ExitStack()
    hooks.enter_context(register_optimizer_step_pre_hook(_hook(before, muted, None)))
    hooks.enter_context(register_optimizer_step_post_hook(_hook(after, muted, clocks)))
    return hooks


def _hook(listener: Listener, muted: Container[int], clocks: deque[int] | None) -> Callable[..., None]:
    is_compiling = torch.compiler.is_dynamo_compiling

    def hook(optimizer: Optimizer, *_: object) -> None:
        if is_compiling():
            return
        if clocks is not None:
            clocks.append(clock())
        if id(optimizer) not in muted:
            try:
                listener(optimizer)
            except Exception:  # the user's step must go on
                return

    keep_from_compiler(hook, callees_too=True)
    return hook


def parameters_of(optimizer: Optimizer) -> list[torch.Tensor]:
    return [tensor for group in optimizer.param_groups for tensor in group["params"]]


def needs_gradients(optimizer: Optimizer) -> bool:
    """Is its `step` torch's own? Another may average weights, or search with no gradient."""
    return type(optimizer).step.__module__.startswith("torch.optim.")


def has_gradient_hook(tensor: torch.Tensor) -> bool:
    """Has it a hook that runs once `.grad` is filled, and so may use it and clear it?"""
    return bool(tensor._post_accumulate_grad_hooks)

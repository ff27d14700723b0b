"""Hooks that keep a trial from training what could not be put back."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from autograd_magic.sandbox.patching import Patch, Patcher
from autograd_magic.sandbox.tensors import is_trainable
from autograd_magic.sandbox.threads import Applies
from autograd_magic.torch_api import state
from autograd_magic.torch_api.reducers import reducer_set_aside

Check = Callable[[Any], None]


@contextlib.contextmanager
def uses_checked(objects: Iterable[object], check: Check) -> Iterator[None]:
    """Call `check` with each module, optimizer and tensor before it is called, cleared or given a gradient.

    Only the tensors among `objects` get a hook of their own.
    """

    def call(original: Callable[..., Any], module: Any, /, *args: Any, **kwargs: Any) -> Any:
        for part in (module, *module.parameters(recurse=False), *module.buffers(recurse=False)):
            check(part)
        return original(module, *args, **kwargs)

    def clear(original: Callable[..., Any], optimizer: Any, /, *args: Any, **kwargs: Any) -> Any:
        for part in (optimizer, *_parameters(optimizer)):
            check(part)
        return original(optimizer, *args, **kwargs)

    register: Callable[..., Any] = torch.Tensor.register_hook
    patches = [
        Patch("torch.nn", "Module.__call__", call),
        Patch("torch.nn", "Module.zero_grad", call),
        Patch("torch.optim", "Optimizer.zero_grad", clear),
    ]
    with Patcher(patches).applied(), contextlib.ExitStack() as stack:
        with state.plain_torch():
            for value in objects:
                if issubclass(type(value), torch.Tensor) and is_trainable(value):
                    hook = partial(lambda leaf, _: check(leaf), value)
                    stack.enter_context(register(value, hook))
        yield


def steps_checked(check: Check) -> contextlib.AbstractContextManager[object]:
    """Call `check` with an optimizer and each tensor that it is about to update, even from native code."""

    def before_step(optimizer: Any, *_: object) -> None:
        check(optimizer)
        for parameter in _parameters(optimizer):
            if parameter.requires_grad or parameter.grad is not None:
                for part in (parameter, *optimizer.state.get(parameter, {}).values()):
                    check(part)

    return register_optimizer_step_pre_hook(before_step)


@contextlib.contextmanager
def reducers_set_aside(models: Collection[int], applies: Applies) -> Iterator[None]:
    """Give each `DistributedDataParallel` with one of these ids a new reducer, at its first call."""
    waiting = set(models)

    def forward(original: Callable[..., Any], model: Any, /, *args: Any, **kwargs: Any) -> Any:
        if id(model) in waiting and applies():
            waiting.remove(id(model))
            stack.enter_context(reducer_set_aside(model))
        return original(model, *args, **kwargs)

    patch = Patch("torch.nn.parallel", "DistributedDataParallel.forward", forward)
    with contextlib.ExitStack() as stack, Patcher([patch]).applied():
        yield


def _parameters(optimizer: Any) -> list[torch.Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]

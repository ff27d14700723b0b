"""Keep writes in place from spoiling what backward needs."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.optim import optimizer as optimizers

from autograd_magic.meanings import Copied, Postponed, PrivateWrite, Unrecorded
from autograd_magic.torch_api import graph, steering
from autograd_magic.torch_api.steering import Call
from autograd_magic.trace.records import Pass
from autograd_magic.verify.steering.rule import Position, Proceed, Rule


@dataclass(eq=False)
class _Saved:
    tensor: torch.Tensor


class Copying(Rule):
    """Copies a saved tensor only when its memory is about to be written."""

    def __init__(self, meaning: Copied, position: Position) -> None:
        self._by_storage: dict[int, weakref.WeakSet[_Saved]] = {}

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        hooks = torch.autograd.graph.saved_tensors_hooks(self._save, lambda saved: saved.tensor)
        with hooks, graph.WriteObserver(self._before_write):
            yield

    def _save(self, tensor: torch.Tensor) -> _Saved:
        with graph.unobserved():
            saved = _Saved(tensor.detach())
            self._by_storage.setdefault(graph.storage_id(tensor), weakref.WeakSet()).add(saved)
        return saved

    def _before_write(self, tensor: torch.Tensor) -> None:
        for saved in list(self._by_storage.pop(graph.storage_id(tensor), ())):
            saved.tensor = saved.tensor.clone()

    def run(self, call: Call, proceed: Proceed) -> Any:
        """The several results of `unbind` or `split` allow no write beside them, as a lone view does."""
        result, source = proceed(call), next(iter(call.args), None)
        if type(result) is not tuple or not isinstance(source, torch.Tensor) or not torch.is_grad_enabled():
            return result

        def lone(part: torch.Tensor) -> torch.Tensor:
            is_own = graph.is_view(part) and graph.storage_id(part) == graph.storage_id(source)
            return source.as_strided(part.size(), part.stride(), part.storage_offset()) if is_own else part

        return steering.mapped(result, lone)

    def after_pass(self, record: Pass, reached: Sequence[torch.Tensor]) -> None:
        self._by_storage = {storage: saved for storage, saved in self._by_storage.items() if saved}


class NotRecording(Rule):
    """Turns grad mode off for each write to a leaf or a frozen parameter, or to a view of one."""

    def __init__(self, meaning: Unrecorded, position: Position) -> None:
        pass

    def run(self, call: Call, proceed: Proceed) -> Any:
        base = None if call.target is None else graph.base_of(call.target)
        is_leaf = (
            base is not None and base.is_leaf and (base.requires_grad or isinstance(base, torch.nn.Parameter))
        )
        with torch.no_grad() if is_leaf else contextlib.nullcontext():
            return proceed(call)


class WritingToCopy(Rule):
    """Gives one line's writes a copy of their target."""

    def __init__(self, meaning: PrivateWrite, position: Position) -> None:
        self._line = meaning.line
        self._position = position

    def run(self, call: Call, proceed: Proceed) -> Any:
        if (target := call.target) is not None and self._position.now.places[-1:] == (self._line,):
            call = replace(call, args=(target.clone(), *call.args[1:]))
        return proceed(call)


class Postponing(Rule):
    """An optimizer's step cannot be called off, but does nothing while the gradients are hidden from it."""

    def __init__(self, meaning: Postponed, position: Position) -> None:
        self._meaning = meaning
        self._position = position
        self._waiting: list[Callable[[], Any]] = []
        self._hidden: dict[torch.Tensor, torch.Tensor | None] = {}

    @property
    def _is_early(self) -> bool:
        return self._meaning.line in self._position.now.places

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        with (
            optimizers.register_optimizer_step_pre_hook(self._hide_gradients),
            optimizers.register_optimizer_step_post_hook(self._show_gradients),
        ):
            yield

    def _hide_gradients(self, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        if self._is_early:
            self._waiting.append(optimizer.step)
            for tensor in (tensor for group in optimizer.param_groups for tensor in group["params"]):
                self._hidden[tensor], tensor.grad = tensor.grad, None

    def _show_gradients(self, *_: Any) -> None:
        hidden, self._hidden = self._hidden, {}
        with graph.unobserved():
            for tensor, gradient in hidden.items():
                tensor.grad = gradient

    def run(self, call: Call, proceed: Proceed) -> Any:
        if call.target is None or self._hidden or not self._is_early:
            return proceed(call)
        self._waiting.append(torch.no_grad()(call.run))
        return call.target

    def after_pass(self, record: Pass, reached: Sequence[torch.Tensor]) -> None:
        while self._waiting and self._meaning.until in record.moment.places:
            self._waiting.pop(0)()

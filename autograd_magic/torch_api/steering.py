"""Stand between the user's code and torch's functions."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch._functorch import utils as functorch_utils
from torch.overrides import TorchFunctionMode

from autograd_magic.torch_api.graph import inside_backward

# Properties that give a tensor's values. Others, such as `shape` and `grad`, are about the tensor itself.
_VIEW_PROPERTIES = frozenset({"T", "mT", "H", "mH", "data", "real", "imag"})
_OPERATORS = ("add", "sub", "mul", "div", "truediv", "floordiv", "pow", "mod", "and", "or", "xor")
_WRITING_OPERATORS = frozenset({"__setitem__", "__set__", *(f"__i{name}__" for name in _OPERATORS)})


@dataclass(frozen=True, slots=True)
class Call:
    """One call of a torch function."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @property
    def target(self) -> torch.Tensor | None:
        """What it writes in place."""
        name = getattr(self.function, "__name__", "")
        writes = (
            name in _WRITING_OPERATORS
            or name.endswith("_") > name.endswith("__")
            or self.kwargs.get("inplace")
        )
        return self.args[0] if writes and self.args and isinstance(self.args[0], torch.Tensor) else None

    def mapped(self, change: Callable[[Any], Any], kind: type = torch.Tensor) -> Call:
        """With each argument of that kind changed, also inside lists and tuples."""
        kwargs = {name: mapped(value, change, kind) for name, value in self.kwargs.items()}
        return replace(self, args=mapped(self.args, change, kind), kwargs=kwargs)

    def run(self) -> Any:
        return self.function(*self.args, **self.kwargs)


def mapped(value: Any, change: Callable[[Any], Any], kind: type = torch.Tensor) -> Any:
    if isinstance(value, kind):
        return change(value)
    if type(value) in (list, tuple):
        return type(value)([mapped(item, change, kind) for item in value])
    return value


def tensors_of(result: Any) -> list[torch.Tensor]:
    """The tensors that a call returned, in order."""
    if isinstance(result, (list, tuple)):
        return [tensor for item in result for tensor in tensors_of(item)]
    return [result] if isinstance(result, torch.Tensor) else []


class Intercepted(TorchFunctionMode):
    """Hands each call to `handler`, during which this mode is off."""

    def __init__(self, handler: Callable[[Call], Any]) -> None:
        super().__init__()
        self._handler = handler

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_property = getattr(func, "__name__", "") == "__get__"
        if is_property and getattr(func.__self__, "__name__", "") not in _VIEW_PROPERTIES:
            return func(*args, **(kwargs or {}))
        return self._handler(Call(func, args, kwargs or {}))


@contextlib.contextmanager
def custom_functions(handler: Callable[[Call], Any]) -> Iterator[None]:
    """Hand over each `Function.apply` as one call, which a mode would see only the insides of."""
    original, owner = vars(torch.autograd.Function)["apply"], threading.get_ident()
    is_open = True

    def apply(kind: type, *args: Any, **kwargs: Any) -> Any:
        call = Call(original.__get__(None, kind), args, kwargs)
        modes = torch.overrides._get_current_function_mode_stack()
        if (
            not is_open
            or threading.get_ident() != owner
            or not modes
            or not isinstance(modes[-1], Intercepted)
        ):
            return call.run()
        with torch.overrides._pop_mode_temporarily():
            return handler(call)

    torch.autograd.Function.apply = classmethod(apply)  # type: ignore[method-assign, assignment]
    try:
        yield
    finally:
        is_open = False
        torch.autograd.Function.apply = original  # type: ignore[method-assign]


@contextlib.contextmanager
def custom_function_inputs(change: Callable[[torch.Tensor], torch.Tensor]) -> Iterator[None]:
    """Change the inputs of each `Function.apply`, even of one that was looked up before the check."""
    unwrap, owner = functorch_utils.unwrap_dead_wrappers, threading.get_ident()

    def changed(args: tuple[Any, ...]) -> Any:
        if threading.get_ident() == owner and not inside_backward():
            with torch._C.DisableTorchFunction():
                args = mapped(args, change)
        return unwrap(args)

    functorch_utils.unwrap_dead_wrappers = changed
    try:
        yield
    finally:
        functorch_utils.unwrap_dead_wrappers = unwrap

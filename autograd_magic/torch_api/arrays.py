"""Torch's refusal to hand NumPy a tensor that requires grad."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch


def is_refusal(error: BaseException) -> bool:
    return isinstance(error, RuntimeError) and "Can't call numpy() on Tensor that requires grad" in str(error)


@contextlib.contextmanager
def never_refused() -> Iterator[None]:
    """Lets a reference run go as far as the program that stores its tensors detached."""
    convert, is_patched = torch.Tensor.numpy, "numpy" in vars(torch.Tensor)

    def numpy(tensor: torch.Tensor, **options: Any) -> Any:
        return convert(tensor.detach() if tensor.requires_grad else tensor, **options)

    torch.Tensor.numpy = numpy  # type: ignore[method-assign, assignment]
    try:
        yield
    finally:
        if is_patched:
            torch.Tensor.numpy = convert  # type: ignore[method-assign]
        else:
            del torch.Tensor.numpy  # it is inherited

"""What kind of operation a node's name stands for."""

from __future__ import annotations

import functools
import re


def _named(*operations: str) -> re.Pattern[str]:
    return re.compile(rf"({'|'.join(operations)})Backward\d*")


_VIEW = _named(
    *[
        "Alias",
        "AsStrided",
        "Diagonal",
        "Expand",
        "Permute",
        "ReshapeAlias",
        "Select",
        "Slice",
        "Split",
        "SplitWithSizes",
        "Squeeze",
    ],
    *["T", "Transpose", "Unbind", "Unfold", "Unsqueeze", "View", "ViewAsComplex", "ViewAsReal"],
)
_SUM = _named("Add", "Sub", "Rsub", "Neg", "Sum", "Mean", "Stack", "Cat", "Clone", "ToCopy", "Copy")
_SCALING = _named("Mul", "Div")
_FLAT = _named("Round", "Floor", "Ceil", "Trunc", "Sign", "Bernoulli", "Normal", "Poisson")
_COMPARISON = _named("Sub", "Div", "MseLoss", "SmoothL1Loss", "HuberLoss")
_LOSS = re.compile("Loss|CrossEntropy")


def is_view(name: str) -> bool:
    """Its result shares memory with its input, so it follows the input's changes."""
    return bool(_VIEW.fullmatch(name))


@functools.lru_cache(maxsize=1024)
def is_layer(name: str) -> bool:
    """Is it a matrix product, convolution, embedding, recurrent layer or attention, on whatever device?"""
    from autograd_magic.torch_api.operators import takes_matrix  # on use: our callers import no torch

    return takes_matrix(name)


def is_linear(name: str, attached_inputs: int) -> bool:
    """Does it only add up or scale what it is given?"""
    is_scaling = attached_inputs == 1 and _SCALING.fullmatch(name)
    return bool(_SUM.fullmatch(name) or is_scaling) or is_view(name) or name == "CopyBackwards"


def is_flat(name: str) -> bool:
    """Is its derivative zero wherever it has one?"""
    return bool(_FLAT.fullmatch(name))


def is_loss(name: str, function: str) -> bool:
    """Is it a loss of torch's? Some have no node of their own, and are known by their function."""
    return bool(_LOSS.search(name)) or function in ("kl_div", "cross_entropy")


def is_comparison(name: str) -> bool:
    return bool(_COMPARISON.fullmatch(name))

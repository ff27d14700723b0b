"""The errors with which torch refuses a tensor that cannot give or take a gradient, and that tensor."""

from __future__ import annotations

import enum
import re
import traceback
from typing import NamedTuple

import torch

from autograd_magic.torch_api.passes import failed_call


class Reason(enum.Enum):
    """Why torch refused, as a pattern of its message."""

    NO_GRAPH = r"element (\d+) of tensors does not require grad and does not have a grad_fn"
    UNUSED_INPUT = r"differentiated Tensor(?:s| at index (\d+)) appears to not have been used in the graph"
    CONSTANT_INPUT = r"differentiated Tensors does not require grad"
    NON_LEAF = r"can't optimize a non-leaf Tensor"


class Refusal(NamedTuple):
    reason: Reason
    tensor: torch.Tensor | None  # None if the error leaves open which one


def refusal_in(error: BaseException) -> Refusal | None:
    if isinstance(error, (RuntimeError, ValueError)):
        for reason in Reason:
            if match := re.search(reason.value, str(error)):
                position = int(match[1]) if match.lastindex else None
                tensor = _refused(error, reason, position)
                return Refusal(reason, tensor if isinstance(tensor, torch.Tensor) else None)
    return None


def _refused(error: BaseException, reason: Reason, position: int | None) -> object:
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    if reason is Reason.NON_LEAF:
        is_torchs = frames and frames[-1].f_code.co_name == "add_param_group"
        return frames[-1].f_locals.get("param") if is_torchs else None
    engine = torch.autograd.graph._engine_run_backward.__code__
    call = failed_call(error)
    # With a pass within a pass, the position counts the tensors of the inner one.
    if call is None or sum(frame.f_code is engine for frame in frames) > 1:
        return None
    if reason is Reason.CONSTANT_INPUT:
        return next((end for end in call.inputs if not getattr(end, "requires_grad", True)), None)
    ends = call.roots if reason is Reason.NO_GRAPH else call.inputs
    if position is None:
        return ends[0] if len(ends) == 1 else None
    return ends[position] if position < len(ends) else None

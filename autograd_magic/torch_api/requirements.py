"""Find out whether this torch still has the private calls that we use, before relying on them."""

from __future__ import annotations

import operator

import torch

_CALLS = (
    "autograd._engine_run_backward",
    "autograd._get_sequence_nr",
    "compiler.set_stance",
    "overrides._get_current_function_mode_stack",
    "overrides._pop_mode_temporarily",
    "_C.DisableTorchFunction",
    "_C._DisableTorchDispatch",
    "_C._autograd.SavedTensor.data",
    "_C._autograd.SavedTensor.unpack_hook",
    "_C._autograd._unsafe_set_version_counter",
    "_C._current_graph_task_id",
    "_C._get_fp32_precision_getter",
    "_C._functions.AccumulateGrad._sequence_nr",
    "_C._functions.AccumulateGrad._set_sequence_nr",
    "_C._functions.UndefinedGrad",
    "_C._functorch.is_functorch_wrapped_tensor",
    "_C._functorch.peek_interpreter_stack",
    "_C._is_fwd_grad_enabled",
    "_C._jit_get_all_schemas",
    "_C._storage_Use_Count",
    "_functorch.utils.unwrap_dead_wrappers",
    "utils._python_dispatch.TorchDispatchMode",
)


def missing_calls() -> list[str]:
    missing = []
    for name in _CALLS:
        try:
            operator.attrgetter(name)(torch)
        except AttributeError:
            missing.append(f"torch.{name}")
    return missing

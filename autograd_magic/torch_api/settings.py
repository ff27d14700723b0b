"""Torch's global state: switches, hooks and random generators, each as a getter and a setter."""

from __future__ import annotations

import contextlib
import copy
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

_C: Any = torch._C

Accessors = tuple[Callable[[], Any], Callable[[Any], object]]

# Each inherits from those before it, until it is set.
_PRECISIONS = (
    ("generic", "all"),
    *((backend, op) for backend in ("cuda", "mkldnn") for op in ("all", "matmul", "conv", "rnn")),
)
_ATTENTION_KERNELS = ("flash", "fa3", "mem_efficient", "math", "cudnn", "overrideable")


def global_hook_tables() -> list[dict[Any, Any]]:
    """The dictionaries behind `register_module_forward_hook` and its like."""
    modules = (sys.modules["torch.nn.modules.module"], sys.modules["torch.optim.optimizer"])
    return [
        table
        for module in modules
        for name, table in vars(module).items()
        if name.startswith("_global_") and isinstance(table, dict)
    ]


def accelerator_generators() -> dict[str, Accessors]:
    """A getter and a setter for the random state of each kind of device. None starts CUDA."""
    found: dict[str, Accessors] = {
        f"{backend.__name__} random state": (partial(_get_random, backend), partial(_set_random, backend))
        for backend in (torch.cuda, torch.xpu)
    }
    if torch.backends.mps.is_available():
        found["torch.mps random state"] = torch.mps.get_rng_state, torch.mps.set_rng_state
    return found


def _get_random(backend: Any) -> Any:
    # Until a backend starts, its state is the seeding that it has put off.
    return backend.get_rng_state_all() if backend.is_initialized() else copy.copy(backend._lazy_seed_tracker)


def _set_random(backend: Any, saved: Any) -> None:
    if isinstance(saved, list):
        backend.set_rng_state_all(saved)
    elif not backend.is_initialized():
        vars(backend._lazy_seed_tracker).update(vars(saved))
    else:
        for generator in backend.default_generators:
            generator.manual_seed(generator.initial_seed())
        for seed, _ in filter(None, saved.get_calls()):
            seed()


def switches() -> dict[str, Accessors]:
    """A getter and a setter for each global setting, by the name that the user knows."""
    module = sys.modules["torch.nn.modules.module"]

    def attribute(owner: object, name: str) -> Accessors:
        return partial(getattr, owner, name), partial(setattr, owner, name)

    def default_device() -> object:
        context = getattr(torch._GLOBAL_DEVICE_CONTEXT, "device_context", None)
        return context and context.device

    found: dict[str, Accessors] = {
        "torch.set_grad_enabled": (torch.is_grad_enabled, _C._set_grad_enabled),
        "torch.autograd.set_detect_anomaly": (
            lambda: (torch.is_anomaly_enabled(), torch.is_anomaly_check_nan_enabled()),
            lambda value: torch.set_anomaly_enabled(*value),
        ),
        "torch.autograd.set_multithreading_enabled": (
            _C._is_multithreading_enabled,
            _C._set_multithreading_enabled,
        ),
        "torch.set_default_dtype": (torch.get_default_dtype, torch.set_default_dtype),
        "torch.set_default_device": (default_device, torch.set_default_device),
        "torch.set_num_threads": (torch.get_num_threads, torch.set_num_threads),
        "torch.use_deterministic_algorithms": (
            lambda: (_C._get_deterministic_algorithms(), _C._get_deterministic_algorithms_warn_only()),
            lambda value: torch.use_deterministic_algorithms(value[0], warn_only=value[1]),
        ),
        "torch.backends.fp32_precision": (lambda: [_read(get) for get, _ in _precisions()], _set_precisions),
        **_attention_switches(),
        "torch.set_printoptions": (
            lambda: dict(vars(torch._tensor_str.PRINT_OPTS)),
            vars(torch._tensor_str.PRINT_OPTS).update,
        ),
        "register_module_full_backward_hook": attribute(module, "_global_is_full_backward_hook"),
    }
    for name in ("enabled", "benchmark", "deterministic"):
        found[f"torch.backends.cudnn.{name}"] = attribute(torch.backends.cudnn, name)
    found["torch.backends.mkldnn.enabled"] = attribute(torch.backends.mkldnn, "enabled")
    found["torch.backends.mha"] = (
        torch.backends.mha.get_fastpath_enabled,
        torch.backends.mha.set_fastpath_enabled,
    )
    for device in ("cpu", "cuda"):
        found[f"torch.set_autocast_enabled({device!r})"] = (
            partial(torch.is_autocast_enabled, device),
            partial(torch.set_autocast_enabled, device),
        )
        found[f"torch.set_autocast_dtype({device!r})"] = (
            partial(torch.get_autocast_dtype, device),
            partial(torch.set_autocast_dtype, device),
        )
    return found


def _attention_switches() -> dict[str, Accessors]:
    calls = {
        kernel: (f"_get_{kernel}_sdp_enabled", f"_set_sdp_use_{kernel}") for kernel in _ATTENTION_KERNELS
    }
    for option in ("sdp_priority_order", "math_sdp_allow_fp16_bf16_reduction"):
        calls[option] = f"_get_{option}", f"_set_{option}"
    return {
        f"torch's attention kernels ({name})": (getattr(_C, get), getattr(_C, put))
        for name, (get, put) in calls.items()
        if hasattr(_C, get)
    }


def _precisions() -> list[Accessors]:
    """The switches for float32 arithmetic. The last two are older, and overwrite some of the others."""
    get, put = _C._get_fp32_precision_getter, _C._set_fp32_precision_setter
    return [
        *((partial(get, *key), partial(put, *key)) for key in _PRECISIONS),
        (torch.get_float32_matmul_precision, torch.set_float32_matmul_precision),
        (_C._get_cudnn_allow_tf32, _C._set_cudnn_allow_tf32),
    ]


def _read(get: Callable[[], object]) -> object:
    with contextlib.suppress(RuntimeError):  # an older switch, which disagrees with the newer ones
        return get()
    return None


def _set_precisions(saved: list[object]) -> None:
    for _ in range(2):
        for (get, put), value in zip(_precisions(), saved, strict=True):
            if value is not None and _read(get) != value:
                put(value)

"""A pytest plugin that puts every tensor on a simulated accelerator, `sim`. It needs g++.

    python -m pytest -p tests.device.simulated tests/test_cases.py -k core

As on CUDA and MPS, backward passes run on a thread of the device's own. There are no sparse or complex
tensors. A device cannot be unregistered, so this needs a process of its own.
"""

import contextlib
import hashlib
import os
import subprocess
import sys
from pathlib import Path

import torch
from torch.utils.backend_registration import _DummyBackendModule

from tests.device.kernels import KERNELS

SOURCE = Path(__file__).with_name("backend.cpp")
library = torch.library.Library("aten", "IMPL")  # its kernels last as long as it does


class Backend(_DummyBackendModule):
    """`torch.sim`. Random numbers come from the CPU's generator."""

    _initialized = False

    def get_rng_state(self, device=None):
        return torch.get_rng_state()

    def set_rng_state(self, state, device=None):
        torch.set_rng_state(state)

    def get_amp_supported_dtype(self):
        return [torch.float16, torch.bfloat16]

    def device(self, device):
        return contextlib.nullcontext()


def built(folder):
    digest = hashlib.sha256(SOURCE.read_bytes()).hexdigest()[:12]
    path = folder / f"{torch.__version__}-{digest}.so"
    if not path.exists():
        home, draft = Path(torch.__file__).parent, path.with_suffix(f".{os.getpid()}")
        # conda keeps torch's headers and libraries with all others.
        linking = [f"-L{home}/lib", f"-L{sys.prefix}/lib", "-lc10", "-ltorch_cpu"]
        compiling = ["-std=c++20", "-shared", "-fPIC", "-w", f"-I{home}/include", f"-I{sys.prefix}/include"]
        subprocess.run(["g++", *compiling, SOURCE, *linking, "-o", draft], check=True)
        draft.replace(path)
    return path


def pytest_sessionstart(session):
    install(session.config.cache.mkdir("simulated-device"))


def install(folder):
    torch.ops.load_library(built(folder))
    torch.utils.rename_privateuse1_backend("sim")
    torch._register_device_module("sim", Backend())
    for name, kernel in KERNELS.items():
        library.impl(name, kernel, "PrivateUse1")
    # Tests that were written for the CPU leave out `.cpu()`.
    to_numpy = torch.Tensor.numpy
    torch.Tensor.numpy = lambda tensor, **options: to_numpy(tensor.cpu(), **options)
    torch.set_default_device("sim")

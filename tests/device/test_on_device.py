"""Part of the suite again, on a simulated accelerator. That needs a process of its own."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

CASES = [
    "core-stateful-lstm-fresh",
    "core-derived-parameter-late",
    "force-field-validation-metric-fresh",
    "poisson-source-from-autograd-late",
    "maml-sinusoids-fresh",
    "checkpointed-blocks-fresh",
]


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("g++"), reason="builds the device with g++")
def test_on_device():
    cases = [f"tests/test_cases.py::test_case[{name}]" for name in CASES]
    command = [sys.executable, "-m", "pytest", "-q", "-p", "tests.device.simulated", "tests/device/checks.py"]
    done = subprocess.run([*command, *cases], cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr

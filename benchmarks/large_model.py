"""What a check of a 100M-parameter model with Adam costs beside plain steps. It needs Linux, g++ and 6 GB."""

import os
import statistics
import sys
from pathlib import Path

from kernel import new_kernel

STEPS, RUNS, ROUNDS = 3, 2, 5
ROOT = Path(__file__).resolve().parents[1]
DEVICE = f"""
%load_ext autograd_magic
import pathlib, sys, time, torch
from torch import nn
sys.path.insert(0, {str(ROOT)!r})
from tests.device.simulated import install
install(pathlib.Path.cwd())
torch.set_num_threads(1)
"""
SETUP = """
import pathlib, re

model = nn.Sequential(*(nn.Linear(2000, 2000) for _ in range(25)))
opt = torch.optim.Adam(model.parameters())
x = torch.randn(64, 2000)

def take_resident_peak():
    kilobytes = re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1]
    pathlib.Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    return int(kilobytes) * 1024
"""
CELL = f"""
for step in range({STEPS}):
    opt.zero_grad()
    model(x).square().mean().backward()
    opt.step()
"""
CHECK = f"%%autograd_check --no-shorten --strict --runs {RUNS}{CELL}"


def cost(kernel, cell, take_peak):
    """The kernel's CPU seconds, and its peak in GB."""
    kernel.value(take_peak)
    start = kernel.value("time.process_time()")
    kernel.run(cell)
    return kernel.value("time.process_time()") - start, kernel.value(take_peak) / 1e9


def on_cpu():
    with new_kernel() as kernel:
        kernel.run(SETUP + CELL)
        rounds = [
            [cost(kernel, cell, "take_resident_peak()") for cell in (CELL, CHECK)] for _ in range(ROUNDS)
        ]
    (_, plain_peak), (_, checked_peak) = rounds[0]  # in later ones, malloc has kept what the check freed
    plain, checked = (statistics.median(pair[side][0] for pair in rounds) for side in (0, 1))
    steps = sorted((ours - theirs * RUNS) / (plain / STEPS) for (theirs, _), (ours, _) in rounds)
    extra = f"{statistics.median(steps):.1f} steps ({steps[0]:.1f} to {steps[-1]:.1f})"
    yield "On the CPU: peak host memory, GB", plain_peak, checked_peak, ""
    yield f"CPU seconds for {STEPS * RUNS} steps", plain * RUNS, checked, extra


def on_device():
    """The simulated device's memory is really the host's, so it is taken off the resident peak."""
    os.environ["MALLOC_MMAP_THRESHOLD_"] = str(2**20)  # or what the device has freed would stay resident
    with new_kernel(warm=False) as kernel:  # no device can be added after a backward pass
        kernel.run(DEVICE)
        kernel.run(SETUP + CELL)
        kernel.run("%%autograd_check\npass")  # its imports
        peaks = []
        for cell in (CELL, CHECK):
            kernel.value("take_resident_peak()")
            device = cost(kernel, cell, "torch.ops.simulated.take_peak()")[1]
            peaks.append((device, kernel.value("take_resident_peak()") / 1e9 - device))
        (device, host), (checked_device, checked_host) = peaks
        yield "On a simulated device: its peak memory, GB", device, checked_device, ""
        yield "The host's peak memory beside that, GB", host, checked_host, ""


if __name__ == "__main__":
    print("| 100M parameters with Adam | Plain | Checked | Ratio | Extra |\n|---|---|---|---|---|")
    for benchmark in (on_cpu, on_device):
        if not sys.argv[1:] or benchmark.__name__ in sys.argv[1:]:
            for measure, plain, checked, extra in benchmark():
                figures = f"{plain:.2f} | {checked:.2f} | {checked / plain:.2f}"
                print(f"| {measure} | {figures} | {extra or f'{checked - plain:.2f}'} |", flush=True)

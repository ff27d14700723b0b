"""`autograd-check` beside `python` on a short script, and what trivial cells add. It needs Linux."""

import compileall
import contextlib
import ctypes
import json
import os
import resource
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

import autograd_magic

PROGRAM = Path(sysconfig.get_path("scripts"), "autograd-check")
ROUNDS, CELLS = 7, 5000
SETUP = """\
import torch

model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
x, y = torch.randn(16, 4), torch.randn(16, 1)
"""
TRAINING = """\
for step in range(100):
    loss = (model(x) - y).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
"""
_SET_CHILD_SUBREAPER = 36


def cost(*command):
    """Seconds until it returns, and CPU seconds of all its processes, those that outlive it included."""
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=os.environ | {"OMP_NUM_THREADS": "1"})
    seconds = time.perf_counter() - start
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return seconds, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def short_script():
    Path("train.py").write_text(SETUP + TRAINING)
    cost(PROGRAM, "train.py")  # fills the system's file cache
    rounds = [(cost(sys.executable, "train.py"), cost(PROGRAM, "train.py")) for _ in range(ROUNDS)]
    for index, clock in enumerate(("elapsed", "CPU")):
        plain, checked = ([pair[side][index] for pair in rounds] for side in (0, 1))
        ratios = [ours / theirs for theirs, ours in zip(plain, checked, strict=True)]
        yield (
            f"A ten-line script, {clock} time",
            f"`python`: {statistics.median(plain):.1f} s",
            f"{statistics.median(checked):.1f} s",
            f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})",
        )


def as_notebook(cells):
    records = [{"cell_type": "code", "metadata": {}, "outputs": [], "source": cell} for cell in cells]
    return json.dumps({"nbformat": 4, "nbformat_minor": 4, "metadata": {}, "cells": records})


def as_script(cells):
    return "".join(f"# %%\n{cell}" for cell in cells)


def many_cells():
    trivial = [f"def f{i}(x):\n    return x + {i}\nv{i} = f{i}(1)\n" for i in range(CELLS)]
    for name, text_of in (("train.ipynb", as_notebook), ("train.py", as_script)):
        seconds = []
        for cells in ([], trivial):
            Path(name).write_text(text_of([SETUP, *cells, TRAINING]))
            seconds.append(cost(PROGRAM, name)[1])
        without, full = seconds
        yield (
            f"{CELLS:,} trivial cells in `{name}`, CPU time",
            f"Without them: {without:.1f} s",
            f"{full:.1f} s, or {full - without:.1f} s extra",
            f"{full / without:.2f}",
        )


if __name__ == "__main__":
    compileall.compile_dir(Path(autograd_magic.__file__).parent, quiet=1)  # as installing it does
    if ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        sys.exit("Processes that outlive the command could not be counted.")
    print("| Measure | Beside | `autograd-check` | Ratio |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for benchmark in (short_script, many_cells):
            if not sys.argv[1:] or benchmark.__name__ in sys.argv[1:]:
                for row in benchmark():
                    print(f"| {' | '.join(row)} |", flush=True)

"""Small programs, and the files that hold them."""

import sysconfig
from pathlib import Path

import nbformat

PROGRAM = Path(sysconfig.get_path("scripts"), "autograd-check")
SETUP = """\
import torch
w = torch.ones(3, requires_grad=True)
opt = torch.optim.SGD([w], lr=0.01)
"""
FAULTY = """\
state = torch.ones(3)
for step in range(4):
    state = torch.tanh(state * w)
    opt.zero_grad()
    state.sum().backward()
    opt.step()
"""
REPAIRED = FAULTY.replace("(4):\n", "(4):\n    state = state.detach()\n")
SOUND = """\
for step in range(4):
    opt.zero_grad()
    w.square().sum().backward()
    opt.step()
"""


def new_notebook(*cells):
    cells = [nbformat.v4.new_code_cell(cell) if isinstance(cell, str) else cell for cell in cells]
    return nbformat.v4.new_notebook(cells=cells)


def notebook(*cells, name="train.ipynb"):
    nbformat.write(new_notebook(*cells), name)
    return Path(name)


def script(text, name="train.py"):
    Path(name).write_bytes(text.encode())
    return Path(name)


def sources(path):
    return [cell.source for cell in nbformat.read(path, as_version=4).cells]

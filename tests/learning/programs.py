"""A small model in two parts, and a loop to train it, for tests to vary."""

import textwrap

from tests.pictures import assert_pictures
from tests.shells import tidy

IMPORTS = """
import copy, math
import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.autograd import Variable
from torch.distributions import Categorical, Normal
from torch.utils.checkpoint import checkpoint
torch.manual_seed(0)
x, y = torch.randn(6, 3), torch.randn(6, 1)
"""
MODEL = """
body, head = nn.Linear(3, 4), nn.Linear(4, 1)
opt = torch.optim.SGD([*body.parameters(), *head.parameters()], lr=0.1)
"""
UPDATE = "opt.zero_grad()\nloss.backward()\nopt.step()"


def loop(body, update=UPDATE):
    return "for step in range(3):\n" + textwrap.indent(f"{tidy(body)}\n{tidy(update)}", "    ")


def check(session, *cells):
    report = session.check(IMPORTS, *cells)
    assert_pictures(report)
    return report


def removed_lines(repair):
    return [
        line.strip()
        for edit in repair.edits
        for line in edit.before.splitlines()
        if line not in edit.after.splitlines()
    ]

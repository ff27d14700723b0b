"""The programs that the stored reports are of. Add to them, but change none: the releases have run them."""

SETUP = """\
%load_ext autograd_magic
import torch
torch.manual_seed(0)
w = torch.ones(3, requires_grad=True)
opt = torch.optim.SGD([w], lr=0.1)"""
MODULES = {"layers.py": "def lift(x):\n    y = x.exp()\n    y += 1\n    return y\n"}


def loop(*lines, backward="loss.backward()", count=3):
    body = [*lines, "opt.zero_grad()", backward, "opt.step()"]
    return "\n    ".join([f"for step in range({count}):", *body])


STATE = "state = torch.zeros(3)"
ADVANCE = ("state = (state + w).tanh()", "loss = state.sum()")
CARRIED = loop(*ADVANCE)
SOUND = loop("loss = w.square().sum()")
NET = """\
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden = [torch.nn.Linear(3, 3)]
        self.out = torch.nn.Linear(3, 1)
net = Net()
opt = torch.optim.SGD(net.parameters(), lr=0.1)"""
TWO_HIDDEN = NET.replace("[torch.nn.Linear(3, 3)]", "[torch.nn.Linear(3, 3) for _ in range(2)]")
# The cells that follow SETUP. The last is checked.
PROGRAMS = {
    "carried": (STATE, CARRIED),
    "masked": (
        STATE,
        loop("state = (state * w + 1).tanh()", ADVANCE[1], backward="loss.backward(retain_graph=True)"),
    ),
    "computed-once": ("scale = w.exp()", loop("loss = (scale * w).sum()")),
    "buffer": ("table = torch.zeros(2, 3)", loop("table[0] = w.exp()", "loss = table.square().sum()")),
    "shared": ("h = w.exp()\nh.sum().backward()\nh.square().sum().backward()\nopt.step()",),
    "in-a-module": ("from layers import lift", loop("loss = lift(w).sum()")),
    "stepped-early": (
        "loss = w.square().sum()\nother = w.sin().sum()\nloss.backward()\nopt.step()\nother.backward()",
    ),
    "leak": ("log = []", loop("loss = w.square().sum()", "log.append(loss)")),
    "clean": (f"{STATE}\nkept = w.exp()", loop("state = state.detach()", *ADVANCE, "print(step)")),
    "used-up": ("scales = (n for n in range(99))", loop("loss = w.sum() * next(scales)")),
    "partial": (f"{SOUND}\n!echo 3\nopen('counted.txt')",),
    "no-pass": ("total = w.sum()",),
    "cut": (loop("penalty = w.abs().sum().item()", "loss = w.square().sum() + penalty"),),
    "left-out": (NET, loop("loss = net.out(net.hidden[0](w.detach())).sum()")),
    "unregistered": (TWO_HIDDEN, loop("loss = net.out(net.hidden[0](torch.ones(3))).sum()")),
    "two-faults": (f"{STATE}\nlog = []", loop(*ADVANCE, "log.append(w.exp().sum())")),
}
MAGIC = "%%autograd_check --budget 600"
NOTEBOOK = {
    "setup": f"{SETUP}\n{STATE}\n%xmode Minimal",
    "check": f"{MAGIC}\n{CARRIED}",
    "watch": "%autograd_watch on",
    "note": CARRIED,
    "tensors": "%autograd_tensors",
}
_IMPORTS = SETUP.partition("\n")[2]
FILES = {
    "train.ipynb": [_IMPORTS, STATE, "%pip list", CARRIED],
    "cells.py": f"# %%\n{_IMPORTS}\n# %%\n{SOUND}\n",
    "plain.py": f"{_IMPORTS}\n{STATE}\n{CARRIED}\n",
    "broken.py": "raise ValueError('no data')\n",
}

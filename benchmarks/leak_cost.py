"""The cost that a leak's finding states, against the heap's growth in plain PyTorch. Needs glibc."""

import ctypes
import gc
import re

import torch

import autograd_magic

WARM_UP, ITERATIONS, CHECKED = 20, 200, 8
SETUP = """
import collections, torch
from torch import nn
nets = {
    "small MLP": (nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1)), (5, 4)),
    "wide MLP": (nn.Sequential(nn.Linear(64, 512), nn.ReLU(), nn.Linear(512, 1)), (64, 64)),
    "CNN": (nn.Sequential(nn.Conv2d(1, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)), (8, 1, 28, 28)),
    "transformer": (nn.TransformerEncoderLayer(32, 2, 64), (16, 8, 32)),
}
net, shape = nets[name]
opt = torch.optim.SGD(net.parameters(), lr=0.001)
total, store = 0, collections.deque(maxlen=10**6)
"""
LOOP = """
for step in range({count}):
    loss = net(torch.randn(shape)).square().mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
    {line}
"""
LINES = {
    "sum of spent losses": "total = total + loss{}",
    "store of unspent results": "store.append((step, net(torch.randn(shape)){}))",
}
COUNTERS = "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost"


class Heap(ctypes.Structure):
    """glibc's `struct mallinfo2`."""

    _fields_ = tuple((name, ctypes.c_size_t) for name in COUNTERS.split())


def heap_bytes():
    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = Heap
    gc.collect()
    heap = mallinfo()
    return heap.hblkhd + heap.uordblks  # in mappings of their own, and in the arenas


def namespace_for(name):
    namespace = {"name": name}
    exec(SETUP, namespace)
    return namespace


def measured_bytes(name, line):
    namespace = namespace_for(name)
    exec(LOOP.format(count=WARM_UP, line=line), namespace)
    before = heap_bytes()
    exec(LOOP.format(count=ITERATIONS, line=line), namespace)
    return (heap_bytes() - before) / ITERATIONS


def stated_bytes(name, line):
    cell = LOOP.format(count=CHECKED, line=line)
    report = autograd_magic.check(cell, namespace_for(name), diagnose_only=True, no_shorten=True)
    return int(re.search(r"([\d,]+) bytes", report.findings[0].explanation[-1])[1].replace(",", ""))


if __name__ == "__main__":
    torch.set_num_threads(1)
    for title, line in LINES.items():
        for name in namespace_for("CNN")["nets"]:
            measured = measured_bytes(name, line.format("")) - measured_bytes(name, line.format(".detach()"))
            said = stated_bytes(name, line.format(""))
            print(f"{title}, {name}: stated {said:,}, measured {measured:,.0f} ({said / measured:.2f})")

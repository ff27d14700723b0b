"""What only an accelerator shows. `test_on_device.py` runs these, with the plugin in `simulated.py`."""

import copy
import threading
import weakref

import pytest
import torch

from autograd_magic.sandbox import DryRun, memory
from tests.shells import LINEAR_MODEL, added_lines, only_finding

AMPLE = "--budget 200"
SLOPE = """
x.requires_grad_()
def slope():
    return torch.autograd.grad(model(x).sum(), x, create_graph=True)[0]
"""


def thread_of_backward():
    threads = []
    leaf = torch.ones(1, requires_grad=True)
    leaf.register_hook(lambda gradient: threads.append(threading.get_ident()))
    leaf.exp().backward()
    return threads[0]


def outrun_the_main_thread(nodes):
    """Leave the device thread's clock this far ahead, as a long run with `create_graph=True` does."""
    target = torch.autograd._get_sequence_nr() + nodes

    def tick(gradient):
        while torch.autograd._get_sequence_nr() < target:
            torch._C._functions.UndefinedGrad()

    leaf = torch.ones(1, requires_grad=True)
    leaf.register_hook(tick)
    leaf.exp().backward()


def test_backward_has_its_own_thread_before_and_after_a_check(session):
    assert torch.ones(1).device.type == "sim"
    assert thread_of_backward() != threading.get_ident()
    session.check(LINEAR_MODEL, "model(x).sum().backward()")
    assert thread_of_backward() != threading.get_ident()


def test_a_leak_through_create_graph_is_found(session):
    cell = """
        total = 0
        for _ in range(6):
            gradient = slope()
            opt.zero_grad()
            gradient.square().mean().backward()
            opt.step()
            total += gradient
    """
    finding = only_finding(session.check(LINEAR_MODEL, SLOPE, cell, options=AMPLE))
    assert (finding.kind, finding.tensors) == ("graph-leak", ("total",))


@pytest.mark.parametrize("lead", [0, 30, 5000])
def test_a_graph_that_the_device_thread_made_in_an_earlier_cell(session, lead):
    session.run(LINEAR_MODEL, SLOPE)
    outrun_the_main_thread(lead)
    cell = """
        for _ in range(6):
            opt.zero_grad()
            (model(x) - source).square().mean().backward()
            opt.step()
    """
    report = session.check("source = slope().sum(1, keepdim=True) * 2", cell, options=AMPLE)
    finding = only_finding(report)
    assert (finding.kind, finding.tensors) == ("computed-once", ("source",))
    assert finding.made_at.text.startswith("source =")
    assert added_lines(report.repair)
    session.run("source.sum().backward()")  # the check has not freed it


@pytest.mark.parametrize("lead", [0, 30, 5000])
def test_a_gradient_that_an_earlier_cell_kept(session, lead):
    session.run(LINEAR_MODEL, SLOPE)
    outrun_the_main_thread(lead)
    cell = """
        for _ in range(6):
            opt.zero_grad()
            (model(x) - source).square().mean().backward()
            opt.step()
    """
    finding = only_finding(session.check("source = slope()", cell, options=AMPLE))
    assert (finding.kind, finding.made_at.text) == ("computed-once", "source = slope()")
    assert "cells" in finding.spans


def test_watch_mode_names_a_gradient_that_is_carried(session, capsys):
    session.run(LINEAR_MODEL, SLOPE, "%autograd_watch on")
    cell = "push = 0\nfor _ in range(3):\n    push = push + slope()\n    push.square().sum().backward()"
    assert "second time" in str(session.error_of(cell))
    assert capsys.readouterr().out.split("autograd_watch  ")[1].startswith("push ")


@pytest.mark.parametrize("up_front", [True, False])
def test_training_is_undone(monkeypatch, up_front):
    if not up_front:
        monkeypatch.setattr(memory, "EAGER_BYTES", 0)
    model = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4))
    opt, data = torch.optim.Adam(model.parameters()), torch.randn(8, 3)

    def train():
        data.mul_(2)
        model(data + torch.randn(3)).square().sum().backward()
        opt.step()

    def state():
        moments = [value for entry in opt.state.values() for value in entry.values()]
        tensors = [data, *model.state_dict().values(), *moments, *(p.grad for p in model.parameters())]
        return [(t.device, t.data_ptr(), t.tolist()) for t in tensors], torch.get_rng_state().tolist()

    train()
    before = state()
    with DryRun({"model": model, "opt": opt, "data": data}) as dry, dry.trial():
        train()
        assert state() != before
    assert state() == before
    assert not dry.not_restored


WIDE_MODEL = """
model = nn.Sequential(nn.Linear(300, 300), nn.Linear(300, 300))
opt, x = torch.optim.Adam(model.parameters()), torch.randn(4, 300)
"""
TRAINING = """
for _ in range(3):
    opt.zero_grad()
    model(x).square().mean().backward()
    opt.step()
"""


def test_a_check_takes_no_more_of_the_device_than_the_cell_does(session):
    session.run(WIDE_MODEL, TRAINING)
    torch.ops.simulated.take_peak()
    session.run(TRAINING)
    plain = torch.ops.simulated.take_peak()
    assert session.check(TRAINING, options=AMPLE).status == "clean"
    assert torch.ops.simulated.take_peak() - plain < 300 * 300  # a quarter of one gradient


def test_a_small_gradient_comes_back_as_the_same_object():
    leaf = torch.ones(3, requires_grad=True)
    leaf.exp().sum().backward()
    before = id(leaf.grad), leaf.grad.data_ptr()
    with DryRun({"w": leaf}) as dry, dry.trial():
        leaf.grad = None
        leaf.sum().backward()
    assert (id(leaf.grad), leaf.grad.data_ptr()) == before


def trained_leaf():
    leaf = torch.randn(128, 160).t().requires_grad_()
    for _ in range(2):
        leaf.exp().sum().backward()
    return leaf


@pytest.mark.parametrize(
    "cell",
    [
        "w.grad = None",
        "w.grad = None; w.sum().backward()",
        "w.grad.zero_()",
        "w.grad = w.grad.contiguous() + 1",
        "w.grad.requires_grad_().note = 1",
        "w.grad = other",
        "w.grad = other.detach()",
        "w.grad.resize_(50_000)",
        "w.grad = None; w.data = w.data.double()[:2]; w.sum().backward()",
    ],
)
def test_a_gradient_that_was_let_go_comes_back(cell):
    def state():
        grad = names["w"].grad
        extras = grad.requires_grad, vars(grad), grad._version
        return grad.tolist(), grad.device, grad.dtype, grad.stride(), extras, names["other"].tolist()

    names = {"w": trained_leaf(), "other": torch.ones(128, 160).t()}
    before = copy.deepcopy(state())
    with DryRun(names) as dry:
        for _ in range(2):
            with dry.trial():
                exec(cell, names)
            assert state() == before
    assert not dry.not_restored


@pytest.mark.parametrize(
    "refer",
    [
        lambda grad: grad,
        lambda grad: grad[0],
        lambda grad: grad.detach(),
        lambda grad: grad.untyped_storage(),
        lambda grad: grad * torch.ones(1, requires_grad=True),
        lambda grad: weakref.ref(grad),
        lambda grad: setattr(grad, "note", 1),
        lambda grad: torch.cuda.CUDAGraph(),
    ],
    ids=["name", "view", "alias", "storage", "graph", "weak", "attribute", "address"],
)
def test_a_gradient_that_could_be_told_from_a_copy_is_kept(refer, monkeypatch):
    def identity():
        return id(leaf.grad), leaf.grad.data_ptr(), leaf.grad.tolist()

    monkeypatch.setattr(torch.cuda, "CUDAGraph", type("CUDAGraph", (), {}))  # a real one needs CUDA
    leaf = trained_leaf()
    _out_of_sight, before = refer(leaf.grad), identity()
    with DryRun({"w": leaf}) as dry, dry.trial():
        torch.ops.simulated.take_peak()
        held = torch.ops.simulated.take_peak()
        leaf.grad = None
        torch.ops.simulated.take_peak()
        assert torch.ops.simulated.take_peak() == held
    assert identity() == before

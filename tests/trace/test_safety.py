"""However a check ends, the process is as it was."""

import gc
import subprocess
import sys
import textwrap

import pytest
import torch
from torch.optim import optimizer

from autograd_magic import pipeline
from autograd_magic.trace.scanner import Scanner
from autograd_magic.verify.judge import Judge
from tests.shells import LINEAR_MODEL, only_finding

FAULTY = """
for _ in range(3):
    state = state + forward(x)
    state.square().sum().backward()
    opt.step()
"""


@pytest.fixture
def session(session):
    session.run(LINEAR_MODEL, "state = torch.zeros(5, 1)\ndef forward(x):\n    return model(x)")
    return session


def process_state(session):
    return (
        torch.autograd._engine_run_backward,
        dict(optimizer._global_optimizer_pre_hooks),
        dict(optimizer._global_optimizer_post_hooks),
        dict(torch.nn.modules.module._global_forward_pre_hooks),
        torch._C._len_torch_dispatch_stack(),
        torch.is_grad_enabled(),
        torch._dynamo.eval_frame._stance.stance,
        sys.gettrace(),
        gc.get_freeze_count() > 0,
        sys.stdout,
        [finder for finder in sys.meta_path if type(finder).__module__.startswith("autograd_magic")],
        session.shell.display_pub,
        session["forward.__code__"],
        session["model[0].weight.tolist(), state.tolist(), state.grad_fn, model[0].weight.grad"],
    )


@pytest.mark.filterwarnings("ignore:To exit")
@pytest.mark.parametrize(
    "error", ["KeyboardInterrupt", "SystemExit", "MemoryError", "torch.OutOfMemoryError"]
)
def test_an_error_in_the_cell(session, error):
    before = process_state(session)
    cell = f"forward(x).sum().backward(); opt.step(); torch.set_grad_enabled(False)\nraise {error}"
    assert type(session.error_of(f"%%autograd_check\n{cell}")) is session[error]
    assert process_state(session) == before


@pytest.mark.parametrize(("owner", "name"), [(Scanner, "scan"), (Judge, "attempt"), (pipeline, "diagnosis")])
@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
def test_a_failure_in_our_own_code(session, monkeypatch, owner, name, error):
    original, calls = getattr(owner, name), []

    def failing(*arguments, **keywords):
        calls.append(name)
        if name != "scan" or len(calls) == 3:
            raise error
        return original(*arguments, **keywords)

    monkeypatch.setattr(owner, name, failing)
    before = process_state(session)
    session.error_of(f"%%autograd_check{FAULTY}")
    assert calls
    assert process_state(session) == before
    monkeypatch.setattr(owner, name, original)
    assert session.check(FAULTY).repair.verified


def test_an_interrupt_during_verification_still_gives_the_diagnosis(session, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Judge, "attempt", interrupted)
    assert isinstance(session.error_of(f"%%autograd_check -o report{FAULTY}"), KeyboardInterrupt)
    assert only_finding(session["report"]).tensors == ("state",)
    assert session["report"].repair is None


def test_a_debugger_or_coverage_tracer_keeps_seeing_the_users_lines(session):
    lines = []

    def tracer(frame, event, _):
        if frame.f_code.co_name == "forward":
            lines.append((event, frame.f_lineno))
            return tracer
        return None

    previous = sys.gettrace()
    sys.settrace(tracer)
    try:
        report = session.check(FAULTY)
        assert sys.gettrace() is tracer
    finally:
        sys.settrace(previous)
    assert report.repair.verified
    assert ("line", 3) in lines


def test_an_earlier_cells_graph_survives_and_is_still_reported(session):
    session.run("loss = model(x).square().sum()")
    finding = only_finding(session.check("loss.backward()"))
    assert (finding.tensors, finding.spans) == (("loss",), ("runs", "cells"))
    session.run("loss.backward()")
    assert session["model[0].weight.grad.abs().sum()"] > 0


@pytest.mark.slow
def test_fifty_checks_do_not_grow_memory(session):
    def census():
        for _ in range(3):  # what a weak cache lets go in one collection is garbage only for the next
            gc.collect()
        objects = gc.get_objects()
        return sum(type(item) is torch.Tensor for item in objects), len(objects)

    for _ in range(5):
        session.check(FAULTY)
    tensors, objects = census()
    for _ in range(50):
        session.check(FAULTY)
    tensors_after, objects_after = census()
    assert tensors_after <= tensors
    assert objects_after - objects < 50 * 40  # the shell's own history of each cell


def test_cyclic_and_huge_containers(session):
    session.run(
        "ring = []; ring.append(ring)\nhuge = list(range(10**6))\ndeep = []\nfor _ "
        "in range(20_000): deep = [deep]"
    )
    assert only_finding(session.check(FAULTY)).tensors == ("state",)


def test_too_many_objects_is_partial_and_says_why(session, monkeypatch):
    monkeypatch.setattr("autograd_magic.trace.scanner.MOST_OBJECTS", 3)
    report = session.check("forward(x).sum().backward()")
    assert report.status == "partial"
    assert "too many objects" in report.notes[0]


@pytest.mark.slow
def test_a_deep_graph_crashes_neither_the_check_nor_its_freeing():
    script = """
    import torch, autograd_magic
    namespace = {"torch": torch}
    exec("deep = torch.ones(1, requires_grad=True)\\nfor _ in range(100_000): deep = deep * 1.0", namespace)
    report = autograd_magic.check("deep.backward()", namespace, diagnose_only=True)
    namespace.clear()
    print(report.findings[0].tensors, len(report.graph.nodes) < 20)
    """
    done = subprocess.run([sys.executable, "-c", textwrap.dedent(script)], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "('deep',) True\n"), done.stderr


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("cut", [".detach()", ""])
def test_autocast_with_a_scaler_and_fused_adamw(session, cut):
    setup = """
    rnn = nn.GRUCell(3, 4).cuda()
    fused = torch.optim.AdamW(rnn.parameters(), fused=True)
    scaler = torch.amp.GradScaler()
    h = torch.zeros(5, 4, device="cuda")
    """
    cell = f"""
    for _ in range(12):
        with torch.autocast("cuda"):
            h = rnn(torch.randn(5, 3, device="cuda"), h{cut})
        fused.zero_grad()
        scaler.scale(h.float().square().mean()).backward()
        scaler.step(fused)
        scaler.update()
    """
    session.run(setup)
    before = session["rnn.weight_hh.tolist(), scaler.get_scale(), torch.cuda.get_rng_state().tolist()"]
    assert [finding.tensors for finding in session.check(cell).findings] == ([] if cut else [("h",)])
    assert (
        session["rnn.weight_hh.tolist(), scaler.get_scale(), torch.cuda.get_rng_state().tolist()"] == before
    )


def test_no_object_stays_frozen(session):
    gc.unfreeze()
    session.check(FAULTY, options="--diagnose-only")
    assert gc.get_freeze_count() == 0

"""Forward passes on other threads, as `DataParallel` runs them. Each thread numbers its nodes from 0."""

import threading
from concurrent.futures import Future, ThreadPoolExecutor

import pytest

from tests.shells import LINEAR_MODEL, only_finding

AMPLE = "--budget 200"
FORWARDS = {
    "threads": """
        import threading
        def forward(batch):
            parts = dict(enumerate(batch.chunk(2)))
            def work(key):
                parts[key] = model(parts[key])
            threads = [threading.Thread(target=work, args=(key,)) for key in parts]
            [thread.start() for thread in threads]
            [thread.join() for thread in threads]
            return torch.cat(list(parts.values()))
    """,
    "an older pool": """
        from concurrent.futures import ThreadPoolExecutor
        pool = ThreadPoolExecutor(2)
        def forward(batch):
            return torch.cat(list(pool.map(model, batch.chunk(2))))
        forward(x);
    """,
}
STEP = "opt.zero_grad(); loss.backward(); opt.step()"


@pytest.fixture(params=FORWARDS)
def threaded(session, request):
    session.run(LINEAR_MODEL, FORWARDS[request.param])
    yield session
    session.run("if 'pool' in globals(): pool.shutdown()")


def test_a_correct_loop_is_clean_and_leaves_no_hooks(threaded):
    methods = threading.Thread.start, threading.Thread.join, ThreadPoolExecutor.submit, Future.result
    report = threaded.check(f"for _ in range(6):\n    loss = forward(x).square().mean()\n    {STEP}")
    assert report.status == "clean"
    assert methods == (
        threading.Thread.start,
        threading.Thread.join,
        ThreadPoolExecutor.submit,
        Future.result,
    )


def test_a_leak(threaded):
    cell = f"""
        total = 0
        for _ in range(8):
            loss = forward(x).square().mean()
            {STEP}
            total += loss
    """
    finding = only_finding(threaded.check(cell, options=AMPLE))
    assert (finding.kind, finding.tensors[0]) == ("graph-leak", "total")


def test_carried_state(threaded):
    cell = f"""
        state = torch.zeros(5, 1)
        for _ in range(8):
            state = forward(x + state)
            loss = state.square().mean()
            {STEP}
    """
    report = threaded.check(cell, options=AMPLE)
    assert (only_finding(report).kind, only_finding(report).tensors) == ("carried-state", ("state",))
    assert report.repair.verified


def test_an_earlier_graph_from_a_thread_whose_clock_is_ahead(session):
    earlier = """
        from concurrent.futures import ThreadPoolExecutor
        def late(reading):
            tick = torch._C._functions.UndefinedGrad
            for _ in range(reading - torch.autograd._get_sequence_nr()):
                tick()
            return model(x)
        with ThreadPoolExecutor(1) as pool:
            target = pool.submit(late, torch.autograd._get_sequence_nr() + 10).result()
    """
    cell = f"for _ in range(6):\n    loss = (model(x) * target).mean()\n    {STEP}"
    finding = only_finding(session.check(LINEAR_MODEL, earlier, cell, options=AMPLE))
    assert (finding.kind, finding.tensors) == ("computed-once", ("target",))
    assert "cells" in finding.spans
    session.run("target.sum().backward()")  # the check has not freed it


def test_a_node_without_a_number(session):
    earlier = """
        class Double(torch.autograd.Function):
            forward = staticmethod(lambda ctx, value: value * 2)
            backward = staticmethod(torch.autograd.function.once_differentiable(lambda ctx, g: g * 2))
        x.requires_grad_()
        (slope,) = torch.autograd.grad(Double.apply(x).square().sum(), x, create_graph=True)
    """
    assert session.check(LINEAR_MODEL, earlier, "model(x).sum().backward()").status == "clean"

"""Loops other than a plain training loop: which are stopped, and which must run whole."""

import pytest

from tests.shells import LINEAR_MODEL, only_finding

TIGHT = "--budget 1 --diagnose-only"
STEP = "opt.zero_grad(); model(x).square().mean().backward(); opt.step()"


@pytest.fixture
def session(session, clock):
    session.run(LINEAR_MODEL, "w = torch.eye(3)", STEP)
    return session


@pytest.mark.parametrize("body", ["total += model(x).sum()", "scores.append((x @ w).sum().item())"])
def test_evaluation_before_training_is_stopped(session, body):
    cell = f"total, scores = 0, []\nwith torch.no_grad():\n    while True:\n        {body}\n{STEP}"
    report = session.check(cell, options=TIGHT)
    assert report.status == "clean"
    assert report.notes[0].startswith("Shortened the loop")


@pytest.mark.parametrize(
    ("header", "body"),
    [
        ("_ in range(20)", "rows.append(model(x))"),
        ("_ in range(20)", "h = (h @ w).tanh()"),
        ("p in [w] * 20", "p *= 1"),
        ("p in [*model.parameters()] * 5", "print(p.shape)"),
    ],
)
def test_building_without_gradients_is_not_stopped(session, header, body):
    cell = f"""
    rows, h = [], x
    with torch.no_grad():
        for {header}:
            spend(0.03); {body}
    {STEP}
    """
    assert session.check(cell, options="--budget 1").notes == ()


@pytest.mark.parametrize("call", [STEP, "learn()"])
def test_an_endless_warm_up_ends_as_partial(session, call):
    cell = f"for step in range(10**9):\n    model(x)\n    if len(str(step)) == 8:\n        {call}"
    report = session.check(f"def learn():\n    {STEP}", cell, options="--budget 0.5")
    assert report.status == "partial"
    assert "incomplete" in report.summary
    assert "Never reached" in report.notes[-1]


def test_a_reset_that_a_stopped_warm_up_never_reached_is_not_blamed_on_the_user(session):
    cell = """
    base = model(x).tanh()
    for step in range(10**9):
        if len(str(step)) == 8:
            base.sum().backward()
            base = base.detach()
    for _ in range(3):
        (base * model(x)).sum().backward()
        opt.step()
    """
    report = session.check(cell, options="--budget 0.5")
    assert (report.status, report.findings) == ("partial", ())


@pytest.mark.parametrize(
    "epoch", ["[step(h) for _ in range(10**9)]", "sum(step(h) for _ in range(10**9))", "sum(steps(h))"]
)
def test_a_comprehension_or_generator_is_stopped_so_that_epoch_two_is_reached(session, epoch):
    helpers = """
    def step(h):
        opt.zero_grad(); (model(x) * h).square().mean().backward(); opt.step()
        return 1
    def steps(h):
        for _ in range(10**9):
            yield step(h)
    """
    cell = f"h = torch.ones(5, 1)\nfor epoch in range(100):\n    done = {epoch}\n    h = model(x).tanh()"
    assert only_finding(session.check(helpers, cell, options=TIGHT)).tensors == ("h",)


def test_a_top_level_comprehension_keeps_its_result(session):
    cell = "done = [step() for _ in range(10**9)]\nprint(len(done) > 2)"
    report = session.check(f"def step():\n    spend(0.005); {STEP}", cell, options=TIGHT)
    assert (report.status, report.output) == ("clean", "True\n")


def test_a_generator_of_batches_does_not_run_dry(session):
    session.run("def batches():\n    for _ in range(10**9):\n        yield x")
    cell = f"source = batches()\nwhile True:\n    next(source); {STEP}\nnext(source)"
    assert session.check(cell, options=TIGHT).status == "clean"


def test_a_late_node_is_placed_in_a_loop_of_one_statement(session):
    cell = """
        for step in range(40):
            if step < 30:
                level = torch.tensor(1.0)
            for _ in range(3):
                level = level * rate
            level.backward()
    """
    setup = "rate = torch.tensor(0.5, requires_grad=True)"
    finding = only_finding(session.check(setup, cell, options="--no-shorten --diagnose-only"))
    assert (finding.kind, finding.made_at.text) == ("carried-state", "level = level * rate")

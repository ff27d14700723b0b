"""A shortened training gives too short a history. What fails on that hides only the lines after it."""

import pytest

from tests.shells import LINEAR_MODEL

TRAIN = """
import numpy as np
table, h = np.zeros((2, 1000)), torch.zeros(5, 1)
def train(steps=1000):
    curve = []
    for _ in range(steps):
        spend(10); loss = model(x).square().mean()
        opt.zero_grad(); loss.backward(); opt.step()
        curve.append(loss.item())
    return curve
"""


@pytest.fixture
def check(session, clock):
    return lambda cell: session.check(LINEAR_MODEL, TRAIN, cell)


@pytest.mark.parametrize(
    ("cell", "output"),
    [
        ("table[0] = np.array(train())", ""),
        ("print(np.mean([train(n) for n in (1000, 1)]))", ""),
        ("for i in range(2):\n    print(i)\n    table[i] = np.array(train())", "0\n1\n"),
        ("for i in range(2):\n    print(i)\n    curve = train()\n    table[i] = curve", "0\n1\n"),
    ],
)
def test_the_cell_goes_on_after_a_result_of_the_wrong_shape(check, cell, output):
    report = check(f"{cell}\nprint('after')")
    assert (report.status, report.output) == ("clean", f"{output}after\n")
    assert any(note.startswith("Passed over") for note in report.notes)


@pytest.mark.parametrize(
    "cell",
    [
        "print(np.add(train(), table[0]), train())",
        "for i in range(2):\n    table[i] = train()\n    h = model(x) + h\n    h.sum().backward()",
        "if np.add(train(), table[0]).any():\n    model(x).sum().backward()",
        "for i in range(2):\n    train()\n    model(x).view(7).sum().backward()",
    ],
)
def test_it_is_not_passed_over_if_training_is_left_out_with_it(check, cell):
    report = check(cell)
    assert report.status == "partial"
    assert "Shortening a loop may have caused this" in report.notes[-1]


@pytest.mark.parametrize(
    ("last", "is_verified"),
    [("len(None)", True), ("len(kept[0])", True), ("len(kept[0].grad_fn)", False)],
)
def test_an_error_that_the_original_has_too_blocks_a_repair_only_if_the_edit_changes_it(
    check, last, is_verified
):
    step = "spend(10); loss = model(x).square().mean(); opt.zero_grad(); loss.backward(); opt.step()"
    report = check(f"kept = []\nfor _ in range(1000):\n    {step}\n    kept.append(loss)\n{last}")
    assert [finding.kind for finding in report.findings] == ["graph-leak"]
    assert bool(report.repair and report.repair.verified) is is_verified


ADAPTING = """
def {name}():
    losses, fast = [0] * 6, list(model.parameters())
    for k in range(6):
        spend(0.4)
        loss = sum(p.square().sum() for p in fast)
        fast = [p - 0.1 * g for p, g in zip(fast, torch.autograd.grad(loss, fast))]
        losses[k] = sum(p.abs().sum() for p in fast)
    opt.zero_grad(); losses[-1].backward(); opt.step()
for _ in range(1000):
    {name}()
"""


@pytest.mark.parametrize("name", ["forward", "adapt"])
def test_an_inner_optimization_runs_whole_where_the_loss_needs_its_last_step(check, name):
    report = check(ADAPTING.format(name=name))
    assert (report.status, report.findings) == ("clean", ())


def test_graphs_are_no_leak_if_their_pass_failed_for_want_of_a_step_that_was_left_out(check):
    report = check(ADAPTING.format(name="adapt").replace("spend(0.4)", "spend(30)"))
    assert (report.status, report.findings) == ("partial", ())

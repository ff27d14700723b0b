"""Edits for the lines at which torch refuses a tensor that requires grad."""

import pytest

from tests.shells import LINEAR_MODEL, added_lines, tidy

TRAIN = (
    "for _ in range(3):\n    out = model(x)\n    out.sum().backward()\n    opt.step(); opt.zero_grad()\n    "
)


@pytest.fixture
def check(session):
    session.run("import numpy as np", LINEAR_MODEL)
    return lambda *cells: session.check(*cells, options="--budget 100")


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("a = out.cpu().numpy()", "a = out.detach().cpu().numpy()"),
        (
            "np.add(out.numpy(), (out - y).numpy())",
            "np.add(out.detach().numpy(), (out - y).detach().numpy())",
        ),
        ("np.zeros((2, 5, 1))[0] = out", "np.zeros((2, 5, 1))[0] = out.detach()"),
    ],
)
def test_numpy_gets_a_detached_tensor(check, line, expected):
    assert added_lines(check(TRAIN + line).repair) == [expected]


def test_a_cell_that_only_evaluates_is_repaired(check):
    assert added_lines(check("a = model(x).numpy()").repair) == ["a = model(x).detach().numpy()"]
    report = check("scores = []\nfor row in x:\n    scores.append(model(row).sum())\nnp.mean(scores)")
    assert (report.repair.verified, report.notes) == (True, ())


def test_no_verified_detach_where_the_array_goes_on_into_the_loss(check):
    cell = """
    for _ in range(3):
        error = torch.from_numpy(model(x).numpy()).square().mean()
        (error + model[0].weight.norm()).backward()
        opt.step(); opt.zero_grad()
    """
    repair = check(cell).repair
    assert not (repair and repair.verified)


def test_an_update_by_hand_goes_into_one_block_with_its_comments(check):
    update = (
        "w -= 0.1 * w.grad  # slope\n{0}# offset\n{0}b -= 0.1 * b.grad\n{0}w.grad.zero_(); b.grad.zero_()"
    )
    cell = "for _ in range(3):\n    (x * w + b).sum().backward()\n    {}\n    print(w)"
    leaves = "w, b = (torch.ones(3, requires_grad=True) for _ in 'wb')"
    repair = check(leaves, cell.format(update.format(" " * 4))).repair
    block = "with torch.no_grad():\n        " + update.format(" " * 8).replace("; ", "\n" + " " * 8)
    assert (repair.verified, repair.edits[0].after.strip()) == (True, cell.format(block))


def test_a_forward_pass_writes_to_a_copy_of_a_leaf(check):
    cell = """
    for _ in range(3):
        h = model[0].bias
        score = model(x).sum()
        h[0] = score
        h.square().sum().backward()
        opt.step(); opt.zero_grad()
    """
    assert added_lines(check(cell).repair) == ["h = model[0].bias.clone()"]


def test_a_frozen_copy_is_averaged_under_no_grad(check):
    cell = """
    for _ in range(4):
        (model(x) - slow(x + 1)).square().mean().backward()
        opt.step(); opt.zero_grad()
        for old, new in zip(slow.parameters(), model.parameters()):
            old.lerp_(new, 0.1)
    """
    repair = check("import copy\nslow = copy.deepcopy(model).requires_grad_(False)", tidy(cell)).repair
    assert repair.verified
    assert "with torch.no_grad():\n        for old, new in" in repair.edits[0].after

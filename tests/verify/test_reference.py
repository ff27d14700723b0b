"""An edit is verified only if it matches the unedited program, run as its remedy means, throughout."""

import pytest

from tests.shells import added_lines

UPDATE = "opt.step(); opt.zero_grad()"
GENERATORS = {
    "numpy": "np.random.default_rng().normal()",
    "legacy numpy": "np.random.RandomState().normal()",
    "python": "random.Random().random()",
    "python, seeded again": "(random.seed(), random.random())[1]",
    "torch": "(torch.seed(), torch.rand(()).item())[1]",
}


@pytest.mark.parametrize("draw", GENERATORS.values(), ids=GENERATORS)
def test_an_unseeded_generator_repeats_so_that_a_lost_write_is_seen(check, draw):
    cell = f"""
    for _ in range(4):
        h = (model(x) + {draw}).exp()
        top = h[:2]
        top *= 5
        h.square().mean().backward()
        {UPDATE}
    """
    repair = check("import random, numpy as np", cell).repair
    assert "top = top * 5" not in added_lines(repair)


def test_generators_are_unseeded_again_after_a_check(session, check):
    check("import random, numpy as np", "model(x).sum().backward()")
    before = session["random.Random.seed.__module__, torch.seed.__module__"]
    assert before == ("random", "torch.random")
    assert session["np.random.bit_generator.randbits.__self__.__class__.__name__"] == "SystemRandom"


def test_a_write_that_matters_only_from_the_second_iteration_is_kept(check):
    cell = f"""
    for _ in range(4):
        heat = settings["heat"]
        loss = (model(x) / heat).square().mean()
        heat *= 0.5
        loss.backward()
        {UPDATE}
    """
    repair = check("settings = {'heat': torch.tensor(2.0)}", cell).repair
    assert added_lines(repair) == ["loss = (model(x) / heat.clone()).square().mean()"]


def test_a_write_that_shows_only_in_the_state_left_behind_is_kept(check):
    setup = """
    seen = torch.ones(5, 1)
    def weigh(out, counts):
        weighed = out * counts
        counts += 1
        return weighed
    """
    repair = check(setup, "seen.fill_(1)\nweigh(model(x), seen).sum().backward()").repair
    assert added_lines(repair) == ["weighed = out * counts.clone()"]


def test_a_merge_is_verified_in_half_precision(check):
    cell = f"""
    for _ in range(6):
        with torch.autocast("cpu", dtype=torch.bfloat16):
            out = model(x * 3).tanh()
            fit, size = (out * 1.37).square().mean(), (out * 0.71).abs().mean()
        fit.backward()
        size.backward()
        {UPDATE}
    """
    assert added_lines(check(cell).repair) == ["(fit + size).backward()"]


def test_a_merge_is_verified_where_adam_magnifies_rounding(check):
    setup = """
    net = nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, 1))
    adam = torch.optim.Adam(net.parameters(), lr=0.05)
    """
    cell = """
    for _ in range(30):
        out = net(x)
        fit, size = (out - y).square().mean(), out.abs().mean() / 3
        fit.backward()
        size.backward()
        adam.step(); adam.zero_grad()
    """
    assert added_lines(check(setup, cell).repair) == ["(fit + size).backward()"]


def test_a_custom_function_is_cut_in_the_reference_too(check):
    setup = """
    class Squash(torch.autograd.Function):
        @staticmethod
        def forward(context, value):
            context.save_for_backward(value)
            return value.tanh()
        @staticmethod
        def backward(context, gradient):
            return gradient / context.saved_tensors[0].cosh().square()
    squash = Squash.apply
    """
    cell = f"h = x\nfor _ in range(3):\n    h = squash(h) + model(x)\n    h.sum().backward()\n    {UPDATE}"
    assert added_lines(check(setup, cell).repair) == ["h = squash(h.detach()) + model(x)"]


def test_recomputing_through_dropout_and_batch_statistics(check):
    setup = """
    net = nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.Dropout(0.3), nn.Linear(8, 1))
    fit = torch.optim.SGD(net.parameters(), lr=0.05)
    """
    train = "for _ in range(4):\n    (out - y).square().mean().backward()\n    fit.step(); fit.zero_grad()"
    assert added_lines(check(setup, f"out = net(x)\n{train}").repair) == ["out = net(x)"]
    assert added_lines(check("out = net(x)", train).repair) == ["out = net(x)"]


def test_a_forward_pass_spread_over_earlier_cells_is_one_finding_and_one_edit(check):
    cells = ["out = model(x)", "print(out.shape)", "error = out - y", "loss = error.square().mean()"]
    report = check(*cells, f"loss.backward()\n{UPDATE}")
    assert len(report.findings) == 1
    assert added_lines(report.repair) == [cells[0], *cells[2:]]


def test_the_evidence_says_what_was_compared_with_what(check):
    cell = f"h = x\nfor _ in range(3):\n    h = (x + model(h)).tanh()\n    h.sum().backward()\n    {UPDATE}"
    assert check(cell).repair.evidence.startswith(
        "6 losses, 6 updates and the final state match the original run with its graph cut between iterations"
    )


def test_what_the_reference_cannot_reach_is_not_verified(check):
    setup = "unit = torch.jit.CompilationUnit('def mix(a, b):\\n    return (a + b).tanh()\\n')"
    cell = f"h = x\nfor _ in range(3):\n    h = unit.mix(h, model(x))\n    h.sum().backward()\n    {UPDATE}"
    repair = check(setup, cell).repair
    assert "h = h.detach()" in repair.edits[0].after
    assert not repair.verified
    assert "the reference run stopped early" in repair.evidence

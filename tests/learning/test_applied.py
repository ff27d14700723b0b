"""A repair of what does not learn, applied live, learns what its trial learnt."""

import pytest
import torch

from tests.applying import applier_of, run_fixed_cell, trials_observed
from tests.learning.programs import IMPORTS, MODEL, loop
from tests.learning.test_not_updated import BUILD, LAYERS, LOSS, NET, TRAIN
from tests.notebooks import AMPLE, is_same, observed

pytestmark = pytest.mark.filterwarnings("ignore")

OF_NET, OF_PARTS = "list(net.parameters())", "[*body.parameters(), *head.parameters()]"
PROGRAMS = {
    "list of layers": (OF_NET, NET.format(f"self.part = {LAYERS}", "self.part[0](x)"), BUILD, TRAIN),
    "plain tensor": (
        OF_NET,
        NET.format("self.k = torch.ones(3, requires_grad=True)", "x * self.k"),
        BUILD,
        TRAIN,
    ),
    "layer made in forward": (OF_NET, NET.format("", "nn.Linear(3, 3)(x)"), BUILD, TRAIN),
    "stale optimizer": (OF_NET, NET.format("", "x"), BUILD, "net = Net()", TRAIN),
    "cut in forward": (
        OF_NET,
        NET.format("self.a = nn.Linear(3, 3)", "torch.tensor(self.a(x))"),
        BUILD,
        TRAIN,
    ),
    "whole again, and carried": (
        OF_PARTS,
        MODEL,
        "h = torch.zeros(6, 4)",
        loop("h = torch.tanh(torch.tensor(body(x)) + h * head.weight)\nloss = F.mse_loss(head(h), y)"),
    ),
    "wiped": (OF_PARTS, MODEL, loop(LOSS, "loss.backward()\nopt.zero_grad()\nopt.step()")),
    "rebound": (
        "[w]",
        "w = torch.zeros(3, 1, requires_grad=True)",
        loop("loss = F.mse_loss(x @ w, y)\nloss.backward()", "w = w - 0.1 * w.grad"),
    ),
}


@pytest.mark.parametrize("has_run", [False, True])
@pytest.mark.parametrize("program", PROGRAMS.values(), ids=PROGRAMS)
def test_applied(session, program, has_run):
    expression, *cells, last = program
    labels = {"observe": expression}
    session.run(IMPORTS, *cells)
    if has_run:
        session.error_of(last)
    with trials_observed(lambda: observed(session, labels)) as learnt_by:
        session.check(last, options=AMPLE)
    (fix,) = applier_of(session).latest
    session.run("%autograd_apply")
    before = observed(session, labels)
    run_fixed_cell(session, fix)
    after = observed(session, labels)
    assert is_same(after, learnt_by(fix), 0)
    assert not any(map(torch.equal, before[:2], after))

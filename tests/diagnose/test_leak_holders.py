"""Holders that look like something else: layers' buffers, an unrolled state, a list that is joined."""

import pytest

from tests.shells import LINEAR_MODEL, added_lines, only_finding

CENTRED = """
class Centre(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.zeros(3))
    def forward(self, h):
        self.mean.add_(h.mean(0))
        return h
layers = [nn.Linear(3, 3), Centre(), nn.Linear(3, 3), Centre()]
"""


@pytest.fixture
def check(session):
    session.run(LINEAR_MODEL)
    return lambda *cells: session.check(*cells, options="--budget 100")


def test_a_buffer_of_each_layer_in_a_list(check):
    cell = """
    for _ in range(6):
        h = x
        for layer in layers:
            h = layer(h)
        model(h).sum().backward()
        opt.step(); opt.zero_grad()
    """
    report = check(CENTRED, cell)
    assert only_finding(report).made_at.text == "self.mean.add_(h.mean(0))"
    assert added_lines(report.repair) == ["self.mean.add_(h.mean(0).detach())"]


def test_a_state_that_outlasts_inner_updates_for_the_pass_after_their_loop(check):
    cell = """
    learner = nn.Linear(3, 1)
    inner = torch.optim.SGD(learner.parameters(), lr=0.1)
    def restart():
        model.gate = torch.zeros(1)
    for episode in range(3):
        restart()
        for step in range(5):
            inner.zero_grad(); learner(x).square().mean().backward(); inner.step()
            model.gate = model(x + model.gate).mean().tanh()
        opt.zero_grad(); model.gate.backward(); opt.step()
    """
    assert check(cell).status == "clean"


def test_a_list_is_blamed_where_it_is_filled_and_not_where_it_is_joined(check):
    predict = """
    def predict():
        scores = []
        for row in torch.randn(12, 2, 3):
            score = model(row)
            scores.append(score.cpu())
        scores = torch.cat(scores)
        return scores
    """
    finding = only_finding(check(predict, "model(x).sum().backward(); opt.step()\nscores = predict()"))
    assert finding.made_at.text == "scores.append(score.cpu())"

"""A gradient that a graph saves without a copy is overwritten by the next pass."""

import pytest

from tests.shells import added_lines, only_finding

UNROLLED = """
rule = nn.Linear(3, 3)
opt = torch.optim.SGD(rule.parameters(), lr=0.01)
for episode in range(3):
    w, total = torch.ones(1, 3, requires_grad=True), 0
    for _ in range(4):
        loss = w.square().sum()
        total = total + loss
        loss.backward(retain_graph=True)
        slope = SLOPE
        w = w - 0.1 * rule(slope)
        w.retain_grad()
    opt.zero_grad(); total.backward(); opt.step()
"""


@pytest.mark.parametrize("slope", ["w.grad.data.requires_grad_()", "w.grad.detach()"])
def test_the_gradient_is_blamed_and_not_the_graph_that_is_unrolled(session, slope):
    report = session.check(UNROLLED.replace("SLOPE", slope))
    finding = only_finding(report)
    assert (finding.kind, finding.tensors) == ("modified-in-place", ("slope",))
    assert finding.changed_at.text == "loss.backward(retain_graph=True)"
    assert added_lines(report.repair) == ["w = w - 0.1 * rule(slope.clone())"]


@pytest.mark.parametrize("slope", ["w.grad.clone()", "w.grad.data.requires_grad_().clone()"])
def test_a_gradient_that_no_node_saves_may_change(session, slope):
    assert session.check(UNROLLED.replace("SLOPE", slope)).status == "clean"

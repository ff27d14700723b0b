"""A term that joins the loss after the first passes, as after a warm-up or in a second task."""

import pytest

from tests.learning.programs import MODEL, check
from tests.shells import added_lines, only_finding

pytestmark = pytest.mark.filterwarnings("ignore")

WARM_UP = """
for step in range({steps}):
    h = body(x)
    loss = F.mse_loss(head(h), y)
    if step >= {start}:
        loss = loss + 0.1 * {term}
    opt.zero_grad(); loss.backward(); opt.step()
    last = F.mse_loss(head(body(x)), y).item()
"""
TASKS = """
anchors = []
for task in range(3):
    for step in range(5000):
        loss = F.mse_loss(head(body(x + task)), y)
        for anchor in anchors:
            for p, old in zip(body.parameters(), anchor):
                loss += ({moved} - old).square().sum()
        opt.zero_grad(); loss.backward(); opt.step()
    anchors.append([p.detach().clone() for p in body.parameters()])
"""
SCHEDULES = [(5, 1), (20, 10), (10**6, 5000)]


@pytest.mark.parametrize(("steps", "start"), SCHEDULES)
@pytest.mark.parametrize("cut", ["h.abs().mean().item()", "h.detach().abs().mean()"])
def test_a_dead_term_after_a_warm_up(session, steps, start, cut):
    report = check(session, MODEL, WARM_UP.format(steps=steps, start=start, term=cut))
    finding = only_finding(report)
    assert (finding.kind, finding.made_at.text) == ("cut-graph", f"loss = loss + 0.1 * {cut}")
    assert added_lines(report.repair) == ["loss = loss + 0.1 * h.abs().mean()"]


@pytest.mark.parametrize("term", ["h.abs().mean()", "step", "last"])
def test_a_late_term_that_trains_or_is_a_plain_or_old_number_is_clean(session, term):
    assert check(session, MODEL, WARM_UP.format(steps=20, start=10, term=term)).status == "clean"


def test_a_dead_penalty_in_the_second_task(session):
    finding = only_finding(check(session, MODEL, TASKS.format(moved="p.data")))
    assert (finding.kind, finding.made_at.text) == ("cut-graph", "loss += (p.data - old).square().sum()")


def test_a_penalty_that_trains_is_clean(session):
    assert check(session, MODEL, TASKS.format(moved="p")).status == "clean"

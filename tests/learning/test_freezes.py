"""A cut that starves layers is a mistake if their weights are still the initial ones, and else a note."""

import pytest

from tests.learning.programs import MODEL, check, loop
from tests.shells import added_lines, only_finding

pytestmark = pytest.mark.filterwarnings("ignore")

DEEP = MODEL.replace("nn.Linear(3, 4)", "nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 4))")
DETACHED = "h = body(x)\nloss = head(h.detach()).std()"


@pytest.mark.parametrize(
    ("model", "body", "line"),
    [
        (MODEL, DETACHED, "loss = head(h.detach()).std()"),
        (MODEL, "h = x @ body.weight.data.T\nloss = head(h).std()", "h = x @ body.weight.data.T"),
        (DEEP, "with torch.no_grad():\n    h = body(x)\nloss = head(h).std()", "with torch.no_grad():"),
        (MODEL, "h = body(x)\nwith torch.no_grad():\n    h = h.sin()\nloss = head(h).std()", "with torch"),
    ],
)
def test_a_cut_that_keeps_initial_weights_is_a_finding(session, model, body, line):
    report = check(session, model, loop(body))
    finding = only_finding(report)
    assert finding.made_at.text.startswith(line)
    assert "cannot learn" in finding.message
    assert report.repair.verified


def test_a_result_that_keeps_a_graph_is_not_said_to_lose_it(session):
    finding = only_finding(check(session, MODEL, loop("loss = head(body(x).detach()).std()")))
    assert finding.message.startswith("`body(x)` loses its graph")


def test_a_line_that_was_left_out_excuses_it_only_if_that_may_train(session):
    set_up = "import threading\nis_due = threading.Event().is_set"

    def findings(late):
        cell = loop(f"{DETACHED}\nif is_due():\n    {late}").replace("range(3)", "range(10**6)")
        return session.check(set_up, cell, options="--diagnose-only --budget 2").findings

    check(session, MODEL, "pass")
    assert findings("kept = [h]")
    assert not findings("loss = loss + h.std()")


@pytest.mark.parametrize(
    "earlier",
    [
        "body.load_state_dict(nn.Linear(3, 4).state_dict())",
        "body.weight.data.copy_(torch.ones(4, 3))",
        loop("loss = head(body(x)).std()"),
    ],
)
def test_weights_that_were_loaded_or_trained_may_be_frozen(session, earlier):
    report = check(session, MODEL, earlier, loop(DETACHED))
    assert report.status == "clean"
    assert "is in the optimizer, and gets no gradient" in report.notes[0]


def test_weights_that_are_loaded_only_after_training_excuse_nothing(session):
    cell = f"best = copy.deepcopy(body.state_dict())\n{loop(DETACHED)}\nbody.load_state_dict(best)"
    assert added_lines(check(session, MODEL, cell).repair) == ["loss = head(h).std()"]


@pytest.mark.parametrize("loss", ["F.mse_loss(guess, aim)", "(guess - aim).square().mean()"])
def test_a_random_target_is_no_mistake(session, loss):
    body = f"guess, aim = head(x.new_ones(6, 4)), body(x)[:, :1].detach()\nloss = {loss}"
    assert check(session, MODEL, loop(body)).status == "clean"


@pytest.mark.parametrize(
    ("other", "is_excused"),
    [
        ("twin.load_state_dict(body.state_dict())", False),
        ("body.load_state_dict(twin.state_dict())", True),
        ("def resume():\n    body.weight.data = twin.weight.data", False),
    ],
)
def test_only_a_copy_that_may_go_into_those_weights_excuses_it(session, other, is_excused):
    report = check(session, MODEL, "twin = nn.Linear(3, 4)", f"{other}\n{loop(DETACHED)}")
    assert (report.status == "clean") is is_excused

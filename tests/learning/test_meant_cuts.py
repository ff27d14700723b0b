"""When the removal of a cut is verified, though other cuts or other uses of the value are meant."""

import pytest

from tests.learning.programs import MODEL, check, loop, removed_lines
from tests.shells import added_lines, only_finding

pytestmark = pytest.mark.filterwarnings("ignore")

CRITIC = MODEL + "critic = nn.Linear(3, 1)\nopt.add_param_group({'params': critic.parameters()})"
ROLLOUT = "with torch.no_grad():\n    old = critic(x)\n    aim = y + 0.9 * critic(-x)\n"
ACTOR = "(head(body(x)).sigmoid().log() * (aim - old)).mean()"


@pytest.mark.parametrize(
    "loss", [f"0.5 * ((guess - aim) ** 2).mean() + {ACTOR}", "F.mse_loss(guess, aim)"], ids=["term", "loss"]
)
def test_values_from_before_the_loop_are_no_rivals_of_a_cut_prediction(session, loss):
    report = check(session, CRITIC, ROLLOUT + loop(f"guess = critic(x).detach()\nloss = {loss}"))
    assert only_finding(report).made_at.text == "guess = critic(x).detach()"
    assert added_lines(report.repair) == ["guess = critic(x)"]


@pytest.mark.parametrize("loss", ["F.mse_loss(guess, aim)", "((guess - aim) ** 2).mean()"])
def test_a_prediction_from_before_the_loop_is_a_rival_of_its_target(session, loss):
    body = f"aim = y + critic(-x).detach()\nloss = head(body(x)).std() + {loss}"
    report = check(session, CRITIC, "with torch.no_grad():\n    guess = critic(x)\n" + loop(body))
    assert report.findings
    assert not (report.repair and report.repair.verified)


@pytest.mark.parametrize(
    ("loss", "is_verified"),
    [
        ("F.mse_loss(guess, y) - (score * (y - guess.detach())).mean()", True),
        ("F.mse_loss(guess, y) - (score * (y - guess)).mean()", False),
        ("F.mse_loss(guess, y) + (score * (guess.detach() - y)).mean()", True),
        ("F.mse_loss(guess, y) + (score * (guess.detach() - y) * guess).mean()", False),
        ("F.mse_loss(guess, y) + score.std() * guess.mean()", False),
    ],
)
def test_another_use_is_no_doubt_if_it_gets_no_new_route(session, loss, is_verified):
    body = f"score = head(body(x)).sigmoid().log()\nguess = critic(x).detach()\nloss = {loss}"
    report = check(session, CRITIC, loop(body))
    assert removed_lines(report.repair) == ["guess = critic(x).detach()"]
    assert report.repair.verified is is_verified


def test_a_derivative_is_known_under_any_name(session):
    body = "out = head(body(x).tanh())\nslope = derive(out.sum(), x, retain_graph=True)[0]"
    set_up = "from torch.autograd import grad as derive\nx.requires_grad_()"
    report = check(session, MODEL, set_up, loop(f"{body}\nloss = out.mean() + slope.square().mean()"))
    assert added_lines(report.repair) == ["slope = derive(out.sum(), x, create_graph=True)[0]"]


ACTOR_AND_CRITIC = f"""{MODEL}
class Critic(nn.Linear):
    def forward(self, states):
        return super().forward(states.tanh())
critic = Critic(3, 1)
judge = torch.optim.SGD(critic.parameters(), lr=0.1)
"""
CRITICS_STEP = "judge.zero_grad(); F.mse_loss(critic(x), y).backward(); judge.step()\n"


@pytest.mark.parametrize(
    "block",
    [
        "hidden = body(x)\n    score = head(hidden)\n    old = critic(x)",
        "old = critic(x)\n    hidden = body(x)\n    score = head(hidden)",
    ],
)
def test_only_the_lines_that_starve_a_layer_leave_a_block(session, block):
    body = f"{CRITICS_STEP}with torch.no_grad():\n    {block}\nloss = (score * (y - old)).mean()"
    repair = check(session, ACTOR_AND_CRITIC, loop(body)).repair
    assert repair.verified
    assert (
        "        old = critic(x)\n    hidden = body(x)\n    score = head(hidden)\n" in repair.edits[0].after
    )


def test_a_block_that_starves_a_layer_twice_leaves_open_which_is_meant(session):
    block = "old = critic(x)\n    score = head(body(x))\n    later = head(body(-x))"
    body = f"{CRITICS_STEP}with torch.no_grad():\n    {block}\nloss = (score - later - old).square().mean()"
    assert not check(session, ACTOR_AND_CRITIC, loop(body)).repair.verified

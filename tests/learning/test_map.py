"""The routes of real checks, and the Learning view that is drawn from them."""

import pytest

from autograd_magic.views.learning_layout import lay_out_learning
from tests.learning.programs import MODEL, check, loop
from tests.learning.test_not_updated import BUILD, LAYERS, NET, TRAIN

pytestmark = pytest.mark.filterwarnings("ignore")

FIT = "h = body(x)\nfit = F.mse_loss(head(h), y)\n"
LOSS = "loss = F.mse_loss(head(body(x)), y)"
GAN = """
G, D = nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 3)), nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 1))
opt_g, opt_d = torch.optim.SGD(G.parameters(), lr=0.1), torch.optim.SGD(D.parameters(), lr=0.1)
"""
GAN_STEP = """
fake = G(torch.randn(6, 3))
d_loss = D(fake).mean() - D(x).mean()
opt_d.zero_grad(); d_loss.backward(); opt_d.step()
g_loss = -D(fake).mean()
"""
VAE = """
encoder, decoder = nn.Linear(3, 4), nn.Linear(2, 3)
opt = torch.optim.SGD([*encoder.parameters(), *decoder.parameters()], lr=0.1)
"""
VAE_STEP = """
mu, logvar = encoder(x).chunk(2, 1)
z = Normal(mu, logvar.exp()).sample()
recon = F.mse_loss(decoder(z), x)
kl = -0.5 * torch.sum(1 + logvar - mu.pow(2) - logvar.exp())
loss = recon + kl
"""


class Picture:
    """The Learning view, by its labels."""

    def __init__(self, report, repaired=False):
        placed = lay_out_learning(report, repaired)
        labels = {box.node.id: box.node.label for box in placed.boxes}
        self.arrows = {(labels[a.edge.source], labels[a.edge.target]): a.stroke for a in placed.arrows}
        self.tones = {box.node.label: box.tone for box in placed.boxes if box.tone != "plain"}


def states(report):
    return {group.name: group.state for group in report.trainables}


def reach(report):
    return {route.term: set(route.parameters) for route in report.routes}


@pytest.mark.parametrize(
    ("lines", "live", "dead", "mended"),
    [
        (f"{FIT}extra = h.std().item()\nscaled = 2 * extra\nloss = fit + scaled", "fit", "scaled", "scaled"),
        (f"{FIT}extra = nn.Parameter(h).std()\nloss = fit + 0.1 * extra", "fit", "extra", "extra"),
        (
            "h = body(x)\nloss = head(h).std() + 0.1 * h.std().item()",
            "head(h).std()",
            "h.std().item()",
            "h.std()",
        ),
    ],
)
def test_a_dead_term_is_shown_with_what_it_should_reach(session, lines, live, dead, mended):
    report = check(session, MODEL, loop(lines))
    assert reach(report) == {live: {"body", "head"}, dead: set()}
    assert states(report) == {"body": "trained", "head": "trained"}
    before, after = Picture(report), Picture(report, repaired=True)
    assert before.tones == {dead: "blamed"}
    assert {ends: own for ends, own in before.arrows.items() if own != "trains"} == {(dead, "body"): "broken"}
    assert after.tones == {mended: "repaired"}
    assert after.arrows[mended, "body"] == "trains" and (mended, "head") not in after.arrows


def test_a_term_that_misses_only_the_encoder_of_a_vae(session):
    report = check(session, VAE, loop(VAE_STEP))
    assert reach(report) == {"recon": {"decoder"}, "kl": {"encoder"}}
    assert Picture(report).arrows["recon", "encoder"] == "broken"
    assert reach(report.repair) == {"recon": {"encoder", "decoder"}, "kl": {"encoder"}}


def test_a_gan_that_fails_between_its_steps_claims_only_the_first(session):
    report = check(session, GAN, loop(GAN_STEP, "opt_g.zero_grad(); g_loss.backward(); opt_g.step()"))
    assert states(report) == {"G[0]": "unknown", "G[1]": "unknown", "D[0]": "trained", "D[1]": "trained"}
    assert [route.trained for route in report.routes if route.term == "g_loss"] == [()]
    assert Picture(report, repaired=True).arrows == {
        ("D(fake.detach()).mean()", "D"): "trains",
        ("D(x).mean()", "D"): "trains",
        ("g_loss", "D"): "unused",
        ("g_loss", "G"): "trains",
        ("D", "opt_d"): "trains",
        ("G", "opt_g"): "trains",
    }


def test_a_run_that_fails_before_its_first_step_shows_nothing_about_updates(session):
    report = check(session, MODEL, loop(f"{FIT}fit.backward()\nh.std().backward()", "opt.step()"))
    assert states(report) == {"body": "unknown", "head": "unknown"}
    assert set(Picture(report).arrows.values()) == {"flow"}
    assert states(report.repair) == {"body": "trained", "head": "trained"}


@pytest.mark.parametrize("cure", ["", "loss.requires_grad_()"])
def test_a_loss_with_no_graph_starves_all_and_is_no_parameter_itself(session, cure):
    report = check(session, MODEL, loop(f"loss = F.mse_loss(head(body(x)).detach(), y)\n{cure}"))
    assert [(route.term, route.made_at.line, route.finding) for route in report.routes] == [("loss", 3, 0)]
    assert states(report) == {"body": "no gradient", "head": "no gradient"}
    assert {group.optimizers for group in report.trainables} == {("opt",)}
    assert Picture(report, repaired=True).tones == dict.fromkeys(["loss", "body", "head"], "repaired")


@pytest.mark.parametrize(
    ("setup", "line", "body"),
    [
        ("body.requires_grad_(False)", LOSS, None),
        ("", "with torch.no_grad():\n    h = body(x)\nloss = F.mse_loss(head(h), y)", "no gradient"),
        ("opt = torch.optim.SGD(head.parameters(), lr=0.1)", LOSS, "no update"),
        (
            "",
            "t = x.clone().requires_grad_()\nloss = head(checkpoint(body, t, use_reentrant=True)).std()",
            "trained",
        ),
    ],
)
def test_a_freeze_is_no_fault_and_an_input_is_no_parameter(session, setup, line, body):
    report = check(session, MODEL + setup, loop(line))
    assert states(report).get("body") == body
    assert {name.partition(".")[0] for name in states(report)} <= {"body", "head"}
    picture = Picture(report)
    assert "blamed" not in picture.tones.values()
    assert {*picture.arrows.values()} <= {"trains", "unused"}


def test_a_stale_optimizer_holds_what_has_no_name(session):
    report = check(session, NET.format("", "x"), BUILD, "net = Net()", TRAIN)
    assert {group.name: (group.optimizers, group.state, group.finding) for group in report.trainables} == {
        "net.out": ((), "no update", 0),
        "(only in opt)": (("opt",), "no gradient", None),
    }
    assert Picture(report, repaired=True).arrows == {
        ("loss", "net.out"): "trains",
        ("net.out", "opt"): "trains",
    }


def test_only_the_pass_whose_gradients_are_wiped_is_blamed(session):
    report = check(session, MODEL, loop(f"opt.zero_grad()\nbody(x).std().backward()\n{LOSS}"))
    picture = Picture(report)
    assert picture.tones == {"body(x).std()": "blamed"}
    assert (picture.arrows["body(x).std()", "body"], picture.arrows["loss", "body"]) == ("fault", "trains")


def test_what_comes_to_light_during_the_repair_is_marked_too(session):
    net = NET.format(f"self.part = {LAYERS}", "self.part[1](self.part[0](x))")
    report = check(session, net, BUILD, "state = y\n" + loop("state = net(x * state)\nloss = state.std()"))
    assert [finding.kind for finding in report.findings] == ["carried-state", "not-updated"]
    assert {group.name: group.finding for group in report.trainables} == {"net.part": 1, "net.out": None}
    picture = Picture(report)
    assert picture.tones == {"net.part": "blamed", "no optimizer": "idle"}
    assert Picture(report, repaired=True).tones == {"net.part": "repaired"}


def test_a_model_with_more_parameters_than_a_search_sees_is_one_group(session):
    model = "deep = nn.Sequential(*(nn.LayerNorm(3) for _ in range(110)))"
    opt = "opt = torch.optim.SGD(deep.parameters(), lr=0.1)"
    report = check(session, f"{model}\n{opt}", loop("loss = (deep(x) - y).square().mean()"))
    assert [(own.name, own.optimizers, own.state) for own in report.trainables] == [
        ("deep", ("opt",), "trained")
    ]


def test_terms_go_by_their_own_names_whatever_calls_or_unpacks_them(session):
    functions = """
        def losses():
            return head(body(x)).std(), body.weight.norm()

        def update():
            fit, decay = losses()
            opt.zero_grad()
            (fit + 0.1 * decay + head.bias.square().sum()).backward()
            opt.step()
    """
    report = check(session, MODEL, functions, "for step in range(3):\n    info = update()")
    assert list(reach(report)) == ["fit", "decay", "head.bias.square().sum()"]
    assert reach(report)["decay"] == {"body.weight"}


def test_one_line_that_trains_each_head_in_turn_trains_them_all(session):
    heads = "heads = nn.ModuleList(nn.Linear(3, 1) for _ in range(3))"
    opt = "opt = torch.optim.SGD(heads.parameters(), lr=0.1)"
    cell = "opt.zero_grad()\nfor own in heads:\n    (own(x).std() + own.bias.norm()).backward()\nopt.step()"
    report = check(session, f"{heads}\n{opt}", cell)
    assert {name[:8] for name in report.routes[0].trained} == {"heads[0]", "heads[1]", "heads[2]"}


def test_a_write_before_the_first_step_is_no_training_and_a_pinns_points_are_no_parameters(session):
    body = """
        u = head(body(points))
        slope = torch.autograd.grad(u.sum(), points, create_graph=True)[0]
        loss = slope.std() + u.std()
        with torch.no_grad():
            head.weight.clamp_(min=0)
    """
    report = check(session, MODEL, "points = x.clone().requires_grad_()", loop(body))
    assert set(states(report).values()) == {"unknown"}
    assert "points" not in states(report.repair)

import pytest

from tests.learning.programs import MODEL, check, loop, removed_lines
from tests.shells import added_lines, only_finding

pytestmark = pytest.mark.filterwarnings("ignore")

FIT = "h = body(x)\nfit = F.mse_loss(head(h), y)\n"


@pytest.mark.parametrize(
    ("cut", "mended"),
    [
        ("h.abs().mean().detach()", "h.abs().mean()"),
        ("(h * h).data.mean()", "(h * h).mean()"),
        ("h.abs().mean().item()", "h.abs().mean()"),
        ("float(h.max() - h.min()) / 2", "(h.max() - h.min()) / 2"),
        ("math.log(h.exp().sum())", "torch.log(h.exp().sum())"),
        ("np.sqrt(h.square().sum().item())", "torch.sqrt(h.square().sum())"),
        ("torch.from_numpy(h.detach().numpy()).std()", "h.std()"),
        ("torch.tensor([h.min(), h.max()]).norm()", "torch.stack([h.min(), h.max()]).norm()"),
        ("torch.Tensor([h[0, :1], h[1, :1]]) @ y[:2, 0]", "torch.cat([h[0, :1], h[1, :1]]) @ y[:2, 0]"),
        ("nn.Parameter(h).std()", "h.std()"),
        ("Variable(h.data, requires_grad=True).std()", "h.std()"),
        ("sum(p.norm().item() for p in body.parameters())", "sum(p.norm() for p in body.parameters())"),
        (
            "torch.autograd.grad(fit, h, retain_graph=True)[0].norm()",
            "torch.autograd.grad(fit, h, create_graph=True)[0].norm()",
        ),
    ],
)
def test_a_dead_term_is_found_though_the_other_trains_everything(session, cut, mended):
    report = check(session, MODEL, loop(f"{FIT}extra = {cut}\nloss = fit + 0.1 * extra"))
    finding = only_finding(report)
    assert (finding.kind, finding.made_at.text) == ("cut-graph", f"extra = {cut}")
    assert "a term of the loss does not train `body`" in finding.message
    assert added_lines(report.repair) == [f"extra = {mended}"]
    assert report.repair.remedies == ("reconnect",)


def test_a_number_is_followed_through_a_running_sum(session):
    body = f"{FIT}size = 0.0\nfor p in body.parameters():\n    size += p.norm().item()\nloss = fit + size"
    assert added_lines(check(session, MODEL, loop(body)).repair) == ["size += p.norm()"]


@pytest.mark.parametrize("leaf", ["nn.Parameter(h.std())", "Variable(h.std(), requires_grad=True)"])
def test_a_new_leaf_that_is_added_as_it_is(session, leaf):
    assert added_lines(check(session, MODEL, loop(f"{FIT}loss = fit + {leaf}")).repair) == [
        "loss = fit + h.std()"
    ]


def test_a_term_for_each_sample_counts_too(session):
    report = check(
        session, MODEL, loop("h = body(x)\nloss = (head(h)[:, 0] ** 2 + h.norm(dim=1).data).mean()")
    )
    assert added_lines(report.repair) == ["loss = (head(h)[:, 0] ** 2 + h.norm(dim=1)).mean()"]


def test_a_dead_term_in_a_closure_is_found(session):
    closure = """
        opt = torch.optim.LBFGS(body.parameters(), max_iter=3)
        def closure():
            opt.zero_grad()
            loss = body(x).square().mean() + body.weight.data.abs().sum()
            loss.backward()
            return loss
    """
    report = check(session, MODEL, closure, "opt.step(closure)")
    assert added_lines(report.repair) == ["loss = body(x).square().mean() + body.weight.abs().sum()"]


@pytest.mark.parametrize("cure", ["loss.requires_grad = True", "loss.requires_grad_()", ""])
def test_making_the_loss_require_grad_is_no_cure(session, cure):
    report = check(session, MODEL, loop(f"loss = F.mse_loss(head(body(x)).detach(), y)\n{cure}"))
    assert only_finding(report).made_at.text == "loss = F.mse_loss(head(body(x)).detach(), y)"
    assert added_lines(report.repair) == ["loss = F.mse_loss(head(body(x)), y)"]
    assert not cure or cure in removed_lines(report.repair)


def test_cuts_in_series_are_all_mended(session):
    body = "outs = [head(body(row)).sum().item() for row in x]\nloss = torch.tensor(outs).square().mean()"
    assert added_lines(check(session, MODEL, loop(body)).repair) == [
        "outs = [head(body(row)).sum() for row in x]",
        "loss = torch.stack(outs).square().mean()",
    ]


def test_a_number_that_was_also_logged_stays_a_number_in_the_log(session):
    body = f"{FIT}extra = h.std()\nextra = extra.item()\nlog['extra'].append(extra)\nloss = fit + extra"
    report = check(session, MODEL, "log = {'extra': []}", loop(body))
    assert added_lines(report.repair) == ["log['extra'].append(extra.item())"]


@pytest.mark.parametrize(
    ("value", "advice"),
    [
        ("h.argmax(1, keepdim=True) * h.new_ones(4)", "probabilities or logits"),
        ("(h > 0).float()", "probabilities or logits"),
        ("torch.sign(h)", "straight through"),
        ("h.round()", "straight through"),
    ],
)
def test_where_no_edit_is_right_it_says_what_to_use(session, value, advice):
    report = check(session, MODEL, loop(f"h = body(x)\ncode = {value}\nloss = F.mse_loss(head(code), y)"))
    assert report.repair is None
    finding = only_finding(report)
    assert (finding.made_at.text, finding.tensors) == (f"code = {value}", ("code", "body"))
    assert advice in report.advice[-1]


def test_a_draw_is_found_though_another_term_trains_what_it_is_drawn_from(session):
    body = (
        "mean = body(x)\nz = Normal(mean, 1.0).sample()\nloss = F.mse_loss(head(z), y) + mean.square().mean()"
    )
    assert added_lines(check(session, MODEL, loop(body)).repair) == ["z = Normal(mean, 1.0).rsample()"]


def test_a_draw_is_found_where_its_density_is_a_term_of_its_own(session):
    body = """
        rule = Normal(body(x), 1.0)
        act = rule.sample()
        loss = (0.1 * rule.log_prob(act).sum(1, True) - judge(act)).mean()
    """
    report = check(session, MODEL, "judge = nn.Linear(4, 1).requires_grad_(False)", loop(body))
    assert added_lines(report.repair) == ["act = rule.rsample()"]


def test_noise_that_passes_back_zeros_is_found_though_another_term_trains_its_mean(session):
    body = "mean = body(x)\nz = torch.normal(mean, 1.0)\nloss = head(z).std() + mean.square().mean()"
    assert only_finding(check(session, MODEL, loop(body))).made_at.text == "z = torch.normal(mean, 1.0)"


@pytest.mark.parametrize(
    ("other", "line"),
    [
        ("other = head(body(-x)).detach()", "other = head(body(-x)).detach()"),
        ("other = head(body(-x)).mean().data", "other = head(body(-x)).mean().data"),
        ("with torch.no_grad():\n    other = head(body(-x))", "with torch.no_grad():"),
    ],
)
def test_a_second_score_of_the_same_model_is_no_baseline(session, other, line):
    own = "head(body(x)).mean()" if "mean" in other else "head(body(x))"
    report = check(session, MODEL, loop(f"{other}\nloss = ({own} - other).mean()"))
    assert only_finding(report).made_at.text == line
    assert report.repair.verified


def test_a_cut_that_a_sound_term_needs_is_not_blamed_for_a_dead_one(session):
    body = FIT + "aim = (h + 1).detach()\nextra = (h * aim).sum().item()\nloss = F.mse_loss(h, aim) + extra"
    assert added_lines(check(session, MODEL, loop(body)).repair) == ["extra = (h * aim).sum()"]


def test_a_reentrant_checkpoint_on_a_frozen_input_starves_its_layer(session):
    report = check(session, MODEL, loop("h = checkpoint(body, x, use_reentrant=True)\nloss = head(h).std()"))
    assert added_lines(report.repair) == ["h = checkpoint(body, x, use_reentrant=False)"]


def test_a_block_under_no_grad_is_unwrapped(session):
    body = "with torch.no_grad():\n    h = body(x)\n    out = head(h)  # scores\nloss = F.mse_loss(out, y)"
    report = check(session, MODEL, loop(body))
    assert only_finding(report).made_at.text == "with torch.no_grad():"
    assert added_lines(report.repair) == ["h = body(x)", "out = head(h)  # scores"]


def test_grad_mode_that_an_earlier_cell_left_off_is_blamed_on_that_cell(session):
    report = check(session, MODEL, "torch.set_grad_enabled(False)", loop("loss = head(body(x)).std()"))
    is_still_off = not session["torch.is_grad_enabled()"]
    session.run("torch.set_grad_enabled(True)")
    assert is_still_off
    assert only_finding(report).made_at.text == "torch.set_grad_enabled(False)"
    assert added_lines(report.repair) == ["torch.set_grad_enabled(True)"]


def test_a_cell_that_ends_by_switching_gradients_off_only_fails_when_run_again(session):
    report = check(
        session, MODEL, loop("loss = head(body(x)).std()") + "\ntorch.set_grad_enabled(False)\nbody(x)"
    )
    assert (only_finding(report).severity, only_finding(report).only_on_rerun) == ("warning", True)


@pytest.mark.parametrize(
    "ending", ["body.requires_grad_(False); head.requires_grad_(False)", "head = nn.Linear(4, 1)"]
)
def test_what_a_cell_does_with_its_model_after_training_is_no_finding(session, ending):
    assert check(session, MODEL, loop("loss = head(body(x)).std()") + f"\n{ending}").findings == ()


def test_an_unrelated_error_in_the_second_run_hides_no_cut(session):
    cell = loop(f"{FIT}loss = fit + h.std().item()") + "\ndel spare"
    finding = only_finding(check(session, MODEL, "spare = 0", cell))
    assert (finding.kind, finding.severity, finding.only_on_rerun) == ("cut-graph", "error", False)


def test_an_unused_input_of_grad_is_a_finding(session):
    body = """
        at = x.clone().requires_grad_()
        (slope,) = torch.autograd.grad(head(body(at.detach())).sum(), at, create_graph=True)
        loss = slope.square().mean()
    """
    assert "body(at)" in added_lines(check(session, MODEL, loop(body)).repair)[0]


def test_a_frozen_model_is_blamed_on_the_line_that_froze_it(session):
    freeze = "for p in opt.param_groups[0]['params']:\n    p.requires_grad = False"
    report = check(session, MODEL, freeze, loop("loss = head(body(x)).std()"))
    assert only_finding(report).made_at.text == "p.requires_grad = False"
    assert report.repair is None


def test_a_loss_that_never_had_anything_to_learn_is_the_cells_own_error(session):
    with pytest.raises(RuntimeError, match="does not require grad"):
        check(session, "x.sum().backward()")


def test_of_two_cuts_in_one_term_neither_is_called_verified(session):
    report = check(session, MODEL, loop("loss = F.mse_loss(head(body(x)).detach(), head(body(-x)).detach())"))
    assert not report.repair.verified
    assert "one of them may be meant" in report.repair.evidence


def test_the_cut_that_starves_a_layer_is_preferred_to_a_baseline(session):
    cells = MODEL + "value = nn.Linear(4, 1)\nopt.add_param_group({'params': value.parameters()})"
    body = """
        h = body(x)
        score = head(h).sigmoid().log().mean().detach()
        guess = value(h).mean()
        loss = -score * (1 - guess.item()) + (guess - 1) ** 2
    """
    assert added_lines(check(session, cells, loop(body)).repair) == ["score = head(h).sigmoid().log().mean()"]


@pytest.mark.parametrize(
    "body",
    [
        "gap = (y - head(x.new_ones(4))).detach()\nloss = (body(x) * gap).mean() + gap.square().mean()",
        "def value(rows):\n    return head(body(rows)).detach()\nloss = F.mse_loss(value(x), value(-x))",
    ],
)
def test_dropping_a_cut_that_another_use_may_need_is_not_verified(session, body):
    report = check(session, MODEL, loop(body))
    assert only_finding(report).kind == "cut-graph"
    assert not report.repair.verified
    assert "used in other places too" in report.repair.evidence


@pytest.mark.parametrize("loss", ["(slope + out).square().mean()", "out.mean() + slope.square().mean()"])
def test_a_derivative_with_respect_to_the_input_needs_its_graph(session, loss):
    body = "out = head(body(x).tanh())\n(slope,) = torch.autograd.grad(out.sum(), x, retain_graph=True)"
    report = check(session, MODEL, "x.requires_grad_()", loop(f"{body}\nloss = {loss}"))
    assert added_lines(report.repair) == ["(slope,) = torch.autograd.grad(out.sum(), x, create_graph=True)"]


GAN = """
maker, critic = nn.Linear(3, 3), nn.Linear(3, 1)
maker_opt, critic_opt = (torch.optim.SGD(net.parameters(), lr=0.1) for net in (maker, critic))
"""
GAN_STEP = """
fake = maker(torch.randn(6, 3)).tanh().detach()
critic_opt.zero_grad()
(F.softplus(critic(fake)) + F.softplus(-critic(x))).mean().backward()
critic_opt.step()
maker_opt.zero_grad()
F.softplus(-critic(fake)).mean().backward()
"""


def test_a_detach_that_one_pass_needs_is_moved_to_that_pass(session):
    report = check(session, GAN, loop(GAN_STEP, "maker_opt.step()"))
    assert only_finding(report).tensors == ("fake", "maker")
    assert added_lines(report.repair) == [
        "fake = maker(torch.randn(6, 3)).tanh()",
        "(F.softplus(critic(fake.detach())) + F.softplus(-critic(x))).mean().backward()",
    ]


def test_an_edit_that_lets_another_pass_train_it_too_is_refused(session):
    cell = """
        def draw():
            return maker(torch.randn(6, 3)).detach()
        for step in range(3):
            maker_opt.zero_grad()
            critic_opt.zero_grad()
            (critic(draw()) - critic(x)).mean().backward()
            critic_opt.step()
            F.softplus(-critic(draw())).mean().backward()
            maker_opt.step()
    """
    report = check(session, GAN, cell)
    assert only_finding(report).made_at.text == "return maker(torch.randn(6, 3)).detach()"
    assert report.repair is None


def test_a_cut_behind_a_graph_error_is_found_and_repaired_with_it(session):
    body = "state = (state + body(x)).sin()\nloss = head(state.tanh()).std() + body.weight.data.norm()"
    report = check(session, MODEL, "state = torch.zeros(6, 4)", loop(body))
    assert [finding.kind for finding in report.findings] == ["carried-state", "cut-graph"]
    assert added_lines(report.repair) == [
        "state = state.detach()",
        "loss = head(state.tanh()).std() + body.weight.norm()",
    ]


def test_a_repair_that_leaves_a_cut_behind_is_not_verified(session):
    body = "state = (state + body(x)).sin()\nloss = head(state).std() + (state > 0).sum() / 9"
    report = check(session, MODEL, "state = torch.zeros(6, 4)", loop(body))
    assert [finding.kind for finding in report.findings] == ["carried-state", "cut-graph"]
    assert not report.repair.verified


def test_a_trial_whose_hook_starts_its_own_pass_again_comes_to_an_end(session):
    cell = """
        h = body(x)
        def again(slope):
            return torch.autograd.grad(h, h, slope, retain_graph=True)[0]
        h.register_hook(again)
        h.sum().backward()
    """
    with pytest.raises(RecursionError, match="inside one another"):
        check(session, MODEL, cell)


def test_a_comment_silences_it(session):
    report = check(session, MODEL, loop(f"{FIT}loss = fit + h.std().item()  # autograd: ignore[cut-graph]"))
    assert (report.status, report.notes) == ("clean", ())


def test_the_picture_leads_from_the_parameters_through_the_cut_to_the_term(session):
    report = check(session, MODEL, loop(f"{FIT}extra = h.std().item()\nloss = fit + extra"))
    nodes = {node.id: node for node in report.graph.nodes}
    [edge] = [edge for edge in report.graph.edges if edge.role == "fault"]
    assert (nodes[edge.source].place.text, nodes[edge.target].label) == ("extra = h.std().item()", "loss")
    assert [nodes[own.source].label for own in report.graph.edges if own.target == edge.source] == ["body"]


def test_a_dead_term_that_is_added_to_the_loss_of_each_sample(session):
    body = "h = body(x)\nloss = ((head(h) - y).square() + h.detach().std()).mean()"
    assert added_lines(check(session, MODEL, loop(body)).repair) == [
        "loss = ((head(h) - y).square() + h.std()).mean()"
    ]

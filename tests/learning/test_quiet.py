"""Correct programs that look, in one way or another, as if they did not learn."""

import pytest

from tests.learning.programs import MODEL, UPDATE, check, loop

pytestmark = pytest.mark.filterwarnings("ignore")

FIT = "h = body(x)\nfit = F.mse_loss(head(h), y)\n"
LOSS = FIT + "loss = fit"
STARVED = "`body` (2 parameters) is in the optimizer, and gets no gradient"
ROUNDING = """
class Rounding(torch.autograd.Function):
    @staticmethod
    def forward(ctx, value):
        return torch.from_numpy(value.detach().numpy().round())

    @staticmethod
    def backward(ctx, slope):
        return slope
rounded = Rounding.apply
"""
FILTERED = """
class Smooth(nn.Module):
    def forward(self, h):
        blur = nn.Linear(4, 4, bias=False)
        blur.weight = nn.Parameter(torch.full((4, 4), 0.25))
        return blur(h)
smooth = Smooth()
"""
IN_HOOKS = """
steppers = {p: torch.optim.SGD([p], lr=0.1) for p in opt.param_groups[0]["params"]}
def step_now(p):
    steppers[p].step()
    steppers[p].zero_grad()
for p in steppers:
    p.register_post_accumulate_grad_hook(step_now)
"""
PROGRAMS = {
    "a loss balanced by its own size": [
        "",
        loop(FIT + "loss = fit / fit.item() + h.std() / h.std().detach()"),
    ],
    "a constant that no parameter is behind": ["", loop(FIT + "loss = fit + math.log(x.abs().sum())")],
    "one value shown and another followed": [
        "",
        loop(FIT + "loss = fit - fit.detach() + h.sign().sum().data"),
    ],
    "straight through": ["", loop("h = body(x)\nloss = head(h + (h.round() - h).detach()).std()")],
    "a custom function": [ROUNDING, loop("loss = head(rounded(body(x))).std() + 0 * x.sum()")],
    "a term with a weight of zero": ["", loop(FIT + "weight = 0\nloss = fit + weight * h.std().detach()")],
    "the last loss as a constant": [
        "last = 0.0",
        loop(FIT + "loss = fit + last", UPDATE + "\nlast = fit.item()"),
    ],
    "its own choice as a label": ["", loop(FIT + "loss = fit + F.cross_entropy(h, h.argmax(1))")],
    "a score function": [
        "",
        loop(
            "rule = Normal(body(x), 1.0)\nact = rule.sample()\n"
            "loss = head(act).std() - rule.log_prob(act).mean()"
        ),
    ],
    "a checkpoint whose input requires grad": [
        "",
        loop("loss = checkpoint(head, body(x), use_reentrant=True).std() + x.sum()"),
    ],
    "a late starter": [
        "",
        loop("h = body(x)\nloss = F.mse_loss(head(h if step else torch.tensor(h.tolist())), y)"),
    ],
    "an attack before each step": [
        "",
        loop(
            "near = x.clone().requires_grad_()\nhead(body(near)).sum().backward()\n"
            "x = x + near.grad.sign() / 9\n" + LOSS
        ),
    ],
    "a trial pass before the loop": ["", f"{LOSS}\nloss.backward()\n{loop(LOSS)}"],
    "a gradient's norm taken for a log": [
        "",
        loop("body(x).std().backward()\nsize = nn.utils.clip_grad_norm_(body.parameters(), 1e9)\n" + LOSS),
    ],
    "passes that are only timed": ["", loop(LOSS, "body.zero_grad()\nloss.backward()") + "\nopt.step()"],
    "a shift for stability": [
        "",
        loop("h = body(x)\ntop = h.max().detach()\nloss = top + head(h - top).exp().sum().log()"),
    ],
    "a total that includes a loss which has had its pass": [
        "",
        loop(
            "opt.zero_grad()\nfirst = body(x).std()\nfirst.backward()\n" + FIT,
            "(fit + first.item()).backward()\nopt.step()",
        ),
    ],
    "an attack by a derivative": [
        "x.requires_grad_()",
        loop("(slope,) = torch.autograd.grad(body(x).sum(), x)\nloss = head(body(x * 1 + slope)).std()"),
    ],
    "a teacher that weighs the difference": [
        "",
        loop(
            "old, new = body(-x).softmax(1), body(x).log_softmax(1)\n"
            "loss = head(new).std() + (old.detach() * (old.log().detach() - new)).sum()"
        ),
    ],
    "an old policy": [
        "",
        "with torch.no_grad():\n    old = body(x)\n" + loop(FIT + "loss = fit + (old - h).mean()"),
    ],
    "gradients that accumulate": [
        "",
        loop(LOSS, "loss.backward()\nif step % 2:\n    opt.step()\n    opt.zero_grad()"),
    ],
    "a score function with a correction of its density": [
        "",
        loop(
            "rule = Normal(body(x), 1.0)\nact = rule.sample()\n"
            "loss = -((rule.log_prob(act) - act.tanh()) * y).mean()"
        ),
    ],
    "an empty batch": [
        "",
        loop("loss = head(body(x)).std() if step > 9 else torch.tensor(0.0, requires_grad=True)"),
    ],
    "a generator that steps seldom": [
        "one, two = (torch.optim.SGD(part.parameters(), lr=0.1) for part in (body, head))",
        loop(
            "two.zero_grad()\nhead(body(x).detach()).std().backward()\ntwo.step()",
            "head(body(x)).std().backward()\nif step % 8 == 7:\n    one.step()",
        ),
    ],
    "steps in hooks": [IN_HOOKS, loop(LOSS, "loss.backward()")],
    "a fixed filter made in forward": [FILTERED, loop("loss = head(smooth(body(x))).std()")],
    "data that requires grad": ["x.requires_grad_()", loop(LOSS + "\nx.grad = None")],
    "gradients copied to a shared model": [
        "local = copy.deepcopy(body)",
        loop(
            "local.zero_grad()\nlocal(x).std().backward()",
            "body.weight.grad = local.weight.grad.clone()\nopt.step()",
        ),
    ],
    "a new optimizer for each new leaf": [
        "w = torch.ones(3, 1)",
        loop("w = w.detach().requires_grad_()\nopt = torch.optim.SGD([w], lr=0.1)\nloss = (x @ w).std()"),
    ],
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_no_finding(session, name):
    set_up, cell = PROGRAMS[name]
    report = check(session, MODEL + set_up, cell)
    assert (report.status, report.findings) == ("clean", ())


@pytest.mark.parametrize(
    ("body", "note"),
    [
        (
            "with torch.no_grad():\n    h = body(x)\nloss = head(h).std()",
            f"{STARVED}: In [5], line 3 runs under `no_grad`.",
        ),
        (
            "h = body(x)\nif step < 9:\n    h = h.detach()\nloss = head(h).std()",
            f"{STARVED}: In [5], line 5 detaches it.",
        ),
        (
            "base = body(x).mean()\nloss = head(x.new_ones(4)).mean() - base.detach() + base**2",
            "A term of the loss is a constant, and trains nothing: In [5], line 4 detaches it.",
        ),
        (
            "h = body(x)\ncode = torch.eye(4)[h.detach().argmax(1)]\n"
            "loss = head(h).std() + F.mse_loss(h, code) + F.mse_loss(h.detach(), code)",
            "A term of the loss is a constant, and trains nothing: In [5], line 5 detaches it.",
        ),
        (
            "opt = torch.optim.SGD(head.parameters(), lr=0.1)\nloss = head(body(x)).std()",
            "No step uses the gradients of `body` (2 parameters).",
        ),
    ],
)
def test_what_may_be_a_freeze_is_a_note(session, body, note):
    report = check(session, MODEL.replace("\nopt", "\n#") if "SGD" in body else MODEL, loop(body))
    assert (report.status, report.notes, report.cautions) == ("clean", (note,), (note,))


def test_a_program_with_no_sign_of_trouble_runs_only_twice(session):
    session.run("import builtins, itertools\nbuiltins.count_step = itertools.count().__next__")
    try:
        check(session, MODEL, loop(f"count_step()\n{FIT}loss = fit + h.std()\nloss = 1 - loss"))
        assert session["count_step()"] == 2 * 3
    finally:
        session.run("del builtins.count_step")

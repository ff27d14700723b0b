import pytest

from tests.learning.programs import MODEL, UPDATE, check, loop, removed_lines
from tests.shells import added_lines, only_finding

pytestmark = pytest.mark.filterwarnings("ignore")

LOSS = "loss = F.mse_loss(head(body(x)), y)"
NET = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.out = nn.Linear(3, 1)
        {}

    def forward(self, x):
        return self.out({})
"""
LAYERS, WEIGHTS = "[nn.Linear(3, 3) for _ in range(2)]", "[nn.Parameter(row) for row in x]"
BUILD = "net = Net()\nopt = torch.optim.Adagrad(net.parameters(), lr=0.1)"
TRAIN = loop("loss = F.mse_loss(net(x), y)")


@pytest.mark.parametrize("is_built_in_the_cell", [False, True])
@pytest.mark.parametrize(
    ("line", "use", "mended"),
    [
        (f"self.part = {LAYERS}", "self.part[0](x)", f"nn.ModuleList({LAYERS})"),
        ("self.part = {'a': nn.Linear(3, 3)}", "self.part['a'](x)", "nn.ModuleDict({'a': nn.Linear(3, 3)})"),
        (f"self.part = {WEIGHTS}", "x * self.part[0]", f"nn.ParameterList({WEIGHTS})"),
        ("self.part = torch.ones(3, requires_grad=True)", "x * self.part", "nn.Parameter(torch.ones(3))"),
        (
            "self.part = nn.Parameter(x[0].double()).float()",
            "x + self.part",
            "nn.Parameter(x[0].double().float())",
        ),
    ],
)
def test_what_a_module_does_not_register(session, line, use, mended, is_built_in_the_cell):
    cells = [f"{BUILD}\n{TRAIN}"] if is_built_in_the_cell else [BUILD, TRAIN]
    report = check(session, NET.format(line, use), *cells)
    finding = only_finding(report)
    assert (finding.kind, finding.tensors, finding.made_at.text) == ("not-updated", ("net.part",), line)
    assert added_lines(report.repair) == [f"self.part = {mended}"]
    assert report.repair.remedies == ("register",)
    assert len(session["list(Net().parameters())"]) == 2


def test_registering_is_no_repair_if_the_optimizer_would_still_not_be_given_it(session):
    net = NET.format(f"self.part = {LAYERS}", "self.part[0](x)")
    report = check(session, net, "net = Net()\nopt = torch.optim.SGD(net.out.parameters(), lr=0.1)", TRAIN)
    assert report.repair is None


def test_a_layer_made_in_forward_moves_to_the_constructor(session):
    report = check(session, NET.format("", "nn.Linear(3, 3)(x)"), BUILD, TRAIN)
    assert added_lines(report.repair) == ["self.linear = nn.Linear(3, 3)", "return self.out(self.linear(x))"]


def test_a_layer_that_is_sized_by_its_input_gets_advice(session):
    report = check(session, NET.format("", "nn.Linear(x.shape[1], 3)(x)"), BUILD, TRAIN)
    assert only_finding(report).kind == "not-updated"
    assert report.repair is None
    assert "LazyLinear" in report.advice[-1]


@pytest.mark.parametrize("again", ["net = Net()", "net.out = nn.Linear(3, 1)"])
def test_an_optimizer_that_is_older_than_its_model_is_made_again_with_its_scheduler(session, again):
    scheduler = "plan = torch.optim.lr_scheduler.StepLR(opt, 2)"
    net = NET.format("self.first = nn.Linear(3, 3)", "self.first(x)")
    report = check(session, net, f"{BUILD}\n{scheduler}", again, TRAIN)
    assert only_finding(report).made_at.text == again
    assert added_lines(report.repair) == [BUILD.splitlines()[1], scheduler]


def test_an_optimizer_of_another_model_gets_no_edit(session):
    report = check(session, NET.format("", "x"), BUILD, "other = Net()", loop("loss = other(x).std()"))
    assert only_finding(report).tensors == ("other.out", "opt")
    assert report.repair is None


@pytest.mark.parametrize("wipe", ["opt.zero_grad()", "opt.zero_grad(set_to_none=False)"])
def test_gradients_wiped_before_the_step(session, wipe):
    report = check(session, MODEL, loop(LOSS, f"loss.backward()\n{wipe}\nopt.step()"))
    assert only_finding(report).made_at.text == wipe
    assert report.repair.verified
    assert report.repair.edits[0].after == loop(LOSS, f"{wipe}\nloss.backward()\nopt.step()")


@pytest.mark.parametrize("is_due", ["step % 2 == 0", "(step + 1) % 3 == 0"])
def test_gradients_wiped_while_they_accumulate(session, is_due):
    report = check(
        session, MODEL, loop(LOSS, f"opt.zero_grad()\nloss.backward()\nif {is_due}:\n    opt.step()")
    )
    finding = only_finding(report)
    assert (finding.made_at.text, finding.used_at.text) == ("opt.zero_grad()", "opt.step()")
    assert "while they accumulate" in finding.message


def test_gradients_wiped_before_a_scaler_steps(session):
    update = "scaler.scale(loss).backward()\nopt.zero_grad()\nscaler.step(opt)\nscaler.update()"
    report = check(session, MODEL, "scaler = torch.amp.GradScaler('cpu')", loop(LOSS, update))
    assert only_finding(report).made_at.text == "opt.zero_grad()"


def test_a_step_before_the_last_of_several_passes(session):
    both = "one, two = (torch.optim.SGD(part.parameters(), lr=0.1) for part in (body, head))"
    critic = (
        "two.zero_grad()\nhead(x.new_ones(4)).backward()\nhead(body(x).detach()).std().backward()\ntwo.step()"
    )
    cell = loop(critic, "one.zero_grad()\none.step()\nhead(body(x)).std().backward()")
    assert only_finding(check(session, MODEL, "del opt", both, cell)).tensors == ("body",)


def test_a_step_before_the_pass(session):
    report = check(session, MODEL, loop(LOSS, "opt.zero_grad()\nopt.step()\nloss.backward()"))
    assert report.repair.verified
    assert report.repair.edits[0].after == loop(LOSS, UPDATE)


def test_the_first_of_two_losses_is_wiped(session):
    first = "opt.zero_grad()\nbody(x).std().backward()\n"
    report = check(session, MODEL, loop(first + LOSS))
    assert "this pass's gradients for `body`" in only_finding(report).message
    assert report.repair.verified
    assert report.repair.edits[0].after == loop(first + LOSS, "loss.backward()\nopt.step()")


def test_a_step_that_is_moved_or_added_comes_after_the_clipping(session):
    clipping = "loss.backward()\nnn.utils.clip_grad_norm_(body.parameters(), 0.1)"
    for start in ("opt.zero_grad()\n", "opt.zero_grad()\nopt.step()\n"):
        report = check(session, MODEL, loop(LOSS, start + clipping))
        assert report.repair.verified
        assert report.repair.edits[0].after == loop(LOSS, f"opt.zero_grad()\n{clipping}\nopt.step()")


def test_a_generator_made_again_leaves_the_critics_step_alone(session):
    both = (
        "one = torch.optim.SGD(body.parameters(), lr=0.1)\ntwo = torch.optim.SGD(head.parameters(), lr=0.1)"
    )
    cell = loop(
        "two.zero_grad()\nhead(body(x).detach()).std().backward()\ntwo.step()",
        "one.zero_grad()\nhead(body(x)).std().backward()\none.step()",
    )
    report = check(session, MODEL, "del opt", both, "body = nn.Linear(3, 4)", cell)
    assert only_finding(report).made_at.text == "body = nn.Linear(3, 4)"
    assert [edit.after for edit in report.repair.edits] == [f"body = nn.Linear(3, 4)\n{both.splitlines()[0]}"]


def test_a_model_that_is_hidden_in_a_list_of_one_is_a_note(session):
    report = check(session, NET.format("self.part = [nn.Linear(3, 3)]", "self.part[0](x)"), BUILD, TRAIN)
    assert report.notes == ("No step uses the gradients of `net.part[0]` (2 parameters).",)


def test_a_step_that_is_not_called(session):
    report = check(session, MODEL, loop(LOSS, UPDATE.removesuffix("()")))
    assert (removed_lines(report.repair), added_lines(report.repair)) == (["opt.step"], ["opt.step()"])


def test_one_optimizer_stepped_in_place_of_the_other(session):
    both = "one, two = (torch.optim.SGD(part.parameters(), lr=0.1) for part in (body, head))"
    steps = "one.zero_grad()\nbody(x).std().backward()\none.step()\ntwo.zero_grad()"
    report = check(
        session, MODEL, "del opt", both, loop(steps, "head(body(x).detach()).std().backward()\none.step()")
    )
    assert only_finding(report).tensors == ("head",)


@pytest.mark.parametrize("has_failed", [False, True])
def test_an_update_by_hand_that_rebinds(session, has_failed):
    cell = loop("loss = F.mse_loss(x @ w, y)\nloss.backward()", "w = w - 0.1 * w.grad")
    session.run("import torch\nw = torch.zeros(3, 1, requires_grad=True)")
    if has_failed:
        check(session, "pass")
        assert isinstance(session.error_of(cell), TypeError)
    report = check(session, cell)
    assert only_finding(report).tensors == ("w",)
    assert added_lines(report.repair) == ["with torch.no_grad():", "w -= 0.1 * w.grad", "w.grad = None"]


def test_a_rebound_name_leaves_its_optimizer_behind(session):
    cells = "w = torch.ones(3, 1, requires_grad=True)\nopt = torch.optim.SGD([w], lr=0.1)"
    cell = loop("loss = F.mse_loss(x @ w, y)", f"{UPDATE}\nw = (w / w.norm()).detach().requires_grad_()")
    assert added_lines(check(session, cells, cell).repair) == ["with torch.no_grad():", "w /= w.norm()"]


@pytest.mark.parametrize(
    ("made", "mended"),
    [
        ("torch.ones(3, 1, requires_grad=True) * 0.1", "(torch.ones(3, 1) * 0.1).requires_grad_()"),
        (
            "nn.Parameter(torch.ones(3, 1).double()).float()",
            "nn.Parameter(torch.ones(3, 1).double().float())",
        ),
    ],
)
def test_an_optimizer_refuses_a_result(session, made, mended):
    cell = f"w = {made}\nopt = torch.optim.SGD([w], lr=0.1)\n{loop('loss = F.mse_loss(x @ w, y)')}"
    assert added_lines(check(session, cell).repair) == [f"w = {mended}"]


def test_a_comment_silences_it(session):
    net = NET.format(f"self.part = {LAYERS}  # autograd: ignore[not-updated]", "self.part[0](x)")
    assert check(session, net, BUILD, TRAIN).status == "clean"

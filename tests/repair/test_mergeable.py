"""Edits that a maintainer would merge as they stand."""

import pytest

from autograd_magic.repair.remedies import detach
from autograd_magic.views.text import render_text
from tests.shells import LINEAR_MODEL, added_lines, only_finding

UPDATE = "opt.step(); opt.zero_grad()"
CARRY = f"for _ in range(3):\n    h = (x + model(h)).tanh()\n    h.sum().backward()\n    {UPDATE}"


@pytest.fixture
def check(session):
    session.run(LINEAR_MODEL)
    return lambda *cells: session.check(*cells, options="--budget 100")


def test_comments_survive_a_move_and_a_merge(check):
    moved = f"out = model(x)  # eq. 3\nfor _ in range(3):\n    out.sum().backward()\n    {UPDATE}"
    assert added_lines(check(moved).repair) == ["out = model(x)  # eq. 3"]
    merged = "out = model(x)\nout.sum().backward()  # size\nout.mean().backward()  # level\nopt.step()"
    after = check(merged).repair.edits[0].after
    assert (after.count("# size"), after.count("# level"), after.count(".backward()")) == (1, 1, 1)


def test_the_users_own_function_cuts_the_state(check):
    setup = "def as_array(t):\n    return t.detach().numpy()\ndef loosen(t):\n    return t.detach()\nh = x"
    assert added_lines(check(setup, CARRY).repair) == ["h = loosen(h)"]


def test_a_helper_that_does_something_else_is_passed_over(check):
    assert added_lines(check("def flat(t):\n    return t.detach().abs()\nh = x", CARRY).repair) == [
        "h = h.detach()"
    ]


RECURRENT = """
class Cell(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix = nn.Linear(3, 3)
        self.wipe()
    def wipe(self):
        self.h = torch.zeros(5, 3)
    def forward(self, x):
        self.h = (x + self.mix(self.h)).tanh()
        return self.h
cell = Cell()
fit = torch.optim.SGD(cell.parameters(), lr=0.1)
"""


@pytest.mark.parametrize(("shuffle", "first"), [(True, "cell.wipe()"), (False, "cell.h = cell.h.detach()")])
def test_shuffled_batches_speak_for_the_users_own_reset(check, shuffle, first):
    loader = f"loader = torch.utils.data.DataLoader(torch.randn(15, 3), batch_size=5, shuffle={shuffle})"
    cell = (
        "cell.wipe()\nfor batch in loader:\n    cell(batch).sum().backward()\n    fit.step(); fit.zero_grad()"
    )
    repair = check(RECURRENT, loader, cell).repair
    assert added_lines(repair) == [first]
    assert {first, *added_lines(repair.alternatives[0])} == {"cell.wipe()", "cell.h = cell.h.detach()"}


def test_the_cut_stays_in_the_branch_that_ran(check):
    cell = f"""
    recurrent = True
    if recurrent:
        h = x
    for _ in range(3):
        if recurrent:
            out = h = (x + model(h)).tanh()
        else:
            out = model(x)
        out.sum().backward()
        {UPDATE}
    """
    assert "    if recurrent:\n        h = h.detach()\n" in check(cell).repair.edits[0].after


def test_a_line_that_never_ran_is_left_alone(check):
    cell = f"""
    log = []
    for i in range(5):
        loss = model(x).sum(); loss.backward(); {UPDATE}
        if i >= 0:
            log.append(loss)
        else:
            log.append(placeholder)
    """
    assert added_lines(check("placeholder = None", cell).repair) == ["log.append(loss.detach())"]


def test_no_name_that_a_finished_loop_left_behind(check):
    setup = "cells = [Cell(), Cell()]\nfor last in cells:\n    last.train()\ndel cell, fit"
    cell = "for _ in range(3):\n    cells[1](cells[0](x)).sum().backward()"
    report = check(RECURRENT, setup, cell)
    assert report.repair.verified
    assert not any("last" in text for text in (*only_finding(report).tensors, *added_lines(report.repair)))


def test_an_edit_that_a_later_one_makes_needless_is_dropped(check):
    cell = f"""
    old = torch.zeros(8, 5, 1)
    for t in range(8):
        old[t] = model(x + t)
    level = old.mean(0)
    for _ in range(3):
        (model(x) - level).square().mean().backward()
        {UPDATE}
    """
    repair = check(cell).repair
    assert repair.verified
    assert repair.edits[0].after.count("detach") + repair.edits[0].after.count("no_grad") == 1


def test_the_edit_that_stops_the_error_stands_apart(check):
    report = check(f"h, total = x, 0\n{CARRY}\n    total += h.sum()\n    total = total * 1")
    (essential,), (whole,) = report.repair.essential, report.repair.edits
    assert (essential.after.count("detach"), whole.after.count("detach")) == (1, 2)
    assert [effect.startswith("Optional") for effect in report.repair.effects] == [False, True]
    error, _, memory = render_text(report).partition("To save memory too")
    assert "+     h = h.detach()" in error
    assert "+ total += h.sum().detach()" in memory


@pytest.mark.parametrize("name", ["step", "zero_grad", "grad", "k"])
def test_no_decision_hangs_on_a_variables_name(check, name):
    cell = f"""
    for {name} in range(3):
        out = model(x)
        a = out.sum()
        a.backward()
        b = out.square().mean() * {name}
        b.backward()
        {UPDATE}
    """
    assert added_lines(check(cell).repair) == ["(a + b).backward()"]


def test_a_step_of_something_else_is_no_update(check):
    setup = "class World:\n    def step(self):\n        return 2.0\nworld = World()"
    cell = "out = model(x)\nout.sum().backward()\nreward = world.step()\n(out * reward).mean().backward()"
    assert check(setup, f"{cell}\n{UPDATE}").repair.remedies == ("merge",)


STORES = {
    "add_": ("kept = torch.zeros(())", "kept.add_(loss * 2)", "kept.add_(loss.detach() * 2)"),
    "update": ("kept = {}", "kept.update({len(kept): loss})", "kept.update({len(kept): loss.detach()})"),
    "constructor": (
        "import types; kept = []",
        "kept.append(types.SimpleNamespace(size=1, loss=loss))",
        "kept.append(types.SimpleNamespace(size=1, loss=loss.detach()))",
    ),
    "field": (
        "import types; box = types.SimpleNamespace(sum=0)",
        "box.sum += loss",
        "box.sum += loss.detach()",
    ),
}


@pytest.mark.parametrize(("setup", "store", "expected"), STORES.values(), ids=STORES)
def test_a_value_stored_by_any_means(check, setup, store, expected):
    cell = f"for _ in range(5):\n    loss = model(x).sum()\n    loss.backward()\n    {UPDATE}\n    {store}"
    assert added_lines(check(setup, cell).repair) == [expected]


def test_a_remedy_that_raises_is_skipped_and_noted(check, monkeypatch):
    def broken(*_):
        yield 1 / 0

    monkeypatch.setattr(detach, "as_new_leaf", broken)
    report = check(f"h = x\n{CARRY}")
    assert added_lines(report.repair) == ["h = h.detach()"]
    assert "Skipped a remedy for `h`: autograd-magic itself failed (ZeroDivisionError" in report.notes[0]


def test_an_optimizer_that_a_failed_run_left_halfway_does_not_hide_the_fault(session, check):
    cell = """
    out = model(x)
    def closure():
        search.zero_grad()
        loss = (out - y).square().mean()
        loss.backward()
        return loss
    search.step(closure)
    """
    session.run("search = torch.optim.LBFGS(model.parameters(), max_iter=3)")
    with pytest.raises(RuntimeError):
        session.run(cell)
    report = check(cell)
    assert (only_finding(report).tensors, report.repair.verified) == (("out",), True)
    assert "Run `search.state.clear()` once" in report.advice[-1]


def test_a_constant_is_cut_in_the_constructor_too_which_only_a_new_kernel_runs(session, check):
    setup = """
    class Agent:
        def __init__(self):
            self.log_heat = torch.zeros((), requires_grad=True)
            self.heat = self.log_heat.exp()
        def update(self):
            (model(x) * self.heat).sum().backward()
            opt.step(); opt.zero_grad()
            (model(x) / self.heat).sum().backward()
            opt.step(); opt.zero_grad()
            self.heat = self.log_heat.exp()
    agent = Agent()
    """
    repair = check(setup, "for _ in range(3):\n    agent.update()").repair
    assert repair.verified
    session.run(*(edit.after for edit in repair.edits), "for _ in range(3):\n    agent.update()")


CUTS = {
    "a trip through NumPy": (
        "out = torch.from_numpy(model(x).detach().cpu().numpy()).to(x.device)",
        "out = model(x)",
    ),
    "a sum in NumPy": (
        "out = torch.tensor(np.sum((model(x) - y).detach().numpy(), axis=0))",
        "out = torch.sum(model(x) - y, axis=0)",
    ),
}


@pytest.mark.parametrize(("line", "expected"), CUTS.values(), ids=CUTS)
def test_a_cut_goes_with_all_that_served_it(check, line, expected):
    cell = f"for _ in range(3):\n    {line}\n    out.sum().backward()\n    {UPDATE}"
    assert added_lines(check("import numpy as np", cell).repair) == [expected]


def test_a_decorator_that_cuts_the_graph_is_removed(check):
    setup = "@torch.no_grad()\ndef predict(x):\n    return model(x)"
    repair = check(setup, f"for _ in range(3):\n    predict(x).sum().backward()\n    {UPDATE}").repair
    assert (repair.verified, repair.edits[0].after) == (True, "def predict(x):\n    return model(x)")


def test_a_chain_of_writes_goes_out_of_place_as_a_whole(check):
    cell = "out = model(x).exp()\nout.mul_(2).add_(1)\nout.sum().backward()"
    assert added_lines(check(cell).repair) == ["out = out.mul(2).add(1)"]


def test_numbers_that_go_to_numpy_are_stored_as_numbers(check):
    setup = f"""
    import numpy as np
    def epoch():
        losses = []
        for _ in range(4):
            loss = model(x).sum(); loss.backward(); {UPDATE}
            losses.append(loss)
        return np.mean(losses)
    """
    assert added_lines(check(setup, "epoch()").repair) == ["losses.append(loss.item())"]


def test_gradients_that_should_add_up_are_wiped_after_the_step(check):
    cell = """
    for i in range(8):
        opt.zero_grad()
        model(x * i).sum().backward()
        if i % 2:
            opt.step()
    """
    assert check(cell).repair.edits[0].after.endswith("opt.step()\n        opt.zero_grad()")


def test_a_meter_that_other_lines_may_give_numbers_is_left_alone(check):
    setup = """
    class Meter:
        total = 0
        def note(self, value):
            self.total = self.total + value
    def timed(meter):
        meter.note(0.5)
    meter = Meter()
    """
    cell = f"for _ in range(5):\n    loss = model(x).sum(); loss.backward(); {UPDATE}\n    meter.note(loss)"
    assert added_lines(check(setup, cell).repair) == ["meter.note(loss.detach())"]


MAILBOX = """
import collections
import numpy as np
class Mailbox:
    def __init__(self):
        self.mail = collections.defaultdict(list)
        self.stamp = torch.zeros(1)
    def post(self, key, letter):
        self.mail[key].append((letter, key))
    def loosen(self):
        self.stamp = self.stamp.detach()
        for key, letters in self.mail.items():
            kept = []
            for letter in letters:
                kept.append((letter[0]{}, letter[1]))
            self.mail[key] = kept
box = Mailbox()
"""


@pytest.mark.parametrize(
    ("cut", "call", "added"),
    [
        (".detach()", "pass", "box.loosen()"),
        ("", "box.loosen()", "kept.append((letter[0].detach(), letter[1]))"),
    ],
)
def test_state_under_keys_that_no_code_can_name_is_cut_by_the_users_method(check, cut, call, added):
    cell = f"""
    for _ in range(3):
        for key in np.arange(2):
            out = model(x + sum(letter for letter, _ in box.mail[key]))
            box.post(key, out.tanh())
        out.sum().backward()
        {UPDATE}
        {call}
    """
    repair = check(MAILBOX.format(cut), cell).repair
    assert (repair.verified, added_lines(repair)) == (True, [added])


def test_a_sum_that_a_function_returns_is_repaired_where_it_is_added_up(check):
    setup = f"""
    import numpy as np
    def train():
        total = 0.0
        for _ in range(3):
            loss = model(x).sum()
            loss.backward()
            {UPDATE}
            total += loss
        return total / 3
    """
    cell = "curve = []\nfor _ in range(3):\n    total = train()\n    curve.append(total)\nnp.array(curve)"
    repair = check(setup, cell).repair
    assert (repair.verified, added_lines(repair)) == (True, ["total += loss.item()"])


def test_in_a_long_loop_only_the_call_of_the_model_goes_under_no_grad(check):
    chores = "; ".join(f"count{n} = step + {n}" for n in range(9))
    cell = f"""
    values = torch.zeros(10, 5, 3)
    for step in range(10):
        value = model(x)
        values[step] = value
        {chores}
    for _ in range(3):
        (model(x) - values.detach()[0]).sum().backward()
        {UPDATE}
    """
    repair = check(cell).repair
    assert (repair.verified, added_lines(repair)) == (True, ["with torch.no_grad():", "value = model(x)"])

"""What real loops do now and then: which of it can hide a fault if it is left out, and which cannot."""

import pytest

from tests.shells import LINEAR_MODEL, only_finding, tidy

HELPERS = """
import argparse, copy, functools, json, math, random
import numpy as np

target = copy.deepcopy(model)
plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(opt)
config = argparse.Namespace(**json.loads('{"a": 0}'.replace("a", "dropout")), depth=1)
history, best, logs = [], math.inf, {"loss": []}

def score(net, rows):
    total, hits = 0.0, 0
    for row in rows:
        out = net(row)
        total += out.square().mean().item()
        hits += out.max(0)[1].eq(0).sum()
    return total / len(rows), hits, out

def collect(net, rows):
    outs = []
    for row in rows:
        outs.append(net(row))
    return torch.stack(outs).mean().item()

def blend(new, old):
    for theirs, own in zip(new.parameters(), old.parameters()):
        own.data.copy_(0.1 * theirs + 0.9 * own)

def learn(value):
    opt.zero_grad(); value.backward(); opt.step()

class Patience:
    def __init__(self):
        self.best, self.waited, self.is_over = None, 0, False
    def __call__(self, value, net):
        if self.best is None or value < self.best:
            self.best, self.weights = value, copy.deepcopy(net.state_dict())
        else:
            self.waited += 1
            self.is_over = self.waited > 5

class Meter:
    def __init__(self):
        self.sum = 0
    def update(self, value):
        self.sum += value

class World:
    def step(self, action):
        return np.zeros(3), 1.0

class Block(nn.Module):
    def __init__(self, **options):
        super().__init__()
        self.__dict__.update(options)
        self.layers = nn.ModuleList([nn.Linear(3, 3), nn.Linear(3, 3)])
    def note(self):
        self.depth = self.__dict__.get('depth', 0) + 1
    def memory(self, h):
        if self.gated:
            return h, None
        return h, h.detach()
    def forward(self, h, gate=False):
        for index, layer in enumerate(self.layers):
            h = layer(h)
            if CONDITION:
                h = h * layer(h)
        return h

def note(text, path):
    print(text)

log, relearn = functools.partial(note, path=None), functools.partial(learn)
patience, meter, world = Patience(), Meter(), World()
"""
LATE = "str(i) == '500000'"  # no count tells when


@pytest.fixture
def check(session, clock):
    """Each step takes the whole budget, so a loop is stopped as soon as it has made three updates."""

    def check(*, amid="pass", after="pass", end="", condition="False"):
        cell = f"""
        for i in range(10**9):
            loss = model(block(x, False)).square().mean()
            if {LATE}: {amid}
            spend(10); learn(loss)
            if {LATE}:
                {after}
        """
        helpers = HELPERS.replace("CONDITION", condition) + "block = Block(**{'ga' + 'ted': 0}, mode='sum')"
        return session.check(
            LINEAR_MODEL, helpers, f"{tidy(cell)}\n{end}", options="--diagnose-only --runs 1"
        )

    return check


def lines(*own):
    return ("\n" + " " * 16).join(own)


@pytest.mark.parametrize(
    "after",
    [
        lines("state = {'model': model, 'loss': loss, 'all': history}", "log(state)"),
        lines("mean, hits, _ = score(model, x)", "history.append((mean, hits))", "plateau.step(mean)"),
        lines("with torch.no_grad():", "    history.append(collect(model, x))"),
        lines("shown = model(x)", "shown = shown.view(-1)", "print(shown.detach().numpy())"),
        lines("if loss < best:", "    best, twin = loss, copy.deepcopy(model)", "    history.append(twin)"),
        lines("model = model.cpu()", "history.append([model, opt])"),
        lines("patience(loss, model)", "if patience.is_over: break"),
        lines("blend(model, target)", "target.load_state_dict(model.state_dict())"),
        lines("for group in opt.param_groups:", "    group['lr'] *= 0.5", "    history.append(group['lr'])"),
        lines("loss = loss.item()", "meter.update(loss)", "logs['loss'].append(loss)"),
        lines("seen, reward = world.step(model(x).argmax().item())", "history.append(reward)"),
    ],
)
def test_reports_checkpoints_and_target_updates_hide_nothing(check, after):
    report = check(after=after)
    assert report.status == "clean", report.notes[-1]


@pytest.mark.parametrize(
    ("amid", "after", "quoted"),
    [
        ("pass", "history.append(score(model, x)[2])", "history.append"),
        ("pass", "print(collect(model, x))", "outs.append"),
        ("pass", "meter.update(loss)", "self.sum += value"),
        ("pass", "logs['loss'] += [loss]", "logs['loss']"),
        ("pass", lines("with torch.no_grad():", "    history.append(loss.cpu())"), "history.append"),
        ("pass", lines("last = best + loss", "best = last"), "last = best + loss"),
        ("pass", "learn(loss.detach())", "learn("),
        ("pass", "relearn(loss)", "relearn("),
        ("pass", "x = model[0](x)[:, :3]", "x = model"),
        ("pass", "target[0].weight.requires_grad = True", "requires_grad"),
        ("pass", "model[0].bias.data -= model[0].bias.grad", "bias.data"),
        ("loss = loss + target(x).sum()", "pass", "loss = loss +"),
        ("blend(target, model)", "pass", "own.data.copy_"),
        ("opt.step()", "pass", "opt.step()"),
    ],
)
def test_what_trains_piles_up_or_spoils_a_waiting_graph_is_a_doubt(check, amid, after, quoted):
    report = check(amid=amid, after=after)
    assert report.status == "partial"
    assert quoted in report.notes[-1]


@pytest.mark.parametrize(
    ("condition", "status"),
    [
        ("gate or self.gated or config.dropout > 0 or getattr(config, 'wide', False)", "clean"),
        ("self.mode.startswith('mul') or self.layers == 'wide' or hasattr(layer, 'gate')", "clean"),
        ("self.note() or config.depth > 1", "clean"),
        ("self.note() or str(self.depth) == '0'", "partial"),
        ("index == len(self.layers)", "clean"),
        ("len(h.shape) == 3 or h.size(1) != 3 or layer.bias is None", "clean"),
        ("self.memory(h)[1] is None", "clean"),
        ("self.memory(h)[1].sum() > 1e9", "partial"),
        ("h.size(0) != 5", "partial"),
        ("h.abs().max() > 1e9", "partial"),
        ("random.random() < 1e-12", "partial"),
    ],
)
def test_a_branch_of_a_model_is_a_doubt_unless_its_settings_decide(check, condition, status):
    report = check(condition=condition)
    assert report.status == status, report.notes


def test_a_branch_that_only_evaluation_takes_is_a_doubt_only_with_gradients_on(check):
    assert check(condition="gate", after="block(x, True)").status == "partial"
    assert (
        check(condition="gate", after=lines("with torch.no_grad():", "    block(x, True)")).status == "clean"
    )


@pytest.mark.parametrize(("call", "status"), [("step(loss)", "clean"), ("step(loss); step(loss)", "partial")])
def test_a_call_that_ran_in_the_other_arm_is_no_doubt(session, clock, call, status):
    cell = f"""
    def step(value):
        spend(10); opt.zero_grad(); value.backward(); opt.step()
    for i in range(10**9):
        loss = model(x).square().mean()
        if {LATE}:
            {call}
        else:
            step(loss)
    """
    assert session.check(LINEAR_MODEL, cell).status == status


@pytest.mark.parametrize(
    "end",
    [
        "model.load_state_dict(torch.load('best.pt'))",
        "for curve in logs.values():\n    print(np.stack([np.arange(10), curve]))",
    ],
)
def test_what_needs_a_whole_training_is_passed_over(check, end):
    report = check(after="torch.save(model.state_dict(), 'best.pt')", end=f"{end}\nprint('after')")
    assert (report.status, report.output) == ("clean", "after\n")
    assert any(note.startswith("Passed over") for note in report.notes)


STEP = "opt.zero_grad(); model(x).square().mean().backward(); opt.step()"


def test_an_evaluation_is_run_whole_if_stopping_it_breaks_the_epoch(session, clock):
    cell = f"""
    for epoch in range(10**9):
        spend(10); {STEP}
        rows = []
        with torch.no_grad():
            for _ in range(20):
                spend(0.05); rows.append(model(x))
        assert len(rows) == 20
    """
    assert session.check(LINEAR_MODEL, cell).status == "clean"


def test_the_time_to_set_up_is_not_taken_from_a_warm_up(session, clock):
    cell = """
    spend(60); h, seen = torch.zeros(5, 1), []
    for i in range(10**9):
        spend(0.04); seen.append(i)
        if str(len(seen))[2:]:
            h = model(x + h).tanh(); h.sum().backward(); opt.step()
    """
    assert only_finding(session.check(LINEAR_MODEL, cell, options="--diagnose-only")).tensors == ("h",)


@pytest.mark.parametrize(
    "cell", [f"while steps < 3:\n    {STEP}; steps += 1", f"for _ in range(3):\n    {STEP}\ndel x"]
)
def test_a_cell_that_trains_and_cannot_be_run_again_is_clean(session, cell):
    report = session.check(LINEAR_MODEL, "steps = 0", cell)
    assert report.status == "clean"
    assert any("Run 2 failed" in note for note in report.notes) == ("del x" in cell)


@pytest.mark.parametrize("seconds", [0.001, 10])
def test_a_reset_that_no_epoch_is_long_enough_for_does_not_excuse_a_leak(session, clock, seconds):
    cell = f"""
    def epoch():
        total = 0
        for i, row in enumerate([x] * 30):
            spend({seconds}); {STEP}
            total += model(row).sum()
            if i % 200 == 0 and i > 0:
                total = 0
    for _ in range(10**9):
        epoch()
    """
    assert only_finding(session.check(LINEAR_MODEL, cell, options="--diagnose-only")).tensors == ("total",)


def test_training_with_torch_func_alone_is_named(session):
    report = session.check("w = torch.ones(3)", "w = w - torch.func.grad(lambda w: w.square().sum())(w)")
    assert report.status == "partial"
    assert "`torch.func`" in report.summary


def test_a_write_in_the_closure_of_a_step_is_not_the_optimizers(session):
    cell = """
    net = nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.ReLU(inplace=True))
    def closure():
        loss = net(torch.ones(3)).sum()
        loss.backward()
        return loss
    torch.optim.LBFGS(net.parameters()).step(closure)
    """
    assert "ReLU" in str(only_finding(session.check(cell, options="--diagnose-only")))


def test_a_module_that_the_cell_is_the_first_to_import_is_read_too(session, clock, tmp_path):
    text = """
    def bend(h, twice=False):
        return h.tanh().tanh() if twice else h.tanh()
    def keep(h, kept):
        kept.append(h)
    """
    (tmp_path / "bending.py").write_text(tidy(text))
    cell = f"""
    import bending
    for i in range(10**9):
        spend(10); opt.zero_grad(); bending.bend(model(x)).sum().backward(); opt.step()
        if {LATE}: bending.keep(model(x), [])
    """
    doubt = session.check(LINEAR_MODEL, cell).notes[-1]
    assert "kept.append(h)" in doubt
    assert "twice" not in doubt


@pytest.mark.parametrize(
    ("filling", "status"),
    [
        ("for _ in range(config.depth): parts.append(h)", "clean"),
        ("for _ in range(1 + (str(i) == '777')): parts.append(h)", "partial"),
        ("parts.append(h); grow(parts)", "partial"),
        ("parts = history", "partial"),
    ],
)
def test_the_length_of_a_list_that_settings_fill_is_a_setting(session, clock, filling, status):
    cell = f"""
    def grow(items):
        items += items * (str(i) == '777')
    def merge(h):
        parts = []
        {filling}
        for k in range(1, len(parts)):
            h = h * parts[k]
        return h
    for i in range(10**9):
        spend(10); history.extend([x, x] * (str(i) == '777'))
        learn(merge(model(x)).sum())
    """
    assert session.check(LINEAR_MODEL, HELPERS, cell).status == status

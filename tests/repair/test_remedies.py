"""The edit that each remedy writes, and the tempting ones that must not pass."""

import os

import pytest

from tests.notebooks import AMPLE, Notebook
from tests.shells import LINEAR_MODEL, added_lines, only_finding


@pytest.fixture
def check(session):
    session.run(LINEAR_MODEL)
    return lambda *cells: session.check(*cells, options="--budget 100")


UPDATE = "opt.step(); opt.zero_grad()"
NESTINGS = {
    "(x, x)": ("(new, new * 2)", "state[0] + state[1]", "tuple(t.detach() for t in state)"),
    "[[x], [x]]": (
        "[[new], [new * 2]]",
        "state[0][0] + state[1][0]",
        "[[u.detach() for u in t] for t in state]",
    ),
    "(x, 0)": ("(new, step)", "state[0]", "(state[0].detach(), state[1])"),
    "{'a': x, 'b': x}": (
        "{'a': new, 'b': -new}",
        "state['a'] * state['b']",
        "{key: t.detach() for key, t in state.items()}",
    ),
    "Pair(x, x)": ("Pair(new, -new)", "state.a * state.b", "state._make(t.detach() for t in state)"),
    "Pair(x, 0)": ("Pair(new, step)", "state.a", "state._replace(a=state.a.detach())"),
    "Frozen(x, 0)": ("Frozen(new, step)", "state.a", "type(state)(**{**vars(state), 'a': state.a.detach()})"),
}


@pytest.mark.parametrize("start", NESTINGS)
def test_detach_fits_any_nesting(check, start):
    packed, read, detached = NESTINGS[start]
    setup = f"""
    import collections, dataclasses
    Pair = collections.namedtuple("Pair", "a b")
    Frozen = dataclasses.make_dataclass("Frozen", ["a", "b"], frozen=True)
    state = {start}
    """
    cell = f"""
    for step in range(3):
        new = x + model({read})
        state = {packed}
        new.square().sum().backward()
        {UPDATE}
    """
    assert added_lines(check(setup, cell).repair) == [f"state = {detached}"]


@pytest.mark.parametrize(("start", "read"), [("None", "x if h is None else h"), ("0", "x + h")])
def test_state_that_starts_unset_is_detached_after_the_update(check, start, read):
    cell = (
        f"h = {start}\nfor _ in range(3):\n    h = (x + model({read})).tanh()\n    "
        f"h.sum().backward()\n    {UPDATE}"
    )
    assert check(cell).repair.edits[0].after == f"{cell}\n    h = h.detach()"


def test_carrying_or_resetting_is_offered_as_a_choice(check):
    repair = check(
        "h = torch.zeros(5, 3)",
        f"for _ in range(3):\n    h = (x + model(h)).tanh()\n    h.sum().backward()\n    {UPDATE}",
    ).repair
    assert "through time is now truncated" in repair.effects[0]
    (other,) = repair.alternatives
    assert (other.remedies, added_lines(other)) == (("reallocate",), ["h = torch.zeros(5, 3)"])
    assert "start afresh" in other.when


def test_one_backward_after_the_loop_or_truncation(check):
    cell = f"""
    for epoch in range(2):
        h = x
        for t in range(6):
            h = (x + model(h)).tanh()
            h.sum().backward()
        {UPDATE}
    """
    repair = check(cell).repair
    assert added_lines(repair) == [
        "total_loss = 0",
        "total_loss = total_loss + h.sum()",
        "total_loss.backward()",
    ]
    assert "4 updates and the final state match the original run with its graph retained" in repair.evidence
    assert [added_lines(other) for other in repair.alternatives] == [["h = h.detach()"], ["h = x"]]


def test_two_losses_on_one_trunk_are_merged_not_detached(check):
    cell = (
        "out = model(x)\nfit = (out * scale).sum()\nsize = (out * "
        f"scale).abs().mean()\nfit.backward()\nsize.backward()\n{UPDATE}"
    )
    report = check("scale = torch.ones(1, requires_grad=True)", cell)
    assert (report.repair.remedies, added_lines(report.repair)) == (("merge",), ["(fit + size).backward()"])
    assert any("stops training" in line for line in report.advice)


def test_a_derived_parameter_is_recomputed_with_the_argument_it_needs(check):
    setup = """
    class Scaled(nn.Module):
        def __init__(self, power=2):
            super().__init__()
            self.raw = nn.Parameter(torch.full((3,), 0.5))
            x = self.raw.exp()  # positive
            self.scale = x ** power

        def forward(self, x):
            return x * self.scale
    """
    report = check(
        setup,
        "net = Scaled(3)",
        "fit = torch.optim.SGD(net.parameters(), lr=0.01)",
        "net(x).sum().backward()\nfit.step()",
    )
    assert added_lines(report.repair) == [
        "self.power = power",
        "x_ = self.raw.exp()  # positive",
        "self.scale = x_ ** self.power",
    ]
    assert "Tried detaching `net.scale`: nothing is left to learn." in report.advice
    assert [cell.cell for cell in report.repair.rerun] == [4, 5, 6]


def test_a_cached_property_that_should_learn_stops_being_cached(check):
    setup = """
    import functools
    class Head:
        @functools.cached_property
        def weight(self):
            return model[0].weight.exp()
    head = Head()
    """
    report = check(setup, f"for _ in range(3):\n    (x @ head.weight.T).sum().backward()\n    {UPDATE}")
    assert added_lines(report.repair) == ["@property"]


@pytest.mark.parametrize(
    ("store", "read", "expected"),
    [
        ("kept = [(x, teacher(x))]", "kept[0][1]", ["kept = [(x, teacher(x).detach())]"]),
        ("kept = [teacher(x).max(1) for _ in 'ab']", "kept[0][0][:, None]", None),
        ("kept = list(map(teacher, [x]))", "kept[0]", ["kept = [t.detach() for t in kept]"]),
    ],
)
def test_an_edit_to_an_earlier_cell_really_runs(session, check, store, read, expected):
    cell = f"for _ in range(3):\n    (model(x) - {read}).square().sum().backward()\n    {UPDATE}"
    repair = check("teacher = nn.Sequential(nn.Linear(3, 1), nn.Tanh())", store, cell).repair
    assert expected is None or added_lines(repair) == expected
    session.run(repair.edits[0].after, cell)


def test_a_users_module_is_edited_in_the_report_and_not_on_disk(check, tmp_path):
    lines = [
        "class Memory:",
        "    last = 0",
        "    def __call__(self, new):",
        "        self.last = self.last * 0.5 + new",
        "        return self.last",
        "    def train(self, step):",
        "        for _ in range(3):",
        "            step(self).sum().backward()",
    ]
    text = "\r\n".join(lines) + "\r\n"
    (tmp_path / "memory.py").write_bytes(text.encode())
    repair = check(
        "from memory import Memory\nmemory = Memory()", "memory.train(lambda keep: keep(model(x)))"
    ).repair
    (edit,) = repair.edits
    assert (edit.file, edit.before) == (str(tmp_path / "memory.py"), text)
    assert edit.after == text + "            self.last = self.last.detach()\r\n"
    assert (tmp_path / "memory.py").read_bytes() == text.encode()


@pytest.mark.parametrize(
    ("write", "expected"),
    [
        ("out -= y + 1", "out = out - (y + 1)"),
        ("out.clamp_(max=2)", "out = out.clamp(max=2)"),
        ("out[0] = 0", "out = out.clone()"),
        ("out = nn.functional.relu(out, inplace=True)", "out = nn.functional.relu(out, inplace=False)"),
    ],
)
def test_out_of_place(check, write, expected):
    assert added_lines(check(f"out = model(x).exp()\n{write}\nout.sum().backward()").repair) == [expected]


def test_a_step_that_comes_too_early_is_moved(check):
    cell = "for _ in range(3):\n    loss = model(x).sum()\n    opt.step()\n    loss.backward()"
    repair = check(cell).repair
    assert repair.remedies == ("reorder",)
    assert repair.edits[0].after.endswith("loss.backward()\n    opt.step()")


def test_a_log_of_losses_gets_item(check):
    cell = (
        "log = []\nfor _ in range(4):\n    loss = model(x).sum()\n    loss.backward()\n "
        f"   {UPDATE}\n    log.append(loss)"
    )
    assert added_lines(check(f"{cell}\nprint(log)").repair) == ["log.append(loss.item())"]
    assert added_lines(check(cell).repair) == ["log.append(loss.detach())"]
    assert added_lines(check(f"{cell}\ntorch.stack(log)").repair) == ["log.append(loss.detach())"]


def test_faults_hidden_by_the_first_are_found_and_repaired_together(check):
    cell = f"""
    h, total = x, 0
    for _ in range(4):
        gate = model(h).sigmoid()
        gate *= 2
        h = x * gate
        loss = h.sum()
        loss.backward(retain_graph=True)
        {UPDATE}
        total += loss
    """
    report = check(cell)
    assert [finding.kind for finding in report.findings] == [
        "modified-in-place",
        "carried-state",
        "graph-leak",
    ]
    assert [finding.made_at.line for finding in report.findings] == [4, 6, 10]
    assert added_lines(report.repair) == [
        "h = h.detach()",
        "gate = gate * 2",
        "loss.backward()",
        "total += loss.detach()",
    ]


def test_a_retain_that_is_needed_stays(check):
    cell = (
        "h = x\nfor _ in range(3):\n    h = (x + model(h)).tanh()\n    "
        f"h.sum().backward(retain_graph=True)\n    h.mean().backward(retain_graph=True)\n    {UPDATE}"
    )
    assert added_lines(check(cell).repair) == ["h = h.detach()", "h.mean().backward()"]


def test_where_nothing_verifies_the_change_is_described(check):
    setup = "import types; box = types.SimpleNamespace()\nexec('box.scale = model[0].weight.exp().sum()')"
    report = check(setup, f"for _ in range(3):\n    (x * box.scale).sum().backward()\n    {UPDATE}")
    assert only_finding(report).tensors == ("box.scale",)
    assert report.repair is None
    assert report.advice[0] == "No edit could be verified."
    assert "Compute `box.scale` again" in report.advice[1]


def test_sound_code_that_trips_over_a_leftover_needs_no_edit(session, check):
    faulty = f"for _ in range(3):\n    h = (x + model(h)).tanh()\n    h.sum().backward()\n    {UPDATE}"
    session.run("h = x")
    session.error_of(faulty)
    report = check(f"{faulty}\n    h = h.detach()")
    assert report.repair is None
    assert "The cell itself is sound" in report.advice[0]


def test_a_program_that_does_not_repeat_is_not_verified(check):
    # No dry run can rewind a pipe. Unlike `os.urandom`, it never makes two runs agree by chance.
    reader, writer = os.pipe()
    os.write(writer, bytes(range(1, 256)) * 8)
    cell = (
        "import os\nh = x\nfor _ in range(3):\n    h = (h + model(x)).tanh()\n"
        f"    (h.sum() * (1 + os.read({reader}, 1)[0] / 16)).backward()\n    {UPDATE}"
    )
    repair = check(cell).repair
    os.close(reader)
    os.close(writer)
    assert not repair.verified
    assert "h = h.detach()" in repair.edits[0].after
    assert "could not be compared" in repair.evidence


GENERATOR = (
    "make = nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 3))\nfit = "
    "torch.optim.SGD(make.parameters(), lr=0.1)"
)


def test_a_shared_graph_behind_a_retain_is_detached_not_recomputed(check):
    cell = """
    fake = make(torch.randn(5, 3))
    fit.zero_grad(); model(fake).sum().backward(retain_graph=True); fit.step()
    opt.zero_grad(); model(fake).mean().backward(); opt.step()
    """
    after = check(GENERATOR, cell).repair.edits[0].after
    assert "model(fake).sum().backward();" in after
    assert "model(fake.detach()).mean()" in after


def test_a_value_that_serves_an_inner_loop_is_detached_only_there(check):
    cell = """
    fake = make(torch.randn(5, 3))
    for _ in range(3):
        opt.zero_grad(); model(fake).mean().backward(); opt.step()
    fit.zero_grad(); model(fake).sum().backward(); fit.step()
    """
    assert added_lines(check(GENERATOR, cell).repair) == [
        "opt.zero_grad(); model(fake.detach()).mean().backward(); opt.step()"
    ]


def test_features_in_a_library_dataset_are_detached_where_they_are_made(check):
    setup = "features = make(x)\ndata = torch.utils.data.TensorDataset(features, y)"
    report = check(GENERATOR, setup, f"for row, _ in data:\n    model(row).backward()\n    {UPDATE}")
    assert only_finding(report).tensors == ("features",)
    assert added_lines(report.repair) == ["features = make(x).detach()"]


def test_a_derived_value_passed_as_an_argument(check):
    setup = (
        "scale = model[0].weight.exp().sum()\ndef train(scale):\n    for _ in range(3):\n        "
        f"(model(x) * scale).sum().backward()\n        {UPDATE}"
    )
    report = check(setup, "train(scale)")
    assert (only_finding(report).kind, report.repair.remedies) == ("computed-once", ("recompute",))


def test_an_input_that_is_optimised_by_hand_becomes_a_new_leaf(check):
    cell = (
        "z = x.clone().requires_grad_()\nfor _ in range(5):\n    (g,) = "
        "torch.autograd.grad(model(z).sum(), z)\n    z = z + g.sign()"
    )
    assert added_lines(check(cell).repair) == ["z = (z + g.sign()).detach().requires_grad_()"]


def test_a_bounded_memory_is_never_emptied_for_each_update(check):
    setup = "import collections\nSeen = collections.namedtuple('Seen', 'out label')"
    cell = f"""
    memory = collections.deque(maxlen=3)
    for _ in range(5):
        now = Seen(model(x).tanh(), x)
        bank = Seen(*map(torch.cat, zip(now, *memory)))
        (now.out @ bank.out.T).mean().backward()
        {UPDATE}
        memory.append(now._replace(out=now.out))
    """
    report = check(setup, cell)
    assert report.findings[0].kind == "carried-state"
    assert "reallocate" not in (report.repair.remedies if report.repair else ())


def test_a_constant_is_not_recomputed_because_its_holder_has_other_graphs(session):
    made = "state.losses = [functools.partial(torch.dist, other=own) for own in frozen(state.image).tanh()]"
    cell = "for _ in range(3):\n    state.losses[0](frozen(guess)[0]).backward()\n    opt.step()"
    report = session.check(
        "import functools, types\nimport torch",
        "frozen, guess = torch.nn.Linear(3, 3), torch.ones(2, 3, requires_grad=True)",
        f"state = types.SimpleNamespace(image=torch.rand(2, 3))\n{made}",
        "opt = torch.optim.SGD([guess], lr=0.1)",
        cell,
    )
    assert added_lines(report.repair) == ["with torch.no_grad():", made]


def test_terms_that_a_module_collects_in_the_notebooks_list_are_reset_and_never_summed_again():
    module = """
import torch

class Trainer:
    def __init__(self, notes):
        self.notes, self.weight = notes, torch.ones(3, requires_grad=True)
        self.opt = torch.optim.SGD([self.weight], lr=0.1)

    def step(self, batch):
        for row in batch:
            self.notes.append((self.weight * row).tanh().sum())
            loss = torch.stack(self.notes).mean()
            loss.backward()
        self.opt.step()
        self.opt.zero_grad()
        self.notes.clear()
"""
    cells = ["import torch\nfrom parts import Trainer\nterms = []\ntrainer = Trainer(terms)"]
    cells.append("for batch in torch.rand(4, 2, 3):\n    trainer.step(batch)")
    with Notebook(cells, {"parts.py": module}).opened() as session:
        repair = session.check("%load_ext autograd_magic", *cells, options=AMPLE).repair
    assert (repair.verified, repair.remedies) == (True, ("reallocate",))
    assert not any("merge" in other.remedies for other in repair.alternatives)

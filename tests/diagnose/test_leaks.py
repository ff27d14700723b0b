"""Leaks are judged by what stays: each way to pile graphs up, and the nearest way to be rid of them."""

import gc
import re
import textwrap

import pytest
import torch
from torch.multiprocessing.reductions import StorageWeakRef

from tests.shells import LINEAR_MODEL, added_lines, only_finding

SETUP = """
import collections, dataclasses, heapq, random
import numpy as np
actor = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
def train():
    loss = model(x).square().mean()
    opt.zero_grad(); loss.backward(); opt.step()
    return loss
"""
REPLAY = """
Transition = collections.namedtuple("Transition", "state action")
@dataclasses.dataclass
class Record:
    state: object
    action: object
class Replay:
    def __init__(self, kind, size):
        self.kind, self.memory = kind, collections.deque(maxlen=size)
    def push(self, *parts):
        self.memory.append(self.kind(*parts))
"""
CONTAINERS = """
class Log(dict):
    def __init__(self):
        self.rows = []
    def note(self, value):
        self.rows.append(value)
class Sums(dict):
    def note(self, value):
        self["loss"] = self.get("loss", 0) + value
class History(list):
    def note(self, value):
        self.append(value)
"""


@pytest.fixture
def check(session):
    session.run(LINEAR_MODEL, SETUP)
    return lambda *cells, options="": session.check(*cells, options=f"--no-shorten --budget 200 {options}")


@pytest.fixture
def diagnose(check):
    return lambda *cells: check(*cells, options="--diagnose-only")


def loop(*lines, times=12):
    return f"for step in range({times}):\n    " + "\n    ".join(lines)


def essence(report):
    finding = only_finding(report)
    assert finding.kind == "graph-leak"
    return finding.tensors, finding.made_at.text


STORES = [
    ("kept = collections.deque(maxlen=1000)", "kept.append((x, actor(x), 0.5))", "pass"),
    ("kept, size = [], 1000", "kept.append([x, actor(x)])", "if len(kept) > size: kept.pop(0)"),
    ("kept = [None] * 1000", "kept[step % 1000] = actor(x)", "pass"),
    ("kept = torch.zeros(4, 5, 1)", "kept[step % 4] = actor(x)", "pass"),
    ("kept = collections.deque([actor(x) for _ in range(9)], 9)", "kept.append(actor(x))", "pass"),
]


@pytest.mark.parametrize(("start", "store", "trim"), STORES)
def test_whole_graphs_in_a_bounded_store_are_a_leak(check, start, store, trim):
    report = check(start, loop(store, trim, "train()"))
    assert essence(report) == (("kept",), store)
    assert report.repair.verified


@pytest.mark.parametrize(("start", "store", "trim"), STORES[:4])
def test_a_store_of_detached_tensors_is_clean(diagnose, start, store, trim):
    store = store.replace("actor(x)", "actor(x).detach()")
    assert diagnose(start, loop(store, trim, "train()")).status == "clean"


@pytest.mark.parametrize("kind", ["Transition", "Record"])
def test_transitions_inside_an_object(check, kind):
    report = check(REPLAY, f"replay = Replay({kind}, 1000)", loop("replay.push(x, actor(x))", "train()"))
    assert essence(report) == (("replay.memory[*].action",), "self.memory.append(self.kind(*parts))")
    assert report.repair.verified


@pytest.mark.parametrize(
    ("start", "trim"),
    [
        ("kept = collections.deque(maxlen=4)", "pass"),
        ("kept, size = [], 4", "if len(kept) > size: kept.pop(0)"),
    ],
)
def test_a_short_window_of_whole_graphs_is_no_leak(diagnose, start, trim):
    assert diagnose(start, loop("kept.append(actor(x))", trim, "train()")).status == "clean"


@pytest.mark.parametrize(
    "cell",
    [
        "for epoch in range(3):\n    kept = []\n    for _ in range(6): kept.append(train())",
        "for epoch in range(1):\n    kept = []\n    for _ in range(6): kept.append(train())",
        "def epoch():\n    kept = []\n    for _ in range(6): kept.append(train())\nepoch(); epoch()",
        "kept = []\n" + loop("kept.append(train())", "if step % 5 == 4: del kept[:]"),
        "kept = []\n" + loop("kept.append(train())", "if len(kept) == 100: kept.clear()"),
    ],
)
def test_a_short_list_that_is_emptied_each_round_is_no_leak(diagnose, cell):
    assert diagnose(cell).status == "clean"


@pytest.mark.parametrize("batches", [20, 10**6])
def test_a_list_of_every_loss_of_an_epoch_is_a_leak_as_their_sum_is(session, batches):
    cell = (
        f"for epoch in range(3):\n    kept = []\n    for _ in range({batches}):\n        kept.append(train())"
    )
    report = session.check(LINEAR_MODEL, SETUP, cell, options="--diagnose-only --budget 2")
    assert essence(report) == (("kept",), "kept.append(train())")


@pytest.mark.parametrize(
    "cell",
    [
        "kept = {}\nfor e in range(4):\n    kept[e] = []\n    for _ in range(3): kept[e].append(train())",
        "kept = []\n" + loop("own = []", "for _ in range(3): own.append(train())", "kept.append(own)"),
    ],
)
def test_a_list_for_each_round_is_a_leak_if_they_all_stay(diagnose, cell):
    assert essence(diagnose(cell))[0] == ("kept",)


@pytest.mark.parametrize(
    ("use", "leaks"),
    [
        ("opt.zero_grad(); (model(x) - torch.stack(kept).detach()).sum().backward(); opt.step()", []),
        ("train(); print(torch.stack(kept).mean().item())", [("kept",)]),
    ],
)
def test_a_rollout_is_no_leak_where_validation_is(diagnose, use, leaks):
    report = diagnose(loop("kept = []", "for _ in range(6): kept.append(actor(x))", use, times=3))
    assert [finding.tensors for finding in report.findings] == leaks


@pytest.mark.parametrize(
    ("later", "leaks"),
    [
        ("if len(kept) == 500: torch.stack(kept).sum().backward()", []),
        ("if len(kept) == 500: descend(total(kept))", []),
        ("if len(kept) == 500: descend(model(x).sum())", [("kept",)]),
        ("if len(kept) == 500: descend(model(x).sum() * kept[0].item())", [("kept",)]),
    ],
)
def test_graphs_are_no_leak_if_a_pass_that_has_not_come_round_may_get_them(diagnose, later, leaks):
    helpers = "def total(terms): return sum(terms)\ndef descend(goal): goal.backward()\nkept = []"
    report = diagnose(helpers, loop("kept.append(actor(x).sum())", "train()", later))
    assert [finding.tensors for finding in report.findings] == leaks


@pytest.mark.parametrize(
    "cell",
    [
        "frame = torch.eye(3)\n" + loop("frame = frame @ joint", "train()") + "\nframe.sum().backward()",
        "train()\nframe = torch.eye(3)\n" + loop("frame = frame @ joint"),
        "train()\nframes = [x]\n" + loop("frames.append(frames[-1] + actor(frames[-1]))"),
    ],
)
def test_a_chain_that_is_a_forward_pass_is_no_leak(diagnose, cell):
    assert diagnose("joint = torch.eye(3, requires_grad=True)", cell).status == "clean"


SEQUENCES = [
    ("steps = []", "steps.append(out)"),
    ("steps = []", "steps.append(out[0, 0])"),
    ("steps = torch.zeros(12, 5, 3)", "steps[step] = out"),
    ("steps = x", "steps = torch.cat([steps, out])"),
]
DECODER = "cell, head = nn.LSTMCell(3, 4), nn.Linear(4, 3)"


@pytest.mark.parametrize(("start", "store"), SEQUENCES)
@pytest.mark.parametrize(
    ("step", "leaks"),
    [
        ("state = cell(out, state); out = head(state[0])", False),
        ("state = cell(x, state); out = head(state[0])", False),
        ("out = head(cell(out)[0])", False),
        ("out = head(cell(x)[0])", True),
        ("out = head(cell(x, shared)[0])", True),
    ],
)
def test_the_steps_of_one_prediction_are_no_leak_where_separate_ones_are(diagnose, start, store, step, leaks):
    before = f"train()\nout, state, shared = x, None, cell(x)\n{start}\n"
    report = diagnose(DECODER, before + loop(step, store))
    assert [finding.tensors for finding in report.findings] == [("steps",)] * leaks


def test_the_steps_of_many_predictions_are_a_leak(diagnose):
    steps = loop(
        "state = None", "for _ in range(9):", "    state = cell(x, state)", "    kept.append(state[0])"
    )
    assert essence(diagnose(DECODER, f"train()\nkept = []\n{steps}"))[0] == ("kept",)


def test_a_score_that_is_summed_along_a_recurrence_is_a_leak(diagnose):
    steps = loop("state = cell(x, state)", "total = total + head(state[0]).square().mean()")
    assert essence(diagnose(DECODER, f"train()\nstate, total = None, 0\n{steps}"))[0] == ("total",)


@pytest.mark.parametrize(("items", "leaks"), [("range(10)", 0), ("range(100)", 1), ("range(len(x) * 2)", 1)])
def test_a_few_samples_that_a_function_joins_are_one_batch(diagnose, items, leaks):
    grid = f"""
    def grid():
        row = y
        for _ in {items}:
            row = torch.cat([row, actor(x)])
        return row.data
    """
    assert len(diagnose(grid, "train()\npicture = grid()").findings) == leaks


def test_a_log_that_a_function_returns_is_blamed_where_it_is_filled(diagnose):
    fit = "def fit():\n    logs = {'test': []}\n" + textwrap.indent(
        loop("train()", "score = actor(x).mean()", "logs['test'].append(score)") + "\nreturn logs", "    "
    )
    assert essence(diagnose(fit, "logs = fit()"))[1] == "logs['test'].append(score)"


def test_no_grad_does_not_go_around_an_update_that_has_not_come_round(session, check):
    cell = "train()\nkept = []\n" + loop("kept.append(actor(x))", "if step == due: train()")
    report = check("due = 500", cell)
    assert report.repair.verified
    session.run("due = 5")
    assert session.error_of(report.repair.edits[0].after) is None


@pytest.mark.parametrize(("start", "leaks"), [("state = x", []), ("pass", [("state",)])])
def test_the_state_of_a_rollout_is_no_leak_if_each_episode_starts_it_afresh(diagnose, start, leaks):
    rollout = (
        "for _ in range(5):\n        last = state\n        state = x + actor(last)\n        log.append(1)"
    )
    cell = loop(start, rollout, "for _ in range(4): train()", times=3)
    assert [finding.tensors for finding in diagnose("state, log = x, []", cell).findings] == leaks


def test_a_copy_that_is_averaged_in_place_is_blamed_on_the_write(diagnose):
    pairs = "for new, old in zip(model.parameters(), actor.parameters()): old.mul_(0.9).add_(new)"
    report = diagnose("actor.requires_grad_(False)\n" + loop("train()", pairs))
    assert essence(report)[1] == pairs


def test_a_chain_is_blamed_on_the_line_that_extends_it(diagnose):
    learn = "def learn(steps):\n    first = steps.pop()\n    train()"
    cell = "state = x\n" + loop("older = [state]", "state = x + actor(state)", "learn(older)")
    assert essence(diagnose(learn, cell)) == (("state",), "state = x + actor(state)")


def test_state_chained_through_a_validation_function(check):
    validate = """
    def validate():
        state, score = x, 0
        for _ in range(6):
            state = x + model(state)
            score += state.mean().item()
    """
    report = check(validate, loop("train()", "validate()", times=3))
    assert essence(report) == (("state",), "state = x + model(state)")
    assert added_lines(report.repair)[0] == "with torch.no_grad():"


@pytest.mark.parametrize(
    ("line", "leaks"),
    [
        ("kept = [train() for _ in range(10)]", [("kept",)]),
        ("kept = {n: model(x + n) for n in range(10)}", [("kept",)]),
        ("kept = [model(x) for _ in range(3)]", []),
        ("kept = [net(x) for net in [model, actor] * 5]", []),
        ("out = model(x); kept = [out.add(n).exp() for n in range(10)]", []),
        ("kept = [model(x) for _ in range(10)]; sum(kept).sum().backward()", []),
    ],
)
def test_a_comprehension_is_judged_by_what_it_leaves(diagnose, line, leaks):
    assert [finding.tensors for finding in diagnose(f"train()\n{line}").findings] == leaks


@pytest.mark.parametrize(
    ("start", "cell", "leaks"),
    [
        ("kept = 0", "kept += train()", [("kept",)]),
        ("kept = []", "kept.append(train())", [("kept",)]),
        ("kept = 0", "kept = train() + 1", []),
        ("kept = []", loop("last = train()") + "\nkept.append(last)", []),
    ],
)
def test_growth_from_one_run_to_the_next(diagnose, start, cell, leaks):
    assert [finding.tensors for finding in diagnose(start, cell).findings] == leaks


@pytest.mark.parametrize("has_run", [False, True])
@pytest.mark.parametrize(
    ("kind", "name", "store"),
    [
        ("Log", "kept.rows", "self.rows.append(value)"),
        ("Sums", "kept['loss']", 'self["loss"] = self.get("loss", 0) + value'),
        ("History", "kept", "self.append(value)"),
    ],
)
def test_a_subclass_of_a_container(check, kind, name, store, has_run):
    cell = loop("kept.note(train())", times=4)
    report = check(CONTAINERS, f"kept = {kind}()", *[cell] * has_run, cell)
    assert essence(report) == ((name,), store)
    assert report.repair.verified


@pytest.mark.parametrize(
    ("start", "store", "use"),
    [
        ("kept = []", "kept.append(train())", "\nnp.mean(kept)"),
        ("kept = []", "kept.append(train())", "; np.mean(kept[-5:])"),
        ("kept = []", "kept.append(actor(x))", "; train()\nkept = np.asarray(kept)"),
        ("kept = 0", "kept += train()", "\n(kept / 12).numpy()"),
        ("kept = []", "kept.append(actor(x))", "; train()\nall_ = torch.cat(kept)\nall_.numpy()"),
        ("kept = []", "kept.append(actor(x))", "\nnp.stack(random.sample(kept, 4))\ntrain()"),
    ],
)
def test_numpys_refusal_is_traced_to_the_line_that_stored_the_graph(session, check, start, store, use):
    report = check(f"{start}\n{loop(store)}{use}")
    finding = only_finding(report)
    assert (finding.kind, finding.severity, finding.tensors) == ("graph-leak", "error", ("kept",))
    assert finding.made_at.text.startswith(store)
    assert re.search(r"np\.|numpy", finding.used_at.text)
    assert not any("other than its graphs" in note for note in report.notes)
    assert report.repair.verified
    assert session.error_of(report.repair.edits[0].after) is None
    assert "numpy" not in vars(torch.Tensor)


def test_a_field_of_each_row_is_repaired_where_it_is_stored(check):
    rows = loop("rows[step]['loss'] = train()")
    report = check(
        f"rows = collections.defaultdict(dict)\n{rows}\nnp.mean([r['loss'] for r in rows.values()])"
    )
    assert essence(report) == (("rows[*]['loss']",), "rows[step]['loss'] = train()")
    assert added_lines(report.repair)[0].startswith("rows[step]['loss'] = train().")


def test_each_list_that_numpy_would_refuse_is_repaired(session, check):
    cell = loop("a.append(train())", "b.append(actor(x).sum())")
    report = check(f"a, b = [], []\n{cell}\nnp.mean(a)\nnp.mean(b)")
    assert only_finding(report).tensors == ("a", "b")
    assert report.repair.verified
    assert session.error_of(report.repair.edits[0].after) is None


def test_a_cell_that_only_plots_is_pointed_to_the_one_that_stored_the_graphs(check):
    report = check("kept = []\n" + loop("kept.append(train())"), "np.mean(kept)")
    assert essence(report) == (("kept",), "kept.append(train())")
    assert report.repair is None
    assert "check the cell that trains" in report.advice[-1]


@pytest.mark.parametrize(
    "use",
    [
        "print(kept[-1], model(x).numpy())",
        "out = model(x)\nout = out * 2\nout.numpy()",
        "terms = []\nfor _ in range(3): terms.append(model(x).sum())\nsum(terms).backward()\nnp.mean(terms)",
    ],
)
def test_a_refusal_that_no_leak_caused_is_a_finding_of_its_own(diagnose, use):
    refusal, leak = diagnose("kept = []\n" + loop("kept.append(train())") + f"\n{use}").findings
    assert (refusal.kind, refusal.made_at.text) == ("not-detached", use.splitlines()[-1])
    assert (leak.kind, leak.severity, leak.tensors) == ("graph-leak", "warning", ("kept",))


def test_a_sum_inside_a_forward_pass_is_not_blamed_for_a_refusal(diagnose):
    score = "def score():\n    total = 0\n    for row in x: total = total + model(row)\n    return total"
    report = diagnose(score, "score().backward()\nshown = score()\nshown.numpy()")
    assert only_finding(report).tensors == ("shown",)


def test_a_sum_is_a_leak_though_a_line_that_was_left_out_would_start_it_afresh(session):
    cell = "total = 0\n" + loop("total += train()", "if log.is_due(): total = 0", times=10**6)
    log = "import threading\nlog = threading.Event()\nlog.is_due = log.is_set"
    report = session.check(LINEAR_MODEL, SETUP, log, cell, options="--diagnose-only --budget 2")
    assert essence(report) == (("total",), "total += train()")


@pytest.mark.parametrize(("mode", "leaks"), [("model.eval()", [("total",)]), ("model.train()", [])])
def test_a_cell_with_no_pass_leaks_only_if_it_evaluates(diagnose, mode, leaks):
    report = diagnose("train()", f"{mode}\ntotal = 0\n" + loop("total += model(x).sum()"))
    assert [finding.tensors for finding in report.findings] == leaks


def kept_alive_by(session, cell):
    """The bytes of the tensors that were saved for backward during the cell, and outlive it."""
    saved = {}

    def note(tensor):
        storage = tensor.untyped_storage()
        saved[StorageWeakRef(storage)] = storage.nbytes()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        session.run(cell)
    gc.collect()
    return sum(size for storage, size in saved.items() if not storage.expired())


@pytest.mark.parametrize(
    ("start", "store"),
    [
        ("kept = []", "kept.append(wide(torch.randn(256, 300)).sum())"),
        ("kept = []", "kept.append((wide(data[:256]).sum(), wide(data[256:]).sum()))"),
        ("kept = 0", "kept = kept + wide(torch.randn(512, 300)[:256]).sum()"),
    ],
)
def test_the_stated_cost_is_what_each_iteration_keeps_alive(session, diagnose, start, store):
    wide = "wide, data = nn.Sequential(nn.Linear(300, 200), nn.Tanh()), torch.randn(512, 300)"
    report = diagnose(wide, start, loop(store, "train()"))
    stated = re.search(r"([\d,]+) bytes", only_finding(report).explanation[-1])[1]
    few, more = (kept_alive_by(session, f"{start}\n" + loop(store, times=times)) for times in (2, 12))
    assert int(stated.replace(",", "")) == pytest.approx((more - few) / 10, rel=0.06)


def test_spent_graphs_cost_their_nodes_and_not_their_activations(diagnose):
    report = diagnose("x, kept = torch.randn(10**5, 3), []", loop("kept.append(train())"))
    stated = re.search(r"([\d,]+) bytes", only_finding(report).explanation[-1])[1]
    assert 0 < int(stated.replace(",", "")) < 10**4

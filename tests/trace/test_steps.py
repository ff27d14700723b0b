"""However slow the steps and however the loops are built, a check takes only a few of them."""

import pytest

from tests.shells import LINEAR_MODEL, only_finding

STEP = "spend(10); opt.zero_grad(); loss.backward(); opt.step()"
LOSS = "loss = model(x).square().mean()"


@pytest.fixture
def session(session, clock):
    session.run(LINEAR_MODEL, "import itertools, threading", f"def step(_=None):\n    {LOSS}; {STEP}")
    return session


def nested(depth, *lines):
    headers = [f"{'    ' * level}for _{level} in range(100):" for level in range(depth)]
    return "\n".join([*headers, *("    " * depth + line for line in lines)])


@pytest.mark.parametrize("depth", [1, 2, 3, 5])
def test_a_clean_answer_takes_at_most_15_steps(session, clock, depth):
    assert session.check(nested(depth, LOSS, STEP)).status == "clean"
    assert len(clock.spent) <= 15


@pytest.mark.parametrize(
    ("start", "line", "depth"),
    [
        *(("h = torch.zeros(5, 1)", "h = model(x + h).tanh(); loss = h.sum()", n) for n in (1, 2, 3, 4)),
        *(("prior = model(x).tanh().mean()", f"{LOSS} + prior", n) for n in (1, 2, 3)),
        *(("log = []", f"{LOSS}; log.append(loss)", n) for n in (1, 2, 3)),
    ],
)
def test_a_verified_repair_takes_at_most_30_steps(session, clock, depth, start, line):
    assert session.check(f"{start}\n{nested(depth, line, STEP)}").repair.verified
    assert len(clock.spent) <= 30


@pytest.mark.parametrize(
    ("after_epoch", "kind"),
    [("h = model(x).tanh()", "computed-once"), ("log.append(model(x).square().mean())", "graph-leak")],
)
def test_a_fault_between_epochs_is_still_seen(session, after_epoch, kind):
    loops = nested(2, "loss = (model(x) * h).mean()", STEP)
    report = session.check(f"h, log = 1, []\n{loops}\n    {after_epoch}", options="--diagnose-only")
    assert only_finding(report).kind == kind


@pytest.mark.parametrize(
    "cell",
    [
        "for fold in range(5):\n    any(map(step, itertools.count()))",
        "for fold in range(5):\n    any(map(opt.step, itertools.repeat(step)))",
        "worker = threading.Thread(target=lambda: any(map(step, itertools.count())))\n"
        "worker.start(); worker.join()",
        "from concurrent.futures import ThreadPoolExecutor\n"
        "def train():\n    while True: step()\n"
        "with ThreadPoolExecutor(1) as pool:\n    pool.submit(train).result()",
    ],
)
def test_training_that_no_probe_reaches_is_stopped(session, clock, cell):
    report = session.check(cell + "\nprint('after')")
    assert (report.status, report.output) == ("clean", "after\n")
    assert len(clock.spent) <= 15


def test_the_users_loop_goes_on_after_a_librarys_was_stopped(session):
    cell = f"""
    h = 1
    def objective(_):
        loss = (model(x) * h).mean(); {STEP}
    for fold in range(5):
        if fold: h = model(x).tanh()
        any(map(objective, itertools.count()))
    """
    assert only_finding(session.check(cell, options="--diagnose-only")).tensors == ("h",)


def test_a_solver_that_makes_new_leaves_each_time_is_stopped(session, clock):
    cell = """
    def objective(value):
        spend(10); torch.tensor(float(value), requires_grad=True).square().backward()
    for seed in range(3):
        any(map(objective, itertools.count()))
    """
    report = session.check(cell)
    assert (report.status, report.notes[0].split()[0]) == ("clean", "Stopped")
    assert len(clock.spent) <= 15


def test_a_leaf_that_is_replaced_counts_as_updated(session):
    cell = """
    w = torch.ones(3, requires_grad=True)
    while True:
        spend(10); w.square().sum().backward()
        w = (w - 0.1 * w.grad).detach().requires_grad_()
    """
    assert session.check(cell).status == "clean"


@pytest.mark.parametrize(
    "line",
    [
        "torch.autograd.functional.jacobian(model, x); step()",
        "solver.step(closure)",
    ],
)
def test_the_passes_of_one_step_are_not_taken_for_a_loop(session, line):
    session.run("solver = torch.optim.LBFGS(model.parameters(), 0.01, max_iter=8)")
    session.run(f"def closure():\n    spend(10); solver.zero_grad(); {LOSS}; loss.backward(); return loss")
    report = session.check(f"for i in range(100):\n    spend(10); {line}")
    assert report.status == "clean"
    assert [note.split()[0] for note in report.notes] == ["Shortened"]


@pytest.mark.parametrize(
    "loop",
    [
        "replay = []\nwhile len(replay) < 10**9:\n    replay.append(x); spend(0.1)",
        "w = torch.ones(3)\nfor i in range(10**9):\n    w = w - torch.func.grad(torch.sum)(w); spend(0.1)",
    ],
)
def test_a_loop_with_no_backward_pass_ends(session, clock, loop):
    report = session.check(f"{loop}\nstep()")
    assert report.status == "clean"
    assert len(clock.spent) < 60


def test_such_a_loop_is_left_whole_if_its_end_is_in_sight(session):
    report = session.check("rows = []\nfor i in range(80):\n    rows.append(x); spend(0.1)\nstep(); rows[79]")
    assert (report.status, report.notes) == ("clean", ())

"""What a shortened run leaves out is a doubt if it could hide a fault, and never a finding."""

import signal

import pytest

import autograd_magic
from tests.shells import LINEAR_MODEL, only_finding

STEP = "spend(10); opt.zero_grad(); model(x).square().mean().backward(); opt.step()"
LATE = "str(i) == '500000'"  # no count tells when
AGENT = """
class Agent:
    def __init__(self):
        self.actor, self.terms = nn.Linear(3, 1), []
    def act(self):
        self.terms.append(self.actor(x).tanh().mean())
    def observe(self):
        {call}
    def update(self):
        torch.stack(self.terms).sum().backward()
        self.terms = []
agent = Agent()
due = {{10**8: agent.update}}
"""


@pytest.fixture
def check(session, clock):
    """Each step takes the whole budget, so a loop is stopped as soon as it has made three updates."""
    session.run(LINEAR_MODEL, "import argparse, contextlib, itertools\nimport numpy as np\nkept = []")
    return lambda *cells: session.check(*cells, options="--diagnose-only")


def endless(*lines):
    return "\n    ".join(["for i in range(10**9):", STEP, *lines])


def doubt(report):
    assert (report.status, report.findings) == ("partial", ())
    return report.notes[-1]


@pytest.mark.parametrize(
    "call",
    [
        "if len(self.terms) == 10**8: self.update()",
        "len(self.terms) == 10**8 and self.update()",
        "due.get(len(self.terms), int)()",
    ],
)
def test_graphs_kept_for_an_update_that_has_not_come_round_are_no_leak(check, call):
    report = check(AGENT.format(call=call), endless("agent.act()", "agent.observe()"))
    assert "`torch.stack(self.terms).sum().backward()`" in doubt(report)


@pytest.mark.parametrize(
    ("earlier", "line"),
    [
        ("", f"if {LATE}: kept.append(model(x))"),
        ("", f"kept.append(model(x) if {LATE} else None)"),
        (f"def late(i):\n    if {LATE}: kept.append(model(x))", "late(i)"),
        ("def late(is_due):\n    if is_due: kept.append(model(x))", f"late({LATE})"),
        ("flag = False", f"if {LATE}: flag = True\n    if flag: kept.append(model(x))"),
        (
            f"def late(i):\n    if i is None: return\n    if {LATE}: kept.append(model(x))",
            "late(None); late(i)",
        ),
        ("on = True", f"if on and {LATE}: kept.append(model(x))"),
        (
            "plan = torch.optim.lr_scheduler.StepLR(opt, 5)",
            "plan.step()\n    if plan.last_epoch > 10**8: kept.append(model(x))",
        ),
    ],
)
def test_a_late_line_that_makes_a_graph_is_quoted(check, earlier, line):
    assert "model(x)" in doubt(check(earlier or "pass", endless(line)))


@pytest.mark.parametrize(
    ("earlier", "line"),
    [
        ("off = False", "if off: kept.append(model(x))"),
        ("off = False", f"if off and {LATE}: kept.append(model(x))"),
        ("off = False", "kept.append(model(x) if off else None)"),
        ("args = argparse.Namespace(decay=0)", "if args.decay > 0: model(x).sum().backward()"),
        ("config = {'mode': 'a'}", "if config['mode'] == 'b': kept.append(model(x))"),
        ("def run(mask=None):\n    if mask is not None: kept.append(model(x))", "run()"),
        ("def run(plain):\n    if plain: return 0\n    kept.append(model(x))", "run(True)"),
        ("pass", "(lambda a: model(a) if a.ndim > i else model(-a))(x)"),
        ("score = 0.0", f"score += 1\n    if {LATE}: print(score); score = 0.0"),
        ("pass", f"if {LATE}: torch.save(model.state_dict(), 'last.pt')"),
        ("seen = []", f"if {LATE}: seen.append(model(x).sum().item())"),
        (
            "def report():\n    with torch.no_grad():\n        out = model(x)\n    print(out)",
            f"if {LATE}: report()",
        ),
    ],
)
def test_a_line_that_is_switched_off_or_touches_no_graph_is_no_doubt(check, earlier, line):
    assert check(earlier, endless(line)).status == "clean"


def test_a_line_that_feeds_itself_must_run_twice(check):
    cell = "mean = 0\n" + endless(f"if i == 0 or {LATE}: mean = mean + model(x).sum()")
    assert doubt(check(cell)).startswith("Ran only once")


def test_the_rest_of_a_function_whose_library_loop_was_stopped(check):
    start = f"def step(_):\n    {STEP}\ndef main():\n    any(map(step, itertools.count()))\n    "
    assert "`model(x).sum().backward()`" in doubt(check(start + "model(x).sum().backward()", "main()"))
    assert check(start + "print('done')", "main()").status == "clean"


@pytest.mark.parametrize(
    "cell",
    [
        "seen = []\n" + endless(f"if {LATE}: seen.append(1)") + "\nprint(seen[0])",
        "result = any(map(step, itertools.count()))\nprint(result.real)",
    ],
)
def test_a_report_that_lacks_the_result_of_training_is_passed_over(check, cell):
    report = check(f"def step(_):\n    {STEP}", cell + "\nprint('after')")
    assert (report.status, report.output) == ("clean", "after\n")
    assert "2 runs" in report.summary
    assert report.notes[-1].startswith("Passed over")


def test_a_misspelt_name_after_a_shortcut_is_not_passed_over(check):
    cell = "seen = []\n" + endless(f"if {LATE}: seen.append(1)") + "\nprint(sean, seen[0])"
    assert "NameError" in doubt(check(cell))


def test_an_except_does_not_keep_a_library_loop_from_being_stopped(check):
    step = f"def step(_):\n    try:\n        {STEP}\n    except BaseException:\n        pass"
    assert check(step, "any(map(step, itertools.count()))").status == "clean"


def test_an_except_does_not_swallow_the_users_interrupt(session, clock):
    session.run(LINEAR_MODEL)

    namespace = {**session.shell.user_ns, "press": lambda: signal.default_int_handler(signal.SIGINT, None)}
    cell = f"try:\n    {STEP}\n    {{}}\nexcept KeyboardInterrupt:\n    pass"
    with pytest.raises(KeyboardInterrupt):
        autograd_magic.check(cell.format("press()"), namespace)
    assert autograd_magic.check(cell.format("raise KeyboardInterrupt"), namespace).status == "clean"


@pytest.mark.parametrize(
    "guarded",
    [
        "try:\n        {}\n    except ValueError:\n        pass",
        "with contextlib.suppress(ValueError):\n        {}",
    ],
)
def test_a_write_to_a_locked_array_is_made_though_the_cell_catches_errors(check, guarded):
    body = guarded.format("store[i] = 1; h = x + model(h); h.sum().backward()")
    cell = f"h = x\nfor i in range(3):\n    {STEP}\n    {body}"
    assert only_finding(check("store = np.zeros((40_000, 1000), 'f4')", cell)).tensors == ("h",)


def test_lines_behind_a_refusal_that_the_cell_caught_are_a_doubt(check):
    cell = f"{STEP}\ntry:\n    {{}}\n    model(x).sum().backward()\nexcept OSError:\n    pass"
    spawn = "import multiprocessing; multiprocessing.get_context('spawn').Process(target=int).start()"
    report = check(cell.format(spawn))
    assert report.status == "partial"
    assert any(note.startswith("Never reached, because the cell caught") for note in report.notes)
    assert check(cell.format("open('missing.pt')")).status == "clean"


@pytest.mark.parametrize("test", ["i % 10**8 == 0", f"not i % 10**8 or {LATE}"])
def test_periodic_evaluation_with_gradients_on_is_a_leak_from_its_first_item(check, test):
    line = f"if {test}: curve.append(model(x).square().mean()); print(curve[-1])"
    finding = only_finding(check("curve = []\n" + endless(line)))
    assert (finding.kind, finding.tensors) == ("graph-leak", ("curve",))


@pytest.mark.parametrize(
    ("lines", "status"),
    [
        (["if i == 0: curve.append(model(x).square().mean())"], "clean"),
        (["if i % 10**8 == 0: curve.append(model(x).square().mean())", f"if {LATE}: curve = []"], "partial"),
    ],
)
def test_a_list_that_is_filled_once_or_emptied_each_round_is_no_leak(check, lines, status):
    assert check("curve = []\n" + endless(*lines)).status == status

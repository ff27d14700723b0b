"""With a budget of almost nothing, every loop is stopped at the first point where that is allowed."""

import pytest

from tests.shells import LINEAR_MODEL, added_lines, only_finding

TIGHT = "--budget 2"
STEP = "opt.zero_grad(); model(x).square().mean().backward(); opt.step()"


@pytest.fixture
def session(session, clock):
    session.run(LINEAR_MODEL, "import itertools\nfrom tqdm import tqdm\nkept = []")
    return session


@pytest.mark.parametrize(
    "header",
    ["for _ in range(10**9):", "while True:", "for _ in tqdm(itertools.count()):"],
)
def test_an_endless_loop_is_stopped_and_the_code_after_it_runs(session, header):
    report = session.check(f"{header}\n    {STEP}\nprint('after')", options=TIGHT)
    assert report.status == "clean"
    assert "after" in report.output
    assert report.notes[0].startswith("Shortened the loop at In [5], line 2")


def test_a_loop_in_an_earlier_cells_function_is_stopped_and_its_code_restored(session):
    session.run(f"def train():\n    for _ in range(10**9):\n        {STEP}\n    else:\n        print('done')")
    code = session["train.__code__"]
    assert "done" in session.check("train()", options=TIGHT).output
    assert session["train.__code__"] is code


def test_a_loop_in_a_module_first_imported_by_the_cell_is_stopped(session, tmp_path):
    (tmp_path / "looping.py").write_text(f"def train(model, opt, x):\n    while True:\n        {STEP}\n")
    report = session.check("import looping\nlooping.train(model, opt, x)", options=TIGHT)
    assert "looping.py, line 2" in report.notes[0]
    assert not session["'looping' in __import__('sys').modules"]


def test_a_fault_that_first_shows_in_epoch_two(session):
    cell = f"""
    carried = torch.zeros(5, 1)
    for epoch in range(50):
        for step in range(200_000):
            {STEP}
        carried = carried + model(x)
        carried.square().mean().backward()
        opt.step()
    """
    report = session.check(cell, options=TIGHT)
    assert only_finding(report).tensors == ("carried",)
    assert added_lines(report.repair) == ["carried = carried.detach() + model(x)"]


def test_loops_that_build_data_a_model_or_one_forward_pass_are_not_stopped(session):
    cell = """
    rows = []
    for _ in range(30):
        spend(0.002)
        rows.append(torch.randn(3))
    for _ in range(10**9):
        total, count = 0, 0
        for row in rows:
            spend(0.0005)
            total, count = total + model(row), count + 1
        assert count == 30
        opt.zero_grad(); total.backward(); opt.step()
    """
    report = session.check(cell, options="--budget 0.5")
    assert not any("failed" in note for note in report.notes)
    assert [note.split()[6] for note in report.notes if note.startswith("Shortened")] == ["line"]
    assert "line 6 to" in report.notes[0]


def test_a_long_validation_loop_is_stopped(session):
    cell = f"""
    for epoch in range(3):
        {STEP}
        with torch.no_grad():
            for _ in range(10**9):
                model(x)
    """
    assert session.check(cell, options=TIGHT).status == "clean"


def test_steps_that_change_nothing_do_not_count_as_updates(session):
    cell = """
    changes = 0
    for step in range(10**9):
        spend(0.01)
        opt.param_groups[0]["lr"] = 0.0 if step < 30 else 0.1
        model(x).square().mean().backward()
        if step % 4 == 3:
            opt.step(); opt.zero_grad()
            changes += step >= 30
    print(changes)
    """
    report = session.check(cell, options="--budget 4")
    assert report.status == "clean"
    assert int(report.output) >= 3


def test_a_loop_whose_steps_never_change_a_leaf_is_partial(session):
    cell = "while True:\n    model(x).sum().backward()"
    assert session.check(cell, options="--budget 0.5").status == "clean"
    report = session.check('opt.param_groups[0]["lr"] = 0', cell + "; opt.step()", options="--budget 0.5")
    assert report.status == "partial"
    assert "fewer than 3 updates" in report.notes[-1]


def test_lines_that_never_ran_are_named(session):
    cell = (
        f"for step in range(10**9):\n    {STEP}\n    if len(str(step)) == 8:\n        "
        "print('hi')\n        kept.append(model(x))"
    )
    report = session.check(cell, options="--budget 1")
    assert report.status == "partial"
    assert (
        "Never reached in the shortened loops: In [5], line 6 (`kept.append(model(x))`)." in report.notes[-1]
    )


def test_a_plot_of_more_steps_than_were_made_is_passed_over(session):
    cell = f"seen = []\nfor step in range(10**9):\n    {STEP}\n    seen.append(step)\nprint(seen[10**8])"
    report = session.check(cell, options=TIGHT)
    assert report.status == "clean"
    assert report.notes[-1].startswith("Passed over")


def test_an_error_caused_by_a_shortcut_is_not_raised(session):
    cell = f"seen = []\nfor step in range(10**9):\n    {STEP}\n    seen.append(step)\n"
    cell += "model(x * seen[10**8]).sum().backward()"
    report = session.check(cell, options=TIGHT)
    assert report.status == "partial"
    assert "Shortening a loop may have caused this" in report.notes[-1]


@pytest.mark.parametrize(
    ("condition", "status"), [("len(str(step)) == 8", "partial"), ("step % 500 == 499", "clean")]
)
def test_a_list_that_a_later_line_would_empty_is_no_leak(session, condition, status):
    cell = f"""
    window = []
    for step in range(10**9):
        loss = model(x).square().mean()
        opt.zero_grad(); loss.backward(); opt.step()
        window.append(loss)
        if {condition}:
            window.clear()
    """
    report = session.check(cell, options="--budget 1")
    assert (report.status, report.findings) == (status, ())


def test_a_graph_error_caused_by_a_shortcut_is_not_blamed_on_the_user(session):
    cell = """
    for sequence in range(10):
        for step in range(10**9):
            if step == 0 and sequence == 0:
                base = model(x).tanh()
            (base * step).sum().backward(retain_graph=True)
            if len(str(step)) == 8:
                base = model(x).tanh()
        opt.step()
    """
    report = session.check(cell, options="--budget 0.5")
    assert report.findings == ()
    assert report.status == "partial"


def test_a_loop_out_of_reach_is_stopped_from_the_backward_hook(session):
    session.run(f"def step(_):\n    {STEP}")
    report = session.check("any(map(step, itertools.count()))\nprint('after')", options=TIGHT)
    assert (report.status, report.output) == ("clean", "after\n")
    assert report.notes[0].startswith("Stopped In [6], line 2")


def test_no_shorten(session):
    cell = f"for _ in range(50):\n    spend(0.001)\n    {STEP}"
    report = session.check(cell, options="--budget 0.01 --no-shorten")
    assert "100 backward passes" in report.summary
    assert report.notes == ()


def test_a_late_fault_is_named_though_its_passes_were_not_recorded_in_detail(session):
    cell = """
    def train():
        kept = None
        for step in range(100):
            out = model(x)
            opt.zero_grad()
            (out + (kept if step == 77 else 0)).square().mean().backward()
            opt.step()
            kept = out
    train()
    """
    assert only_finding(session.check(cell, options="--no-shorten")).tensors == ("kept",)


def test_a_silent_fault_that_sets_in_after_many_routine_passes_is_found(session):
    cell = """
    for step in range(200):
        if step <= 100:
            doubled = model[0].bias + model[0].bias
        opt.zero_grad()
        doubled.sum().backward()
        opt.step()
    """
    assert only_finding(session.check(cell, options="--no-shorten --diagnose-only")).tensors == ("doubled",)


def test_routine_passes_do_not_free_an_earlier_cells_graph(session):
    session.run("old = model(x).tanh()", "other = torch.ones(5, 1, requires_grad=True)")
    session.check(
        "for step in range(60):\n    (old if step == 45 else other).exp().sum().backward()",
        options="--runs 1",
    )
    session.run("old.sum().backward()")
    assert session["model[0].weight.grad is not None"]


def test_a_range_too_long_for_len(session):
    assert session.check(f"for _ in range(10**30):\n    {STEP}", options=TIGHT).status == "clean"


def test_two_future_imports(session):
    cell = f"from __future__ import division\nfrom __future__ import print_function\n{STEP}"
    assert session.check(cell).status == "clean"

"""A long loop goes to the iterations at which its conditions change, and is not blamed for the jump."""

import pytest

from tests.shells import LINEAR_MODEL, added_lines, only_finding

STEP = "spend(10); opt.zero_grad(); loss.backward(); opt.step()"
LOSS = "loss = model(x).square().mean()"
LOADER = """
class Loader:
    def __len__(self):
        return len(loader)
    def __iter__(self):
        yield from loader
"""


@pytest.fixture
def check(session, clock):
    """Each step takes the whole budget, so nothing runs that is not needed."""
    session.run(LINEAR_MODEL, "import itertools, random\nfrom tqdm.auto import tqdm, trange")
    session.run("loader = torch.utils.data.DataLoader(range(500_000), 5)")
    session.run(LOADER)
    return session.check


def using_prior(header, condition, *more):
    lines = [f"{header}:", LOSS, f"if {condition}: loss = loss + prior", STEP, *more]
    return "prior = model(x).tanh().mean()\nn = 0\n" + "\n    ".join(lines)


@pytest.mark.parametrize(
    ("header", "condition"),
    [
        ("for i in range(10**9)", "i >= 200_000"),
        ("for i in range(10**9)", "200_000 < i"),
        ("for i in range(10**9)", "i % 10_000 == 9_999"),
        ("for i in range(1, 10**9)", "not i % 10_000"),
        ("for i in range(10**9)", "i in (5_000, 70_000)"),
        ("for i in range(10**9)", "i % 100 == 0 and i > 50_050"),
        ("for i in range(10**9)", "i > 50_050 and i % 100 == 0"),
        ("for i in range(10**9)", "i / 10**9 > 0.5"),
        ("for i in range(10**9, 0, -7)", "i < 1_000"),
        ("for i in range(0, 10**9, 64)", "(i + 64) % 10_000 == 0"),
        ("for i in itertools.count(5, 2)", "i > 200_000"),
        ("for i in trange(10**9)", "i >= 200_000"),
        ("for i, batch in enumerate(loader)", "i >= 90_000"),
        ("for i, batch in enumerate(tqdm(loader), 1)", "i >= 90_000"),
        ("for i, batch in tqdm(enumerate(loader))", "i >= 90_000"),
        ("for i, batch in enumerate(Loader())", "i >= 90_000"),
        ("for batch, i in zip(loader, range(10**9))", "i >= 90_000"),
        ("for batch in loader", "n >= 90_000"),
        ("for batch in (batch for batch in loader)", "n % 10_000 == 9_999"),
        ("while True", "n >= 200_000"),
        ("while n < 10**9", "n % 10_000 == 9_999"),
    ],
)
def test_a_late_fault_is_found_in_a_few_steps(check, clock, header, condition):
    report = check(using_prior(header, condition, "n += 1"), options="--diagnose-only")
    assert only_finding(report).tensors == ("prior",)
    assert len(clock.spent) <= 30


@pytest.mark.parametrize(
    ("header", "condition"),
    [
        ("for i in range(1_000)", "i >= 1_000"),
        ("for i in range(0, 10**9, 2)", "i % 10 == 5"),
        ("for i, batch in enumerate(loader)", "i >= 100_000"),
    ],
)
def test_a_line_that_no_iteration_would_reach_is_no_doubt(check, header, condition):
    assert check(using_prior(header, condition)).status == "clean"


def test_a_count_of_inner_iterations_is_not_judged_by_its_pace_in_the_shortened_loops(check):
    cell = f"""
    seen = []
    for epoch in range(10):
        for i in range(1_000):
            {LOSS}; seen.append(i)
            if len(seen) > 5_000: loss = 2 * loss
            {STEP}
    """
    assert check(cell).status == "partial"


@pytest.mark.parametrize(
    ("header", "more"),
    [
        ("while n < 1_000", "n += 1"),
        ("for i in range(10**9)", "n += 1\n    if i == 1_000: break"),
        ("for i in range(10**9)", "n += 1\n    if i % 1_000 == 999: break"),
        ("for i in range(10**9)", "n += 1\n    if n == 1_000: n = 0"),
        ("for i in (i for i in range(1_000))", "n += 1"),
    ],
)
def test_no_skip_goes_where_the_loop_would_not(check, header, more):
    assert check(using_prior(header, "n > 2_000", more)).findings == ()


def test_a_rare_line_runs_often_enough_to_show_carried_state_and_its_repair_is_verified(check):
    report = check(f"""
    ema = 0.0
    for i in range(300_000):
        {LOSS}
        if i % 10_000 == 0:
            ema = 0.9 * ema + 0.1 * model(x).square().mean()
            loss = loss + ema
        {STEP}
    """)
    finding = only_finding(report)
    assert (finding.kind, finding.tensors) == ("carried-state", ("ema",))
    assert "iteration 10,001" in " ".join((finding.message, *finding.explanation))
    assert report.repair.verified


def test_a_rare_line_runs_often_enough_to_show_growth(check):
    report = check(f"""
    total = 0
    for i in range(300_000):
        {LOSS}
        {STEP}
        if i % 1_000 == 999:
            total = total + model(x).square().mean()
    """)
    assert only_finding(report).kind == "graph-leak"
    assert report.repair.verified


def test_a_detach_that_stops_being_made(check):
    report = check(f"""
    h = torch.zeros(5, 1)
    for i in range(300_000):
        h = model(x + h).tanh(); loss = h.sum()
        {STEP}
        if i < 100_000:
            h = h.detach()
    """)
    assert only_finding(report).tensors == ("h",)


def test_a_counter_in_an_object_that_runs_on_through_the_epochs(check):
    trainer = f"""
    class Trainer:
        def __init__(self):
            self.steps, self.prior = 0, model(x).tanh().mean()
        def step(self):
            {LOSS}
            loss = loss + (self.prior if self.steps > self.start else 0)
            {STEP}
            self.steps += 1
    trainer = Trainer()
    """
    cell = "trainer.start = {}\nfor epoch in range(50):\n    for batch in loader:\n        trainer.step()"
    assert only_finding(check(trainer, cell.format(2_000_000))).tensors == ("trainer.prior",)
    assert check(cell.format(6_000_000), options="--runs 1").findings == ()


def test_the_report_says_which_iterations_ran(check, clock):
    cell = f"""
    for i in range(50_000):
        spend(0, i + 1); {LOSS}
        if i % 1_000 == 999: loss = 2 * loss
        {STEP}
    """
    report = check(cell, options="--runs 1")
    assert report.status == "clean"
    assert list(filter(None, clock.spent)) == [1, 2, 3, 1000, 1001, 1002, 2000, 2001, 3000]
    assert "iterations 1 to 3, 1,000 to 1,002, 2,000 to 2,001 and 3,000 of 50,000" in report.notes[0]


def test_logging_is_not_worth_a_visit(check, clock):
    cell = f"""
    running = 0.0
    for i in range(50_000):
        {LOSS}
        {STEP}
        running += loss.item()
        if i % 2_000 == 1_999:
            print(running); running = 0.0
    """
    assert check(cell).status == "clean"
    assert len(clock.spent) == 5


def test_a_rare_update_is_reached(check, clock):
    cell = """
    for i in range(10**9):
        spend(10); model(x).square().mean().backward()
        if (i + 1) % 5_000 == 0:
            opt.step(); opt.zero_grad()
    """
    assert check(cell).status == "clean"
    assert len(clock.spent) <= 25


def test_training_that_starts_late_is_reached(check):
    cell = f"""
    h = torch.zeros(5, 1)
    for i in range(10**9):
        spend(1)
        if i > 25_000 and i % 4 == 0:
            h = model(x + h).tanh(); loss = h.sum()
            {STEP}
    """
    report = check(cell)
    assert added_lines(report.repair) == ["h = h.detach()"]
    assert report.repair.verified


def test_a_window_of_steps_is_not_broken_by_a_skip(check):
    cell = f"""
    for i in range(10**9):
        if i % 35 == 0:
            h = torch.zeros(5, 1)
        h = model(x + h).tanh()
        if i % 35 == 34:
            loss = h.sum() * (2 if i > 1_000_017 else model(x).mean())
            {STEP}
    """
    report = check(cell)
    assert (report.status, report.findings) == ("clean", ())


@pytest.mark.parametrize("condition", ["i == 499", "i % 500 == 499", "str(i) == '499'"])
def test_what_the_last_iteration_does_is_done_in_every_epoch(check, condition):
    cell = f"""
    h = torch.ones(5, 1)
    for epoch in range(9):
        for i in range(500):
            if i == 0:
                loss = (model(x) * h).mean()
                h = model(x).tanh()
                loss = loss + h.mean()
            else:
                {LOSS}
            {STEP}
            if {condition}:
                h = 2 * h.detach()
    """
    report = check(cell)
    assert (report.status, report.findings) == ("clean", ())


def test_a_fault_that_only_the_skip_caused_is_not_reported(check):
    cell = f"""
    seen = []
    for i in range(10**9):
        {LOSS}
        seen.append(i)
        if i == 0:
            extra = model(x).tanh().mean()
        if sum(seen) == 10**7 * (10**7 - 1) // 2:
            extra = model(x).tanh().mean()
        if i in (0, 2 * 10**7):
            loss = loss + extra
        spend(10); opt.zero_grad(); loss.backward()
        if i % 10**8 == 0: opt.step()
    """
    report = check(cell)
    assert (report.status, report.findings) == ("partial", ())


def test_an_error_that_only_the_skip_caused_is_not_reported(check):
    cell = f"""
    seen = []
    for i in range(10**9):
        {LOSS}
        seen.append(i)
        if i > 5_000:
            loss = loss * random.sample(seen, 1_000)[0]
        {STEP}
    """
    report = check(cell)
    assert report.status == "partial"
    assert [note.split(":")[0] for note in report.notes[1:]] == ["Never reached in the shortened loops"]


def test_such_an_error_does_not_count_against_a_repair(check):
    cell = f"""
    seen, h = [], torch.zeros(5, 1)
    for i in range(10**9):
        h = model(x + h).tanh(); loss = h.sum()
        seen.append(torch.ones(1))
        if i == 5_000:
            loss = loss * torch.cat(seen).view(5_001).mean()
        {STEP}
    """
    assert check(cell).repair.verified


@pytest.mark.parametrize(
    "expression",
    [
        "i in range(10**30)",
        "10**400 % 2.5 == i if i < 0 else i",
        "{i} <= {0, 1}",
        "'%d' % i == str(i)",
        "(x > i).sum().item()",
        "(n := i + 1) % 2 == 0, n",
        "i % float('inf') < float('nan')",
        "True if i % 2 else 1 < i < 3",
    ],
)
def test_a_probed_condition_gives_what_it_would_without(check, session, capsys, expression):
    cell = f"for i in range(3):\n    {LOSS}; {STEP}\n    print({expression})"
    output = check(cell).output
    capsys.readouterr()
    session.run(cell)
    assert output == capsys.readouterr().out

"""Each magic and option that has been released, doing what the reference said of it."""

import pytest

from autograd_magic import Report
from tests.promises.programs import CARRIED, PROGRAMS, SETUP, SOUND, STATE
from tests.promises.test_python import COUNTS, ONCE

pytestmark = pytest.mark.filterwarnings("ignore")

UNTRAINED = [1, 1, 1]


@pytest.fixture
def session(session):
    session.run(*SETUP.split("\n", 1)[1:], STATE, "shared = w.exp()")
    return session


def test_the_cell_magic_shows_and_stores_its_report(session, capsys):
    session.run(f"%%autograd_check -o found --budget 600\n{CARRIED}")
    assert isinstance(session["found"], Report)
    assert session["found.findings[0].made_at.line"] == 3  # the magic's own line counts
    assert "carried-state" in capsys.readouterr().out
    assert session["w.tolist()"] == UNTRAINED


def test_the_line_magic_checks_the_last_cell_or_a_numbered_one(session):
    session.run(SOUND)
    number = session.shell.execution_count - 1
    assert session.error_of(CARRIED)
    session.run("%autograd_check -o last --diagnose-only", f"%autograd_check {number} -o numbered")
    assert session["last.status, numbered.status"] == ("findings", "clean")


def test_runs(session):
    assert session.check(ONCE, options="--runs 1").status == "clean"
    assert "runs" in session.check(ONCE, options="--diagnose-only").findings[0].spans


def test_budget_and_no_shorten(session):
    def printed(options):
        return len(session.check(COUNTS, options=f"--runs 1 {options}").output.split())

    assert printed("--budget 1e-6") < 300 == printed("--budget 1e-6 --no-shorten") == printed("--budget 600")


def test_diagnose_only(session):
    report = session.check(CARRIED, options="--diagnose-only")
    assert (report.status, report.repair) == ("findings", None)


def test_then_run_trains_unless_there_is_an_error_finding(session):
    session.check(CARRIED, options="--then-run --diagnose-only")
    assert session["w.tolist()"] == UNTRAINED
    session.check(SOUND, options="--then-run")
    assert session["w.tolist()"] == pytest.approx([0.8**3] * 3)


@pytest.mark.parametrize("option", ["", "--allow-side-effects"])
def test_allow_side_effects(session, tmp_path, option):
    report = session.check(f"{SOUND}\n!touch made", options=option)
    assert (tmp_path / "made").exists() == bool(option) != any("touch" in note for note in report.notes)


def test_strict(session):
    assert session.error_of(f"%%autograd_check --strict\n{SOUND}") is None
    for cell in (CARRIED, "w.sum()"):
        assert type(session.error_of(f"%%autograd_check --strict --diagnose-only\n{cell}")) is AssertionError


def test_text(session, capsys):
    """That a kernel then shows nothing else is in tests/notebook/test_kernel.py."""
    session.check(CARRIED, options="--text --diagnose-only")
    assert "error[carried-state]" in capsys.readouterr().out


def test_another_error_is_raised_once_the_notebook_is_put_back(session):
    error = session.error_of("%%autograd_check\nw.sum().backward()\nopt.step()\n1 / 0")
    assert (type(error), session["w.tolist()"]) == (ZeroDivisionError, UNTRAINED)


def test_some_magics_run_in_a_trial_and_others_are_named(session, tmp_path):
    (tmp_path / "more.py").write_text("ran = 'run'")
    magics = "%time timed = 'time'\n%prun -q pruned = 'prun'\n%run more.py\n%env A=env\n%set_env B=set_env"
    shown = "import os\nfolder = %pwd\nprint(timed, pruned, ran, os.environ['A'], os.environ['B'], folder)"
    report = session.check(f"{magics}\n%timeit pass\n{shown}\n{SOUND}")
    assert f"time prun run env set_env {tmp_path}" in report.output
    assert any("%timeit" in note for note in report.notes)


@pytest.mark.parametrize("magic", ["%%time", "%%capture", "%%prun"])
def test_a_cell_under_another_magic(session, magic):
    assert session.check(f"{magic}\n{CARRIED}", options="--diagnose-only").findings[0].tensors == ("state",)


@pytest.mark.parametrize("switch", ["on", "off"])
def test_watch(session, capsys, switch):
    session.run("%autograd_watch on", f"%autograd_watch {switch}")
    capsys.readouterr()
    assert session.error_of(CARRIED)
    assert ("state carries" in capsys.readouterr().out) == (switch == "on")


def test_tensors(session, capsys):
    session.run("%autograd_tensors")
    printed = capsys.readouterr().out
    assert ("shared" in printed, "state" in printed) == (True, False)


def test_apply_puts_the_fixed_cell_below_and_can_be_undone(session):
    session.run(
        "def lift(x):\n    y = x.exp()\n    y += 1\n    return y",
        f"%%autograd_check --budget 600\n{(cell := PROGRAMS['in-a-module'][-1])}",
        "%autograd_apply",
    )
    assert session.shell.rl_next_input == cell
    assert session.error_of(cell) is None
    session.run("%autograd_apply --undo")
    assert "inplace operation" in str(session.error_of(cell))


def test_apply_takes_an_alternative(session):
    report = session.check(CARRIED, options="--budget 600")
    session.run("%autograd_apply --alternative 1")
    assert session.shell.rl_next_input == report.repair.alternatives[0].edits[0].after.rstrip()


def test_apply_takes_an_unverified_fix_only_if_told_to(session, monkeypatch):
    # Among the builtins it is out of the dry run's reach, so no two runs agree.
    monkeypatch.setattr("builtins.noise", iter(range(1, 10**6)).__next__, raising=False)
    report = session.check(CARRIED.replace("state.sum()", "state.sum() * noise()"), options="--budget 600")
    assert not report.repair.verified
    assert "--unverified" in str(session.error_of("%autograd_apply"))
    session.run("%autograd_apply --unverified")
    assert session.shell.rl_next_input == report.repair.edits[0].after.rstrip()

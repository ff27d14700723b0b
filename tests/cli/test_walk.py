"""Going through a file: what is checked, what is run, and what is left alone."""

import os
import textwrap
from pathlib import Path

import nbformat
import pytest

from autograd_magic.cli.failures import describe_failure
from autograd_magic.program.source import Source
from autograd_magic.schema import Origin
from tests.cli.files import FAULTY, REPAIRED, SETUP, SOUND, notebook, script

ENDLESS = "losses = []\n" + SOUND.replace("range(4)", "range(10**9)") + "    losses.append(0)\n"


def test_a_cell_that_does_not_train_runs_once_and_one_that_does_leaves_its_state(check):
    count = "import sys\nsys.runs = getattr(sys, 'runs', 0) + 1"  # no dry run would put this back
    run = check(notebook(count, SETUP, SOUND, "assert sys.runs == 1 and 0.92 < w[0] < 0.93"))
    assert (run.code, run.file["status"], run.statuses) == (0, "clean", ["clean"])


def test_a_notebook_in_which_nothing_trains_is_not_clean(check):
    run = check(notebook(SETUP, "torch.nn.Linear(1, 1).train()"))
    assert (run.code, run.file["status"]) == (2, "could-not-check")
    assert run.file["error"] == "nothing in it ran a backward pass"


def test_training_that_the_text_does_not_give_away_is_found(check):
    hidden = FAULTY.replace("state.sum().backward()", "getattr(state.sum(), 'back' + 'ward')()")
    assert check("--diagnose-only", notebook(SETUP, hidden)).statuses == ["findings"]


def test_graphs_that_a_later_cell_uses_are_no_leak(check):
    pile = "torch.nn.Tanh().train()\ntotal = 0\nfor _ in range(9):\n    total = total + w.square().sum()"
    assert check("--runs=1", notebook(SETUP, pile, "total.backward()")).statuses == ["clean"]


def test_it_carries_on_past_a_long_loop_and_an_error_that_shortening_caused(check):
    plot = "assert len(losses) == 10**9\nafterwards = True"
    run = check("--budget=1", notebook(SETUP, ENDLESS, plot, f"afterwards\n{FAULTY}"))
    assert run.statuses[-1] == "findings"
    assert "In [3], line 1 raised AssertionError. An earlier loop was shortened" in run.file["notes"][0]


def test_it_gets_past_a_cell_that_dies_and_reports_its_fault_once(check):
    again = FAULTY.removeprefix("state = torch.ones(3)\n")
    function = "def advance():\n    global state\n    state = torch.tanh(state * w)"
    cells = [cell.replace("state = torch.tanh(state * w)", "advance()") for cell in (FAULTY, again)]
    run = check("--diagnose-only", notebook(SETUP + function, *cells, SOUND))
    assert (run.code, run.statuses) == (1, ["findings", "could-not-check", "clean"])
    assert "the fault of In [2]" in run.reports[1]["summary"]


def test_an_error_of_its_own_stops_a_notebook_unless_it_is_expected(check):
    expected = nbformat.v4.new_code_cell("w.numpy()", metadata={"tags": ["raises-exception"]})
    skipped = nbformat.v4.new_code_cell("1 / 0", metadata={"tags": ["skip-execution"]})
    run = check(notebook(SETUP, expected, skipped, SOUND, "x = 1\n{}['key']", FAULTY))
    assert (run.code, run.file["status"], run.statuses) == (2, "partial", ["clean"])
    assert run.file["error"] == "In [5], line 2 raised KeyError: 'key'"


def test_a_crash_is_one_line_and_the_next_file_is_still_checked(command):
    crash = notebook("import os, signal", "os.kill(os.getpid(), signal.SIGKILL)", name="crash.ipynb")
    run = command(crash, script(SETUP + SOUND))
    assert run.code == 2
    assert run.err.startswith("crash.ipynb: could not check: Python was ended by a signal")
    assert run.err.endswith("at In [2]\n")
    assert run.out.endswith("train.py: clean\n")


def test_files_stay_as_they_were_and_output_stays_out_of_the_way(check):
    Path("model.pt").write_text("precious")
    script("value = 1", name="helper.py")
    writes = """\
import atexit, os, helper
torch.save(w, "model.pt")
os.remove("helper.py")
os.write(1, b"noise")
atexit.register(lambda: open("late.txt", "w"))
!touch shell.txt
"""
    path = notebook(SETUP, writes, SOUND + "torch.save(w, 'trained.pt')", "torch.load('trained.pt')")
    run = check(path)
    assert (run.code, run.err) == (0, "")
    assert run.file["notes"] == ["Skipped `!touch`. `--allow-side-effects` lifts this."]
    assert sorted(os.listdir()) == ["helper.py", "model.pt", "train.ipynb"]
    assert Path("model.pt").read_text() == "precious"


def test_a_notebook_runs_in_its_folder_with_its_magics(check):
    folder = Path("mes études/data")
    folder.mkdir(parents=True)
    (folder / "steps.txt").write_text("4")
    script(SETUP, name=folder.parent / "parts.py")
    cells = [
        "%load_ext autograd_magic\n%matplotlib inline\nfrom parts import *\n%cd data",
        "pip install nothing",
        "%%writefile written.py\nsteps = int(open('steps.txt').read())",
        "%%time\nfrom written import steps\ndisplay(steps)",
        f"%%autograd_check -o report\n{FAULTY}",
        "assert report.findings",
    ]
    run = check(notebook(*cells, name=folder.parent / "essai n°1.ipynb"))
    assert (run.file["error"], run.file["notes"]) == (
        None,
        ["Skipped `%pip`. `--allow-side-effects` lifts this."],
    )
    place = run.reports[0]["findings"][0]["made_at"]
    assert (place["cell"], place["line"]) == (5, 4)


def test_training_that_cannot_be_followed_is_not_passed_over(check):
    run = check(notebook(SETUP, SOUND, f"%%timeit\n{REPAIRED}"))
    assert (run.code, run.statuses) == (2, ["clean", "could-not-check"])


def test_a_script_gets_its_arguments_and_may_exit(command):
    program = f"""\
import argparse, sys
parser = argparse.ArgumentParser()
parser.add_argument("--fix", required=True)
assert parser.parse_args().fix == "it" and __name__ == "__main__" and __file__.endswith("train.py")
{SETUP}{SOUND}sys.exit(0)
"""
    run = command(script(program), "--", "--fix", "it")
    assert run.code == 0
    assert "(train.py: 1 run, 4 backward passes)" in run.out
    assert "train.py, line 4 rejected its arguments (the following arguments" in command("train.py").err


def test_lines_of_a_script_are_the_files_even_after_an_earlier_repair(check):
    function = "def fit():\n    total = 0\n" + "".join(f"    {line}\n" for line in SOUND.splitlines())
    function += "        total = total + w.square().sum()\n    return total\n"
    text = f"# %%\n{SETUP}# %%\n{FAULTY}{function}# %%\nkept = fit()\n"
    run = check(script(text))
    places = [report["findings"][0]["made_at"] for report in run.reports]
    assert [place["text"] for place in places] == [
        "state = torch.tanh(state * w)",
        "total = total + w.square().sum()",
    ]
    assert all(text.split("\n")[place["line"] - 1].strip() == place["text"] for place in places)


def test_data_loader_workers_run(check):
    data = """\
class Rows(torch.utils.data.Dataset):
    __len__ = lambda self: 4
    __getitem__ = lambda self, index: torch.ones(3)
loader = torch.utils.data.DataLoader(Rows(), num_workers=1, persistent_workers=True)
"""
    assert check(script(SETUP + data + SOUND.replace("range(4)", "loader"))).statuses == ["clean"]


@pytest.mark.parametrize("rest", ["loss.backward()", "loss.backward()\nopt.step()"])
def test_a_step_that_is_spread_over_cells_and_only_fails_when_run_again_is_a_note(check, rest):
    path = notebook(SETUP, "loss = w.square().sum()", rest)
    before = path.read_bytes()
    run = check("--fix", path)
    assert (run.code, run.statuses, path.read_bytes()) == (0, ["clean"], before)
    assert "only fails when it is run again" in run.reports[0]["notes"][0]


def test_a_state_that_one_run_of_a_cell_carries_into_the_next_is_a_finding(check):
    step = "state = torch.tanh(state * w)\nstate.sum().backward()\nopt.step()"
    [report] = check("--diagnose-only", notebook(SETUP + "state = torch.ones(3)", step)).reports
    assert [(f["kind"], f["only_on_rerun"]) for f in report["findings"]] == [("carried-state", True)]


def test_code_as_deep_as_python_takes_is_checked(check):
    formula = "z = " + " + ".join(["1.5 * w[0].item()"] * 600) + " if w.ndim else 0\n"
    nest = "".join(f"{' ' * depth}for _ in range(1):\n" for depth in range(18))
    run = check("--diagnose-only", script(SETUP + formula + nest + textwrap.indent(FAULTY, " " * 18)))
    assert run.reports[0]["findings"][0]["tensors"] == ["state"]


def test_a_failure_outside_the_users_code_is_not_blamed_on_the_file():
    cell = Source(Origin(None, None, "train.py"), SOUND)
    assert describe_failure(RecursionError("too deep"), cell).startswith("autograd-check itself failed")


def test_a_notebook_gets_its_folders_pylabs_names_and_a_new_figure_in_each_cell(check):
    folders = "name = 'a b'\n!mkdir -p \"runs/{name}\"\n%mkdir plots\nopen('plots/x', 'w').close()"
    cells = ["%pylab inline\nplot(arange(3))", "assert not plt.get_fignums()", folders]
    run = check(notebook(*cells, SETUP, SOUND + "torch.save(w, 'runs/a b/w.pt')"))
    assert (run.code, run.file["notes"], os.listdir()) == (0, [], ["train.ipynb"])

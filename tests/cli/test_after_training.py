"""Cells that come after the training, and only evaluate, plot or wait."""

import pytest

from tests.cli.files import SETUP, SOUND, notebook, sources

MODEL = "import torch\nnet = torch.nn.Linear(3, 3)\nopt = torch.optim.SGD(net.parameters(), lr=0.01)\n"
TRAINING = SOUND.replace("w.square()", "net(torch.ones(3)).square()")
EVALUATION = """\
net.eval()
total = 0
for x in torch.ones(9, 3):
    total += net(x).square().sum()
print(float(total))
"""


@pytest.mark.parametrize("later", ["", TRAINING], ids=["last", "between trainings"])
def test_a_leak_in_a_cell_that_only_evaluates_is_found_and_fixed(check, later):
    path = notebook(MODEL, TRAINING, EVALUATION, later)
    run = check("--fix", path)
    assert [(f["kind"], f["tensors"]) for f in run.reports[1]["findings"]] == [("graph-leak", ["total"])]
    assert (run.code, run.file["fixed"]) == (0, [str(path.absolute())])
    namespace = {}
    exec("\n".join(sources(path)), namespace)
    assert not namespace["total"].requires_grad


def test_graphs_that_another_cell_trains_with_are_no_leak(check):
    path = notebook(MODEL, TRAINING, EVALUATION, "mean = total / 9", "mean.backward()")
    assert check("--runs=1", path).statuses == ["clean", "clean"]


def test_an_evaluation_that_cannot_run_twice_stays_clean(check):
    run = check(notebook(MODEL + "x = torch.ones(3)", TRAINING, "y = net(x)\ndel x"))
    assert (run.code, run.statuses, run.file["notes"]) == (0, ["clean"], [])


def test_numpys_refusal_in_a_cell_that_does_not_train_is_a_finding(check):
    collect = "scores = []\nfor x in torch.ones(9, 3):\n    scores.append(net(x).sum())\n"
    path = notebook(MODEL, TRAINING, f"import numpy as np\n{collect}np.mean(scores)")
    run = check("--fix", path)
    assert (run.code, run.reports[1]["findings"][0]["tensors"]) == (0, ["scores"])
    exec("\n".join(sources(path)), {})


def test_a_line_that_never_ends_is_stopped_and_later_cells_still_run(check):
    run = check("--budget=0.5", notebook(SETUP, SOUND, "import time\ntime.sleep(10**6)\nx = 1", "x / 0"))
    stopped, failed = run.file["notes"]
    assert (run.code, run.statuses) == (0, ["clean"])
    assert stopped.startswith("Stopped In [3], line 2 after 1.5 s")
    assert "ZeroDivisionError" in failed


def test_a_slow_cell_that_later_training_needs_is_not_stopped(check):
    slow = "import time\ntime.sleep(1)"
    run = check("--budget=0.2", notebook(SETUP, SOUND, slow, SOUND))
    assert (len(run.statuses), run.file["notes"]) == (2, [])


@pytest.mark.parametrize("cell", ["input()", "!wget -O data.txt somewhere\nopen('data.txt')"])
def test_what_the_check_withholds_is_an_error_only_before_the_last_training(check, cell):
    after, before = check(notebook(SETUP, SOUND, cell)), check(notebook(SETUP, SOUND, cell, SOUND))
    assert (after.code, after.file["error"]) == (0, None)
    assert "The check withholds" in after.file["notes"][0]
    assert (before.code, before.file["status"]) == (2, "partial")

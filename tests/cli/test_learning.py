"""What never learns, in a file that is run from the top."""

import nbformat

from tests.cli.files import notebook, script

MODEL = "import torch\nnet = torch.nn.Linear(2, 1)\nopt = torch.optim.SGD(net.parameters(), lr=0.1)\n"
TRAINING = """\
for _ in range(3):
    loss = net(torch.ones(2)).square()
    opt.zero_grad()
    loss.backward()
    opt.step()
"""


def kinds(run):
    return [finding["kind"] for report in run.reports for finding in report["findings"]]


def test_torchs_error_is_a_finding_and_is_fixed(check):
    path = script(MODEL + TRAINING.replace(".square()", ".detach().square()"))
    assert kinds(check("--fix", path)) == ["cut-graph"]
    assert path.read_text() == MODEL + TRAINING


def test_a_stale_optimizer_is_made_again_in_the_cell_that_outdated_it(check):
    again = "net = torch.nn.Linear(2, 1)"
    path = notebook(MODEL, again, TRAINING)
    assert kinds(check("--fix", path)) == ["not-updated"]
    assert nbformat.read(path, 4).cells[1].source == f"{again}\n{MODEL.splitlines()[-1]}"
    assert check(path).statuses == ["clean"]


def test_a_cell_that_only_makes_the_optimizer_gets_its_finding_and_no_fix(check):
    made = "import torch\nw = torch.ones(2, requires_grad=True) * 2\nopt = torch.optim.SGD([w], lr=0.1)"
    path = notebook(made, "w.sum().backward()")
    before = path.read_bytes()
    run = check("--fix", path)
    assert (kinds(run)[0], run.reports[0]["repair"]["verified"]) == ("not-updated", False)
    assert path.read_bytes() == before


def test_a_script_that_ends_by_switching_gradients_off_is_clean(check):
    run = check(script(MODEL + TRAINING + "torch.set_grad_enabled(False)\nnet(torch.ones(2))\n"))
    assert (run.code, run.statuses) == (0, ["clean"])

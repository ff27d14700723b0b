"""`--fix` and `--diff`: verified repairs only, and all of a file's or none."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from autograd_magic.cli.document import FileProblem
from autograd_magic.cli.fixes import write_fixes
from autograd_magic.cli.reading import read_document
from autograd_magic.cli.result import Check, Result
from autograd_magic.report import Report
from autograd_magic.schema import Edit, Repair
from tests.cli.files import FAULTY, REPAIRED, SETUP, SOUND, notebook, script, sources

CORE_CASES = sorted((Path(__file__).parents[1] / "cases").glob("core-*/notebook.py"))
LAYER = """\
import torch\r
class Gain(torch.nn.Module):\r
    def __init__(self):\r
        super().__init__()\r
        self.raw = torch.nn.Parameter(torch.ones(3))\r
        self.gain = self.raw.exp()\r
\r
    def forward(self, x):\r
        return x * self.gain\r
"""
KEEPS_LOSSES = """\
kept = []
for step in range(4):
    opt.zero_grad()
    loss = (w + w).sum()
    loss.backward()
    opt.step()
    kept.append(loss)
"""
TRAIN_LAYER = """\
import torch
from layer import Gain
model = Gain()
opt = torch.optim.SGD(model.parameters(), lr=0.01)
for _ in range(4):
    opt.zero_grad()
    model(torch.ones(3)).sum().backward()
    opt.step()
"""


@pytest.mark.parametrize("case", CORE_CASES, ids=lambda path: path.parent.name)
def test_a_fixed_case_runs_and_checks_clean(check, case):
    path = notebook(*re.split(r"(?m)^# %%.*\n", case.read_text())[1:])
    fixing = check("--fix", path)
    assert (fixing.code, fixing.file["status"], fixing.file["fixed"]) == (
        0,
        "findings",
        [str(path.absolute())],
    )
    exec("\n".join(sources(path)), {"__name__": "__main__"})
    assert check(path).file["status"] == "clean"


def test_each_faulty_cell_is_fixed_and_keeps_its_magic(command):
    path = notebook(SETUP, FAULTY, "assert step == 3", f"%%autograd_check\n{FAULTY}")
    run = command("--fix", path)
    assert run.out.endswith("train.ipynb: 2 findings; fixed 2 in train.ipynb\n")
    assert sources(path) == [SETUP, REPAIRED, "assert step == 3", f"%%autograd_check\n{REPAIRED}"]


def test_a_module_is_fixed_in_its_own_file_as_the_diff_says(command):
    module, path = script(LAYER, name="layer.py"), script(TRAIN_LAYER)
    run = command("--diff", path)
    assert (run.code, module.read_bytes()) == (1, LAYER.encode())
    assert "error[computed-once]" in run.err
    assert command("--fix", path).code == 0
    assert path.read_text() == TRAIN_LAYER
    assert b"x):\r\n        self.gain = self.raw.exp()\r\n" in module.read_bytes()
    subprocess.run(["git", "apply", "--reverse", "-p0"], input=run.out.encode(), check=True)
    assert module.read_bytes() == LAYER.encode()


def test_a_module_that_a_training_cell_imported_can_be_repaired_for_a_later_cell(check):
    script(LAYER, name="layer.py")
    run = check(notebook(SETUP, f"from layer import Gain\n{SOUND}", TRAIN_LAYER.replace("from layer", "#")))
    assert run.statuses == ["clean", "findings"]
    assert run.reports[1]["repair"]["verified"]


@pytest.mark.parametrize(
    "cells",
    [
        ["features = other.exp()", "assert features.grad_fn", SOUND.replace("w.square()", "(w * features)")],
        [KEEPS_LOSSES, "sum(kept).backward()"],
    ],
    ids=["a cell in between", "a later cell"],
)
def test_a_repair_that_breaks_another_cell_is_not_written(check, cells):
    path = notebook(SETUP + "other = torch.ones(3, requires_grad=True)", *cells)
    before = path.read_bytes()
    run = check("--fix", path)
    repair = run.reports[0]["repair"]
    assert (run.code, repair["verified"], path.read_bytes()) == (1, False, before)
    assert "not a run of the whole file" in repair["evidence"]


def repaired(document, *module_edits):
    cell = document.cells[0]
    edits = (Edit(None, None, document.path, cell.code, "after\n"), *module_edits)
    report = Report("findings", "", repair=Repair(("detach",), edits, True, ""))
    return Result((Check(cell.origin, "", report, "clean"),))


def test_a_link_stays_a_link_and_the_mode_is_kept(command):
    target = script("before\n", name="target.py")
    target.chmod(0o750)
    Path("link.py").symlink_to(target)
    document = read_document("link.py")
    write_fixes(document, repaired(document))
    assert Path("link.py").is_symlink()
    assert (target.read_text(), target.stat().st_mode & 0o777) == ("after\n", 0o750)
    assert sorted(os.listdir()) == ["link.py", "target.py"]


@pytest.mark.parametrize(
    ("meddle", "cause"),
    [
        (lambda: script("typed meanwhile\n"), "train.py has changed"),
        (lambda: script("typed meanwhile\n", name="layer.py"), "layer.py has changed"),
        (lambda: os.chmod("layer.py", 0o444), "layer.py is read-only"),
    ],
)
def test_nothing_is_written_unless_everything_can_be(command, meddle, cause):
    path, module = script("before\n"), script("before\n", name="layer.py")
    document = read_document("train.py")
    meddle()
    contents = path.read_text(), module.read_text()
    with pytest.raises(FileProblem, match=cause):
        write_fixes(document, repaired(document, Edit(None, None, str(module), "before\n", "after\n")))
    assert (path.read_text(), module.read_text()) == contents
    assert sorted(os.listdir()) == ["layer.py", "train.py"]


def test_a_repair_that_stops_an_earlier_cell_from_learning_is_not_written(check):
    forward = "def forward():\n    kept.append(w.square().sum())\n    return (w + w).sum()\n"
    earlier = "kept = []\nforward()\nopt.zero_grad()\n(kept.pop() + other.sum()).backward()\nopt.step()"
    later = "kept = []\n" + SOUND.replace("w.square().sum()", "forward()")
    path = notebook(f"{SETUP}other = torch.ones(3, requires_grad=True)\n{forward}", earlier, later)
    run = check("--fix", path)
    assert run.statuses == ["clean", "findings"]
    assert "whole file: in In [2], " in run.reports[1]["repair"]["evidence"]
    assert run.file["fixed"] == []

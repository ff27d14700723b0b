"""The work that a file costs, counted."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from autograd_magic.program.source import Source
from autograd_magic.program.training import Calls
from autograd_magic.schema import Origin
from tests.cli.files import PROGRAM, SETUP, SOUND, notebook, script

COUNT_CALLS = """\
import itertools, sys
calls = itertools.count()
sys.setprofile(lambda *_: next(calls))
marks = []
"""
MARK = "marks.append(next(calls))\n"
# The command shows no output, but it does quote an error.
TELL = "raise Exception(f'{marks[1] - marks[0]} {marks[3] - marks[2]}')\n"


def cell_script(*cells):
    return script("".join(f"# %%\n{cell}" for cell in cells))


@pytest.mark.parametrize("saved", [notebook, cell_script])
def test_a_cell_takes_no_more_calls_after_many_others(check, saved):
    cells = [f"def f{i}(x):\n    return x + {i}\nv{i} = f{i}(1)\n" for i in range(100, 400)]
    path = saved(COUNT_CALLS, MARK, *cells[:10], MARK, *cells[10:-10], MARK, *cells[-10:], MARK, TELL)
    early, late = map(int, check(path).file["error"].split()[-2:])
    assert late < 1.1 * early


def test_training_is_foreseen_through_earlier_cells_and_modules(check):
    script("def descend(loss):\n    loss.backward()", name="steps.py")
    helper = "from steps import descend\ndef advance():\n    descend(w.square().sum())"
    # Stopped at its backward pass and then checked, the cell would have added to the list for real.
    training = "begun.append(1)\nadvance()"
    run = check(notebook(SETUP + "begun = []", helper, training, "assert begun == [1]"))
    assert (run.code, run.statuses) == (0, ["clean"])


def test_a_guess_parses_only_what_the_cell_may_call():
    texts = ["def go():\n    rest()", "# def\ndef \\\n  rest():\n    loss.backward()", "def other(): pass"]
    sources, calls = [Source(Origin(None, None, None), text) for text in texts], Calls()
    for source in sources:
        calls.add(source)
    assert calls.may_train(Source(Origin(None, None, None), "go()"))
    assert ["tree" in vars(source) for source in sources] == [True, True, False]


@pytest.mark.slow
@pytest.mark.parametrize(("saved", "needed"), [(script, []), (notebook, ["IPython"])])
def test_slow_libraries_are_imported_only_if_needed_and_once(tmp_path, monkeypatch, saved, needed):
    monkeypatch.chdir(tmp_path)
    slow = ("IPython", "anywidget", "jinja2", "libcst", "nbformat", "torch")
    # Opened before any sandbox is, and inherited by every fork.
    hook = f"""\
import sys
log = open({str(tmp_path / "imports")!r}, "a", buffering=1)
sys.addaudithook(lambda event, about: event == "import" and about[0] in {slow} and print(about[0], file=log))
"""
    Path("hooks").mkdir()
    script(hook, name="hooks/sitecustomize.py")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path / "hooks"), *sys.path]))
    done = subprocess.run(
        [PROGRAM, "--format=json", "--budget=600", saved(SETUP + SOUND)], capture_output=True
    )
    assert json.loads(done.stdout)["files"][0]["status"] == "clean"
    assert sorted(Path("imports").read_text().split()) == [*needed, "torch"]


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere each process imports torch itself")
def test_the_collector_runs_but_not_through_torch(check):
    program = "import gc\nassert gc.isenabled() and id(torch.nn.Linear) not in map(id, gc.get_objects())"
    assert check(notebook(SETUP, program, SOUND)).code == 0

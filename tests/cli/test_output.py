"""Options, and what is printed."""

import json
import os
import re
import select
import signal
import subprocess
from pathlib import Path

import pytest

from autograd_magic import Report
from tests.cli.files import FAULTY, PROGRAM, SETUP, SOUND, notebook, script

MANUAL = (Path(__file__).parents[2] / "docs/command-line.md").read_text()


def test_json_has_the_documented_keys_and_html_has_every_report(check):
    run = check("--html", "all.html", notebook(SETUP, FAULTY, SOUND), "absent <b>.py")
    whole = json.loads(run.out)
    found, absent = whole["files"]
    assert (run.code, whole["schema"], list(whole)) == (2, 1, ["schema", "files"])
    assert list(found) == list(absent) == ["path", "status", "error", "notes", "fixed", "checks"]
    assert list(found["checks"][0]) == ["cell", "cell_id", "report"]
    assert (found["status"], absent["status"]) == ("findings", "could-not-check")
    assert "graph" not in run.reports[0]
    assert Report.from_dict(run.reports[0]).findings[0].tensors == ("state",)

    page = Path("all.html").read_text()
    assert re.findall("<h[12]>(.*?)</h", page)[:4] == [
        "train.ipynb",
        "train.ipynb, In [2]",
        "train.ipynb, In [3]",
        "absent &lt;b&gt;.py",
    ]


def test_the_example_in_the_manual(command):
    program, shown = re.findall(r"(?s)```(?:python|console)\n(.*?)```", MANUAL)[:2]
    path = script(program)
    run = command(path)
    assert run.code == 1
    assert set(shown.splitlines()[1:]) - {"  ..."} <= set(run.out.splitlines())


def test_help_says_that_it_runs_the_code_and_the_manual_has_every_option(command):
    text = command("--help").out
    assert "RUNS THE CODE" in text
    assert set(re.findall(r"--[a-z-]+", text)) - {"--help"} <= set(re.findall(r"--[a-z-]+", MANUAL))


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("", "required: FILE"),
        ("a.py --runs 0", "--runs must be"),
        ("a.py --budget nan", "--budget must be"),
        ("a.py --fix --diff", "not allowed with"),
        ("a.py --fix --diagnose-only", "looks for no repair"),
        ("a.py --diff --format json", "standard output"),
        ("--html a.ipynb b.ipynb", "would overwrite code"),
        ("a.py --html nowhere/a.html", "no such folder"),
        ("a.py --epochs 3", "unrecognized arguments"),
    ],
)
def test_a_bad_option_gets_one_line(command, words, cause):
    run = command(*words.split())
    assert (run.code, run.err.count("\n")) == (2, 1)
    assert cause in run.err


@pytest.mark.slow
def test_the_installed_program_can_be_interrupted_and_leaves_nothing(tmp_path):
    temporary, pipe = tmp_path / ("too long for a socket " * 5), tmp_path / "pipe"
    temporary.mkdir()
    os.mkfifo(pipe)  # the sandbox lets a pipe through
    program = "import time\nopen('lost', 'w')\nopen('pipe', 'wb', 0).write(b'.')\ntime.sleep(600)"
    words, environment = (
        [PROGRAM, script(program, tmp_path / "a.py")],
        {**os.environ, "TMPDIR": str(temporary)},
    )
    with (
        open(pipe, "r+b", buffering=0) as started,
        subprocess.Popen(words, cwd=tmp_path, env=environment, stderr=subprocess.PIPE) as process,
    ):
        select.select([started, process.stderr], [], [], 300)
        process.send_signal(signal.SIGINT)
        assert process.communicate()[1] == b"autograd-check: interrupted\n"
    assert process.returncode == 130
    assert sorted(os.listdir(tmp_path)) == ["a.py", "pipe", temporary.name]
    assert not list(temporary.glob("autograd-*"))

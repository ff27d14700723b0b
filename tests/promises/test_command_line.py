"""Each flag and exit status of `autograd-check` that has been released. Its JSON is in test_json.py."""

import importlib.metadata
import json
import subprocess
from pathlib import Path

import nbformat
import pytest

from tests.cli.files import FAULTY, SETUP, SOUND, notebook, script
from tests.promises.test_python import COUNTS, ONCE


def test_exit_statuses_and_the_highest_of_several(command):
    files = script(SETUP + SOUND, "sound.py"), script(SETUP + FAULTY, "faulty.py"), script(SETUP, "idle.py")
    runs = [command("--diagnose-only", *names) for names in (files[:1], files[1::-1], files[:0:-1])]
    assert [run.code for run in runs] == [0, 1, 2]
    assert "error[carried-state]" in runs[1].out


def test_an_interrupt_has_a_status_of_its_own(command):
    # The checked program is the one place where a test knows that the check is under way.
    presses_ctrl_c = "import multiprocessing, os, signal, time\n" + (
        "os.kill(multiprocessing.parent_process().pid, signal.SIGINT)\ntime.sleep(600)"
    )
    assert command("--allow-side-effects", script(presses_ctrl_c)).code == 130


def test_diff_prints_what_fix_writes(command):
    path = script(SETUP + FAULTY)
    run = command("--diff", path)
    assert (run.code, "carried-state" in run.err, path.read_text()) == (1, True, SETUP + FAULTY)
    assert command("--fix", path).code == 0
    exec(path.read_text(), {})
    subprocess.run(["git", "apply", "--reverse", "-p0"], input=run.out.encode(), check=True)
    assert path.read_text() == SETUP + FAULTY


def test_format_html_and_diagnose_only(command):
    run = command("--format", "json", "--html", "page.html", "--diagnose-only", script(SETUP + FAULTY))
    assert [(report["status"], report["repair"]) for report in run.reports] == [("findings", None)]
    assert "carried-state" in Path("page.html").read_text(encoding="utf-8")


def test_arguments_after_two_dashes_go_to_the_file(check):
    path = script(f"import sys\nassert sys.argv[1:] == ['--fix', '3']\n{SETUP}{SOUND}")
    assert check(path, "--", "--fix", "3").code == 0


def test_runs_default_to_two_for_a_cell_and_one_for_a_script(check):
    cells = f"{SETUP}shared = w.exp()", ONCE
    assert check("--diagnose-only", notebook(*cells)).statuses == ["findings"]
    assert check("--runs", "1", notebook(*cells)).statuses == ["clean"]
    once = script(f"{SETUP}assert 'ran' not in globals()\nran = True\n{SOUND}")
    assert "AssertionError" not in str(check(once).reports[0]["notes"])
    assert "AssertionError" in str(check("--runs", "2", once).reports[0]["notes"])


def test_budget_and_no_shorten(check):
    def printed(*options):
        return len(check(*options, script(SETUP + COUNTS)).reports[0]["output"].split())

    assert printed("--budget", "1e-6") < 300 == printed("--budget", "1e-6", "--no-shorten")


@pytest.mark.parametrize("options", [[], ["--allow-side-effects"]])
def test_allow_side_effects(check, tmp_path, options):
    check(*options, notebook(f"!touch {tmp_path / 'made'}", SETUP + SOUND))
    assert (tmp_path / "made").exists() == bool(options)


def test_version(command):
    run = command("--version")
    assert (run.code, run.out) == (0, f"autograd-check {importlib.metadata.version('autograd-magic')}\n")


def test_older_formats_of_notebook_and_patterns(command):
    for version in (2, 3):
        cell = {"cell_type": "code", "language": "python", "input": SETUP + SOUND, "outputs": []}
        content = {"nbformat": version, "metadata": {}, "worksheets": [{"cells": [cell], "metadata": {}}]}
        Path(f"{version}.ipynb").write_text(json.dumps(content))
    files = json.loads(command("--format=json", "*.ipynb").out)["files"]
    assert [(file["path"], file["status"]) for file in files] == [("2.ipynb", "clean"), ("3.ipynb", "clean")]


def test_tags_and_the_magics_own_line(check):
    tagged = [
        nbformat.v4.new_code_cell("1 / 0", metadata={"tags": [tag]})
        for tag in ("raises-exception", "skip-execution")
    ]
    cells = *tagged, SETUP, f"%%autograd_check -o report\n{SOUND}", "assert report.status == 'clean'"
    assert check(notebook(*cells)).code == 0

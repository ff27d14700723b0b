"""What Windows does to a program, as far as it can be brought about here, and an early Ctrl-C."""

import io
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from autograd_magic.cli.main import main
from tests.cli.files import FAULTY, PROGRAM, REPAIRED, SETUP, SOUND, script


@pytest.mark.slow
def test_a_cell_may_print_what_the_terminal_cannot_show(tmp_path):
    path = script(f"# %%\n{SETUP}print('✓ \\udc80')\n# %%\n{SOUND}", tmp_path / "训练.py")
    environment = {**os.environ, "PYTHONIOENCODING": "cp1252"}
    done = subprocess.run([PROGRAM, "--budget=600", path], env=environment, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    assert done.stdout.endswith(b".py: clean\n")


def test_patterns_are_expanded(check):
    Path("[old]/deep").mkdir(parents=True)
    for name in ("b.py", "a.py", "a[1].py", "a1.py", "[old]/c.py", "[old]/deep/d.py"):
        script("", name)
    run = check("?.py", "a.py", "a[1].py", "[old]/**/*.py", "*.ipynb")
    files = json.loads(run.out)["files"]
    paths = ["a.py", "b.py", "a[1].py", "[old]/c.py", "[old]/deep/d.py", "*.ipynb"]
    assert [Path(file["path"]).as_posix() for file in files] == paths
    assert files[-1]["error"] == "there is no such file"


@pytest.mark.parametrize(
    ("encoding", "comment"), [("utf-8-sig", "# ✓"), ("latin-1", "# coding: latin-1\n# é")]
)
def test_a_diff_has_the_bytes_of_the_file(tmp_path, monkeypatch, encoding, comment):
    def saved(loop):
        return f"{comment}\n{'; '.join(SETUP.splitlines())}; {loop}".replace("\n", "\r\n").encode(encoding)

    monkeypatch.chdir(tmp_path)
    Path("train.py").write_bytes(saved(FAULTY))
    pipe = io.TextIOWrapper(io.BytesIO(), encoding="cp1252", newline="\r\n")
    monkeypatch.setattr(sys, "stdout", pipe)
    assert main(["--budget=600", "--diff", "train.py"]) == 1
    subprocess.run(["git", "apply", "-p0"], input=pipe.buffer.getvalue(), check=True)
    assert Path("train.py").read_bytes() == saved(REPAIRED)


def test_a_crash_is_reported_where_there_is_no_sigkill(check, monkeypatch):
    monkeypatch.delattr(signal, "SIGKILL", raising=False)
    monkeypatch.setattr("multiprocessing.process.BaseProcess.kill", lambda process: process.terminate())
    run = check(script("import os, signal\nos.kill(os.getpid(), signal.SIGTERM)"))
    assert (run.code, run.err) == (2, "")
    assert run.file["error"].startswith("Python was ended by a signal")


@pytest.mark.slow
@pytest.mark.parametrize(("module", "start"), [("argparse", "fork"), ("torch", "fork"), ("torch", "spawn")])
def test_ctrl_c_during_a_slow_import_prints_one_line(tmp_path, module, start):
    """A terminal sends it to every process of the job."""
    hook = (
        f"lambda event, about: event == 'import' and about[0] == {module!r} and os.killpg(0, signal.SIGINT)"
    )
    script(f"import os, signal, sys\nsys.addaudithook({hook})", tmp_path / "sitecustomize.py")
    temporary = tmp_path / ("too long for a socket " * 5)
    temporary.mkdir()
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    done = subprocess.run(
        [PROGRAM, script(SETUP + SOUND, tmp_path / "train.py")],
        env=environment | ({"TMPDIR": str(temporary)} if start == "spawn" else {}),
        capture_output=True,
        start_new_session=True,
    )
    assert (done.returncode, done.stdout, done.stderr) == (130, b"", b"autograd-check: interrupted\n")

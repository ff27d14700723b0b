import json
import sys
from dataclasses import dataclass
from multiprocessing import forkserver

import pytest

from autograd_magic.cli.main import main


@dataclass
class Run:
    code: int
    out: str
    err: str

    @property
    def file(self):
        return json.loads(self.out)["files"][0]

    @property
    def reports(self):
        return [check["report"] for check in self.file["checks"]]

    @property
    def statuses(self):
        return [report["status"] for report in self.reports]


@pytest.fixture(scope="session")
def fork_server():
    """One server forks for all commands here, so it imports what any of them needs, not only the first."""
    if sys.platform == "linux":
        forkserver.set_forkserver_preload(
            ["autograd_magic.cli.shell", "libcst", "autograd_magic.cli.preload"]
        )
        forkserver.ensure_running()


@pytest.fixture
def command(tmp_path, monkeypatch, capfd, fork_server):
    """Runs `autograd-check` in an empty folder. The budget is such that no short loop is shortened."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        try:
            code = main(["--budget=600", *map(str, words)])
        except SystemExit as stop:
            code = stop.code
        return Run(code, *capfd.readouterr())

    return run


@pytest.fixture
def check(command):
    return lambda *words: command("--format=json", *words)

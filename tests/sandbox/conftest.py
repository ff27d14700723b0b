import textwrap
from pathlib import Path

import pytest

from autograd_magic.sandbox import DryRun


class Notebook(dict):
    """A namespace in which to run cells, for real or dry."""

    def run(self, source):
        # Under `python -c`, Python 3.13.0 takes that command for the text of any `<string>`.
        exec(compile(textwrap.dedent(source), "<notebook>", "exec"), self)

    def value(self, expression):
        return eval(expression, self)

    def dry_run(self, source, trials=2, **options):
        with DryRun(self, **options) as dry:
            for _ in range(trials):
                with dry.trial():
                    self.run(source)
        return dry

    def lost_by(self, source, trials=1):
        return [entry.name for entry in self.dry_run(source, trials).not_restored]


@pytest.fixture
def notebook(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    notebook = Notebook(__name__="__main__")
    notebook.run("import os, sys, torch, numpy as np\nfrom torch import nn\nfrom pathlib import Path")
    return notebook


@pytest.fixture
def disk(tmp_path):
    """Reads everything in the notebook's folder."""

    def read():
        return {
            str(path.relative_to(tmp_path)): path.is_file()
            and (path.read_bytes(), path.stat().st_mtime_ns, path.stat().st_mode)
            for path in Path(tmp_path).rglob("*")
        }

    return read

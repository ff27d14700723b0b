"""Notebooks with known answers: how to load them, run them, and judge a repair in plain PyTorch."""

import contextlib
import functools
import json
import os
import random
import re
import shutil
import sys
import tempfile
import textwrap
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.shells import open_shell

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

FOLDERS = sorted(path.parent for path in (Path(__file__).parent / "cases").glob("*/case.toml"))
MODES = ("fresh", "late")
ERRORS = ("second-backward", "inplace")  # the symptoms that raise
AMPLE = "--budget 200"  # so that a busy machine shortens no loop
TOLERANCE = 1e-4


@dataclass
class Notebook:
    """Cells, of which the last is the one to check, and the text of modules by file name."""

    cells: list
    modules: dict

    @classmethod
    def read(cls, folder, name="notebook.py"):
        paths = sorted(folder.glob("*.py"))
        modules = {p.name: p for p in paths if not p.name.startswith(("notebook", "fixed"))}
        if name != "notebook.py":
            modules |= {key: fixed for key in modules if (fixed := folder / f"fixed.{key}").exists()}
        cells = re.split(r"(?m)^# %%.*\n", (folder / name).read_text())[1:]
        return cls([cell.strip() for cell in cells], {key: path.read_text() for key, path in modules.items()})

    @property
    def sources(self):
        return [*self.cells, *self.modules.values()]

    @property
    def script(self):
        """The cells, as a case's file holds them."""
        *earlier, last = self.cells
        return "".join(f"# %%\n{cell}\n" for cell in earlier) + f"# %% check\n{last}\n"

    @property
    def text(self):
        return "".join(f"# {name}\n{text}\n" for name, text in self.modules.items()) + self.script

    @property
    def retains(self):
        return len(re.findall(r"retain_graph\s*=\s*True", "".join(self.sources)))

    def with_sources(self, sources):
        sources, count = list(sources), len(self.cells)
        modules = dict(zip(self.modules, sources[count:], strict=True))
        return Notebook([cell.strip() for cell in sources[:count]], modules)

    def repaired(self, edits):
        texts = {edit.before.strip(): edit.after for edit in edits if not edit.file}
        cells = [textwrap.dedent(cell) for cell in self.cells]  # as they were run
        texts = {textwrap.dedent(before): after for before, after in texts.items()}
        if not texts.keys() <= set(cells):
            raise ValueError("an edit's `before` is not the text of any cell")
        files = {Path(edit.file).name: edit.after for edit in edits if edit.file}
        return Notebook([texts.get(cell, cell) for cell in cells], self.modules | files)

    @contextlib.contextmanager
    def opened(self, folder=None):
        """In a new folder, or in this one, which must not exist."""
        with _temporary(folder) as folder, pytest.MonkeyPatch.context() as patch:
            for name, text in self.modules.items():
                Path(folder, name).write_text(text)
            patch.chdir(folder)
            patch.syspath_prepend(folder)
            with open_shell(folder) as session:
                for seed in (torch.manual_seed, np.random.seed, random.seed):
                    seed(0)
                yield session


@contextlib.contextmanager
def _temporary(folder):
    if folder:
        os.mkdir(folder, 0o700)
    folder = folder or tempfile.mkdtemp()
    try:
        yield folder
    finally:
        shutil.rmtree(folder)


@dataclass
class Case:
    """A notebook, its labels, and its reference repairs by the stem of their file."""

    notebook: Notebook
    labels: dict
    references: dict

    @classmethod
    def read(cls, folder):
        names = sorted(path.name for path in folder.iterdir() if re.fullmatch(r"fixed(_\d)?\.py", path.name))
        references = {Path(name).stem: Notebook.read(folder, name) for name in names}
        return cls(Notebook.read(folder), tomllib.loads((folder / "case.toml").read_text()), references)

    def write(self, folder):
        """A folder holds one repaired text of each module, so a reference that needs another is left out."""
        repaired = next(iter(self.references.values()), self.notebook).modules
        files = repaired | self.notebook.modules | {"notebook.py": self.notebook.script}
        files |= {f"fixed.{name}": text for name, text in repaired.items() if text != files[name]}
        files |= {
            f"{stem}.py": each.script for stem, each in self.references.items() if each.modules == repaired
        }
        # JSON's strings, lists and booleans are also TOML's.
        files["case.toml"] = "".join(f"{key} = {json.dumps(value)}\n" for key, value in self.labels.items())
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (folder / name).write_text(text)

    @property
    def notebooks(self):
        return [self.notebook, *self.references.values()]

    @property
    def culprit_groups(self):
        return self.labels.get("culprit_groups", [self.labels["culprits"]])

    @property
    def kinds(self):
        return {self.labels["kind"], *self.labels.get("also_kinds", [])}

    def changed(self, change, **labels):
        """The case with `change` made to the notebook and to each reference, and these labels replaced."""
        references = {name: change(reference) for name, reference in self.references.items()}
        return Case(change(self.notebook), self.labels | labels, references)


@dataclass
class Outcome:
    """What plain PyTorch makes of a notebook whose last cell is run twice."""

    error: str | None
    values: list | None = None  # of the label `observe`
    holds: bool = False  # a graph, where the label `holds` allows none


def observed(session, labels):
    with contextlib.suppress(NameError):  # the cell died before it made them
        return [_plain(value) for value in session[labels["observe"]]]


def _plain(value):
    """A subclass that a notebook defines could not be read back in another process."""
    tensor = torch.as_tensor(value).detach().clone()
    return tensor if type(tensor) is torch.Tensor else tensor.as_subclass(torch.Tensor).clone()


def outcome_in(session, notebook, labels):
    try:
        session.run(*notebook.cells, notebook.cells[-1])
        held = session[labels.get("holds", "[]")]
        holds = any(getattr(value, "grad_fn", None) is not None for value in held)
        return Outcome(None, observed(session, labels), holds)
    except Exception as error:
        return Outcome(f"{type(error).__name__}: {error}")


def outcome_of(notebook, labels):
    return _outcome_of(json.dumps([notebook.cells, notebook.modules, labels]))


@functools.lru_cache(maxsize=8)  # both modes of a case need the same plain runs, which are seeded
def _outcome_of(key):
    cells, modules, labels = json.loads(key)
    notebook = Notebook(cells, modules)
    with notebook.opened() as session:
        return outcome_in(session, notebook, labels)


def reach_last_cell(session, case, mode, *, check):
    """Run the earlier cells and, in late mode, the last until the fault has struck. Then check it."""
    *earlier, last = case.notebook.cells
    session.run(*["%load_ext autograd_magic"] * (check and mode == "fresh"), *earlier)
    if mode == "late":
        for _ in range(2 if case.labels["symptom"] in ERRORS else 1):
            session.error_of(last)
    if not check:
        return None
    report = session.check("%load_ext autograd_magic", last, options=AMPLE)
    assert not [note for note in report.notes if note.startswith("The picture is incomplete")]
    return report


def is_same(one, other, tolerance):
    if one is None or other is None:
        return one is other
    return len(one) == len(other) and all(
        a.shape == b.shape and torch.allclose(a, b.to(a.dtype), tolerance, tolerance / 100, equal_nan=True)
        for a, b in zip(one, other, strict=True)
    )


def flaw_of(repair, case, run=outcome_of):
    """Why a repair or an alternative is not right, or None if it is. `run` gives a notebook's outcome."""
    labels, references = case.labels, case.references.values()
    if not set(repair.remedies).isdisjoint(labels.get("wasteful", [])):
        return "uses a wasteful remedy"
    try:
        repaired = case.notebook.repaired(repair.edits)
    except ValueError as error:
        return str(error)
    if "retain" not in labels["remedies"] and repaired.retains > max(other.retains for other in references):
        return "keeps a needless retain_graph"
    outcome = run(repaired, labels)
    if outcome.error:
        return f"fails with {outcome.error}"
    if outcome.holds:
        return "still holds a graph"
    expected = (run(reference, labels).values for reference in references)
    if outcome.values is None or not any(is_same(outcome.values, values, TOLERANCE) for values in expected):
        return "learns something else"
    return None


def offers_right_alternative(repair, case, run=outcome_of):
    """Only the first two count: a long list would be right by chance."""
    return any(flaw_of(other, case, run) is None for other in repair.alternatives[:2])

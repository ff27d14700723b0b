"""What all tests share. Nothing here imports torch at once: the process that hands out tests needs none."""

import compileall
import gc
import os
import random
import signal
import sys
from pathlib import Path

import pytest

from tests import warm_kernels
from tests.shells import open_shell

ROOT = Path(__file__).parents[1]
# They import thousands of modules, and every later check in their process would search those.
LAST = ("tests/test_libraries.py", "tests/trackers/")

# For every process that a test starts, too. The models are tiny, and idle threads spin on the shared cores.
os.environ["OMP_NUM_THREADS"] = "1"
# If it is there, jsonschema has it build a parser for seconds, for a format that notebooks do not use.
sys.modules.setdefault("rfc3987_syntax", None)
# A shell's background job ignores Ctrl-C, and so would its children: the tests that interrupt would hang.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_configure():
    """Under PYTHONDONTWRITEBYTECODE, each kernel and command would compile the package anew."""
    compileall.compile_dir(ROOT / "autograd_magic", quiet=2)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Imports make next to no garbage, but set off one full collection after another."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.nodeid.startswith(LAST))


@pytest.fixture(autouse=True)
def older_objects_frozen():
    """Each dry run searches the process for models. This spares it the libraries, and other tests' models."""
    gc.collect()  # only what the last test left, which would otherwise stay frozen for good
    gc.freeze()


@pytest.fixture
def session(tmp_path, monkeypatch):
    """A seeded IPython shell in an empty folder, with torch imported and the extension loaded."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    with open_shell(tmp_path) as session:
        random.seed(0)
        session.run("import torch\nfrom torch import nn\ntorch.manual_seed(0);", "%load_ext autograd_magic")
        yield session


@pytest.fixture(scope="session")
def warm_kernel():
    """The name of a kernel that starts with torch imported, where a fork after that import is safe."""
    if sys.platform != "linux":
        yield "python3"
        return
    with warm_kernels.installed() as name:
        yield name

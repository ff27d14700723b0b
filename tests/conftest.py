import gc
import random
import sys

import pytest
import torch

from tests.shells import open_shell

# Workers share the cores, and the models are tiny.
torch.set_num_threads(1)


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

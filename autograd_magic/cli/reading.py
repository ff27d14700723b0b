"""Open a file that was named on the command line."""

from __future__ import annotations

import os
from pathlib import Path

from autograd_magic.cli.document import Document, FileProblem
from autograd_magic.cli.notebook_file import read_notebook
from autograd_magic.cli.script_file import read_script

READERS = {".ipynb": read_notebook, ".py": read_script}


def read_document(name: str) -> Document:
    """The notebook or script of that name. Raises FileProblem."""
    path = Path(os.path.abspath(name))
    try:
        if path.is_dir():
            raise FileProblem("it is a folder; name the notebooks or scripts in it")
        if path.suffix.lower() not in READERS:
            path.stat()
            raise FileProblem("it is neither a notebook (.ipynb) nor a Python script (.py)")
        data = path.read_bytes()
    except FileNotFoundError:
        raise FileProblem("there is no such file") from None
    except OSError as error:
        raise FileProblem(f"it cannot be read ({error.strerror})") from None
    if not data.strip():
        raise FileProblem("it is empty")
    return READERS[path.suffix.lower()](str(path), data)

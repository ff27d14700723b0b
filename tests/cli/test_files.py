"""Files as people save them are read, and written back with nothing changed but the fix."""

import codecs
import json
from pathlib import Path

import nbformat
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from autograd_magic.cli.document import with_line_feeds
from autograd_magic.cli.line_ends import with_ends_of
from autograd_magic.cli.notebook_file import read_notebook
from autograd_magic.cli.script_file import read_script
from tests.cli.files import FAULTY, REPAIRED, SETUP, new_notebook


def stored(training, version=4):
    output = nbformat.v4.new_output("stream", text=f'"source": [{FAULTY}] é')
    cells = [
        nbformat.v4.new_markdown_cell(FAULTY, id="a"),
        nbformat.v4.new_code_cell(SETUP, id="b", outputs=[output], metadata={"source": "é"}),
        nbformat.v4.new_raw_cell("not Python", id="c"),
        nbformat.v4.new_code_cell("", id="d"),
        nbformat.v4.new_code_cell(f"%%autograd_check --text\n# naïve\n{training}", id="e"),
    ]
    return nbformat.writes(new_notebook(*cells), version)


def reformatted(training, **style):
    return json.dumps(json.loads(stored(training)), **style)


NOTEBOOK_STYLES = {
    "jupyter": lambda code: stored(code).encode(),
    "bom": lambda code: stored(code).encode("utf-8-sig"),
    "utf-16": lambda code: codecs.BOM_UTF16_BE + stored(code).encode("utf-16-be"),
    "crlf file": lambda code: stored(code).replace("\n", "\r\n").encode(),
    "crlf cells": lambda code: stored(code).replace("\\n", "\\r\\n").encode(),
    "version 3": lambda code: stored(code, 3).encode(),
    "one line": lambda code: reformatted(code, separators=(",", ":")).encode(),
    "tabs": lambda code: ("\n" + reformatted(code, indent="\t") + "\n\n").encode(),
    "string sources": lambda code: json.dumps(nbformat.reads(stored(code), 4), indent=2).encode(),
    "odd escapes": lambda code: stored(code).replace("*", "\\u002A").encode(),
}
SCRIPT_STYLES = {
    "plain": lambda code: (SETUP + code).encode(),
    "bom": lambda code: (SETUP + code).encode("utf-8-sig"),
    "crlf": lambda code: (SETUP + code).replace("\n", "\r\n").encode(),
    "cr": lambda code: (SETUP + code).replace("\n", "\r").encode(),
    "mixed ends": lambda code: (SETUP + code.replace("\n", "\r\n")).encode(),
    "latin-1": lambda code: f"# coding: latin-1\n# é\n{SETUP}{code}".encode("latin-1"),
    "cells, no last end": lambda code: f"# %%\n{SETUP}\f\n#%% train\n{code}".rstrip().encode(),
}


@pytest.mark.parametrize(
    ("read", "save"),
    [pytest.param(read_notebook, save, id=f"ipynb {name}") for name, save in NOTEBOOK_STYLES.items()]
    + [pytest.param(read_script, save, id=f"py {name}") for name, save in SCRIPT_STYLES.items()],
)
def test_only_the_fix_changes(read, save):
    document = read("file", save(FAULTY))
    cell = document.cells[-1]
    assert document.revised({cell.origin: cell.code}) == save(FAULTY)
    assert document.revised({cell.origin: cell.code.replace(FAULTY[:-1], REPAIRED[:-1])}) == save(REPAIRED)


@given(st.text("ab\r\n"), st.text("ab\n"))
@example("\ra\n\n", "\n\n")
def test_line_ends_are_kept_whatever_the_edit(saved, edited):
    assert with_ends_of(saved, with_line_feeds(saved)) == saved
    assert with_line_feeds(with_ends_of(saved, edited)) == edited


def test_cells_are_numbered_as_the_notebook_shows_them():
    counts = [7, None, 3, 7, None]
    cells = [nbformat.v4.new_code_cell("x = 1", execution_count=count) for count in counts]
    document = read_notebook("file", nbformat.writes(new_notebook(*cells)).encode())
    assert [cell.origin.cell for cell in document.cells] == [7, 8, 3, 9, 10]
    assert [cell.origin.cell_id for cell in document.cells] == [cell.id for cell in cells]


def test_a_marker_inside_a_statement_starts_no_cell():
    text = 'a = """\n# %%\n"""\n@b\n# %%\ndef c():\n# %%\n    pass\n# %%time\n# %% [markdown]\n# words\n'
    assert [cell.line_offset for cell in read_script("file", text.encode()).cells] == [0, 9]


GOOD = stored(FAULTY).encode()
R_NOTEBOOK = GOOD.replace(b'\n "metadata": {}', b'\n "metadata": {"kernelspec": {"language": "R"}}')


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("absent.ipynb", None, "no such file"),
        (".", None, "a folder"),
        ("empty.ipynb", b"", "empty"),
        ("data.csv", b"a,b", "neither a notebook"),
        ("cut.ipynb", GOOD[:200], "truncated"),
        ("end.ipynb", GOOD[:-2], "truncated"),
        ("comma.ipynb", GOOD.replace(b'"a",', b'"a"'), "line 6 is not valid JSON"),
        ("merge.ipynb", GOOD.replace(b"[\n", b"[\n<<<<<<< HEAD\n", 1), "merge conflict"),
        ("page.ipynb", b"<!DOCTYPE html>", "web page"),
        ("large.ipynb", b"version https://git-lfs.example/spec/v1", "Git LFS"),
        ("other.ipynb", b"[1]", "not a notebook"),
        ("cells.ipynb", b'{"nbformat": 4, "cells": 3}', "not laid out as a notebook"),
        ("type.ipynb", GOOD.replace(b'"code"', b'"Code"', 1), "unknown type 'Code'"),
        ("future.ipynb", b'{"nbformat": 9}', "version 9"),
        ("ansi.ipynb", stored(FAULTY).encode("cp1252"), "not UTF-8"),
        ("r.ipynb", R_NOTEBOOK, "language is R"),
        ("syntax.py", b"x = 1\nprint 'x'\n", "line 2 is not valid Python"),
        ("wide.py", "x = 1".encode("utf-16"), "UTF-16"),
        ("ansi.py", "x = 1\n\n\ny = 'é'\n".encode("cp1252"), "line 4 is not utf-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_gets_one_line(command, name, data, cause):
    if data is not None:
        Path(name).write_bytes(data)
    run = command(name)
    assert (run.code, run.out, run.err.count("\n")) == (2, "", 1)
    assert run.err.startswith(f"{name}: could not check: ")
    assert cause in run.err

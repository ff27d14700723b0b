"""Each demo notebook runs from top to bottom in a real kernel, and shows what its prose says."""

import json
import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from autograd_magic import Report
from tests.shells import added_lines, only_finding

NOTEBOOKS = sorted((Path(__file__).parents[1] / "demo_notebooks").glob("*.ipynb"))
SECOND_TIME, IN_PLACE = "through the graph a second time", "modified by an inplace operation"
# PyTorch's error, the kind of finding, the tensor at fault, and a loss that only a model that learns reaches.
EXPECTED = {
    "colab_quick_start": (SECOND_TIME, "carried-state", "hidden", 0.01),
    "derived_parameter": (SECOND_TIME, "computed-once", "model.rate", 0.001),
    "graph_across_cells": (SECOND_TIME, "computed-once", "features", 0.15),
    "retain_graph_mask": (IN_PLACE, "carried-state", "position", 0.01),
    "reused_table": (SECOND_TIME, "reused-buffer", "level", 0.001),
    "stateful_lstm": (SECOND_TIME, "carried-state", "model.state[0]", 0.2),
    "wrong_detach": (SECOND_TIME, "cut-graph", "angles", 0.05),
    "tour": (SECOND_TIME, "carried-state", "hidden", 0.01),
}
RESULTS = """
import json
print(json.dumps([losses, report.to_dict(), globals().get("leak", report).to_dict()]))
"""
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def shown(cell):
    return [media_type for output in cell.outputs for media_type in output.get("data", ())]


@each_notebook
def test_shows_the_error_the_finding_and_a_fix_that_learns(path, tmp_path, monkeypatch, warm_kernel):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbformat.read(path, as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell(RESULTS, id="results"))
    # The tour makes its own imports, as for a newcomer: some of torch's then fall inside a dry run.
    kernel = "python3" if path.stem == "tour" else warm_kernel
    client = NotebookClient(notebook, kernel_name=kernel, startup_timeout=180, store_widget_state=False)
    client.execute(cwd=str(tmp_path))

    cells = {cell.id: cell for cell in notebook.cells}
    losses, *reports = json.loads("".join(output.text for output in cells["results"].outputs))
    report, last_report = map(Report.from_dict, reports)
    error, kind, tensor, low_loss = EXPECTED[path.stem]

    assert error in json.dumps(cells["error"].outputs)
    assert (only_finding(report).kind, only_finding(report).tensors[0]) == (kind, tensor)
    assert "application/vnd.jupyter.widget-view+json" in shown(cells["check"])
    assert set(added_lines(report.repair)) <= {line.strip() for line in cells["fix"].source.splitlines()}
    assert max(losses[-3:]) < low_loss < losses[0] / 3
    assert "image/png" in shown(cells["curve"])
    if "leak" in cells:
        assert only_finding(last_report).kind == "graph-leak"


@each_notebook
def test_is_stored_without_outputs_and_with_links_that_work(path):
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    assert "widgets" not in notebook.metadata
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)
    for link in re.findall(r"\]\((.+?)\)", "".join(cell.source for cell in notebook.cells)):
        assert (path.parent / link).exists()

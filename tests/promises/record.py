"""Store what a release writes: `PYTHONPATH=RELEASE python tests/promises/record.py tests/reports/COMMIT`.

It uses only what every release has. The tests call the same functions, for what today's code writes.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import nbformat

if __name__ == "__main__":
    sys.path.append(str(Path(__file__).parents[2]))  # last, so that the release's package is found first

from tests.notebooks import Notebook
from tests.promises.programs import FILES, MODULES, NOTEBOOK, PROGRAMS, SETUP

FOLDER = "/project"  # stands for the temporary one
ARGUMENTS = ("--format=json", "--budget=600", "--fix", *FILES)


def without_folder(data, folder):
    return json.loads(json.dumps(data).replace(str(Path(folder).resolve()), FOLDER))


def report_of(name):
    """A program's report, and its JSON."""
    with Notebook([], MODULES).opened() as session:
        report = session.check(SETUP, *PROGRAMS[name], options="--budget 600")
        return report, without_folder(report.to_dict(), ".")


def new_notebook(cells):
    kernelspec = {"name": "python3", "display_name": "Python 3", "language": "python"}
    cells = [nbformat.v4.new_code_cell(text, id=name) for name, text in cells.items()]
    return nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernelspec})


def write_files(folder):
    for name, content in FILES.items():
        if isinstance(content, list):
            content = nbformat.writes(new_notebook({f"cell-{n}": text for n, text in enumerate(content)}))
        Path(folder, name).write_text(content)


def record(target):
    from nbclient import NotebookClient

    def store(name, data):
        (target / name).write_text(json.dumps(data, separators=(",", ":")) + "\n")

    target.mkdir()
    store("reports.json", {name: report_of(name)[1] for name in PROGRAMS})
    with tempfile.TemporaryDirectory() as folder:
        write_files(folder)
        command = Path(sys.executable).with_name("autograd-check")
        printed = subprocess.run([command, *ARGUMENTS], cwd=folder, stdout=subprocess.PIPE).stdout
        store("command-line.json", without_folder(json.loads(printed), folder))
        client = NotebookClient(new_notebook(NOTEBOOK), allow_errors=True, record_timing=False)
        nbformat.write(client.execute(cwd=folder), target / "notebook.ipynb")


if __name__ == "__main__":
    record(Path(sys.argv[1]).resolve())

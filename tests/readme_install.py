"""Follow the README in a new environment: run its install command, then its example and the command line.

`make test-install` runs it, with the torch to install first. It needs only the standard library.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
README = (ROOT / "README.md").read_text()
RUN_CELLS = """
import json, sys
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance()
for cell in json.load(sys.stdin):
    shell.run_cell(cell, store_history=True).raise_error()
import autograd_magic
assert autograd_magic.__file__.startswith(sys.prefix), autograd_magic.__file__
"""
SAVE_PAGE = ["%autograd_check -o report --text", "report.save_html('report.html')"]


def blocks(language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", README)


def output_of(*command, status=0, **options):
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, **options)
    assert done.returncode == status, f"{command[0]} exited with {done.returncode}:\n{done.stdout}"
    return done.stdout


def install(prefix, torch):
    venv.create(prefix, with_pip=True, symlinks=True)
    os.environ["PATH"] = f"{prefix / 'bin'}{os.pathsep}{os.environ['PATH']}"
    os.environ.pop("PYTHONPATH", None)
    # Left to choose, pip may take a build for CUDA, of several gigabytes. Compiling it all takes a minute.
    output_of("pip", "install", "--no-compile", torch)
    command = next(line for line in "".join(blocks("sh")).splitlines() if "pip install" in line)
    print(command, flush=True)
    output_of("sh", "-c", command, cwd=ROOT)


def try_example():
    printed = output_of("python", "-c", RUN_CELLS, input=json.dumps([*blocks("python"), *SAVE_PAGE]))
    promised = [line for line in "".join(blocks("text")).splitlines() if line != "..."]
    assert promised
    for line in promised:
        assert " ".join(line.split()) in " ".join(printed.split()), f"{line!r} is not in:\n{printed}"
    assert "carried-state" in Path("report.html").read_text()


def try_command():
    Path("train.py").write_text(re.sub(r"(?m)^%.*\n", "", "".join(blocks("python"))))
    assert "carried-state" in output_of("autograd-check", "--budget=600", "--fix", "train.py")
    output_of("python", "train.py")


def find_sidebar(prefix):
    folder = prefix / "share/jupyter/labextensions/autograd-magic"
    entry = json.loads((folder / "package.json").read_text())["jupyterlab"]["_build"]["load"]
    assert (folder / entry).is_file()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)  # so that the clone is not on Python's path
        os.environ["IPYTHONDIR"] = os.path.join(scratch, "ipython")
        environment = Path(scratch, "venv")
        install(environment, torch=sys.argv[1])
        try_example()
        try_command()
        find_sidebar(environment)
    print("The installed package runs the README's example, and its command repairs a script.")

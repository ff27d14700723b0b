"""A real IPython shell, driven as a user would drive it."""

import atexit
import contextlib
import os
import sys
import tempfile
import textwrap

from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

LINEAR_MODEL = """
model = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
opt = torch.optim.SGD(model.parameters(), lr=0.1)
x, y = torch.randn(5, 3), torch.randn(5, 1)
"""
_profile = tempfile.TemporaryDirectory()  # one for all shells, which keep their history in memory
atexit.register(_profile.cleanup)


def tidy(cell):
    return textwrap.dedent(cell).strip("\n")


class Session:
    def __init__(self, shell):
        self.shell = shell

    def __getitem__(self, expression):
        return self.shell.ev(expression)

    def error_of(self, cell):
        result = self.shell.run_cell(cell, store_history=True)
        return result.error_before_exec or result.error_in_exec

    def run(self, *cells):
        for cell in cells:
            if error := self.error_of(tidy(cell)):
                raise error

    def check(self, *cells, options=""):
        """Run all cells but the last, and check that one."""
        self.run(*cells[:-1], f"%%autograd_check -o _report {options}\n{tidy(cells[-1])}")
        return self.shell.user_ns.pop("_report")


@contextlib.contextmanager
def open_shell(folder):
    """Afterwards, modules imported from `folder` are forgotten."""
    config = Config({"HistoryManager": {"hist_file": ":memory:"}, "InteractiveShell": {"xmode": "Minimal"}})
    main = sys.modules["__main__"]
    older_modules = set(sys.modules)
    InteractiveShell.clear_instance()
    shell = InteractiveShell.instance(config=config, ipython_dir=_profile.name)
    try:
        yield Session(shell)
    finally:
        shell.extension_manager.unload_extension("autograd_magic")
        shell.user_ns.clear()
        atexit.unregister(shell.atexit_operations)  # it would run a full collection for each shell
        InteractiveShell.clear_instance()
        sys.modules["__main__"] = main
        for name in sys.modules.keys() - older_modules:
            file = getattr(sys.modules[name], "__dict__", {}).get("__file__")
            if str(file).startswith(os.path.join(folder, "")):
                del sys.modules[name]


def only_finding(report):
    assert len(report.findings) == 1, [finding.message for finding in report.findings]
    return report.findings[0]


def added_lines(repair):
    """The lines of a verified repair that the original does not have, without their indentation."""
    assert getattr(repair, "verified", True), repair
    return [
        line.strip()
        for edit in repair.edits
        for line in edit.after.splitlines()
        if line not in edit.before.splitlines()
    ]

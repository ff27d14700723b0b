"""Python and its packages, as Homebrew, Windows, `pip install --target` and Colab lay them out."""

import json
import os
import subprocess
import sys
from pathlib import Path

from autograd_magic.program.modules import is_user_file
from tests.shells import LINEAR_MODEL

STEP = "model(x).sum().backward()"


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def test_a_python_whose_prefix_is_a_symbolic_link(tmp_path):
    (tmp_path / "opt").symlink_to(sys.base_prefix)
    program = f"""
import json, sys
sys.modules.pop("sysconfig", None)
sys.base_prefix = sys.base_exec_prefix = {str(tmp_path / "opt")!r}
from autograd_magic.program.modules import is_user_file
print(is_user_file(json.__file__), is_user_file({str(tmp_path / "own.py")!r}))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["False", "True"]


def test_other_spellings_of_a_library(tmp_path):
    (tmp_path / "link").symlink_to(os.path.dirname(json.__file__))
    assert not is_user_file(str(tmp_path / "link" / "decoder.py"))
    assert not is_user_file(os.path.join(os.path.dirname(json.__file__).swapcase(), "decoder.py"))
    assert not is_user_file(str(tmp_path / "Lib" / "Site-Packages" / "six.py"))


def test_what_pip_put_among_the_users_files_is_imported_once_and_left_alone(session):
    write(
        {
            "vendor/__init__.py": "import sys\nsys.vendor_imports += 1",
            "vendor-1.0.dist-info/RECORD": "vendor/__init__.py,,\nvendor-1.0.dist-info/RECORD,,\n",
            "own.py": "value = 1",
            "own.egg-info/SOURCES.txt": "own.py",
        }
    )
    assert (is_user_file("vendor/__init__.py"), is_user_file("own.py")) == (False, True)
    session.run("import sys\nsys.vendor_imports = 0")
    assert session.check(LINEAR_MODEL, f"import own, vendor\n{STEP}").status == "clean"
    assert ("vendor" in sys.modules, "own" in sys.modules) == (True, False)
    assert vars(sys).pop("vendor_imports") == 1


def test_a_package_of_the_users_is_not_left_half_imported(session):
    write(
        {
            "project/__init__.py": "name = 'project'",
            "project/empty/__init__.py": "",
            "project/plain/sizes.py": "width = 3",
        }
    )
    cell = f"import project.empty, project.plain.sizes\nproject.empty, project.plain.sizes.width\n{STEP}"
    assert session.check(LINEAR_MODEL, cell).status == "clean"
    session.run(cell)


HOOK = """
import importlib.util, sys

class Hook:
    def others(self, name):
        specs = (finder.find_spec(name, None) for finder in sys.meta_path if finder is not self)
        return next(filter(None, specs), None)

    def find_spec(self, name, path=None, target=None):
        return importlib.util.spec_from_loader(name, self) if name == "cv2" and self.others(name) else None

    def create_module(self, spec):
        real = self.others(spec.name)
        module = sys.modules[spec.name] = importlib.util.module_from_spec(real)
        real.loader.exec_module(module)
        module.is_hooked = True
        return module

    def exec_module(self, module):
        pass

hook = Hook()
"""


def test_an_import_hook_that_asks_every_other_finder(session, monkeypatch):
    """Colab has one for `cv2`, whose `imwrite` the dry run has to patch as it is imported."""
    write({"site-packages/cv2.py": "import posix\ndef imwrite(path, image):\n    posix.mkdir(path)"})
    session.run(HOOK)
    monkeypatch.syspath_prepend(os.path.abspath("site-packages"))
    monkeypatch.setattr(sys, "meta_path", [session["hook"], *sys.meta_path])
    cell = f"import cv2\nassert cv2.is_hooked\ncv2.imwrite(f'{{torch.rand(1).item()}}.png', x)\n{STEP}"
    assert session.check(LINEAR_MODEL, cell).status == "clean"
    assert not list(Path().glob("*.png"))

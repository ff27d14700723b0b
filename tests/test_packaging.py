"""The sdist, and the wheel that is built from it with no Node on the path."""

import email
import json
import os
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from autograd_magic.preflight import OLDEST_TORCH

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]


def build(target, source, folder):
    command = [sys.executable, "-m", "hatchling", "build", "--target", target, "--directory", folder]
    subprocess.run(command, cwd=source, env={**os.environ, "PATH": ""}, check=True, capture_output=True)
    return next(folder.iterdir())


@pytest.fixture(scope="module")
def sdist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    with tarfile.open(build("sdist", ROOT, tmp_path_factory.mktemp("sdist"))) as archive:
        archive.extractall(folder, filter="data")
    return next(folder.iterdir())


@pytest.fixture(scope="module")
def wheel(sdist, tmp_path_factory):
    with zipfile.ZipFile(build("wheel", sdist, tmp_path_factory.mktemp("wheel"))) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def text_of(wheel, ending):
    [name] = [name for name in wheel if name.endswith(ending)]
    return wheel[name].decode()


def test_the_sdist_has_the_sources_and_nothing_installed(sdist):
    for name in ("Makefile", "demo_notebooks/tour.ipynb", "labextension/src", "tests/cases"):
        assert (sdist / name).exists()
    assert not [*sdist.rglob("node_modules"), *sdist.glob(".venv*"), *sdist.glob("labextension/lib")]


def test_the_wheel_has_the_whole_package_and_the_command(wheel):
    files = (
        path for path in (ROOT / "autograd_magic").rglob("*") if path.is_file() and path.suffix != ".pyc"
    )
    packaged = {name for name in wheel if name.startswith("autograd_magic/")}
    assert packaged == {path.relative_to(ROOT).as_posix() for path in files}
    assert "autograd_magic/py.typed" in packaged
    assert "autograd-check = " in text_of(wheel, "entry_points.txt")


def test_the_wheel_has_the_extension_and_a_notice_for_each_package_in_it(wheel):
    extension = "share/jupyter/labextensions/autograd-magic"
    entry = json.loads(text_of(wheel, f"{extension}/package.json"))["jupyterlab"]["_build"]["load"]
    assert text_of(wheel, f"{extension}/{entry}")
    for package in json.loads(text_of(wheel, "third-party-licenses.json"))["packages"]:
        assert package["name"] in text_of(wheel, "/NOTICE")


def test_the_package_and_the_sidebar_have_one_version(wheel):
    version = email.message_from_string(text_of(wheel, "/METADATA"))["Version"]
    manifests = [text_of(wheel, "/package.json"), (ROOT / "labextension/package.json").read_text()]
    assert [json.loads(manifest)["version"] for manifest in manifests] == [version, version]


def test_the_lock_file_names_no_registry():
    packages = json.loads((ROOT / "labextension/package-lock.json").read_text())["packages"]
    assert [name for name, package in packages.items() if "resolved" in package] == []


def test_the_floors_are_the_versions_that_make_compat_runs(wheel):
    def versions(lines):
        requirements = [Requirement(line) for line in lines]
        return {r.name: min(Version(s.version) for s in r.specifier) for r in requirements if not r.marker}

    floors = versions(email.message_from_string(text_of(wheel, "/METADATA")).get_all("Requires-Dist"))
    pins = (ROOT / "tests/compat/oldest.txt").read_text().splitlines()
    assert floors == versions(line for line in pins if "==" in line)
    assert floors["torch"].release[:2] == OLDEST_TORCH

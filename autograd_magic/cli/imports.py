"""Import the user's modules as the file sandbox shows them, repairs included, and leave no bytecode."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import spec_from_file_location
from os.path import isfile
from pathlib import Path
from types import CodeType, ModuleType

from autograd_magic.program.modules import is_user_file


def import_from(folder: str) -> None:
    sys.path.insert(0, folder)
    sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder())


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) or _only_in_sandbox(name, path or sys.path)
        if spec and spec.origin and is_user_file(spec.origin):
            spec.loader = _Loader(name, spec.origin)
        return spec


def _only_in_sandbox(name: str, folders: Iterable[str]) -> ModuleSpec | None:
    """A module that an earlier cell wrote, as `%%writefile` does."""
    files = (Path(folder, f"{name.rpartition('.')[2]}.py") for folder in folders)
    return next((spec_from_file_location(name, file.absolute()) for file in files if isfile(file)), None)


class _Loader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        # Python's own loader opens files in native code, which the sandbox does not see.
        return compile(Path(self.path).read_bytes(), self.path, "exec", dont_inherit=True)

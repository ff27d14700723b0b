"""Find the user's own modules. Installed packages are never probed or edited."""

from __future__ import annotations

import functools
import itertools
import os
import re
import sys
import sysconfig
import tokenize
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from autograd_magic.program.source import Source
from autograd_magic.schema import Origin

MOST_MODULES = 200
_IMPORT = re.compile(r"\b(?:import|from) .*")


def _spellings(path: str) -> set[str]:
    """As given and with its links followed, as Homebrew needs. In one case, as Windows and macOS do."""
    return {os.path.abspath(path).casefold(), os.path.realpath(path).casefold()}


# Not left until first use: that is inside an import hook, and `sysconfig` imports.
_LIBRARY_FOLDERS = tuple(
    os.path.join(spelling, "")
    for folder in (
        os.path.dirname(os.path.dirname(__file__)),
        *map(sysconfig.get_path, ("stdlib", "platstdlib", "purelib", "platlib")),
    )
    for spelling in _spellings(folder)
)


def is_user_file(path: str) -> bool:
    """Is it Python source that belongs neither to Python, nor to an installed package?"""
    if not path.endswith(".py") or _is_in_library_folder(path.casefold()):
        return False
    return not _is_installed(os.path.abspath(path))


def _is_in_library_folder(spelling: str) -> bool:
    parts = spelling.split(os.sep)
    return "site-packages" in parts or "dist-packages" in parts or spelling.startswith(_LIBRARY_FOLDERS)


@functools.cache
def _is_installed(path: str) -> bool:
    """`pip install --target` may fill any folder, but leaves a record there of each file that it wrote."""
    if any(map(_is_in_library_folder, _spellings(path))):
        return True
    file = Path(path)
    try:
        return any(
            file.relative_to(folder).as_posix() in _recorded_in(folder, folder.stat().st_mtime_ns)
            for folder in file.parents
        )
    except OSError:
        return False


@functools.lru_cache(maxsize=256)
def _recorded_in(folder: Path, changed_at: int) -> frozenset[str]:
    records = (path.read_text("utf-8", "replace") for path in folder.glob("*.dist-info/RECORD"))
    return frozenset(line.rsplit(",", 2)[0].strip('"') for record in records for line in record.splitlines())


def is_user_module(module: object) -> bool:
    if not issubclass(type(module), ModuleType):
        return False
    path = object.__getattribute__(module, "__dict__").get("__file__")
    return isinstance(path, str) and is_user_file(path)


def user_modules(
    namespace: Mapping[str, Any], code: str, *, only_mentioned: bool = False
) -> list[ModuleType]:
    """The user's modules that `code` may import again, or that the variables (that it mentions) lead to."""
    values = map(namespace.get, re.findall(r"\w+", code)) if only_mentioned else namespace.values()
    pending = [*values, *map(sys.modules.get, _imported_names(code))]
    found: dict[int, ModuleType] = {}
    while pending and len(found) < MOST_MODULES:
        module = _home(pending.pop())
        if module and id(module) not in found and is_user_module(module) and vars(module) is not namespace:
            found[id(module)] = module
            pending += vars(module).values()
    return list(found.values())


def _imported_names(code: str) -> Iterator[str]:
    """Every word of each import, with its packages: `a.b` gives `a` too."""
    for word in re.findall(r"[\w.]+", " ".join(_IMPORT.findall(code))):
        yield from itertools.accumulate(word.split("."), "{}.{}".format)


def _home(value: Any) -> ModuleType | None:
    """The module that a value is, or was defined in."""
    kind = type(value)
    if issubclass(kind, ModuleType):
        return value  # type: ignore[no-any-return]
    if kind is FunctionType:
        name = value.__module__
    else:
        name = type.__getattribute__(value if issubclass(kind, type) else kind, "__dict__").get("__module__")
    return sys.modules.get(name) if isinstance(name, str) else None


def spec_of(module: str | None) -> object:
    """The module's spec, which is another object each time that it is loaded."""
    return getattr(sys.modules.get(module or ""), "__spec__", None)


def read_modules(modules: Iterable[ModuleType]) -> list[Source]:
    return list(filter(None, (read_module(module.__name__, str(module.__file__)) for module in modules)))


def read_module(name: str, path: str) -> Source | None:
    """The module's text, with its own line ends, so that an edit keeps them. None if it is unreadable."""
    try:
        with open(path, "rb") as file:
            encoding, _ = tokenize.detect_encoding(file.readline)
            file.seek(0)
            text = file.read().decode(encoding)
    except (OSError, SyntaxError, UnicodeError):
        return None
    return Source(Origin(None, None, path), text, module=name)

"""What `os.scandir` returns for a folder that exists only in an overlay. Its own types cannot be made."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from typing import Any


class OverlayDirEntry:
    """An `os.DirEntry` that asks the redirected `os` functions."""

    def __init__(self, folder_as_given: Any, folder: str, name: str) -> None:
        self.name: Any = os.fsencode(name) if isinstance(folder_as_given, bytes) else name
        self.path = os.path.join(folder_as_given, self.name)
        self._absolute = os.path.join(folder, name)

    def __fspath__(self) -> Any:
        return self.path

    def __repr__(self) -> str:
        return f"<DirEntry {self.name!r}>"

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self._absolute, follow_symlinks=follow_symlinks)

    def inode(self) -> int:
        return os.lstat(self._absolute).st_ino

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return os.path.isdir(self._absolute) and (follow_symlinks or not self.is_symlink())

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return os.path.isfile(self._absolute) and (follow_symlinks or not self.is_symlink())

    def is_symlink(self) -> bool:
        return os.path.islink(self._absolute)

    def is_junction(self) -> bool:
        return False


class Listing(Iterator[OverlayDirEntry]):
    def __init__(self, entries: Iterable[OverlayDirEntry]) -> None:
        self._entries = iter(entries)

    def __next__(self) -> OverlayDirEntry:
        return next(self._entries)

    def __enter__(self) -> Listing:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self._entries = iter(())

"""A view of the file system in which every change lands in a scratch folder.

A *path* is absolute and free of links, as the user's code sees it. A *location* is where its bytes are.
"""

from __future__ import annotations

import errno
import mmap
import os
import shutil
import stat

from autograd_magic.sandbox.cache_folders import CacheFolders

_MOST_LINKS = 40
_SYSTEM = ("/dev/", "/proc/", "/sys/", "\\\\.\\")


class Overlay:
    """Real files are only ever read. A change is made to a copy, or noted in memory."""

    def __init__(self, scratch: str) -> None:
        self.scratch = scratch
        self._is_used = mmap.mmap(-1, 1)  # shared with forked workers, whose writes the cell must see
        self._caches = CacheFolders()
        self._temporary: set[str] = set()
        # The real file or folder that shows at a path after a rename; None after a deletion.
        self._sources: dict[str, str | None] = {}

    @property
    def is_empty(self) -> bool:
        return not self._is_used[0]

    def resolve(self, given: str, follow: bool = True) -> str:
        """The path that a name stands for. `follow` says whether a final link is followed."""
        absolute = given if os.path.isabs(given) else os.path.join(os.getcwd(), given)
        path, pending = _split(self.unmap(absolute))
        links = 0
        while pending:
            part = pending.pop()
            path = os.path.dirname(path) if part == os.pardir else os.path.join(path, part)
            if (follow or pending) and not _is_system(path) and os.path.islink(link := self.locate(path)):
                if (links := links + 1) > _MOST_LINKS:
                    raise _error(errno.ELOOP, given)
                path, target = _split(os.path.join(os.path.dirname(path), os.readlink(link)))
                pending += target
        return path

    def unmap(self, location: str) -> str:
        """The path of a location in the scratch folder. Any other is returned as it is."""
        if not location.startswith(self.scratch + os.sep):
            return location
        rest = location[len(self.scratch) :]
        return f"{rest[1]}:{rest[2:] or os.sep}" if os.name == "nt" else rest

    def exempt_temporary(self, path: str) -> None:
        self._temporary.add(path)

    def is_exempt(self, path: str) -> bool:
        """Devices, libraries' caches and new temporary files are nobody's work, and stay real."""
        return _is_system(path) or self._caches.is_callers_own(path) or self._is_temporary(path)

    def locate(self, path: str) -> str:
        """Where to read. Nothing is at that location if nothing is at the path."""
        if self.is_empty or self.is_exempt(path):
            return path
        copy, real = self._copy(path), self._real(path)
        if real is None or (os.path.lexists(copy) and not (_is_folder(copy) and _is_folder(real))):
            return copy
        return real

    def prepare(self, path: str, keep_contents: bool = True) -> str:
        """Where to write."""
        if self.is_exempt(path):
            if self._caches.is_callers_own(path) and _is_folder(self._copy(os.path.dirname(path))):
                os.makedirs(os.path.dirname(path), exist_ok=True)  # it may exist only in the overlay
            return path
        self._is_used[0] = 1
        location, copy = self.locate(path), self._copy(path)
        if os.path.isdir(self.locate(os.path.dirname(path))):
            os.makedirs(os.path.dirname(copy), exist_ok=True)
        if location == copy or not os.path.lexists(location):
            return copy
        mode = os.lstat(location).st_mode
        if stat.S_ISDIR(mode):
            os.makedirs(copy, exist_ok=True)
        elif not (stat.S_ISREG(mode) or stat.S_ISLNK(mode)):
            return location  # a pipe or a socket has no contents to protect
        elif keep_contents:
            shutil.copy2(location, copy, follow_symlinks=False)
        else:
            os.close(os.open(copy, os.O_WRONLY | os.O_CREAT, stat.S_IMODE(mode)))
        return copy

    def prepare_new(self, path: str) -> str:
        if os.path.lexists(self.locate(path)):
            raise _error(errno.EEXIST, path)
        return self.prepare(path)

    def is_changed(self, folder: str) -> bool:
        return not self.is_empty and (self._real(folder) != folder or os.path.lexists(self._copy(folder)))

    def names(self, folder: str) -> list[str]:
        names = dict.fromkeys(os.listdir(self.locate(folder)))
        if _is_folder(self._copy(folder)):
            names.update(dict.fromkeys(os.listdir(self._copy(folder))))
        for path in self._sources:
            if os.path.dirname(path) == folder:
                names[os.path.basename(path)] = None
                if not os.path.lexists(self.locate(path)):
                    del names[os.path.basename(path)]
        return list(names)

    def remove(self, path: str, folder: bool) -> None:
        location = self.locate(path)
        if stat.S_ISDIR(os.lstat(location).st_mode) != folder:
            raise _error(errno.ENOTDIR if folder else errno.EISDIR, path)
        if folder and self.names(path):
            raise _error(errno.ENOTEMPTY, path)
        self._hide(path)

    def rename(self, old: str, new: str) -> None:
        """Real files are not copied, so renaming a large folder is as quick as it really is."""
        is_folder = stat.S_ISDIR(os.lstat(self.locate(old)).st_mode)
        if old == new:
            return
        if new.startswith(old + os.sep):
            raise _error(errno.EINVAL, old)
        if not os.path.isdir(self.locate(os.path.dirname(new))):
            raise _error(errno.ENOENT, new)
        if self.is_exempt(new):
            raise _error(errno.EXDEV, old)  # as between two disks: `shutil.move` then copies
        if os.path.lexists(self.locate(new)):
            self.remove(new, is_folder)
        self._hide(new)
        if self.is_exempt(old):
            shutil.move(old, self._copy(new))
            return
        if os.path.lexists(self._copy(old)):
            os.rename(self._copy(old), self._copy(new))
        self._sources[new] = self._real(old)
        for path in [path for path in self._sources if path.startswith(old + os.sep)]:
            self._sources[new + path[len(old) :]] = self._sources.pop(path)
        self._hide(old)

    def _hide(self, path: str) -> None:
        self._is_used[0] = 1
        copy = self._copy(path)
        os.makedirs(os.path.dirname(copy), exist_ok=True)  # marks the folder as changed
        if _is_folder(copy):
            shutil.rmtree(copy)
        elif os.path.lexists(copy):
            os.remove(copy)
        self._sources[path] = None

    def _copy(self, path: str) -> str:
        drive, rest = os.path.splitdrive(path)
        return os.path.join(self.scratch, drive.strip(":\\"), rest.lstrip(os.sep))

    def _real(self, path: str) -> str | None:
        ancestor = path
        while self._sources and ancestor != os.path.dirname(ancestor):
            if ancestor in self._sources:
                source = self._sources[ancestor]
                return source and source + path[len(ancestor) :]
            ancestor = os.path.dirname(ancestor)
        return path

    def _is_temporary(self, path: str) -> bool:
        while self._temporary and path != os.path.dirname(path):
            if path in self._temporary:
                return True
            path = os.path.dirname(path)
        return False


def _split(absolute: str) -> tuple[str, list[str]]:
    """The root, and the parts below it, last first."""
    drive, rest = os.path.splitdrive(absolute)
    parts = rest.replace(os.altsep or os.sep, os.sep).split(os.sep)
    return drive + os.sep, [part for part in reversed(parts) if part not in ("", os.curdir)]


def _is_system(path: str) -> bool:
    return path.startswith(_SYSTEM) and not (path + "/").startswith("/dev/shm/")


def _is_folder(location: str) -> bool:
    return os.path.isdir(location) and not os.path.islink(location)


def _error(number: int, path: str) -> OSError:
    return OSError(number, os.strerror(number), path)

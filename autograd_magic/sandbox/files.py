"""Route Python's file functions, and those of libraries that bypass them, through an overlay."""

from __future__ import annotations

import contextlib
import errno
import inspect
import os
import shutil
import stat
import tempfile
import threading
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from autograd_magic.sandbox.interrupts import Scope
from autograd_magic.sandbox.listing import Listing, OverlayDirEntry
from autograd_magic.sandbox.overlay import Overlay
from autograd_magic.sandbox.patching import Function, Patch, Patcher
from autograd_magic.sandbox.threads import Applies, confined, everywhere
from autograd_magic.torch_api import state

# Calls with one path: module, attribute, the path's position and keyword, and the kind of access.
_PATH_CALLS: tuple[tuple[str, str, int, str, str], ...] = (
    *(("os", name, 0, "path", "read") for name in ("stat", "access", "statvfs", "getxattr", "listxattr")),
    *(("os", name, 0, "path", "read link") for name in ("lstat", "readlink")),
    *(("os", name, 0, "path", "update") for name in ("chmod", "chown", "chflags", "utime", "truncate")),
    *(("os", name, 0, "path", "update") for name in ("setxattr", "removexattr")),
    *(("os", name, 0, "path", "update link") for name in ("lchmod", "lchown")),
    *(("os", name, 0, "path", "create") for name in ("mkdir", "mkfifo", "mknod")),
    ("os", "symlink", 1, "dst", "create"),
    ("os", "open", 0, "path", "by flags"),
    ("io", "open", 0, "file", "by mode"),
    ("sqlite3", "connect", 0, "database", "database"),
    ("numpy.lib._datasource", "open", 0, "path", "by mode"),
    ("safetensors", "serialize_file", 1, "filename", "write"),
    ("safetensors", "safe_open", 0, "filename", "read"),
    ("h5py", "File.__init__", 1, "name", "by mode"),
    ("pyarrow", "OSFile", 0, "path", "by mode"),
    ("pyarrow.dataset", "write_dataset", 1, "base_dir", "update"),
    ("pyarrow.parquet.core", "ParquetWriter.__init__", 1, "where", "write"),
    ("pyarrow.parquet.core", "read_table", 0, "source", "read"),
    ("pyarrow.feather", "write_feather", 1, "dest", "write"),
    ("pyarrow.ipc", "RecordBatchFileWriter.__init__", 1, "sink", "write"),
    ("pyarrow.ipc", "RecordBatchStreamWriter.__init__", 1, "sink", "write"),
    ("pyarrow.csv", "write_csv", 1, "output_file", "write"),
    ("cv2", "imwrite", 0, "filename", "write"),
    ("cv2", "imread", 0, "filename", "read"),
    ("cv2", "VideoWriter", 0, "filename", "write"),
    ("torchvision.io.image", "write_file", 0, "filename", "write"),
    ("torchvision.io.image", "read_file", 0, "path", "read"),
    # These hand the path to ffmpeg or ImageMagick, which matplotlib is allowed to run.
    ("matplotlib.animation", "AbstractMovieWriter.setup", 2, "outfile", "write"),
    ("matplotlib.animation", "FileMovieWriter.setup", 2, "outfile", "write"),
    *state.NATIVE_FILE_CALLS,
)
# On Windows each new Python makes more of these native, so that they no longer ask `os.stat`.
_PATH_TESTS = {
    **dict.fromkeys(("exists", "isfile", "isdir"), "read"),
    **dict.fromkeys(("lexists", "islink", "isjunction"), "read link"),
}


class _Inside(threading.local):
    flag = False  # this thread is in one of the sandbox's own calls, which are not redirected


class FileSandbox(Scope):
    """Inside it, files seem to change as usual. Outside, and if the process dies, none has.

    It can be entered again, and then starts from the real files. `namespaces` are searched, as every
    module is, for names such as the one that `from os import remove` binds.
    """

    def __init__(self, namespaces: Sequence[dict[str, Any]] = (), applies: Applies = everywhere) -> None:
        super().__init__()
        self._inside = _Inside()
        self._folders: dict[int, str] = {}  # by descriptor
        handlers: list[tuple[str, str, Function]] = [
            *((*call[:2], partial(self._one_path, *call[2:])) for call in _PATH_CALLS),
            *(
                (os.path.__name__, name, partial(self._test_path, access))
                for name, access in _PATH_TESTS.items()
                if not inspect.isfunction(getattr(os.path, name, None))
            ),
            ("os", "remove", partial(self._remove, False)),
            ("os", "unlink", partial(self._remove, False)),
            ("os", "rmdir", partial(self._remove, True)),
            ("os", "rename", self._rename),
            ("os", "replace", self._rename),
            ("os", "link", self._link),
            ("os", "listdir", self._listdir),
            ("os", "scandir", self._scandir),
            ("os", "chdir", self._chdir),
            ("os", "getcwd", self._getcwd),
            ("_winapi", "CopyFile2", self._copy_file),
        ]
        patches = [Patch(module, name, partial(self._call, handler)) for module, name, handler in handlers]
        patches.append(Patch("tempfile", "mkdtemp", self._temporary))
        patches.append(Patch("tempfile", "_mkstemp_inner", self._temporary))
        self.patcher = Patcher(confined(patches, applies), namespaces)

    def _open(self, stack: contextlib.ExitStack) -> None:
        scratch = os.path.realpath(tempfile.mkdtemp(prefix="autograd-magic-"))
        stack.callback(shutil.rmtree, scratch, ignore_errors=True)
        self._overlay = Overlay(scratch)
        self._folders.clear()
        with contextlib.suppress(FileNotFoundError):
            stack.callback(self._leave_scratch, os.getcwd())
        stack.enter_context(self.patcher.applied())

    def _leave_scratch(self, start: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            if os.getcwd().startswith(self._overlay.scratch):
                os.chdir(start)

    @contextlib.contextmanager
    def _unredirected(self) -> Iterator[None]:
        was_inside, self._inside.flag = self._inside.flag, True
        try:
            yield
        finally:
            self._inside.flag = was_inside

    def _call(self, handler: Function, original: Function, /, *args: Any, **kwargs: Any) -> Any:
        if self._inside.flag:  # the overlay's own calls
            return original(*args, **kwargs)
        try:
            self._inside.flag = True
            return handler(original, *args, **kwargs)
        except OSError as error:
            if isinstance(error.filename, str):
                error.filename = self._overlay.unmap(error.filename)
            raise
        finally:
            self._inside.flag = False

    def _resolve(self, given: Any, folder: int | None = None, follow: bool = True) -> str:
        name = os.fsdecode(given)
        if not name:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), name)
        if folder is not None and not os.path.isabs(name):
            name = os.path.join(self._folder(folder), name)
        return self._overlay.resolve(name, follow)

    def _folder(self, descriptor: int) -> str:
        known = self._folders.get(descriptor)
        with contextlib.suppress(OSError):
            if known and os.path.samestat(os.fstat(descriptor), os.stat(self._overlay.locate(known))):
                return known
        return os.readlink(f"/proc/self/fd/{descriptor}")  # fails where there is no telling

    def _one_path(
        self, position: int, keyword: str, kind: str, original: Function, /, *args: Any, **kwargs: Any
    ) -> Any:
        given = args[position] if position < len(args) else kwargs.get(keyword)
        if kind == "database" and isinstance(given, str) and given.startswith("file:") and kwargs.get("uri"):
            return self._database_uri(original, given, *args[1:], **kwargs)
        if not isinstance(given, (str, bytes, os.PathLike)) or "://" in os.fsdecode(given):
            return original(*args, **kwargs)
        if kind == "database" and given in ("", ":memory:"):
            return original(*args, **kwargs)
        if kwargs.get("opener"):  # it is given the path, and calls `os.open` by itself
            self._inside.flag = False
            return original(*args, **kwargs)
        access = _access(kind, args[position + 1 :], kwargs)
        if access.startswith("read") and self._overlay.is_empty and kind != "by flags":
            return original(*args, **kwargs)

        follow = access in ("read", "write", "update") and kwargs.get("follow_symlinks", True)
        path = self._resolve(given, kwargs.get("dir_fd"), follow)
        location = self._location(path, access)
        if location != path or os.path.abspath(os.fsdecode(given)) != path:
            kwargs.pop("dir_fd", None)
            replacement = os.fsencode(location) if isinstance(given, bytes) else location
            if position < len(args):
                args = (*args[:position], replacement, *args[position + 1 :])
            else:
                kwargs[keyword] = replacement
        result = original(*args, **kwargs)
        if kind == "by flags" and stat.S_ISDIR(os.fstat(result).st_mode):
            self._folders[result] = path
        return result

    def _test_path(self, access: str, original: Function, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return self._one_path(0, next(iter(kwargs), ""), access, original, *args, **kwargs)
        except (OSError, ValueError):
            return False

    def _location(self, path: str, access: str) -> str:
        if access.startswith("read"):
            return self._overlay.locate(path)
        if access == "create":
            return self._overlay.prepare_new(path)
        return self._overlay.prepare(path, keep_contents=access != "write")

    def _database_uri(self, original: Function, uri: str, /, *args: Any, **kwargs: Any) -> Any:
        parts = urlsplit(uri)
        if parts.path not in ("", ":memory:") and "mode=memory" not in parts.query:
            access = "read" if "mode=ro" in parts.query else "update"
            uri = f"file:{quote(self._location(self._resolve(unquote(parts.path)), access))}?{parts.query}"
        return original(uri, *args, **kwargs)

    def _temporary(self, original: Function, /, *args: Any, **kwargs: Any) -> Any:
        """Make a real temporary file or folder: libraries hand those to native code, and keep them."""
        makes_folder = original.__name__ == "mkdtemp"
        position = 2 if makes_folder else 0
        folder = args[position] if position < len(args) else kwargs.get("dir")
        if folder not in (None, tempfile.gettempdir()):
            return original(*args, **kwargs)
        with self._unredirected():
            made = original(*args, **kwargs)
            self._overlay.exempt_temporary(os.path.realpath(os.fsdecode(made if makes_folder else made[1])))
        return made

    def _remove(self, folder: bool, original: Function, /, path: Any, *, dir_fd: int | None = None) -> None:
        resolved = self._resolve(path, dir_fd, follow=False)
        if self._overlay.is_exempt(resolved):
            original(resolved)
        else:
            self._overlay.remove(resolved, folder)

    def _rename(self, original: Function, /, src: Any, dst: Any, **folders: int | None) -> None:
        old = self._resolve(src, folders.get("src_dir_fd"), follow=False)
        new = self._resolve(dst, folders.get("dst_dir_fd"), follow=False)
        if self._overlay.is_exempt(old) and self._overlay.is_exempt(new):
            original(old, new)
        else:
            self._overlay.rename(old, new)

    def _link(self, original: Function, /, src: Any, dst: Any, **options: Any) -> None:
        """Copies, since a write through a hard link would reach the real file."""
        old = self._overlay.locate(self._resolve(src, options.get("src_dir_fd")))
        new = self._resolve(dst, options.get("dst_dir_fd"), follow=False)
        shutil.copy2(old, self._location(new, "create"))

    def _copy_file(self, original: Function, /, src: Any, dst: Any, *args: Any) -> Any:
        old = self._overlay.locate(self._resolve(src))
        return original(old, self._location(self._resolve(dst), "write"), *args)

    def _changed_folder(self, given: Any) -> str | None:
        """The folder's path, unless listing the real one as given would be right."""
        if self._overlay.is_empty:
            return None
        folder = self._folder(given) if isinstance(given, int) else given or os.curdir
        path = self._resolve(folder)
        direct = os.path.abspath(os.fsdecode(folder)) == path
        return None if direct and not self._overlay.is_changed(path) else path

    def _listdir(self, original: Function, /, path: Any = None) -> Any:
        if (folder := self._changed_folder(path)) is None:
            return original(path)
        names = self._overlay.names(folder)
        return list(map(os.fsencode, names)) if isinstance(path, bytes) else names

    def _scandir(self, original: Function, /, path: Any = None) -> Any:
        if (folder := self._changed_folder(path)) is None:
            return original(path)
        shown = "" if isinstance(path, int) else os.fspath(path or os.curdir)
        return Listing([OverlayDirEntry(shown, folder, name) for name in self._overlay.names(folder)])

    def _chdir(self, original: Function, /, path: Any) -> None:
        folder = self._resolve(self._folder(path) if isinstance(path, int) else path)
        location = self._overlay.locate(folder)
        original(location if location == folder else self._overlay.prepare(folder))

    def _getcwd(self, original: Function, /) -> str:
        return self._overlay.unmap(original())


def _access(kind: str, following: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
    """Read, write (from empty), update or create. Some calls say which in the argument after the path."""

    def argument(keyword: str, default: object) -> Any:
        return following[0] if following else kwargs.get(keyword, default)

    if kind == "by mode":
        mode = str(argument("mode", "r"))
        if "x" in mode or mode == "w-":
            return "create"
        return "write" if "w" in mode else "update" if "a" in mode or "+" in mode else "read"
    if kind == "by flags":
        flags = argument("flags", 0)
        if flags & os.O_CREAT and flags & os.O_EXCL:
            return "create"
        if flags & os.O_TRUNC:
            return "write"
        return "update" if flags & (os.O_WRONLY | os.O_RDWR | os.O_CREAT) else "read"
    if kind == "by sharing":
        return "update" if argument("shared", False) else "read"
    return "update" if kind == "database" else kind

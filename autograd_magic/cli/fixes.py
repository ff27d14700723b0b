"""Turn a file's verified repairs into a diff, or write them."""

from __future__ import annotations

import contextlib
import difflib
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from autograd_magic.cli.document import Cell, Document, FileProblem
from autograd_magic.cli.notebook_file import Notebook
from autograd_magic.cli.result import Result
from autograd_magic.cli.script_file import decoded, encoded_like

_WRITABLE = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH  # `os.access` always says yes to root


class _Change(NamedTuple):
    path: str
    before: bytes
    after: bytes


def shown_path(path: str) -> str:
    """The path for a message: relative, if it is under the working folder."""
    here = Path.cwd()
    return str(Path(path).relative_to(here)) if Path(path).is_relative_to(here) else path


def diff(document: Document, result: Result) -> bytes:
    """The verified repairs as a unified diff: of a Python file's own bytes, and of a notebook cell by cell.

    Raises FileProblem.
    """
    changes = [change._replace(path=_diff_path(change.path)) for change in _changes(document, result)]
    if isinstance(document, Notebook):
        name = _diff_path(document.path)
        cells = [
            _Change(f"{name}:{edit.title}", _cell_bytes(cell, edit.before), _cell_bytes(cell, edit.after))
            for cell in document.cells
            if (edit := result.edits.get(cell.origin))
        ]
        changes = cells + [change for change in changes if change.path != name]
    return b"".join(
        line if line.endswith((b"\n", b"\r")) else line + b"\n\\ No newline at end of file\n"
        for change in changes
        for line in _unified(change)
    )


def _diff_path(path: str) -> str:
    return Path(shown_path(path)).as_posix()


def _cell_bytes(cell: Cell, code: str) -> bytes:
    return f"{(cell.header + code).rstrip()}\n".encode(errors="backslashreplace")


def _unified(change: _Change) -> Iterator[bytes]:
    before, after = change.before.splitlines(keepends=True), change.after.splitlines(keepends=True)
    name = os.fsencode(change.path)
    return difflib.diff_bytes(difflib.unified_diff, before, after, name, name)


def write_fixes(document: Document, result: Result) -> tuple[str, ...]:
    """Write the verified repairs, and return the paths written.

    Every file is made ready before any is replaced. Raises FileProblem.
    """
    changes = list(_changes(document, result))
    try:
        with contextlib.ExitStack() as stack:
            drafts = [stack.enter_context(_draft(change)) for change in changes]
            for change in changes:
                if Path(change.path).read_bytes() != change.before:
                    raise _changed_meanwhile(change.path)
            for draft, change in zip(drafts, changes, strict=True):
                os.replace(draft, os.path.realpath(change.path))
    except OSError as error:
        raise FileProblem(str(error)) from None
    return tuple(change.path for change in changes)


def _changes(document: Document, result: Result) -> Iterator[_Change]:
    cells = {cell.origin for cell in document.cells}
    if codes := {origin: edit.after for origin, edit in result.edits.items() if origin in cells}:
        yield _Change(document.path, document.data, document.revised(codes))
    for origin, edit in result.edits.items():
        if origin not in cells and origin.file:
            try:
                data = Path(origin.file).read_bytes()
            except OSError as error:
                raise FileProblem(str(error)) from None
            if decoded(data) != edit.before:
                raise _changed_meanwhile(origin.file)
            yield _Change(origin.file, data, encoded_like(data, edit.after))


def _changed_meanwhile(path: str) -> FileProblem:
    return FileProblem(f"{shown_path(path)} has changed since it was read")


@contextlib.contextmanager
def _draft(change: _Change) -> Iterator[str]:
    """The new contents, safely on disk beside the file, or beside its target if it is a link."""
    target = os.path.realpath(change.path)
    status = os.stat(target)
    if not os.access(target, os.W_OK) or not status.st_mode & _WRITABLE:
        raise FileProblem(f"{shown_path(change.path)} is read-only")
    descriptor, draft = tempfile.mkstemp(prefix=".autograd-", dir=os.path.dirname(target))
    try:
        with open(descriptor, "wb") as file:
            file.write(change.after)
            file.flush()
            os.fsync(descriptor)
        with contextlib.suppress(PermissionError, AttributeError):  # only root may, and not on Windows
            os.chown(draft, status.st_uid, status.st_gid)
        shutil.copystat(target, draft)
        os.utime(draft)  # editors and Python's bytecode cache go by the time
        yield draft
    finally:
        Path(draft).unlink(missing_ok=True)

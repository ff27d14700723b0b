"""What the process that runs a file does."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection

from autograd_magic import preflight
from autograd_magic.cli.document import Cell, Document
from autograd_magic.cli.result import Result
from autograd_magic.options import Options
from autograd_magic.views import wording


@dataclass(frozen=True)
class Job:
    """A file to check, with the options and its own arguments."""

    document: Document
    options: Options
    arguments: tuple[str, ...]


@dataclass(frozen=True)
class Finished:
    """The last message of a process. With `again`, the file has to be run once more from the top."""

    again: bool = False
    error: str | None = None


Message = str | Result | Finished  # progress, the result so far, or the end


def work(job: Job, result: Result, scratch: str, connection: Connection) -> None:
    """Walk the file once, going on from `result`, and send messages on the way.

    The process ends inside the sandbox, so that the user's threads and exit handlers never see real files.
    """
    _set_up_process(scratch)
    if objection := preflight.about_torch():
        connection.send(Finished(error=objection.rstrip(".")))
        return

    from autograd_magic.sandbox import FileSandbox, SideEffectGuard, Workers

    guard, process = SideEffectGuard(), os.getpid()
    is_allowed = job.options.allow_side_effects
    with FileSandbox(), Workers(is_allowed), contextlib.nullcontext() if is_allowed else guard:

        def send(message: Message) -> None:
            if os.getpid() == process:  # not a fork of the user's
                connection.send(message)

        try:
            _walk(job, result, lambda: guard.blocked, send)
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            where = f"{os.path.basename(frame.filename)}, line {frame.lineno}"
            send(Finished(error=f"autograd-check itself failed: {error!r} ({where})"))
        finally:
            for child in multiprocessing.active_children():
                child.kill()
            os._exit(0)


def _walk(
    job: Job, start: Result, blocked: Callable[[], Sequence[str]], send: Callable[[Message], None]
) -> None:
    from autograd_magic.cli.session import Session
    from autograd_magic.cli.walk import FileWalk

    title = ""

    def announce(cell: Cell) -> None:
        nonlocal title
        title = job.document.title(cell)
        send(title)

    session = Session(job.document, job.arguments, job.options, lambda step: send(f"{title}: {step}"))
    walk = FileWalk(job.document, session, start, send)
    again = walk.run(announce)
    if not again:
        send(_with_withheld(walk.result, session.skipped, blocked()))
    send(Finished(again))


def _with_withheld(result: Result, skipped: Sequence[str], blocked: Sequence[str]) -> Result:
    withheld = [*([f"Skipped {wording.some_names(skipped)}."] if skipped else []), *blocked]
    if not withheld:
        return result
    note = f"{' '.join(withheld)} `--allow-side-effects` lifts this."
    return replace(result, notes=(*result.notes, note))


def _set_up_process(scratch: str) -> None:
    # The code's own output, even that of native code, must not mix with ours.
    with open(os.devnull, "w") as nowhere:
        for descriptor in (1, 2):
            os.dup2(nowhere.fileno(), descriptor)
    # The old streams may lack a character, or go on writing to Windows' console, which they have just lost.
    for descriptor, name in ((1, "stdout"), (2, "stderr")):
        stream = os.fdopen(descriptor, "w", encoding="utf-8", errors="backslashreplace", closefd=False)
        vars(sys).update({name: stream, f"__{name}__": stream})
    tempfile.tempdir = scratch  # which the parent removes, however this process ends
    os.environ["MPLBACKEND"] = "Agg"  # so that `show()` returns
    multiprocessing.set_start_method(None, force=True)  # the default again, for `DataLoader`
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)

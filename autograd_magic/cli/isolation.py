"""Check each file in a process of its own, so that files share no state and a crash is only a message."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from multiprocessing.connection import Connection, wait
from typing import Any

from autograd_magic.cli.document import Document
from autograd_magic.cli.notebook_file import Notebook
from autograd_magic.cli.result import Result
from autograd_magic.cli.worker import Finished, Job, Message, work

_SECONDS_TO_EXIT = 5
_HIGHEST_PLAIN_STATUS = 255


def check_document(job: Job, progress: Callable[[str], None]) -> Result:
    """Walk the file, and again in a new process whenever a repair changes code that has already run."""
    result, again = Result(), True
    while again:
        result, again = _one_walk(job, result, progress)
        if result.unconfirmed and result.error:
            result = result.with_repair_withdrawn(result.error)
    if not result.checks and not result.error:
        return replace(result, error="nothing in it ran a backward pass")
    return result


def _one_walk(job: Job, result: Result, progress: Callable[[str], None]) -> tuple[Result, bool]:
    """The result after one more walk, and whether it takes another."""
    with _output_discarded():
        context, doing = _context(job.document), "the start"
    receiver, sender = context.Pipe(duplex=False)
    with tempfile.TemporaryDirectory(prefix="autograd-", ignore_cleanup_errors=True) as scratch, receiver:
        # Libraries take any other name to mean that they run in a worker of theirs.
        process = context.Process(target=work, args=(job, result, scratch, sender), name="MainProcess")
        try:
            with sender, _output_discarded():
                process.start()
        except (OSError, EOFError) as error:
            return replace(result, error=f"no process could be started to run it ({error!r})"), False
        try:
            for message in _messages(receiver, process.sentinel):
                if isinstance(message, Finished):
                    process.join(timeout=_SECONDS_TO_EXIT)
                    return replace(result, error=message.error or result.error), message.again
                if isinstance(message, Result):
                    result = message
                else:
                    progress(doing := message)
            process.join(timeout=_SECONDS_TO_EXIT)
        finally:
            process.kill()
            process.join()
    crash = f"Python {_ending(process.exitcode)} at {doing.partition(':')[0]}"
    if result.unconfirmed:
        return result.with_repair_withdrawn(crash), True
    return replace(result, error=crash), False


def _context(document: Document) -> Any:
    if sys.platform == "linux":  # elsewhere, forking after `import torch` is not safe
        from multiprocessing import forkserver

        shell = ["autograd_magic.cli.shell"] if isinstance(document, Notebook) else []
        with contextlib.suppress(OSError):  # TMPDIR may be too long a path for its socket
            forkserver.set_forkserver_preload([*shell, "autograd_magic.cli.preload"])
            forkserver.ensure_running()
            return multiprocessing.get_context("forkserver")
    return multiprocessing.get_context("spawn")


@contextlib.contextmanager
def _output_discarded() -> Iterator[None]:
    """Silence the processes that start inside it. At Ctrl-C, each would print its own traceback."""
    with contextlib.ExitStack() as stack, open(os.devnull, "wb") as nowhere:
        for descriptor, stream in ((1, sys.stdout), (2, sys.stderr)):
            if stream:  # it is None if the shell has closed it
                stream.flush()
                stack.callback(os.close, kept := os.dup(descriptor))
                stack.callback(os.dup2, kept, descriptor)
                os.dup2(nowhere.fileno(), descriptor)
        yield


def _messages(receiver: Connection, sentinel: int) -> Iterator[Message]:
    """What the process sends until it ends. Its own children may keep the pipe open for longer."""
    while receiver in wait([receiver, sentinel]):
        try:
            yield receiver.recv()
        except (EOFError, OSError):
            return


def _ending(code: int | None) -> str:
    if code is None or code >= 0:
        # Windows reports a crash as a status, which is known by its hexadecimal: 0xc0000005.
        status = hex(code) if code and code > _HIGHEST_PLAIN_STATUS else code
        return f"ended abruptly, with status {status},"
    hint = ", perhaps for want of memory," if -code == getattr(signal, "SIGKILL", None) else ""
    return f"was ended by a signal ({signal.strsignal(-code)}){hint}"

"""Mute or refuse what could not be undone: trackers, uploads, connections and other programs."""

from __future__ import annotations

import contextlib
import errno
import inspect
import os
import re
import shlex
import socket
from collections.abc import Iterable, Iterator
from typing import Any

from autograd_magic.sandbox.interrupts import Scope
from autograd_magic.sandbox.patching import Function, Patch, Patcher
from autograd_magic.sandbox.threads import Applies, confined, everywhere
from autograd_magic.sandbox.trackers import tracker_patches

# These run programs to learn about the machine, to compile or to start workers, and keep the answers.
_TRUSTED_WITH_PROGRAMS = frozenset(
    {"platform", "ctypes", "uuid", "torch", "triton", "numba", "joblib", "matplotlib", "debugpy"}
)
_PLUMBING = frozenset({"subprocess", "os", "asyncio"})
_PLAIN_MKDIR = re.compile(r"""\s*mkdir\s+(-p\s+)?(?!-)(?P<folders>[^;&|<>$*?{}~`#\n]+)\s*""")


class SideEffectGuard(Scope):
    """Inside it, nothing is logged, uploaded, connected to or run. It can be entered again.

    It needs a file sandbox around it, and can join that one's patcher, `outer`: each searches every module.
    """

    def __init__(self, outer: Patcher | None = None, applies: Applies = everywhere) -> None:
        super().__init__()
        self._blocked: dict[str, None] = {}
        patches = tracker_patches(self._blocked.setdefault, self._stack)
        patches += [
            Patch("socket", "socket.connect", self._connect),
            Patch("socket", "socket.connect_ex", self._connect_ex),
            Patch("subprocess", "Popen.__init__", self._popen),
            Patch("os", "system", self._system),
        ]
        self._patcher = Patcher([])
        (outer or self._patcher).add(confined(patches, applies))

    @property
    def blocked(self) -> tuple[str, ...]:
        """A sentence for each side effect that was tried."""
        return tuple(self._blocked)

    def _open(self, stack: contextlib.ExitStack) -> None:
        stack.enter_context(self._patcher.applied())

    def _refuses(self, connection: socket.socket, address: Any) -> bool:
        is_tcp = (
            connection.family in (socket.AF_INET, socket.AF_INET6) and connection.type == socket.SOCK_STREAM
        )
        # Windows builds `socketpair`, which every event loop needs, from a TCP connection.
        if not is_tcp or any(function.endswith("socketpair") for _, function in _callers()):
            return False
        self._blocked[f"A connection to {address[0]}:{address[1]} was refused."] = None
        return True

    def _connect(self, original: Function, connection: socket.socket, address: Any, /) -> Any:
        if self._refuses(connection, address):
            reason = "a dry run makes no connections; --allow-side-effects lets it"
            raise ConnectionRefusedError(errno.ECONNREFUSED, reason)
        return original(connection, address)

    def _connect_ex(self, original: Function, connection: socket.socket, address: Any, /) -> Any:
        return errno.ECONNREFUSED if self._refuses(connection, address) else original(connection, address)

    def _skips(self, command: Any, folder: Any = None) -> bool:
        caller = next((package for package, _ in _callers() if package not in _PLUMBING), "")
        if caller in _TRUSTED_WITH_PROGRAMS:
            return False
        is_line = isinstance(command, (str, bytes, os.PathLike))
        words = os.fsdecode(command).split() if is_line else list(map(os.fsdecode, command))
        if not made_folders(os.fsdecode(command) if is_line else shlex.join(words), folder):
            self._blocked[f"The program `{os.path.basename(program_of(words))}` was not run."] = None
        return True

    def _popen(self, original: Function, /, *args: Any, **kwargs: Any) -> Any:
        """Starts a shell that does nothing, so that pipes, waiting and the exit status work as usual."""
        call = inspect.signature(original).bind(*args, **kwargs)
        if self._skips(call.arguments["args"], call.arguments.get("cwd")):
            call.arguments.update(args="exit 0", shell=True, executable=None, cwd=None)
        return original(*call.args, **call.kwargs)

    def _system(self, original: Function, /, command: Any) -> Any:
        return 0 if self._skips(command) else original(command)


def program_of(words: Iterable[str]) -> str:
    """The program that a command runs. No message gives its arguments, which may hold a secret."""
    return next((word for word in words if "=" not in word), "")


def made_folders(command: str, within: Any = None) -> bool:
    """If the command is a plain `mkdir`, do that in the file sandbox: the code will write there next."""
    if match := _PLAIN_MKDIR.fullmatch(command):
        with contextlib.suppress(OSError, ValueError):
            for folder in shlex.split(match["folders"].replace(os.sep, "/")):
                os.makedirs(os.path.join(os.fsdecode(within or ""), folder), exist_ok=True)
            return True
    return False


def _callers() -> Iterator[tuple[str, str]]:
    """The package and function of each frame outside the sandbox, innermost first."""
    frame = inspect.currentframe()
    while frame is not None:
        module = str(frame.f_globals.get("__name__"))
        if not module.startswith(__package__):
            yield module.partition(".")[0], frame.f_code.co_name
        frame = frame.f_back

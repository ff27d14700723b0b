"""Mute or refuse what could not be undone: trackers, uploads, connections and other programs."""

from __future__ import annotations

import contextlib
import errno
import inspect
import os
import socket
from collections.abc import Callable, Iterator
from typing import Any

from autograd_magic.sandbox.interrupts import Scope
from autograd_magic.sandbox.patching import Patch, Patcher
from autograd_magic.sandbox.threads import Applies, confined, everywhere
from autograd_magic.sandbox.trackers import tracker_patches

Function = Callable[..., Any]

# These run programs to learn about the machine, to compile or to start workers, and keep the answers.
_TRUSTED_WITH_PROGRAMS = frozenset(
    {"platform", "ctypes", "uuid", "torch", "triton", "numba", "joblib", "matplotlib", "debugpy"}
)
_PLUMBING = frozenset({"subprocess", "os", "asyncio"})


class SideEffectGuard(Scope):
    """Inside it, nothing is logged, uploaded, connected to or run. It can be entered again.

    Each patcher searches every module for aliases, so it can join the `outer` one of the sandbox around it.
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

    def _skips(self, command: Any) -> bool:
        caller = next((package for package, _ in _callers() if package not in _PLUMBING), "")
        if caller in _TRUSTED_WITH_PROGRAMS:
            return False
        words = os.fsdecode(command).split() if isinstance(command, (str, bytes, os.PathLike)) else command
        # Only the program is named, as its arguments may hold a secret.
        program = next((os.fsdecode(word) for word in words if "=" not in os.fsdecode(word)), "")
        self._blocked[f"The program `{os.path.basename(program)}` was not run."] = None
        return True

    def _popen(self, original: Function, /, *args: Any, **kwargs: Any) -> Any:
        """Starts a shell that does nothing, so that pipes, waiting and the exit status work as usual."""
        call = inspect.signature(original).bind(*args, **kwargs)
        if self._skips(call.arguments["args"]):
            call.arguments.update(args="exit 0", shell=True, executable=None, cwd=None)
        return original(*call.args, **call.kwargs)

    def _system(self, original: Function, /, command: Any) -> Any:
        return 0 if self._skips(command) else original(command)


def _callers() -> Iterator[tuple[str, str]]:
    """The package and function of each frame outside the sandbox, innermost first."""
    frame = inspect.currentframe()
    while frame is not None:
        module = str(frame.f_globals.get("__name__"))
        if not module.startswith(__package__):
            yield module.partition(".")[0], frame.f_code.co_name
        frame = frame.f_back

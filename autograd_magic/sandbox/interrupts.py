"""Keep an interrupt from breaking off clean-up."""

from __future__ import annotations

import contextlib
import signal
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import TypeVar

Self = TypeVar("Self", bound="Scope")


@contextlib.contextmanager
def interrupts_deferred() -> Iterator[None]:
    """Hold back Ctrl-C, and Jupyter's stop button, until the block has ended."""
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield  # no signal can raise here
        return
    received = []
    signal.signal(signal.SIGINT, lambda number, _: received.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if received:
            handler(signal.SIGINT, None)


class Scope(ABC):
    """A context manager that is never left half entered or half cleaned up."""

    def __init__(self) -> None:
        self._stack = contextlib.ExitStack()

    @abstractmethod
    def _open(self, stack: contextlib.ExitStack) -> None:
        """Set up, and push what undoes each step."""

    def __enter__(self: Self) -> Self:
        try:
            with interrupts_deferred():
                self._open(self._stack)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error: object) -> None:
        with interrupts_deferred():
            self._stack.close()

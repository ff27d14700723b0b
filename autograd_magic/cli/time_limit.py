"""Interrupt code that takes too long, as Ctrl-C would."""

from __future__ import annotations

import contextlib
import signal
import threading
from collections.abc import Iterator


class OutOfTime(KeyboardInterrupt):
    """The time limit has passed."""


@contextlib.contextmanager
def time_limit(seconds: float | None) -> Iterator[None]:
    """Raise `OutOfTime` in the main thread once that time is over. None sets no limit.

    It comes as SIGINT, which a dry run holds back while it cleans up.
    """
    if seconds is None:
        yield
        return
    is_inside = True

    def stop(*_: object) -> None:
        if is_inside:
            raise OutOfTime

    timer = threading.Timer(min(seconds, threading.TIMEOUT_MAX), _interrupt)
    handler = signal.signal(signal.SIGINT, stop)
    try:
        timer.start()
        yield
    finally:
        is_inside = False
        timer.cancel()
        timer.join()
        signal.signal(signal.SIGINT, handler)


def _interrupt() -> None:
    if hasattr(signal, "pthread_kill"):  # which also wakes a sleep
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
    else:
        signal.raise_signal(signal.SIGINT)

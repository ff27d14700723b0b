"""End a thread from outside, as Ctrl-C ends the main one."""

from __future__ import annotations

import ctypes
import sys
import threading
import time
import weakref
from collections.abc import Collection
from functools import partial
from types import FrameType
from typing import Any

_RELEASES = ("__exit__", "release")
_PAUSE = 0.05  # seconds: a loop around a bare `except` never ends, but need not spin

# With the modules whose code each may no longer run.
_barred: weakref.WeakKeyDictionary[threading.Thread, Collection[str]] = weakref.WeakKeyDictionary()


class Stopped(BaseException):
    """The trial that started this thread is over."""

    def __init__(self) -> None:
        # A profile hook can only be set by its own thread, and that is where an exception is made.
        _arm()


def is_running(thread: threading.Thread) -> bool:
    """Like `is_alive`, which before Python 3.13 is false for good once an interrupt has struck in `join`."""
    return thread in threading.enumerate()


def stop(thread: threading.Thread) -> None:
    """Raise `Stopped` in the thread. If it is blocked in native code, that happens as it returns."""
    if is_running(thread):
        ctypes.pythonapi.PyThreadState_SetAsyncExc(
            ctypes.c_ulong(thread.ident or 0), ctypes.py_object(Stopped)
        )


def bar(thread: threading.Thread, modules: Collection[str]) -> None:
    """Stop it again, and fail each call that those modules make on it: no `finally` may save a model now."""
    _barred[thread] = modules
    stop(thread)


def is_barred(thread: threading.Thread) -> bool:
    return thread in _barred


def _arm() -> None:
    """Hook this thread's calls. The hook is told its thread, as it outlasts `threading`'s record of it."""
    sys.setprofile(partial(_gate, threading.current_thread()))


def _gate(thread: threading.Thread, frame: FrameType, event: str, function: Any) -> None:
    if event == "call":
        caller, name = frame.f_back, frame.f_code.co_name
    elif event == "c_call":
        caller, name = frame, function.__name__
    else:
        return
    modules = _barred.get(thread, ())
    if caller and caller.f_globals.get("__name__") in modules and name not in _RELEASES:
        time.sleep(_PAUSE)
        # Python drops a hook that raises. A trace hook hears of the exception, and puts this one back.
        caller.f_trace = _rearm
        sys.settrace(_rearm)
        raise Stopped


def _rearm(frame: FrameType, event: str, argument: object) -> None:
    _arm()

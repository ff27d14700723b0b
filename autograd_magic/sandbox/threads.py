"""Which threads work for a trial, and their end. The sandbox is for them alone."""

from __future__ import annotations

import contextlib
import dataclasses
import sys
import threading
import time
import traceback
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from typing import Any

from autograd_magic.sandbox import stopping
from autograd_magic.sandbox.handoffs import Handoffs
from autograd_magic.sandbox.patching import Patch, Patcher

Applies = Callable[[], bool]  # asked on the thread in question

_PATIENCE = 1.0  # seconds to wait for threads to finish, and again for them to stop
_SHORT_PATIENCE = 0.1
_POLL = 0.002
# These start a thread, or fill a queue, on their caller's behalf.
_PLUMBING = (
    *("autograd_magic.", "threading.", "queue.", "multiprocessing.pool.", "multiprocessing.dummy."),
    *("concurrent.futures.thread.", "concurrent.futures._base."),
)


def everywhere() -> bool:
    return True


def confined(patches: Iterable[Patch], applies: Applies) -> list[Patch]:
    """The same patches, but other threads get the original."""

    def call(handler: Callable[..., Any], original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return handler(original, *args, **kwargs) if applies() else original(*args, **kwargs)

    return [dataclasses.replace(patch, handler=partial(call, patch.handler)) for patch in patches]


class TrialThreads:
    """The threads of a trial: all but the older ones and those that they start. Native threads count."""

    def __init__(
        self, own_modules: Collection[str], guard: Callable[[], contextlib.AbstractContextManager[object]]
    ) -> None:
        """Each thread that a trial starts runs inside `guard()`."""
        self.stopped: dict[str, None] = {}
        self._own_modules, self._guard = own_modules, guard
        self._is_included: weakref.WeakKeyDictionary[threading.Thread, bool] = weakref.WeakKeyDictionary()
        self._older_idents: Collection[int] = ()  # for threads that `threading` did not start
        self._started: weakref.WeakKeyDictionary[threading.Thread, bool] = weakref.WeakKeyDictionary()
        self._stragglers: dict[threading.Thread, str] = {}
        self._handoffs = Handoffs(self.includes, self._is_called_by_user)
        self._patcher = Patcher([Patch("threading", "Thread.start", self._start), *self._handoffs.patches])
        self._in_vain: set[str] = set()

    def includes(self) -> bool:
        """Is the calling thread at work for the trial?"""
        thread = threading.current_thread()
        known = self._is_included.get(thread)
        return thread in self._handoffs.takers or (
            thread.ident not in self._older_idents if known is None else known
        )

    @property
    def stragglers(self) -> dict[str, str]:
        """The threads that outlived a trial, and what became of each."""
        return {thread.name: reason for thread, reason in self._stragglers.items()}

    def forget_the_stopped(self) -> None:
        """Drop the stragglers that have ended. Call it before the last restore, which undoes their work."""
        for thread in list(self._stragglers):
            if stopping.is_barred(thread) and not stopping.is_running(thread):
                del self._stragglers[thread]

    @contextlib.contextmanager
    def following(self) -> Iterator[None]:
        self._is_included[threading.current_thread()] = True
        self._note_older()
        with self._patcher.applied():
            self._note_older()  # one of them may have started another meanwhile
            yield

    def _note_older(self) -> None:
        self._older_idents = set(sys._current_frames())
        for thread in threading.enumerate():
            if not isinstance(thread, threading._DummyThread):
                self._is_included.setdefault(thread, False)

    def _start(self, original: Callable[..., Any], thread: threading.Thread, /) -> Any:
        if thread.ident is None:
            self._is_included[thread] = is_included = self.includes()
            if is_included:
                self._started[thread] = self._is_called_by_user()
                vars(thread)["run"] = partial(self._run, thread, thread.run)
        return original(thread)

    def _run(self, thread: threading.Thread, run: Callable[[], object]) -> None:
        vars(thread).pop("run", None)
        with contextlib.suppress(stopping.Stopped), self._guard():
            run()

    def _is_called_by_user(self) -> bool:
        modules = _modules(sys._getframe(1))
        return next((m for m in modules if not f"{m}.".startswith(_PLUMBING)), None) in self._own_modules

    def end(self) -> None:
        """Give the trial's threads a moment to finish, then stop those that run the user's code."""
        self._wait("finish", lambda: not any(self._is_busy(thread) for thread in self._alive()))
        if doomed := [thread for thread in self._alive() if self._is_users(thread)]:
            self.stopped |= dict.fromkeys(thread.name for thread in doomed)
            for thread in doomed:
                stopping.stop(thread)
            self._wait("stop", lambda: not any(map(stopping.is_running, doomed)))
        for thread in self._alive():
            if thread in doomed:
                stopping.bar(thread, self._own_modules)
                self._stragglers[thread] = "the dry run started it; it is blocked, and will end when it wakes"
            elif self._is_busy(thread):
                self._stragglers[thread] = "the dry run started it, and it is still running"
        self._started.clear()
        self._handoffs.withdraw()
        self._wait("come back", self._handoffs.is_settled)
        for thread in self._handoffs.close():
            self._stragglers[thread] = "it had not come back from what the cell put in its queue"

    def _wait(self, event: str, has_happened: Callable[[], bool]) -> None:
        """Wait for it, but only briefly if that has been in vain before: a check makes many trials."""
        deadline = time.monotonic() + (_SHORT_PATIENCE if event in self._in_vain else _PATIENCE)
        while not has_happened():
            if time.monotonic() >= deadline:
                self._in_vain.add(event)
                return
            time.sleep(_POLL)

    def _alive(self) -> list[threading.Thread]:
        return [thread for thread in threading.enumerate() if thread in self._started]

    def _is_users(self, thread: threading.Thread) -> bool:
        return self._started[thread] or any(module in self._own_modules for module in _stack(thread))

    def _is_busy(self, thread: threading.Thread) -> bool:
        """Is it at work? A library's daemons do nothing unless asked, and it will count on them later."""
        return not thread.daemon or self._is_users(thread)


def _stack(thread: threading.Thread) -> Iterator[str]:
    return _modules(sys._current_frames().get(thread.ident or 0))


def _modules(innermost: Any) -> Iterator[str]:
    frames = traceback.walk_stack(innermost) if innermost else ()
    return (str(frame.f_globals.get("__name__")) for frame, _ in frames)

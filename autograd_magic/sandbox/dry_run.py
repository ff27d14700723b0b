"""The state, file and side-effect sandboxes, together."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Collection, Iterable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

from autograd_magic.sandbox.effects import SideEffectGuard
from autograd_magic.sandbox.files import FileSandbox
from autograd_magic.sandbox.interrupts import interrupts_deferred
from autograd_magic.sandbox.logs import logs_protected
from autograd_magic.sandbox.once_only import once_only_patches
from autograd_magic.sandbox.snapshot import Snapshot
from autograd_magic.sandbox.streams import muted, protected
from autograd_magic.sandbox.threads import TrialThreads, confined
from autograd_magic.sandbox.workers import Workers
from autograd_magic.schema import NotRestored


class DryRun:
    """Lets code run in a namespace any number of times, each time from the same state and files.

    Entering it, or a trial, raises `CannotSave` before anything changes that could not be put back.
    """

    def __init__(
        self,
        namespace: dict[str, Any],
        modules: Iterable[ModuleType] = (),
        hidden: Collection[str] = (),
        allow_side_effects: bool = False,
        code: CodeType | None = None,
    ) -> None:
        modules = list(modules)
        self._roots = [namespace, *map(vars, modules)]
        self._namespaces: list[dict[str, Any]] = []  # where names for patched functions may be
        self._snapshot = Snapshot(namespace, modules, hidden, code)
        self._threads = TrialThreads(self._snapshot.own_modules, self._snapshot.guarding_this_thread)
        applies = self._threads.includes
        self._files = FileSandbox(self._namespaces, applies)
        self._files.patcher.add(confined(once_only_patches(), applies))
        self._effects = None if allow_side_effects else SideEffectGuard(self._files.patcher, applies)
        self._workers = Workers(allow_side_effects, applies)
        self._unprotected: dict[str, str] = {}
        self._trial = contextlib.ExitStack()

    @property
    def not_restored(self) -> tuple[NotRestored, ...]:
        """What the trials so far changed for good."""
        reasons = dict(self._unprotected)
        reasons |= {f"thread {name!r}": reason for name, reason in self._threads.stragglers.items()}
        return (*self._snapshot.not_restored, *(NotRestored(*entry) for entry in reasons.items()))

    @property
    def functions(self) -> list[FunctionType]:
        """Those of the namespace and the modules, wherever they were kept when the snapshot was taken."""
        return self._snapshot.functions

    @property
    def blocked(self) -> tuple[str, ...]:
        """A sentence for each side effect that was muted or refused."""
        notes = [*(self._effects.blocked if self._effects else ()), *self._workers.blocked]
        if self._threads.stopped:
            notes.append("Threads that the cell left running were stopped after each trial.")
        notes += [
            f"Thread {name!r} uses a model, which was put back after each trial whoever had changed it."
            for name in self._snapshot.model_readers
        ]
        return tuple(notes)

    def __enter__(self) -> DryRun:
        self._snapshot.__enter__()
        self._namespaces[:] = [*self._roots, *self._snapshot.function_tables]
        return self

    def __exit__(self, *error: object) -> None:
        with interrupts_deferred():
            try:
                self._trial.close()  # an interrupt can strike just before a trial's own clean-up
            finally:
                self._namespaces.clear()
                self._threads.forget_the_stopped()
                self._snapshot.__exit__(*error)

    def unlock(self, error: BaseException) -> bool:
        """Say whether a trial that failed with this error should be run again.

        NumPy has no hook for writes, so an array too large to copy up front is read-only during a trial.
        If that may have caused the error, the array is now copied, and is writeable from here on.
        """
        return self._snapshot.unlock(error)

    @contextlib.contextmanager
    def trial(self) -> Iterator[None]:
        """However the block ends, state and files are then as they were."""
        try:
            with interrupts_deferred():
                self._begin(self._trial)
            yield
        finally:
            with interrupts_deferred():
                self._trial.close()
        if self._snapshot.refusal:
            raise copy.copy(self._snapshot.refusal)

    def _begin(self, stack: contextlib.ExitStack) -> None:
        applies = self._threads.includes
        stack.enter_context(self._threads.following())
        # Restoring drops what the trial made, whose finalizers may still write or upload.
        # So it comes before the other sandboxes end.
        stack.enter_context(self._files)
        if self._effects:
            stack.enter_context(self._effects)
        stack.enter_context(self._workers)
        stack.callback(self._snapshot.restore)
        stack.enter_context(logs_protected(applies))
        for stream in self._snapshot.shared_streams:
            stack.enter_context(muted(stream, applies))
        for name, stream in self._snapshot.streams:
            try:
                stack.enter_context(protected(stream, applies))
            except (OSError, ValueError) as error:
                self._unprotected[str(name)] = f"writes to it could not be redirected: {error}"
        stack.enter_context(self._snapshot.guarded(applies))
        stack.callback(self._threads.end)
        stack.callback(self._workers.dismiss)

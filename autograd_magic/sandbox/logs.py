"""The handlers of `logging`, which write to files that no variable of the user's refers to."""

from __future__ import annotations

import contextlib
import copy
import logging
import sys
from collections.abc import Callable, Iterator
from typing import Any

from autograd_magic.sandbox.streams import muted, shadowed


def handlers() -> list[logging.Handler]:
    """All there are, also those that no logger holds, such as a `QueueListener`'s."""
    return list(filter(None, (reference() for reference in list(vars(logging)["_handlerList"]))))


@contextlib.contextmanager
def logs_protected(applies: Callable[[], bool]) -> Iterator[None]:
    """Keep log lines out of real files, and drop new handlers afterwards. Needs a file sandbox around it."""
    attached = {logger: list(logger.handlers) for logger in _loggers()}
    with contextlib.ExitStack() as stack:
        stack.callback(_restore_handlers, attached, set(sys.modules))
        for handler in {*handlers(), *(handler for group in attached.values() for handler in group)}:
            if isinstance(handler, logging.FileHandler):
                _protect(handler, applies, stack)
        yield


def _protect(handler: Any, applies: Callable[[], bool], stack: contextlib.ExitStack) -> None:
    """The trial's lines go to a twin, which opens the file anew and so gets the sandbox's copy."""
    twin = copy.copy(handler)
    # Each handler keeps the `open` that was in force when it was made.
    vars(twin).update(stream=None, mode="a" if handler.stream else handler.mode, _builtin_open=open)
    stack.callback(lambda: twin.stream and twin.stream.close())
    methods = [name for name in ("emit", "doRollover") if hasattr(twin, name)]
    stack.enter_context(
        shadowed(handler, applies, close=twin.flush, **{m: getattr(twin, m) for m in methods})
    )
    if handler.stream:
        stack.enter_context(muted(handler.stream, applies))


def _restore_handlers(saved: dict[logging.Logger, list[logging.Handler]], modules: set[str]) -> None:
    for logger in _loggers():
        before = saved.get(logger, [])
        if logger.handlers == before:
            continue
        # A library that was imported meanwhile stays imported, and will not set up its logger again.
        is_new_library = logger.name in sys.modules and logger.name not in modules
        added = [handler for handler in logger.handlers if handler not in before]
        files = [handler for handler in added if isinstance(handler, logging.FileHandler)]
        logger.handlers[:] = before + [h for h in added if is_new_library and h not in files]
        for handler in files:
            if not any(handler in attached for attached in saved.values()):
                handler.close()


def _loggers() -> list[logging.Logger]:
    named = list(logging.root.manager.loggerDict.values())
    return [logging.root, *(logger for logger in named if isinstance(logger, logging.Logger))]

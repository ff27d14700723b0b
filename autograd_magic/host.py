"""What a check may ask of whatever runs it. The defaults suit plain Python."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from autograd_magic.program.recipe import Recipe
from autograd_magic.program.source import Source
from autograd_magic.report import Report


def _ignore(*_: object) -> None:
    pass


def _as_on_disk(module: Source) -> Source:
    return module


@dataclass(frozen=True)
class Host:
    """The notebook, file or caller around a check: its earlier code, and where news of the check goes."""

    earlier_cells: tuple[Source, ...] = ()  # oldest first
    hidden_names: Collection[str] = frozenset()  # in the namespace, but not the user's
    silenced: Callable[[], contextlib.AbstractContextManager[object]] = contextlib.nullcontext
    progress: Callable[[str], None] = _ignore
    preview: Callable[[Report], None] = _ignore  # the diagnosis, before repairs are tried
    interrupted: Callable[[Report], None] = _ignore  # what there is to say, if the check is about to raise
    future_flags: int = 0  # of the `from __future__` imports that earlier cells made
    as_loaded: Callable[[Source], Source] = _as_on_disk  # a module's text, with the fixes that are in effect
    finished: Callable[[Report, Sequence[Recipe]], None] = _ignore  # for its repair and each alternative

"""A notebook or script as it was read from disk."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from autograd_magic.program.source import Source
from autograd_magic.schema import Origin


class FileProblem(Exception):
    """Why a file cannot be read or written, as one line."""


@dataclass(frozen=True)
class Cell:
    """A code cell of a notebook, a `# %%` section of a script, or the whole of a plain script."""

    origin: Origin
    code: str  # with line feeds only, and without the line of `%%autograd_check`
    line_offset: int = 0  # lines above `code`: the magic's, or the script's earlier cells
    header: str = ""  # the magic's line
    may_fail: bool = False  # it is tagged `raises-exception`

    @cached_property
    def source(self) -> Source:
        return Source(self.origin, self.code, self.line_offset)


@dataclass(frozen=True)
class Document(ABC):
    """A file's bytes, and the cells in them."""

    path: str  # absolute
    data: bytes
    cells: tuple[Cell, ...]

    @property
    @abstractmethod
    def is_interactive(self) -> bool:
        """Is it made of cells, which people run more than once?"""

    @abstractmethod
    def title(self, cell: Cell) -> str:
        """What to call a cell in a message that already names the file."""

    @abstractmethod
    def revised(self, codes: Mapping[Origin, str]) -> bytes:
        """The file with new code in some cells, and every other byte as it was."""


def with_line_feeds(text: str) -> str:
    return re.sub(r"\r\n?", "\n", text)

"""Read a `.py` file, plain or with `# %%` cells, and change its code in place."""

from __future__ import annotations

import ast
import io
import itertools
import re
import tokenize
import warnings
from collections.abc import Mapping
from dataclasses import dataclass

from autograd_magic.cli.document import Cell, Document, FileProblem, with_line_feeds
from autograd_magic.cli.line_ends import with_ends_of
from autograd_magic.program.ipython_syntax import split_lines
from autograd_magic.schema import Origin

_CELL_MARKER = re.compile(r"#\s*%%+(\s|$)")


@dataclass(frozen=True)
class Script(Document):
    """A `.py` file."""

    @property
    def is_interactive(self) -> bool:
        return any(cell.origin.cell for cell in self.cells)

    def title(self, cell: Cell) -> str:
        return f"the cell at line {cell.line_offset + 1}" if self.is_interactive else "the script"

    def revised(self, codes: Mapping[Origin, str]) -> bytes:
        code = "".join(codes.get(cell.origin, cell.code) for cell in self.cells)
        return encoded_like(self.data, with_ends_of(decoded(self.data), code))


def read_script(path: str, data: bytes) -> Script:
    text = with_line_feeds(decoded(data))
    lines = split_lines(text)
    markers = _markers(lines, _parsed(text))
    if not markers:
        return Script(path, data, (Cell(Origin(None, None, path), text),))
    bounds = itertools.pairwise(sorted({0, *markers, len(lines)}))
    cells = (
        Cell(Origin(number, None, path), "".join(lines[start:end]), start)
        for number, (start, end) in enumerate(bounds, 1)
    )
    return Script(path, data, tuple(cells))


def decoded(data: bytes) -> str:
    """Python source, with its own line ends."""
    if b"\0" in data:
        raise FileProblem("it is binary or UTF-16, which Python cannot run; save it as UTF-8")
    try:
        return data.decode(_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise FileProblem(f"line {line} is not {error.encoding}; save the file as UTF-8") from None
    except (SyntaxError, LookupError) as error:
        raise FileProblem(f"Python cannot decode it ({error}); save the file as UTF-8") from None


def encoded_like(data: bytes, text: str) -> bytes:
    encoding = _encoding(data)
    try:
        if decoded(data).encode(encoding) == data:
            return text.encode(encoding)
    except UnicodeError:
        pass
    raise FileProblem(f"it cannot be written as {encoding} without changing more than the fix")


def _encoding(data: bytes) -> str:
    return tokenize.detect_encoding(io.BytesIO(data).readline)[0]


def _parsed(text: str) -> ast.Module:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(text)
            compile(tree, "", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)  # a stray `return`
            return tree
    except SyntaxError as error:
        raise FileProblem(f"line {error.lineno} is not valid Python ({error.msg})") from None


def _markers(lines: list[str], tree: ast.Module) -> list[int]:
    """The indices of the lines that start a cell. One inside a string or a block does not."""
    inside = {
        index
        for node in tree.body
        for part in (node, *getattr(node, "decorator_list", ()))
        for index in range(part.lineno, node.end_lineno or 0)
    }
    return [index for index, line in enumerate(lines) if _CELL_MARKER.match(line) and index not in inside]

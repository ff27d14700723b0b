"""Read an `.ipynb` file, and change the source of its cells in place."""

from __future__ import annotations

import codecs
import itertools
import json
import re
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from autograd_magic.cli import json_spans
from autograd_magic.cli.document import Cell, Document, FileProblem, with_line_feeds
from autograd_magic.cli.line_ends import matched_lines, with_ends_of
from autograd_magic.notebook.history import source_of
from autograd_magic.program.ipython_syntax import split_lines
from autograd_magic.schema import Origin

_BOM = "\ufeff"
_WIDE_ENCODINGS = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
# What is often found in a file that is named like a notebook.
_IMPOSTORS = (
    (r"(?m)^<{7} ", "it has the markers of an unresolved merge conflict"),
    (r"\Aversion https://git-lfs", "it is a Git LFS pointer, not the notebook; run `git lfs pull`"),
    (r"\A\s*<", "it is a web page, not a notebook; download the raw file"),
    (r"\A\s*[^\s{]", "it is not a notebook, which would start with `{`"),
)


@dataclass(frozen=True)
class Notebook(Document):
    """An `.ipynb` file."""

    saved: Mapping[Origin, tuple[int, str]]  # each cell's index among the code cells, and its whole source

    @property
    def is_interactive(self) -> bool:
        return True

    def title(self, cell: Cell) -> str:
        return cell.origin.title

    def revised(self, codes: Mapping[Origin, str]) -> bytes:
        """Splices the new sources in, since nbformat would write the whole file in its own style."""
        bom, text = _decoded(self.data)
        spans = _source_spans(text)
        for cell in reversed(self.cells):
            if cell.origin in codes:
                index, saved = self.saved[cell.origin]
                source = with_ends_of(saved, cell.header + codes[cell.origin])
                span = spans[index]
                text = text[: span.start] + _in_style_of(text, span, saved, source) + text[span.stop :]
        data = (bom + text).encode(_encoding(self.data))
        expected = [codes.get(cell.origin, cell.code) for cell in self.cells]
        if [cell.code for cell in read_notebook(self.path, data).cells] != expected:
            raise FileProblem("the edit would not read back as it was meant")
        return data


def read_notebook(path: str, data: bytes) -> Notebook:
    stored = _parsed(_decoded(data)[1])
    try:
        is_current = stored["nbformat"] >= 4
        notebook = stored if is_current else _upgraded(stored)
        _require_python(notebook.get("metadata", {}))
        # Not validated: front ends leave keys that the schema forbids, and Jupyter still runs the cells.
        code_cells = [
            {**cell, "source": "".join(cell["source"])} for cell in notebook["cells"] if _is_code(cell)
        ]
        cells, saved = [], {}
        for index, (number, cell) in enumerate(zip(_numbers(code_cells), code_cells, strict=True)):
            text, tags = with_line_feeds(cell["source"]), cell["metadata"].get("tags") or ()
            if text.strip() and "skip-execution" not in tags:
                cell_id = cell.get("id") if is_current else None  # an upgrade makes some up
                source = source_of(Origin(number, cell_id, None), text)
                header = text[: len(text) - len(source.text)]
                may_fail = "raises-exception" in tags
                cells.append(Cell(source.origin, source.text, source.line_offset, header, may_fail))
                saved[source.origin] = index, cell["source"]
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        detail = str(error).partition("\n")[0]
        raise FileProblem(f"it is not laid out as a notebook ({type(error).__name__}: {detail})") from None
    return Notebook(path, data, tuple(cells), saved)


def _encoding(data: bytes) -> str:
    return _WIDE_ENCODINGS.get(data[:2], "utf-8")


def _decoded(data: bytes) -> tuple[str, str]:
    """The byte order mark, if any, and the text after it."""
    try:
        text = data.decode(_encoding(data))
    except UnicodeDecodeError as error:
        if error.end == len(data):
            raise FileProblem("it is truncated, in the middle of a character") from None
        line = data.count(b"\n", 0, error.start) + 1
        raise FileProblem(f"line {line} is not UTF-8, as a notebook must be") from None
    return (_BOM, text[1:]) if text.startswith(_BOM) else ("", text)


def _parsed(text: str) -> dict[str, Any]:
    try:
        stored = json.loads(text)
    except json.JSONDecodeError as error:
        if reason := next((reason for pattern, reason in _IMPOSTORS if re.search(pattern, text)), None):
            raise FileProblem(reason) from None
        if not re.search(r"[]},\n]", text[error.pos :].rstrip()) or error.msg.startswith("Unterminated"):
            raise FileProblem(f"it is truncated: the JSON breaks off at line {error.lineno}") from None
        raise FileProblem(f"line {error.lineno} is not valid JSON ({error.msg})") from None
    if not isinstance(stored, dict) or "nbformat" not in stored:
        raise FileProblem("it is JSON, but not a notebook: it has no `nbformat` key")
    if stored["nbformat"] not in (2, 3, 4):
        raise FileProblem(f"its format is version {stored['nbformat']!r}, and only 2 to 4 can be read")
    return stored


def _upgraded(stored: dict[str, Any]) -> Any:
    import nbformat  # with the schema libraries behind it, it can take as long to import as torch

    library: Any = nbformat
    stored = {"nbformat_minor": 0, **stored}  # older versions of nbformat insist on it
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return library.convert(library.reader.reads(json.dumps(stored)), 4)
        except nbformat.ValidationError as error:
            raise ValueError(str(error)) from None


def _require_python(metadata: Mapping[str, Any]) -> None:
    kernel, details = metadata.get("kernelspec") or {}, metadata.get("language_info") or {}
    language = kernel.get("language") or details.get("name") or "python"
    if "python" not in language.lower():
        raise FileProblem(f"its language is {language}, not Python")


def _is_code(cell: Mapping[str, Any]) -> bool:
    kind: str = cell["cell_type"]
    if kind not in ("code", "markdown", "raw"):  # it might be code, which must not go unchecked
        raise FileProblem(f"it has a cell of the unknown type {kind!r}")
    return kind == "code"


def _numbers(cells: list[Any]) -> Iterator[int]:
    """The number that each cell shows. One with none of its own gets the one that running would give it."""
    counts = [cell.get("execution_count") for cell in cells]
    unused = itertools.count(max((count for count in counts if isinstance(count, int)), default=0) + 1)
    taken = set()
    for count, cell in zip(counts, cells, strict=True):
        if isinstance(count, int) and count not in taken:
            taken.add(count)
            yield count
        else:
            yield next(unused) if cell["source"].strip() else 0


def _source_spans(text: str) -> list[slice]:
    """Where each code cell's source stands."""
    top = json_spans.members(text, json_spans.whole(text))
    sheets = [top]
    if "cells" not in top:  # before version 4
        sheets = [json_spans.members(text, sheet) for sheet in json_spans.items(text, top["worksheets"])]
    cells = (json_spans.members(text, c) for sheet in sheets for c in json_spans.items(text, sheet["cells"]))
    return [
        cell.get("source") or cell.get("input") or slice(0)
        for cell in cells
        if json.loads(text[cell["cell_type"]]) == "code"
    ]


def _in_style_of(text: str, span: slice, saved: str, source: str) -> str:
    """JSON for `source`, laid out like the value at `span`: one string, or a list of lines."""
    escapes = text.isascii()
    if text[span.start] == '"':
        return json.dumps(source, ensure_ascii=escapes)
    items = json_spans.items(text, span)
    old = [json.loads(text[item]) for item in items]
    new = split_lines(source) if "".join(old) == saved else source.split("\n")  # version 2 has no ends
    opening, closing = text[span.start : items[0].start], text[items[-1].stop : span.stop]
    separator = text[items[0].stop : items[1].start] if len(items) > 1 else f",{opening[1:]}"
    lines = (
        json.dumps(line, ensure_ascii=escapes) if index is None else text[items[index]]
        for line, index in matched_lines(old, new)
    )
    return opening + separator.join(lines) + closing

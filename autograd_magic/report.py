"""The report that callers get. Its fields are in `schema`, beneath the views that draw them."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from autograd_magic.schema import SCHEMA, Contents, from_json


@dataclass(frozen=True, repr=False)
class Report(Contents):
    """The outcome of one check."""

    def save_html(self, path: str | os.PathLike[str]) -> None:
        """Write the interactive report as one page that needs no kernel and no network."""
        from autograd_magic.views.page import render_page  # pyvis is slow to import

        Path(path).write_text(render_page(self), encoding="utf-8")

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Report:
        """Read what `to_dict` wrote, in this release or an earlier one."""
        if not isinstance(data, Mapping):
            raise TypeError(f"expected the dict that to_dict returns, not {type(data).__name__}")
        if data.get("schema") != SCHEMA:
            raise ValueError(f"expected a report of schema {SCHEMA}, not {data.get('schema')!r}")
        if "files" in data:
            raise ValueError("this is a command line's result: its reports are at files[i].checks[j].report")
        return cast(Report, from_json(cls, data))

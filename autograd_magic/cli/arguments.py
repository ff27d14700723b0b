"""The options of `autograd-check`."""

from __future__ import annotations

import argparse
import glob
import importlib.metadata
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from autograd_magic.cli.reading import READERS
from autograd_magic.cli.result import INCOMPLETE
from autograd_magic.options import Options

_DESCRIPTION = """\
Find the tensor behind PyTorch's "backward through the graph a second time" in
notebooks and scripts, and a fix that is proved by running it.

This RUNS THE CODE in each file, some of it several times. Long training loops
are shortened, what Python writes to files is discarded, and connections and
other programs are refused. That guards against accidents, not against malice:
check only code that you would run yourself."""
_EPILOG = "Exit status: 0 clean, 1 findings, 2 could not check, or not in full."


@dataclass(frozen=True)
class Arguments:
    """What the command line asks for."""

    files: Sequence[str]
    for_script: tuple[str, ...]  # what follows `--`
    options: Options
    runs_given: bool
    as_json: bool
    html: Path | None
    diff: bool
    fix: bool


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(INCOMPLETE, f"{self.prog}: {message} (see --help)\n")


def parse_arguments(words: Sequence[str]) -> Arguments:
    split = words.index("--") if "--" in words else len(words)
    parser = _parser()
    given = parser.parse_intermixed_args(words[:split])
    try:
        runs = Options.runs if given.runs is None else given.runs
        options = Options(runs, given.budget, given.no_shorten, given.diagnose_only, given.allow_side_effects)
    except ValueError as error:
        parser.error(f"--{error}")
    if given.diagnose_only and (given.fix or given.diff):
        parser.error("--diagnose-only looks for no repair, so it leaves nothing to fix or to diff")
    if given.diff and given.format == "json":
        parser.error("--diff and --format json both need standard output; the JSON holds the edits too")
    if given.html and (objection := _objection_to_page(given.html)):
        parser.error(f"--html {given.html}: {objection}")
    return Arguments(
        files=list(dict.fromkeys(name for word in given.files for name in _expanded(word))),
        for_script=tuple(words[split + 1 :]),
        options=options,
        runs_given=given.runs is not None,
        as_json=given.format == "json",
        html=given.html,
        diff=given.diff,
        fix=given.fix,
    )


def _expanded(word: str) -> list[str]:
    """The files that a word with `*` or `?` stands for. Windows' shells leave that to the program."""
    matches = [] if os.path.lexists(word) else glob.glob(word.replace("[", "[[]"), recursive=True)
    return sorted(matches) or [word]


def _objection_to_page(path: Path) -> str | None:
    if path.resolve().suffix.lower() in READERS:
        return "that would overwrite code; give the name of the page to write, such as report.html"
    if path.is_dir():
        return "that is a folder"
    return None if path.parent.is_dir() else "there is no such folder"


def _parser() -> _Parser:
    parser = _Parser(
        prog="autograd-check",
        usage="%(prog)s [options] FILE... [-- ARGUMENT...]",
        description=_DESCRIPTION,
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("files", nargs="+", metavar="FILE", help=".ipynb or .py; what follows -- goes to it as sys.argv")
    add("--version", action="version", version=f"%(prog)s {importlib.metadata.version('autograd-magic')}")
    add("--format", choices=("text", "json"), default="text", help="what to print (default: text)")
    add("--html", type=Path, metavar="PATH", help="also write the reports as one interactive page")
    either = parser.add_mutually_exclusive_group().add_argument
    either("--diff", action="store_true", help="print the verified repairs as a diff; reports go to stderr")
    either("--fix", action="store_true", help="write the verified repairs, to your own modules too")
    add("--runs", type=int, metavar="N", help="runs of each cell (default: 2; for a plain script, 1)")
    add(
        "--budget",
        type=float,
        default=Options.budget,
        metavar="SECONDS",
        help="target time for the check of each cell (default: %(default)g)",
    )
    add("--no-shorten", action="store_true", help="never shorten a loop")
    add("--diagnose-only", action="store_true", help="look for no repair")
    add(
        "--allow-side-effects",
        action="store_true",
        help="let the code use the network, loggers, magics and other programs, whose writes are real",
    )
    return parser

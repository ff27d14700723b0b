"""Read, check, fix and report each file."""

from __future__ import annotations

import contextlib
import shutil
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace

from autograd_magic.cli import fixes, output
from autograd_magic.cli.arguments import Arguments
from autograd_magic.cli.document import FileProblem
from autograd_magic.cli.isolation import check_document
from autograd_magic.cli.reading import read_document
from autograd_magic.cli.result import INCOMPLETE, Result
from autograd_magic.cli.worker import Job
from autograd_magic.views import hosts, wording


def run(arguments: Arguments) -> int:
    """Do what the command line asks, and return the exit status."""
    results = []
    for name in arguments.files:
        result = _process(name, arguments)
        results.append((name, result))
        if not arguments.as_json:
            _print(name, result, to_stderr=arguments.diff)
    code = max(result.exit_code for _, result in results)
    if arguments.as_json:
        print(output.as_json(results), flush=True)
    if arguments.html:
        try:
            arguments.html.write_text(output.as_html(results), encoding="utf-8")
        except OSError as error:
            print(f"autograd-check: {arguments.html} was not written: {error.strerror}", file=sys.stderr)
            return INCOMPLETE
    return code


def _process(name: str, arguments: Arguments) -> Result:
    try:
        document = read_document(name)
    except FileProblem as problem:
        return Result(error=str(problem))
    options = arguments.options
    if not document.is_interactive and not arguments.runs_given:
        options = replace(options, runs=1)  # a script's second run never starts from its first
    with _progress_line(name) as progress:
        result = check_document(Job(document, options, arguments.for_script), progress)
    try:
        if arguments.diff:
            # As text, Windows would add a CR to each LF.
            sys.stdout.buffer.write(fixes.diff(document, result))
            sys.stdout.buffer.flush()
        return replace(result, fixed=fixes.write_fixes(document, result)) if arguments.fix else result
    except FileProblem as problem:
        return replace(result, error="; ".join(filter(None, [result.error, f"no fix was made: {problem}"])))


def _print(name: str, result: Result, *, to_stderr: bool) -> None:
    stream = sys.stderr if to_stderr or not result.checks else sys.stdout
    for check in result.checks:
        print(output.text_of_check(name, check, hosts.wants_colour(stream)), file=stream)
    print(*output.verdict_lines(name, result), sep="\n", file=stream, flush=True)


@contextlib.contextmanager
def _progress_line(name: str) -> Iterator[Callable[[str], None]]:
    """Gives a function that says what is being done. It shows only on a terminal, which can erase it."""

    def draw(text: str) -> None:
        if hosts.is_terminal(sys.stderr):
            line = wording.one_line(text)[: shutil.get_terminal_size().columns - 1]
            print(f"\r\x1b[K{line}", end="", file=sys.stderr, flush=True)

    draw(f"{name}...")
    try:
        yield lambda doing: draw(f"{name}, {doing}...")
    finally:
        draw("")

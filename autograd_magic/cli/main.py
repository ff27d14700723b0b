"""The entry point. It imports the rest only once it can answer Ctrl-C, as that takes a second or two."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Sequence

_INTERRUPTED, _BROKEN_PIPE = 130, 141  # as a shell reports SIGINT and SIGPIPE


def main(words: Sequence[str] | None = None) -> int:
    try:
        from autograd_magic.cli.arguments import parse_arguments
        from autograd_magic.cli.run import run

        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        return run(parse_arguments(sys.argv[1:] if words is None else words))
    except KeyboardInterrupt:
        print("autograd-check: interrupted", file=sys.stderr)
        return _INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the last flush complains
        return _BROKEN_PIPE

"""Guess from its text whether a cell trains, or only looks at values.

On the command line, a wrong yes costs a dry run. After a wrong no, the cell is stopped at its first
backward pass, then checked.
"""

from __future__ import annotations

import ast
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator

from autograd_magic.program import syntax
from autograd_magic.program.source import Source, Statement
from autograd_magic.report import Origin

_TRAINING_CALLS = frozenset({"backward", "grad", "fit", "fit_one_cycle", "fine_tune", "learn", "train"})
# Training under one of these cannot be followed, and the check is to say so.
_UNDER_CELL_MAGIC = re.compile(r"(?ms)^%%(?!writefile|file|markdown|html|bash|sh|script).*\.backward\(")

_LOOKING_CALLS = frozenset(
    {"print", "display", "repr", "type", "len", "dir", "list", "parameters", "named_parameters"}
)


class Calls:
    """What each function calls, by name. It grows with the file, so no guess rereads the earlier cells."""

    def __init__(self) -> None:
        self._added: set[tuple[Origin, str]] = set()
        self._unparsed: dict[str, list[Source]] = defaultdict(list)  # by the functions that each may define
        self._callees: dict[str, set[str]] = defaultdict(set)

    def add(self, source: Source) -> None:
        if (source.origin, source.text) not in self._added:
            self._added.add((source.origin, source.text))
            for name in source.function_names:
                self._unparsed[name].append(source)

    def may_train(self, cell: Source) -> bool:
        self.add(cell)
        pending = list(_called_names(s for s in cell.statements if not s.function))
        seen: set[str] = set()
        while pending:
            name = pending.pop()
            if name in _TRAINING_CALLS:
                return True
            if name not in seen:
                seen.add(name)
                pending += self._called_by(name)
        return "run_cell_magic" in seen and _UNDER_CELL_MAGIC.search(cell.text) is not None

    def _called_by(self, name: str) -> set[str]:
        for source in self._unparsed.pop(name, ()):
            for statement in source.statements:
                if statement.is_function and statement.name == name:
                    self._callees[name].update(_called_names(statement.inner))
        return self._callees[name]


def only_looks(cell: Source) -> bool:
    """Does it assign nothing, and call only `print` and the like, or methods that read a tensor?"""
    tensor = getattr(sys.modules.get("torch"), "Tensor", None)

    def reads(name: str | None) -> bool:
        is_method = name and hasattr(tensor, name) and not syntax.is_in_place_method(name)
        return name in _LOOKING_CALLS or (bool(is_method) and name not in _TRAINING_CALLS)

    return all(
        isinstance(line.node, (ast.Expr, ast.For, ast.If))
        and all(map(reads, map(syntax.called_name, line.calls)))
        for line in cell.statements
    )


def _called_names(statements: Iterable[Statement]) -> Iterator[str]:
    return filter(None, (syntax.called_name(call) for statement in statements for call in statement.calls))

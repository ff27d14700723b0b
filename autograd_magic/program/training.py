"""Guess from its text whether a cell trains, or only looks at values. Every part that asks, asks here.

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
from autograd_magic.schema import Origin

_TRAINING_CALLS = frozenset({"backward", "grad", "fit", "fit_one_cycle", "fine_tune", "learn", "train"})
# Training under one of these cannot be followed, and the check is to say so.
_UNDER_CELL_MAGIC = re.compile(r"(?ms)^%%(?!writefile|file|markdown|html|bash|sh|script).*\.backward\(")
_CLASS = re.compile(r"\bclass\s+(\w+)")

_LOOKING_CALLS = frozenset(
    {"print", "display", "repr", "type", "len", "dir", "list", "parameters", "named_parameters"}
)


class Calls:
    """What each function calls, by name. It grows with the file, so no guess rereads the earlier cells."""

    def __init__(self) -> None:
        self._added: set[tuple[Origin, str]] = set()
        self._unparsed: dict[str, list[Source]] = defaultdict(list)  # by the functions that each may define
        self._callees: dict[str, set[str]] = defaultdict(set)
        self._training: set[str] = set()  # the functions with a call that trains

    def add(self, source: Source) -> None:
        if (source.origin, source.text) not in self._added:
            self._added.add((source.origin, source.text))
            for name in source.function_names.union(_CLASS.findall(source.text)):
                self._unparsed[name].append(source)

    def may_train(self, cell: Source) -> bool:
        self.add(cell)
        lines = [statement for statement in cell.statements if not statement.function]
        if _has_training(lines):
            return True
        pending, seen = list(_called_names(lines)), set()
        while pending:
            if (name := pending.pop()) not in seen:
                seen.add(name)
                self._parse(name)
                if name in self._training:
                    return True
                pending += self._callees[name]
        return "run_cell_magic" in seen and _UNDER_CELL_MAGIC.search(cell.text) is not None

    def _parse(self, name: str) -> None:
        """The functions of that name; for a class's, its `__init__`."""
        for source in self._unparsed.pop(name, ()):
            for own in source.statements:
                if own.is_function and name in (own.name, own.name == "__init__" and own.class_name):
                    self._callees[name].update(_called_names(own.inner))
                    if _has_training(own.inner):
                        self._training.add(name)


def _has_training(statements: Iterable[Statement]) -> bool:
    return any(is_training_call(call) for statement in statements for call in statement.calls)


def is_training_call(call: ast.Call) -> bool:
    return syntax.called_name(call) in _TRAINING_CALLS and not _sets_mode(call)


def is_tensor_method(name: str) -> bool:
    """As far as can be told without importing torch."""
    return hasattr(getattr(sys.modules.get("torch"), "Tensor", None), name)


def _sets_mode(call: ast.Call) -> bool:
    """Is it a module's `train`, which only sets a flag?"""
    receiver = syntax.receiver(call)
    if syntax.called_name(call) != "train" or receiver is None:
        return False
    takes_more = len(call.args) > 1 or any(keyword.arg != "mode" for keyword in call.keywords)
    return not takes_more and "train" not in (syntax.key_of(receiver) or "").lower()


def only_looks(cell: Source) -> bool:
    """Does it assign nothing, and call only `print` and the like, or methods that read a tensor?"""

    def reads(name: str | None) -> bool:
        is_method = name and is_tensor_method(name) and not syntax.is_in_place_method(name)
        return name in _LOOKING_CALLS or (bool(is_method) and name not in _TRAINING_CALLS)

    return all(
        isinstance(line.node, (ast.Expr, ast.For, ast.If))
        and all(map(reads, map(syntax.called_name, line.calls)))
        for line in cell.statements
    )


def _called_names(statements: Iterable[Statement]) -> Iterator[str]:
    """Also those handed to a call, as a closure is to `step`."""
    for call in (call for statement in statements for call in statement.calls):
        given = syntax.arguments_of(call)
        yield from filter(None, [syntax.called_name(call)])
        yield from (argument.id for argument in given if isinstance(argument, ast.Name))

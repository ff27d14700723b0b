"""Read off a cell's text whether running it trains or writes files, also in the functions that it calls."""

from __future__ import annotations

import ast
import re
import weakref
from typing import NamedTuple

from autograd_magic.program import syntax
from autograd_magic.program.ipython_syntax import shell_call
from autograd_magic.program.program import Program
from autograd_magic.program.source import Source, Statement
from autograd_magic.program.training import Calls

_WRITING = re.compile(
    r"save\w*|\w+Writer|\w*Checkpoint|dump|export|write_\w+|imwrite|imsave|tofile|urlretrieve|extractall"
    r"|to_(csv|parquet|pickle|json|excel|hdf|feather|sql|netcdf)|rmtree|unlink|copyfile|copytree|copy2"
)
_WRITING_IN = {"os": {"remove", "rename", "replace", "system"}, "shutil": {"copy", "move"}}
_WRITING_COMMAND = re.compile(r">|\b(rm|mv|cp|wget|curl|tar|unzip|gdown|tee|git|python\d?|sed)\b")
_WRITING_MAGIC = re.compile(r"\s*%%(writefile|file)\b")
_SHELL_MAGIC = re.compile(r"\s*%%(bash|sh|script)\b")
_WRITING_MODE = re.compile(r"[rbt]*[wax+][bt+]*")
_known: weakref.WeakKeyDictionary[Program, dict[str, list[Statement]]] = weakref.WeakKeyDictionary()
_calls: weakref.WeakKeyDictionary[Program, Calls] = weakref.WeakKeyDictionary()


class Effects(NamedTuple):
    trains: bool
    writes_files: bool


def effects_of(cell: Source, program: Program) -> Effects:
    """What running the cell does. What a library does inside is known by name only."""
    calls = [call for statement in run_by(cell, program) for call in statement.calls]
    by_shell = _SHELL_MAGIC.match(cell.text) and _WRITING_COMMAND.search(cell.text)
    by_magic = by_shell or _WRITING_MAGIC.match(cell.text)
    return Effects(_calls_in(program).may_train(cell), bool(by_magic) or any(map(_writes, calls)))


def run_by(cell: Source, program: Program) -> list[Statement]:
    """Its statements outside functions, then those of the functions and classes that they name."""
    found = [statement for statement in cell.statements if not statement.function]
    tried: set[Statement] = set()
    for statement in found:
        called = {syntax.called_name(call) for call in statement.calls}
        for name in sorted(statement.read_keys):
            for function in _functions(name, program):
                if function not in tried and (not function.class_name or name in called):
                    tried.add(function)
                    found += function.inner
    return found


def _functions(name: str, program: Program) -> list[Statement]:
    """The latest of that name in each class and outside any; for a class's name, its `__init__`."""
    known = _known.setdefault(program, {})
    if name not in known:
        sources = (source for source in program.defining("__init__") if f"class {name}" in source.text)
        built = (
            s for own in sources for s in own.statements if s.name == "__init__" and s.scope_name == name
        )
        latest = {(f.class_name, f.name): f for f in (*program.functions_named(name), *built)}
        known[name] = list(latest.values())
    return known[name]


def _calls_in(program: Program) -> Calls:
    if program not in _calls:
        _calls[program] = calls = Calls()
        for source in program.sources:
            calls.add(source)
    return _calls[program]


def _writes(call: ast.Call) -> bool:
    name, receiver = syntax.called_name(call) or "", syntax.receiver(call)
    if shell := shell_call(call):
        return shell[0] in ("system", "getoutput") and bool(_WRITING_COMMAND.search(shell[1]))
    if name in ("open", "File"):
        modes = call.args[1:2] or (call.args if receiver else [])  # a `Path` takes no name
        given = [*modes, *(keyword.value for keyword in call.keywords if keyword.arg == "mode")]
        return any(isinstance(a, ast.Constant) and _WRITING_MODE.fullmatch(str(a.value)) for a in given)
    owner = receiver.id if isinstance(receiver, ast.Name) else ""
    is_autograds = name in ("save_for_backward", "save_for_forward", "save_hyperparameters", "save_on_cpu")
    return name in _WRITING_IN.get(owner, ()) or (bool(_WRITING.fullmatch(name)) and not is_autograds)

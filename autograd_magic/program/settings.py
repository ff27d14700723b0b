"""Tell a condition that the configuration decides from one that may change as a loop goes on."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from autograd_magic.program import syntax
from autograd_magic.program.graph_flow import GraphFlow
from autograd_magic.program.names import UNKNOWN, Use
from autograd_magic.program.source import Statement

# Their answers stay as they are, whatever becomes of the values that they are asked about.
_ABOUT_STRUCTURE = re.compile(
    r"isinstance|issubclass|callable|hasattr|type|dim|ndimension|is_(tensor|available|initialized|\w+_enabled)"
    r"|is_(floating_point|complex|scripting|tracing)|get_(rank|world_size)|device_count"
    r"|(named_)?(parameters|modules|children|buffers)"
)
_STRUCTURE = frozenset({"training", "shape", "ndim", "dtype", "device", "is_cuda", "is_sparse", "__class__"})
# They change nothing, and answer from what they are given alone.
_PURE = re.compile(
    r"len|int|float|str|bool|abs|min|max|sum|any|all|round|range|enumerate|zip|reversed|sorted|list|tuple|set"
    r"|dict|vars|getattr|get|keys|values|items|lower|upper|strip|split|find|(start|end)swith|size|numel|tqdm"
)
_PLAIN_BASES = frozenset({"Module", "Sequential", "object", "ABC"})  # that keep no count of their own
_MOST_DEPTH = 24


@dataclass(frozen=True)
class Repeats:
    """The lines that a whole run would have gone on repeating, and what the trace saw of them."""

    lines: Collection[Statement]
    shortened: Collection[Statement]  # the loops
    executed: Collection[Statement]
    taken: Collection[tuple[int, syntax.ArmKey]]
    settled: Mapping[ast.expr, bool]  # for a condition on moving numbers, whether it would never change


class Settings:
    """A setting has taken every value that a whole run would give it. In doubt a value is none."""

    def __init__(self, flow: GraphFlow, repeats: Repeats) -> None:
        self._flow = flow
        self._names = flow.names
        self._repeats = repeats
        calls = (call for line in repeats.lines for call in line.calls if not _only_reads(call))
        paths = [syntax.keys_of(receiver) for receiver in map(syntax.receiver, calls) if receiver]
        # What they call methods of may change from within.
        self._driven_variables = {path[0] for path in paths if len(path) == 1}
        self._driven_members = {path[-1] for path in paths if len(path) > 1}
        self._decided: dict[tuple[ast.expr, bool], bool] = {}
        self._depth = 0

    def decide(self, node: ast.expr, line: Statement, *, by_contents: bool = True) -> bool:
        """Will this expression of a line that ran always come out as it did, or be the same object?"""
        if (node, by_contents) not in self._decided:
            self._decided[node, by_contents] = False  # what is made of its own last value is no setting
            self._depth += 1
            is_fixed = self._depth < _MOST_DEPTH and self._decide(node, line, by_contents)
            self._depth -= 1
            self._decided[node, by_contents] = is_fixed
        return self._decided[node, by_contents]

    def _decide(self, node: ast.expr, line: Statement, by_contents: bool) -> bool:
        if node in self._repeats.settled:
            return self._repeats.settled[node]
        match node:
            case ast.Compare(left, [ast.Is() | ast.IsNot()], [right]):
                # A caller that came to pass something else would need a branch of its own.
                is_given = (
                    isinstance(left, ast.Name) and line.function and left.id in line.function.parameters
                )
                is_fixed = is_given or self.decide(left, line, by_contents=False)
                return is_fixed and self.decide(right, line, by_contents=False)
            case ast.Compare(left, [_], [right]) if _is_text(right):
                return self.decide(left, line, by_contents=False)
            case ast.Call():
                return self._is_fixed_result(node, line)
            case ast.Name(id=name):
                return self._is_fixed_variable(name, line, by_contents)
            case ast.Subscript(ast.Attribute(tensor, "shape"), ast.Constant(value=0)):
                return self.decide(tensor, line, by_contents=False)  # the last batch may be shorter
            case ast.Attribute(attr=key) if key in _STRUCTURE:
                return True
            case ast.Attribute(value=owner, attr=key) | ast.Subscript(owner, ast.Constant(value=str(key))):
                return self._is_fixed_member(node, owner, key, line, by_contents)
            case ast.Await() | ast.Yield() | ast.YieldFrom():
                return False
        untaken = [arm for key, arm in syntax.arms(node) if (line.serial, key) not in self._repeats.taken]
        return all(self.decide(part, line) for part in _parts(node) if part not in untaken)

    def _is_fixed_result(self, call: ast.Call, line: Statement) -> bool:
        name, receiver = syntax.called_name(call) or "", syntax.receiver(call)
        if functions := self._names.functions_called(call, line):
            return all(map(self._is_fixed_function, functions))
        is_batch_size = any(isinstance(own, ast.Constant) and own.value == 0 for own in call.args)
        if _ABOUT_STRUCTURE.fullmatch(name) or (name == "size" and not is_batch_size):
            return True
        parts = filter(None, (receiver, *syntax.arguments_of(call)))
        return bool(_PURE.fullmatch(name)) and all(self.decide(part, line) for part in parts)

    def _is_fixed_function(self, function: Statement) -> bool:
        ran = [line for line in function.inner if line in self._repeats.executed]
        parts = ((line.header or line.value, line) for line in ran)
        return bool(ran) and all(self.decide(part, line) for part, line in parts if part)

    def _is_fixed_variable(self, name: str, line: Statement, by_contents: bool) -> bool:
        if name == "self":
            return not by_contents
        if any(binder.is_import for binder in self._names.binders(name, line)):
            return True
        values = self._names.assigned(name, line)
        if line.function and name in line.function.parameters and name not in line.function.assigned_names:
            # Whatever branch a call under `no_grad` takes, it makes no graph there.
            values = [use for use in values if not self._flow.has_gradients_off(use.line)]
        if by_contents and name in self._driven_variables:
            return False
        values += self._names.put_into(name, line) if by_contents else []
        return all(self._is_fixed_store(use, by_contents) for use in values)

    def _is_fixed_member(
        self, node: ast.expr, owner: ast.expr, key: str, line: Statement, by_contents: bool
    ) -> bool:
        if by_contents and key in self._driven_members:
            return False
        if not all(self._is_fixed_store(use, by_contents) for use in self._names.members(key)):
            return False
        if properties := self._names.definitions(node, line):
            return all(map(self._is_fixed_function, properties))
        # What the user's code never sets may be a count that a library keeps, as it is called.
        may_count = by_contents and not self._is_set(key)
        if syntax.is_self(owner):
            return not may_count or _has_plain_bases(line)
        return self.decide(owner, line, by_contents=may_count)

    def _is_fixed_store(self, use: Use, by_contents: bool) -> bool:
        line, repeats = use.line, self._repeats
        if line not in repeats.lines or (line.is_function and use.node is not UNKNOWN):
            return True
        if use.node is UNKNOWN or line not in repeats.executed:
            return False
        if line.is_loop and (line in repeats.shortened or any(inner.leaves_loop for inner in line.inner)):
            return False
        return self.decide(use.node, line, by_contents=by_contents or line.is_loop)

    def _is_set(self, key: str) -> bool:
        spelling = re.escape(key).replace("_", "[-_]")
        setting = re.compile(rf"""\b{spelling}\s*(:[^=\n]+)?=(?!=)|["']{spelling}["']\s*:|--{spelling}["']""")
        return any(setting.search(source.text) for source in self._names.program.sources)


def _only_reads(call: ast.Call) -> bool:
    name = syntax.called_name(call) or ""
    return bool(_PURE.fullmatch(name) or _ABOUT_STRUCTURE.fullmatch(name))


def _is_text(node: ast.expr) -> bool:
    """Is it a string, or a list of them? What is compared with those cannot change from within."""
    return all(isinstance(getattr(part, "value", None), str) for part in syntax.flattened(node))


def _parts(node: ast.AST) -> Iterator[ast.expr]:
    """The expressions directly inside it, also in a comprehension's clauses."""
    for part in ast.iter_child_nodes(node):
        yield from [part] if isinstance(part, ast.expr) else _parts(part)


def _has_plain_bases(line: Statement) -> bool:
    classes = (outer.node for outer in line.ancestors if isinstance(outer.node, ast.ClassDef))
    return all(syntax.key_of(base) in _PLAIN_BASES for node in classes for base in node.bases)

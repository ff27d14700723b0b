"""Tell a condition that the configuration decides from one that may change as a loop goes on."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from autograd_magic.program import syntax
from autograd_magic.program.graph_flow import GraphFlow
from autograd_magic.program.names import UNKNOWN, Use, results_of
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
_MAY_GIVE_NONE = frozenset({"get", "pop", "next", "getattr", "match", "search", "fullmatch", "poll"})
_MOST_DEPTH = 60

# What has to stay the same: all of a value; the object that it is; or just whether it is None.
_Aspect = Literal["contents", "object", "presence"]
_Needs = list[tuple[Use, _Aspect]] | None  # what else has to be fixed for a value to be; None if it is not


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
        self._fixed: set[tuple[Use, _Aspect]] = set()
        self._asked: set[tuple[Use, _Aspect]] = set()

    def decide(self, node: ast.expr, line: Statement) -> bool:
        """Will this expression of a line that ran always come out as it did?"""
        self._asked.clear()
        return self._is_fixed(Use(node, line), "contents", 0)

    def _is_fixed(self, use: Use, aspect: _Aspect, depth: int) -> bool:
        # What is asked about again is made of its own last value, or has been found to change.
        if (use, aspect) not in self._asked and (use, aspect) not in self._fixed and depth < _MOST_DEPTH:
            self._asked.add((use, aspect))
            needs = self._needs(use, aspect)
            if needs is not None and all(self._is_fixed(*need, depth + 1) for need in needs):
                self._fixed.add((use, aspect))
        return (use, aspect) in self._fixed

    def _needs(self, use: Use, aspect: _Aspect) -> _Needs:
        node, line, item = use
        if node in self._repeats.settled:
            return [] if self._repeats.settled[node] else None
        match node:
            case ast.Compare(left, [ast.Is() | ast.IsNot()], [ast.Constant(value=None)]):
                return [(Use(left, line), "presence")]
            case ast.Compare(left, [_], [right]) if _is_text(right):
                return [(Use(left, line), "object")]
            case ast.Call():
                return self._of_call(node, line, item, aspect)
            case ast.Name(id=name):
                return self._of_variable(name, line, aspect)
            case ast.Attribute(tensor, "shape") if item == 0:
                return [(Use(tensor, line), "object")]  # the last batch may be shorter
            case ast.Attribute(owner, "__dict__"):
                return [(Use(owner, line), "contents")]
            case ast.Attribute(attr=key) if key in _STRUCTURE:
                return []
            case ast.Attribute(value=owner, attr=key) | ast.Subscript(owner, ast.Constant(value=str(key))):
                return self._of_member(node, owner, key, line, aspect)
            case ast.Subscript(ast.Call() | ast.Attribute(attr="shape") as whole, ast.Constant(int(index))):
                return [(Use(whole, line, index), aspect)]
            case ast.Tuple(elts=parts) if item is not None and 0 <= item < len(parts):
                return [(Use(parts[item], line), aspect)]
            case ast.BinOp() | ast.List() | ast.Tuple() | ast.Dict() | ast.ListComp() if aspect == "presence":
                return []
            case ast.Await() | ast.Yield() | ast.YieldFrom():
                return None
        untaken = [arm for key, arm in syntax.arms(node) if (line.serial, key) not in self._repeats.taken]
        return [(Use(part, line), "contents") for part in _parts(node) if part not in untaken]

    def _of_call(self, call: ast.Call, line: Statement, item: int | None, aspect: _Aspect) -> _Needs:
        name, receiver = syntax.called_name(call) or "", syntax.receiver(call)
        if functions := self._names.functions_called(call, line):
            results = [use for own in functions for use in results_of(own, item)]
            is_followed = all(own in self._repeats.lines for own in functions)  # a generator is not
            return self._of_stores(results, aspect) if is_followed else None
        if name == "len" and call.args and (headers := self._filling_headers(call.args[0], line)) is not None:
            return [(use, "contents") for use in headers]
        is_batch_size = item == 0 or any(
            isinstance(own, ast.Constant) and own.value == 0 for own in call.args
        )
        if _ABOUT_STRUCTURE.fullmatch(name) or (name == "size" and not is_batch_size):
            return []
        if aspect == "presence" and name not in _MAY_GIVE_NONE:
            return []
        parts = filter(None, (receiver, *syntax.arguments_of(call)))
        return [(Use(part, line), "contents") for part in parts] if _PURE.fullmatch(name) else None

    def _filling_headers(self, node: ast.expr, line: Statement) -> list[Use] | None:
        """The loops and conditions that decide the length of a list which its function has just filled.

        None if anything else may have a say.
        """
        function = line.function
        if not isinstance(node, ast.Name) or function is None or node.id in function.parameters:
            return None
        if node.id not in function.local_names or any(own.name for own in function.inner):
            return None
        part = [line, *line.enclosing][-1]
        headers = []
        for own in function.inner[: function.inner.index(part) + 1 + len(part.inner)]:
            is_earlier = own.index < part.index
            if is_earlier and isinstance(own.node, (ast.Break, ast.Continue, ast.Try)):
                return None
            if not _may_resize(own, node.id):
                continue
            if not is_earlier or not _starts_or_appends(own, node.id):
                return None
            if any(outer in self._repeats.shortened for outer in own.enclosing):
                return None
            headers += [Use(outer.header, outer) for outer in own.enclosing if outer.header]
        return headers

    def _of_variable(self, name: str, line: Statement, aspect: _Aspect) -> _Needs:
        function = line.function
        is_given = function is not None and name in function.parameters
        # A caller that came to pass None, or ceased to, would need a branch of its own.
        if (is_given and aspect == "presence") or any(b.is_import for b in self._names.binders(name, line)):
            return []
        if name == "self" or (aspect == "contents" and name in self._driven_variables):
            return None if aspect == "contents" else []
        values = self._names.assigned(name, line)
        if function and is_given and name not in function.assigned_names:
            # Whatever branch a call under `no_grad` takes, it makes no graph there.
            values = [use for use in values if not self._flow.has_gradients_off(use.line)]
        values += self._names.put_into(name, line) if aspect == "contents" else []
        return self._of_stores(values, aspect)

    def _of_member(
        self, node: ast.expr, owner: ast.expr, key: str, line: Statement, aspect: _Aspect
    ) -> _Needs:
        properties = self._names.definitions(node, line)
        values = [
            *self._names.members_of(owner, key, line),
            *(use for own in properties for use in results_of(own)),
        ]
        needs = self._of_stores(values, aspect)
        if needs is None or (aspect == "contents" and key in self._driven_members):
            return None
        # What the user's code never sets may be a count that a library keeps, as it is called.
        may_count = aspect == "contents" and not properties and not self._is_set(key)
        if syntax.is_self(owner):
            return None if may_count and not _has_plain_bases(line) else needs
        return [*needs, (Use(owner, line), "contents" if may_count else "object")]

    def _of_stores(self, values: list[Use], aspect: _Aspect) -> _Needs:
        """For a name that is given these values, or a function that returns them."""
        needs: list[tuple[Use, _Aspect]] = []
        repeats = self._repeats
        for use in (use for use in values if use.line in repeats.lines):
            line = use.line
            if use.node is UNKNOWN:
                return None
            if line.is_function:  # a default
                continue
            if line not in repeats.executed:  # then a setting has to keep it from running
                guard = self._guard_of(line)
                if guard is None or guard.header is None:
                    return None
                needs.append((Use(guard.header, guard), "contents"))
            elif not line.is_loop:
                needs.append((use, aspect))
            elif line in repeats.shortened or any(inner.leaves_loop for inner in line.inner):
                return None
            else:
                needs.append((use, "contents"))
        return needs

    def _guard_of(self, line: Statement) -> Statement | None:
        """The `if` that ran and kept this line from running: around it, or with a jump before it."""
        executed = self._repeats.executed
        for own in (line, *line.enclosing):
            if earlier := [other for other in own.block if other.index < own.index and other in executed]:
                last = earlier[-1]
                is_plain = isinstance(last.node, ast.If) and not any(own.header for own in last.inner)
                return last if is_plain else None
            if own.parent in executed and own.parent in line.enclosing:
                return own.parent if own.parent and isinstance(own.parent.node, ast.If) else None
        return None

    def _is_set(self, key: str) -> bool:
        spelling = re.escape(key).replace("_", "[-_]")
        setting = re.compile(rf"""\b{spelling}\s*(:[^=\n]+)?=(?!=)|["']{spelling}["']\s*:|--{spelling}["']""")
        return any(setting.search(source.text) for source in self._names.program.sources)


def _only_reads(call: ast.Call) -> bool:
    name = syntax.called_name(call) or ""
    return bool(_PURE.fullmatch(name) or _ABOUT_STRUCTURE.fullmatch(name))


def _may_resize(line: Statement, name: str) -> bool:
    """Does it do more with this list than take its length, or read or replace one item?"""
    harmless = [own for call in line.calls_to("len") for own in call.args]
    harmless += [
        own.value
        for own in line.expressions
        if isinstance(own, ast.Subscript)
        and not isinstance(own.slice, ast.Slice)
        and not isinstance(own.ctx, ast.Del)
    ]
    mentions = (own for own in line.expressions if isinstance(own, ast.Name) and own.id == name)
    return name in line.bound_names or any(own not in harmless for own in mentions)


def _starts_or_appends(line: Statement, name: str) -> bool:
    match line.node:
        case ast.Assign([ast.Name(target)], ast.List(items)):
            return target == name and not any(isinstance(item, ast.Starred) for item in items)
        case ast.Expr(ast.Call(ast.Attribute(ast.Name(target), "append"))):
            return target == name
    return False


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

"""The variables that hold a faulty graph, and the code that detaches them whatever their nesting."""

from __future__ import annotations

import ast
from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from autograd_magic.diagnose import origins
from autograd_magic.diagnose.cause import Cause
from autograd_magic.program import syntax
from autograd_magic.program.source import Statement
from autograd_magic.trace import paths
from autograd_magic.trace.flow import Flow
from autograd_magic.trace.paths import Path
from autograd_magic.trace.records import Binding, Scan, Scope, Trace
from autograd_magic.trace.scanner import MOST_ITEMS

_ITEM_NAMES = ("t", "u", "v", "w")


@dataclass(frozen=True)
class Assignable:
    """Something that can be assigned to, with the tensors inside it."""

    path: Path
    scope: Scope
    members: tuple[Binding, ...]
    scans: tuple[Scan, ...]
    flow: Flow

    @property
    def key(self) -> str:
        return paths.keys_in(self.path)[-1]

    @property
    def is_tensor(self) -> bool:
        return self.path[-1].form == "tensor"

    def detached(self, code: str) -> str | None:
        """An expression for a copy of `code` with no graph. None if its form is out of reach."""
        return _detached(code, len(self.path), self.members, 0)

    def spelled_in(self, scope: Scope) -> str | None:
        """How code in that function, or at the top of a cell, assigns to it."""
        if paths.text_of(self.path) != paths.code_of(self.path) and len(self.path) > 1:
            if owner := self.from_local(scope):
                return owner
            return (
                self.key
                if scope and any(self.key in scan.locals.get(scope, {}).values() for scan in self.scans)
                else None
            )
        if scope is self.scope:
            return paths.text_of(self.path)
        if owner := self.from_local(scope):
            return owner
        if self.scope is None and scope and not scope.source.module:
            is_assignable = len(self.path) > 1 or origins.declares_global(scope, self.key)
            return paths.text_of(self.path) if is_assignable else None
        return None

    def spelled_at(self, place: Statement, cause: Cause) -> str | None:
        is_home = any(store.function is place.function for store in cause.stores)
        return self.spelled_by(place) if is_home and len(self.path) > 1 else self.spelled_in(place.function)

    def spelled_by(self, statement: Statement) -> str | None:
        """How this statement, or another in its function, refers to it when it stores to it."""
        neighbours = statement.function.inner if statement.function else []
        for store in (store for other in (statement, *neighbours) for store in other.stores):
            while isinstance(store, ast.Subscript) and (
                syntax.key_of(store) != self.key or syntax.without_indices(store) is not store
            ):
                store = store.value
            if syntax.key_of(store) == self.key:
                return ast.unparse(store)
        return self.spelled_in(statement.function)

    def from_local(self, scope: Scope) -> str | None:
        """Its path from what the function has at hand: a variable, or an attribute that it reads."""
        names = (
            {key: name for scan in reversed(self.scans) for key, name in scan.locals.get(scope, {}).items()}
            if scope
            else {}
        )
        for node, statement in self.flow.statements.items() if scope else ():
            if (
                statement.function is scope
                and isinstance(node, ast.Attribute)
                and syntax.is_dotted_name(node)
            ):
                found = {value.object_id for value in self.flow.of(node)}
                if len(found) == 1:
                    names.setdefault(found.pop(), ast.unparse(node))
        for end in range(len(self.path) - 1, 0, -1):
            if name := names.get(self.path[end - 1].object_id):
                return name + paths.text_of(self.path[end:])
        return None


def assignables_of(cause: Cause) -> list[Assignable]:
    """The variables, attributes and items that hold its tensors."""
    for scan in cause.scans:
        if assignables := _assignables_in(scan, cause):
            return assignables
    return []


def _assignables_in(scan: Scan, cause: Cause, *, aliases: bool = False) -> list[Assignable]:
    patterns = {binding.pattern for binding in cause.bindings}
    if aliases:
        tensors = {binding.identity for binding in scan.bindings if binding.pattern in patterns}
        patterns |= {binding.pattern for binding in scan.bindings if binding.identity in tensors}
    at_fault = [binding for binding in scan.bindings if binding.pattern in patterns]
    assignables: dict[str, Assignable] = {}
    for binding in at_fault:
        variable = paths.variable_of(binding.path)
        if paths.text_of(variable) not in assignables:
            for path, members in _assignable(
                variable, _under(variable, binding.scope, scan.bindings), patterns
            ):
                assignables[paths.text_of(path)] = Assignable(
                    path, binding.scope, tuple(members), cause.scans, cause.flow
                )
    return list(assignables.values())


def _under(path: Path, scope: Scope, bindings: Iterable[Binding]) -> list[Binding]:
    prefix = paths.text_of(path)
    return [
        item for item in bindings if item.scope is scope and paths.text_of(item.path[: len(path)]) == prefix
    ]


def _assignable(
    path: Path, members: list[Binding], patterns: set[str]
) -> Iterator[tuple[Path, list[Binding]]]:
    """The paths to assign to. Of a dict or list that has other things in it too, just the items at fault."""
    children = _children(len(path), members) if path[-1].form in ("dict", "list", "deque") else {}
    is_all_at_fault = all(member.pattern in patterns for member in members) and _is_full(path, children)
    is_shared = path[-1].kind == "hidden" and path[-1].form == "dict"  # rebinding a default does not last
    is_one_name = (
        path[-1].form == "dict"
        and len(children) == 1
        and not paths.pattern_of(members[0].path[: len(path) + 1]).endswith("[*]")
    )
    # A plain copy of a subclass would not behave like it.
    is_subclass = path[-1].object_type not in (dict, list, deque, OrderedDict)
    if (
        not children
        or _has_nameless_keys(path, children)
        or (is_all_at_fault and not (is_shared or is_one_name or is_subclass))
    ):
        yield path, members
        return
    for own in children.values():
        if any(member.pattern in patterns for member in own):
            yield from _assignable(own[0].path[: len(path) + 1], own, patterns)


def _has_nameless_keys(path: Path, children: dict[str, list[Binding]]) -> bool:
    """Is it a dict whose items no code can name? Its keys may be objects, or NumPy's numbers."""
    return path[-1].form == "dict" and not all(map(_is_code, children))


def _children(depth: int, members: Iterable[Binding]) -> dict[str, list[Binding]]:
    children: dict[str, list[Binding]] = {}
    for member in members:
        children.setdefault(member.path[depth].text, []).append(member)
    return children


def _is_full(path: Path, children: dict[str, list[Binding]]) -> bool:
    return len(children) >= min(path[-1].size, MOST_ITEMS)


def _detached(code: str, depth: int, members: Sequence[Binding], nesting: int) -> str | None:
    path = members[0].path[:depth]
    form = path[-1].form
    if form == "tensor":
        return code if members[0].leaf else f"{code}.detach()"
    if form == "object" or nesting == len(_ITEM_NAMES):
        return None
    item, children = _ITEM_NAMES[nesting], _children(depth, members)
    each = {_detached(item, depth + 1, own, nesting + 1) for own in children.values()}
    is_plain = path[-1].object_type is dict or not _has_nameless_keys(path, children)
    if len(each) == 1 and (same := each.pop()) and _is_full(path, children) and is_plain:
        return {
            "tuple": f"tuple({same} for {item} in {code})",
            "list": f"[{same} for {item} in {code}]",
            "namedtuple": f"{code}._make({same} for {item} in {code})",
            "deque": f"type({code})(({same} for {item} in {code}), {code}.maxlen)",
            "dict": f"{{key: {same} for key, {item} in {code}.items()}}",
            "frozen": f"type({code})(**{{key: {same} for key, {item} in vars({code}).items()}})",
        }[form]
    if _has_nameless_keys(path, children):
        return None
    parts = {hop: _detached(code + hop, depth + 1, own, nesting + 1) for hop, own in children.items()}
    if None in parts.values():
        return None
    if form in ("tuple", "list"):
        items = ", ".join(parts.get(f"[{i}]") or f"{code}[{i}]" for i in range(path[-1].size))
        return f"({items})" if form == "tuple" else f"[{items}]"
    if form == "namedtuple":
        return f"{code}._replace({', '.join(f'{hop[1:]}={part}' for hop, part in parts.items())})"
    entries = ", ".join(
        f"{hop[1:-1] if form == 'dict' else repr(hop[1:])}: {part}" for hop, part in parts.items()
    )
    return {
        "dict": f"{{**{code}, {entries}}}",
        "frozen": f"type({code})(**{{**vars({code}), {entries}}})",
    }.get(form)


def existing_assignables(
    cause: Cause, trace: Trace, *, aliases: bool = False, with_graph: bool = True
) -> list[Assignable]:
    """The assignables that were there before the check began; by default, only those with a graph."""
    assignables = _assignables_in(trace.start, cause, aliases=aliases)
    return [
        assignable
        for assignable in assignables
        if not with_graph or any(member.node is not None for member in assignable.members)
    ]


def healing(cause: Cause, trace: Trace, suffix: str = "") -> tuple[str, ...]:
    """Statements that rid the live variables of the graphs that earlier runs left in them."""
    codes = (
        (assignable, paths.code_of(assignable.path))
        for assignable in existing_assignables(cause, trace, aliases=not suffix)
    )
    found = ((assignable, code, assignable.detached(code)) for assignable, code in codes if _is_code(code))
    # A module refuses a plain tensor in place of a parameter.
    return tuple(
        f"{code}.detach_()" if assignable.path[-1].is_parameter else f"{code} = {new}{suffix}"
        for assignable, code, new in found
        if new
    )


def _is_code(code: str) -> bool:
    """Can it be assigned to? What a cache keeps has no name."""
    return "[...]" not in code

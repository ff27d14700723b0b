"""A cell or module, and the statements in it."""

from __future__ import annotations

import ast
import difflib
import itertools
import re
import textwrap
from collections import Counter
from collections.abc import Iterator, Set
from dataclasses import dataclass, field, replace
from functools import cached_property

from autograd_magic.program import syntax
from autograd_magic.program.gates import Gate, gates_in
from autograd_magic.program.ipython_syntax import split_lines, to_python
from autograd_magic.schema import Origin, Place

_DEFINITION = re.compile(r"\bdef(?=[\s\\]+([^\s\\(\[]+))")
_serials = itertools.count()


@dataclass(frozen=True, eq=False)
class Source:
    """One revision of a cell or of a user's module."""

    origin: Origin
    text: str
    line_offset: int = 0  # lines above `text` that the user sees: the magic's own
    module: str | None = None
    previous: Source | None = None  # the revision that this one is an edit of

    @property
    def original(self) -> Source:
        return self.previous.original if self.previous else self

    def edited(self, text: str) -> Source:
        return replace(self, text=text, previous=self)

    @cached_property
    def python(self) -> str:
        return self.text if self.origin.file else to_python(self.text)

    @cached_property
    def function_names(self) -> frozenset[str]:
        """The names after each `def`. Read with no parse, so one in a comment or a string counts too."""
        return frozenset(_DEFINITION.findall(self.text))

    @cached_property
    def python_lines(self) -> list[str]:
        return split_lines(self.python)

    @cached_property
    def tree(self) -> ast.Module:
        """Raises SyntaxError. Shared, so never modified."""
        return ast.parse(self.python)

    @cached_property
    def statements(self) -> list[Statement]:
        """Every statement in reading order; none if the text does not parse."""
        try:
            stack: list[tuple[ast.stmt, Statement | None]] = [(node, None) for node in self.tree.body[::-1]]
        except (SyntaxError, ValueError, RecursionError):
            return []
        found: list[Statement] = []
        while stack:
            node, parent = stack.pop()
            found.append(statement := Statement(self, len(found), node, parent))
            stack += [(child, statement) for block in blocks_of(node) for child in block][::-1]
        return found

    @cached_property
    def ids(self) -> dict[Statement, str]:
        seen: Counter[str] = Counter()
        ids = {}
        for statement in self.statements:
            label = f"{id(self.original)}/{statement.scope_name}/{statement.heading}"
            seen[label] += 1
            ids[statement] = f"{label}/{seen[label]}"
        return ids

    def place(self, line: int) -> Place:
        """Where the user sees a line of this revision: edits are not in the notebook yet."""
        if self.previous:
            return self.previous.place(_line_before_edit(self.previous.text, self.text, line))
        lines = split_lines(self.text)
        text = lines[line - 1].strip() if 0 < line <= len(lines) else ""
        origin = self.origin
        return Place(origin.cell, origin.cell_id, origin.file, line + self.line_offset, text)

    def offset(self, line: int, column: int) -> int:
        """An index into `python`, from the parser's line and UTF-8 column."""
        before = sum(map(len, self.python_lines[: line - 1]))
        return before + len(self.python_lines[line - 1].encode()[:column].decode())

    def span(self, node: ast.expr | ast.stmt | ast.keyword) -> tuple[int, int]:
        end = self.offset(node.end_lineno or node.lineno, node.end_col_offset or 0)
        return self.offset(node.lineno, node.col_offset), end

    def code(self, node: ast.expr | ast.stmt | ast.keyword) -> str:
        start, end = self.span(node)
        return self.python[start:end]


def _line_before_edit(before: str, after: str, line: int) -> int:
    """Where it stood, also if it was moved, indented or reworded; for a new line, a neighbour's."""
    old, new = ([text.strip() for text in split_lines(revision)] for revision in (before, after))
    for tag, start, end, start_after, end_after in difflib.SequenceMatcher(
        None, old, new, False
    ).get_opcodes():
        if not start_after < line <= end_after:
            continue
        text = new[line - 1]
        if tag == "equal":
            return start + line - start_after
        if same := [number for number, other in enumerate(old, 1) if other == text]:
            return min(same, key=lambda number: abs(number - start))
        alike = difflib.get_close_matches(text, old[start:end], 1, 0)
        return old.index(alike[0], start) + 1 if alike else max(1, start)
    return len(old)


def blocks_of(node: ast.AST) -> list[list[ast.stmt]]:
    """The statement lists directly inside a statement, in reading order."""
    clauses = [*getattr(node, "handlers", ()), *getattr(node, "cases", ())]
    blocks = [
        getattr(node, "body", []),
        *(clause.body for clause in clauses),
        getattr(node, "orelse", []),
        getattr(node, "finalbody", []),
    ]
    return [block for block in blocks if block]


@dataclass(frozen=True, eq=False)
class Statement:
    """A statement and what can be read off it. For `if`, `for` and the like: off its header."""

    source: Source
    index: int
    node: ast.stmt
    parent: Statement | None
    serial: int = field(default_factory=_serials.__next__)  # what a compiled probe calls it

    def __repr__(self) -> str:
        return f"<{self.place}: {self.place.text}>"

    @property
    def id(self) -> str:
        """A name for it, the same in every revision that leaves its first line alone."""
        return self.source.ids[self]

    @cached_property
    def place(self) -> Place:
        return self.source.place(self.node.lineno)

    @property
    def heading(self) -> str:
        if isinstance(self.node, (*syntax.FUNCTIONS, ast.ClassDef)):
            return self.node.name
        return self.source.code(self.node).partition("\n")[0].strip()

    @property
    def code(self) -> str:
        """The whole statement, moved to the left margin."""
        line = self.source.python_lines[self.node.lineno - 1]
        margin = line[: len(line) - len(line.lstrip())]
        return textwrap.dedent(margin + self.source.code(self.node).replace("\r\n", "\n"))

    @property
    def ancestors(self) -> Iterator[Statement]:
        """Innermost first."""
        parent = self.parent
        while parent:
            yield parent
            parent = parent.parent

    @cached_property
    def function(self) -> Statement | None:
        """The `def` whose locals this statement uses; None at the top of a cell."""
        return next((outer for outer in self.ancestors if outer.is_function), None)

    @property
    def enclosing(self) -> list[Statement]:
        """The compound statements around it within its function, innermost first."""
        return list(itertools.takewhile(lambda outer: not outer.is_function, self.ancestors))

    @property
    def class_name(self) -> str | None:
        classes = (outer.node for outer in self.ancestors if isinstance(outer.node, ast.ClassDef))
        return next((node.name for node in classes), None)

    @property
    def scope_name(self) -> str:
        return ".".join(outer.name for outer in reversed(list(self.ancestors)) if outer.name)

    @property
    def name(self) -> str:
        """Of a function or class; empty for other statements."""
        return self.node.name if isinstance(self.node, (*syntax.FUNCTIONS, ast.ClassDef)) else ""

    @property
    def is_function(self) -> bool:
        return isinstance(self.node, syntax.FUNCTIONS)

    @property
    def is_loop(self) -> bool:
        return isinstance(self.node, syntax.LOOPS)

    @property
    def is_import(self) -> bool:
        return isinstance(self.node, (ast.Import, ast.ImportFrom))

    @property
    def is_member(self) -> bool:
        """Does it stand in the body of a class?"""
        scope = next((outer for outer in self.ancestors if outer.name), None)
        return scope is not None and not scope.is_function

    @property
    def is_method(self) -> bool:
        return self.is_function and self.is_member

    @property
    def leaves_loop(self) -> bool:
        return isinstance(self.node, (ast.Break, ast.Return))

    @property
    def header(self) -> ast.expr | None:
        """The condition of an `if` or `while`, or what a `for` goes over."""
        return getattr(self.node, "test", None) or getattr(self.node, "iter", None)

    @cached_property
    def bound_names(self) -> frozenset[str]:
        """The variables that it binds, by any means."""
        if isinstance(self.node, (ast.Import, ast.ImportFrom)):
            return frozenset(alias.asname or alias.name.partition(".")[0] for alias in self.node.names)
        others = [item.optional_vars for item in getattr(self.node, "items", ()) if item.optional_vars]
        others += [node.target for node in self.expressions if isinstance(node, ast.NamedExpr)]
        targets = (*self.targets, *(part for target in others for part in syntax.flattened(target)))
        return frozenset({self.name, *(t.id for t in targets if isinstance(t, ast.Name))} - {""})

    @cached_property
    def local_names(self) -> frozenset[str]:
        """The variables that belong to this function."""
        own = [line for line in self.inner if line.function is self and not line.is_member]
        declared = (line.node for line in own if isinstance(line.node, (ast.Global, ast.Nonlocal)))
        names = frozenset(self.parameters).union(*(line.bound_names for line in own))
        return names - {name for node in declared for name in node.names}

    @property
    def parameters(self) -> list[str]:
        if not isinstance(self.node, syntax.FUNCTIONS):
            return []
        arguments = self.node.args
        named = (*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs)
        return [item.arg for item in (*named, arguments.vararg, arguments.kwarg) if item]

    @property
    def assigned_names(self) -> set[str]:
        """The plain variables that the statements inside it assign to."""
        return {target.id for line in self.inner for target in line.targets if isinstance(target, ast.Name)}

    @property
    def decorators(self) -> list[str]:
        """Their last names: `lru_cache` for `@functools.lru_cache(8)`."""
        found = getattr(self.node, "decorator_list", [])
        return [syntax.called_name(item) or syntax.key_of(item) or "" for item in found]

    @cached_property
    def inner(self) -> list[Statement]:
        """All statements inside it, at any depth."""
        following = self.source.statements[self.index + 1 :]
        return list(itertools.takewhile(lambda other: self in other.ancestors, following))

    @cached_property
    def block(self) -> list[Statement]:
        """This statement and its siblings."""
        blocks = blocks_of(self.parent.node if self.parent else self.source.tree)
        nodes = next(block for block in blocks if self.node in block)
        return [other for other in self.source.statements if other.node in nodes]

    @cached_property
    def expressions(self) -> list[ast.expr]:
        """Every expression of its own, nested ones too, but none of the statements inside it."""
        return [] if self.name else syntax.expressions_of(self.node)

    @cached_property
    def calls(self) -> list[ast.Call]:
        return [node for node in self.expressions if isinstance(node, ast.Call)]

    @cached_property
    def gates(self) -> list[Gate]:
        return gates_in(self.node)

    def calls_to(self, *names: str) -> list[ast.Call]:
        return [call for call in self.calls if syntax.called_name(call) in names]

    @property
    def value(self) -> ast.expr | None:
        """What an assignment, `return` or expression statement computes."""
        value = getattr(self.node, "value", None)
        return value if isinstance(value, ast.expr) else None

    @property
    def payload(self) -> ast.expr | None:
        """What it stores: the value assigned, or the argument of `append` and the like."""
        adding = self.calls_to(*syntax.ADDING_METHODS, "register_buffer")
        return adding[0].args[-1] if adding and adding[0].args and not self.targets else self.value

    def values_for(self, keys: Set[str]) -> list[ast.expr]:
        """The payload; of `a, b = x, y`, only what goes into these names."""
        values = list(syntax.flattened(self.value)) if self.value else []
        if len(values) == len(self.targets) > 1:
            return [
                v for target, v in zip(self.targets, values, strict=True) if syntax.key_of(target) in keys
            ]
        return [self.payload] if self.payload else []

    @cached_property
    def targets(self) -> list[ast.expr]:
        """The references that it assigns to."""
        match self.node:
            case ast.Assign(targets=targets):
                return [item for target in targets for item in syntax.flattened(target)]
            case ast.AugAssign(target=target) | ast.AnnAssign(target=target) | ast.For(target=target):
                return list(syntax.flattened(target))
        return []

    @cached_property
    def stores(self) -> list[ast.expr]:
        """The references that it assigns to, appends to or writes in place."""
        stores = list(self.targets)
        for call in self.calls:
            name, receiver = syntax.called_name(call), syntax.receiver(call)
            if receiver and (
                name in syntax.ADDING_METHODS or name == "detach_" or syntax.is_in_place_method(name)
            ):
                stores.append(receiver)
            match call:
                case ast.Call(args=[ast.Constant(value=str(key)), _, *_]) if (
                    receiver and name == "register_buffer"
                ):
                    stores.append(ast.Attribute(receiver, key, ast.Store()))
        return stores

    @cached_property
    def stored_keys(self) -> frozenset[str]:
        keys = {syntax.key_of(store) for store in self.stores}
        function = self.function
        if isinstance(self.node, ast.Return) and function and any("cache" in d for d in function.decorators):
            keys.add(function.name)
        return frozenset(key for key in keys if key)

    @cached_property
    def read_keys(self) -> frozenset[str]:
        """Every name, attribute and string key that it reads."""
        loads = (node for node in self.expressions if isinstance(getattr(node, "ctx", None), ast.Load))
        keys = {node.attr if isinstance(node, ast.Attribute) else syntax.key_of(node) for node in loads}
        if isinstance(self.node, ast.AugAssign):
            keys.add(syntax.key_of(self.node.target))
        return frozenset(key for key in keys if key)

    @property
    def writes_in_place(self) -> bool:
        """Does its own text show a write in place: `x += 1`, `x[0] = 1` or `x.add_(1)`?"""
        by_index = any(syntax.without_indices(target) is not target for target in self.targets)
        by_method = any(syntax.is_in_place_method(syntax.called_name(call)) for call in self.calls)
        return by_index or by_method or isinstance(self.node, ast.AugAssign)

    @property
    def gradients_read(self) -> list[ast.expr]:
        """`w` for each `w.grad`."""
        callees = {call.func for call in self.calls}
        attributes = (
            node for node in self.expressions if isinstance(node, ast.Attribute) and node not in callees
        )
        return [node.value for node in attributes if node.attr == "grad"]

    @cached_property
    def writes_through_data(self) -> bool:
        """Does it write in place through `.data`, unseen by torch's check of versions?"""
        in_place = isinstance(self.node, ast.AugAssign) or self.writes_in_place
        return in_place and any("data" in syntax.keys_of(store)[1:] for store in self.stores)

    @property
    def is_blank_store(self) -> bool:
        """Does it only give something a starting value with no history?"""
        if calls := self.calls_to("register_buffer"):
            return syntax.is_blank(calls[0].args[-1]) if calls[0].args else False
        assigns = isinstance(self.node, (ast.Assign, ast.AnnAssign))
        return assigns and (self.value is None or syntax.is_blank(self.value))

"""Read off a cell's text what it does with the notebook's variables, also in the functions that it calls."""

from __future__ import annotations

import ast
import re
from collections.abc import Set
from functools import cached_property

from autograd_magic.program import syntax
from autograd_magic.program.effects import Effects, effects_of, run_by
from autograd_magic.program.program import Program
from autograd_magic.program.source import Source, Statement

# These leave their arguments and their receiver as they are. Any other call may not.
_READING = re.compile(
    r"print|display|repr|str|format|len|sum|min|max|list|sorted|enumerate|zip|range|type|isinstance|int|float"
    r"|save(_\w+)?|dump|export|makedirs|mkdir|Path|dict"
    r"|state_dict|(named_)?(parameters|buffers|children|modules)|keys|values|items|open|join"
    r"|numel|size|item|norm|mean|std|abs|detach|clone|numpy|tolist"
)
_CHANGING = re.compile(r"step|load_state_dict|fit|pop|remove|add_param_group|add_module|register_\w+")


class Usage:
    """Which variables a cell binds, needs and changes."""

    def __init__(self, cell: Source, program: Program) -> None:
        self.cell = cell
        self._program = program
        self._top = [s for s in cell.statements if not s.function and not s.class_name]
        self.defines = {statement.name for statement in self._top if statement.name}
        self.imports = {name for s in self._top if s.is_import for name in _bound(s)}
        self.only_defines = all(s.name or s.is_import for s in self._top)

    @cached_property
    def effects(self) -> Effects:
        return effects_of(self.cell, self._program)

    @cached_property
    def _statements(self) -> list[Statement]:
        return [statement for statement in run_by(self.cell, self._program) if not statement.source.module]

    @cached_property
    def binds(self) -> set[str]:
        return {name for statement in self._statements for name in _bound(statement)}

    @cached_property
    def makes(self) -> set[str]:
        """The names that it binds to objects, which unlike `0.1` may differ from the last ones."""
        literals = (s for s in self._top if isinstance(s.value, ast.Constant))
        others = set(self._statements).difference(literals)
        return {name for statement in others for name in _bound(statement)} - self.defines - self.imports

    @cached_property
    def needs(self) -> set[str]:
        """The variables that it reads before it binds them."""
        needed: set[str] = set()
        bound: set[str] = set()
        for statement in self._statements:
            needed |= _read(statement) - bound
            bound |= _bound(statement)
        return needed

    @cached_property
    def changes(self) -> set[str]:
        """The variables whose objects it surely changes."""
        return {name for statement in self._statements for name in _changed(statement)}

    @cached_property
    def learners(self) -> set[str]:
        """The variables that it treats as a model or an optimizer."""
        calls = (c for s in self._statements for c in s.calls_to("parameters", "named_parameters", "step"))
        return {name for call in calls for name in syntax.keys_of(syntax.receiver(call) or call)[:1]}

    @cached_property
    def driven(self) -> set[str]:
        """The variables that it changes, or whose methods of the user's it calls, as a trainer's."""
        calls = (call for statement in self._statements for call in statement.calls)
        own = (call for call in calls if self._program.functions_named(syntax.called_name(call) or ""))
        receivers = filter(None, map(syntax.receiver, own))
        return self.changes.union(*(syntax.keys_of(receiver)[:1] for receiver in receivers))

    def derived_from(self, names: Set[str]) -> set[str]:
        """The variables that it computes from these, or puts them into."""
        given = self.binds if self.effects.trains else self.binds | self.changes
        return {name for name in given if self.origins_of(name) & names}

    def origins_of(self, name: str) -> set[str]:
        """The variables that went into this one."""
        return self._origins.get(name, set()) | self._fillings.get(name, set())

    def may_change(self, names: Set[str]) -> set[str]:
        """Those of these variables whose objects it may change, under whatever name."""
        return self._touched & names

    @cached_property
    def _called(self) -> dict[str, list[Statement]]:
        """The statements that it runs in each function or class."""
        found: dict[str, list[Statement]] = {}
        for statement in self._statements:
            found.setdefault(statement.scope_name.partition(".")[0], []).append(statement)
        return found

    @cached_property
    def _origins(self) -> dict[str, set[str]]:
        """For each name that it assigns to, in any scope, the variables that went into it."""
        origins: dict[str, set[str]] = {}
        for statement in self._statements:
            sources = self._sources(statement, origins)
            for name in statement.bound_names:
                origins.setdefault(name, set()).update(sources)
        return origins

    @cached_property
    def _fillings(self) -> dict[str, set[str]]:
        """The same for each variable whose object it changes, as `model.head = Head()` does."""
        fillings: dict[str, set[str]] = {}
        for statement in self._statements:
            for name in _changed(statement):
                fillings.setdefault(name, set()).update(self._sources(statement, self._origins) - {name})
        return fillings

    def _sources(self, statement: Statement, origins: dict[str, set[str]]) -> set[str]:
        names = _names(statement)
        inside = (line for name in names for line in self._called.get(name, ()))
        read = _read(statement).union(*map(_read, inside))
        return (read & self.needs).union(*(origins.get(name, ()) for name in names))

    @cached_property
    def _touched(self) -> set[str]:
        touched = set(self.changes)
        for statement in self._statements:
            names = _stored_into(statement) | _changed(statement)
            if not all(self._only_reads(call, frozenset()) for call in statement.calls):
                names |= _names(statement)
            own = names - _locals(statement)
            touched |= (own & self.needs).union(*(self._origins.get(name, ()) for name in names))
        return touched

    def _only_reads(self, call: ast.Call, callers: frozenset[str]) -> bool:
        """One of the user's functions is judged by its text, and any other by its name."""
        name = syntax.called_name(call) or ""
        is_method = isinstance(call.func, ast.Attribute)
        functions = [f for f in self._program.functions_named(name) if is_method or not f.class_name]
        if not functions or name in callers:
            return bool(_READING.fullmatch(name))
        return all(
            not _stored_into(line)
            and not line.writes_in_place
            and all(self._only_reads(inner, callers | {name}) for inner in line.calls)
            for line in functions[-1].inner
        )


def _stored_into(statement: Statement) -> set[str]:
    stores = (store for store in statement.stores if not isinstance(store, ast.Name))
    return {name for store in stores for name in syntax.keys_of(store)[:1]}


def _names(statement: Statement) -> set[str]:
    """That it reads, in any scope."""
    node = statement.node
    nodes = [*statement.expressions, *(inner for part in _evaluated(node) for inner in ast.walk(part))]
    names = [own for own in nodes if isinstance(own, ast.Name)]
    clauses = (clause for own in nodes for clause in getattr(own, "generators", ()))
    private = {key for c in clauses for item in syntax.flattened(c.target) for key in syntax.keys_of(item)}
    is_update = isinstance(node, ast.AugAssign)
    return {own.id for own in names if is_update or not isinstance(own.ctx, ast.Store)} - private


def _evaluated(node: ast.stmt) -> list[ast.expr]:
    """What a definition takes in when it is made, and keeps."""
    if isinstance(node, syntax.FUNCTIONS):
        return [*node.decorator_list, *node.args.defaults, *filter(None, node.args.kw_defaults)]
    if isinstance(node, ast.ClassDef):
        values = (own.value for own in node.body if isinstance(own, (ast.Assign, ast.AnnAssign)))
        members = (part for own in node.body for part in _evaluated(own))
        return [*node.bases, *node.decorator_list, *filter(None, values), *members]
    return []


def _locals(statement: Statement) -> frozenset[str]:
    function = statement.function
    return function.local_names | _locals(function) if function else frozenset()


def _read(statement: Statement) -> set[str]:
    return _names(statement) - _locals(statement)


def _bound(statement: Statement) -> set[str]:
    return set() if statement.is_member else set(statement.bound_names - _locals(statement))


def _changed(statement: Statement) -> set[str]:
    plain = () if isinstance(statement.node, ast.AugAssign) else statement.targets
    stores = [s for s in statement.stores if not (isinstance(s, ast.Name) and s in plain)]
    changing = (call for call in statement.calls if _CHANGING.fullmatch(syntax.called_name(call) or ""))
    stores += filter(None, map(syntax.receiver, changing))
    return {name for store in stores for name in syntax.keys_of(store)[:1]} - _locals(statement)

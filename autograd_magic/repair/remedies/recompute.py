"""Derive a value where it is used, so that each update has a graph of its own."""

from __future__ import annotations

import ast
import textwrap
from collections.abc import Iterator, Mapping

from autograd_magic.diagnose import origins
from autograd_magic.diagnose.cause import Cause
from autograd_magic.meanings import Replayed
from autograd_magic.program import syntax
from autograd_magic.program.source import Statement
from autograd_magic.repair.edit.changes import (
    Change,
    Insert,
    Remove,
    block_code,
    rewrite,
    with_comment,
    without_decorator,
)
from autograd_magic.repair.remedies import positions
from autograd_magic.repair.remedies.assignables import Assignable, assignables_of, existing_assignables
from autograd_magic.repair.remedies.candidate import Candidate, is_defined_anew, live_name, period_of, subject
from autograd_magic.repair.remedies.derivation import (
    Derivation,
    derivation_of,
    names_read,
    names_written,
    places_in,
    renamed,
)
from autograd_magic.trace import paths
from autograd_magic.trace.records import Scope, Trace

LIVE = "it should follow the parameters that it is computed from"
_RANDOM = ("rand", "randn", "randint", "randperm", "rand_like", "randn_like", "normal", "sample", "rsample")


def _effect(cause: Cause) -> str:
    return f"{subject(cause)} will be computed anew, so that each update has its own graph."


def at_use(cause: Cause, trace: Trace, intent: str = LIVE) -> Iterator[Candidate]:
    """Move or repeat its derivation just before its use; or stop caching it."""
    if origins.fills_cache(cause.stores[0]):
        yield from _without_cache(cause, trace)
        return
    derivation = derivation_of(cause, trace)
    if derivation is None or cause.at is None or not cause.uses:
        return
    assignables, home, statements = assignables_of(cause), derivation.home, derivation.statements
    frames = positions.frames_by_nearness(cause.uses[0], cause.at)
    methods = [call for call in reversed(cause.uses[0].calls) if _is_method_of_owner(call, home, assignables)]
    is_set_up = home is not None and all(call.function is not home for call in frames)
    # The reference run keeps the inputs that it saw, but it never saw those of an earlier cell.
    is_older = not trace.executed.issuperset(statements) or not cause.births
    refreshing = _refreshing(cause, trace, derivation) if is_older else ((), ())
    if refreshing is None or (is_older and _has_changing_inputs(derivation, trace)):
        return
    saved, prelude = refreshing
    effect = _effect(cause)
    if any(line.calls_to(*_RANDOM) for s in statements for line in (s, *s.inner)):
        effect += " It will draw new random numbers each time; if it should not, draw them once beforehand."
    lines = places_in([*statements, *filter(origins.fills_cache, cause.stores)])
    for call in dict.fromkeys(methods[:1] + frames if is_set_up else frames + methods):
        place = _first_reader(positions.lifted(call, cause.at), derivation, cause)
        names = _names_at(place, derivation, assignables)
        if names is None:
            continue
        moved = _movable(derivation, place, trace)
        codes = (with_comment(s, renamed(s, names)) if s in moved else renamed(s, names) for s in statements)
        changes: list[Change] = [Insert(place, "\n".join(codes)), *map(Remove, moved)]
        if derivation.unsaved:
            saving = "\n".join(f"self.{derivation.arguments[name]} = {name}" for name in derivation.unsaved)
            changes.append(Insert(statements[0], saving))
        meaning = Replayed(lines, period_of(cause), place.place, places_in(moved), prelude)
        title = f"recomputing {subject(cause)} {positions.where(place)}"
        yield Candidate(
            title, "recompute", tuple(changes), effect, meaning, saved + prelude, heals=True, intent=intent
        )


def _first_reader(place: Statement, derivation: Derivation, cause: Cause) -> Statement:
    """Where the derivation goes: above any line that reads just the value, under `no_grad` say."""
    keys = cause.stores[0].stored_keys
    last = derivation.statements[-1]
    for outer in place.enclosing:
        if outer.is_loop or outer in last.enclosing:
            break
        place = outer if keys & outer.read_keys else place
    above = (
        s for s in place.block if s.index < place.index and (last not in place.block or s.index > last.index)
    )
    readers = (s for s in above if not s.name and any(keys & line.read_keys for line in (s, *s.inner)))
    return next(readers, place)


def _has_changing_inputs(derivation: Derivation, trace: Trace) -> bool:
    """Is something that it reads assigned again later? Then the same statements would mean something else."""
    lines = [line for statement in derivation.statements for line in (statement, *statement.inner)]
    bound = {
        node.id
        for line in lines
        for node in line.expressions
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load)
    }
    names = {name for line in lines for name in names_read(line)} - bound - derivation.arguments.keys()
    names -= {name for line in lines for name in names_written(line)}
    names |= {f"self.{attribute}" for attribute in derivation.arguments.values()}
    last, sources = derivation.statements[-1], trace.program.sources
    for name in names:
        key = name.rpartition(".")[2]
        for store in trace.program.storing(key):
            is_later = (sources.index(store.source), store.index) > (sources.index(last.source), last.index)
            if "." in name:
                runs = store in trace.executed or (store.source is trace.program.cell and not store.function)
                is_same = (
                    runs
                    and not (store.function and store.function.name == "__init__")
                    and store.function is not derivation.home
                )
            else:
                is_same = is_later and store.function is derivation.home
            kind = ast.Attribute if "." in name else ast.Name
            if is_same and any(isinstance(t, kind) and syntax.key_of(t) == key for t in store.targets):
                return True
    return False


def _is_method_of_owner(statement: Statement, home: Scope, assignables: list[Assignable]) -> bool:
    """Is its `self` the object that `home` stored the value on? It may be of a subclass."""
    owners = (
        variable[-2] for assignable in assignables if len(variable := paths.variable_of(assignable.path)) > 1
    )
    classes = {kind.__name__ for owner in owners for kind in owner.object_type.__mro__}
    return bool(home and home.class_name) and statement.class_name in (home and home.class_name, *classes)


def _names_at(
    place: Statement, derivation: Derivation, assignables: list[Assignable]
) -> dict[str, str] | None:
    """What the derivation's names have to become in the function that it moves to."""
    home, function = derivation.home, place.function
    if place.source.module != derivation.statements[0].source.module:
        return None
    if home is function or home is None:
        # Its own loop variables and temporaries must not overwrite those of the training loop.
        loops = (outer for outer in place.enclosing if outer.is_loop)
        temporaries = {
            name for s in derivation.statements for name in names_written(s) if name.isidentifier()
        }
        kept = {
            binding.keys[0]
            for assignable in assignables
            for scan in assignable.scans
            for binding in scan.bindings
            if binding.node is not None
        }
        in_use = {name for loop in loops for name in names_written(loop)}
        return {name: f"{name}_" for name in temporaries & in_use - kept}
    owner: str | None = "self"
    if not _is_method_of_owner(place, home, assignables):
        spelled = assignables and (assignables[0].from_local(function) or assignables[0].spelled_in(function))
        owner = spelled.rpartition(".")[0] if spelled else None
    if not owner or "self" not in home.parameters:
        return None
    neighbours = function.inner if function else place.source.statements
    taken = {name for s in neighbours for name in names_read(s) | names_written(s)} | set(
        function.parameters if function else ()
    )
    clashes = {
        name for s in derivation.statements for name in names_written(s) if name.isidentifier()
    } & taken
    arguments = {name: f"{owner}.{attribute}" for name, attribute in derivation.arguments.items()}
    return {"self": owner, **{name: f"{name}_" for name in clashes}, **arguments}


def _movable(derivation: Derivation, place: Statement, trace: Trace) -> list[Statement]:
    """The statements that nothing else needs where they stand. An earlier cell's are repeated."""
    statements = derivation.statements
    if derivation.home is None and any(statement.source is not place.source for statement in statements):
        return []
    inside = {inner for statement in statements for inner in (statement, *statement.inner)}
    helpers = {name for statement in inside for name in statement.read_keys}
    movable: list[Statement] = []
    for statement in reversed(statements):
        written = names_written(statement)
        attributes = {name.rpartition(".")[2] for name in written if "." in name}
        after = [
            s
            for s in statement.block
            if s.index > statement.index and s not in movable and s not in place.enclosing
        ]
        readers = (
            s for s in trace.program.mentioning(*attributes) if attributes & s.read_keys and s not in inside
        )
        elsewhere = (
            s
            for s in readers
            if s.function is not place.function and not (s.function and s.function.name in helpers)
        )
        if not any(written & names_read(other) for other in after) and not any(elsewhere):
            movable.append(statement)
    return movable if len(movable) < len(statements[0].block) else []


def _refreshing(
    cause: Cause, trace: Trace, derivation: Derivation
) -> tuple[tuple[str, ...], tuple[str, ...]] | None:
    """Code that gives the objects of earlier cells their arguments, and code that derives the value again."""
    assignables = existing_assignables(cause, trace)
    if derivation.home is None:
        return (), tuple(s.code for s in derivation.statements if s.source is not trace.program.cell)
    owners = dict.fromkeys(
        paths.code_of(paths.variable_of(assignable.path)[:-1]) for assignable in assignables
    )
    if not owners or "" in owners:
        return (), ()
    arguments = _constructor_arguments(derivation, trace)
    if arguments is None:
        return None
    names: Mapping[str, str] = {name: f"self.{attribute}" for name, attribute in derivation.arguments.items()}
    body = textwrap.indent(
        "\n".join(renamed(statement, names) for statement in derivation.statements), "    "
    )
    module = derivation.home.source.module
    scope = f"vars(__import__('sys').modules[{module!r}])" if module else "globals()"
    definition = f"exec({f'def refresh(self):{chr(10)}{body}'!r}, {scope}, __refreshing := {{}})"
    saving = [
        f"{owner}.{derivation.arguments[name]} = {code}"
        for owner in owners
        for name, code in arguments.items()
    ]
    return (*saving, definition), tuple(f"__refreshing['refresh']({owner})" for owner in owners)


def _constructor_arguments(derivation: Derivation, trace: Trace) -> dict[str, str] | None:
    """The code of each argument that `__init__` did not keep, read off the call that made the object."""
    home = derivation.home
    if not derivation.unsaved or home is None or not isinstance(home.node, syntax.FUNCTIONS):
        return {}
    name = home.class_name or ""
    calls = [call for statement in trace.program.mentioning(name) for call in statement.calls_to(name)]
    if not calls:
        return None
    signature = home.node.args
    given = dict(zip(reversed([a.arg for a in signature.args]), reversed(signature.defaults), strict=False))
    given |= dict(zip(home.parameters[1:], calls[-1].args, strict=False))
    given |= {keyword.arg: keyword.value for keyword in calls[-1].keywords if keyword.arg}
    return (
        {name: ast.unparse(given[name]) for name in derivation.unsaved}
        if given.keys() >= set(derivation.unsaved)
        else None
    )


def _without_cache(cause: Cause, trace: Trace) -> Iterator[Candidate]:
    store, function = cause.stores[0], cause.stores[0].function
    changes: list[Change] = []
    stand_ins: tuple[str, ...] = ()
    if origins.is_cached_result(store) and function and isinstance(function.node, syntax.FUNCTIONS):
        decorator = next(
            d
            for d, name in zip(function.node.decorator_list, function.decorators, strict=True)
            if "cache" in name
        )
        target = live_name(function)
        if "cached_property" in function.decorators:
            changes, live = [rewrite(function, decorator, "property")], f"{target} = property({target}.func)"
        else:
            changes, live = [without_decorator(function, decorator)], f"{target} = {target}.__wrapped__"
        stand_ins = () if is_defined_anew(function, trace) else (live,)
    elif (guard := store.parent) and isinstance(guard.node, ast.If) and not guard.node.orelse:
        changes = [Insert(guard, block_code(store.block)), Remove(guard)]
    elif (guard := origins.cache_guard(store)) and guard in store.block:
        later = (line for line in store.block if line.index > store.index)
        is_read = any(store.stored_keys & line.read_keys for line in later)
        changes = [Remove(guard)] if is_read else [Remove(guard), Remove(store)]
    filling = function.inner if function and origins.is_cached_result(store) else store.block
    meaning = Replayed(places_in(line for line in filling if line.index <= store.index), period_of(cause))
    title, effect = f"not caching {subject(cause)}", _effect(cause)
    yield Candidate(
        title, "recompute", tuple(changes), effect, meaning, stand_ins=stand_ins, heals=True, intent=LIVE
    )

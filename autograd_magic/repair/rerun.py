"""Work out which earlier cells have to run again for an edit to take effect by hand.

An object that is built anew goes through every cell that may have changed the old one. Only text is read,
so a doubtful cell is listed.
"""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterator, Sequence

from autograd_magic.program.program import Program
from autograd_magic.program.source import Source
from autograd_magic.program.usage import Usage


def cells_to_rerun(program: Program, edited: Collection[Source], spent: Collection[str]) -> list[Source]:
    """The edited cells, those that bind a variable holding a spent graph, and what either entails."""
    cells = [source for source in program.context if not source.origin.file]
    modules = {source.module.partition(".")[0] for source in edited if source.module}
    if not spent and not modules and not any(cell in edited for cell in cells):
        return []
    latest = {cell.origin.cell_id: cell for cell in cells}
    standing = (c for c in cells if c in edited or not c.origin.cell_id or latest[c.origin.cell_id] is c)
    usages = _in_order([Usage(cell, program) for cell in standing])
    plan = _Plan(usages, Usage(program.cell, program), modules)
    seeds = {usage for usage in usages if usage.cell in edited or _imported(usage.cell, modules)}
    seeds.update(filter(None, (plan.binder(name) for name in set(spent) - plan.checked.binds)))
    return [usage.cell for usage in plan.completed(seeds)]


def _in_order(usages: Sequence[Usage]) -> list[Usage]:
    """As they last ran; but one that was run again comes before the cells that needed its first run."""
    ordered: list[Usage] = []
    seen: set[Usage] = set()
    bound: set[str] = set()
    first_binder = {name: usage for usage in reversed(usages) for name in usage.binds}

    def place(usage: Usage) -> None:
        if usage not in seen:
            seen.add(usage)
            for name in sorted(usage.needs & first_binder.keys()):
                if name not in bound:
                    place(first_binder[name])
            ordered.append(usage)
            bound.update(usage.binds)

    for usage in usages:
        place(usage)
    return _with_definitions_first(ordered)


def _with_definitions_first(usages: list[Usage]) -> list[Usage]:
    """A cell that only defines again what an earlier one only defined is a later text of that cell."""
    for new in [usage for usage in usages if usage.only_defines and usage.defines]:
        earlier = usages[: usages.index(new)]
        if old := next((u for u in earlier if u.only_defines and u.defines == new.defines), None):
            usages.remove(new)
            usages.insert(usages.index(old) + 1, new)
    return usages


class _Plan:
    def __init__(self, usages: Sequence[Usage], checked: Usage, modules: Collection[str]) -> None:
        self.checked = checked
        self._usages = usages
        self._modules = modules
        self._learners = {name for usage in (*usages, checked) for name in usage.learners}

    def binder(self, name: str, before: int | None = None) -> Usage | None:
        return next((usage for usage in reversed(self._usages[:before]) if name in usage.binds), None)

    def completed(self, chosen: set[Usage]) -> list[Usage]:
        while more := {*self._consequences(chosen), *self._prerequisites(chosen)} - chosen:
            chosen |= more
        return [usage for usage in self._usages if usage in chosen]

    def _consequences(self, chosen: set[Usage]) -> Iterator[Usage]:
        """Cells that changed or built on what is made anew, or gave one of its names a later value."""
        objects: set[str] = set()
        definitions: set[str] = set()
        overwritten: set[str] = set()
        for index, usage in enumerate(self._usages):
            if usage not in chosen:
                changed = usage.may_change(objects) | usage.changes & definitions
                changes = any(self._is_used(name, index, chosen) for name in changed)
                values = usage.derived_from(objects | definitions) | usage.binds & overwritten
                # One that trains or writes is not run only to bring a variable up to date that nothing reads.
                if changes or any(self._is_used(name, index, chosen, any(usage.effects)) for name in values):
                    yield usage
                objects -= usage.binds
                definitions -= usage.binds
            else:
                imported = _imported(usage.cell, self._modules)
                objects = (objects - usage.binds) | usage.makes
                definitions = (definitions - usage.binds) | usage.defines | imported
                overwritten |= usage.binds - usage.imports

    def _is_used(self, name: str, index: int, chosen: set[Usage], strictly: bool = False) -> bool:
        """Does the value that it has after that cell get to a cell that runs, or at least to the end?"""
        for later in self._usages[index + 1 :]:
            if later in chosen and name in later.needs:
                return True
            if name in later.binds:
                return False
        return not strictly or name in self.checked.needs

    def _prerequisites(self, chosen: set[Usage]) -> Iterator[Usage]:
        """Cells that made what a chosen one starts from, where that has since been replaced or changed."""
        for index, usage in enumerate(self._usages):
            if usage in chosen:
                replaced = {name for later in self._usages[index:] for name in later.binds - later.imports}
                for name in usage.needs & (replaced | usage.changes):
                    # `nn.init.zeros_(w)` changes no `nn`.
                    if (binder := self.binder(name, index)) and name not in binder.imports - replaced:
                        yield binder
                if usage.effects.trains:
                    yield from self._makers_of_learners(usage, index)

    def _makers_of_learners(self, usage: Usage, before: int) -> Iterator[Usage]:
        """Of the models and optimizers that it uses, also in a trainer; not of one that made its data."""
        pending, seen = [(name, before) for name in usage.needs], set()
        while pending:
            name, index = pending.pop()
            binder = self.binder(name, index)
            if binder and name not in binder.imports and (name, binder) not in seen:
                seen.add((name, binder))
                if name in self._learners:
                    yield binder
                if name in self._learners | usage.driven | binder.defines:
                    pending += [(origin, self._usages.index(binder)) for origin in binder.origins_of(name)]


def _imported(cell: Source, modules: Collection[str]) -> set[str]:
    names = set()
    for node in (statement.node for statement in cell.statements):
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            for alias in node.names:
                if (getattr(node, "module", None) or alias.name).partition(".")[0] in modules:
                    names.add(alias.asname or alias.name.partition(".")[0])
    return names

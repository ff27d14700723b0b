"""The checked cell together with the code that it may call."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from autograd_magic.program.source import Source, Statement


@dataclass(frozen=True, eq=False)
class Program:
    """The checked cell, and the sources of what it may call."""

    cell: Source
    context: tuple[Source, ...] = ()  # the user's modules, then earlier cells, oldest first

    @property
    def sources(self) -> tuple[Source, ...]:
        return (*self.context, self.cell)

    def mentioning(self, *words: str) -> Iterator[Statement]:
        """The statements of each source that contains one of the words. Spares parsing the rest."""
        for source in self.sources:
            if any(word in source.text for word in words):
                yield from source.statements

    def storing(self, key: str) -> list[Statement]:
        """The statements that store to something called `key`, oldest first."""
        return [statement for statement in self.mentioning(key) if key in statement.stored_keys]

    @cached_property
    def loop_variables(self) -> frozenset[str]:
        """The globals that `for` loops in cells bind."""
        cells = (source for source in self.sources if not source.module and "for " in source.text)
        loops = (s for cell in cells for s in cell.statements if s.is_loop and not s.function)
        return frozenset(key for loop in loops for key in loop.stored_keys)

    def defining(self, name: str) -> Sequence[Source]:
        """The sources that may have a `def` of this name, oldest first."""
        return self._by_function.get(name, ())

    @cached_property
    def _by_function(self) -> dict[str, list[Source]]:
        found: dict[str, list[Source]] = {}
        for source in self.sources:
            for name in source.function_names:
                found.setdefault(name, []).append(source)
        return found

    def functions_named(self, name: str) -> list[Statement]:
        statements = (statement for source in self.defining(name) for statement in source.statements)
        return [s for s in statements if s.is_function and s.name == name]

    def reachable_functions(self, entered: Iterable[Statement]) -> set[Statement]:
        """The functions that ran, and those that they or the cell mention by name."""
        reachable = set(entered)
        pending = [*self.cell.statements, *(inner for function in reachable for inner in function.inner)]
        tried = {"__init__"}
        while pending:
            for name in pending.pop().read_keys - tried:
                tried.add(name)
                for function in self.functions_named(name)[-2:]:
                    reachable.add(function)
                    pending += function.inner
        return reachable

    def edited(self, texts: Mapping[Source, str]) -> Program:
        def revise(source: Source) -> Source:
            return source.edited(texts[source]) if source in texts else source

        return Program(revise(self.cell), tuple(map(revise, self.context)))

"""A holder of graphs, followed through the scans of a trace."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from autograd_magic.diagnose import origins
from autograd_magic.diagnose.leaks.receivers import ScopedName
from autograd_magic.program.source import Statement
from autograd_magic.trace import paths
from autograd_magic.trace.records import Binding, Moment, Scan, Tally, Trace

LEAST_GRAPHS = 8  # for a collection to count as a store of them, without being seen to grow for good


@dataclass(frozen=True)
class Leak:
    """A holder, with the scans in which it may be seen to leak. The rules say whether it does."""

    trace: Trace
    pattern: str
    scans: tuple[Scan, ...]  # that show it, oldest first
    evaluates: bool = False  # it is filled by a model that runs forward with no pass in between

    def seen_in(self, scans: Iterable[Scan], *, evaluates: bool = False) -> Leak:
        return replace(self, scans=tuple(scans), evaluates=evaluates)

    def bindings_in(self, scan: Scan) -> list[Binding]:
        return [
            binding
            for binding in scan.bindings
            if binding.pattern == self.pattern and binding.node is not None
        ]

    def births_in(self, scan: Scan) -> set[int]:
        return {binding.node for binding in self.bindings_in(scan) if binding.node is not None}

    @cached_property
    def bindings(self) -> list[Binding]:
        return self.bindings_in(self.scans[-1])

    @property
    def tallies(self) -> list[Tally]:
        return [scan.tallies[self.pattern] for scan in self.scans]

    @property
    def tally(self) -> Tally:
        return self.scans[-1].tallies[self.pattern]

    @property
    def born(self) -> Moment | None:
        """Where its newest tensor was made, if during the trace."""
        return self.trace.births.get(self.tally.newest)

    @property
    def is_collection(self) -> bool:
        """Dropping an item of a list or dict frees its graph. Overwriting a row of a tensor does not."""
        return bool(paths.positions(self.bindings[-1].path))

    @cached_property
    def name(self) -> ScopedName:
        """What the code calls the whole: `memory` for `agent.memory[7].action`."""
        binding = self.bindings[-1]
        keys = paths.keys_in(binding.path[: min(paths.positions(binding.path), default=None)])
        return ScopedName(keys[-1], binding.scope if len(keys) == 1 else None)

    @cached_property
    def is_idle(self) -> bool:
        """Does it hold a model's activations that no pass has come near?"""
        tallies = zip(self.scans, self.tallies, strict=True)
        return self.tally.has_layers and not any(
            tally.spent or any(at.oldest <= tally.newest for at in self.trace.passes[scan.passes :])
            for scan, tally in tallies
        )

    @cached_property
    def reachable(self) -> set[Statement]:
        return self.trace.program.reachable_functions(self.trace.entered)

    @cached_property
    def found_store(self) -> Statement | None:
        newest = max(self.bindings, key=lambda binding: binding.node or -1)
        return origins.find_store(newest, self.born, self.trace, self.reachable)

    @property
    def store(self) -> Statement:
        """The line to blame. The rules pass only leaks that have one."""
        assert self.found_store is not None
        return self.found_store

    @property
    def comprehensions(self) -> list[ast.ListComp | ast.DictComp]:
        """The comprehensions in the storing line."""
        parts = self.found_store.expressions if self.found_store else []
        return [part for part in parts if isinstance(part, (ast.ListComp, ast.DictComp))]

    @property
    def bytes_each(self) -> int:
        """The cost of each iteration that adds to it; 0 if unknown."""
        return next(filter(None, (tally.added_bytes for tally in reversed(self.tallies))), 0)


def holders(trace: Trace) -> list[Leak]:
    """Everything that ever held a graph, with all the scans that met it."""
    scans: dict[str, list[Scan]] = {}
    for scan in trace.scans:
        for pattern in scan.tallies:
            scans.setdefault(pattern, []).append(scan)
    return [Leak(trace, pattern, tuple(own)) for pattern, own in scans.items()]

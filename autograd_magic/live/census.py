"""List what holds a graph right now, within a bounded time."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from time import perf_counter
from types import FrameType, TracebackType
from typing import Any, TypeVar

from autograd_magic.diagnose import wording
from autograd_magic.live.bindings import (
    IsHidden,
    LiveBinding,
    Stores,
    Variables,
    find_bindings,
    users_variables,
)
from autograd_magic.live.clock import CellClock
from autograd_magic.live.heap import gradient_of, sweep
from autograd_magic.live_records import Census, CensusRow, KeptBy
from autograd_magic.program.program import Program
from autograd_magic.schema import Origin
from autograd_magic.torch_api import graph
from autograd_magic.torch_api.graph import Node
from autograd_magic.trace import scanner
from autograd_magic.trace.finder import TensorFinder
from autograd_magic.trace.scanner import MOST_NODES

MOST_ROWS = 100
_MOST_ITEMS = 2000  # of one container; beyond that, both its ends
_OBJECTS_A_SECOND = 100_000
_BLOCKS_A_SECOND = 30_000_000  # of Python's memory, which a sweep of the heap goes through
_MOST_FRAMES = 50
_LEAST_SECONDS = 0.0005  # for weighing a graph: even when time is up, a small one is worth finishing
_ROWS_AHEAD = 4  # a row may take one part in so many of the time that is left

T = TypeVar("T")
Holders = dict[tuple[KeptBy, str], list[LiveBinding]]


class _Deadline:
    """Ends iterations when the time is up, and remembers that it had to."""

    def __init__(self, seconds: float) -> None:
        self.ran_out = False
        self._deadline = perf_counter() + seconds

    def limit(self, items: Iterable[T]) -> Iterator[T]:
        for item in items:
            yield item
            if perf_counter() > self._deadline:
                self.ran_out = True
                return


def take_census(
    namespace: Mapping[str, Any],
    is_hidden: IsHidden,
    tracebacks: Sequence[TracebackType],
    clock: CellClock,
    program: Callable[[], Program],
    seconds: float,
) -> Census:
    """Every holder of a graph, with its size.

    A third of `seconds` goes to the search and a third to weighing the rows; the rest to the total, and to
    tensors with no name.
    """
    finder = TensorFinder(namespace, _MOST_ITEMS, int(seconds * _OBJECTS_A_SECOND))
    searching = _Deadline(seconds / 3)
    frames = list(dict.fromkeys(frame for start in tracebacks for frame, _ in traceback.walk_tb(start)))
    holders: Holders = {}
    gradients: dict[int, LiveBinding] = {}
    with graph.unobserved():
        for kept_by, variables in _roots(namespace, is_hidden, frames):
            for binding in searching.limit(find_bindings(finder, variables)):
                if binding.node is not None:
                    holders.setdefault((kept_by, binding.pattern), []).append(binding)
                if (gradient := _gradient_of(binding)) and gradient.node is not None:
                    gradients.setdefault(id(gradient.tensor), gradient)  # a model's name comes first
        for gradient in gradients.values():
            holders.setdefault(("gradient", gradient.path[0].text), []).append(gradient)

        # The rest would mostly repeat these, so it is listed only where it has a graph of its own.
        listed, is_whole = _nodes_of(holders, seconds / 6)
        in_libraries = [frame for frame in frames if frame.f_globals is not namespace]
        for variables in _locals_of(in_libraries) if is_whole else ():
            found = [b for b in searching.limit(find_bindings(finder, variables)) if b.node is not None]
            for binding in sorted(found, key=lambda binding: -binding.birth):
                if binding.node not in listed:
                    listed.update(searching.limit(scanner.reachable([binding.node])))
                    holders.setdefault(("traceback", binding.pattern), []).append(binding)
        is_whole = is_whole and not searching.ran_out and len(listed) < MOST_NODES
        heap = sweep(int(seconds * _BLOCKS_A_SECOND)) if is_whole else None
        strays = [node for node in heap.nodes if node not in listed] if heap else []

        rows = _rows(holders, _origin_finder(clock, program, perf_counter() + seconds / 3), seconds / 3)
        if strays:
            made_in = clock.cell_of(max(map(graph.birth, strays)))
            rows.append(_row("other tensors", "unknown", made_in, strays, seconds / 12))
        nodes, saved_bytes, exact = _weigh([*_tops(holders), *strays], seconds / 6)

    if not rows:
        return Census(complete=heap is not None and heap.rules_out_graphs)
    rows.sort(key=lambda row: (-row.saved_bytes, -row.nodes, row.name))
    return Census(
        tuple(rows),
        max([nodes, *(row.nodes for row in rows)]),
        max([saved_bytes, *(row.saved_bytes for row in rows)]),
        heap is not None and exact and len(holders) <= MOST_ROWS and all(row.exact for row in rows),
    )


def _roots(
    namespace: Mapping[str, Any], is_hidden: IsHidden, frames: Sequence[FrameType]
) -> Iterator[tuple[KeptBy, Variables]]:
    """Where the search starts: the user's variables, `Out`, and the user's frames in the last traceback."""
    yield "variable", users_variables(namespace, is_hidden)

    outputs = namespace.get("Out")
    shown = [(f"Out[{number}]", value) for number, value in outputs.items()] if type(outputs) is dict else []
    known = {id(value) for _, value in shown}
    # `_` is the last output, unless the user has assigned to it.
    recent = [(name, namespace.get(name)) for name in ("_", "__", "___")]
    yield "output", shown
    yield "variable", [(name, value) for name, value in recent if id(value) not in known]

    for variables in _locals_of(frame for frame in frames if frame.f_globals is namespace):
        yield "traceback", variables


def _locals_of(frames: Iterable[FrameType]) -> Iterator[Variables]:
    for frame in itertools.islice((f for f in frames if f.f_locals is not f.f_globals), _MOST_FRAMES):
        yield [(f"{frame.f_code.co_name}: {name}", value) for name, value in frame.f_locals.items()]


def _gradient_of(binding: LiveBinding) -> LiveBinding | None:
    gradient = gradient_of(binding.tensor)
    return (
        None if gradient is None else LiveBinding(binding.path, None, gradient, scanner.grad_fn_of(gradient))
    )


def _tops(holders: Holders) -> list[Node]:
    return [binding.node for bindings in holders.values() for binding in bindings]


def _nodes_of(holders: Holders, seconds: float) -> tuple[set[Node], bool]:
    """The nodes of their graphs, and whether those are all."""
    deadline = _Deadline(seconds)
    nodes = set(deadline.limit(scanner.reachable(_tops(holders))))
    return nodes, not deadline.ran_out and len(nodes) < MOST_NODES


def _rows(
    holders: Holders, origin_of: Callable[[LiveBinding], Origin | None], seconds: float
) -> list[CensusRow]:
    newest_first = sorted(holders.items(), key=lambda item: -item[1][-1].birth)[:MOST_ROWS]
    deadline, rows = perf_counter() + seconds, []
    for index, ((kept_by, _), bindings) in enumerate(newest_first):
        share = (deadline - perf_counter()) / min(len(newest_first) - index, _ROWS_AHEAD)
        made_in = origin_of(max(bindings, key=lambda binding: binding.birth))
        row = _row(_name(kept_by, bindings), kept_by, made_in, [binding.node for binding in bindings], share)
        is_sampled = any(hop.size > _MOST_ITEMS for hop in bindings[0].path)
        rows.append(dataclasses.replace(row, exact=False) if is_sampled else row)
    return rows


def _name(kept_by: KeptBy, bindings: Sequence[LiveBinding]) -> str:
    first = bindings[0]
    if kept_by == "gradient":
        return f"{first.name}.grad" if len(bindings) == 1 else f"{first.path[0].text}: .grad"
    return first.name if len(bindings) == 1 else wording.collection_name(first.pattern)


def _row(name: str, kept_by: KeptBy, made_in: Origin | None, nodes: list[Node], seconds: float) -> CensusRow:
    tops = sorted(nodes, key=graph.birth)
    return CensusRow(name, kept_by, made_in, scanner.is_spent(tops), *_weigh(tops, seconds))


def _weigh(tops: list[Node], seconds: float) -> tuple[int, int, bool]:
    """The nodes beneath these, the bytes that they have saved, and whether both counts are whole."""
    deadline = _Deadline(max(seconds, _LEAST_SECONDS))
    nodes, saved_bytes = scanner.weigh(deadline.limit(scanner.reachable(tops)))
    return nodes, saved_bytes, not deadline.ran_out and nodes < MOST_NODES


def _origin_finder(
    clock: CellClock, program: Callable[[], Program], deadline: float
) -> Callable[[LiveBinding], Origin | None]:
    """A function that gives the cell in which a binding's tensor was made."""
    stores = functools.cache(lambda: Stores(program()))

    def origin_of(binding: LiveBinding) -> Origin | None:
        if binding.birth >= clock.first or perf_counter() > deadline:
            return clock.cell_of(binding.birth)
        # Older than the extension. A store in a function does not say which cell called it.
        store = stores().of(binding)
        return store.source.origin if store and not store.function else None

    return origin_of

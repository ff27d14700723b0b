"""List what holds a graph right now, within a bounded time."""

from __future__ import annotations

import dataclasses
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
from autograd_magic.live_records import Census, Keeper, Row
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

T = TypeVar("T")
Groups = dict[tuple[Keeper, str], list[LiveBinding]]


class _Budget:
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
    """The time is shared between finding the holders, weighing each, and their total."""
    finder = TensorFinder(namespace, _MOST_ITEMS, int(seconds * _OBJECTS_A_SECOND))
    searching = _Budget(seconds / 3)
    frames = list(dict.fromkeys(frame for start in tracebacks for frame, _ in traceback.walk_tb(start)))
    groups: Groups = {}
    gradients: dict[int, LiveBinding] = {}
    with graph.unobserved():
        for keeper, variables in _roots(namespace, is_hidden, frames):
            for holder in searching.limit(find_bindings(finder, variables)):
                if holder.node is not None:
                    groups.setdefault((keeper, holder.binding.pattern), []).append(holder)
                if (gradient := _gradient_of(holder)) and gradient.node is not None:
                    gradients.setdefault(id(gradient.tensor), gradient)  # a model's name comes first
        for gradient in gradients.values():
            groups.setdefault(("gradient", gradient.path[0].text), []).append(gradient)

        # The rest would mostly repeat these, so it is listed only where it has a graph of its own.
        listed, is_whole = _nodes_of(groups, seconds / 6)
        in_libraries = [frame for frame in frames if frame.f_globals is not namespace]
        for variables in _locals_of(in_libraries) if is_whole else ():
            found = [h for h in searching.limit(find_bindings(finder, variables)) if h.node is not None]
            for holder in sorted(found, key=lambda holder: -holder.birth):
                if holder.node not in listed:
                    listed.update(searching.limit(scanner.reachable([holder.node])))
                    groups.setdefault(("traceback", holder.binding.pattern), []).append(holder)
        is_whole = is_whole and not searching.ran_out and len(listed) < MOST_NODES
        heap = sweep(int(seconds * _BLOCKS_A_SECOND)) if is_whole else None
        strays = [node for node in heap.nodes if node not in listed] if heap else []

        rows = _rows(groups, _origins(clock, program, perf_counter() + seconds / 3), seconds / 3)
        if strays:
            made_in = clock.cell_of(max(map(graph.birth, strays)))
            rows.append(_row("other tensors", "unknown", made_in, strays, seconds / 12))
        nodes, saved_bytes, exact = _weigh([*_tops(groups), *strays], seconds / 6)

    if not rows:
        return Census(complete=heap is not None and heap.rules_out_graphs)
    rows.sort(key=lambda row: (-row.saved_bytes, -row.nodes, row.name))
    return Census(
        tuple(rows),
        max([nodes, *(row.nodes for row in rows)]),
        max([saved_bytes, *(row.saved_bytes for row in rows)]),
        heap is not None and exact and len(groups) <= MOST_ROWS and all(row.exact for row in rows),
    )


def _roots(
    namespace: Mapping[str, Any], is_hidden: IsHidden, frames: Sequence[FrameType]
) -> Iterator[tuple[Keeper, Variables]]:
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


def _gradient_of(holder: LiveBinding) -> LiveBinding | None:
    gradient = gradient_of(holder.tensor)
    return (
        None if gradient is None else LiveBinding(holder.path, None, gradient, scanner.grad_fn_of(gradient))
    )


def _tops(groups: Groups) -> list[Node]:
    return [holder.node for holders in groups.values() for holder in holders]


def _nodes_of(groups: Groups, seconds: float) -> tuple[set[Node], bool]:
    """And whether those are all."""
    budget = _Budget(seconds)
    nodes = set(budget.limit(scanner.reachable(_tops(groups))))
    return nodes, not budget.ran_out and len(nodes) < MOST_NODES


def _rows(groups: Groups, origin_of: Callable[[LiveBinding], Origin | None], seconds: float) -> list[Row]:
    newest_first = sorted(groups.items(), key=lambda item: -item[1][-1].birth)[:MOST_ROWS]
    deadline, rows = perf_counter() + seconds, []
    for index, ((keeper, _), holders) in enumerate(newest_first):
        share = (deadline - perf_counter()) / min(len(newest_first) - index, 4)
        made_in = origin_of(max(holders, key=lambda holder: holder.birth))
        row = _row(_name(keeper, holders), keeper, made_in, [holder.node for holder in holders], share)
        is_sampled = any(step.size > _MOST_ITEMS for step in holders[0].path)
        rows.append(dataclasses.replace(row, exact=False) if is_sampled else row)
    return rows


def _name(keeper: Keeper, holders: Sequence[LiveBinding]) -> str:
    binding = holders[0].binding
    if keeper == "gradient":
        return f"{binding.name}.grad" if len(holders) == 1 else f"{binding.path[0].text}: .grad"
    return binding.name if len(holders) == 1 else wording.collection_name(binding.pattern)


def _row(name: str, keeper: Keeper, made_in: Origin | None, nodes: list[Node], seconds: float) -> Row:
    tops = sorted(nodes, key=graph.birth)
    return Row(name, keeper, made_in, scanner.is_spent(tops), *_weigh(tops, seconds))


def _weigh(tops: list[Node], seconds: float) -> tuple[int, int, bool]:
    # Even when time is up, a small graph is worth finishing.
    budget = _Budget(max(seconds, 0.0005))
    nodes, saved_bytes = scanner.weigh(budget.limit(scanner.reachable(tops)))
    return nodes, saved_bytes, not budget.ran_out and nodes < MOST_NODES


def _origins(
    clock: CellClock, program: Callable[[], Program], deadline: float
) -> Callable[[LiveBinding], Origin | None]:
    stores: list[Stores] = []

    def origin_of(holder: LiveBinding) -> Origin | None:
        if holder.birth >= clock.first or perf_counter() > deadline:
            return clock.cell_of(holder.birth)
        # Older than the extension. A store in a function does not say which cell called it.
        stores[:] = stores or [Stores(program())]
        store = stores[0].of(holder)
        return store.source.origin if store and not store.function else None

    return origin_of

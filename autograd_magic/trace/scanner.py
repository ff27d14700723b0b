"""Take stock of the tensors that the user's variables hold, and of the graphs behind them."""

from __future__ import annotations

import itertools
import sys
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from types import FrameType, ModuleType
from typing import Any, Literal

import torch

from autograd_magic.program.source import Statement
from autograd_magic.program.syntax import is_dunder
from autograd_magic.torch_api import graph
from autograd_magic.torch_api.graph import Node
from autograd_magic.torch_api.numbering import latest_birth
from autograd_magic.trace import costs, paths
from autograd_magic.trace.finder import TensorFinder
from autograd_magic.trace.leaves import Leaves
from autograd_magic.trace.operations import is_layer
from autograd_magic.trace.paths import Path
from autograd_magic.trace.records import Binding, Moment, Scan, Scope, Tally

MOST_ITEMS, MOST_OBJECTS = 200, 50_000
MOST_ITEMS_IF_THOROUGH, MOST_OBJECTS_IF_THOROUGH = 200_000, 1_000_000
MOST_NODES = 20_000  # walked for one pattern in one scan
_RUNNERS = frozenset({"IPython", "asyncio", "autograd_magic", "ipykernel", "torch", "tornado"})
_MOST_PARTS = 2  # of one value, such as an LSTM's state; more make a collection
_GAINS_KEPT = 3  # the first shows what all gains may share; the third, whether it builds on the second
_MOST_INSPECTED = 40  # nodes whose saved tensors tell whether a graph is spent


@dataclass(frozen=True)
class _Previous:
    """What the last scan found in one holder."""

    tally: Tally
    oldest: int  # birth of the oldest tensor's node
    stride: int  # the fewest nodes that a sum or state has gained from one scan to the next
    gains: tuple[int, ...]  # its newest birth at each of the last scans of the streak that found it grown


class Scanner:
    """Makes the scans of one trace, each of which builds on the one before."""

    def __init__(
        self,
        namespace: Mapping[str, Any],
        hidden: Collection[str],
        modules: Sequence[ModuleType],
        scope_of: Callable[[FrameType], Statement | None],
        leaves: Leaves,
        loop_variables: frozenset[str] = frozenset(),
    ) -> None:
        self._loop_variables = loop_variables
        self._namespace = namespace
        self._hidden = {name: namespace.get(name) for name in hidden}  # until the cell rebinds one
        self._modules = modules
        self._scope_of = scope_of
        self._leaves = leaves
        self._previous: dict[str, _Previous] = {}
        self._pattern_of_top: dict[int, str] = {}
        self._streaks = itertools.count()
        self._serials: dict[int, tuple[weakref.ref[torch.Tensor], int]] = {}
        self._next_serial = itertools.count()

    def close(self) -> None:
        """Drop the weak references, which `torch.utils.swap_tensors` objects to."""
        self._serials.clear()

    def scan(
        self,
        occasion: Literal["start", "pass", "loop", "end"],
        moment: Moment,
        passes: int,
        updates: int,
        *,
        thorough: bool = False,
        with_values: bool = False,
        frames: Sequence[FrameType] = (),
    ) -> Scan:
        """Search the globals, the running functions and these other `frames`."""
        limits = (
            (MOST_ITEMS_IF_THOROUGH, MOST_OBJECTS_IF_THOROUGH) if thorough else (MOST_ITEMS, MOST_OBJECTS)
        )
        finder = TensorFinder(self._namespace, *limits)
        running = [(scope, dict(f.f_locals)) for f in (*_stack(), *frames) if (scope := self._scope_of(f))]
        bindings: list[Binding] = []
        tops: dict[str, list[Node]] = {}
        routes: dict[str, list[Path]] = {}
        with graph.unobserved():
            for scope, path, tensor in self._tensors(finder, running, moment):
                node = grad_fn_of(tensor)
                bindings.append(record := self._record(path, scope, tensor, node, with_values))
                if node is not None:
                    tops.setdefault(record.pattern, []).append(node)
                    routes.setdefault(record.pattern, []).append(path)
            _name_leaves(bindings)
            tallies = self._tallies(tops, routes, {item.storage for item in bindings}, occasion != "pass")
            alive = list(reachable([node for nodes in tops.values() for node in nodes]))
            nodes, saved_bytes = weigh(alive)
        finder.forget_readers()
        names = {
            scope: {id(value): name for name, value in reversed(found.items())} for scope, found in running
        }
        return Scan(
            occasion,
            moment,
            passes,
            updates,
            tuple(bindings),
            names,
            tallies,
            nodes,
            saved_bytes,
            finder.complete,
            latest_birth(alive) if occasion == "start" else -1,
        )

    def _tensors(
        self, finder: TensorFinder, running: list[tuple[Statement, dict[str, Any]]], moment: Moment
    ) -> Iterator[tuple[Scope, Path, torch.Tensor]]:
        visible = [item for item in list(self._namespace.items()) if self._is_visible(*item)]
        # What a finished loop left in its variable has a better name, which a new kernel knows too.
        left = self._loop_variables.difference(*(turn.loop.stored_keys for turn in moment.turns))
        for is_left in (False, True):
            for path, tensor in finder.search(item for item in visible if (item[0] in left) is is_left):
                yield None, path, tensor
        for path, tensor in finder.search([(module.__name__, module) for module in self._modules], "module"):
            yield None, path, tensor
        for scope, variables in running:
            for path, tensor in finder.search(item for item in variables.items() if item[0] != "_"):
                yield scope, path, tensor
        for path, tensor in finder.search(self._lent_to_libraries()):
            yield None, path, tensor

    def _lent_to_libraries(self) -> Iterator[tuple[str, Any]]:
        """Models of the user's classes that only a library holds, as after `trainer.fit(Net())`."""
        own = {self._namespace.get("__name__"), *(module.__name__ for module in self._modules)}
        for frame in _stack():
            package = str(frame.f_globals.get("__name__")).partition(".")[0]
            if package not in _RUNNERS and package not in own and frame.f_code.co_argcount:
                for value in list(frame.f_locals.values()):
                    if issubclass(type(value), torch.nn.Module) and type(value).__module__ in own:
                        yield f"<{type(value).__name__}>", value

    def _is_visible(self, name: object, value: object) -> bool:
        if not isinstance(name, str) or name == "_" or is_dunder(name):
            return False
        return name not in self._hidden or self._hidden[name] is not value

    def _record(
        self, path: Path, scope: Scope, tensor: torch.Tensor, node: Node | None, with_value: bool
    ) -> Binding:
        leaf = self._leaves.of(tensor) if node is None and tensor.requires_grad else None
        return Binding(
            path,
            scope,
            () if tensor.is_nested or torch.nn.parameter.is_lazy(tensor) else tuple(tensor.shape),
            str(tensor.dtype).removeprefix("torch."),
            str(tensor.device),
            graph.version(tensor),
            graph.storage_id(tensor),
            None if node is None else graph.birth(node),
            leaf,
            node is not None and tensor.retains_grad,
            self._leaves.fingerprint(tensor) if with_value else None,
            self._serial(tensor),
        )

    def _serial(self, tensor: torch.Tensor) -> int:
        known = self._serials.get(id(tensor))
        if known is None or known[0]() is not tensor:
            known = self._serials[id(tensor)] = weakref.ref(tensor), next(self._next_serial)
        return known[1]

    def _tallies(
        self, tops: dict[str, list[Node]], routes: dict[str, list[Path]], kept: Set[int], weighs_all: bool
    ) -> dict[str, Tally]:
        for pattern, nodes in tops.items():
            self._pattern_of_top.update((graph.birth(node), pattern) for node in nodes if len(nodes) == 1)
        self._previous = {
            pattern: self._tally(pattern, nodes, _item_ends(routes[pattern], nodes), kept, weighs_all)
            for pattern, nodes in tops.items()
        }
        return {pattern: previous.tally for pattern, previous in self._previous.items()}

    def _tally(
        self, pattern: str, tops: list[Node], ends: list[int], kept: Set[int], weighs_all: bool
    ) -> _Previous:
        """Size up one holder. Walks only what is new since the last scan, so a long chain costs no more."""
        births = frozenset(map(graph.birth, tops))
        before = self._previous.get(pattern)
        nodes = list(reachable(tops, stop_at=before.tally.newest if before else -1))
        born = list(map(graph.birth, nodes))
        reached = births.union(born)
        includes = {
            self._pattern_of_top[birth] for birth in reached - births if birth in self._pattern_of_top
        }
        # Items that are all pieces of one result hold one graph between them.
        shared = ends[0] if len(ends) > _MOST_PARTS else -1
        kinds = {type(node) for node, birth in zip(nodes, born, strict=True) if birth > shared}
        has_layers = any(is_layer(kind.__name__) for kind in kinds)
        streak, count, stride = next(self._streaks), len(nodes), 0
        gains: tuple[int, ...] = (max(births),)
        is_recurrent = False
        if before and {before.oldest, before.tally.newest} <= reached:
            old = before.tally
            gained = sum(birth > old.newest for birth in reached)
            streak, count, stride = old.streak, old.nodes + gained, before.stride
            if not ends or before.oldest not in births:
                stride = min(filter(None, (stride, gained)), default=0)
            includes |= old.includes
            has_layers |= old.has_layers
            gains = (*before.gains[-2:], max(births)) if gained else before.gains
            is_recurrent = old.is_recurrent
            if gained and len(before.gains) > 1 and (is_recurrent or len(before.gains) < _GAINS_KEPT):
                is_recurrent = _feeds_layer(nodes, *before.gains[-2:])
        cost = 0
        if stride:
            cost = costs.of_links(tops, stride, kept)
        elif ends and (weighs_all or (before and before.tally.newest in births)):
            cost = costs.of_items(tops, ends, kept)
        others = frozenset(includes - {pattern})
        tally = Tally(streak, count, max(births), is_spent(tops), has_layers, others, cost, is_recurrent)
        return _Previous(tally, min(births), stride, gains)


def _feeds_layer(nodes: list[Node], after: int, until: int) -> bool:
    """Does the newest layer among these nodes come later than those births, and read a node between them?"""
    layers = (node for node in nodes if graph.birth(node) > until and is_layer(type(node).__name__))
    newest = max(layers, key=graph.birth, default=None)
    beneath = reachable([newest], stop_at=until) if newest else ()
    return any(after < graph.birth(node) <= until for node in beneath)


def _item_ends(routes: list[Path], tops: list[Node]) -> list[int]:
    """The newest birth in each item of a collection, in order. Of nested ones, the longest has the items."""
    depths = paths.positions(routes[-1])
    if not depths:
        return []
    depth = max(depths, key=lambda depth: routes[-1][depth - 1].size)
    ends: dict[tuple[int, str, int], int] = {}
    for path, top in zip(routes, tops, strict=True):
        item = path[depth - 1].object_id, path[depth].text, path[depth].object_id
        ends[item] = max(ends.get(item, -1), graph.birth(top))
    return sorted(set(ends.values()))


def _name_leaves(bindings: list[Binding]) -> None:
    """Give each leaf its plainest name: `model.head.weight` says more than `params[4]`."""

    def vagueness(item: Binding) -> int:
        return {"key": 1, "index": 2}.get(item.path[-1].kind, 0)

    for item in sorted(bindings, key=vagueness):
        if item.leaf and item.leaf.name is None:
            item.leaf.name = item.name


def _stack() -> list[FrameType]:
    """Outermost first, down to the caller's caller. A frame that held itself would keep graphs alive."""
    frames = []
    frame: FrameType | None = sys._getframe(2)
    while frame:
        frames.append(frame)
        frame = frame.f_back
    return frames[::-1]


def grad_fn_of(tensor: torch.Tensor) -> Node | None:
    try:
        return tensor.grad_fn
    except RuntimeError:  # a view whose base has changed; the user's own next use will say so
        return None


def reachable(tops: Sequence[Node], stop_at: int = -1) -> Iterator[Node]:
    """The nodes beneath `tops`, up to a limit. Those born by `stop_at` are listed but not entered."""
    seen = dict.fromkeys(tops)
    pending = list(seen)
    for node in itertools.islice(pending, MOST_NODES):
        yield node
        if stop_at < 0 or graph.birth(node) > stop_at:
            for child, _ in graph.edges(node):
                if child is not None and child not in seen and type(child) is not graph.AccumulateGrad:
                    seen[child] = None
                    pending.append(child)


def is_spent(tops: Sequence[Node]) -> bool:
    """Has a backward pass freed any of the nodes nearest to the newest tensor?"""
    nearest = itertools.islice(reachable(tops[-1:]), _MOST_INSPECTED)
    return any(graph.saved(node, check_versions=False).freed for node in nearest)


def weigh(nodes: Iterable[Node]) -> tuple[int, int]:
    """How many nodes these are, and the bytes that they saved, parameters aside."""
    count = 0
    sizes: dict[int, int] = {}
    for node in nodes:
        count += 1
        for tensor in graph.saved_tensors(node):
            if not graph.is_parameter_or_its_view(tensor):
                sizes[graph.storage_id(tensor)] = tensor.numel() * tensor.element_size()
    return count, sum(sizes.values())

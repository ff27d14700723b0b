"""Read the text for what may excuse a pile of graphs, and word the note on those that nothing does."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from autograd_magic.diagnose import origins, wording
from autograd_magic.diagnose.ignores import kinds_in
from autograd_magic.diagnose.leaks.receivers import ScopedName, goes_backward, receivers
from autograd_magic.live.bindings import MOST_STORES, LiveBinding, Stores
from autograd_magic.live_records import Note
from autograd_magic.program import syntax
from autograd_magic.program.program import Program
from autograd_magic.program.source import Statement
from autograd_magic.schema import Annotation

# Graphs that no pass can use any more; that no pass has reached; that have grown in three cells;
# or that have so grown, and can still go backward.
Sign = Literal["dead", "whole", "growing", "gathering"]
_SHRINKING = ("clear", "pop", "popleft", "popitem", "remove", "heappop", "heappushpop", "heapreplace")
_MOST_CELLS = 5  # earlier ones, searched for a backward call


class Pile(NamedTuple):
    """A holder whose graphs look like a leak, before the text has been read for an excuse."""

    newest: LiveBinding
    sign: Sign
    is_collection: bool


class LiveLeak(NamedTuple):
    """A pile that nothing excuses."""

    name: str
    sign: Sign
    store: Statement | None
    adds: bool  # the store adds to it, and does not just give it a value

    @property
    def identity(self) -> tuple[str, str]:
        return self.name, self.store.place.text if self.store else ""


def leaks_among(piles: Sequence[Pile], program: Program, *, has_optimizer: bool) -> list[LiveLeak]:
    """The piles that the text does not excuse. `has_optimizer`: one has stepped in the cell."""
    stores = Stores(program)
    leaks: dict[str, LiveLeak] = {}
    for pile in piles:
        binding = pile.newest.record
        lines = [s for s in origins.all_stores(binding, stores.trace) if _is_current(s, program)]
        adding = [s for s in lines if _adds(s, binding.keys) and not origins.is_cut(s)]
        store = max(adding, key=lambda s: (origins.closeness(s, binding), _repeats(s)), default=None)
        leak = LiveLeak(
            wording.collection_name(binding.pattern), pile.sign, store or stores.of(pile.newest), bool(store)
        )
        if not _is_excused(pile, leak.store, stores, has_optimizer=has_optimizer):
            leaks.setdefault(leak.name, leak)
    # `mean = total / n` has the graphs of `total`, and is no second fault.
    causes = [leak for leak in leaks.values() if leak.adds] or leaks.values()
    return [leak for leak in causes if "graph-leak" not in kinds_in(leak.identity[1])]


def _is_current(line: Statement, program: Program) -> bool:
    """May it have run in this cell? Any function may: a library can call a hook that no line names."""
    return line.function is not None or line.source is program.cell


def _adds(line: Statement, keys: Sequence[str]) -> bool:
    """Does it add to what the name holds, where another would replace it?"""
    if any(syntax.without_indices(target) is target for target in line.targets):  # it binds a name
        return keys[-1] in line.stored_keys & line.read_keys
    return True


def _repeats(line: Statement) -> bool:
    """May it run more than once in a cell?"""
    in_function = line.function is not None and line.function.name != "__init__"
    return in_function or any(outer.is_loop for outer in line.enclosing)


def _is_excused(pile: Pile, store: Statement | None, stores: Stores, *, has_optimizer: bool) -> bool:
    if pile.sign == "growing":
        return False
    binding, program = pile.newest.record, stores.trace.program
    names = ScopedName(binding.keys[0]), ScopedName(binding.keys[-1])
    if pile.sign == "gathering":
        return _is_sent_backward(names, program)
    if pile.is_collection and (_is_bounded(pile.newest) or _lists_models(pile.newest)):
        return True
    if pile.sign == "dead":
        if store and not has_optimizer and _is_within_one_update(store, program):
            return True
        return pile.is_collection and any(_shrinking_lines(pile.newest, stores))
    # It may be on its way to a pass in the next cell, unless the training loop keeps starting it afresh.
    starts = (s for s in origins.all_stores(binding, stores.trace) if not _adds(s, binding.keys))
    running = (s for s in starts if origins.can_run(s, stores.trace, stores.reachable))
    is_dropped = any(_is_in_training_loop(line, program) for line in running)
    return not is_dropped or any(map(goes_backward, receivers(names, program, with_graph=False)))


def _is_sent_backward(names: Sequence[ScopedName], program: Program) -> bool:
    """Does a pass that frees its graph receive one of these? An earlier cell may be run again, and counts."""
    cells = [s for s in program.context if not s.module and "backward" in s.text and names[0].key in s.text]
    for cell in (program.cell, *cells[-_MOST_CELLS:]):
        lines = receivers(names, Program(cell, tuple(s for s in program.sources if s is not cell)))
        calls = (call for line in lines for call in line.calls_to("backward"))
        if any(all(k.arg not in ("retain_graph", "create_graph") for k in call.keywords) for call in calls):
            return True
    return False


def _is_bounded(binding: LiveBinding) -> bool:
    return any(hop.bounded for hop in binding.path)


def _lists_models(binding: LiveBinding) -> bool:
    """Is it a collection of models? Each keeps its last result, as any model may."""
    return any(hop.is_network and parent.form != "object" for parent, hop in itertools.pairwise(binding.path))


def _shrinking_lines(binding: LiveBinding, stores: Stores) -> Iterator[Statement]:
    """The lines that may empty or trim a collection, or overwrite its items in a ring."""
    keys = set(binding.keys)
    for line in stores.trace.program.mentioning(*keys):
        if not origins.can_run(line, stores.trace, stores.reachable) or not _repeats(line):
            continue
        calls = line.calls_to(*_SHRINKING)
        parts = [part for call in calls for part in (syntax.receiver(call), *call.args[:1]) if part]
        parts += line.node.targets if isinstance(line.node, ast.Delete) else []
        if origins.closeness(line, binding.record) > 1 and not isinstance(line.node, ast.AugAssign):
            parts += filter(_replaces_items, line.targets)
        if any(syntax.key_of(part) in keys for part in parts):
            yield line


def _replaces_items(target: ast.expr) -> bool:
    if not isinstance(target, ast.Subscript) or syntax.without_indices(target) is target:
        return True
    return isinstance(target.slice, ast.Slice) or isinstance(getattr(target.slice, "op", None), ast.Mod)


def _is_within_one_update(store: Statement, program: Program) -> bool:
    """Does its loop only accumulate gradients, for an update by hand that comes after it?"""

    def updates(lines: Sequence[Statement]) -> bool:
        return any(line.gradients_read and line.stores for line in _with_callees(lines, program))

    loop = next((outer for outer in store.enclosing if outer.is_loop), None)
    around = store.function.inner if store.function else store.source.statements
    return loop is not None and not updates(loop.inner) and updates(around)


def _is_in_training_loop(store: Statement, program: Program) -> bool:
    lines = [line for outer in store.enclosing if outer.is_loop for line in outer.inner]
    return any(map(goes_backward, _with_callees(lines, program)))


def _with_callees(lines: Sequence[Statement], program: Program) -> Iterator[Statement]:
    called = {syntax.called_name(call) for line in lines for call in line.calls}
    functions = (function for name in called if name for function in program.functions_named(name)[-1:])
    return itertools.chain(lines, *(function.inner for function in functions))


def describe(leaks: Sequence[LiveLeak]) -> Note:
    """One note for all these leaks."""
    names = tuple(leak.name for leak in leaks)
    subject, keeps = wording.listed(names), "keeps" if len(names) == 1 else "keep"
    signs = {leak.sign for leak in leaks}
    advice = "If only the values are needed, store `.detach()` or `.item()`: the memory can then be freed."
    if signs <= {"growing", "gathering"}:
        message = f"The graph behind {subject} keeps growing from cell to cell"
        if "gathering" in signs:
            advice = f"That is as it should be if a backward pass is still to come. {advice}"
    elif signs == {"whole"}:
        message = f"{subject} {keeps} the graphs of many forward passes, which no backward pass has used"
        advice = "If only the values are needed, compute them under `torch.no_grad()`: that builds no graph."
    else:
        message = f"{subject} {keeps} the graphs of past iterations alive"
    lines = [Annotation(k.store.place, "adds to it" if k.adds else "stored here") for k in leaks if k.store]
    return Note("warning", names, message, tuple(dict.fromkeys(lines))[:MOST_STORES], advice)

"""After each cell, look for the variables in which graphs pile up."""

from __future__ import annotations

import itertools
import re
from collections.abc import Collection, Mapping, Sequence
from time import perf_counter
from typing import Any

from autograd_magic.live import leak_note
from autograd_magic.live.bindings import IsHidden, LiveBinding, find_bindings
from autograd_magic.live.growth import GrowthWatch
from autograd_magic.live.leak_note import Pile, Sign
from autograd_magic.live.passes import PassLog
from autograd_magic.live.piles import Training, has_whole_pile, is_dead
from autograd_magic.live_records import Note
from autograd_magic.program.program import Program
from autograd_magic.program.syntax import is_dunder
from autograd_magic.torch_api import graph
from autograd_magic.trace.finder import TensorFinder

_MOST_ITEMS, _MOST_OBJECTS = 16, 2000
_MOST_VARIABLES = 300  # besides those that the cell names
# So many are looked at whatever the time, so that a busy machine loses no note. The rest, while time lasts.
_SURE_TENSORS, _SURE_HOLDERS = 200, 30


class LeakWatch:
    """Finds piles after each cell, and remembers which it has judged and noted."""

    def __init__(self, passes: PassLog, steps: Collection[int]) -> None:
        self._passes = passes
        self._steps = steps
        self._growth = GrowthWatch()
        self._since = graph.clock()
        self._judged: set[tuple[str, Sign, int]] = set()  # a pattern, and the hash of the cell's text
        self._noted: set[tuple[str, str]] = set()  # a name, and the line that stores it

    def look(
        self,
        namespace: Mapping[str, Any],
        is_hidden: IsHidden,
        cell: str,
        seconds: float,
        *,
        is_finished: bool,
    ) -> list[Pile]:
        """The piles that this cell has made, less those already judged for the same text."""
        since, self._since = self._since, graph.clock()
        training, trained = Training(self._passes, self._steps), self._passes.has_trained
        self._growth.begin()
        piles = []
        with graph.unobserved():
            holders = _holders(namespace, is_hidden, cell, perf_counter() + seconds / 2)
            deadline = perf_counter() + seconds / 2
            changed = (bindings for bindings in holders if bindings[-1].birth >= since)
            for number, bindings in enumerate(changed):
                if number >= _SURE_HOLDERS and perf_counter() > deadline:
                    break
                signs: list[Sign] = []
                if training.is_long and training.has_dead_pile(bindings):
                    signs.append("dead")
                elif training.is_long and has_whole_pile(bindings):
                    signs.append("whole")
                if is_finished and self._growth.keeps_growing(bindings, cell, trained=trained):
                    is_usable = not any(is_dead(own.node) for own in (bindings[0], bindings[-1]))
                    signs.append("gathering" if is_usable else "growing")
                for sign in signs:
                    if (key := (bindings[-1].pattern, sign, hash(cell))) not in self._judged:
                        self._judged.add(key)
                        piles.append(Pile(bindings[-1], sign, is_collection=len(bindings) > 1))
        return piles

    def note(self, piles: Sequence[Pile], program: Program) -> Note | None:
        """A note on the leaks among them that have had none yet."""
        leaks = leak_note.leaks_among(piles, program, has_optimizer=bool(self._steps))
        new = [leak for leak in leaks if leak.identity not in self._noted]
        self._noted.update(leak.identity for leak in new)
        return leak_note.describe(new) if new else None


def _holders(
    namespace: Mapping[str, Any], is_hidden: IsHidden, cell: str, deadline: float
) -> list[list[LiveBinding]]:
    """The bindings of each holder, by birth. What the cell names comes first, then the newest variables."""
    named = dict.fromkeys(name for name in re.findall(r"[^\W\d]\w*", cell) if name in namespace)
    # Most names that start with an underscore are the shell's history.
    public = (name for name in reversed(list(namespace)) if type(name) is str and name[:1] != "_")
    others = [name for name in itertools.islice(public, _MOST_VARIABLES) if name not in named]
    finder = TensorFinder(namespace, _MOST_ITEMS, _MOST_OBJECTS)
    holders: dict[str, list[LiveBinding]] = {}
    for names in (named, others):
        visible = (name for name in names if not is_hidden(name) and not is_dunder(name))
        found = find_bindings(finder, [(name, namespace.get(name)) for name in visible])
        for number, binding in enumerate(found):
            if number >= _SURE_TENSORS and perf_counter() > deadline:
                break
            if binding.node is not None:
                holders.setdefault(binding.pattern, []).append(binding)
    return [sorted(bindings, key=lambda binding: binding.birth) for bindings in holders.values()]

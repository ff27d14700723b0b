"""Work that a trial gives to an older thread through a `queue.Queue`, such as a checkpoint to save."""

from __future__ import annotations

import heapq
import queue
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from autograd_magic.sandbox.patching import Function, Patch
from autograd_magic.sandbox.stopping import is_running


@dataclass
class _Given:
    queue: Any
    items: list[tuple[object, bool]] = field(default_factory=list)  # and whether the user's code put it
    is_served: bool = False


class Handoffs:
    """A thread that takes one of the trial's items works for the trial, until it is back at a queue."""

    def __init__(self, is_trials: Callable[[], bool], is_called_by_user: Callable[[], bool]) -> None:
        self.takers: set[threading.Thread] = set()
        self._is_trials, self._is_called_by_user = is_trials, is_called_by_user
        self._given: dict[int, _Given] = {}
        self.patches = [
            Patch("queue", f"{kind}.{name}", handler)
            for kind in ("Queue", "LifoQueue", "PriorityQueue")
            for name, handler in (("_put", self._put), ("_get", self._get))  # both under the queue's lock
        ]
        self.patches += [Patch("queue", f"Queue.{name}", self._come_back) for name in ("get", "task_done")]

    def _put(self, original: Function, box: Any, item: object, /) -> Any:
        if self._is_trials():
            given = self._given.setdefault(id(box), _Given(box))
            given.items.append((item, self._is_called_by_user()))
            given.is_served |= bool(box.not_empty._waiters)
        return original(box, item)

    def _get(self, original: Function, box: Any, /) -> Any:
        item = original(box)
        if given := self._given.get(id(box)):
            index = next((i for i, (other, _) in enumerate(given.items) if other is item), None)
            if index is not None:
                if not self._is_trials():
                    self.takers.add(threading.current_thread())
                    given.is_served = True
                del given.items[index]
        return item

    def _come_back(self, original: Function, /, *args: Any, **kwargs: Any) -> Any:
        self.takers.discard(threading.current_thread())
        return original(*args, **kwargs)

    def withdraw(self) -> None:
        """Take back what the user's code put and nobody has taken. A library may count on its items."""
        for given in list(self._given.values()):
            with given.queue.mutex:
                for item, is_users in given.items:
                    if is_users:
                        _remove(given.queue, item)
                given.items = [entry for entry in given.items if not entry[1]]

    def is_settled(self) -> bool:
        is_pending = any(given.items and given.is_served for given in list(self._given.values()))
        return not is_pending and not any(map(is_running, list(self.takers)))

    def close(self) -> list[threading.Thread]:
        """Let the takers go, and return those that have not come back."""
        self._given.clear()
        takers, self.takers = self.takers, set()
        return list(takers)


def _remove(box: Any, item: object) -> None:
    places = [index for index, other in enumerate(box.queue) if other is item]
    if places:
        del box.queue[places[-1]]
        if isinstance(box, queue.PriorityQueue):
            heapq.heapify(box.queue)
        box.unfinished_tasks -= 1
        box.not_full.notify()
        box.all_tasks_done.notify_all()

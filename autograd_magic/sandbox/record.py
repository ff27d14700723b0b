"""What every saved piece of state has in common."""

from __future__ import annotations

import enum
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

_MODULE_TABLE = re.compile(r"\._(?:modules|parameters|buffers)\['(\w+)'\]")
_LONGEST_NAME = 200


class Name(NamedTuple):
    """How the user would write an object. Few are ever shown, so the text is made on demand."""

    parent: Name | None
    template: str
    key: object = None

    def __str__(self) -> str:
        steps = []
        name: Name | None = self
        while name is not None:
            # Other keys have a `repr` that could run the user's code.
            plain = type(name.key) in (str, int, float, bool)
            steps.append(name.template.format(name.key) if plain else name.template.replace("{!r}", "..."))
            name = name.parent
        text = "".join(reversed(steps)).removeprefix(".")
        text = _MODULE_TABLE.sub(lambda m: f"[{m[1]}]" if m[1].isdigit() else f".{m[1]}", text)
        return text if len(text) <= _LONGEST_NAME else text[:_LONGEST_NAME] + "..."

    @classmethod
    def of(cls, text: str) -> Name:
        return cls(None, "{}", text)

    def attribute(self, attribute: str) -> Name:
        return Name(self, ".{}", attribute)


class Phase(enum.IntEnum):
    """The order of restoring. Objects come first, which lets go of what the trial made."""

    OBJECTS = enum.auto()
    MEMORY = enum.auto()  # and all else that must see versions as the trial left them
    TENSORS = enum.auto()
    VIEWS = enum.auto()
    GRADIENTS = enum.auto()


class CannotRestore(Exception):
    """Raised by a record whose object changed for good. The message tells the user why."""


class Record(ABC):
    """The saved state of one object."""

    __slots__ = ("name",)
    name: Name
    phase = Phase.OBJECTS

    @abstractmethod
    def restore(self) -> None:
        """Write the state back in place, if it changed. Called any number of times."""


class Setting(Record):
    """A value with a getter and a setter, written only if it differs."""

    def __init__(self, name: Name, get: Callable[[], Any], put: Callable[[Any], object]) -> None:
        self.name, self._get, self._put = name, get, put
        self._saved = get()

    def restore(self) -> None:
        try:
            unchanged = self._get() == self._saved
        except OSError:  # the working folder is gone
            unchanged = False
        if not unchanged:
            self._put(self._saved)


class RandomState(Setting):
    """A generator's state, which is quicker to write than to compare."""

    def restore(self) -> None:
        self._put(self._saved)


class Watch(Record):
    """State that can be read but not written. All that can be done is to say that it changed."""

    def __init__(self, name: Name, read: Callable[[], object], reason: str) -> None:
        self.name, self._read, self._reason = name, read, reason
        self._saved = read()
        self.changed = False

    def restore(self) -> None:
        self.changed = self.changed or self._read() != self._saved
        if self.changed:
            raise CannotRestore(self._reason)


class Identities:
    """Equal to another that holds the very same objects."""

    def __init__(self, objects: Iterable[object]) -> None:
        self._objects = tuple(objects)  # held, so that no other object can take their ids

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Identities) and [*map(id, self._objects)] == [*map(id, other._objects)]

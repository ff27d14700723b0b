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

    @property
    def variable(self) -> str:
        """The start of the name: a variable of the notebook or of a module."""
        name = self
        while name.parent and name.parent.parent:
            name = name.parent
        return str(name)


class Phase(enum.IntEnum):
    """The order of restoring. Objects come first, which lets go of what the trial made."""

    OBJECTS = enum.auto()
    MEMORY = enum.auto()  # and all else that must see versions as the trial left them
    TENSORS = enum.auto()
    VIEWS = enum.auto()
    GRADIENTS = enum.auto()


class CannotRestore(Exception):
    """Raised by a record whose object changed for good. The message tells the user why."""


class CannotSave(Exception):
    """The dry run stops, since it could not put back what the cell would change. The message says why."""


class Record(ABC):
    """The saved state of one object."""

    __slots__ = ("name",)
    name: Name
    phase = Phase.OBJECTS

    @abstractmethod
    def restore(self) -> None:
        """Write the state back in place, if it changed. Called any number of times."""

    def has_changed(self) -> bool:
        """Might it differ from what was saved?"""
        return True


class LeftAlone(Record):
    """State that an older thread works on. It is never written back, only named if it has changed."""

    phase = Phase.MEMORY

    def __init__(self, name: Name, thread: str, has_changed: Callable[[], bool] = lambda: True) -> None:
        self.name, self._thread, self._has_changed = name, thread, has_changed

    def restore(self) -> None:
        if self._has_changed():
            self.name = Name.of(self.name.variable)
            raise CannotRestore(f"thread {self._thread!r} works on it, so changes to it were kept")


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


class ReadOnlyRecord(Record):
    """State that can be read but not written. All that can be done is to say that it changed."""

    def __init__(self, name: Name, read: Callable[[], object], reason: str) -> None:
        self.name, self._read, self._reason = name, read, reason
        self._saved = read()
        self.changed = False

    def has_changed(self) -> bool:
        self.changed = self.changed or self._read() != self._saved
        return self.changed

    def restore(self) -> None:
        if self.has_changed():
            raise CannotRestore(self._reason)


class Identities:
    """Equal to another that holds the very same objects."""

    def __init__(self, objects: Iterable[object]) -> None:
        self._objects = tuple(objects)  # held, so that no other object can take their ids

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Identities) and [*map(id, self._objects)] == [*map(id, other._objects)]

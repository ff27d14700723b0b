"""Records of plain Python state: containers, attributes, classes and closures.

They go through the built-in types' own methods and compare by identity, so no override runs.
"""

from __future__ import annotations

import contextlib
import types
from collections import OrderedDict
from collections.abc import Collection, Iterable
from operator import is_
from typing import Any

from autograd_magic.sandbox.record import Name, Record
from autograd_magic.torch_api.state import COMPILER_GLOBALS

MISSING: Any = object()


def identical(saved: Collection[object], current: Iterable[object], length: int) -> bool:
    return len(saved) == length and all(map(is_, saved, current))


class DictRecord(Record):
    """A dictionary's keys, their order and their values."""

    __slots__ = ("_base", "_target", "keys", "values")

    def __init__(self, name: Name, target: dict[Any, Any]) -> None:
        self.name, self._target = name, target
        self._base: Any = OrderedDict if issubclass(type(target), OrderedDict) else dict
        self.keys = tuple(self._base.keys(target))
        self.values = tuple(self._base.values(target))

    def has_changed(self) -> bool:
        keys, values = tuple(self._base.keys(self._target)), tuple(self._base.values(self._target))
        return not (identical(self.keys, keys, len(keys)) and identical(self.values, values, len(values)))

    def restore(self) -> None:
        base, target, keys = self._base, self._target, self.keys
        size = base.__len__(target)
        if not size and not keys:
            return
        if size < len(keys) or not all(map(is_, keys, base.keys(target))):
            discarded = list(base.items(target))  # no finalizer may see the dictionary half filled
            base.clear(target)
            for key, value in zip(keys, self.values, strict=True):
                base.__setitem__(target, key, value)
            del discarded
        elif not identical(self.values, base.values(target), size):
            for key, value in zip(keys, self.values, strict=True):
                base.__setitem__(target, key, value)
            for key in list(base.keys(target))[len(keys) :]:
                base.pop(target, key, None)


class NamespaceRecord(Record):
    """A module's globals, less the `spared` ones and those that compiled code has come to depend on.

    Other threads read them meanwhile, so no name goes missing even for a moment.
    """

    def __init__(self, name: Name, target: dict[str, Any], spared: Collection[str]) -> None:
        self.name, self._target, self._spared = name, target, spared
        self._saved = dict(target)

    def differs(self, key: str) -> bool:
        return self._target.get(key, MISSING) is not self._saved.get(key, MISSING)

    def restore(self) -> None:
        for key in [*self._saved, *self._target.keys() - self._saved.keys()]:
            if not self.differs(key) or key in self._spared:
                continue
            if key in self._saved:
                self._target[key] = self._saved[key]
            elif not str(key).startswith(COMPILER_GLOBALS):
                del self._target[key]


class ItemsRecord(Record):
    """A list, deque or set."""

    __slots__ = ("_base", "_target", "items")

    def __init__(self, name: Name, target: object, base: Any) -> None:
        self.name, self._target = name, target
        self._base = base
        self.items = tuple(self._base.__iter__(target))

    def has_changed(self) -> bool:
        return not identical(self.items, self._base.__iter__(self._target), self._base.__len__(self._target))

    def restore(self) -> None:
        base, target = self._base, self._target
        if self.has_changed():
            base.clear(target)
            getattr(base, "update" if base is set else "extend")(target, self.items)


class BufferRecord(Record):
    """A `bytearray` or an `array.array`."""

    __slots__ = ("_base", "_saved", "_target")

    def __init__(self, name: Name, target: object, base: Any) -> None:
        self.name, self._target, self._base = name, target, base
        self._saved = base.__getitem__(target, slice(None))

    def has_changed(self) -> bool:
        return bool(self._base.__ne__(self._target, self._saved))

    def restore(self) -> None:
        if self.has_changed():
            self._base.__setitem__(self._target, slice(None), self._saved)


class FieldsRecord(Record):
    """What native descriptors hold: slots, `__class__`, `__dict__`, defaults, a cell's contents."""

    __slots__ = ("_fields", "_target", "values")

    def __init__(self, name: Name, target: object, fields: tuple[Any, ...]) -> None:
        self.name, self._target, self._fields = name, target, fields
        self.values = tuple([self._read(field) for field in fields])

    def _read(self, field: Any) -> Any:
        try:
            return field.__get__(self._target)
        except (AttributeError, ValueError):  # an empty slot, an empty cell
            return MISSING

    def has_changed(self) -> bool:
        return not identical(self.values, map(self._read, self._fields), len(self._fields))

    def restore(self) -> None:
        for field, value in zip(self._fields, self.values, strict=True):
            if self._read(field) is value:
                continue
            if value is MISSING:
                field.__delete__(self._target)
            else:
                field.__set__(self._target, value)


class ClassRecord(Record):
    """The attributes of one of the user's classes."""

    __slots__ = ("_target", "attributes")

    def __init__(self, name: Name, target: type) -> None:
        self.name, self._target = name, target
        self.attributes = dict(class_attributes(target))

    def has_changed(self) -> bool:
        current = class_attributes(self._target)
        return not identical(self.attributes.values(), current.values(), len(current))

    def restore(self) -> None:
        if not self.has_changed():
            return
        current = class_attributes(self._target)
        for key in current.keys() - self.attributes.keys():
            with contextlib.suppress(AttributeError):  # the interpreter's own lazy entries
                type.__delattr__(self._target, key)
        for key, value in self.attributes.items():
            if current.get(key, MISSING) is not value:
                type.__setattr__(self._target, key, value)


def class_attributes(kind: type) -> types.MappingProxyType[str, Any]:
    attributes: types.MappingProxyType[str, Any] = vars(type)["__dict__"].__get__(kind)
    return attributes


def ancestors(kind: type) -> tuple[type, ...]:
    order: tuple[type, ...] = vars(type)["__mro__"].__get__(kind)
    return order


def module_of(kind: type) -> str:
    try:
        return str(vars(type)["__module__"].__get__(kind))
    except AttributeError:
        return ""


def instance_fields(kind: type) -> tuple[Any, ...]:
    """The descriptors of an instance's class, attribute dictionary and slots."""
    fields = {"__class__": vars(object)["__class__"]}
    slots = []
    for base in ancestors(kind):
        attributes = class_attributes(base)
        if type(attributes.get("__dict__")) in (types.GetSetDescriptorType, types.MemberDescriptorType):
            fields.setdefault("__dict__", attributes["__dict__"])
        if "__slots__" in attributes:
            slots += [
                value
                for value in attributes.values()
                if type(value) is types.MemberDescriptorType and value.__objclass__ is base
            ]
    return (*fields.values(), *slots)

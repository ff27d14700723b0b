"""All that some code of the user's may touch, judged by the names that it mentions."""

from __future__ import annotations

import dis
from collections.abc import Collection, Iterable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

from autograd_magic.sandbox.record import Name
from autograd_magic.sandbox.recorder import Recorder, Visit


class _Surveyor(Recorder):
    """Reads no native state, which leads nowhere. To ask another thread's database is to wait for it."""

    def _native_plan(self, kind: type) -> list[Visit]:
        return []


class Reach:
    """Goes from code to the globals that it names, from those to all they hold, and on to the code in that.

    It enters neither the `excluded` objects, nor those of `opaque` types.
    """

    def __init__(
        self, own_modules: Collection[str], excluded: Iterable[object], opaque: tuple[type, ...] = ()
    ) -> None:
        self.codes: set[CodeType] = set()
        self.attributes = {"forward"}  # that the code mentions, or torch would
        self.assigned: set[tuple[int, str]] = set()  # globals, with their namespace's id
        self._own_modules = own_modules
        self._recorder = _Surveyor(own_modules, excluded, opaque)
        self._excluded = set(self._recorder.seen)
        self._modules: dict[int, dict[str, Any]] = {}  # the user's, which the code mentions

    @property
    def found(self) -> Iterator[tuple[int, object]]:
        """Each object, after its id."""
        return (item for item in self._recorder.seen.items() if item[0] not in self._excluded)

    @property
    def memory_keys(self) -> Collection[int]:
        return self._recorder.memory.keys

    def has(self, kinds: Any) -> bool:
        return any(issubclass(type(value), kinds) for _, value in self.found)

    def is_own(self, namespace: dict[str, Any]) -> bool:
        return namespace.get("__name__") in self._own_modules

    def follow(self, values: Iterable[object]) -> None:
        for value in list(values):
            if type(value) is ModuleType and self.is_own(vars(value)):
                self._modules[id(value)] = vars(value)
            self._recorder.add(Name.of(""), value)
        self._recorder.run()

    def read(self, pending: list[tuple[CodeType, dict[str, Any]]]) -> None:
        """Follow this code, each with its globals, and the user's functions among all that is found."""
        while True:
            for code, namespace in pending:
                self.follow(self._globals_in(code, namespace))
            self.follow(m[name] for m in self._modules.values() for name in self.attributes & m.keys())
            functions = [value for _, value in self.found if type(value) is FunctionType]
            pending = [(f.__code__, f.__globals__) for f in functions if self._may_run(f)]
            if not pending:
                return

    def _may_run(self, function: FunctionType) -> bool:
        """An object leads to all its methods, but only those that the code mentions count."""
        if function.__code__ in self.codes or not self.is_own(function.__globals__):
            return False
        owner, _, name = function.__qualname__.rpartition(".")
        is_method = owner and not owner.endswith("<locals>")
        return not is_method or name in self.attributes or name.endswith("__")

    def _globals_in(self, code: CodeType, namespace: dict[str, Any]) -> Iterator[object]:
        self.codes.add(code)
        for instruction in dis.get_instructions(code):
            operation, argument = instruction.opname, instruction.argval
            if operation in ("LOAD_GLOBAL", "LOAD_NAME"):
                yield namespace.get(argument)
            elif operation in ("STORE_GLOBAL", "DELETE_GLOBAL"):
                self.assigned.add((id(namespace), argument))
            elif operation in ("LOAD_ATTR", "LOAD_METHOD"):
                self.attributes.add(argument)
            elif type(argument) is CodeType:
                yield from self._globals_in(argument, namespace)

"""Replace functions for a while, under every name that they have been imported by."""

from __future__ import annotations

import contextlib
import functools
import importlib.abc
import inspect
import pkgutil
import sys
import types
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from typing import Any

# The import system calls these directly, and must go on seeing the real thing.
_UNTOUCHED_MODULES = frozenset({"posix", "nt", "_io"})
# These keep `os` functions in class attributes and default arguments.
_CAPTURING_MODULES = ("joblib._store_backends", "pathlib", "glob", "tempfile")
_DICT_OF = vars(types.ModuleType)["__dict__"].__get__

Function = Callable[..., Any]


@dataclass(frozen=True)
class Patch:
    """Calls of `module.attribute` go to `handler(original, *args, **kwargs)`.

    The attribute may be a dotted path, whose last part may end in `*`. What does not exist is skipped.
    """

    module: str
    attribute: str
    handler: Callable[..., Any]


class StandIn:
    """Passes for the original: it is equal to it, and becomes a method only if that does."""

    def __init__(self, patch: Patch, owner: object, name: str) -> None:
        self.original = getattr(owner, name)
        functools.update_wrapper(self, self.original, updated=())
        self.handler: Callable[..., Any] | None = patch.handler
        self._owner, self._name = owner, name
        self._path = f"{patch.module}:{'.'.join([*patch.attribute.split('.')[:-1], name])}"
        stored = inspect.getattr_static(owner, name, None)
        self._binds: bool = hasattr(stored, "__get__") and not isinstance(stored, (staticmethod, classmethod))
        if isinstance(stored, StandIn):  # that of an outer sandbox
            self._binds = stored._binds

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self.handler is not None:
            return self.handler(self.original, *args, **kwargs)
        # Someone kept this stand-in beyond its time. A later one may be in force.
        current = getattr(self._owner, self._name, None)
        in_force = isinstance(current, StandIn) and current.handler and current.original is not self
        return (current if current and in_force else self.original)(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        # transformers copies functions, by their `__code__`, while it is being imported.
        return getattr(self.__dict__.get("original"), name)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return types.MethodType(self, instance) if self._binds and instance is not None else self

    def __instancecheck__(self, instance: object) -> bool:
        return isinstance(instance, self.original)  # a native class can only be patched by standing in

    def __eq__(self, other: object) -> bool:
        return other is self or bool(self.original == other)  # for `os.stat in os.supports_fd`

    def __hash__(self) -> int:
        return hash(self.original)

    def __reduce__(self) -> tuple[Any, ...]:
        return pkgutil.resolve_name, (self._path,)


class Patcher(importlib.abc.MetaPathFinder):
    """Applies patches to the modules that are loaded, and to the others as they are imported."""

    def __init__(self, patches: Iterable[Patch], namespaces: Sequence[dict[str, Any]] = ()) -> None:
        self._patches: dict[str, list[Patch]] = {}
        self.add(patches)
        self._namespaces = namespaces
        self._undo = contextlib.ExitStack()
        self._stand_ins: dict[int, StandIn] = {}  # by the id of the original
        # Searching all modules is slow, so only those that have held an alias are searched again.
        self._with_aliases, self._passed_over = {"__main__"}, set(_UNTOUCHED_MODULES)
        self._asking: set[str] = set()

    def add(self, patches: Iterable[Patch]) -> None:
        """Add patches, before it is first applied."""
        for patch in patches:
            self._patches.setdefault(patch.module, []).append(patch)

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        with self._undo:
            self._undo.callback(self._take_back_aliases)
            for name in self._patches.keys() & sys.modules.keys():
                self._patch_module(name)
            self._replace_aliases(self._stand_ins)
            self._replace_captured()
            sys.meta_path.insert(0, self)
            self._undo.callback(sys.meta_path.remove, self)
            yield

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self._patches or name in self._asking:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            with self._aside(name):
                spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                if spec.loader is not None:
                    spec.loader = _NotifyingLoader(spec.loader, self._patch_new_module, self._aside)
                return spec
        return None

    @contextlib.contextmanager
    def _aside(self, name: str) -> Iterator[None]:
        """Another import hook, such as Colab's, may ask every finder in turn, and so this one again."""
        self._asking.add(name)
        try:
            yield
        finally:
            self._asking.discard(name)

    def _patch_new_module(self, name: str) -> None:
        if self in sys.meta_path:
            self._patch_module(name)

    def _patch_module(self, module: str) -> None:
        for patch in self._patches[module]:
            *path, pattern = patch.attribute.split(".")
            owner: Any = sys.modules[module]
            for step in path:
                owner = inspect.getattr_static(owner, step, None)
            names = [pattern]
            if pattern.endswith("*"):
                names = [name for name in dir(owner) if name.startswith(pattern[:-1])]
            for name in names if owner is not None else ():
                stored = inspect.getattr_static(owner, name, None)
                if callable(stored) and not (pattern.endswith("*") and isinstance(stored, type)):
                    self._install(patch, owner, name)

    def _install(self, patch: Patch, owner: object, name: str) -> None:
        stand_in = StandIn(patch, owner, name)
        self._undo.callback(setattr, stand_in, "handler", None)
        self._set(owner, name, stand_in)
        if isinstance(owner, types.ModuleType):
            self._stand_ins.setdefault(id(stand_in.original), stand_in)

    def _set(self, owner: object, name: str, value: object) -> None:
        if isinstance(owner, types.FunctionType):
            undo = functools.partial(setattr, owner, name, getattr(owner, name))
        elif name in vars(owner):
            undo = functools.partial(setattr, owner, name, vars(owner)[name])
        else:
            undo = functools.partial(delattr, owner, name)
        setattr(owner, name, value)
        self._undo.callback(undo)

    def _replace_aliases(self, replacements: dict[int, Any]) -> None:
        if not replacements:
            return
        for namespace in self._namespaces:
            _substitute(namespace, replacements)
        for name in sys.modules.keys() - self._passed_over:
            module = sys.modules.get(name)
            # Asking a lazy module for an attribute would load it.
            if issubclass(type(module), types.ModuleType) and _substitute(_DICT_OF(module), replacements):
                self._with_aliases.add(name)
            elif name not in self._with_aliases and name not in self._patches:
                self._passed_over.add(name)

    def _take_back_aliases(self) -> None:
        self._replace_aliases({id(stand_in): stand_in.original for stand_in in self._stand_ins.values()})
        self._stand_ins.clear()

    def _replace_captured(self) -> None:
        if not self._stand_ins:
            return
        modules = [sys.modules[name] for name in _CAPTURING_MODULES if name in sys.modules]
        classes = {
            value for module in modules for value in vars(module).values() if issubclass(type(value), type)
        }
        for owner in classes:
            for name, value in list(vars(owner).items()):
                function = value.__func__ if isinstance(value, staticmethod) else value
                defaults = function.__defaults__ if isinstance(function, types.FunctionType) else None
                if id(function) in self._stand_ins:
                    self._set(owner, name, self._stand_ins[id(function)])
                elif defaults and not self._stand_ins.keys().isdisjoint(map(id, defaults)):
                    self._set(
                        function, "__defaults__", tuple(self._stand_ins.get(id(d), d) for d in defaults)
                    )


def _substitute(namespace: dict[str, Any], replacements: dict[int, Any]) -> bool:
    if replacements.keys().isdisjoint(map(id, list(namespace.values()))):
        return False
    for name, value in list(namespace.items()):
        if id(value) in replacements:
            namespace[name] = replacements[id(value)]
    return True


class _NotifyingLoader(importlib.abc.Loader):
    def __init__(self, loader: Any, loaded: Callable[[str], None], aside: Callable[[str], Any]) -> None:
        self._loader, self._loaded, self._aside = loader, loaded, aside

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def create_module(self, spec: ModuleSpec) -> Any:
        with self._aside(spec.name):
            return self._loader.create_module(spec)

    def exec_module(self, module: types.ModuleType) -> None:
        spec = module.__spec__
        assert spec is not None
        module.__loader__ = spec.loader = self._loader
        with self._aside(spec.name):
            self._loader.exec_module(module)
        self._loaded(spec.name)

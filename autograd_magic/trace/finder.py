"""Find tensors wherever people keep them, without running any of their code."""

from __future__ import annotations

import functools
import gc
import itertools
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import FunctionType, GeneratorType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import torch

from autograd_magic.program.modules import is_user_module
from autograd_magic.program.syntax import is_dunder
from autograd_magic.torch_api import graph
from autograd_magic.trace.paths import Form, Hop, Path

# Classes go by id here: a metaclass can make them unhashable.
_PLAIN = frozenset(
    map(id, (int, float, complex, bool, str, bytes, type(None), range, slice, torch.dtype, torch.device))
)
# Large, and no place where anyone keeps a graph.
_FOREIGN_PACKAGES = frozenset(
    [
        "IPython",
        "PIL",
        "anywidget",
        "asyncio",
        "autograd_magic",
        "concurrent",
        "ipykernel",
        "ipywidgets",
        "logging",
        "matplotlib",
        "multiprocessing",
        "numpy",
        "pandas",
        "pathlib",
        "threading",
        "tqdm",
        "traitlets",
        "typing",
        "zmq",
        "_pytest",
    ]
)
_CACHE_TYPE = type(functools.lru_cache(len))

# (parent's route, kind, key, object): cheaper than a Path, which only tensors need.
Route = tuple[Any, str, Any, Any]
Child = tuple[str, Any, Any]
Children = Iterable[Child]


class TensorFinder:
    """A breadth-first search, so that each tensor is met under its shortest name first.

    Of a container with more than `most_items` it sees both ends, and it gives up after `most_objects`.
    """

    def __init__(self, namespace: Mapping[str, Any], most_items: int, most_objects: int) -> None:
        self.complete = True
        self._namespace = namespace
        self._most_items = most_items
        self._objects_left = most_objects
        self._seen: dict[int, Any] = {id(namespace): namespace}
        self._readers: dict[int, tuple[type, Callable[[Any], Children] | None]] = {}
        self._paths: dict[int, tuple[Route, Path]] = {}

    def search(
        self, roots: Iterable[tuple[str, Any]], kind: str = "name"
    ) -> Iterator[tuple[Path, torch.Tensor]]:
        """Each tensor that the roots lead to, with its path. No object is entered in two searches."""
        pending: deque[Route] = deque((None, kind, name, value) for name, value in roots)
        # Optimizers come last, so that parameters are named after their models.
        optimizers: list[Route] = []
        while pending or optimizers:
            postponed = not pending
            route = optimizers.pop(0) if postponed else pending.popleft()
            value = route[3]
            if issubclass(type(value), torch.Tensor):
                yield self._path(route), value
            elif issubclass(type(value), torch.optim.Optimizer) and not postponed:
                optimizers.append(route)
            elif id(value) not in self._seen and (reader := self._reader(type(value))):
                self._seen[id(value)] = value
                self._objects_left -= 1
                if self._objects_left < 0:
                    self.complete = False
                    continue
                for how, key, child in reader(value):
                    if id(type(child)) not in _PLAIN:
                        pending.append((route, how, key, child))

    def forget_readers(self) -> None:
        """Drop the readers, whose references back to the finder would keep all that it met alive."""
        self._readers.clear()

    def _reader(self, kind: type) -> Callable[[Any], Children] | None:
        if id(kind) not in self._readers:
            self._readers[id(kind)] = kind, self._choose_reader(kind)
        return self._readers[id(kind)][1]

    def _choose_reader(self, kind: type) -> Callable[[Any], Children] | None:
        if id(kind) in _PLAIN or str(kind.__module__).partition(".")[0] in _FOREIGN_PACKAGES:
            return None
        readers: list[tuple[type, Callable[[Any], Children]]] = [
            (torch.nn.Module, _network_members),
            (
                torch.optim.Optimizer,
                lambda value: [("attribute", "param_groups", dict_of(value).get("param_groups"))],
            ),
            (dict, self._entries),
            (list, functools.partial(self._items, list)),
            (deque, functools.partial(self._items, deque)),
            (tuple, self._tuple_items),
            (set, functools.partial(self._items, set)),
            (FunctionType, _function_members),
            (MethodType, lambda method: [("attribute", "__self__", method.__self__)]),
            (
                functools.partial,
                lambda call: [("attribute", n, getattr(call, n)) for n in ("func", "args", "keywords")],
            ),
            (GeneratorType, _generator_locals),
            (_CACHE_TYPE, _cached_values),
            (ModuleType, self._module_members),
            (type, self._class_members),
        ]
        base, reader = next((entry for entry in readers if issubclass(kind, entry[0])), (kind, _attributes))
        if base in (dict, list, deque) and kind.__module__ not in ("builtins", "collections"):
            return functools.partial(_items_and_attributes, reader)
        return reader

    def _ends(self, size: int, forwards: Iterator[Any], backwards: Callable[[], Iterator[Any]]) -> list[Any]:
        if size <= self._most_items:
            return list(forwards)
        half = self._most_items // 2
        return [*itertools.islice(forwards, half), *list(itertools.islice(backwards(), half))[::-1]]

    def _items(self, base: Any, value: Any) -> Children:
        size = base.__len__(value)
        if base is set:
            return [
                ("hidden", "item", item) for item in itertools.islice(set.__iter__(value), self._most_items)
            ]

        def backwards() -> Iterator[Any]:
            items = (value[i] for i in range(size)[::-1]) if base is tuple else base.__reversed__(value)
            return zip(range(size)[::-1], items, strict=False)

        return [
            ("index", position, item)
            for position, item in self._ends(size, enumerate(base.__iter__(value)), backwards)
        ]

    def _tuple_items(self, value: tuple[Any, ...]) -> Children:
        if fields := _fields_of(type(value)):
            return [("attribute", name, item) for name, item in zip(fields, value, strict=False)]
        return self._items(tuple, value)

    def _entries(self, value: dict[Any, Any]) -> Children:
        items = dict.items(value)
        return [
            ("key", key, item) for key, item in self._ends(len(items), iter(items), lambda: reversed(items))
        ]

    def _module_members(self, module: ModuleType) -> Children:
        return _public(dict_of(module)) if is_user_module(module) else ()

    def _class_members(self, kind: type) -> Children:
        module = kind.__module__
        is_own = module == self._namespace.get("__name__") or is_user_module(sys.modules.get(module))
        return _public(vars(kind)) if is_own else ()

    def _path(self, route: Route) -> Path:
        chain = []
        while route is not None and id(route) not in self._paths:
            chain.append(route)
            route = route[0]
        path = self._paths[id(route)][1] if route is not None else ()
        for link in reversed(chain):
            if link[1] == "attribute" and path[-1].form in ("dict", "list", "deque"):
                path = (
                    *path[:-1],
                    path[-1]._replace(form="object", size=0),
                )  # a subclass, not as a container
            path = (*path, _hop(link))
            self._paths[id(link)] = link, path
        return path


def dict_of(value: Any) -> Mapping[str, Any]:
    try:
        found = object.__getattribute__(value, "__dict__")
    except (AttributeError, TypeError):
        return {}
    return found if isinstance(found, dict) else {}


def _fields_of(kind: type) -> tuple[str, ...]:
    return getattr(kind, "_fields", ()) if issubclass(kind, tuple) else ()


def _public(members: Mapping[str, Any]) -> Children:
    return [("attribute", name, value) for name, value in list(members.items()) if not is_dunder(name)]


def _attributes(value: Any) -> Children:
    found = [("attribute", name, item) for name, item in list(dict_of(value).items())]
    for kind in type(value).__mro__:
        if "__slots__" in vars(kind):
            for name, slot in vars(kind).items():
                if type(slot) is MemberDescriptorType:
                    try:
                        found.append(("attribute", name, slot.__get__(value)))
                    except AttributeError:  # an empty slot
                        continue
    return found


def _items_and_attributes(items_of: Callable[[Any], Children], value: Any) -> Children:
    """Of a container's subclass. One that offers its entries as attributes too has them listed once."""
    items = list(items_of(value))
    known = {id(item) for _, _, item in items}
    return [*items, *(child for child in _attributes(value) if id(child[2]) not in known)]


def _network_members(module: torch.nn.Module) -> Children:
    found: list[Child] = []
    for name, value in graph.module_members(module):
        if name.isidentifier():
            found.append(("attribute", name, value))
        else:  # a position in a `Sequential`, or a key of a `ModuleDict`
            is_position = name.isdigit() and not isinstance(module, torch.nn.ModuleDict)
            found.append(("index", int(name), value) if is_position else ("key", name, value))
    return found


def _function_members(function: FunctionType) -> Children:
    found: list[Child] = [("attribute", name, value) for name, value in vars(function).items()]
    code, defaults = function.__code__, function.__defaults__ or ()
    names = code.co_varnames[: code.co_argcount][-len(defaults) :]
    for position, (name, value) in enumerate(zip(names, defaults, strict=False)):
        found.append(("default", (name, f"__defaults__[{position}]"), value))
    for position, cell in enumerate(function.__closure__ or ()):
        try:
            found.append(
                (
                    "closure",
                    (code.co_freevars[position], f"__closure__[{position}].cell_contents"),
                    cell.cell_contents,
                )
            )
        except ValueError:  # not assigned yet
            continue
    return found


def _generator_locals(generator: GeneratorType[Any, Any, Any]) -> Children:
    frame = generator.gi_frame
    return [("hidden", name, value) for name, value in frame.f_locals.items()] if frame else ()


def _cached_values(cache: Any) -> Children:
    """`lru_cache` shows its entries only to the garbage collector."""
    name, own = getattr(cache, "__name__", "cache"), dict_of(cache)
    parts = [part for part in gc.get_referents(cache) if part is not own and not callable(part)]
    values = (value for part in parts for value in (part.values() if type(part) is dict else [part]))
    return [("cache", name, value) for value in values]


def _hop(route: Route) -> Hop:
    _, kind, key, value = route
    name: str | None = key if type(key) is str else None
    text = code = f".{key}" if name else ""
    if kind == "name":
        text = code = key
    elif kind == "module":
        kind, text, code = "name", key, f"__import__('sys').modules[{key!r}]"
    elif kind in ("index", "key"):
        text = code = f"[{key!r}]" if id(type(key)) in _PLAIN else "[...]"
    elif kind in ("closure", "default"):
        kind, name, text, code = "hidden", key[0], f".<{kind}>.{key[0]}", f".{key[1]}"
    elif kind == "cache":
        text = code = "[...]"
    form, base = _form(value)
    size = base.__len__(value) if base else len(dict_of(value)) if form == "frozen" else 0
    capacity = value.maxlen if form == "deque" else None
    bounded = kind == "cache" or capacity is not None
    return Hop(kind, text, code, name, id(value), type(value), form, size, bounded, capacity)  # type: ignore[arg-type]


def _form(value: Any) -> tuple[Form, Any]:
    kind = type(value)
    if issubclass(kind, torch.Tensor):
        return "tensor", None
    if _fields_of(kind):
        return "namedtuple", tuple
    containers: list[tuple[Form, type]] = [("tuple", tuple), ("list", list), ("deque", deque), ("dict", dict)]
    for form, base in containers:
        if issubclass(kind, base):
            return form, base
    is_frozen = getattr(getattr(kind, "__dataclass_params__", None), "frozen", False)
    return "frozen" if is_frozen else "object", None

"""Walk all that the user's variables reach, and make a record of each object's state."""

from __future__ import annotations

import array
import contextlib
import functools
import gc
import io
import itertools
import types
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any

import torch

from autograd_magic.sandbox import agenda, gradients, iterators, objects
from autograd_magic.sandbox.agenda import Agenda
from autograd_magic.sandbox.blocks import ArrayRecord
from autograd_magic.sandbox.boundaries import (
    is_channel,
    is_infrastructure,
    is_module_namespace,
    is_service,
)
from autograd_magic.sandbox.caches import CACHE_TYPE, CacheRecord
from autograd_magic.sandbox.heap_search import MODELS
from autograd_magic.sandbox.libraries import FrameRecord, loaded, native_records
from autograd_magic.sandbox.memory import Memory, in_use
from autograd_magic.sandbox.objects import BufferRecord, ClassRecord, DictRecord, FieldsRecord, ItemsRecord
from autograd_magic.sandbox.record import CannotSave, LeftAlone, Name, Record
from autograd_magic.sandbox.streams import stream_records
from autograd_magic.sandbox.tensors import (
    GradientRecord,
    ScriptRecord,
    TensorRecord,
    ViewRecord,
    WriteCheck,
    is_trainable,
)
from autograd_magic.schema import NotRestored
from autograd_magic.torch_api import loaders, state

_STRAYS_SHARE = 0.1  # of the limit, for what only models that no variable leads to can reach

_FUNCTION_FIELDS = tuple(vars(types.FunctionType)[f] for f in ("__defaults__", "__kwdefaults__", "__dict__"))
_CELL_FIELDS = (vars(types.CellType)["cell_contents"],)

# Native objects that never change, but lead to others.
_WRAPPERS: tuple[type, ...] = (
    types.MethodType,
    types.MappingProxyType,
    type({}.keys()),
    type({}.values()),
    type({}.items()),
    staticmethod,
    classmethod,
    property,
    functools.partial,
)

Visit = Callable[["Recorder", Name, Any], None]


class Recorder:
    """Makes a record of each object that it is given, and of all that those lead to.

    It runs none of the user's code, and enters neither the `excluded` objects nor those of `opaque` types.
    Objects whose ids are in `shared` get no record that writes: it names the thread that works on each.
    With `frees_gradients`, those on a device that can be replaced by a copy are not held.
    """

    def __init__(
        self,
        own_modules: Collection[str],
        excluded: Iterable[object] = (),
        opaque: tuple[type, ...] = (),
        shared: Mapping[int, str] = types.MappingProxyType({}),
        frees_gradients: bool = False,
    ) -> None:
        self.records: list[Record] = []
        self.memory = Memory()
        self.streams: list[tuple[Name, Any]] = []
        self.channels: list[tuple[Name, object]] = []
        self.function_tables: list[dict[Any, Any]] = []
        self.skipped: list[NotRestored] = []
        self.unsaved: dict[int, tuple[object, CannotSave]] = {}  # with why a trial must not change it
        self._own_modules, self._opaque, self._shared = own_modules, opaque, shared
        self._agenda = Agenda()
        self.seen, self.add, self._add_all = self._agenda.seen, self._agenda.add, self._agenda.add_all
        self.seen.update((id(value), value) for value in excluded)
        self._plans: dict[int, list[Visit]] = {}
        self._frees_gradients, self._is_stray = frees_gradients, False

    def add_namespace(
        self, name: Name, namespace: dict[str, Any], hidden: Collection[str], shared: Mapping[str, str]
    ) -> None:
        """`shared` names, by variable, the thread that assigns to it."""
        self.records.append(record := objects.NamespaceRecord(name, namespace, shared))
        for key, thread in shared.items():
            self.records.append(
                LeftAlone(name.attribute(key), thread, functools.partial(record.differs, key))
            )
        for key, value in list(namespace.items()):
            if key not in hidden and key not in ("__builtins__", "__loader__", "__spec__"):
                self.add(name.attribute(key), value)

    def run(self) -> None:
        self._visit(self._agenda.all(self.records))
        reason = (
            f"changes inside it may remain: a dry run saves at most {agenda.MOST_RECORDS:,} pieces of state"
        )
        self.skipped += [NotRestored(variable, reason) for variable in self._agenda.unfinished]
        self._agenda.unfinished.clear()

    def add_strays(self, strays: Iterable[tuple[Name, Any]]) -> None:
        """Save whichever of these `run` has not, past any limit. Their data can wait for its first write."""
        self._is_stray = True
        for stray in strays:
            self.add(*stray)
        self._visit(self._agenda.queued())
        self._visit(self._agenda.all(self.records, _STRAYS_SHARE))

    def _visit(self, members: Iterator[tuple[Name, Any]]) -> None:
        records = self.records
        for name, value in members:
            plan = self._plans.get(id(type(value)))
            if plan is None:
                plan = self._plans[id(type(value))] = self._plan(type(value))
                self.add(Name.of(type.__getattribute__(type(value), "__name__")), type(value))
            first = len(records)
            try:
                for visit in plan:
                    visit(self, name, value)
            except Exception as error:
                refusal = CannotSave(f"The cell would change `{name}`, which could not be saved: {error}.")
                self.unsaved[id(value)] = value, refusal
                if not self._is_stray:
                    self.skipped.append(NotRestored(str(name), f"its state could not be saved: {error}"))
            if thread := self._shared.get(id(value)):
                records[first:] = [LeftAlone(name, thread, record.has_changed) for record in records[first:]]
                if issubclass(type(value), (*MODELS, torch.Tensor)):
                    self.unsaved[id(value)] = value, in_use(name, thread)

    def _plan(self, kind: type) -> list[Visit]:
        """What to do with each instance of a type."""
        if issubclass(kind, type):
            return [Recorder._class]
        if issubclass(kind, (types.ModuleType, *self._opaque)):
            return []
        if kind is types.FunctionType:
            return [Recorder._function]
        if kind is types.BuiltinMethodType:
            return [lambda self, name, method: self.add(name.attribute("__self__"), method.__self__)]
        if issubclass(kind, io.IOBase.__base__ or ()):
            return [Recorder._stream]
        if type(kind) is type and kind in iterators.REWINDABLE:
            return [_record(iterators.IndexRecord), Recorder._wrapper]
        if type(kind) is type and kind in iterators.STATELESS:
            return [Recorder._combinator]
        if iterators.is_native_iterator(kind) or loaders.is_iterator(kind):
            return [Recorder._iterator]
        plan = self._native_plan(kind)
        if is_channel(kind):
            plan.append(lambda self, name, channel: self.channels.append((name, channel)))
        if is_infrastructure(kind):
            return plan
        visits: list[tuple[type | tuple[type, ...], Visit]] = [
            (torch.Tensor, Recorder._tensor),
            (torch.nn.Module, Recorder._module),
            (torch.optim.Optimizer, Recorder._optimizer),
            (dict, Recorder._dict),
            (list, functools.partial(Recorder._items, base=list)),
            (deque, functools.partial(Recorder._items, base=deque)),
            (set, functools.partial(Recorder._items, base=set)),
            (tuple, functools.partial(Recorder._frozen, base=tuple)),
            (frozenset, functools.partial(Recorder._frozen, base=frozenset)),
            (bytearray, functools.partial(Recorder._buffer, base=bytearray)),
            (array.array, functools.partial(Recorder._buffer, base=array.array)),
            (types.CellType, Recorder._cell),
            (_WRAPPERS, Recorder._wrapper),
            (loaded("_csv", "Writer"), Recorder._wrapper),
            (CACHE_TYPE, Recorder._cache),
            (loaded("numpy", "ndarray"), Recorder._array),
        ]
        plan += [visit for base, visit in visits if issubclass(kind, base)]
        if state.is_script_object(kind):
            plan.append(Recorder._script)
        fields = objects.instance_fields(kind)
        if len(fields) > 1:
            is_foreign = objects.module_of(kind) not in self._own_modules and not plan
            visit = Recorder._foreign_instance if is_foreign else Recorder._instance
            plan.append(functools.partial(visit, fields=fields))
        if issubclass(kind, loaded("pandas.core.generic", "NDFrame")):
            plan.append(Recorder._frame)  # after its attributes, one of which it replaces
        return plan

    def _native_plan(self, kind: type) -> list[Visit]:
        return list(map(_record, native_records(kind)))

    def _foreign_instance(self, name: Name, value: object, fields: tuple[Any, ...]) -> None:
        if fields[1].__name__ != "__dict__" or not is_service(fields[1].__get__(value)):
            self._instance(name, value, fields)

    def _instance(self, name: Name, value: object, fields: tuple[Any, ...]) -> None:
        self.records.append(record := FieldsRecord(name, value, fields))
        for field, content in zip(fields, record.values, strict=True):
            if field.__name__ == "__dict__" and id(content) not in self.seen:
                self.seen[id(content)] = content
                self._dict(name, content, template=".{}")
            elif field.__name__ != "__class__":
                self.add(name.attribute(field.__name__), content)

    def _dict(self, name: Name, value: dict[Any, Any], template: str = "[{!r}]") -> None:
        if is_module_namespace(value):
            return
        self.records.append(record := DictRecord(name, value))
        if type(value) is dict and id(types.BuiltinFunctionType) in map(id, map(type, record.values)):
            self.function_tables.append(value)
        self._add_all(name, template, record.keys, record.values)
        self._add_all(name, ".keys()", itertools.repeat(None), record.keys)

    def _items(self, name: Name, value: object, base: Any) -> None:
        self.records.append(record := ItemsRecord(name, value, base))
        self._add_all(name, "[{!r}]", itertools.count(), record.items)

    def _frozen(self, name: Name, value: object, base: Any) -> None:
        self._add_all(name, "[{!r}]", itertools.count(), tuple(base.__iter__(value)))

    def _buffer(self, name: Name, value: object, base: Any) -> None:
        self.records.append(BufferRecord(name, value, base))

    def _wrapper(self, name: Name, value: object) -> None:
        for held in gc.get_referents(value):
            self.add(name, held)

    def _combinator(self, name: Name, iterator: object) -> None:
        for held in gc.get_referents(iterator):
            for source in held if type(held) is tuple else (held,):
                self.add(name, source)

    def _cell(self, name: Name, cell: types.CellType) -> None:
        self.records.append(record := FieldsRecord(name, cell, _CELL_FIELDS))
        self.add(name, record.values[0])

    def _class(self, name: Name, kind: type) -> None:
        if objects.module_of(kind) in self._own_modules:
            self.records.append(record := ClassRecord(name, kind))
            self._add_all(name, ".{}", record.attributes, list(record.attributes.values()))
        for base in objects.ancestors(kind):
            self.add(Name.of(type.__getattribute__(base, "__name__")), base)

    def _function(self, name: Name, function: types.FunctionType) -> None:
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        if function.__globals__.get("__name__", "__main__") in self._own_modules:
            self._instance(name, function, _FUNCTION_FIELDS)
            for variable, cell in cells:
                self.add(Name(name, ".<closure>.{}", variable), cell)
        else:
            # A library's function keeps its own state, but may wrap something of the user's.
            for held in gc.get_referents(*(cell for _, cell in cells)):
                if callable(held) or issubclass(type(held), torch.Tensor):
                    self.add(name, held)

    def _tensor(self, name: Name, tensor: torch.Tensor) -> None:
        may_free = self._frees_gradients and not self._is_stray and id(tensor) not in self._shared
        by_value = may_free and is_trainable(tensor) and gradients.is_worth_freeing(tensor)
        record = (TensorRecord if state.view_base(tensor) is None else ViewRecord)(name, tensor, not by_value)
        self.records.append(record)
        if by_value:
            self.memory.add_gradient(name.attribute("grad"), tensor)
        self.memory.add_tensor(name, tensor, will_change=record.is_trainable and not self._is_stray)
        if record.has_history:
            self.records.append(WriteCheck(record))
        if record.grad is not None:
            self.records.append(GradientRecord(name.attribute("grad"), tensor, record.grad))
            self.add(name.attribute("grad"), record.grad)
            self.memory.add_tensor(name.attribute("grad"), record.grad, will_change=not self._is_stray)
        for held in (record.base, *record.hooks):
            self.add(name, held)

    def _module(self, name: Name, module: object) -> None:
        self._agenda.fan_out = 1  # a deep model is no data set

    def _optimizer(self, name: Name, optimizer: object) -> None:
        for moments in object.__getattribute__(optimizer, "__dict__").get("state", {}).values():
            for moment in moments.values() if type(moments) is dict else ():
                if type(moment) is torch.Tensor:
                    self.memory.add_tensor(name.attribute("state"), moment, will_change=not self._is_stray)

    def _script(self, name: Name, module: object) -> None:
        name = name.parent or name  # the user sees these attributes on the Python wrapper
        self.records.append(record := ScriptRecord(name, module))
        self._add_all(name, ".{}", record.attributes, list(record.attributes.values()))

    def _array(self, name: Name, value: Any) -> None:
        self.records.append(ArrayRecord(name, value))
        self.memory.add_array(name, value)
        if value.dtype.kind == "O":
            template = "[{!r}]" if value.ndim == 1 else ".flat[{!r}]"
            self._add_all(name, template, itertools.count(), value.ravel().tolist())

    def _frame(self, name: Name, frame: object) -> None:
        self.records.append(record := FrameRecord(name, frame))
        for values in record.arrays:
            self.add(name, values)

    def _cache(self, name: Name, wrapper: Any) -> None:
        if vars(wrapper).get("__module__") in self._own_modules:
            self.records.append(record := CacheRecord(name, wrapper))
            self._add_all(name, "({!r})", record.keys, record.results)
            self._add_all(name, "(...)", itertools.repeat(None), record.keys)

    def _stream(self, name: Name, stream: Any) -> None:
        # The shell's and the user's own kinds of stream answer with code of their own.
        if objects.module_of(type(stream)) in ("_io", "gzip", "bz2", "lzma"):
            with contextlib.suppress(ValueError):  # it was detached from its buffer
                self.records += stream_records(name, stream)
                self.streams.append((name, stream))

    def _iterator(self, name: Name, iterator: object) -> None:
        """Watch it. Its own lists and iterators must stay in step with it, so they are left as they are."""
        self.records.append(watch := iterators.IteratorWatch(name, iterator))
        for source in watch.sources:
            if type(source) is list or type(source) is tuple:
                self._add_all(name, "[{!r}]", itertools.count(), source[:])
            elif not issubclass(type(source), (dict, set, deque)):
                self.add(name, source)


def _record(make: Callable[[Name, Any], Record]) -> Visit:
    return lambda recorder, name, value: recorder.records.append(make(name, value))

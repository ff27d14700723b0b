"""Save the state of a namespace, and write it back in place."""

from __future__ import annotations

import contextlib
import copy
import gc
import itertools
from collections.abc import Collection, Iterable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import torch

from autograd_magic.sandbox.heap_search import HeapSearch, unnamed
from autograd_magic.sandbox.interrupts import interrupts_deferred
from autograd_magic.sandbox.iterators import IteratorWatch, resumptions_noticed
from autograd_magic.sandbox.memory import Memory
from autograd_magic.sandbox.patching import Patch, Patcher
from autograd_magic.sandbox.process import process_records, switch_records
from autograd_magic.sandbox.reach import Reach
from autograd_magic.sandbox.record import CannotRestore, CannotSave, LeftAlone, Name, Record
from autograd_magic.sandbox.recorder import Recorder
from autograd_magic.sandbox.sharing import Shared, shared_with_threads
from autograd_magic.sandbox.threads import Applies, confined, everywhere
from autograd_magic.sandbox.unsaved import reducers_set_aside, steps_checked, uses_checked
from autograd_magic.schema import NotRestored
from autograd_magic.torch_api import state


class Snapshot:
    """Saves on entering, and restores on leaving and at each call of `restore`.

    `modules` are the user's own, whose globals count as state. Of the `hidden` names only the
    bindings are saved. Every model in the process is saved too, and nothing that another thread works on.
    What was not copied up front is safe only inside `guarded()`. Of the connections whose use leaves no
    trace, those that `code` can reach are named; without it, all are.
    """

    def __init__(
        self,
        namespace: dict[str, Any],
        modules: Iterable[ModuleType] = (),
        hidden: Collection[str] = (),
        code: CodeType | None = None,
    ) -> None:
        self._namespace, self._modules, self._hidden, self._code = namespace, list(modules), hidden, code
        self.own_modules = {namespace.get("__name__", "__main__"), *(m.__name__ for m in self._modules)}
        self.model_readers: list[str] = []  # older threads
        self.refusal: CannotSave | None = None  # the latest block's, which the cell may have swallowed
        self._applies: Applies | None = None
        self._skipped: list[NotRestored] = []
        self._failed: list[NotRestored] = []
        self._forget()

    def _forget(self) -> None:
        # For a file sandbox: file objects, and attributes that may be set to `open` or the like.
        self.streams: list[tuple[Name, Any]] = []
        self.shared_streams: list[Any] = []  # with an older thread
        self.function_tables: list[dict[Any, Any]] = []
        self.functions: list[FunctionType] = []  # that the user's code defined
        self._switches: list[Record] = []
        self._records: list[Record] = []
        self._watches: list[IteratorWatch] = []
        self._memory = Memory()
        self._unsaved: dict[int, tuple[object, CannotSave]] = {}
        self._shared = Shared()
        self._distributed: dict[int, object] = {}

    @property
    def not_restored(self) -> tuple[NotRestored, ...]:
        """What the latest restore could not put back, and what could not be saved."""
        return tuple({entry.name: entry for entry in (*self._skipped, *self._failed)}.values())

    def __enter__(self) -> Snapshot:
        switches = list(switch_records())
        with state.plain_torch(), _collector_paused():
            heap_search = HeapSearch([self._namespace, *map(vars, self._modules)])
            recorder, shared = self._record(heap_search)
            blocks = recorder.memory.save(shared.memory, heap_search.has_closed_mapping)
            records = [*recorder.records, *blocks, *process_records()]
        for name, stream in recorder.streams:
            if thread := shared.objects.get(id(stream)):
                self.shared_streams.append(stream)
                records.append(LeftAlone(name, thread))
            else:
                self.streams.append((name, stream))
        self._switches, self._records = switches, sorted(records, key=lambda record: record.phase)
        self._watches = [record for record in records if isinstance(record, IteratorWatch)]
        self._memory, self._skipped, self._unsaved = recorder.memory, recorder.skipped, recorder.unsaved
        self._shared, self.model_readers = shared, shared.readers
        self.function_tables, self.functions = recorder.function_tables, heap_search.functions
        self._distributed = {id(model): model for model in heap_search.distributed}
        return self

    def _record(self, heap_search: HeapSearch) -> tuple[Recorder, Shared]:
        namespaces = [self._namespace, *map(vars, self._modules)]
        shared = shared_with_threads(self.own_modules, namespaces, heap_search)
        recorder = Recorder(
            self.own_modules,
            namespaces,
            shared=shared.objects,
            frees_gradients=not heap_search.has_device_graph,
        )
        for title, namespace in zip(["", *(m.__name__ for m in self._modules)], namespaces, strict=True):
            hidden = () if title else self._hidden
            recorder.add_namespace(Name.of(title), namespace, hidden, shared.variables.get(id(namespace), {}))
        recorder.run()
        recorder.skipped += self._channels_in_reach(recorder.channels, namespaces)
        connections = [(unnamed(c), c) for c in heap_search.connections if id(c) not in shared.objects]
        recorder.add_strays(itertools.chain(heap_search.training_state(), connections))
        return recorder, shared

    def _channels_in_reach(
        self, channels: list[tuple[Name, object]], namespaces: list[dict[str, Any]]
    ) -> list[NotRestored]:
        if channels and self._code:
            reach = Reach(self.own_modules, namespaces)
            reach.read([(self._code, self._namespace)])
            found = dict(reach.found)
            channels = [(name, channel) for name, channel in channels if id(channel) in found]
        reason = "it leads outside this process, so anything that the cell wrote to it is real"
        return [NotRestored(str(name), reason) for name, _ in channels]

    def __exit__(self, *error: object) -> None:
        with interrupts_deferred():
            try:
                self.restore()
            finally:
                self._forget()

    @contextlib.contextmanager
    def guarded(self, applies: Applies = everywhere) -> Iterator[None]:
        """Copy data before it is written, and raise `CannotSave` before anything changes that has no copy.

        Also notices generators that leave no trace of a step.
        """
        self.refusal, self._applies = None, applies
        with contextlib.ExitStack() as stack:
            stack.callback(setattr, self, "_applies", None)
            if self._unsaved:
                stack.enter_context(uses_checked([v for v, _ in self._unsaved.values()], self._before_use))
            if self._unsaved or not self._memory.is_all_saved:
                stack.enter_context(steps_checked(self._before_change))
            if not self._memory.is_all_saved:
                stack.enter_context(state.WriteWatcher(self._before_change))
                to_numpy = confined([Patch("torch", "Tensor.numpy", self._memory.to_numpy)], applies)
                stack.enter_context(Patcher(to_numpy).applied())
                stack.enter_context(self._memory.arrays_locked())
            if self._distributed:
                stack.enter_context(reducers_set_aside(self._distributed, applies))
            stack.enter_context(resumptions_noticed(self._watches))
            yield

    def guarding_this_thread(self) -> contextlib.AbstractContextManager[None]:
        """For a thread that is started inside `guarded()`: torch's modes are not inherited."""
        if self._memory.is_all_saved:
            return contextlib.nullcontext()
        return state.WriteWatcher(self._before_change).on_this_thread()

    def _before_use(self, value: object) -> None:
        if id(value) in self._unsaved and self._applies and self._applies():
            self._refuse(self._unsaved[id(value)][1])

    def _before_change(self, value: Any) -> None:
        self._before_use(value)
        if issubclass(type(value), torch.Tensor) and self._applies and self._applies():
            try:
                self._memory.before_write(value)
            except CannotSave as error:
                self._refuse(error)

    def _refuse(self, error: CannotSave) -> None:
        self.refusal = copy.copy(error)  # without a traceback, which would hold the trial's tensors
        raise copy.copy(error) from None

    def unlock(self, error: BaseException) -> bool:
        """See `DryRun.unlock`."""
        return self._memory.unlock(error)

    def restore(self) -> None:
        """Neither an object that fails nor an interrupt keeps the others from being restored."""
        self._failed = []
        with interrupts_deferred():
            exits = self._restore(self._switches)
            with state.plain_torch():
                exits += self._restore(self._records)
        if exits:
            raise exits[0]

    def _restore(self, records: list[Record]) -> list[BaseException]:
        exits = []
        for record in records:
            try:
                record.restore()
            except CannotRestore as error:
                self._failed.append(NotRestored(str(record.name), str(error)))
            except BaseException as error:
                self._failed.append(NotRestored(str(record.name), f"restoring it failed: {error!r}"))
                if not isinstance(error, Exception):
                    exits.append(error)
        return exits


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """Recording makes many objects and no garbage. Collecting would only slow it, and run finalizers."""
    was_enabled = gc.isenabled()
    try:
        gc.disable()
        yield
    finally:
        if was_enabled:
            gc.enable()

"""The private and version-dependent torch calls that saving and restoring state needs.

Tensors are read through the base class's own descriptors, so that no subclass's code runs.
"""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes, _pop_mode, _push_mode

_C: Any = torch._C
TensorBase: Any = _C.TensorBase

HOOK_FIELDS = ("_backward_hooks", "_post_accumulate_grad_hooks")
_GLANCE = operator.attrgetter("_version", "dtype", "device", "requires_grad", "is_leaf", *HOOK_FIELDS)

# `torch.compile` adds globals with these prefixes, and its cached code needs them from then on.
COMPILER_GLOBALS = ("__compiled_fn", "__resume_at", "__import_", "__builtins_dict_", "___unnamed_scope")

# Native code that opens a path by itself: module, attribute, the path's position and keyword, access.
NATIVE_FILE_CALLS = (
    ("torch._C", "PyTorchFileWriter.__init__", 1, "", "write"),
    ("torch._C", "PyTorchFileReader.__init__", 1, "", "read"),
    ("torch._C", "ScriptModule.save", 1, "filename", "write"),
    ("torch._C", "ScriptModule._save_for_mobile", 1, "filename", "write"),
    ("torch._C", "ScriptFunction.save", 1, "filename", "write"),
    ("torch._C._autograd", "_ProfilerResult.save", 1, "", "write"),
    ("torch.jit._serialization", "load", 0, "f", "read"),
    ("torch.storage", "UntypedStorage.from_file", 0, "filename", "by sharing"),
    ("torch", "from_file", 0, "filename", "by sharing"),
)

_SPARSE_PARTS = {
    torch.sparse_coo: ("_indices", "_values"),
    torch.sparse_csr: ("crow_indices", "col_indices", "values"),
    torch.sparse_bsr: ("crow_indices", "col_indices", "values"),
    torch.sparse_csc: ("ccol_indices", "row_indices", "values"),
    torch.sparse_bsc: ("ccol_indices", "row_indices", "values"),
}


@contextlib.contextmanager
def plain_torch() -> Iterator[None]:
    """Switch off whatever could observe or alter a torch call: subclasses, modes and grad mode."""
    with _C.DisableTorchFunction(), _disable_current_modes(), torch.inference_mode(False), torch.no_grad():
        yield


def field(tensor: torch.Tensor, name: str) -> Any:
    return getattr(TensorBase, name).__get__(tensor)


def set_field(tensor: torch.Tensor, name: str, value: object) -> None:
    getattr(TensorBase, name).__set__(tensor, value)


def version(tensor: torch.Tensor) -> int | None:
    """Its count of writes; None for an inference tensor, which keeps none."""
    return None if TensorBase.is_inference(tensor) else int(field(tensor, "_version"))


def glance(tensor: torch.Tensor) -> tuple[object, ...] | None:
    """Most of what can change about an ordinary tensor, in one call. None for any other tensor.

    A view with a history is not ordinary: it must be looked at for torch to renew that history.
    """
    if type(tensor) is not torch.Tensor and type(tensor) is not torch.nn.Parameter:
        return None
    if tensor.layout is not torch.strided or tensor.is_nested or tensor.is_quantized or tensor.is_meta:
        return None
    if tensor.is_inference() or tensor.retains_grad or (tensor.requires_grad and tensor._is_view()):
        return None
    return tuple(_GLANCE(tensor))


def set_version(tensor: torch.Tensor, value: int) -> None:
    _C._autograd._unsafe_set_version_counter((tensor,), (value,))


def view_base(tensor: torch.Tensor) -> torch.Tensor | None:
    base: torch.Tensor | None = field(tensor, "_base")
    return base


def wraps_other_tensors(tensor: torch.Tensor) -> bool:
    """Is its data in its attributes, as with `DTensor` and jagged tensors?"""
    return bool(field(tensor, "_python_dispatch"))


def dense_parts(tensor: torch.Tensor) -> list[torch.Tensor]:
    """The strided tensors in which a plain tensor's data is held."""
    layout = field(tensor, "layout")
    if layout is torch.strided:
        return [tensor]
    return [getattr(field(tensor, "data"), part)() for part in _SPARSE_PARTS.get(layout, ())]


def has_known_layout(tensor: torch.Tensor) -> bool:
    return field(tensor, "layout") in (torch.strided, *_SPARSE_PARTS)


def alias(tensor: torch.Tensor) -> torch.Tensor:
    """A plain tensor on the same memory, whose shape stays as it is whatever happens to this one."""
    data: torch.Tensor = field(tensor, "data")
    if not _is_compressed(data):
        return data
    rows, columns, values = (part.data for part in dense_parts(data))
    return torch.sparse_compressed_tensor(
        rows, columns, values, data.shape, layout=data.layout, device=data.device, check_invariants=False
    )


def point_at(tensor: torch.Tensor, alias: torch.Tensor) -> None:
    set_field(tensor, "data", alias)
    if _is_compressed(alias):  # for these, setting `data` leaves the indices and values
        TensorBase.copy_(TensorBase.resize_as_sparse_(tensor, alias), alias)


def _is_compressed(tensor: torch.Tensor) -> bool:
    return tensor.layout in _SPARSE_PARTS and not tensor.is_sparse


def storages(tensor: torch.Tensor) -> list[torch.UntypedStorage]:
    """The storages that writing to a tensor can reach."""
    with _C.DisableTorchFunction():
        if wraps_other_tensors(tensor):
            inner = [value for value in vars(tensor).values() if isinstance(value, torch.Tensor)]
            return [storage for part in inner for storage in storages(part)]
        return [TensorBase.untyped_storage(part) for part in dense_parts(tensor)]


def storage_id(storage: torch.UntypedStorage) -> int:
    return int(storage._cdata)


def use_counts(tensor: torch.Tensor, storage: torch.UntypedStorage) -> tuple[int, int]:
    """How many references native code holds to each."""
    return TensorBase._use_count(tensor), _C._storage_Use_Count(storage._cdata)


def anchor(tensor: torch.Tensor) -> torch.Tensor:
    """A tensor one node downstream, from which `relink` can recover this one's history."""
    with torch.enable_grad():
        aliasable = field(tensor, "layout") is torch.strided and not field(tensor, "is_nested")
        made: torch.Tensor = TensorBase.view_as(tensor, tensor) if aliasable else TensorBase.clone(tensor)
    return made


def is_linked(tensor: torch.Tensor, anchor: torch.Tensor) -> bool:
    """Is the tensor's node the one it had when anchored? Its version must be as it was then."""
    return field(tensor, "grad_fn") is field(anchor, "grad_fn").next_functions[0][0]


def relink(tensor: torch.Tensor, anchor: torch.Tensor) -> None:
    """Replace the tensor's history by two pass-through nodes that lead to the anchored one."""
    bridge = field(anchor, "grad_fn")
    TensorBase.detach_(tensor)
    # Torch links a tensor that retains its gradient, and then fails to find the hook that did so.
    expected = (RuntimeError,) if field(tensor, "retains_grad") else ()
    with torch.enable_grad(), contextlib.suppress(*expected):
        TensorBase.copy_(tensor, anchor)  # moves no data, as both are the same memory
    # The new nodes stand for the old one, so they take its place in time.
    for node in (bridge, field(tensor, "grad_fn")):
        node._set_sequence_nr(bridge.next_functions[0][0]._sequence_nr())


def swap_contents(tensor: torch.Tensor, other: torch.Tensor) -> bool:
    """Make `tensor` become `other`, history and all. Not possible while native code refers to it."""
    if TensorBase._use_count(tensor) > 1:
        return False
    _C._swap_tensor_impl(tensor, other)
    return True


def is_script_object(kind: type) -> bool:
    return issubclass(kind, _C.ScriptModule)


def script_attributes(module: Any) -> dict[str, Any]:
    """What a compiled module keeps on the native side: parameters, buffers and plain attributes."""
    state = _C._jit_debug_module_iterators(module)["named_attributes"]
    return {name: value for name, value in state if not isinstance(value, _C.ScriptModule)}


class WriteWatcher(TorchDispatchMode):
    """Calls `before_write` with each tensor that an operator is about to write to."""

    supports_higher_order_operators = True

    def __init__(self, before_write: Callable[[torch.Tensor], None]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._before_write = before_write
        self._written: dict[int, tuple[tuple[int, str], ...]] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # the guard would import the compiler, and costs more than the handler

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # or the compiler would give up on the user's functions, and remember that

    @contextlib.contextmanager
    def on_this_thread(self) -> Iterator[None]:
        """Watch this thread alone. `with` also sets flags of the process, which threads would mix up."""
        _push_mode(self)
        try:
            yield
        finally:
            _pop_mode()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        written = self._written.get(id(func))
        if written is None:
            written = self._written[id(func)] = _written_arguments(func)
        for position, name in written:
            value = args[position] if position < len(args) else kwargs.get(name)
            for tensor in value if isinstance(value, (list, tuple)) else (value,):
                if isinstance(tensor, torch.Tensor):
                    self._before_write(tensor)
        return func(*args, **kwargs)


def _written_arguments(op: Any) -> tuple[tuple[int, str], ...]:
    arguments = op._schema.arguments if hasattr(op, "_schema") else ()
    return tuple(
        (position, argument.name)
        for position, argument in enumerate(arguments)
        # Batch norm updates its statistics without declaring it.
        if (argument.alias_info and argument.alias_info.is_write) or argument.name.startswith("running_")
    )

"""Autograd's nodes, clock and engine, as far as they are private."""

from __future__ import annotations

import contextlib
import enum
import functools
import operator
import re
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

Node = Any  # a `grad_fn`; torch's own `Node` is an abstract stand-in without the private parts
Edges = tuple[tuple[Node, int], ...]

AccumulateGrad: type = torch._C._functions.AccumulateGrad  # type: ignore[attr-defined]
clock: Callable[[], int] = torch.autograd._get_sequence_nr  # type: ignore[attr-defined]
# The clock's reading when a node was made. Meaningless for `AccumulateGrad`.
birth: Callable[[Node], int] = operator.methodcaller("_sequence_nr")

MODULE_CALL = torch.nn.Module._call_impl.__code__

EDGES_KEY = "autograd_magic.edges"
SECOND_BACKWARD = "Trying to backward through the graph a second time"
_MODIFIED = "has been modified by an inplace operation"
_VIEW_MODIFIED = re.compile(r"is a view and .{0,60}modified inplace|A view was created .*modified inplace")


class GraphError(enum.Enum):
    """The errors that torch raises about a graph that can no longer be used."""

    SECOND_BACKWARD = enum.auto()
    MODIFIED = enum.auto()
    VIEW_MODIFIED = enum.auto()


def graph_error(error: BaseException) -> GraphError | None:
    if not isinstance(error, RuntimeError):
        return None
    text = str(error)
    if SECOND_BACKWARD in text:
        return GraphError.SECOND_BACKWARD
    if _MODIFIED in text:
        return GraphError.MODIFIED
    return GraphError.VIEW_MODIFIED if _VIEW_MODIFIED.search(text) else None


def writes_to_view(error: BaseException) -> bool:
    """Did a view error strike at the write itself, and not at a later read of the view?"""
    return "is being modified" in str(error)


def edges(node: Node) -> Edges:
    """`node.next_functions`, read so that the graph can still be freed.

    Freeing a chain of nodes that have Python wrappers recurses, and overflows the C stack at
    some 40,000. When each node also holds its edges in a Python container, CPython's own
    deferral of nested deallocation bounds that depth.
    """
    metadata = node.metadata
    found: Edges | None = metadata.get(EDGES_KEY)
    if found is None:
        found = metadata[EDGES_KEY] = node.next_functions
    return found


def node_of(end: Any) -> Node | None:
    """The node at a tensor or `GradientEdge`."""
    if not isinstance(end, torch.Tensor):
        return end.node
    if end.grad_fn is not None or not end.requires_grad:
        return end.grad_fn
    return torch.autograd.graph.get_gradient_edge(end).node


@dataclass(frozen=True)
class Saved:
    """The state of what a node saved for backward."""

    intact: bool = False  # it saved something, and still has it
    freed: bool = False
    hidden: bool = False  # it needs something that cannot be inspected
    modified: torch.Tensor | None = None
    expected_version: int = 0


@functools.lru_cache(maxsize=1024)
def _saved_fields(node_type: type) -> tuple[str, ...]:
    return tuple(name for name in dir(node_type) if name.startswith("_raw_saved_"))


def saved(node: Node, *, check_versions: bool = True) -> Saved:
    """The state of what a node saved. Runs no unpack hook, which could recompute a checkpoint."""
    if type(node).__name__ == "CopySlices":
        return Saved(hidden=True)
    intact = False
    for name in _saved_fields(type(node)):  # type: ignore[arg-type]
        own: list[torch.Tensor] = []
        try:
            raw = getattr(node, name)
            values = [value for value in (raw if isinstance(raw, tuple) else (raw,)) if value is not None]
            intact = intact or any(value.data is not None for value in values)
            if all(value.unpack_hook is None for value in values):
                own = [value.data for value in values if value.data is not None]
                if check_versions or len(own) < len(values):
                    getattr(
                        node, "saved_tensors" if name == "_raw_saved_tensors" else name.removeprefix("_raw")
                    )
        except RuntimeError as error:
            if graph_error(error) is GraphError.SECOND_BACKWARD:
                return Saved(freed=True)
            if own and (versions := re.search(r"at version (\d+); expected version (\d+)", str(error))):
                modified = next((tensor for tensor in own if version(tensor) == int(versions[1])), own[0])
                return Saved(intact=True, modified=modified, expected_version=int(versions[2]))
    return Saved(intact=intact)


def version(tensor: torch.Tensor) -> int:
    return 0 if tensor.is_inference() else int(tensor._version)


def storage_id(tensor: torch.Tensor) -> int:
    """A number for its memory, equal for a tensor and its views."""
    try:
        return int(tensor.untyped_storage()._cdata)
    except (RuntimeError, NotImplementedError):
        return id(tensor)


@contextlib.contextmanager
def unobserved() -> Iterator[None]:
    """Keep what we do to tensors from subclasses and modes."""
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        yield


@dataclass
class EngineCall:
    """One call of `backward` or `grad`, as the engine receives it."""

    roots: Sequence[Any]
    retain_graph: bool
    create_graph: bool
    inputs: Sequence[Any]
    accumulates: bool  # `backward`, not `grad`
    run: Callable[[bool], Any]  # takes the `retain_graph` to use


def _is_transformed(roots: Sequence[Any]) -> bool:
    for root in roots:
        if isinstance(root, torch.Tensor) and torch._C._functorch.is_functorch_wrapped_tensor(root):
            return True
    return torch.compiler.is_compiling()


@contextlib.contextmanager
def intercept_engine(
    handler: Callable[[EngineCall], Any], on_transformed: Callable[[], None] = lambda: None
) -> Iterator[None]:
    """Route each backward pass through `handler`. One inside a `torch.func` transform is only announced."""
    autograd: Any = torch.autograd
    engine = autograd._engine_run_backward

    def intercepted(
        roots: Any, gradients: Any, retain: bool, create: bool, inputs: Any, *a: Any, **k: Any
    ) -> Any:
        def run(retain_graph: bool) -> Any:
            return engine(roots, gradients, retain_graph, create, inputs, *a, **k)

        if _is_transformed(roots):
            on_transformed()
            return run(retain)
        accumulates = k.get("accumulate_grad", True)
        return handler(EngineCall(roots, retain, create, inputs or (), accumulates, run))

    autograd._engine_run_backward = intercepted
    try:
        yield
    finally:
        autograd._engine_run_backward = engine


def inside_backward() -> bool:
    return torch._C._current_graph_task_id() != -1


def inside_transform() -> bool:
    return torch._C._functorch.peek_interpreter_stack() is not None


class WriteObserver(TorchDispatchMode):
    """Reports each tensor that an operation is about to write in place. Slows torch severalfold."""

    def __init__(self, on_write: Callable[[torch.Tensor], None]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._on_write = on_write

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func._schema.is_mutable:
            for position, argument in enumerate(func._schema.arguments):
                if argument.alias_info is not None and argument.alias_info.is_write:
                    value = args[position] if position < len(args) else kwargs.get(argument.name)
                    for tensor in value if isinstance(value, (list, tuple)) else (value,):
                        if isinstance(tensor, torch.Tensor):
                            self._on_write(tensor)
        return func(*args, **kwargs)


@contextlib.contextmanager
def eager() -> Iterator[None]:
    """Run `torch.compile`d code as written, and backward passes where they are called.

    So no probe reaches the compiler or its caches, and every node is numbered by one clock.
    """
    with torch.compiler.set_stance("force_eager"), backward_on_this_thread():
        yield


def backward_on_this_thread() -> contextlib.AbstractContextManager[Any]:
    """Run passes here, and not on an accelerator's thread, whose clock would number their nodes."""
    return torch.autograd.set_multithreading_enabled(False)


_MODULE_REGISTRIES = ("_parameters", "_buffers", "_modules")


def module_members(module: torch.nn.Module) -> list[tuple[str, Any]]:
    """Parameters, buffers, submodules and plain attributes, without going through properties."""
    attributes = vars(module)
    members = [item for name in _MODULE_REGISTRIES if name in attributes for item in attributes[name].items()]
    for name, value in attributes.items():
        is_empty_registry = type(value) in (OrderedDict, set) and not value
        if not is_empty_registry and name not in _MODULE_REGISTRIES:
            members.append((name, value))
    return members


def saved_tensors(node: Node) -> Iterator[torch.Tensor]:
    """The tensors that the node still holds. Far cheaper than `saved`, as it provokes no error."""
    for name in _saved_fields(type(node)):  # type: ignore[arg-type]
        try:
            raw = getattr(node, name)
        except RuntimeError:
            return
        for value in raw if isinstance(raw, tuple) else (raw,):
            if value is not None and isinstance(data := value.data, torch.Tensor):
                yield data


def gradient_storages(tensors: Iterable[torch.Tensor]) -> set[int]:
    """The memory of the `.grad` of those that are leaves, which a pass adds to in place."""
    return {storage_id(own.grad) for own in tensors if own.is_leaf and own.grad is not None}


def has_saved(node: Node, storage: int) -> bool:
    return storage in map(storage_id, saved_tensors(node))


def is_view(tensor: torch.Tensor) -> bool:
    return tensor._base is not None


def base_of(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if tensor._base is None else tensor._base


def is_parameter_or_its_view(tensor: torch.Tensor) -> bool:
    base = base_of(tensor)
    return base.requires_grad and base.is_leaf

"""A `DataLoader`'s iterators and workers, as far as they are private."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterator
from typing import Any

from torch.utils.data import dataloader
from torch.utils.data._utils import worker


def is_iterator(kind: type) -> bool:
    return issubclass(kind, dataloader._BaseDataLoaderIter)


def position(iterator: Any) -> int:
    return int(vars(iterator).get("_num_yielded", 0))


def dataset(iterator: Any) -> object:
    return vars(iterator).get("_dataset")


def end_workers(iterator: Any) -> None:
    if isinstance(iterator, dataloader._MultiProcessingDataLoaderIter):
        iterator._shutdown_workers()


@contextlib.contextmanager
def persistent_workers_set_aside(loader: Any) -> Iterator[None]:
    """Inside it the loader starts new workers, so the old ones' random state stays as it is."""
    kept, loader._iterator = loader._iterator, None
    try:
        yield
    finally:
        loader._iterator = kept


def iterate_in_process(loader: Any) -> Iterator[Any]:
    """The batches of a loader with workers, with this process acting as the only one."""
    alone = copy.copy(loader)
    vars(alone).update(num_workers=0, timeout=0)
    return _OwnWorker(alone)


class _OwnWorker(dataloader._SingleProcessDataLoaderIter):
    """A data set may count on `worker_init_fn` and `get_worker_info`."""

    def __init__(self, loader: Any) -> None:
        self._info = worker.WorkerInfo(id=0, num_workers=1, seed=0, dataset=loader.dataset)
        with self._as_worker():
            if loader.worker_init_fn:
                loader.worker_init_fn(0)
            super().__init__(loader)

    def _next_data(self) -> Any:
        with self._as_worker():
            return super()._next_data()  # type: ignore[no-untyped-call]

    @contextlib.contextmanager
    def _as_worker(self) -> Iterator[None]:
        outer, worker._worker_info = worker._worker_info, self._info
        try:
            yield
        finally:
            worker._worker_info = outer

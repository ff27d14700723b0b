"""The native half of a `DistributedDataParallel`, which counts iterations and cannot be saved."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def reducer_set_aside(model: Any) -> Iterator[None]:
    """Inside it the model has a new reducer. The old one ignores passes for which it was not prepared."""
    attributes = dict(vars(model))
    try:
        model.__setstate__(attributes)  # as after unpickling
        model._static_graph_delay_allreduce_enqueued = model._has_rebuilt_buckets = False
        yield
    finally:
        if model.reducer is not attributes["reducer"]:
            model.reducer._remove_autograd_hooks()
        vars(model).update(attributes)

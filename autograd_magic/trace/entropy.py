"""Give generators that ask the system for a seed the same one in each trial, so that trials repeat."""

from __future__ import annotations

import contextlib
import random
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch


@contextlib.contextmanager
def repeatable(seed: int) -> Iterator[None]:
    """Draw those seeds from `seed`. Only on this thread, and never for `os.urandom` or `secrets`."""
    thread, source = threading.get_ident(), random.Random(seed)

    def seeded(original: Callable[..., Any], instead: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            return (instead if threading.get_ident() == thread else original)(*args, **kwargs)

        return call

    seed_python = random.Random.seed

    def seed_any(generator: random.Random, a: Any = None, version: int = 2) -> None:
        seed_python(generator, source.getrandbits(64) if a is None else a, version)

    def seed_torch() -> int:
        return int(torch.manual_seed(source.getrandbits(63)).initial_seed())

    shared = random.seed.__self__  # type: ignore[attr-defined]
    stand_ins: list[tuple[Any, str, Callable[..., Any]]] = [
        (random.Random, "seed", seed_any),
        (random, "seed", lambda *args, **kwargs: seed_any(shared, *args, **kwargs)),
        (torch, "seed", seed_torch),
    ]
    if "numpy" in sys.modules:
        from numpy.random import bit_generator

        stand_ins.append((bit_generator, "randbits", source.getrandbits))
    with contextlib.ExitStack() as stack:
        for owner, name, instead in stand_ins:
            if original := vars(owner).get(name):
                stack.callback(setattr, owner, name, original)
                setattr(owner, name, seeded(original, instead))
        yield

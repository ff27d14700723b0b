"""Set-up that a library allows once in a process. After a trial it must work again, and for real."""

from __future__ import annotations

import multiprocessing
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch.distributed

from autograd_magic.sandbox.patching import Function, Patch
from autograd_magic.sandbox.record import CannotRestore, Name, Record, Setting


def once_only_records() -> Iterator[Record]:
    """For the set-up that can be taken back."""
    yield Setting(
        Name.of("multiprocessing's start method"),
        partial(multiprocessing.get_start_method, allow_none=True),
        partial(multiprocessing.set_start_method, force=True),
    )
    if torch.distributed.is_available():
        yield Setting(Name.of("the default process group"), torch.distributed.is_initialized, _put_group_back)


def once_only_patches() -> list[Patch]:
    """For the set-up that cannot."""
    return [
        Patch("torch", "set_num_interop_threads", lambda original, *args: None),
        Patch("absl.flags._flagvalues", "FlagValues.__setitem__", _define_flag),
    ]


def _put_group_back(existed: bool) -> None:
    if existed:
        raise CannotRestore("the dry run destroyed it")
    torch.distributed.destroy_process_group()


def _define_flag(original: Function, flags: Any, name: str, flag: Any, /) -> Any:
    flag.allow_override = True
    return original(flags, name, flag)

"""State that belongs to no variable: random generators, torch's switches, the environment, figures."""

from __future__ import annotations

import contextlib
import os
import random
import sys
from collections.abc import Iterator
from functools import partial

import torch

from autograd_magic.sandbox.libraries import figure_watch, task_watches
from autograd_magic.sandbox.objects import DictRecord, ItemsRecord
from autograd_magic.sandbox.once_only import once_only_records
from autograd_magic.sandbox.record import Name, RandomState, Record, Setting
from autograd_magic.torch_api import settings


def switch_records() -> Iterator[Record]:
    """Settings to read and write as the user's code sees them, with nothing switched off."""
    for name, (get, put) in settings.switches().items():
        yield Setting(Name.of(name), get, put)


def process_records() -> Iterator[Record]:
    yield RandomState(Name.of("torch.default_generator"), torch.get_rng_state, torch.set_rng_state)
    for name, (get, put) in settings.accelerator_generators().items():
        yield RandomState(Name.of(name), get, put)
    yield RandomState(Name.of("random"), random.getstate, random.setstate)
    if numpy := sys.modules.get("numpy"):
        legacy = numpy.random
        yield RandomState(Name.of("numpy.random"), partial(legacy.get_state, legacy=False), legacy.set_state)
        yield Setting(Name.of("numpy.seterr"), numpy.geterr, lambda saved: numpy.seterr(**saved))
    for table in settings.global_hook_tables():
        yield DictRecord(Name.of("torch's global hooks"), table)
    with contextlib.suppress(FileNotFoundError):
        yield Setting(Name.of("os.getcwd()"), os.getcwd, os.chdir)
    yield Setting(Name.of("os.environ"), os.environ.copy, _set_environment)
    for key in ("path", "argv"):
        yield Setting(Name.of(f"sys.{key}"), partial(getattr, sys, key), partial(setattr, sys, key))
        yield ItemsRecord(Name.of(f"sys.{key}"), getattr(sys, key), list)
    yield from once_only_records()
    yield Setting(Name.of("matplotlib's figures"), _figures, _close_other_figures)
    for number, figure in _figures().items():
        yield figure_watch(Name.of(f"plt.figure({number})"), figure)
    yield from task_watches()


def _set_environment(saved: dict[str, str]) -> None:
    for name in os.environ.keys() - saved.keys():
        del os.environ[name]
    os.environ.update(saved)


def _figures() -> dict[int, object]:
    """Those that pyplot holds open. Asking `plt.figure` for them would change the current one."""
    helpers = sys.modules.get("matplotlib._pylab_helpers")
    managers = helpers.Gcf.get_all_fig_managers() if helpers else ()
    return {manager.num: manager.canvas.figure for manager in managers}


def _close_other_figures(saved: dict[int, object]) -> None:
    for number, figure in _figures().items():
        if saved.get(number) is not figure:
            sys.modules["matplotlib._pylab_helpers"].Gcf.destroy(number)

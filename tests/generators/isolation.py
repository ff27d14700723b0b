"""Warm interpreters that fork for each run, so that a run pays for no import and a crash costs one run."""

import collections
import contextlib
import gc
import importlib
import multiprocessing
import os
import pickle
import pkgutil
import signal
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch

import autograd_magic
from tests.notebooks import Notebook

LATE_IMPORTS = ("torch._dynamo", "torch.profiler", "libcst.native")  # else imported on first use
MOST_WAITING = 10  # times its CPU limit: the end for a job that is stuck without using any
_never_closed = contextlib.ExitStack()


class Crash(Exception):
    """The job raised or died."""


class OutOfTime(Crash):
    """The job used up its CPU time. Unlike time on the clock, that is the same on a busy machine."""


def isolated(job, *arguments, cpu_seconds):
    """Run the job in a silent fork of this process, and return its result."""
    with tempfile.TemporaryDirectory() as scratch:
        answer = Path(scratch, "answer")
        fork = multiprocessing.get_context("fork")
        process = fork.Process(target=_work, args=(answer, job, arguments, cpu_seconds))
        process.start()
        try:
            process.join(MOST_WAITING * cpu_seconds)
        finally:
            process.kill()
            process.join()
        if process.exitcode == -signal.SIGPROF:
            raise OutOfTime(f"no answer in {cpu_seconds} s of CPU time")
        if process.exitcode or not answer.exists():
            raise Crash(f"the process ended with status {process.exitcode}")
        result = pickle.loads(answer.read_bytes())
    if isinstance(result, Crash):
        raise result
    return result


def left_open(notebook):
    """A session for an isolated job, whose process ends without closing it."""
    return _never_closed.enter_context(notebook.opened())


def _work(answer, job, arguments, cpu_seconds):
    signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
    tempfile.tempdir = str(answer.parent)  # so that what a killed job leaves is removed too
    gc.freeze()  # a collection would copy every page that the fork shares
    warnings.simplefilter("ignore")
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    try:
        result = job(*arguments)
    except Exception as error:
        result = Crash(f"{type(error).__name__}: {error}")
    answer.write_bytes(pickle.dumps(result))
    os._exit(0)  # without waiting for threads that the program left


def _warm_up():
    """No training: with a GPU present, torch refuses backward in a fork of a process that has run it."""
    torch.set_num_threads(1)
    ours = [module.name for module in pkgutil.walk_packages(autograd_magic.__path__, "autograd_magic.")]
    for name in (*LATE_IMPORTS, *ours):
        importlib.import_module(name)
    with Notebook([], {}).opened() as session:
        session.run("pass")


@contextlib.contextmanager
def workers(count):
    """A lazy, ordered `map` over this many new interpreters. What it runs may call `isolated`."""

    def ordered_map(function, items):
        running = collections.deque()
        for item in items:
            running.append(pool.submit(function, item))
            # A queue keeps the others busy while one is slow.
            if len(running) > 8 * (count - 1):
                yield running.popleft().result()
        while running:
            yield running.popleft().result()

    pool = ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), _warm_up)
    try:
        yield ordered_map
    finally:
        pool.shutdown(cancel_futures=True)

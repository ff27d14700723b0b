"""What plain PyTorch makes of a program, measured in a process of its own and kept on disk."""

import functools
import gc
import hashlib
import inspect
import itertools
import os
import pickle
import sys
from pathlib import Path

import pytest
import torch

from tests import notebooks, shells
from tests.generators.isolation import Crash, OutOfTime, isolated, left_open
from tests.notebooks import Outcome, outcome_in

CACHE = Path(__file__).parent / ".cache"
CPU_SECONDS = 15  # a removed guard can make a loop endless
MESSAGES = {
    "second-backward": "backward through the graph a second time",
    "inplace": "has been modified by an inplace operation",
}
RISING_PASSES = 4
MOST_PASSES = 40


def symptom_of(outcome):
    """One of the two graph errors, "other" for any other error, or None."""
    if outcome.error is None:
        return None
    return next((symptom for symptom, message in MESSAGES.items() if message in outcome.error), "other")


def plain_outcome(notebook, labels):
    expressions = {key: labels[key] for key in ("observe", "holds") if key in labels}
    try:
        return cached(_train, notebook, expressions)
    except Crash as crash:
        return Outcome(f"Crash: {crash}")


def _train(notebook, labels):
    return outcome_in(left_open(notebook), notebook, labels)


def piles_up(notebook):
    """Whether live graph nodes grow in number with each of three runs, or of four backward passes."""
    try:
        after_runs, before_passes = cached(_count_nodes, notebook)
    except OutOfTime:
        return False
    starts = range(len(before_passes) - RISING_PASSES + 1)
    series = [before_passes[start : start + RISING_PASSES] for start in starts]
    series += [after_runs] if len(after_runs) == 3 else []
    return any(all(a < b for a, b in itertools.pairwise(counts)) for counts in series)


def _count_nodes(notebook):
    """Live graph nodes after each run of the last cell, and before each backward pass of the third.

    By the third run, a bounded history has had time to fill.
    """
    after_runs, before_passes = [], []

    def counting(backward):
        def counted(*arguments, **options):
            if len(after_runs) == 2 and len(before_passes) < MOST_PASSES:
                before_passes.append(_live_nodes())
            return backward(*arguments, **options)

        return counted

    session = left_open(notebook)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.autograd, "backward", counting(torch.autograd.backward))
        session.shell.ast_node_interactivity = "none"  # `Out` would keep a graph from each run
        session.run(*notebook.cells[:-1])
        while len(after_runs) < 3 and not session.error_of(notebook.cells[-1]):
            after_runs.append(_live_nodes())
    return after_runs, before_passes


def _live_nodes():
    gc.collect()  # quick, since `isolated` has frozen the libraries' objects
    pending = [item.grad_fn for item in gc.get_objects() if issubclass(type(item), torch.Tensor)]
    seen = set()
    while pending:
        if (node := pending.pop()) is not None and node not in seen:
            seen.add(node)
            pending += [earlier for earlier, _ in node.next_functions]
    return len(seen)


@functools.cache
def _method(job):
    """What a result depends on besides the program."""
    files = (__file__, inspect.getfile(job), notebooks.__file__, shells.__file__)
    return (
        sys.version,
        torch.__version__,
        [hashlib.sha256(Path(file).read_bytes()).hexdigest() for file in files],
    )


def cached(job, *arguments):
    """The result of an isolated job, from disk if it has been run before."""
    path = CACHE / hashlib.sha256(repr((_method(job), job.__name__, arguments)).encode()).hexdigest()
    if not path.exists():
        try:
            result = isolated(job, *arguments, cpu_seconds=CPU_SECONDS)
        except OutOfTime as error:
            result = error
        CACHE.mkdir(exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}")  # another worker must not read half a file
        draft.write_bytes(pickle.dumps(result))
        draft.replace(path)
    if isinstance(result := pickle.loads(path.read_bytes()), OutOfTime):
        raise result
    return result

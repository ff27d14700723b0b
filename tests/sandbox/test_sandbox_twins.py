"""Generated notebooks: after a dry run each variable equals its twin's, or is named.

Models and files are never excused, and an older thread's work is never lost.
"""

import contextlib
import os
import random
import re
import signal
import sys
import warnings
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch

from autograd_magic import check
from autograd_magic.sandbox import DryRun, agenda, memory

SEEDS = int(os.environ.get("TWIN_SEEDS", 40))
PRELUDE = """
import collections, functools, io, itertools, logging, queue, random, sqlite3, threading, types
import numpy as np, torch
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from torch import nn
class Box: pass
class Slots: __slots__ = ("x",)
def given(keeper, x):
    keeper.x = x
    return keeper
def chain(x):
    for _ in range(700): x = [x]
    return x
def last(x):
    for _ in range(700): x = x[0]
    return x
def trainer():
    model = nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3))
    return model, torch.optim.Adam(model.parameters())
def train(model, opt):
    opt.zero_grad(); model(torch.randn(4, 2)).square().sum().backward(); opt.step(); model.eval()
def on_thread(work):
    thread = threading.Thread(target=work); thread.start(); thread.join()
"""


@dataclass(frozen=True)
class Kind:
    make: str
    change: str  # each an expression, of the thing `{}`
    read: str
    is_model: bool = False
    is_shareable: bool = False


KINDS = [
    Kind("trainer()", "train(*{})", "[part.state_dict() for part in {}]", is_model=True),
    Kind("nn.Linear(2, 2)", "nn.init.zeros_({}.double().weight)", "{}.state_dict()", is_model=True),
    Kind(
        "torch.ones(2, requires_grad=True)", "{0}.sum().backward() or {0}.data.mul_(2)", "{0}, {0}.grad", True
    ),
    Kind("[1]", "{}.append(2)", "{}", is_shareable=True),
    Kind("dict(a=1)", "{}.update(a=2, b=3)", "{}", is_shareable=True),
    Kind("np.zeros(2**17)", "{}.fill(1)", "{}.sum()", is_shareable=True),
    Kind("torch.zeros(2**18)", "{}.add_(1)", "{}.sum()", is_shareable=True),
    Kind("torch.from_numpy(np.zeros(3))", "{}.data.add_(1)", "{}"),
    Kind("collections.deque([1], 2)", "{}.extend([2, 3])", "{}"),
    Kind("random.Random(1)", "{}.random()", "{}.random()"),
    Kind("io.StringIO()", "{}.write('x')", "{}.getvalue()"),
    Kind("iter(range(999))", "next({})", "next({})"),
    Kind("(n for n in range(999))", "next({})", "next({})"),
    Kind("queue.Queue()", "{}.put(1)", "{}.qsize()"),
]
# How to wrap a thing, and how to get it back.
KEEPERS = [
    ("{}", "{}"),
    ("[0, {}]", "{}[1]"),
    ("dict(k=({},))", "{}['k'][0]"),
    ("given(Box(), {})", "{}.x"),
    ("given(Slots(), {})", "{}.x"),
    ("given(nn.Module(), [{}])", "{}.x[0]"),
    ("(lambda x: lambda: x)({})", "{}()"),
    ("functools.partial(lambda x: x, {})", "{}()"),
    ("[*([n] for n in range(1200)), {}]", "{}[-1]"),
    ("[[[n] for n in range(40)] + [x] for x in [0] * 40 + [{}]]", "{}[-1][-1]"),
    ("chain({})", "last({})"),
]
# No search enters these, so only a model is safe in them.
HIDING_PLACES = [
    ("given(logging.Logger('l'), {})", "{}.x"),
    ("given(types.ModuleType('library'), {})", "{}.x"),
    ("given(types.SimpleNamespace(t=threading.Thread()), {})", "{}.x"),
]
RUNNERS = ["{}", "{}", "{}", "on_thread(lambda: {})", "pool.submit(lambda: {}).result()"]
EXTRAS = ["Path('kept').write_text('lost')", "torch.save(1, 'new')", "torch.set_printoptions(precision=1)"]
ENDINGS = ["pass", "1 / 0", "raise KeyboardInterrupt", "raise SystemExit"]


@dataclass(frozen=True)
class Variable:
    name: str
    kind: Kind
    make: str
    access: str
    is_shared: bool  # an older thread changes it, and the cell does not


def generate(rng):
    variables = []
    for number in range(rng.randint(3, 7)):
        kind, name = rng.choice(KINDS + KINDS[:3]), f"v{number}"
        is_shared = kind.is_shareable and rng.random() < 0.4
        choices = KEEPERS[:5] if is_shared else KEEPERS + HIDING_PLACES * 2 * kind.is_model
        keepers = rng.choices(choices, k=rng.randint(1, 2))
        make, access = kind.make, name
        for (wrap, _), (_, unwrap) in zip(keepers, reversed(keepers), strict=True):
            make, access = wrap.format(make), unwrap.format(access)
        variables.append(Variable(name, kind, make, access, is_shared))
    lines = [rng.choice(RUNNERS).format(v.kind.change.format(v.access)) for v in variables if not v.is_shared]
    lines += [*EXTRAS, "go.set(); worker.join()", rng.choice(ENDINGS)]
    rng.shuffle(lines)
    return variables, "\n".join(lines)


@contextlib.contextmanager
def built(variables):
    """The older thread works when the cell says so, or else once the block is over."""
    torch.manual_seed(0)
    namespace = {"__name__": "__main__"}
    work = ", ".join(v.kind.change.format(v.access) for v in variables if v.is_shared)
    setup = [
        PRELUDE,
        *(f"{v.name} = {v.make}" for v in variables),
        "pool = ThreadPoolExecutor(1); pool.submit(int).result(); go = threading.Event()",
        f"worker = threading.Thread(target=lambda: (go.wait(), {work})); worker.start()",
    ]
    exec("\n".join(setup), namespace)
    try:
        yield namespace
    finally:
        exec("go.set(); worker.join(); pool.shutdown()", namespace)


def observed(variables, namespace):
    found = {v.name: repr(eval(v.kind.read.format(v.access), namespace)) for v in variables}
    return found | {"torch": repr(torch.rand(2)), "files": {p.name: p.read_text() for p in Path().iterdir()}}


@contextlib.contextmanager
def interrupted_at(call):
    """Ctrl-C arrives as that call begins, be it the cell's or the sandbox's own."""
    calls, tracer = iter(range(call)), sys.gettrace()

    def count(frame, event, argument):
        if next(calls, None) is None:
            sys.settrace(None)
            signal.raise_signal(signal.SIGINT)

    sys.settrace(count)
    try:
        yield
    finally:
        sys.settrace(tracer)


def rehearse(cell, namespace, interrupt):
    dry = DryRun(namespace)
    with contextlib.suppress(KeyboardInterrupt, SystemExit, ZeroDivisionError), dry, interrupt:
        for _ in range(2):
            try:
                with dry.trial():
                    exec(cell, namespace)
            except ValueError as error:
                assert dry.unlock(error)
    return [entry.name for entry in dry.not_restored]


def check_in_full(cell, namespace):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", RuntimeWarning)
        with contextlib.suppress(KeyboardInterrupt, SystemExit, ZeroDivisionError):
            return [entry.name for entry in check(cell, namespace, diagnose_only=True).not_restored]
    return [name for warning in caught for name in re.findall("put back `(.*?)`", str(warning.message))]


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("seed", range(SEEDS))
def test_state_equals_a_twins_or_is_named(seed, tmp_path, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(agenda, "MOST_RECORDS", rng.choice([300, 2000, 200_000]))
    monkeypatch.setattr(memory, "EAGER_BYTES", rng.choice([0, 2**20, 2**27]))
    Path("kept").write_text("kept")
    variables, cell = generate(rng)
    with built(variables) as twin:
        pass
    expected = observed(variables, twin)

    with built(variables) as namespace:
        if seed % 4 == 0:
            named = check_in_full(cell, namespace)
        else:
            interrupt = interrupted_at(int(2 ** rng.uniform(8, 16))) if seed % 2 else contextlib.nullcontext()
            named = rehearse(cell, namespace, interrupt)
    actual = observed(variables, namespace)

    excusable = {v.name for v in variables if not (v.kind.is_model or v.is_shared)}
    excused = excusable & {re.split(r"\W", name)[0] for name in named}
    assert [name for name in expected if actual[name] != expected[name] and name not in excused] == [], cell

import logging
import os
import signal
import sys
import threading
import types

import pytest

from autograd_magic.sandbox import DryRun, Snapshot, agenda

# What exists, what a cell does to it, and an expression whose value must not change.
CHANGES = {
    "names": ("a, b = 1, 2", "a = 5; del b; c = 3", "a, b, 'c' in globals()"),
    "list": ("a = [1, [2]]; b = a[1]", "a[1].append(3); a.reverse(); a.pop()", "a, a[1] is b"),
    "dict order": ("a = dict(x=1, y=2)", "a['x'] = a.pop('x'); a['z'] = 1", "a"),
    "equal but not the same": ("a = [1]", "a[0] = 1.0", "a"),
    "set": ("a = {1, 2}", "a.add(3); a.remove(1)", "sorted(a)"),
    "deque": ("a = collections.deque([1, 2], 2)", "a.append(3)", "a"),
    "ordered": ("a = collections.OrderedDict(x=1, y=2)", "a.move_to_end('x')", "a"),
    "counter": ("a = collections.Counter('aab')", "a.update('bc'); del a['a']", "a"),
    "bytes": ("a = bytearray(b'ab'), array.array('i', [1])", "a[0].extend(b'c'); a[1][0] = 7", "a"),
    "namespace": ("a = types.SimpleNamespace(x=1)", "a.x = a.y = 2", "a"),
    "whole __dict__": ("class A: pass\na = A(); a.x = 1", "a.__dict__ = {}", "vars(a)"),
    "slots": (
        "class A: __slots__ = 'x', 'y', '__z'\na = A(); a.x = [1]; a._A__z = 1",
        "a.x.append(2); del a.x; a.y = a._A__z = 2",
        "a.x, hasattr(a, 'y'), a._A__z",
    ),
    "frozen": (
        "@dataclasses.dataclass(frozen=True)\nclass A: x: int\na = A(1)",
        "object.__setattr__(a, 'x', 2)",
        "a",
    ),
    "class": ("class A: n = 0; seen = []", "A.n += 1; A.seen.append(1); A.f = len", "dict(vars(A))"),
    "unnamed class": ("class A: n = 0\na = A(); del A", "type(a).n += 1", "a.n"),
    "closure": (
        "def make(n):\n def f():\n  nonlocal n; n += 1; return n\n return f\nf = make(0)",
        "assert f() == 1",
        "f.__closure__[0].cell_contents",
    ),
    "defaults": (
        "def f(a=[], *, b={}): a.append(1); b[1] = 1",
        "f(); f.calls = 1; f.__defaults__ = (2,)",
        "f.__defaults__, f.__kwdefaults__, vars(f)",
    ),
    "decorated": (
        "@torch.no_grad()\ndef f(a=[]): a.append(1)",
        "f()",
        "f.__wrapped__.__defaults__",
    ),
    "bound": ("add = [].append; p = functools.partial(list.append, [])", "add(1); p(1)", "add.__self__, p"),
    "string buffer": ("a = io.StringIO(); a.write('x')", "a.write('y'); a.close()", "a.getvalue(), a.tell()"),
    "array": ("a = np.arange(6.0); b = a[::2]", "b += 1; a.flags.writeable = False", "a, a.flags.writeable"),
    "object array": ("a = np.array([[1], None], object)", "a[0].append(2); a[1] = 3", "a"),
    "masked array": ("a = np.ma.array([1, 2], mask=[0, 1])", "a[1] = 5; a[0] = np.ma.masked", "a"),
    "frame": (
        "import pandas as pd; a = pd.DataFrame(dict(x=[1.0, 2], y=['p', 'q'])); s = pd.Series([1, 2])",
        "a.loc[0, 'x'] = 9; a['z'] = 1; a.loc[5] = a.loc[0]; del a['y']; s += 1",
        "a, s",
    ),
    "frame labels": (
        "import pandas as pd; a = pd.DataFrame(dict(x=[1.0, 2]))",
        "a.index.name = 'i'; a.attrs['k'] = 1",
        "a, a.attrs",
    ),
    "generators": (
        "g = torch.Generator(), random.Random(1), np.random.default_rng(1), np.random.RandomState(1)",
        "torch.rand(2, generator=g[0]); g[1].gauss(0, 1); g[2].random(); g[3].randn()",
        "g[0].get_state().tolist(), g[1].getstate(), g[2].bit_generator.state, g[3].get_state()",
    ),
    "global random state": (
        "",
        "torch.manual_seed(7); torch.rand(2); random.random(); np.random.randn()",
        "torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()",
    ),
    "seeding put off for CUDA": ("", "torch.manual_seed(7)", "torch.cuda._lazy_seed_tracker.get_calls()"),
    "switches": (
        "",
        "torch.set_grad_enabled(False); torch.autograd.set_detect_anomaly(True)\n"
        "torch.set_default_dtype(torch.double); torch.use_deterministic_algorithms(True)\n"
        "torch.set_float32_matmul_precision('medium'); torch.backends.cudnn.benchmark = True\n"
        "torch.set_printoptions(precision=1); torch.set_default_device('meta')",
        "torch.is_grad_enabled(), torch.is_anomaly_enabled(), torch.ones(1) / 3, torch.ones(1).dtype, "
        "torch.are_deterministic_algorithms_enabled(), torch.get_float32_matmul_precision(), "
        "torch.backends.cudnn.benchmark",
    ),
    "precision": (
        "b = torch.backends",
        "b.fp32_precision = 'tf32'; b.cudnn.conv.fp32_precision = 'ieee'\n"
        "b.mkldnn.matmul.fp32_precision = 'bf16'",
        "[x.fp32_precision for x in (b, b.cuda.matmul, b.cudnn.conv, b.mkldnn.matmul)], b.cudnn.allow_tf32",
    ),
    "precision, the older way": (
        "b = torch.backends",
        "b.cuda.matmul.allow_tf32 = True; b.cudnn.allow_tf32 = False",
        "[x.fp32_precision for x in (b.cuda.matmul, b.cudnn.rnn)], b.cuda.matmul.allow_tf32",
    ),
    "attention kernels": (
        "c = torch.backends.cuda",
        "c.enable_flash_sdp(False); c.enable_math_sdp(False); c.enable_cudnn_sdp(False)",
        "c.flash_sdp_enabled(), c.math_sdp_enabled(), c.cudnn_sdp_enabled()",
    ),
    "global hooks": (
        "from torch.optim.optimizer import register_optimizer_step_pre_hook as on_step",
        "nn.modules.module.register_module_forward_hook(lambda *a: 0); on_step(lambda *a: 1 / 0)",
        "nn.Identity()(1), torch.optim.SGD([torch.ones(1)]).step()",
    ),
    "process": (
        "os.mkdir('sub')",
        "os.chdir('sub'); os.environ['DRY'] = '1'; os.environ.pop('PATH'); sys.path.insert(0, 'x')",
        "os.getcwd(), sorted(os.environ.items()), sys.path",
    ),
    "figures": (
        "import matplotlib; matplotlib.use('agg'); import matplotlib.pyplot as plt",
        "plt.figure(); plt.plot([1])",
        "plt.get_fignums()",
    ),
}


@pytest.mark.parametrize(("setup", "cell", "observed"), CHANGES.values(), ids=CHANGES)
def test_state_is_put_back(notebook, setup, cell, observed):
    notebook.run("import array, collections, dataclasses, functools, io, random, types\n" + setup)
    before = repr(notebook.value(observed))
    with DryRun(notebook) as dry:
        for _ in range(2):
            with dry.trial():
                notebook.run(cell)
            assert repr(notebook.value(observed)) == before
    assert dry.not_restored == ()


@pytest.mark.parametrize("options", ["None", "3", "3, typed=True"])
def test_caches_keep_their_entries_and_gain_none(notebook, options):
    notebook.run(f"""
        import functools
        def make(calls):
            @functools.lru_cache({options})
            def f(a, b=0, *, c=0):
                calls.append(a)
                return {{a: b}}
            return f
        calls = []
        f = make(calls)
        kept = f(1), f(2, 3), f("x", c=2)
    """)
    assert notebook.lost_by("f(1)[5] = 5; [f(n) for n in range(10, 15)]", trials=2) == []
    notebook.run("assert all(a is b for a, b in zip(kept, (f(1), f(2, 3), f('x', c=2))))")
    assert notebook.value("f(1), f(14), calls") == ({1: 0}, {14: 0}, [1, 2, "x", 14])


def test_globals_of_the_users_modules_are_put_back(notebook):
    module = notebook["mine"] = types.ModuleType("mine")
    exec("steps, log = 0, []\nclass A: n = 0", vars(module))
    notebook.dry_run("mine.steps += 1; mine.log.append(1); mine.A.n = mine.new = 1", modules=[module])
    assert (module.steps, module.log, module.A.n, hasattr(module, "new")) == (0, [], 0, False)


def test_hidden_names_are_rebound_but_not_entered(notebook):
    out = notebook["Out"] = {}
    notebook.dry_run("Out[1] = 1; Out = None", hidden={"Out"})
    assert notebook["Out"] is out
    assert out == {1: 1}


def test_none_of_the_users_code_runs(notebook):
    calls = []
    notebook["note"] = lambda name: calls.append(name)
    notebook.run("""
        class Meta(type):
            def __eq__(cls, other): note("metaclass ==")
            def __getattr__(cls, name): note(name); raise AttributeError(name)
            __hash__ = type.__hash__
        class Touchy(dict, metaclass=Meta):
            def __getattribute__(self, name): note(name); return super().__getattribute__(name)
            def __eq__(self, other): note("==")
            def __iter__(self): note("iter")
            def __len__(self): note("len")
            weight = property(lambda self: note("property"))
        class Loud(torch.Tensor):
            @classmethod
            def __torch_function__(cls, func, types, args=(), kwargs=None):
                note(func)
                return super().__torch_function__(func, types, args, kwargs)
        things = [Touchy(a=1), (torch.ones(2, requires_grad=True) * 2).as_subclass(Loud)]
    """)
    calls.clear()
    with DryRun(notebook, hidden={"note"}) as dry, dry.trial():
        notebook.run("things[0]['b'] = 2; things[1].add_(1)")
        calls[:] = [call for call in calls if getattr(call, "__name__", "") != "add_"]
    assert (calls, dry.not_restored) == ([], ())


def test_shared_machinery_is_not_rolled_back(notebook):
    logger = notebook["logger"] = logging.getLogger("dry-run-test")
    event = notebook["event"] = threading.Event()
    notebook.run("from sys import modules")
    notebook.dry_run("logger.setLevel(7); event.set(); modules['dry_run_test'] = os")
    assert (logger.level, event.is_set(), sys.modules.pop("dry_run_test")) == (7, True, os)


def test_deep_cyclic_and_huge_containers(notebook):
    notebook.run("""
        deep = inner = []
        for _ in range(20_000):
            inner.append(inner := [])
        del inner
        ring = {}; ring["self"] = ring
        numbers = list(range(1_000_000))
    """)
    cell = "x = deep\nwhile x: x = x[0]\nx.append(1); ring.clear(); numbers[-1] = 0"
    assert notebook.lost_by(cell) == []
    notebook.run("x = deep\nwhile x: x = x[0]\nassert x == [] and ring['self'] is ring and numbers[-1]")


def test_the_limit_is_reported_and_spares_small_things(notebook, monkeypatch):
    monkeypatch.setattr(agenda, "MOST_RECORDS", 500)
    notebook.run("rows = [[n] for n in range(2000)]; far = [[[[[0]]]]]")
    assert notebook.lost_by("far[0][0][0][0][0] = 1") == ["rows"]
    assert notebook["far"] == [[[[[0]]]]]


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt, SystemExit, MemoryError])
def test_any_exception_leaves_all_restored(notebook, disk, error):
    notebook.update(log=[], error=error)
    with DryRun(notebook) as dry:
        with pytest.raises(error), dry.trial():
            notebook.run("log.append(1); open('new', 'w').close(); raise error")
        assert (notebook["log"], disk()) == ([], {})


def test_an_interrupt_while_restoring_waits(notebook):
    notebook["signal"] = signal
    notebook.run("""
        class Bomb:
            def __del__(self): signal.raise_signal(signal.SIGINT)
        first, last = [], torch.zeros(1)
    """)
    handler = signal.getsignal(signal.SIGINT)
    with DryRun(notebook) as dry:
        with pytest.raises(KeyboardInterrupt), dry.trial():
            notebook.run("first.append(Bomb()); last += 1")
        assert notebook.value("first, last.item()") == ([], 0)
    assert signal.getsignal(signal.SIGINT) is handler


def test_one_failure_does_not_stop_the_rest(notebook):
    notebook.run("a = {'stuck': bytearray(2)}; b = [[0]]")
    views = []
    with DryRun(notebook) as dry, dry.trial():
        notebook.run("a['stuck'].append(1); b[0][0] = 1")
        views.append(memoryview(notebook["a"]["stuck"]))
    assert [entry.name for entry in dry.not_restored] == ["a['stuck']"]
    assert notebook["b"] == [[0]]


def test_snapshots_nest(notebook):
    notebook["log"] = log = []
    with Snapshot(notebook):
        log.append(1)
        with Snapshot(notebook):
            log.append(2)
        assert log == [1]
    assert log == []

import gc
import mmap
import weakref

import pytest
import torch
from torch.utils._python_dispatch import _get_current_dispatch_mode

from autograd_magic.sandbox import DryRun, SnapshotTooLarge, memory


@pytest.fixture
def all_is_large(monkeypatch):
    monkeypatch.setattr(memory, "EAGER_BYTES", 0)


def resident_megabytes():
    return pytest.importorskip("psutil").Process().memory_info().rss / 1e6


@pytest.mark.parametrize(
    "data",
    ["torch.empty(2**23, 64)", "np.zeros((2**23, 64), 'f')", "torch.from_numpy(np.zeros((2**23, 64), 'f'))"],
)
def test_two_gigabytes_that_are_only_read_are_not_copied(notebook, data):
    notebook.run(f"X = {data}; model = nn.Linear(64, 1)")
    before = resident_megabytes()
    with DryRun(notebook) as dry, dry.trial():
        notebook.run("model(torch.tensor(X[:8].tolist())).sum().backward()")
        assert resident_megabytes() - before < 200
    assert dry.not_restored == ()


def test_operators_are_watched_only_while_something_is_uncopied(notebook, monkeypatch):
    notebook.run("X = torch.ones(2**22)")
    with DryRun(notebook) as dry, dry.trial():
        assert _get_current_dispatch_mode() is None
    monkeypatch.setattr(memory, "EAGER_BYTES", 2**23)
    with DryRun(notebook) as dry:
        with dry.trial():
            assert _get_current_dispatch_mode() is not None
            notebook.run("X += 1")
        with dry.trial():
            assert _get_current_dispatch_mode() is None


@pytest.mark.parametrize("setup", ["X = torch.ones(4)", "a = np.ones(4, 'f'); X = torch.from_numpy(a)"])
@pytest.mark.parametrize(
    "cell",
    [
        "X /= 255",
        "X.data[1:].zero_()",
        "torch.add(X, 1, out=X)",
        "torch._foreach_mul_([X], 2)",
        "with torch.inference_mode(): X[0] = 3",
        "nn.functional.batch_norm(torch.randn(3, 4), X, torch.ones(4), training=True)",
        "w = torch.ones(1, requires_grad=True); w.register_hook(lambda g: X.zero_()[:1]); w.sum().backward()",
    ],
)
def test_large_data_is_copied_before_its_first_write(notebook, all_is_large, setup, cell):
    notebook.run(setup)
    assert notebook.lost_by(cell + "\nassert X.sum() != 4", trials=2) == []
    assert notebook["X"].tolist() == [1] * 4


@pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")
def test_a_large_array_written_through_a_new_tensor_is_copied(notebook, all_is_large):
    notebook.run("a = np.ones(4)")
    assert notebook.lost_by("torch.from_numpy(a[2:]).zero_()") == []
    assert notebook["a"].tolist() == [1] * 4


@pytest.mark.parametrize(
    ("setup", "cell"),
    [
        ("X = np.ones(4)", "X /= 255"),
        ("X = np.ones(4); part = X[1:]", "part[0] = 0"),
        ("X = np.ones(4)", "np.random.shuffle(X); X[0] = 0"),
        ("X = torch.ones(4)", "X.numpy()[0] = 0"),
        ("X = torch.ones(4)", "np.asarray(X)[0] = 0"),
    ],
)
def test_a_write_from_numpy_is_trapped_and_works_once_unlocked(notebook, all_is_large, setup, cell):
    notebook.run(setup)
    with DryRun(notebook) as dry:
        with pytest.raises(ValueError, match="read-only") as caught, dry.trial():
            notebook.run(cell)
        assert not dry.unlock(ValueError("something else"))
        assert dry.unlock(caught.value)
        with dry.trial():
            notebook.run(cell + "\nassert X.sum() != 4")
        assert not dry.unlock(caught.value)
    assert (notebook["X"].tolist(), dry.not_restored) == ([1] * 4, ())
    notebook.run(cell)


def test_only_the_array_that_was_written_is_unlocked(notebook, all_is_large):
    notebook.run("X, other = np.ones(4), np.ones(4)")
    with DryRun(notebook) as dry:
        with pytest.raises(ValueError, match="read-only") as caught, dry.trial():
            notebook.run("X += 1")
        dry.unlock(caught.value)
        with dry.trial():
            assert notebook.value("X.flags.writeable, other.flags.writeable") == (True, False)
    assert notebook["other"].flags.writeable


def test_an_array_that_could_not_be_unlocked_is_copied_instead(notebook, all_is_large):
    notebook.run("a = torch.ones(4).numpy()")
    assert notebook.lost_by("a += 1") == []
    assert notebook["a"].tolist() == [1] * 4


@pytest.mark.parametrize("write", [lambda X: X[1].zero_(), lambda X: X.data.zero_()])
def test_a_write_that_no_guard_saw_is_named(notebook, all_is_large, write):
    notebook.run("X = torch.ones(2**19)")
    with DryRun(notebook) as dry, dry.trial(), torch._C._DisableTorchDispatch():  # as native code does
        write(notebook["X"])
    assert [entry.name for entry in dry.not_restored] == ["X"]


def test_watching_for_writes_does_not_spoil_a_compiled_function(notebook, all_is_large):
    notebook.run("X = torch.ones(4); f = torch.compile(lambda x: x * 2, backend='eager', fullgraph=True)")
    assert notebook.lost_by("f(X)") == []
    assert notebook.value("f(X).tolist()") == [2] * 4


def test_a_snapshot_that_would_not_fit_is_refused(notebook, monkeypatch):
    monkeypatch.setattr(memory, "free_memory", lambda: 10**6)
    notebook.run("model = nn.Linear(1000, 1000)")
    with pytest.raises(SnapshotTooLarge, match=r"`model\.weight`.*smaller"), DryRun(notebook):
        pytest.fail("it was entered")


def test_a_write_that_could_not_be_undone_does_not_happen(notebook, all_is_large, monkeypatch):
    monkeypatch.setattr(memory, "free_memory", lambda: 10**6)
    notebook.run("X = torch.ones(10**6)")
    with pytest.raises(SnapshotTooLarge, match="`X`"):
        notebook.dry_run("X /= 255")
    assert notebook["X"].min() == 1


def test_free_memory_is_known():
    assert memory.free_memory() > 0


def test_a_finished_dry_run_keeps_nothing_alive(notebook):
    notebook.run("X = torch.ones(3, requires_grad=True) * 2")
    tensor = weakref.ref(notebook["X"])
    gc.disable()
    try:
        dry = notebook.dry_run("X += 1")
        del notebook["X"]
        assert tensor() is None
    finally:
        gc.enable()
    assert dry.not_restored == ()


def test_fifty_dry_runs_do_not_grow_memory(notebook):
    notebook.run("model = nn.Linear(1000, 1000); h = model.bias * 2")
    cell = "model(torch.ones(1000)).sum().backward(); h += 1; open('log', 'w').close()"

    def after(runs):
        for _ in range(runs):
            notebook.dry_run(cell, trials=1)
        gc.collect()
        return resident_megabytes(), len(gc.get_objects())

    (megabytes, objects), (later_megabytes, later_objects) = after(3), after(50)
    assert later_megabytes - megabytes < 40
    assert later_objects - objects < 2 * 50 + 20  # two nodes link `h` to its old graph again after each run
    assert torch.equal(notebook["h"], notebook["model"].bias * 2)


STALE = {
    "shrunk file": "torch.save(torch.ones(10**5), 'f'); old = torch.load('f', mmap=True); torch.save(1, 'f')",
    "shrunk file, array": "old = np.memmap('f', 'f4', 'w+', shape=10**5); os.truncate('f', 4)",
    "closed map": "old = np.memmap('f', 'f4', 'w+', shape=10**6); part = old[9:]; old._mmap.close()",
    "tensor on a closed map": "m = np.memmap('f', 'f4', 'w+', shape=10**5); old = torch.from_numpy(m)\n"
    "m._mmap.close(); del m",
    "closed shared memory": "from multiprocessing.shared_memory import SharedMemory\n"
    "m = SharedMemory(create=True, size=10**6); a = np.ndarray(10**5, buffer=m.buf)\n"
    "old = torch.frombuffer(m.buf, dtype=torch.uint8); m.close(); m.unlink()",
}


@pytest.mark.parametrize("eager_bytes", [0, memory.EAGER_BYTES])
@pytest.mark.parametrize("leftover", STALE.values(), ids=STALE)
def test_a_stale_memory_map_is_not_read(notebook, monkeypatch, leftover, eager_bytes):
    monkeypatch.setattr(memory, "EAGER_BYTES", eager_bytes)
    try:
        notebook.run(f"X = torch.from_numpy(np.ones(3))\n{leftover}")
        lost = notebook.lost_by("X += 1")
        values = notebook["X"].tolist()
    finally:
        notebook.clear()  # a failure must not print them
    assert (lost, values) == ([], [1, 1, 1])


def test_an_address_that_has_a_new_owner_is_not_written(notebook):
    notebook.run(
        "import mmap; m = mmap.mmap(-1, 2**20); old = torch.frombuffer(m, dtype=torch.uint8); m.close()"
    )
    with mmap.mmap(-1, 2**20) as newer:  # which the system places where the old one was
        with DryRun(notebook) as dry, dry.trial():
            torch.frombuffer(newer, dtype=torch.uint8).fill_(7)
        notebook.clear()
        assert newer[0] == 7


def test_a_map_that_the_cell_closes_is_named(notebook):
    notebook.run("data = np.memmap('f', 'f4', 'w+', shape=10**5)")
    lost = notebook.lost_by("data._mmap.close()")
    notebook.clear()
    assert lost == ["data"]

"""Pools, loaders and processes work inside a dry run, and none of them outlives it."""

import multiprocessing
import os

import pytest

from autograd_magic import check
from autograd_magic.sandbox import DryRun

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*(fork|worker)"),
    pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork"),
]

SETUP = """
import multiprocessing.pool, time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
fork, spawn = multiprocessing.get_context("fork"), multiprocessing.get_context("spawn")
def save(pool, path):
    list(pool.map(os.mkdir, [path])); assert os.path.isdir(path)
def close(pool):
    pool.shutdown() if hasattr(pool, "shutdown") else (pool.close(), pool.join())
"""
POOLS = [
    "ThreadPoolExecutor(1)",
    "ProcessPoolExecutor(1, fork)",
    "multiprocessing.pool.ThreadPool(1)",
    "fork.Pool(1)",
]


@pytest.fixture
def notebook(notebook):
    notebook.run(SETUP)
    return notebook


@pytest.mark.parametrize("was_used", [False, True])
@pytest.mark.parametrize("pool", POOLS)
def test_an_older_pool_works_for_the_trial_and_then_for_real(notebook, disk, pool, was_used):
    notebook.run(f"pool = {pool}" + "; list(pool.map(abs, [1]))" * was_used)
    try:
        assert notebook.lost_by("save(pool, 'dry'); close(pool)", trials=2) == []
        notebook.run("save(pool, 'real')")
    finally:
        notebook.run("close(pool)")
    assert list(disk()) == ["real"]


@pytest.mark.parametrize("pool", [*POOLS, "ProcessPoolExecutor(2, spawn)", "spawn.Pool(2)"])
def test_a_pool_that_the_cell_makes_ends_with_the_trial(notebook, disk, pool):
    older = multiprocessing.active_children()
    assert notebook.lost_by(f"pool = {pool}; save(pool, 'dry')") == []
    assert (disk(), multiprocessing.active_children()) == ({}, older)


def test_a_process_that_trains_shared_weights_is_ended_before_they_are_put_back(notebook):
    notebook.run("w = torch.zeros(1).share_memory_()\ndef train():\n while True: w.add_(1)")
    with DryRun(notebook) as dry, dry.trial():
        notebook.run("process = fork.Process(target=train); process.start()\nwhile not w: time.sleep(0.001)")
        process = notebook["process"]
    assert (process.is_alive(), notebook["w"].item()) == (False, 0)


@pytest.mark.parametrize(
    ("channel", "use"),
    [
        ("fork.Queue()", "channel.put(1)"),
        ("fork.Value('i', 0)", "channel.value += 1"),
        ("type('Connection', (), dict(commit=int, rollback=int))()", "channel.commit()"),
    ],
)
def test_a_way_out_of_the_process_is_named_if_the_cell_can_reach_it(notebook, channel, use):
    notebook.run(f"channel = {channel}\ndef send(): {use}")
    assert check("x = 1", notebook).not_restored == ()
    assert [entry.name for entry in check("send()", notebook).not_restored] == ["channel"]


def test_a_queue_between_processes_works_on_after_a_trial_has_started_its_thread(notebook):
    notebook.run("channel = fork.Queue()")
    notebook.dry_run("channel.put(1)", trials=1)
    notebook.run("channel.put(2)")
    assert [notebook["channel"].get(timeout=30) for _ in range(2)] == [1, 2]


def test_a_spawned_process_is_refused(notebook, disk):
    notebook["raises"] = pytest.raises
    dry = notebook.dry_run("with raises(PermissionError): spawn.Process(target=os.mkdir, args=['x']).start()")
    assert "process was not started" in dry.blocked[0]
    assert disk() == {}


@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_loaders_workers_stay_inside(notebook, disk, method, persistent):
    notebook.run(f"""
        class Data(torch.utils.data.IterableDataset):
            def __iter__(self):
                info = torch.utils.data.get_worker_info()
                Path(f"cache{{info.id}}").touch()
                return iter(self.rows[info.id :: info.num_workers])
        def prepare(worker):
            torch.utils.data.get_worker_info().dataset.rows = range(4)
        loader = torch.utils.data.DataLoader(
            Data(), num_workers=2, worker_init_fn=prepare, timeout=60,
            persistent_workers={persistent}, multiprocessing_context={method!r},
        )
    """)
    older = multiprocessing.active_children()
    dry = notebook.dry_run("assert sum(loader) == sum(loader) == 6; unfinished = iter(loader)", trials=1)
    assert (dry.blocked, dry.not_restored, disk()) == ((), (), {})
    assert multiprocessing.active_children() == older


def test_persistent_workers_go_on_as_in_a_twin(notebook):
    def next_epoch(is_checked):
        notebook.run("""
            class Noise(torch.utils.data.Dataset):
                def __len__(self): return 2
                def __getitem__(self, index): return torch.rand(())
            torch.manual_seed(0)
            loader = torch.utils.data.DataLoader(
                Noise(), num_workers=1, persistent_workers=True, multiprocessing_context=fork
            )
            list(loader)
        """)
        if is_checked:
            assert notebook.lost_by("list(loader); next(iter(loader))", trials=2) == []
        return list(notebook.pop("loader"))

    assert next_epoch(is_checked=True) == next_epoch(is_checked=False)

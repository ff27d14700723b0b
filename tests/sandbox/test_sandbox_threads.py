"""Older threads' work is real, and the trial's own threads end with it."""

import contextlib
import logging
import signal
import socket
import threading
from pathlib import Path

import pytest

from autograd_magic import check
from autograd_magic.sandbox import CannotSave, DryRun, memory, threads

MODEL = """
import csv, queue, subprocess, threading, traceback
model = nn.Linear(2, 1); opt = torch.optim.SGD(model.parameters(), lr=0.1)
def step():
    opt.zero_grad(); model(torch.ones(2)).sum().backward(); opt.step()
"""


@pytest.fixture
def notebook(notebook):
    notebook.run(MODEL)
    notebook["go"] = threading.Event()
    older = set(threading.enumerate())
    yield notebook
    notebook["go"].set()
    for thread in set(threading.enumerate()) - older:
        if not thread.daemon:
            thread.join()


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(threads, "_PATIENCE", 0.05)


def start(notebook, work, before="pass"):
    """A thread that does its work once `go` is set."""
    notebook.run(f"ready = threading.Event()\ndef job():\n {before}; ready.set(); go.wait()\n {work}")
    thread = threading.Thread(target=notebook["job"], name="older")
    thread.start()
    notebook["ready"].wait()
    return thread


def meanwhile(notebook, work, cell="step()"):
    """An older thread does its work in the middle of a trial."""
    thread = start(notebook, work)
    with DryRun(notebook) as dry, dry.trial():
        notebook.run(cell)
        notebook["go"].set()
        thread.join()
    return dry


def names(dry):
    return [entry.name for entry in dry.not_restored]


@pytest.mark.parametrize(
    "work",
    [
        "Path('real').touch()",
        "subprocess.run([sys.executable, '-S', '-c', 'open(\"real\", \"w\")'], check=True)",
        "t = threading.Thread(target=Path('real').touch); t.start(); t.join()",
    ],
)
def test_an_older_threads_files_and_programs_are_real(notebook, disk, work):
    dry = meanwhile(notebook, work, "Path('dry').touch()")
    assert (list(disk()), dry.blocked, dry.not_restored) == (["real"], (), ())


def test_an_older_thread_may_connect(notebook):
    with socket.create_server(("127.0.0.1", 0)) as server:
        notebook.update(socket=socket, address=server.getsockname())
        assert meanwhile(notebook, "socket.create_connection(address).close()").blocked == ()
        server.setblocking(False)
        server.accept()[0].close()


@pytest.mark.parametrize(
    ("setup", "work", "observed"),
    [
        ("done = [0]", "done[0] = 1", "done[0]"),
        ("done = 0", "global done; done += 1", "done"),
        ("done = []\ndef add(): done.append(1)", "add()", "len(done)"),
        ("done = []\nclass A:\n def add(self): done.append(1)\na = A()", "a.add()", "len(done)"),
        ("class A: n = 0\ndone = A()", "done.n = 1", "done.n"),
        ("done = dict(a=[], b=[])", "done['a'].append(1); done['b'].append(1)", "len(done['a'])"),
        ("done = np.zeros(9); view = done[:2]", "done[8] = 1", "done[8]"),
        ("done = torch.zeros(9)", "done[8] = 1", "done[8]"),
    ],
)
@pytest.mark.parametrize("eager_bytes", [0, memory.EAGER_BYTES])
def test_an_older_threads_changes_are_kept(notebook, monkeypatch, setup, work, observed, eager_bytes):
    monkeypatch.setattr(memory, "EAGER_BYTES", eager_bytes)
    notebook.run(f"{setup}\nlosses = []")
    assert names(meanwhile(notebook, work, "losses.append(1)")) == ["done"]
    assert (notebook.value(observed), notebook["losses"]) == (1, [])


def test_what_an_older_thread_only_reads_is_not_named(notebook):
    notebook.run("config = dict(sizes=[1]); X = torch.ones(3); a = np.ones(3); epoch = 0")
    assert names(meanwhile(notebook, "config['sizes'], X.sum(), a.sum(), epoch", "epoch += 1")) == []
    assert notebook["epoch"] == 0


def test_log_lines_are_told_apart_by_their_thread(notebook):
    log = notebook["log"] = logging.Logger("both")
    with open("stream.log", "w") as stream, contextlib.closing(logging.FileHandler("file.log")) as handler:
        notebook["stream"] = stream
        log.handlers = [handler, logging.StreamHandler(stream)]
        meanwhile(notebook, "log.error('real')", "log.error('dry'); assert 'dry' in open('file.log').read()")
    assert Path("file.log").read_text() == Path("stream.log").read_text() == "real\n"


def test_lines_in_an_open_file_are_told_apart_by_their_thread(notebook):
    notebook.run("file = open('rows', 'w'); rows = csv.writer(file); file.write('a')")
    meanwhile(notebook, "rows.writerow('b')", "rows.writerow('x'); print('y', file=file); file.close()")
    notebook["file"].close()
    assert Path("rows").read_text() == "ab\n"


def test_an_older_threads_output_is_not_captured(notebook, capsys):
    notebook["thread"] = start(notebook, "print('real')")
    report = check("print('dry'); go.set(); thread.join(); step()", notebook)
    assert (report.output, capsys.readouterr().out) == ("dry\n", "real\n")


def test_a_model_that_an_older_thread_only_uses_is_put_back(notebook):
    before = notebook["model"].weight.tolist()
    notebook.run("weights = model.state_dict()")
    dry = meanwhile(notebook, "model(torch.ones(2)), opt.state_dict(), weights")
    assert (notebook["model"].weight.tolist(), names(dry)) == (before, [])
    assert "'older' uses a model" in dry.blocked[0]


def test_an_older_thread_goes_on_training_its_own_model(notebook):
    before = notebook["model"].bias.item()
    notebook.run("mine = torch.ones(1, requires_grad=True)")
    dry = meanwhile(notebook, "step()", "mine.sum().backward()")
    assert (notebook["model"].bias.item(), notebook["mine"].grad) == (pytest.approx(before - 0.1), None)
    assert "model" in names(dry)


@pytest.mark.parametrize(
    "cell",
    ["step()", "model(torch.ones(2))", "model.bias.sum().backward()", "model.bias.data.zero_()", "X += 1"],
)
def test_the_cell_stops_before_it_changes_a_tensor_that_an_older_thread_works_on(notebook, cell):
    notebook.run("X = torch.zeros(1); step()")
    observed = "model.bias.item(), model.bias.grad.item(), X.item()"
    before = notebook.value(observed)
    start(notebook, "step(), X")
    with pytest.raises(CannotSave, match="thread 'older'"):
        notebook.dry_run(cell)
    assert notebook.value(observed) == before


SAVER = """
jobs = queue.Queue()
def saver():
    while path := jobs.get():
        Path(path).touch(); jobs.task_done()
saving = threading.Thread(target=saver)
"""


def test_a_job_that_the_cell_queues_for_an_older_thread_is_the_trials(notebook, disk):
    notebook.run(SAVER + "saving.start()")
    try:
        lost = notebook.lost_by("jobs.put('a'); jobs.join(); assert os.path.exists('a'); jobs.put('b')", 2)
    finally:
        notebook.run("jobs.put('real'); jobs.put(None); saving.join()")
    assert (lost, list(disk())) == ([], ["real"])


def test_a_job_that_nobody_took_is_withdrawn(notebook, disk):
    notebook.run(SAVER + "jobs.put('real')")
    assert notebook.lost_by("jobs.put('dry')") == []
    notebook.run("saving.start(); jobs.join(); jobs.put(None)")
    assert list(disk()) == ["real"]


@pytest.mark.parametrize("daemon", [False, True])
@pytest.mark.parametrize("ending", ["pass", "raise KeyboardInterrupt"])
def test_a_thread_that_the_cell_leaves_training_is_stopped(notebook, disk, impatient, daemon, ending):
    before = notebook["model"].weight.tolist()
    with DryRun(notebook) as dry, contextlib.suppress(KeyboardInterrupt), dry.trial():
        notebook.run(f"""
            def train():
                try:
                    while not go.is_set(): step()
                finally:
                    torch.save(model, 'last.pt')
            thread = threading.Thread(target=train, daemon={daemon}); thread.start()
        """)
        thread = notebook["thread"]
        notebook.run(ending)
    thread.join()
    assert (notebook["model"].weight.tolist(), disk()) == (before, {})
    assert "were stopped" in dry.blocked[0]


def test_an_interrupt_while_the_cell_waits_for_its_thread_stops_that_thread(notebook, impatient):
    notebook.update(signal=signal, main=threading.get_ident(), ended=threading.Event())
    notebook.run("""
        def train():
            try:
                while "join" not in (f.name for f in traceback.extract_stack(sys._current_frames()[main])):
                    step()
                signal.pthread_kill(main, signal.SIGINT)
                while not go.is_set(): step()
            finally:
                ended.set()
    """)
    with pytest.raises(KeyboardInterrupt):
        notebook.dry_run("thread = threading.Thread(target=train); thread.start(); thread.join()")
    assert notebook["ended"].is_set()


@pytest.mark.parametrize(
    "body",
    [
        "gate.acquire(); step(); Path('x').touch()",
        "try: gate.acquire()\n finally: open('x', 'w')",
        "for _ in range(3):\n  try: gate.acquire(); step()\n  except: pass",
        "try: gate.acquire()\n finally:\n  try: open('x', 'w')\n  finally: step()",
    ],
)
def test_a_blocked_thread_is_named_and_does_nothing_when_it_wakes(notebook, disk, impatient, body):
    before = notebook["model"].weight.tolist()
    gate, lock = threading.Lock(), threading.Lock()
    gate.acquire()
    notebook.update(gate=gate, lock=lock)
    notebook.run(f"def late():\n {body}\ndef locked():\n with lock: go.set(); late()")
    with DryRun(notebook) as dry, dry.trial():
        notebook.run("thread = threading.Thread(target=locked, name='late'); thread.start(); go.wait()")
        thread = notebook["thread"]
    gate.release()
    thread.join()
    assert (names(dry), notebook["model"].weight.tolist(), disk()) == (["thread 'late'"], before, {})
    assert not lock.locked()


def test_a_timer_that_the_cell_sets_never_fires(notebook, disk, impatient):
    with DryRun(notebook) as dry, dry.trial():
        notebook.run("timer = threading.Timer(0.5, Path('x').touch); timer.daemon = True; timer.start()")
        timer = notebook["timer"]
    timer.join()
    assert disk() == {}


def test_large_data_that_the_cells_thread_writes_is_put_back(notebook, monkeypatch):
    monkeypatch.setattr(memory, "EAGER_BYTES", 0)
    notebook.run("X = torch.ones(3)")
    assert (
        notebook.lost_by("t = threading.Thread(target=X.zero_); t.start(); t.join(); assert not X.any()")
        == []
    )
    assert notebook["X"].all()


def test_a_thread_object_that_the_cell_starts_is_named(notebook):
    notebook.run("thread = threading.Thread(target=step)")
    assert notebook.lost_by("thread.start(); thread.join()") == ["thread"]

import builtins
import functools
import logging
import os
import shutil
import signal
import sys
import tempfile
import types
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from autograd_magic.sandbox import FileSandbox

SETUP = """
import glob, gzip, shutil, sqlite3, tarfile, tempfile
from os import remove
tools = {"open": open}
os.makedirs("runs/a")
Path("old").write_text("old")
Path("runs/a/log").write_text("log")
os.symlink("runs/a", "latest")
"""

CELLS = {
    "append": "open('old', 'a').write('er'); assert open('old').read() == 'older'",
    "update": "f = open('old', 'r+'); f.write('b'); f.close(); assert Path('old').read_text() == 'bld'",
    "exclusive": "open('new', 'x').close(); assert os.stat('new').st_size == 0",
    "descriptor": "os.write(os.open('old', os.O_WRONLY | os.O_TRUNC), b'x')\n"
    "assert os.path.getsize('old') == 1",
    "opener": "open('old', 'w', opener=os.open).write('x'); assert open('old').read() == 'x'",
    "bytes": "open(b'new', 'w').close(); assert b'new' in os.listdir(b'.')",
    "imported name": "remove('old'); assert not os.path.exists('old')",
    "kept function": "tools['open']('old', 'w').close()",
    "through a link": "Path('latest/log').write_text('x'); assert Path('runs/a/log').read_text() == 'x'",
    "hard link": "os.link('old', 'twin'); open('twin', 'w').close()",
    "metadata": "os.chmod('old', 0o600); os.utime('old', (1, 1)); assert os.stat('old').st_mtime == 1",
    "listing": "Path('runs/a/b').touch(); assert sorted(glob.glob('runs/*/*')) == ['runs/a/b', 'runs/a/log']",
    "pathlib": "Path('old').rename('runs/x')\n"
    "assert {p.name for p in Path('runs').rglob('*')} == {'a', 'log', 'x'}",
    "tree": "shutil.copytree('runs', 'copy'); shutil.rmtree('runs'); assert os.listdir('copy/a') == ['log']",
    "start afresh": "shutil.rmtree('runs'); os.makedirs('runs/a'); assert os.listdir('runs/a') == []",
    "new folder": "os.mkdir('new'); os.chdir('new'); open('../old', 'w')\n"
    "assert Path.cwd().samefile('../new')",
    "atomic save": "with tempfile.NamedTemporaryFile(dir='.', delete=False) as f: f.write(b'x')\n"
    "os.replace(f.name, 'old'); assert open('old').read() == 'x'",
    "temporary here": "with tempfile.NamedTemporaryFile(dir='.'), tempfile.TemporaryDirectory(dir='.'): pass",
    "from the temporary folder": "shutil.move(tempfile.mkstemp()[1], 'old'); assert open('old').read() == ''",
    "to the temporary folder": "with tempfile.TemporaryDirectory() as d: shutil.move('runs', d)",
    "devices": "open(os.devnull, 'w').write('x'); assert len(open('/dev/urandom', 'rb').read(2)) == 2",
    "archives": "shutil.make_archive('all', 'gztar', 'runs')\n"
    "assert './a/log' in tarfile.open('all.tar.gz').getnames()",
    "torch": "torch.save(torch.ones(1), 'old')\n"
    "assert torch.load('old') == torch.load('old', mmap=True) == 1",
    "torchscript": "torch.jit.trace(nn.Tanh(), torch.ones(1)).save('old'); torch.jit.load('old')",
    "numpy": "np.save('a', [1]); np.savez('b', x=[1]); np.savetxt('old', [1]); np.ones(1).tofile('c')\n"
    "assert np.load('a.npy') == np.load('b.npz')['x'] == np.loadtxt('old') == np.fromfile('c')",
    "memory map": "m = np.memmap('old', mode='r+'); m[:] = 120; m.flush()\n"
    "assert open('old').read() == 'xxx'",
    "pandas": "import pandas as pd; pd.DataFrame(dict(x=[1])).to_csv('old')\n"
    "assert pd.read_csv('old').x[0] == 1",
    "safetensors": "from safetensors.torch import load_file, save_file\n"
    "save_file(dict(x=torch.ones(1)), 'old'); assert load_file('old')['x'] == 1",
    "sqlite": "sqlite3.connect('db').execute('create table t (x)')\n"
    "sqlite3.connect('file:db?mode=rw', uri=True).execute('drop table t')",
    "thread": "import threading, time\n"
    "threading.Thread(target=lambda: (time.sleep(0.05), Path('old').write_text('x'))).start()",
    "finalizer": "class A:\n def __del__(self, remove=remove): remove('old')\na = A()",
}


@pytest.mark.parametrize("cell", CELLS.values(), ids=CELLS)
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_cell_sees_its_changes_and_the_disk_does_not(notebook, disk, cell):
    notebook.run(SETUP)
    before = disk()
    assert notebook.lost_by("assert open('old').read() == 'old'\n" + cell, trials=2) == []
    assert disk() == before


PATHS = st.sampled_from(["a", "b", "d", "d/a", "d/e", "d/e/a", "b/a", "b/e/a", "link", "link/a"])
OPERATIONS = {
    "write": lambda p, q: Path(p).write_text(q),
    "append": lambda p, q: os.write(fd := os.open(p, os.O_WRONLY | os.O_APPEND), b"+") and os.close(fd),
    "remove": lambda p, q: os.remove(p),
    "mkdir": lambda p, q: os.mkdir(p),
    "rmdir": lambda p, q: os.rmdir(p),
    "rmtree": lambda p, q: shutil.rmtree(p),
    "rename": lambda p, q: os.replace(p, q),
    "copy": lambda p, q: shutil.copy(p, q),
    "symlink": lambda p, q: os.symlink(os.path.basename(q), p),
}


def tree():
    return sorted(
        (path, os.path.islink(path), Path(path).read_text() if os.path.isfile(path) else "")
        for folder, folders, files in os.walk(".")
        for path in (os.path.join(folder, name) for name in folders + files)
    )


@settings(max_examples=150, deadline=None, database=None, derandomize=True)
@given(st.lists(st.tuples(st.sampled_from(list(OPERATIONS)), PATHS, PATHS), min_size=3, max_size=10))
def test_any_sequence_of_operations_looks_as_it_would_for_real(steps):
    def play():
        for name, first, second in steps:
            try:
                OPERATIONS[name](first, second)
                yield tree()
            except OSError:
                yield "failed"

    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        os.makedirs("d/e")
        os.symlink("d", "link")
        for path in ("a", "d/a", "d/e/a"):
            Path(path).write_text(path)
        before = tree()
        with SANDBOX:
            seen = list(play())
        assert tree() == before
        assert seen == list(play())


SANDBOX = FileSandbox()


def test_errors_name_the_users_path(notebook, tmp_path):
    with FileSandbox(), pytest.raises(FileNotFoundError) as caught:
        Path("missing/file").write_text("x")
    assert caught.value.filename == str(tmp_path / "missing/file")


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_killed_process_leaves_the_checkpoint(notebook, disk, tmp_path_factory, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path_factory.mktemp("scratch")))
    notebook.run("torch.save(1, 'best.pt'); log = open('log', 'w'); open('other', 'w').close()")
    before = disk()
    if (child := os.fork()) == 0:
        try:
            notebook.dry_run("""
                torch.save(2, 'best.pt'); print(1, file=log, flush=True); os.remove('other')
                os.kill(os.getpid(), 9)
            """)
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
    assert disk() == before


@pytest.mark.parametrize("mode", ["w", "a", "w+"])
def test_a_file_opened_earlier_is_protected_and_stays_open(notebook, mode):
    notebook.run(f"import csv; log = open('log', {mode!r}); rows = csv.writer(log); log.write('a')")
    cell = (
        "log.write('x'); rows.writerow('y'); log.flush(); assert open('log').read() == 'axy\\n'; log.close()"
    )
    assert notebook.lost_by(cell, trials=2) == []
    notebook.run("log.write('b'); log.close()")
    assert Path("log").read_text() == "ab"


def test_files_held_indirectly_are_protected(notebook):
    notebook.run("""
        import csv, gzip, tempfile
        rows = csv.writer(open('rows', 'w', buffering=1))
        packed, unnamed = gzip.open('log.gz', 'wt'), tempfile.TemporaryFile()
        packed.write('a'); unnamed.write(b'a')
    """)
    assert notebook.lost_by("rows.writerow('x'); packed.write('x'); unnamed.write(b'xx')") == []
    notebook.run("packed.write('b'); packed.close(); unnamed.write(b'b'); unnamed.seek(0)")
    assert notebook.value("open('rows').read(), gzip.open('log.gz').read(), unnamed.read()") == (
        "",
        b"ab",
        b"ab",
    )


def test_log_files_are_protected_and_new_handlers_removed(notebook, disk):
    logger = notebook["logger"] = logging.getLogger("dry-run-files")
    handlers = [logging.FileHandler("early.log"), logging.FileHandler("late.log", delay=True)]
    logger.handlers = list(handlers)
    notebook.dry_run("import logging; logger.addHandler(logging.FileHandler('new.log')); logger.error('dry')")
    logger.error("real")
    assert logger.handlers == handlers
    assert {name: entry[0] for name, entry in disk().items()} == {
        "early.log": b"real\n",
        "late.log": b"real\n",
    }
    logger.handlers = []


def test_a_logger_that_the_cell_sets_up_anew_is_as_it_was(notebook):
    logger = notebook["logger"] = logging.getLogger("dry-run-anew")
    logger.addHandler(handler := logging.FileHandler("log"))
    notebook.dry_run(
        "import logging; logger.handlers.pop().close(); logger.addHandler(logging.StreamHandler())"
    )
    logger.error("real")
    assert (logger.handlers, Path("log").read_text()) == ([handler], "real\n")
    logger.handlers.pop().close()


def test_names_imported_by_the_users_modules_are_redirected_in_every_trial(notebook):
    module = notebook["mine"] = types.ModuleType("mine")
    module.remove = os.remove
    Path("old").touch()
    notebook.dry_run("mine.remove('old')", modules=[module])
    assert Path("old").exists()


def test_a_module_first_imported_in_a_trial_works_and_keeps_no_stand_in(notebook, monkeypatch):
    Path("dry_run_late.py").write_text("from os import remove\nclass A: remove = remove")
    Path("old").touch()
    monkeypatch.syspath_prepend(".")
    notebook.dry_run("import dry_run_late; dry_run_late.A.remove('old')")
    assert notebook.value("sys.modules.pop('dry_run_late').remove") is os.remove
    assert Path("old").exists()


def test_an_outer_sandbox_keeps_what_the_dry_run_inside_it_drops(notebook, disk):
    with FileSandbox([notebook]):
        notebook.run("torch.save(1, 'best.pt'); log = open('log', 'w')")
        notebook.dry_run("assert torch.load('best.pt') == 1; torch.save(2, 'best.pt'); log.write('x')")
        notebook.run("log.close()")
        assert (torch.load("best.pt"), Path("log").read_text()) == (1, "")
    assert disk() == {}


def test_nothing_stays_patched_and_no_scratch_is_left(notebook, tmp_path_factory, monkeypatch):
    def patchable():
        return [id(f) for f in (builtins.open, os.stat, os.system, tempfile.mkdtemp, torch.from_file)]

    monkeypatch.setattr(tempfile, "tempdir", str(temporary := tmp_path_factory.mktemp("scratch")))
    before = patchable(), notebook.value("list(sys.meta_path)")
    with pytest.raises(ZeroDivisionError):
        notebook.dry_run("open('new', 'w').close(); 1 / 0")
    assert (patchable(), notebook.value("sys.meta_path")) == before
    assert os.listdir(temporary) == []


def test_a_librarys_cache_is_really_filled(notebook, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "cache"))
    torch.save({"w": 1}, "weights.pt")
    notebook.dry_run("torch.hub.load_state_dict_from_url(Path('weights.pt').absolute().as_uri())")
    assert os.listdir("cache/hub/checkpoints") == ["weights.pt"]


@pytest.mark.parametrize("setting", ["HF_HOME", "MPLCONFIGDIR", "TORCH_HOME", "TORCHINDUCTOR_CACHE_DIR"])
def test_a_cache_setting_leaves_the_users_files_in_that_folder_protected(
    notebook, disk, monkeypatch, setting
):
    notebook.run(
        "from matplotlib.figure import Figure; os.makedirs('drive/hub'); torch.save(1, 'drive/hub/a')"
    )
    monkeypatch.setenv(setting, os.path.abspath("drive"))
    before = disk()
    notebook.dry_run("""
        torch.save(2, 'drive/hub/a'); assert torch.load('drive/hub/a') == 2
        Figure((1, 1)).savefig('drive/loss.svg'); os.remove('drive/hub/a')
    """)
    assert disk() == before


def test_path_tests_that_are_native_see_the_cells_changes(notebook, monkeypatch):
    """As on Windows, where they do not go through `os.stat`."""
    native = sys.modules[os.name].access
    monkeypatch.setattr(os.path, "lexists", functools.partial(native, mode=os.F_OK, follow_symlinks=False))
    Path("old").touch()
    notebook.dry_run("""
        Path('new').touch(); os.remove('old')
        assert [os.path.lexists(path) for path in ('new', 'old', '')] == [True, False, False]
    """)


@pytest.mark.parametrize("base", ["MovieWriter", "FileMovieWriter"])
def test_a_movie_that_matplotlib_has_another_program_write_is_discarded(notebook, disk, base):
    Path("movie.mp4").write_text("precious")
    before = disk()
    notebook.dry_run(f"""
        from matplotlib import animation, figure

        class Encoder(animation.{base}):
            supported_formats = ["png"]

            def _args(self):
                frame = repr(self._base_temp_name() % 0) if hasattr(self, "temp_prefix") else 0
                code = f"open({{self.outfile!r}}, 'wb').write(open({{frame}}, 'rb').read())"
                return [sys.executable, "-c", code]

        with (writer := Encoder()).saving(figure.Figure(), "movie.mp4", 10):
            writer.grab_frame()
        assert b"PNG" in Path("movie.mp4").read_bytes()
    """)
    assert disk() == before


def test_joblibs_cache_works_and_stays_empty(notebook, tmp_path):
    pytest.importorskip("joblib")
    notebook.run(f"import joblib; memory = joblib.Memory({str(tmp_path / 'kept')!r}, verbose=0)")
    before = sorted((tmp_path / "kept").rglob("*"))
    notebook.dry_run("import textwrap; assert memory.cache(textwrap.dedent)(' a') == 'a'")
    assert sorted((tmp_path / "kept").rglob("*")) == before

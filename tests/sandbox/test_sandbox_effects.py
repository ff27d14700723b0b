import socket
import sys
from pathlib import Path

import pytest


@pytest.fixture
def server(notebook):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        notebook.update(socket=socket, address=listener.getsockname(), raises=pytest.raises)
        yield listener


def test_a_new_connection_is_refused_and_named(notebook, server):
    dry = notebook.dry_run("""
        with raises(ConnectionRefusedError, match="allow-side-effects"):
            socket.create_connection(address)
        with socket.socket() as other:
            assert other.connect_ex(address)
    """)
    assert dry.blocked == (f"A connection to 127.0.0.1:{server.getsockname()[1]} was refused.",)
    with pytest.raises(BlockingIOError):
        server.accept()
    socket.create_connection(server.getsockname()).close()


def test_side_effects_can_be_allowed_while_files_stay_protected(notebook, server, disk):
    cell = "socket.create_connection(address).close(); assert os.system('exit 1'); Path('new').touch()"
    assert notebook.dry_run(cell, allow_side_effects=True).blocked == ()
    server.accept()[0].close()
    assert disk() == {}


@pytest.mark.parametrize(
    "cell",
    [
        "assert os.system('TOKEN=secret touch new') == 0",
        "import subprocess; assert subprocess.check_output(['touch', 'new']) == b''",
        "assert os.popen('touch new').read() == ''",
    ],
)
def test_other_programs_are_skipped_and_named(notebook, disk, cell):
    assert notebook.dry_run(cell).blocked == ("The program `touch` was not run.",)
    assert disk() == {}


LIBRARIES = {
    "tensorboardX/writer.py": "from sent import send\nclass SummaryWriter:\n def add_scalar(*args): send()\n"
    " def __init__(self, logdir=None): self.logdir = logdir\n def _get_file_writer(self): send()",
    "huggingface_hub/__init__.py": "from huggingface_hub.hf_api import upload_file",
    "huggingface_hub/hf_api.py": "from sent import send\nclass HfApi:\n def upload_file(*args): send()\n"
    "upload_file = HfApi().upload_file",
    "tensorboardX/__init__.py": "",
    "sent.py": "calls = []\ndef send(*args, **kwargs): calls.append(args)",
}


@pytest.fixture
def sent(notebook, monkeypatch):
    """Installs libraries with the trackers' layout, and gives the calls that get through to them."""
    packages = {path.split("/")[0].removesuffix(".py") for path in LIBRARIES}

    def loaded():
        return [name for name in sys.modules if name.split(".")[0] in packages]

    for path, source in LIBRARIES.items():
        Path("site", path).parent.mkdir(parents=True, exist_ok=True)
        Path("site", path).write_text(source)
    monkeypatch.syspath_prepend(Path("site").absolute())
    for name in loaded():
        monkeypatch.delitem(sys.modules, name)
    yield __import__("sent").calls
    for name in loaded():
        del sys.modules[name]


@pytest.mark.parametrize("imported_earlier", [True, False])
@pytest.mark.parametrize(
    ("title", "setup", "cell"),
    [
        (
            "TensorBoard",
            "from tensorboardX.writer import SummaryWriter",
            "SummaryWriter().add_scalar('x', 1)",
        ),
        ("Hugging Face Hub", "from huggingface_hub import upload_file", "upload_file()"),
    ],
)
def test_trackers_are_muted_only_meanwhile(notebook, sent, title, setup, cell, imported_earlier):
    if imported_earlier:
        notebook.run(setup)
    [note] = notebook.dry_run(cell if imported_earlier else f"{setup}\n{cell}").blocked
    assert title in note
    assert sent == []
    notebook.run(f"{setup}\n{cell}")
    assert sent


def test_a_library_may_copy_a_muted_function_while_it_is_imported(notebook, sent):
    notebook.dry_run("""
        import types, tensorboardX.writer
        add = tensorboardX.writer.SummaryWriter.add_scalar
        types.FunctionType(add.__code__, add.__globals__, closure=add.__closure__)
    """)


def test_a_muted_writer_still_makes_its_folder(notebook, sent, disk):
    before = set(disk())
    notebook.dry_run("""
        from tensorboardX.writer import SummaryWriter
        SummaryWriter("runs/first")._get_file_writer()
        Path("runs/first/model.pt").touch()
    """)
    assert {path for path in set(disk()) - before if "__pycache__" not in path} == set()


@pytest.mark.parametrize(
    "command",
    [
        "os.system('mkdir -p \"a b/c\" d')",
        "subprocess.run(['mkdir', '-p', 'a b/c'])",
        "os.mkdir('a b'); subprocess.run('mkdir c', shell=True, cwd='a b')",
    ],
)
def test_a_plain_mkdir_makes_its_folder_in_the_sandbox(notebook, disk, command):
    assert notebook.dry_run(f"import subprocess; {command}; Path('a b/c/model.pt').touch()").blocked == ()
    assert disk() == {}


def test_a_mkdir_with_more_to_it_is_skipped(notebook, disk):
    dry = notebook.dry_run("os.system('mkdir a && touch a/b'); assert not os.listdir()")
    assert (dry.blocked, disk()) == (("The program `mkdir` was not run.",), {})


def test_what_a_process_may_set_up_only_once_works_in_each_trial(notebook):
    notebook.run("import multiprocessing as mp, torch.distributed as dist")
    state = "mp.get_start_method(allow_none=True), dist.is_initialized(), sys.argv[:]"
    before = notebook.value(state)
    notebook.run("mp.set_start_method(None, force=True)")
    try:
        dry = notebook.dry_run("""
            mp.set_start_method("spawn")
            torch.set_num_interop_threads(1)
            dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
            sys.argv.append("--quick")
        """)
        assert (notebook.value(state), dry.not_restored) == ((None, *before[1:]), ())
    finally:
        notebook["mp"].set_start_method(before[0], force=True)

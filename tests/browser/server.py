"""A Jupyter server on loopback that shares no settings, trust or files with the developer's own."""

import contextlib
import json
import os
import secrets
import socket
import subprocess
import sys
import time
import uuid
from dataclasses import dataclass
from pathlib import Path

import nbformat

STARTUP_SECONDS = 120


@dataclass(frozen=True)
class Server:
    url: str
    token: str
    root: Path

    def write(self, notebook):
        """Store a notebook under a new name, and return the name."""
        name = f"{uuid.uuid4().hex[:8]}.ipynb"
        nbformat.write(notebook, self.root / name)
        return name

    def stop_kernels(self, request):
        for session in request.get(f"{self.url}api/sessions?token={self.token}").json():
            request.delete(f"{self.url}api/sessions/{session['id']}?token={self.token}")


def new_notebook(sources, kernel="python3"):
    kernelspec = {"name": kernel, "display_name": "Python 3", "language": "python"}
    cells = [nbformat.v4.new_code_cell(source) for source in sources]
    return nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernelspec})


@contextlib.contextmanager
def serve(module, home, *options):
    """Run `python -m module`, which may be JupyterLab or Notebook."""
    root, token = home / "notebooks", secrets.token_hex()
    root.mkdir()
    directories = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR")
    environment = {
        **os.environ,
        **{name: str(home / name) for name in directories},
        "JUPYTER_TOKEN": token,
    }
    command = [sys.executable, "-m", module, "--no-browser", "--allow-root", "--ip=127.0.0.1"]
    log = home / "server.log"
    with log.open("w") as output:
        process = subprocess.Popen(
            [*command, f"--port={_free_port()}", *options],
            cwd=root,
            env=environment,
            stdout=output,
            stderr=output,
        )
    try:
        yield Server(_wait_for_url(process, home / "JUPYTER_RUNTIME_DIR", log), token, root)
    finally:
        process.terminate()
        try:
            process.wait(30)
        finally:
            process.kill()


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def _wait_for_url(process, runtime, log):
    # The server moves to another port if its own was taken meanwhile, and says so in this file.
    deadline = time.monotonic() + STARTUP_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        for path in runtime.glob("*server-*.json"):
            with contextlib.suppress(json.JSONDecodeError, ConnectionError):
                info = json.loads(path.read_text())
                socket.create_connection(("127.0.0.1", info["port"])).close()
                return info["url"]
        time.sleep(0.1)
    raise RuntimeError(f"The server did not start:\n{log.read_text()}")

"""The real packages, offline. Whatever they would send goes to a server of the test's own."""

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest import mock

import pytest

from tests.shells import LINEAR_MODEL

RUN = {"info": {"run_id": "a" * 32, "experiment_id": "7", "artifact_uri": "mlflow-artifacts:/7/a/artifacts"}}
ANSWER = {"run": RUN, "experiment": {"experiment_id": "7", "name": "old", "lifecycle_stage": "active"}}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"  # connections stay open, so refusing new ones is not enough

    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(self.path)
        body = json.dumps(ANSWER).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_PUT = do_GET

    def log_message(self, *about):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(autouse=True)
def offline(server, tmp_path_factory):
    home = str(tmp_path_factory.mktemp("home"))
    settings = {f"WANDB_{name}_DIR": home for name in ("CACHE", "CONFIG", "DATA")}
    settings |= {"WANDB_MODE": "offline", "WANDB_BASE_URL": server.url, "WANDB_ERROR_REPORTING": "false"}
    with mock.patch.dict(os.environ, settings, MLFLOW_DISABLE_TELEMETRY="true", HF_HUB_OFFLINE="1"):
        yield


@pytest.fixture
def dry(session, tmp_path):
    """Checks a correct cell, in which `step()` trains, and compares files and environment."""
    session.run(LINEAR_MODEL, "def step():\n    opt.zero_grad(); model(x).sum().backward(); opt.step()")

    def state():
        files = (path for path in tmp_path.rglob("*") if "wandb/offline-run" not in path.as_posix())
        return {path: path.is_file() and not path.is_symlink() and path.read_bytes() for path in files}, dict(
            os.environ
        )

    def check(cell):
        before = state()
        report = session.check(cell, options="--budget 200")
        assert (report.status, report.not_restored) == ("clean", ())
        assert state() == before
        return report

    return check

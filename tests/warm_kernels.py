"""Kernels that are forked from one process, which has made the slow imports for all of them.

Jupyter starts a stub, which hands over its arguments, folder and environment. Each ends when the other does.
"""

import contextlib
import gc
import importlib
import json
import os
import socket
import socketserver
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from unittest import mock

NAME = "warm"
# Not ipywidgets or matplotlib, which look for the kernel as they are imported, and nothing of ours.
IMPORTS = ("torch", "torch._dynamo", "libcst", "networkx", "ipykernel.kernelapp", "ipykernel.ipkernel")
STUB = """
import json, os, socket, sys
line = socket.socket(socket.AF_UNIX)
line.connect(sys.argv[1])
line.sendall(json.dumps([sys.argv[2:], os.getcwd(), dict(os.environ)]).encode() + b"\\n")
line.recv(1)
"""


@contextlib.contextmanager
def installed():
    """Meanwhile Jupyter knows the kernel `NAME`, in this process and in those that it starts."""
    with tempfile.TemporaryDirectory() as folder:
        address = os.path.join(folder, "socket")
        command = [sys.executable, "-S", "-c", STUB, address, "-f", "{connection_file}"]
        spec = Path(folder, "kernels", NAME, "kernel.json")
        spec.parent.mkdir(parents=True)
        # A signal would reach only the stub.
        fields = {"argv": command, "display_name": "Warm", "language": "python", "interrupt_mode": "message"}
        spec.write_text(json.dumps(fields))
        # It listens from here, so that a stub can wait for the imports. The pipe closes if we are killed.
        with socket.create_server(address, family=socket.AF_UNIX) as listener:
            serve = [sys.executable, __file__, str(listener.fileno())]
            process = subprocess.Popen(serve, stdin=subprocess.PIPE, pass_fds=[listener.fileno()])
        path = os.pathsep.join(filter(None, [folder, os.environ.get("JUPYTER_PATH")]))
        with process, mock.patch.dict(os.environ, JUPYTER_PATH=path):
            yield NAME


class Server(socketserver.ForkingMixIn, socketserver.BaseServer):
    def __init__(self, listener):
        super().__init__(None, Kernel)
        self.fileno, self.get_request = listener.fileno, listener.accept

    def close_request(self, request):
        request.close()


class Kernel(socketserver.StreamRequestHandler):
    def handle(self):
        from ipykernel.kernelapp import IPKernelApp

        arguments, folder, environment = json.loads(self.rfile.readline())
        os.setsid()  # an interrupt goes to the kernel's whole group
        os.chdir(folder)
        os.environ.clear()
        os.environ.update(environment)
        _end_with(self.connection.fileno())
        IPKernelApp.launch_instance(arguments)


def _end_with(descriptor):
    def wait():
        try:
            os.read(descriptor, 1)
        finally:
            os._exit(0)

    threading.Thread(target=wait, daemon=True).start()


if __name__ == "__main__":
    sys.path.remove(os.path.dirname(__file__))
    _end_with(sys.stdin.fileno())
    gc.disable()
    for name in IMPORTS:
        importlib.import_module(name)
    gc.enable()
    Server(socket.socket(fileno=int(sys.argv[1]))).serve_forever()

"""A real kernel to take measurements in."""

import ast
import contextlib
import json
import tempfile
import textwrap
import time

from jupyter_client.manager import start_new_kernel


class Kernel:
    def __init__(self, client):
        self._client = client

    def run(self, cell):
        """Runs a cell, and returns the seconds from sending it to the kernel's reply."""
        start = time.perf_counter()
        reply = self._client.execute_interactive(textwrap.dedent(cell).strip(), output_hook=lambda _: None)
        if reply["content"]["status"] != "ok":
            raise RuntimeError(f"{reply['content']['ename']}: {reply['content']['evalue']}")
        return time.perf_counter() - start

    def value(self, expression):
        wanted = {"value": f"__import__('json').dumps({expression})"}
        reply = self._client.execute_interactive("", user_expressions=wanted, silent=True)
        shown = reply["content"]["user_expressions"]["value"]["data"]["text/plain"]
        return json.loads(ast.literal_eval(shown))


@contextlib.contextmanager
def new_kernel(*, warm=True):
    """A kernel in an empty folder. A `warm` one has torch, the extension and a first check behind it."""
    with tempfile.TemporaryDirectory() as folder:
        manager, client = start_new_kernel(cwd=folder)
        try:
            kernel = Kernel(client)
            if warm:
                kernel.run("%load_ext autograd_magic")
                kernel.run("import time, torch\nfrom torch import nn\ntorch.set_num_threads(1)")
                kernel.run("%%autograd_check\ntorch.ones(1, requires_grad=True).exp().backward()")
            yield kernel
        finally:
            client.stop_channels()
            manager.shutdown_kernel(now=True)

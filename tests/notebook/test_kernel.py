"""Through a real kernel, whose event loop, cell ids and interrupts a plain shell lacks."""

import json

import pytest
from jupyter_client.manager import start_new_kernel

from tests.shells import LINEAR_MODEL

pytestmark = pytest.mark.slow

WIDGET = "application/vnd.jupyter.widget-view+json"


class Kernel:
    def __init__(self, manager, client):
        self.manager, self.client = manager, client

    def send(self, code, cell_id=None):
        content = {"code": code, "silent": False, "store_history": True, "allow_stdin": False}
        message = self.client.session.msg("execute_request", content, metadata={"cellId": cell_id})
        self.client.shell_channel.send(message)
        return message["header"]["msg_id"]

    def outputs(self, request):
        while True:
            message = self.client.get_iopub_msg(timeout=120)
            if message["parent_header"].get("msg_id") == request:
                if message["content"].get("execution_state") == "idle":
                    return
                yield message["content"]

    def run(self, code, cell_id=None):
        outputs = list(self.outputs(self.send(code, cell_id)))
        assert not [output for output in outputs if "ename" in output]
        return outputs

    def value(self, expression):
        outputs = self.run(f"print(__import__('json').dumps({expression}))")
        return json.loads("".join(output.get("text", "") for output in outputs))


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    manager, client = start_new_kernel(cwd=str(tmp_path_factory.mktemp("kernel")))
    try:
        kernel = Kernel(manager, client)
        kernel.run("%load_ext autograd_magic")
        kernel.run(f"import asyncio, os, signal, time, torch\nfrom torch import nn\n{LINEAR_MODEL}")
        yield kernel
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def test_finding_across_cells_with_await(kernel):
    kernel.run("scale = model[0].weight.exp().mean()", "setup")
    cell = (
        "for _ in range(3):\n    await asyncio.sleep(0)\n    (model(x) * "
        "scale).sum().backward()\n    opt.step()"
    )
    outputs = kernel.run(f"%%autograd_check -o report\n{cell}", "train")
    assert any(WIDGET in output.get("data", {}) for output in outputs)
    report = kernel.value("report.to_dict()")
    (finding,) = report["findings"]
    assert (finding["made_at"]["cell_id"], finding["used_at"]["cell_id"]) == ("setup", "train")
    assert finding["spans"] == ["iterations", "cells"]
    assert report["repair"]["verified"]


def test_interrupt_puts_the_notebook_back(kernel):
    before = kernel.value("model[0].weight.tolist()")
    cell = "model(x).sum().backward()\nopt.step()\nos.kill(os.getpid(), signal.SIGINT)\ntime.sleep(60)"
    outputs = list(kernel.outputs(kernel.send(f"%%autograd_check\n{cell}")))
    assert [output["ename"] for output in outputs if "ename" in output] == ["KeyboardInterrupt"]
    assert kernel.value("model[0].weight.tolist()") == before


def test_plots_and_progress_bars_of_trials_are_not_shown(kernel):
    cell = (
        "import matplotlib.pyplot as plt\nfrom tqdm.auto import tqdm\n"
        "for _ in tqdm(range(3)):\n    model(x).sum().backward()\nplt.plot([1, 2])\nplt.figure()"
    )
    shown = [
        kind for output in kernel.run(f"%%autograd_check --text\n{cell}") for kind in output.get("data", {})
    ]
    assert "image/png" not in shown
    assert WIDGET not in shown


def test_a_cell_may_print_into_an_output_widget(kernel):
    cell = "import ipywidgets\nwith ipywidgets.Output():\n    print('epoch 1')\nmodel(x).sum().backward()"
    kernel.run(f"%%autograd_check -o report\n{cell}")
    assert kernel.value("report.status") == "clean"


def test_await_uses_the_loop_that_earlier_cells_used(kernel):
    kernel.run(
        "requests, batches = asyncio.Queue(), asyncio.Queue()\n"
        "async def serve():\n    while True:\n        await batches.put(await requests.get())\n"
        "server, loop = asyncio.create_task(serve(), name='feeder'), asyncio.get_running_loop()"
    )
    cell = (
        "assert asyncio.get_running_loop() is loop\nfor _ in range(3):\n    await requests.put(x)\n"
        "    model(await asyncio.wait_for(batches.get(), 60)).sum().backward()"
    )
    kernel.run(f"%%autograd_check -o report\n{cell}")
    assert kernel.value("[report.status, [lost.name for lost in report.not_restored]]") == [
        "clean",
        ["requests", "batches", "task 'feeder' (serve)"],
    ]
    kernel.run(f"{cell}\nserver.cancel()")


def test_a_task_that_the_cell_starts_ends_with_the_trial(kernel):
    before = kernel.value("[model[0].weight.tolist(), len(asyncio.all_tasks())]")
    cell = (
        "async def train():\n    while True:\n        model(x).sum().backward(); opt.step()\n"
        "        await asyncio.sleep(0)\nasyncio.create_task(train())\nawait asyncio.sleep(0)"
    )
    kernel.run(f"%%autograd_check\n{cell}")
    assert kernel.value("[model[0].weight.tolist(), len(asyncio.all_tasks())]") == before


def test_cells_and_clicks_that_arrive_during_an_await_wait_for_the_check(kernel):
    kernel.run(
        "import ipywidgets\nseen, button = [], ipywidgets.Button()\n"
        "button.on_click(lambda _: seen.append('click'))"
    )
    click = {"method": "custom", "content": {"event": "click"}}
    message = kernel.client.session.msg(
        "comm_msg", {"comm_id": kernel.value("button.model_id"), "data": click}
    )
    check = kernel.send("%%autograd_check\nawait asyncio.sleep(0.2)\nmodel(x).sum().backward()")
    kernel.client.shell_channel.send(message)
    kernel.send("seen.append('cell')")
    assert not [output for output in kernel.outputs(check) if "ename" in output]
    assert kernel.value("seen") == ["click", "cell"]


def test_an_interrupt_ends_an_await(kernel):
    cell = (
        "asyncio.get_running_loop().call_soon(os.kill, os.getpid(), signal.SIGINT)\nawait asyncio.sleep(600)"
    )
    outputs = list(kernel.outputs(kernel.send(f"%%autograd_check\n{cell}")))
    assert [output["ename"] for output in outputs if "ename" in output] == ["KeyboardInterrupt"]
    kernel.run("await asyncio.sleep(0)")

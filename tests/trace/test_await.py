"""Top-level `await` with no kernel. `tests/notebook/test_kernel.py` has it with one."""

import asyncio

import pytest

from autograd_magic.trace.event_loop import tasks_cancelled, wait_for
from tests.shells import LINEAR_MODEL


def test_a_terminal_keeps_one_loop_from_cell_to_cell(session):
    session.run("import asyncio\nawait asyncio.sleep(0)\nloop = asyncio.get_running_loop()")
    cell = "await loop.run_in_executor(None, int)\nmodel(x).sum().backward()"
    assert session.check(LINEAR_MODEL, cell).status == "clean"


def test_inside_a_task_of_a_running_loop():
    """From Python 3.14, the current task belongs to the thread, and not to the loop."""

    async def cell(answer):
        forgotten.append(asyncio.create_task(asyncio.sleep(600)))
        return await asyncio.wait_for(answer, 600)

    async def shell():
        answer, own = asyncio.get_running_loop().create_future(), asyncio.current_task()
        answer.get_loop().call_soon(answer.set_result, 42)
        with tasks_cancelled():
            assert wait_for(cell(answer)) == 42
            with pytest.raises(asyncio.TimeoutError):
                wait_for(asyncio.wait_for(asyncio.sleep(600), 0))
        assert (asyncio.current_task(), forgotten[0].cancelled()) == (own, True)
        await asyncio.sleep(0)

    forgotten = []
    asyncio.run(shell())

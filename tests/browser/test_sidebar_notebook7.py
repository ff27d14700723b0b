"""The sidebar in Notebook 7, whose shell differs from JupyterLab's."""

import pytest
from playwright.sync_api import expect

from tests.browser.server import new_notebook, serve
from tests.browser.sidebar import Sidebar

pytestmark = pytest.mark.browser

SETUP = """\
import torch
weight = torch.ones(3, requires_grad=True)
def lift(x):
    y = x.exp()
    y += 1
    return y"""
LOOP = "for _ in range(3):\n    loss = lift(weight).sum()\n    loss.backward()\nprint('done')"


def test_check_and_apply(page, tmp_path):
    with serve("notebook", tmp_path, "--expose-app-in-browser") as server:
        page.goto(f"{server.url}notebooks/{server.write(new_notebook([SETUP, LOOP]))}?token={server.token}")
        page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.kernelDisplayStatus === 'idle'"
        )
        setup, loop = (page.locator(".jp-CodeCell .jp-InputPrompt").nth(index) for index in (0, 1))
        setup.click()
        page.keyboard.press("Shift+Enter")
        expect(setup).to_have_text("[1]:")
        loop.click(button="right")
        page.get_by_role("menuitem", name="Check This Cell with Autograd").click()

        sidebar = Sidebar(page)
        expect(sidebar.cards).to_contain_text(["modified-in-place"])
        expect(sidebar.marks).to_contain_text(["y += 1"])
        assert not sidebar.spills()
        sidebar.apply()
        assert "y = y + 1" in sidebar.sources()[0]
        sidebar.run_checked_cell()
        expect(page.locator(".jp-OutputArea-output")).to_have_text("done")
        expect(sidebar.row("loss")).to_contain_text("spent")
        assert sidebar.counts() == [1, 2]

        sidebar.button("Undo").click()
        expect(sidebar.marks).to_contain_text(["y += 1"])
        assert sidebar.sources() == [SETUP, LOOP]
        loop.click()
        page.keyboard.press("ControlOrMeta+Enter")
        expect(page.locator(".jp-OutputArea-output")).to_contain_text("modified by an inplace operation")
        page.goto("about:blank")

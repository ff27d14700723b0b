"""The sidebar in JupyterLab."""

import json
import sys

import pytest
from playwright.sync_api import expect

from tests.browser.cases import cells
from tests.browser.lab import Lab
from tests.browser.sidebar import Sidebar

pytestmark = pytest.mark.browser

LOAD, MODEL, SETUP, TRAIN = cells("core-stateful-lstm")
STORE = "window, self.state = self.rnn(window, self.state)"
WEIGHT = "import torch\nweight = torch.ones(3, requires_grad=True)\nstate = torch.zeros(3)"
LOOP = "for _ in range(3):\n    state = (state + weight).tanh()\n    state.sum().backward()\n"
MARKUP = "<img src=x onerror=window.pwned=1>"
OTHER_KERNEL = """
from ipykernel.kernelapp import IPKernelApp
from ipykernel.kernelbase import Kernel

class Other(Kernel):
    implementation = implementation_version = banner = "other"
    language_info = {"name": "other", "mimetype": "text/plain", "file_extension": ".txt"}

IPKernelApp.launch_instance(kernel_class=Other)
"""


def test_from_a_finding_to_a_clean_run_and_back(lab):
    # The model's cell runs before the extension is loaded, so only its text is known.
    original = [MODEL, LOAD, SETUP, TRAIN]
    lab.create(*original)
    lab.run_all()
    sidebar = Sidebar(lab.page)
    expect(sidebar.marks).to_have_text([STORE, "loss.backward()"])
    expect(lab.page.locator(".agm-has-findings")).to_be_visible()

    sidebar.show()
    expect(sidebar.cards).to_contain_text(["gauge.state carries"])
    assert not sidebar.spills()
    sidebar.button("loss.backward()").click()
    expect(lab.cell(3).locator(".cm-content")).to_be_focused()
    assert sidebar.cursor() == (3, 6)
    sidebar.button(STORE).click()
    expect(lab.cell(0).locator(".cm-content")).to_be_focused()
    assert sidebar.cursor() == (0, 12)

    sidebar.apply()
    expect(sidebar.cards).to_contain_text(["fix applied"])
    expect(sidebar.marks).to_have_count(0)
    fixed, *others = sidebar.sources()
    assert "self.state = tuple(" in fixed
    assert others == original[1:]

    expect(sidebar.banners).to_contain_text("To train, take out its %%autograd_check")
    sidebar.run_checked_cell()
    expect(sidebar.cards.locator(".agm-tag")).to_have_text("clean")
    assert lab.evaluate("report.status") == "'clean'"

    path = lab.save().name
    lab = Lab(lab.page, lab.server)
    lab.open(path)
    sidebar.show().button("Undo").click()
    expect(sidebar.cards.locator(".agm-tag")).to_have_text("carried-state")
    expect(sidebar.marks).to_have_count(2)
    expect(sidebar.banners).to_have_count(0)
    assert sidebar.sources() == original
    lab.run(3)
    assert lab.evaluate("report.findings[0].kind") == "'carried-state'"


def test_check_this_cell_in_two_notebooks_through_a_reload_and_a_restart(lab):
    page = lab.page
    lab.create(WEIGHT, LOOP)
    first = lab.save().name
    lab.run(0)
    assert lab.evaluate("'autograd_magic' in __import__('sys').modules") == "False"
    lab.cell(1).locator(".jp-InputPrompt").click(button="right")
    page.get_by_role("menuitem", name="Check This Cell with Autograd").click()
    sidebar = Sidebar(page)
    expect(sidebar.cards).to_contain_text(["state carries"])
    expect(sidebar.cards.locator(".agm-title")).to_have_text("Cell 2")
    expect(sidebar.cards.locator(".agm-where")).to_have_text(["Cell 2, line 2", "Cell 2, line 3"])
    assert sidebar.sources() == [WEIGHT, LOOP]
    assert lab.evaluate("weight.grad, state.grad_fn") == "(None, None)"

    # A copy has the same cell ids, and a kernel of its own.
    lab.open(lab.copy_of(lab.server.root / first, trusted=False))
    expect(sidebar.tensors).to_contain_text("Nothing holds a graph")
    expect(sidebar.cards).to_have_count(0)
    expect(sidebar.marks).to_have_count(0)
    lab.open(first)
    expect(sidebar.cards).to_have_count(1)

    sidebar.switch.check()
    lab.save()
    gate = lab.server.root / f"{first}.gate"
    sidebar.replace_cells(2, 2, f"import os, time\nwhile not os.path.exists({gate.name!r}): time.sleep(0.1)")
    lab.run(2, wait=False)
    page.wait_for_function("jupyterapp.shell.currentWidget.sessionContext.kernelDisplayStatus === 'busy'")
    lab = Lab(page, lab.server)
    lab.command("docmanager:open", path=first)
    expect(sidebar.show().banners).to_contain_text("As last seen")
    expect(sidebar.switch).to_be_checked()
    expect(sidebar.cards).to_contain_text(["state carries"])
    expect(sidebar.marks).to_have_count(2)

    # A new tab has nothing to go by, and claims nothing.
    page.evaluate("sessionStorage.clear()")
    lab.close()
    lab.command("docmanager:open", path=first)
    expect(sidebar.root.get_by_role("region", name="Findings")).to_contain_text("Waiting for the kernel")
    expect(sidebar.switch).to_be_disabled()
    gate.touch()
    expect(sidebar.cards).to_contain_text(["state carries"])
    expect(sidebar.switch).to_be_checked()
    expect(sidebar.banners).to_have_count(0)

    sidebar.session("restartKernel()")
    expect(sidebar.cards).to_have_count(0)
    expect(sidebar.marks).to_have_count(0)
    expect(sidebar.switch).not_to_be_checked()
    lab.run(0)
    lab.cell(1).locator(".jp-InputPrompt").click()
    lab.command("apputils:activate-command-palette")
    page.keyboard.type("check this cell with")
    page.get_by_role("menuitem", name="Check This Cell with Autograd").click()
    expect(sidebar.cards).to_contain_text(["state carries"])


def test_the_tensors_follow_each_cell_and_watch_mode_leads_to_a_fix(lab):
    logs = f"logs = {{{MARKUP!r}: (weight * weight).sum()}}\nweight.exp()"
    lab.create(WEIGHT, logs, "logs.popitem()[1].backward()", LOOP, "%autograd_watch off")
    requests = []
    lab.page.expose_function("noteRequest", lambda kind: requests.append(kind))
    lab.page.evaluate("""() => {
        const { kernel } = jupyterapp.shell.currentWidget.sessionContext.session;
        kernel.anyMessage.connect((_, { msg, direction }) => {
            if (direction === "send" && msg.content.comm_id) noteRequest(msg.content.data.type);
        });
    }""")
    sidebar = Sidebar(lab.page).show()
    lab.run(0)
    lab.run(1)
    expect(sidebar.row(f"logs[{MARKUP!r}]")).to_have_text(f"logs[{MARKUP!r}]In [2]live20 B")
    expect(sidebar.row("Out[2]")).to_contain_text("12 B")
    assert lab.page.evaluate("window.pwned") is None
    assert not sidebar.spills()

    lab.page.evaluate("jupyterapp.shell.collapseRight()")
    assert "tensors" in requests
    requests.clear()
    lab.run(2)
    assert (lab.evaluate("logs"), requests) == ("{}", [])
    expect(sidebar.show().tensors).not_to_contain_text("logs")

    sidebar.switch.check()
    lab.run(3)
    expect(lab.cell(3).locator(".jp-OutputArea-child").last).to_contain_text("state carries the graph")
    expect(sidebar.row("state")).to_contain_text("spent")
    sidebar.button("Find a verified fix").click()
    sidebar.apply()
    sidebar.run_checked_cell()
    expect(sidebar.cards).to_have_count(0)
    lab.run(4)
    expect(sidebar.switch).not_to_be_checked()


def test_the_empty_states_say_what_is_missing(lab):
    spec = lab.server.root.parent / "JUPYTER_DATA_DIR/kernels/other/kernel.json"
    spec.parent.mkdir(parents=True, exist_ok=True)
    command = [sys.executable, "-c", OTHER_KERNEL, "-f", "{connection_file}"]
    spec.write_text(json.dumps({"argv": command, "display_name": "Other", "language": "other"}))
    sidebar = Sidebar(lab.page).show()
    expect(sidebar.root).to_contain_text("No notebook")

    lab.page.evaluate("jupyterapp.shell.collapseRight()")
    hide, restore = "import sys\nsys.modules['autograd_magic'] = None", "del sys.modules['autograd_magic']"
    lab.kernel = "python3"  # which has not imported torch
    lab.create(hide, restore, LOAD, "%unload_ext autograd_magic")
    lab.run(0)
    expect(sidebar.show().root).to_contain_text("The kernel lacks autograd-magic")
    assert lab.evaluate("hasattr(sys, 'last_value')") == "False"
    lab.run(1)
    expect(sidebar.tensors).to_contain_text("Nothing holds a graph")
    lab.run(2)
    expect(lab.cell(2).locator(".jp-OutputArea-child")).to_have_count(0)
    assert lab.evaluate("'torch' in sys.modules") == "False"
    lab.run(3)
    sidebar.button("Load it again").click()
    expect(sidebar.tensors).to_contain_text("Nothing holds a graph")

    lab.evaluate("setattr(sys.modules['autograd_magic.notebook.sidebar'], 'PROTOCOL', 1)")
    lab.run(2)
    expect(sidebar.root).to_contain_text("The kernel has another version")

    sidebar.session("shutdown()")
    expect(sidebar.root).to_contain_text("No kernel")
    sidebar.session("changeKernel({ name: 'other' })")
    expect(sidebar.root).to_contain_text("Not a Python kernel")

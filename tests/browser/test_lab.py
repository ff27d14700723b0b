"""The magic in JupyterLab."""

import ast
import json
import re

import nbformat
import pytest
from playwright.sync_api import expect

from tests.browser.cases import cells
from tests.browser.lab import Lab
from tests.browser.widget import Widget

pytestmark = pytest.mark.browser

LSTM = cells("core-stateful-lstm")
STATE = "gauge.state, Run 1, iteration 1"
HOSTILE_KEY = "</script><img src=x onerror=window.pwned=1>$x$"
HOSTILE = f"""%%autograd_check --budget 600
state = {{{HOSTILE_KEY!r}: torch.zeros(3)}}
for step in range(3):
    print({HOSTILE_KEY!r})
    state[{HOSTILE_KEY!r}] = (state[{HOSTILE_KEY!r}] + weight).tanh()
    state[{HOSTILE_KEY!r}].sum().backward()"""
CARRIED = """%%autograd_check --budget 600
state = torch.zeros(3)
for step in range(3):
    state = (state + weight).tanh()
    state.sum().backward()"""
WEIGHT = "%load_ext autograd_magic\nimport torch\nweight = torch.ones(3, requires_grad=True)"


def check(lab, sources):
    lab.create(*sources)
    lab.run_all()
    return lab.cell(len(sources) - 1)


def test_the_widget_shows_the_fault_and_its_fix(lab):
    cell = check(lab, LSTM)
    widget = Widget(cell).drawn()
    expect(cell.locator(".agm:visible")).to_have_count(1)
    expect(widget.root.locator(".headline")).to_contain_text("carried-state")
    expect(widget.button(STATE)).to_have_accessible_name(re.compile("at fault$"))
    assert widget.pixels("fault") > 500
    assert not widget.spills()

    widget.click_node(STATE)
    expect(widget.inspector).to_contain_text("window, self.state = self.rnn(window, self.state)")
    expect(widget.inspector).to_contain_text("[2, 3, 8]")
    expect(widget.root.locator(".finding.picked")).to_have_count(1)

    widget.button("After the fix").click()
    assert widget.pixels("fault") == 0
    assert widget.pixels("cut") > 0
    widget.button("Before").click()
    assert widget.pixels("fault") > 500

    widget.button("Copy fixed cell").click()
    expect(widget.button("Copied")).to_be_visible()
    fixed = ast.literal_eval(lab.evaluate("report.repair.edits[0].after"))
    assert lab.page.evaluate("navigator.clipboard.readText()") == fixed

    light_lanes = widget.pixels("lane")
    lab.set_theme("dark")
    expect(widget.root).to_have_css("color-scheme", "dark")
    widget.wait_for_pixels("lane", light_lanes * 0.9)


def test_the_keyboard_is_shared_with_the_notebook(lab):
    sources = cells("core-module-state")
    cell = check(lab, sources)
    widget, keyboard = Widget(cell).drawn(), lab.page.keyboard
    widget.button("Before").focus()
    keyboard.press("Tab")
    keyboard.press("Enter")
    expect(widget.button("After the fix")).to_have_attribute("aria-pressed", "true")
    keyboard.press("Tab")
    expect(widget.nodes.first).to_be_focused()
    for key in ("ArrowRight", "ArrowDown", "Enter"):
        keyboard.press(key)
    expect(widget.picked_nodes).to_be_focused()
    expect(widget.nodes.first).to_have_attribute("aria-pressed", "false")

    # After a click on a node, from another cell's editor, the graph has the keys.
    widget.button("Before").click()
    lab.cell(0).locator(".cm-content").click()
    widget.click_node("at fault")
    expect(widget.picked_nodes).to_be_focused()
    keyboard.press("ArrowDown")
    expect(widget.root.locator(".stage > [aria-pressed=false]:focus")).to_have_count(1)
    keyboard.press("Escape")
    expect(widget.picked_nodes).to_have_count(0)
    expect(cell).to_have_class(re.compile("jp-mod-active"))

    # After a click on a button, the notebook has its own.
    widget.button("Lifetimes").click()
    expect(widget.button("Lifetimes")).to_be_focused()
    with lab.page.expect_response(lambda reply: reply.request.method == "PUT" and ".ipynb" in reply.url):
        keyboard.press("ControlOrMeta+s")
    keyboard.press("Shift+Enter")
    expect(cell.locator(".jp-InputPrompt")).to_have_text(f"[{len(sources) + 1}]:")


def test_colab_and_vs_code_get_one_output_that_works_and_has_a_fallback(lab):
    hosts = [
        "__vsc_ipynb_file__ = 'notebook.ipynb'",
        "del __vsc_ipynb_file__\nimport sys, types\nsys.modules['google.colab'] = types.ModuleType('colab')",
    ]
    lab.create(WEIGHT, hosts[0], CARRIED, hosts[1], CARRIED)
    lab.run_all()
    for index in (2, 4):
        widget = Widget(lab.cell(index)).drawn()
        expect(lab.cell(index).locator(".agm")).to_have_count(1)
        assert widget.pixels("fault") > 500
        widget.click_node("at fault")
        expect(widget.inspector).to_contain_text("state = (state + weight).tanh()")
        widget.button("After the fix").click()
        assert widget.pixels("fault") == 0

    # What those hosts show where they cannot draw the widget.
    saved = nbformat.read(lab.save(), as_version=4).cells
    for index in (2, 4):
        (bundle,) = (output.data for output in saved[index].outputs if output.data["text/html"])
        assert "application/vnd.jupyter.widget-view+json" in bundle
        lab.page.goto("about:blank")
        lab.page.set_content(bundle["text/html"])
        expect(lab.page.get_by_text("Verified")).to_be_visible()
        expect(lab.page.get_by_alt_text("The autograd graph")).to_be_visible()


def test_markup_in_a_key_stays_text(lab):
    cell = check(lab, [WEIGHT, HOSTILE])
    widget = Widget(cell).drawn()
    widget.click_node("at fault")
    expect(widget.root.locator(".headline")).to_contain_text(HOSTILE_KEY)
    expect(widget.inspector).to_contain_text(HOSTILE_KEY)
    expect(cell.locator(".agm-stand-in .headline")).to_contain_text(HOSTILE_KEY)
    expect(lab.page.locator("img[src=x], mjx-container")).to_have_count(0)
    assert lab.page.evaluate("window.pwned") is None


def test_progress_shows_then_gives_way_and_a_re_run_frees_the_widget(lab, tmp_path):
    gate = tmp_path / "gate"
    waiting = f"%%autograd_check --budget 600\nwhile not os.path.exists({str(gate)!r}):\n    time.sleep(0.05)"
    lab.create(f"{WEIGHT}\nimport os, time", f"{waiting}\n(weight * 2).sum().backward()")
    lab.run(0)
    lab.run(1, wait=False)
    cell = lab.cell(1)
    expect(cell.get_by_role("status")).to_be_visible()
    gate.touch()
    expect(cell.locator(".agm-live .status")).to_have_text("clean")
    expect(cell.get_by_role("status")).to_have_count(0)

    open_widgets = "len(get_ipython().kernel.comm_manager.comms)"
    first = lab.evaluate(open_widgets)
    lab.run(1)
    expect(cell.locator(".agm-live")).to_be_visible()
    assert lab.evaluate(open_widgets) == first


def test_a_saved_notebook_is_small_and_reopens_with_no_kernel(lab):
    Widget(check(lab, LSTM)).drawn()
    file = lab.save()
    # JupyterLab leaves the widget's state out by default. Colab saves it.
    state = "__import__('json').dumps(__import__('ipywidgets').Widget.get_manager_state(), indent=1)"
    state = ast.literal_eval(lab.evaluate(state))
    assert file.stat().st_size + len(state) < 100_000

    fresh = Lab(lab.page, lab.server)
    for trusted in (False, True):
        fresh.open(lab.copy_of(file, trusted), kernel=False)
        output = fresh.cell(len(LSTM) - 1).locator(".jp-OutputArea")
        expect(output.get_by_text("Verified")).to_be_visible()
        expect(output.locator("style")).to_have_count(int(trusted))
        expect(output.get_by_alt_text("The autograd graph")).not_to_have_js_property("naturalWidth", 0)
        # Nothing, such as "model not found", follows the report.
        assert output.inner_text().strip().endswith("as they were.")
        expect(output.get_by_role("button")).to_have_count(0)
        fresh.page.set_viewport_size({"width": 600, "height": 1600})
        picture = output.get_by_alt_text("The autograd graph")
        assert picture.evaluate("image => 12 * image.width / image.naturalWidth") > 9.5
        fresh.close()

    # With its state, the widget comes back; but no kernel sends it what draws the repaired program.
    notebook = nbformat.read(file, as_version=4)
    notebook.metadata["widgets"] = {"application/vnd.jupyter.widget-state+json": json.loads(state)}
    nbformat.write(notebook, file)
    fresh.open(lab.copy_of(file, trusted=True))
    widget = Widget(fresh.cell(len(LSTM) - 1))
    widget.button("Learning").click()
    expect(widget.root.get_by_alt_text("What learns from what")).to_be_visible()
    expect(widget.root.get_by_alt_text("The autograd graph")).to_be_hidden()
    expect(widget.root.get_by_role("button", name="After the fix")).to_have_count(0)

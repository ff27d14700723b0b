"""Apply and Undo in JupyterLab. The tests share one page and one kernel, which is emptied for each."""

import pytest
from playwright.sync_api import expect

from tests.browser.conftest import PATIENCE_MS
from tests.browser.lab import Lab
from tests.browser.sidebar import Sidebar

pytestmark = pytest.mark.browser

LOAD = "%load_ext autograd_magic\nimport torch\nfrom torch import nn\ntorch.manual_seed(0);"
NET = """\
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = nn.Linear(2, 4), nn.Linear(4, 1)
        self.state = torch.zeros(4)

    def forward(self, x):
        hidden = torch.tanh(self.body(x) + self.state)
        self.state = hidden
        self.state.detach()
        return self.head(hidden)"""
MODEL = "model = Net()\nx = torch.ones(2)"
OPTIMIZER = "opt = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)"
PRETRAIN = """\
for _ in range(5):
    model.state = torch.zeros(4)
    opt.zero_grad()
    (model(x) - 1).square().sum().backward()
    opt.step()
model.state = torch.zeros(4)"""
SAVE = "path = 'checkpoint.pt'\ntorch.save(model.state_dict(), path)"
TRAIN = """\
for _ in range(3):
    opt.zero_grad()
    (model(x) - 2).square().sum().backward()
    opt.step()"""
CHECK = "%autograd_check --budget 600"
ERROR = "backward through the graph a second time"
PLAIN = [LOAD, NET, MODEL, OPTIMIZER, TRAIN, CHECK]

# What TRAIN should learn from the present weights and momentum, worked out on copies without `forward`.
EXPECTED = """
import copy, torch
def expected(model, opt, x):
    state, model.state = model.state, None
    twin, twin_opt = copy.deepcopy((model, opt))
    model.state = state
    for _ in range(3):
        twin_opt.zero_grad()
        state = torch.tanh(twin.body(x) + state.detach())
        (twin.head(state) - 2).square().sum().backward()
        twin_opt.step()
    return [p.tolist() for p in twin.parameters()]
"""
WEIGHTS = "[p.tolist() for p in model.parameters()]"


class Desk(Sidebar):
    """The sidebar, together with the notebook beside it."""

    def __init__(self, lab):
        super().__init__(lab.page)
        self.lab = lab

    def start(self, *sources, order=None):
        """Run each cell in turn, also past one that fails."""
        self.lab.evaluate("get_ipython().run_line_magic('unload_ext', 'autograd_magic')")
        self.lab.evaluate("get_ipython().reset(new_session=True)")
        self.lab.evaluate("get_ipython().run_line_magic('xmode', 'Minimal')")  # quicker to show
        self.replace_cells(0, len(self.sources()), *sources)
        self.run(*(order or range(len(sources))))

    def run(self, *indices):
        for index in indices:
            self.lab.run(index)

    def outputs(self, index):
        return self.lab.cell(index).locator(".jp-OutputArea-child")

    def expected_weights(self):
        return self.lab.evaluate(f"(exec({EXPECTED!r}, own := {{}}), own['expected'](model, opt, x))[1]")

    def files(self):
        paths = (path for path in self.lab.server.root.iterdir() if path.suffix in (".pt", ".py"))
        return {path.name: (path.stat().st_mtime_ns, path.read_bytes()) for path in paths}

    def press_in(self, index, keys):
        self.lab.cell(index).locator(".cm-content").click()
        self.page.keyboard.press(keys)


@pytest.fixture(scope="module")
def desk(browser, lab_server, warm_kernel):
    with browser.new_context(viewport={"width": 1280, "height": 2400}) as context:
        context.set_default_timeout(PATIENCE_MS)
        context.grant_permissions(["clipboard-read", "clipboard-write"])
        lab = Lab(context.new_page(), lab_server, warm_kernel)
        lab.create(LOAD)
        lab.run(0)
        yield Desk(lab).show()
        lab.page.goto("about:blank")
        lab_server.stop_kernels(context.request)


def pretrained_and_saved(desk):
    desk.start(LOAD, NET, f"{MODEL}\n{OPTIMIZER}", PRETRAIN, SAVE, TRAIN)
    assert "checkpoint.pt" in desk.files()


def optimizer_made_in_a_warm_up(desk):
    desk.start(LOAD, NET, MODEL, f"{OPTIMIZER}\n{PRETRAIN}", TRAIN)


def loaded_and_frozen(desk):
    restore = "model.load_state_dict(torch.load('given.pt'))\nmodel.body.bias.requires_grad_(False);"
    given = "torch.save({key: value + 0.1 for key, value in model.state_dict().items()}, 'given.pt')"
    desk.start(LOAD, NET, MODEL, restore, OPTIMIZER, TRAIN, order=(0, 1, 2))
    desk.lab.evaluate(given)
    desk.run(3, 4, 5)


def class_cell_run_twice(desk):
    desk.start(LOAD, NET, MODEL, OPTIMIZER, PRETRAIN, TRAIN, order=(0, 1, 2, 3, 4, 1, 5))


def models_cell_split(desk):
    desk.start(LOAD, NET, f"{MODEL}\n{OPTIMIZER}", PRETRAIN, TRAIN)
    split(desk, 2, line=2)


def class_cell_split(desk):
    desk.start(LOAD, f"{NET}\n\n{MODEL}\n{OPTIMIZER}", PRETRAIN, TRAIN)
    split(desk, 1, line=12)


def scratch_cell_deleted(desk):
    desk.start(LOAD, NET, MODEL, OPTIMIZER, "peek = Net()\nx = x * 2", PRETRAIN, TRAIN)
    desk.replace_cells(4, 5)


def split(desk, index, line):
    desk.press_in(index, "ControlOrMeta+Home")
    for _ in range(line):
        desk.page.keyboard.press("ArrowDown")
    before = len(desk.sources())
    desk.lab.command("notebook:split-cell-at-cursor")
    assert len(desk.sources()) == before + 1


@pytest.mark.parametrize(
    "prepare",
    [
        pretrained_and_saved,
        optimizer_made_in_a_warm_up,
        loaded_and_frozen,
        class_cell_run_twice,
        models_cell_split,
        class_cell_split,
        scratch_cell_deleted,
    ],
)
def test_after_apply_and_one_run_it_trains_on_from_its_weights_and_no_file_has_changed(desk, prepare):
    prepare(desk)
    train = len(desk.sources()) - 1
    expect(desk.outputs(train)).to_contain_text(ERROR)
    desk.replace_cells(train + 1, train + 1, CHECK)
    desk.run(train + 1)
    sources, counts, files = desk.sources(), desk.counts(), desk.files()
    weights, expected = desk.lab.evaluate(WEIGHTS), desk.expected_weights()

    desk.apply()
    assert desk.lab.evaluate(WEIGHTS) == weights
    desk.run_checked_cell()

    expect(desk.cards).to_have_count(0)
    assert desk.lab.evaluate(WEIGHTS) == expected != weights
    assert desk.files() == files
    assert changed(counts, desk.counts()) == [train]
    assert changed(sources, desk.sources()) == [1]


def changed(before, after):
    return [index for index, (one, other) in enumerate(zip(before, after, strict=True)) if one != other]


def test_the_kernel_follows_ctrl_z_and_redo_and_keeps_what_was_learnt(desk):
    desk.start(*PLAIN)
    expect(desk.row("model.state")).to_contain_text("spent")
    desk.apply()
    expect(desk.banners).to_contain_text("it ran model.state")
    expect(desk.row("model.state")).to_have_count(0)
    desk.run_checked_cell()
    weights = desk.lab.evaluate(WEIGHTS)

    desk.press_in(1, "ControlOrMeta+z")
    expect(desk.marks).to_have_count(2)
    expect(desk.banners).to_have_count(0)
    assert desk.sources() == PLAIN
    assert desk.lab.evaluate(WEIGHTS) == weights
    desk.run(4)
    expect(desk.outputs(4)).to_contain_text(ERROR)

    desk.press_in(1, "ControlOrMeta+Shift+z")
    expect(desk.banners).to_contain_text("Fix applied")
    desk.run_checked_cell()
    expect(desk.outputs(4)).to_have_count(0)


def test_a_refusal_by_the_cells_leaves_the_kernel_alone_and_goes_with_its_cause(desk):
    lift = "def lift(x):\n    y = x.exp()\n    y += 1\n    return y\n"
    loop = "for _ in range(3):\n    state = (state + lift(weight)).tanh()\n    state.sum().backward()\n"
    checked = f"%%autograd_check --budget 600\n# 😀\n{loop}"
    original = [f"{LOAD}\nweight = torch.ones(3, requires_grad=True)\nstate = torch.zeros(3)", lift, checked]
    desk.start(*original)
    code = desk.lab.evaluate("lift.__code__.co_code")
    for locked in (1, 2):
        desk.set_editable(locked, False)
        desk.button("Apply").click()
        expect(desk.alert).to_contain_text(f"In [{locked + 1}] is read-only")
        assert (desk.sources(), desk.lab.evaluate("lift.__code__.co_code")) == (original, code)
        desk.set_editable(locked, True)
        expect(desk.alert).to_have_count(0)

    desk.set_source(2, checked.replace("range(3)", "range(4)"))
    expect(desk.cards).to_contain_text(["In [3] has changed since the check"])
    expect(desk.marks).to_have_count(0)
    expect(desk.button("Apply")).to_have_count(0)
    in_widget = desk.lab.cell(2).get_by_role("button", name="Apply").first
    in_widget.click()
    expect(desk.alert).to_contain_text("In [3] has changed since the check")
    desk.set_source(2, checked)
    expect(desk.alert).to_have_count(0)

    desk.page.evaluate("jupyterapp.shell.collapseRight()")
    in_widget.click()
    expect(desk.banners).to_contain_text("Fix applied to In [2] and In [3]")
    fixed = desk.sources()
    assert changed(original, fixed) == [1, 2]
    assert fixed[2].startswith("%%autograd_check --budget 600\n# 😀\n")
    assert fixed[2].endswith("backward()\n")
    assert desk.lab.evaluate("lift.__code__.co_code") != code

    # Half of a fix is neither state, so the kernel waits to be told.
    desk.press_in(1, "ControlOrMeta+z")
    expect(desk.banners).to_contain_text("The kernel has a fix that the text of In [2] lacks")
    desk.button("Put it in").click()
    assert desk.sources() == fixed
    desk.press_in(1, "ControlOrMeta+z")
    desk.button("Undo").click()
    expect(desk.banners).to_have_count(0)
    assert (desk.sources(), desk.lab.evaluate("lift.__code__.co_code")) == (original, code)


def test_a_cell_edited_while_apply_waits_for_the_kernel_stops_it(desk):
    gate = desk.lab.server.root / "gate"
    wait = "import os, time\nwhile not os.path.exists('gate'): time.sleep(0.1)"
    desk.start(*PLAIN, wait, order=range(6))
    code = desk.lab.evaluate("Net.forward.__code__.co_code")
    desk.lab.run(6, wait=False)
    desk.page.wait_for_function(
        "jupyterapp.shell.currentWidget.sessionContext.kernelDisplayStatus === 'busy'"
    )
    desk.button("Apply").click()
    expect(desk.banners).to_contain_text("once the kernel is free")
    desk.set_source(1, f"{NET}  # mine")
    gate.touch()
    expect(desk.alert).to_contain_text("Not applied: In [2] has been edited but not run")
    assert desk.sources()[1] == f"{NET}  # mine"
    assert desk.lab.evaluate("Net.forward.__code__.co_code") == code


def test_it_says_when_another_check_would_only_find_the_old_code(desk):
    desk.start(*PLAIN)
    check = "%autograd_check --budget 600 --diagnose-only 5"
    desk.set_source(5, check)
    desk.set_source(1, NET.replace("torch.tanh", "torch.sin"))
    expect(desk.cards).to_contain_text(["In [2] has been edited but not run"])
    desk.run(5)
    expect(desk.cards).to_contain_text(["In [2] has been edited but not run"])
    desk.run(1)
    expect(desk.cards).to_contain_text(["In [8] has changed since the check"])
    desk.run(5)
    expect(desk.cards).to_contain_text(["The kernel's objects were made before In [8] was edited"])
    desk.run(2, 3, 5)
    expect(desk.cards.locator(".agm-tag")).to_have_text("carried-state")


def test_a_fix_that_was_typed_in_is_offered_to_the_kernel_and_a_clean_result_follows_its_code(desk):
    desk.start(*PLAIN)
    desk.apply()
    fixed = desk.sources()[1]
    desk.button("Undo").click()
    expect(desk.marks).to_have_count(2)

    desk.set_source(1, fixed)
    expect(desk.cards).to_contain_text(["may still lack it"])
    desk.apply()
    desk.set_source(5, f"{CHECK} 5")
    desk.run(5)
    tag = desk.cards.locator(".agm-tag")
    expect(tag).to_have_text("clean")
    desk.set_source(1, NET.replace("torch.tanh", "torch.sin"))
    expect(tag).to_have_text("outdated")
    desk.run(1)
    expect(desk.banners).to_have_count(0)


def test_a_fix_in_a_module_takes_effect_and_is_called_unsaved_until_it_is_copied_in(desk):
    module, text = desk.lab.server.root / "nets.py", f"import torch\nfrom torch import nn\n\n{NET}\n"
    module.write_text(text)
    desk.start(LOAD, "from nets import Net", MODEL, OPTIMIZER, TRAIN, CHECK)
    expected = desk.expected_weights()
    expect(desk.cards).to_contain_text(["does not write nets.py"])
    desk.lab.cell(5).get_by_role("button", name="Apply").first.click()
    desk.run_checked_cell()
    assert desk.lab.evaluate(WEIGHTS) == expected
    assert module.read_text() == text

    unsaved = desk.banners.filter(has_text="Only the kernel has this fix")
    unsaved.get_by_role("button", name="Copy fixed file").click()
    save = """async () => jupyterapp.serviceManager.contents.save(
        "nets.py", { type: "file", format: "text", content: await navigator.clipboard.readText() })"""
    desk.page.evaluate(save)
    expect(unsaved).to_have_count(0)
    assert "self.state = hidden.detach()" in module.read_text()


def test_a_refusal_by_the_kernel_leaves_the_text_alone_and_offers_a_run_from_the_top(desk):
    original = [LOAD, NET, f"{MODEL}\n{OPTIMIZER}", PRETRAIN, SAVE, TRAIN, CHECK, "del x"]
    desk.start(*original)
    files, kernel = desk.files(), desk.lab.evaluate("__import__('os').getpid()")
    desk.button("Apply").click()
    expect(desk.alert).to_contain_text("The running kernel cannot take this fix")
    assert desk.sources() == original

    dialog = desk.page.get_by_role("dialog")
    desk.button("Run from the top").click()
    listed = ["In [4] trains", "In [5] writes files", "In [6] trains"]
    expect(dialog.get_by_role("listitem")).to_have_text(listed)
    expect(dialog.get_by_role("button", name="Cancel")).to_be_focused()
    dialog.get_by_role("button", name="Cancel").click()
    expect(dialog).to_have_count(0)
    assert (desk.sources(), desk.files()) == (original, files)
    assert desk.lab.evaluate("__import__('os').getpid()") == kernel

    desk.button("Run from the top").click()
    dialog.get_by_role("button", name="Only edit the cells").click()
    expect(desk.cards).to_contain_text(["may still lack it"])
    desk.button("Undo").click()
    assert desk.sources() == original

    desk.button("Run from the top").click()
    dialog.get_by_role("button", name="Edit, restart and run").click()
    expect(desk.cards).to_have_count(0)
    expect(desk.outputs(5)).to_have_count(0)
    expect(desk.lab.cell(5).locator(".jp-InputPrompt")).to_have_text("[6]:")
    assert desk.lab.evaluate("__import__('os').getpid()") != kernel
    assert desk.lab.evaluate("len(In) - 1") == "6"
    expect(desk.outputs(5)).to_have_count(0)
    assert changed(original, desk.sources()) == [1]

    # The report below is from the old kernel, as one in a saved notebook is.
    desk.lab.cell(6).get_by_role("button", name="Apply").first.click()
    expect(desk.alert).to_contain_text("this report is out of date")

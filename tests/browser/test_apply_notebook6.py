"""`%autograd_apply` in Notebook 6, which stands in for Colab. See `make test-colab`."""

import pytest
from playwright.sync_api import expect

from tests.browser.server import new_notebook, serve
from tests.notebook.pretrained import STORIES, TUNE

pytestmark = pytest.mark.browser

STEPS = "print('steps:', int(opt.state[model.body.weight]['step']))"


def test_the_fix_takes_effect_and_its_cell_appears_below(page, tmp_path):
    tune = f"{TUNE}\n{STEPS}"
    checked = f"%%autograd_check --budget 600\n{tune}"
    sources = ["%load_ext autograd_magic", *STORIES["checkpoint"].history, checked, "%autograd_apply"]
    with serve("notebook", tmp_path) as server:
        name = server.write(new_notebook([*sources, "%autograd_apply --undo"]))
        page.goto(f"{server.url}notebooks/{name}?token={server.token}")
        page.wait_for_function("window.Jupyter?.notebook?.kernel?.info_reply.status")
        cells, below = page.locator(".code_cell"), len(sources)

        def run(index):
            page.evaluate(f"Jupyter.notebook.execute_cells([{index}])")
            return cells.nth(index).locator(".output")

        page.evaluate(f"Jupyter.notebook.execute_cell_range(0, {below})")
        expect(cells).to_have_count(below + 2)
        expect(cells.nth(below - 1)).to_contain_text("paste it into In [3]")
        expect(cells.nth(below - 1)).to_contain_text("+ h = h + 1")
        assert page.evaluate(f"Jupyter.notebook.get_cell({below}).get_text()") == tune
        saved = (server.root / "pretrained.pt").stat().st_mtime_ns

        expect(run(below)).to_contain_text("steps: 6")
        expect(run(below + 1)).to_contain_text("Undone")
        expect(run(below)).to_contain_text("modified by an inplace operation")
        assert (server.root / "pretrained.pt").stat().st_mtime_ns == saved

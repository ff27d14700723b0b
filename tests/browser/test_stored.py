"""What an earlier release saved, in today's JupyterLab and on today's page."""

import nbformat
import pytest
from playwright.sync_api import expect

from autograd_magic import Report
from tests.browser.widget import Widget
from tests.promises.stored import REPORTS, each_release, stored

pytestmark = pytest.mark.browser

CHECK, NOTE, TENSORS = 1, 3, 4
FAULT = "state carries iteration 1's graph into iteration 2"


@each_release
def test_a_saved_notebook_shows_all_its_outputs_and_runs_again(lab, tmp_path, release):
    notebook = nbformat.read(REPORTS / release / "notebook.ipynb", as_version=4)
    notebook.metadata.kernelspec.name = lab.kernel
    nbformat.write(notebook, file := tmp_path / "saved.ipynb")

    def assert_shows_all():
        report = lab.cell(CHECK).locator(".jp-OutputArea")
        for text in (FAULT, "Verified", "state = state.detach()"):
            expect(report).to_contain_text(text, use_inner_text=True)
        picture = report.get_by_alt_text("The autograd graph").locator("visible=true")
        expect(picture).not_to_have_js_property("naturalWidth", 0)
        expect(lab.cell(NOTE)).to_contain_text("state carries the graph", use_inner_text=True)
        expect(lab.cell(TENSORS).get_by_role("row", name="state")).to_contain_text("spent")

    lab.open(lab.copy_of(file, trusted=False), kernel=False)
    assert_shows_all()
    lab.close()

    # Trusted, its widget comes back from the saved state, and speaks to today's sidebar.
    lab.open(lab.copy_of(file, trusted=True))
    widget = Widget(lab.cell(CHECK))
    expect(widget.root).to_be_visible()
    assert_shows_all()
    widget.button("Lifetimes").click()
    expect(widget.root.locator(".lifetimes").get_by_role("button", name="state")).to_be_visible()
    widget.button("Copy fixed cell").click()
    expect(widget.button("Copied")).to_be_visible()
    assert "state = state.detach()" in lab.page.evaluate("navigator.clipboard.readText()")
    widget.button("Apply").click()
    expect(widget.root.get_by_role("alert")).to_contain_text("Check the cell again")

    # The old outputs below have brought their styles to the page.
    lab.run(0)
    lab.run(CHECK)
    assert widget.drawn().pixels("fault") > 500
    expect(lab.cell(CHECK).locator(".agm:visible")).to_have_count(1)


@each_release
def test_each_stored_finding_is_drawn(page, tmp_path, release):
    errors = []
    page.on("pageerror", lambda error: errors.append(error))
    for name, data in stored(release, "reports.json").items():
        if data["findings"]:
            Report.from_dict(data).save_html(path := tmp_path / f"{name}.html")
            page.goto(path.as_uri())
            widget = Widget(page).drawn()
            assert widget.pixels("fault") > 0, name
            widget.button("After the fix").click()
            assert widget.pixels("fault") == 0, name
    assert errors == []

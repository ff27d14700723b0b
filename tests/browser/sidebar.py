"""Drives the sidebar, in JupyterLab or Notebook 7."""

import re

from playwright.sync_api import expect

_NOTEBOOK = "jupyterapp.shell.currentWidget"
_IN_FRONT = ".jp-NotebookPanel:not(.lm-mod-hidden, [style*='content-visibility'])"


class Sidebar:
    def __init__(self, page):
        self.page = page
        self.root = page.locator(".agm-sidebar")
        self.cards = self.root.locator(".agm-card")
        self.tensors = self.root.get_by_role("region", name="Tensors that hold a graph")
        self.alert = self.root.get_by_role("alert")
        self.banners = self.root.get_by_role("status")
        self.switch = self.root.get_by_role("switch", name="Watch")
        self.marks = page.locator(f"{_IN_FRONT} .agm-mark")

    def show(self):
        self.page.evaluate("jupyterapp.commands.execute('autograd-magic:show-panel')")
        expect(self.root).to_be_visible()
        return self

    def button(self, name):
        return self.root.get_by_role("button", name=name).locator("visible=true")

    def row(self, name):
        return self.tensors.get_by_role("row").filter(has=self.page.get_by_text(name, exact=True))

    def sources(self):
        return self.page.evaluate(f"{_NOTEBOOK}.content.widgets.map(cell => cell.model.sharedModel.source)")

    def counts(self):
        return self.page.evaluate(f"{_NOTEBOOK}.content.widgets.map(cell => cell.model.executionCount)")

    def replace_cells(self, start, end, *sources):
        script = f"""([start, end, sources]) => {{
            const {{ sharedModel }} = {_NOTEBOOK}.model;
            sharedModel.insertCells(end, sources.map(source => ({{ cell_type: "code", source }})));
            if (end > start) sharedModel.deleteCellRange(start, end);
        }}"""
        self.page.evaluate(script, [start, end, sources])

    def apply(self):
        """Click Apply, and wait for the kernel and the cells to have the fix."""
        self.button("Apply").click()
        expect(self.banners.filter(has_text="Fix applied")).to_be_visible()

    def run_checked_cell(self):
        """Click the banner's button, and wait for the cell to start."""
        self.button(re.compile(r"^Run (In|Cell)")).click()
        expect(self.banners.filter(has_text="left to run")).to_have_count(0)

    def _on_cell(self, index, action, value=None):
        script = f"([index, value]) => {{ const cell = {_NOTEBOOK}.content.widgets[index].model; {action} }}"
        self.page.evaluate(script, [index, value])

    def set_source(self, index, source):
        self._on_cell(index, "cell.sharedModel.setSource(value)", source)

    def set_editable(self, index, editable):
        self._on_cell(index, "cell.setMetadata('editable', value)", editable)

    def cursor(self):
        """The active cell's index, and the cursor's line in it, counted from 1."""
        script = "book => [book.activeCellIndex, book.activeCell.editor.getCursorPosition().line + 1]"
        return tuple(self.page.evaluate(f"({script})({_NOTEBOOK}.content)"))

    def session(self, call):
        self.page.evaluate(f"async () => {{ await {_NOTEBOOK}.sessionContext.{call} }}")

    def spills(self):
        script = """root => [root, ...root.querySelectorAll('.agm-scroll, .agm-card, .agm-diff')]
            .some(node => node.scrollWidth > node.clientWidth)"""
        return self.root.evaluate(script)

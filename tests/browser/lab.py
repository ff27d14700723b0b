"""Drives JupyterLab in a page."""

import json

import nbformat

from tests.browser.server import new_notebook

OPTIONS = (
    "--expose-app-in-browser",
    "--LabApp.extension_manager=readonly",
    "--LabApp.news_url=None",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
)
_PANEL = "jupyterapp.shell.currentWidget"


class Lab:
    """Methods act on the notebook that was opened last."""

    def __init__(self, page, server, kernel="python3"):
        self.page = page
        self.server = server
        self.kernel = kernel  # of the notebooks that it creates
        self._configure("@jupyterlab/apputils-extension:notification", fetchNews="false")
        self._configure("@jupyterlab/apputils-extension:themes", theme="JupyterLab Light")
        page.goto(f"{server.url}lab?reset&token={server.token}")
        page.wait_for_function("window.jupyterapp?.restored.then(() => true)")
        page.evaluate("jupyterapp.shell.collapseLeft()")

    def _configure(self, plugin, **settings):
        url = f"{self.server.url}lab/api/settings/{plugin}?token={self.server.token}"
        assert self.page.request.put(url, data={"raw": json.dumps(settings)}).ok

    def create(self, *sources):
        self.open(self.server.write(new_notebook(sources, self.kernel)))

    def open(self, path, kernel=True):
        preference = {"shouldStart": kernel, "canStart": kernel}
        self.command("docmanager:open", path=path, kernelPreference=preference)
        self.page.wait_for_function(
            f"path => {_PANEL}?.context?.path === path && {_PANEL}.isRevealed", arg=path
        )
        if kernel:
            self.page.wait_for_function(f"{_PANEL}.sessionContext.kernelDisplayStatus === 'idle'")

    def close(self):
        self.page.evaluate(f"{_PANEL}.dispose()")

    def command(self, command, **arguments):
        script = "async ([command, args]) => { await jupyterapp.commands.execute(command, args) }"
        self.page.evaluate(script, [command, arguments])

    def cell(self, index):
        return self.page.locator(".jp-NotebookPanel:visible").locator(
            f".jp-Cell[data-windowed-list-index='{index}']"
        )

    def run_all(self):
        self.command("notebook:run-all-cells")

    def run(self, index, wait=True):
        self.page.evaluate(f"index => {{ {_PANEL}.content.activeCellIndex = index }}", index)
        if wait:
            self.command("notebook:run-cell")
        else:
            self.page.evaluate("() => { jupyterapp.commands.execute('notebook:run-cell') }")

    def evaluate(self, expression):
        """The repr of an expression in the kernel."""
        script = f"""async value => {{
            const request = {{ code: "", silent: true, user_expressions: {{ value }} }};
            const reply = await {_PANEL}.sessionContext.session.kernel.requestExecute(request).done;
            return reply.content.user_expressions.value;
        }}"""
        result = self.page.evaluate(script, expression)
        assert result["status"] == "ok", result
        return result["data"]["text/plain"]

    def save(self):
        """Save the notebook, and return its file."""
        path = self.page.evaluate(f"{_PANEL}.context.save().then(() => {_PANEL}.context.path)")
        return self.server.root / path

    def copy_of(self, file, trusted):
        """A new name for a saved notebook, as if the user, or else a stranger, had run it."""
        notebook = nbformat.read(file, as_version=4)
        notebook.metadata["title"] = "A copy"  # so that the original's signature does not cover it
        name = self.server.write(notebook)
        if trusted:
            for cell in notebook.cells:
                cell.metadata["trusted"] = True
            url = f"{self.server.url}api/contents/{name}?token={self.server.token}"
            assert self.page.request.put(url, data={"type": "notebook", "content": notebook}).ok
        return name

    def set_theme(self, theme):
        self.command("apputils:change-theme", theme=f"JupyterLab {theme.title()}")
        self.page.locator(f"body[data-jp-theme-name='JupyterLab {theme.title()}']").wait_for(state="attached")
        self.page.locator("#jupyterlab-splash").wait_for(state="detached")

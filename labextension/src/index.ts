/** The plugin: it adds the panel, its commands and the editors' marks to JupyterLab or Notebook. */
import { JupyterFrontEnd, JupyterFrontEndPlugin, ILayoutRestorer } from "@jupyterlab/application";
import { ICommandPalette } from "@jupyterlab/apputils";
import { EditorExtensionRegistry, IEditorExtensionRegistry } from "@jupyterlab/codemirror";
import { INotebookTracker, NotebookPanel } from "@jupyterlab/notebook";

import { marksExtension } from "./marks";
import { SidebarModel } from "./model";
import { icon, SidebarPanel } from "./panel";
import { offerApply } from "./widget";

const CHECK_CELL = "autograd-magic:check-cell";
const SHOW_PANEL = "autograd-magic:show-panel";
const SIDEBAR_RANK = 600;
const MENU_RANK = 11;

function activate(
  app: JupyterFrontEnd,
  notebooks: INotebookTracker,
  editors: IEditorExtensionRegistry,
  palette: ICommandPalette | null,
  restorer: ILayoutRestorer | null,
): void {
  const models = new WeakMap<NotebookPanel, SidebarModel>();
  const modelOf = (notebook: NotebookPanel) => {
    const model = models.get(notebook) ?? new SidebarModel(notebook);
    models.set(notebook, model);
    return model;
  };
  const current = () => notebooks.currentWidget && modelOf(notebooks.currentWidget);

  const panel = new SidebarPanel();
  app.shell.add(panel, "right", { rank: SIDEBAR_RANK });
  restorer?.add(panel, panel.id);
  // Every notebook gets its model at once, to answer the kernel when the user runs %load_ext.
  notebooks.forEach(modelOf);
  notebooks.widgetAdded.connect((_, notebook) => modelOf(notebook));
  notebooks.currentChanged.connect(() => panel.follow(current()));
  panel.follow(current());
  app.serviceManager.contents.fileChanged.connect(() =>
    notebooks.forEach((one) => modelOf(one).noteSavedFile()),
  );

  const show = () => {
    if (!panel.isVisible) app.shell.activateById(panel.id);
    // Notebook 7 does not open a side panel to activate it.
    if (!panel.isVisible) (app.shell as { expandRight?: (id: string) => void }).expandRight?.(panel.id);
  };

  app.commands.addCommand(SHOW_PANEL, { label: "Show Autograd Panel", execute: show });
  app.commands.addCommand(CHECK_CELL, {
    label: "Check This Cell with Autograd",
    caption: "Dry-run the cell, and look for a graph that outlives its iteration",
    icon: ({ isPalette }) => (isPalette ? undefined : icon),
    isEnabled: () => Boolean(current()?.activeCell && current()?.canCheck),
    execute: () => {
      show();
      return current()?.check();
    },
  });
  app.contextMenu.addItem({ command: CHECK_CELL, selector: ".jp-Notebook .jp-CodeCell", rank: MENU_RANK });
  palette?.addItem({ command: CHECK_CELL, category: "Autograd", args: { isPalette: true } });
  palette?.addItem({ command: SHOW_PANEL, category: "Autograd" });

  editors.addExtension({
    name: "autograd-magic:marks",
    factory: ({ model, inline }) =>
      inline ? EditorExtensionRegistry.createImmutableExtension(marksExtension(model)) : null,
  });

  offerApply((element) => {
    const notebook = notebooks.find(({ node }) => node.contains(element));
    return notebook && modelOf(notebook);
  }, show);
}

const plugin: JupyterFrontEndPlugin<void> = {
  id: "autograd-magic:sidebar",
  description: "Shows autograd-magic's findings and the tensors that hold a graph, and applies fixes.",
  autoStart: true,
  requires: [INotebookTracker, IEditorExtensionRegistry],
  optional: [ICommandPalette, ILayoutRestorer],
  activate,
};

export default plugin;

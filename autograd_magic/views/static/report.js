import { addActions, copyAction } from "./actions.js";
import { setPressed } from "./dom.js";
import { GraphView } from "./graph.js";
import { describe } from "./inspector.js";
import { shareKeys } from "./keys.js";
import { NOTHING, overlap, selectFinding, selectNode, selectTensors } from "./selection.js";

/**
 * Shows the interactive report in `parent`, and returns a function that takes it down.
 *
 * `loadVis` gives a promise of vis-network; until it is kept, the static picture shows.
 * `actions` are the buttons on each edit of a repair: see actions.js.
 */
export function mountReport(parent, data, { loadVis, actions = [copyAction] }) {
  // eslint-disable-next-line no-restricted-properties -- the templates escaped it
  parent.innerHTML = data.markup;
  const root = parent.querySelector(".agm");
  const all = (selector) => [...root.querySelectorAll(selector)];
  const teardown = new AbortController();
  const state = { view: data.view, stage: "before", selection: NOTHING };
  let graphView;

  const parameters = data.tensors.filter(({ role }) => role === "parameter").map(({ name }) => name);
  const tensorsOf = ({ dataset }) => (dataset.tensor ? [dataset.tensor] : parameters);
  const select = (selection) => update({ selection });

  function update(change) {
    const { view, selection } = Object.assign(state, change);
    // The repaired program is drawn only by vis-network, which a page with no kernel never gets.
    const hasAfter = graphView && `${view} after` in data.figures;
    const stage = hasAfter ? state.stage : "before";
    const name = `${view} ${stage}`;
    for (const panel of all("[data-panel]")) panel.hidden = panel.dataset.panel !== view;
    for (const part of all("[data-figure]")) part.hidden = part.dataset.figure !== name;
    for (const frame of all(".graph")) frame.hidden = !(name in data.figures);
    for (const group of all("[data-stages]")) group.hidden = !hasAfter;
    for (const button of all("[data-view]")) setPressed(button, button.dataset.view === view);
    for (const button of all("[data-stage]")) setPressed(button, button.dataset.stage === stage);
    for (const finding of all("[data-finding]"))
      markPicked(finding, selection.findings.includes(Number(finding.dataset.finding)));
    for (const button of all("[data-tensor]"))
      markPicked(button.closest("tr"), overlap(tensorsOf(button), selection.tensors));
    root.querySelector(".inspector")?.replaceChildren(...describe(selection, data));
    if (name in data.figures) graphView?.show(data.figures[name], selection);
  }

  for (const button of all("[data-view]")) {
    // A node belongs to one picture; its finding and its tensors are in the others too.
    button.onclick = () =>
      update({ view: button.dataset.view, selection: { ...state.selection, node: undefined } });
  }
  for (const button of all("[data-stage]")) {
    button.onclick = () => update({ stage: button.dataset.stage, selection: NOTHING });
  }
  for (const finding of all("[data-finding]"))
    finding.onclick = () => select(selectFinding(data, Number(finding.dataset.finding)));
  for (const button of all("[data-tensor]")) {
    button.closest("tr").onclick = () => select(selectTensors(data, tensorsOf(button)));
  }
  shareKeys(root, () => select(NOTHING), teardown.signal);
  addActions(root, data.repairs, actions);
  update({});

  const [figure] = Object.values(data.figures);
  if (figure) {
    loadVis().then((vis) => {
      if (teardown.signal.aborted) return;
      const on = {
        node: (node) => select(state.selection.node === node ? NOTHING : selectNode(data, node)),
        finding: (index) => select(selectFinding(data, index)),
        nothing: () => select(NOTHING),
      };
      graphView = new GraphView(root.querySelector(".graph"), vis, figure.options, on, teardown.signal);
      update({});
    });
  }
  return () => teardown.abort();
}

function markPicked(container, picked) {
  container.classList.toggle("picked", picked);
  for (const button of container.querySelectorAll("button")) setPressed(button, picked);
}

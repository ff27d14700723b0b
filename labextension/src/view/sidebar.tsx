import React from "react";

import { SidebarModel } from "../model";
import { Banners } from "./banners";
import { CardView } from "./card";
import { Button, Remarks } from "./parts";
import { TensorsView } from "./tensors";

const WAITING = "Waiting for the kernel…";
const EMPTY_STATES = {
  "no-notebook": ["No notebook", "Open a notebook to see which tensors hold an autograd graph."],
  "no-kernel": ["No kernel", "Start a Python kernel for this notebook."],
  "other-language": [
    "Not a Python kernel",
    "This panel looks at PyTorch's graphs, so it needs a Python kernel.",
  ],
  missing: [
    "The kernel lacks autograd-magic",
    "It runs in another environment than Jupyter does. " +
      "Install the package there, with `%pip install` in a cell.",
  ],
  "other-version": [
    "The kernel has another version",
    "Install the same version of autograd-magic for the kernel and for Jupyter, restart the kernel, " +
      "and reload this page. The magics work meanwhile.",
  ],
  unloaded: ["Unloaded", "`%unload_ext` has removed autograd-magic from the kernel."],
} as const;

export function SidebarView({ model }: { model: SidebarModel | null }): React.JSX.Element {
  const status = model?.status ?? "no-notebook";
  return (
    <>
      <header className="agm-row">
        <h2>Autograd</h2>
        <span className="agm-muted agm-notebook">{model?.panel.title.label}</span>
      </header>
      {status !== "ready" && status !== "asking" && status !== "unconnected" ? (
        <div className="agm-empty">
          <h3>{EMPTY_STATES[status][0]}</h3>
          <Remarks texts={[EMPTY_STATES[status][1]]} />
          {status === "unloaded" && <Button onClick={() => void model?.connect()}>Load it again</Button>}
        </div>
      ) : (
        model && <NotebookView model={model} />
      )}
    </>
  );
}

function NotebookView({ model }: { model: SidebarModel }): React.JSX.Element {
  const { results, state, tensors } = model;
  return (
    <>
      <div className="agm-row agm-controls">
        <Button disabled={!model.canCheck || !model.activeCell} onClick={() => void model.check()}>
          Check this cell
        </Button>
        <label title="Diagnose a graph error as soon as a cell dies of one">
          Watch
          <input
            type="checkbox"
            role="switch"
            checked={state?.watching ?? false}
            disabled={!state}
            onChange={(event) => void model.setWatching(event.target.checked)}
          />
        </label>
      </div>
      <Banners model={model} />
      <div className="agm-scroll">
        <section aria-label="Findings">
          <h2>Findings</h2>
          {results.map((result) => (
            <CardView key={result.card.id} model={model} result={result} />
          ))}
          {!results.length && (
            <Remarks texts={[state ? "None. Select a cell that trains, and check it." : WAITING]} />
          )}
        </section>
        <section aria-label="Tensors that hold a graph">
          <h2>Tensors that hold a graph</h2>
          {tensors ? <TensorsView model={model} table={tensors} /> : <Remarks texts={[WAITING]} />}
        </section>
      </div>
    </>
  );
}

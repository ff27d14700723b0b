import React from "react";

import { splitMagic } from "../cells";
import { editsOfCells } from "../fixer";
import { SidebarModel } from "../model";
import { Edit } from "../protocol";
import { Diff } from "./fix";
import { Button, Dismiss, Prose, Remarks, series } from "./parts";

export function Banners({ model }: { model: SidebarModel }): React.JSX.Element {
  const { problem, state, fixer } = model;
  const isFromStorage = state && model.status === "asking";
  const progress =
    model.progress ?? fixer.pending ?? (isFromStorage && "As last seen: waiting for the kernel");
  return (
    <div className="agm-banners">
      {progress && (
        <p className="agm-banner agm-progress" role="status">
          <Prose text={progress} />…
        </p>
      )}
      {problem && (
        <div className="agm-banner agm-row agm-warning" role="alert">
          <span>
            <Prose text={problem.text} />
          </span>
          <Dismiss onClick={() => model.setProblem(null)} />
        </div>
      )}
      {!fixer.pending && <AppliedBanner model={model} />}
      {state?.unsaved.map((edit) => (
        <UnsavedBanner key={edit.file} edit={edit} />
      ))}
    </div>
  );
}

function AppliedBanner({ model }: { model: SidebarModel }): React.JSX.Element | null {
  const choice = model.applied;
  if (!choice) return null;
  const { result, fix, remarks, hasRun } = choice;
  const { fixer } = model;
  const edits = editsOfCells(fix);
  const titles = (some: Edit[]) => series(some.map((edit) => result.titleOfEdit(edit)));
  const lacking = edits.filter((edit) => result.side(edit) === "before");
  const undo = <Button onClick={() => void fixer.undo(choice)}>Undo</Button>;
  const news = `${result.card.id} ${lacking.length}`;
  const dismiss = <Dismiss onClick={() => model.acknowledge(news)} />;
  if (model.acknowledged === news) return null;
  if (lacking.length) {
    return (
      <div className="agm-banner agm-warning" role="status">
        <div className="agm-row">
          <span>The kernel has a fix that the text of {titles(lacking)} lacks.</span>
          {dismiss}
        </div>
        <div className="agm-buttons">
          <Button primary onClick={() => fixer.write(choice, "after")}>
            Put it in
          </Button>
          {undo}
        </div>
      </div>
    );
  }
  // Once a cell of the fix has been edited further, there is nothing left to undo it from.
  const canUndo = edits.every((edit) => result.side(edit));
  if (hasRun && !canUndo) return null;
  const { header } = splitMagic(result.checked?.sharedModel.getSource() ?? "");
  const isDryRun = header !== "" && !header.includes("--then-run");
  return (
    <div className={hasRun ? "agm-banner agm-outdated" : "agm-banner agm-clean"} role="status">
      <div className="agm-row">
        <span>
          <strong>Fix applied to {edits.length ? titles(edits) : "the kernel"}.</strong>
          {!hasRun && ` Your weights are as they were, and only ${result.checkedTitle} is left to run.`}
          {!hasRun && isDryRun && <Prose text=" To train, take out its `%%autograd_check`." />}
        </span>
        {hasRun && undo}
        {dismiss}
      </div>
      {!hasRun && <Remarks texts={remarks} />}
      {!hasRun && (
        <div className="agm-buttons">
          <Button primary onClick={() => void fixer.run(choice)}>
            Run {result.checkedTitle}
          </Button>
          {canUndo && undo}
        </div>
      )}
    </div>
  );
}

function UnsavedBanner({ edit }: { edit: Edit }): React.JSX.Element {
  return (
    <div className="agm-banner agm-warning" role="status">
      Only the kernel has this fix. Copy it into <code>{edit.title}</code>, or a restart will lose it.
      <Diff edit={edit} title={edit.title} toCopy />
    </div>
  );
}

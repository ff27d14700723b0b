/** Say what a run from the top would do, before it is done. */
import { Dialog, showDialog } from "@jupyterlab/apputils";
import React from "react";

import type { Choice } from "../fixer";
import { Effects } from "../protocol";

type Surveyed = Partial<Effects> & { title: string };

export async function askToRunFromTop(
  { result, fix }: Choice,
  cells: Surveyed[],
): Promise<"cancel" | "edit" | "run"> {
  const risks = cells.filter(({ trains, writes }) => trains === true || writes);
  const canEdit = fix.edits.some((edit) => result.side(edit) === "before");
  const edit = Dialog.createButton({ label: "Only edit the cells", accept: false });
  const run = Dialog.warnButton({ label: canEdit ? "Edit, restart and run" : "Restart and run" });
  const body = (
    <div className="agm-dialog">
      <p>
        A restart <strong>loses every variable</strong>, trained weights too. Then the cells down to{" "}
        {result.checkedTitle} run for real.{risks.length > 0 && " As far as their text shows:"}
      </p>
      <ul>
        {risks.map(({ title, trains, writes }, index) => (
          <li key={index}>
            <strong>{title}</strong>{" "}
            {[trains && "trains", writes && "writes files"].filter(Boolean).join(" and ")}
          </li>
        ))}
      </ul>
    </div>
  );
  const buttons = [Dialog.cancelButton(), ...(canEdit ? [edit] : []), run];
  const { button } = await showDialog({
    title: "Run the notebook from the top?",
    body,
    buttons,
    defaultButton: 0,
  });
  return button.label === run.label ? "run" : button.label === edit.label ? "edit" : "cancel";
}

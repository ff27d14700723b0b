/** Edit the cells of a fix: all of them or none. */
import { ICodeCellModel } from "@jupyterlab/cells";

import { splitMagic } from "./cells";
import { Edit, Side } from "./protocol";
import { Result } from "./result";

export class Refusal extends Error {}

/** A function that makes each cell read as on one side of its edit. Throws a `Refusal` if any cell cannot. */
export function writerOf(result: Result, edits: Edit[], side: Side): () => void {
  const writes = edits.flatMap((edit) => {
    const [cell, title, now] = [result.cell(edit.cell), result.titleOfEdit(edit), result.side(edit)];
    if (!cell) throw new Refusal(`${title} is no longer in this notebook.`);
    if (!now) throw new Refusal(`${title} has changed since.`);
    if (now === side) return [];
    if (cell.getMetadata("editable") === false) throw new Refusal(`${title} is read-only.`);
    const source = cell.sharedModel.getSource();
    const { header, body } = splitMagic(source);
    return () => write(cell, source, header + edit[side].trimEnd() + body.slice(body.trimEnd().length));
  });
  return () => writes.forEach((perform) => perform());
}

/** Replaces only the lines that differ, as one step of the cell's own undo history. */
function write(cell: ICodeCellModel, before: string, after: string): void {
  const old = before.split(/(?<=\n)/);
  const next = after.split(/(?<=\n)/);
  let start = 0;
  while (old.length && old[0] === next[0]) {
    start += old.shift()?.length ?? 0;
    next.shift();
  }
  while (old.length && old.at(-1) === next.at(-1)) {
    old.pop();
    next.pop();
  }
  const { undoManager } = cell.sharedModel as { undoManager?: { stopCapturing(): void } | null };
  undoManager?.stopCapturing();
  cell.sharedModel.updateSource(start, start + old.join("").length, next.join(""));
  undoManager?.stopCapturing();
}

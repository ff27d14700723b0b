/** Find the cells that the kernel speaks of, and read their text. */
import { ICodeCellModel, isCodeCellModel } from "@jupyterlab/cells";
import { Notebook } from "@jupyterlab/notebook";

import { CellName, CheckedCell } from "./protocol";

const MAGIC_LINE = /^\s*%%autograd_check\b[^\n]*\n?/;

export function codeCells(notebook: Notebook): ICodeCellModel[] {
  return notebook.widgets.map((cell) => cell.model).filter(isCodeCellModel);
}

/** A cell's `%%autograd_check` line, if it has one, and the rest. */
export function splitMagic(source: string): { header: string; body: string } {
  const header = MAGIC_LINE.exec(source)?.[0] ?? "";
  return { header, body: source.slice(header.length) };
}

/** Whether a cell has this text, but for blank lines at its end, which the kernel's history drops. */
export function readsAs(cell: ICodeCellModel, text: string): boolean {
  return splitMagic(cell.sharedModel.getSource()).body.trimEnd() === text.trimEnd();
}

/** A line's number in the editor, counted from 1, given its number below the magic's line. */
export function lineInEditor(cell: ICodeCellModel, line: number): number {
  return line + splitMagic(cell.sharedModel.getSource()).header.split("\n").length - 1;
}

/** The one cell that has a name's id; failing that, its text and count. None if several fit. */
export function findCell(cells: ICodeCellModel[], name: CellName | CheckedCell): ICodeCellModel | undefined {
  const hasId = (cell: ICodeCellModel) => cell.id === name.id;
  const hasCount = (cell: ICodeCellModel) => name.count !== null && cell.executionCount === name.count;
  const hasText = (cell: ICodeCellModel) => "text" in name && readsAs(cell, name.text);
  // A notebook in an old format gets new ids whenever it is opened.
  const tests = [hasId, (cell: ICodeCellModel) => hasCount(cell) && hasText(cell)];
  if (name.id === null) tests.push(hasText, hasCount);
  return tests.map((test) => cells.filter(test)).find((found) => found.length === 1)?.[0];
}

/** What to call a cell: its prompt, else the count that it had, else its number in the status bar. */
export function titleOf(notebook: Notebook, cell: ICodeCellModel | undefined, count: number | null): string {
  const shown = cell?.executionCount ?? count;
  if (shown !== null) return `In\u00a0[${shown}]`;
  return cell ? `Cell\u00a0${notebook.widgets.findIndex(({ model }) => model === cell) + 1}` : "A cell";
}

/** Makes a cell the only selected one. False if the notebook does not have it. */
export function select(notebook: Notebook, id: string): boolean {
  const index = notebook.widgets.findIndex((cell) => cell.model.id === id);
  if (index < 0) return false;
  notebook.deselectAll();
  notebook.activeCellIndex = index;
  return true;
}

export async function goTo(notebook: Notebook, cell: ICodeCellModel, line?: number): Promise<void> {
  const widget = select(notebook, cell.id) ? notebook.activeCell : null;
  if (!widget) return;
  await notebook.scrollToItem(notebook.activeCellIndex, "smart");
  if (line === undefined) return;
  widget.inputHidden = false;
  await widget.ready;
  const editor = widget.editor;
  if (!editor) return;
  const index = Math.min(lineInEditor(cell, line), editor.lineCount) - 1;
  const position = { line: index, column: Math.max(0, editor.getLine(index)?.search(/\S/) ?? 0) };
  notebook.mode = "edit";
  editor.focus();
  editor.setCursorPosition(position);
  editor.revealPosition(position);
}

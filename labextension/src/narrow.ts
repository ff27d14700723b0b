/** Follow a cell that has been split since it ran: the code is the same, but spread over several cells. */
import { ICodeCellModel } from "@jupyterlab/cells";

import { Card, Edit, Line } from "./protocol";

/** One of the cells that a text has been split into, with the text before it and after it. */
interface Part {
  id: string;
  head: string;
  tail: string;
}

/** The card with one of its cells narrowed to the part that its edits are in, if there is such a part. */
export function narrowed(
  card: Card,
  position: number,
  cells: ICodeCellModel[],
): { card: Card; id: string } | undefined {
  const edits = card.fixes.flatMap((fix) => fix.edits).filter(({ cell }) => cell === position);
  const texts = [card.cells[position]?.text ?? "", ...edits.map(({ after }) => after)].map((text) =>
    text.trimEnd(),
  );
  const part = texts
    .flatMap((text) => partsOf(text, cells))
    .find(({ head, tail }) => texts.every((text) => text.startsWith(head) && text.endsWith(tail)));
  if (!part) return undefined;

  const withinPart = (text: string) => text.slice(part.head.length, text.trimEnd().length - part.tail.length);
  const [first, length] = [part.head.split("\n").length, withinPart(texts[0] ?? "").split("\n").length];
  const moveEdit = (edit: Edit) =>
    edit.cell === position
      ? { ...edit, before: withinPart(edit.before), after: withinPart(edit.after) }
      : edit;
  const moveLine = (line: Line) => {
    if (line.cell !== position) return line;
    const number = line.line - first + 1;
    return number >= 1 && number <= length ? { ...line, line: number } : { ...line, cell: null };
  };
  return {
    id: part.id,
    card: {
      ...card,
      cells: card.cells.map((cell, index) =>
        index === position ? { ...cell, text: withinPart(cell.text) } : cell,
      ),
      findings: card.findings.map((finding) => ({ ...finding, lines: finding.lines.map(moveLine) })),
      fixes: card.fixes.map((fix) => ({ ...fix, edits: fix.edits.map(moveEdit) })),
    },
  };
}

/** Two or more cells in a row that together read as the text, but for blank lines between them. */
function partsOf(text: string, cells: ICodeCellModel[]): Part[] {
  for (const first of cells.keys()) {
    const parts: Part[] = [];
    let end = 0;
    for (const cell of cells.slice(first)) {
      const source = cell.sharedModel.getSource().trimEnd();
      if (!source && parts.length) continue;
      const start = text.indexOf(source, end);
      if (!source || start < 0 || text.slice(end, start).trim()) break;
      end = start + source.length;
      parts.push({ id: cell.id, head: text.slice(0, start), tail: text.slice(end) });
      if (end === text.length) return parts.length > 1 ? parts : [];
    }
  }
  return [];
}

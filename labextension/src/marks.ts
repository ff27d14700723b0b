/** Mark the lines at fault in the cells' editors. */
import { Extension } from "@codemirror/state";
import { Decoration, DecorationSet, EditorView, ViewPlugin, ViewUpdate } from "@codemirror/view";
import { Signal } from "@lumino/signaling";

import { lineInEditor } from "./cells";
import { Severity } from "./protocol";
import { Result } from "./result";

interface Mark {
  line: number;
  severity: Severity;
  hint: string;
}

/** Each cell's marks. The key is its model, since an editor is made only when its cell scrolls into view. */
const marks = new WeakMap<object, Mark[]>();
const changed = new Signal<object, object>({});

export function markLines(cells: object[], results: Result[]): void {
  const wanted = new Map<object, Mark[]>();
  for (const result of results.filter(({ outdated }) => !outdated)) {
    for (const { severity, message, lines } of result.card.findings) {
      for (const { cell: position, line, label } of lines) {
        const cell = result.cell(position);
        if (!cell) continue;
        const mark = {
          line: lineInEditor(cell, line),
          severity,
          hint: `${message}: ${label}`.replaceAll("`", ""),
        };
        wanted.set(cell, [...(wanted.get(cell) ?? []), mark]);
      }
    }
  }
  for (const cell of cells) {
    const next = wanted.get(cell) ?? [];
    if (JSON.stringify(next) === JSON.stringify(marks.get(cell) ?? [])) continue;
    marks.set(cell, next);
    changed.emit(cell);
  }
}

export function marksExtension(model: object): Extension {
  class Marker {
    decorations: DecorationSet = Decoration.none;
    private drawn: Mark[] | undefined;

    constructor(view: EditorView) {
      this.draw(view);
      changed.connect((_, cell) => {
        if (cell === model) view.dispatch({});
      }, this);
    }

    update({ view, changes }: ViewUpdate): void {
      if (marks.get(model) === this.drawn) this.decorations = this.decorations.map(changes);
      else this.draw(view);
    }

    destroy(): void {
      Signal.clearData(this);
    }

    private draw({ state: { doc } }: EditorView): void {
      this.drawn = marks.get(model);
      const ranges = (this.drawn ?? [])
        .filter(({ line }) => line >= 1 && line <= doc.lines)
        .map(({ line, severity, hint }) =>
          Decoration.line({ class: `agm-mark agm-${severity}`, attributes: { title: hint } }).range(
            doc.line(line).from,
          ),
        );
      this.decorations = Decoration.set(ranges, true);
    }
  }
  return ViewPlugin.fromClass(Marker, { decorations: (marker) => marker.decorations });
}

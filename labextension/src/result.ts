import { ICodeCellModel } from "@jupyterlab/cells";
import { Notebook } from "@jupyterlab/notebook";

import { codeCells, findCell, readsAs, titleOf } from "./cells";
import { narrowed } from "./narrow";
import { Card, Edit, Fix, Side } from "./protocol";

const DEFINITION = /^\s*(def|class)\s/m;

/** Why a card no longer describes the notebook. */
export interface Outdated {
  reason: string;
  /** The kernel still has the code that was checked, so another check would only find the same. */
  isKernelBehind?: boolean;
}

/** A card, set against the notebook as it is now. */
export class Result {
  /** The `original` card, less what has been split off its cells. */
  readonly card: Card;
  /** In the order of `card.cells`. */
  readonly cells: (ICodeCellModel | undefined)[];

  /** `ids` remembers which cell each was found to be: once edited or re-run, it could not be found again. */
  constructor(
    readonly original: Card,
    private readonly notebook: Notebook,
    readonly ids: (string | undefined)[],
  ) {
    const cells = codeCells(notebook);
    const withId = (id?: string) => cells.find((cell) => cell.id === id);
    this.card = original;
    for (const [position, name] of original.cells.entries()) {
      const cell = withId((ids[position] ??= findCell(cells, name)?.id));
      // The checked cell is another matter: a part of it is not what was checked.
      const part =
        position > 0 && !(cell && readsAs(cell, name.text)) && narrowed(this.card, position, cells);
      if (part) [this.card, ids[position]] = [part.card, part.id];
    }
    this.cells = original.cells.map((_, position) => withId(ids[position]));
  }

  /** The cell that the card is about. */
  get checked(): ICodeCellModel | undefined {
    return this.cells[0];
  }

  get checkedTitle(): string {
    return this.title(0);
  }

  cell(position: number | null): ICodeCellModel | undefined {
    return position === null ? undefined : this.cells[position];
  }

  title(position: number): string {
    return titleOf(this.notebook, this.cells[position], this.card.cells[position]?.count ?? null);
  }

  titleOfEdit(edit: Edit): string {
    return edit.cell === null ? edit.title : this.title(edit.cell);
  }

  /** Whether an edit's cell reads as it did before the edit, or as it does after. */
  side(edit: Edit): Side | undefined {
    const cell = this.cell(edit.cell);
    return (["before", "after"] as const).find((side) => cell && readsAs(cell, edit[side]));
  }

  get outdated(): Outdated | null {
    return this.outdatedBesides([]);
  }

  /** Why the card is outdated, not counting the cells that already have one of these edits. */
  outdatedBesides(edits: Edit[]): Outdated | null {
    if (this.card.stale) return { reason: this.card.stale };
    const written = edits.filter((edit) => this.side(edit) === "after").map(({ cell }) => cell);
    const changes = this.cells.map((_, position) =>
      written.includes(position) ? null : this.outdatedBy(position),
    );
    return changes.find((change) => change?.isKernelBehind) ?? changes.find(Boolean) ?? null;
  }

  /** The fix that the cells' text has, in whole or in part, if that is all that has changed. */
  get writtenFix(): Fix | undefined {
    return this.card.fixes.find(
      ({ edits }) => edits.some((edit) => this.side(edit) === "after") && !this.outdatedBesides(edits),
    );
  }

  /** Why one of its cells makes the card outdated, if it does. */
  private outdatedBy(position: number): Outdated | null {
    const [cell, asChecked, title] = [this.cells[position], this.card.cells[position], this.title(position)];
    if (!asChecked || (cell && readsAs(cell, asChecked.text))) return null;
    const count = cell?.executionCount ?? 0;
    if (cell && (position === 0 || count > this.card.ran))
      return { reason: `${title} has changed since the check.` };
    // An earlier run of the checked cell may be known only by its count.
    if (cell === this.checked && position > 0) return null;
    // A verdict with no finding holds for this kernel. It misleads only if code now reads otherwise.
    const hasFindings = this.card.findings.length > 0;
    if (!hasFindings && !(cell && DEFINITION.test(asChecked.text))) return null;
    const behind = (state: string, advice: string) => ({
      reason: hasFindings ? `${state} ${advice}` : state,
      isKernelBehind: true,
    });
    const rebuild = "Run the cells that make them again, then check.";
    if (!cell)
      return behind(
        `${title} is no longer in this notebook, but the kernel's objects come from it.`,
        rebuild,
      );
    return count > (asChecked.count ?? 0)
      ? behind(`The kernel's objects were made before ${title} was edited, and keep its old code.`, rebuild)
      : behind(
          `${title} has been edited but not run, so the kernel still has its old code.`,
          "Take the edit back; or run that cell and those that build on it, then check.",
        );
  }
}

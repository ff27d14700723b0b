/** Keep a fix in the cells' text and in the kernel together: both have it, or neither. */
import { NotebookActions } from "@jupyterlab/notebook";

import { select } from "./cells";
import { Refusal, writerOf } from "./edits";
import type { SidebarModel } from "./model";
import { Edit, Fix, Side } from "./protocol";
import { Result } from "./result";
import { askToRunFromTop } from "./view/from-top";

const STEPS = {
  after: { request: "apply", opposite: "undo", doing: "Applying the fix", failure: "Not applied" },
  before: { request: "undo", opposite: "apply", doing: "Undoing the fix", failure: "Not undone" },
} as const;

/** One of a card's fixes. */
export interface Choice {
  result: Result;
  fix: Fix;
}

export function editsOfCells({ edits }: Fix): Edit[] {
  return edits.filter(({ cell }) => cell !== null);
}

/**
 * The kernel goes first, since it may be busy for long and may refuse. If a cell can no longer be
 * written once it has answered, the kernel's step is taken back.
 */
export class Fixer {
  /** What the kernel has yet to answer. */
  pending: string | null = null;
  /** The card of the kernel's fix, once this page has seen that fix in the cells. */
  private seenWritten: string | null = null;
  private undoneByTyping: Choice | null = null;

  constructor(private readonly model: SidebarModel) {}

  async apply(choice: Choice): Promise<void> {
    this.model.acknowledge(null);
    await this.change(choice, "after", () => this.objection(choice));
  }

  async undo(choice: Choice): Promise<void> {
    await this.change(choice, "before", () => this.objectionToWriting(choice, "before"));
  }

  /** Changes the text alone. False if that is refused. */
  write(choice: Choice, side: Side): boolean {
    const objection = () => this.objectionToWriting(choice, side);
    if (objection() && this.refuses(STEPS[side].failure, objection)) return false;
    writerOf(this.fresh(choice), editsOfCells(choice.fix), side)();
    return true;
  }

  async run({ result }: Choice): Promise<void> {
    const { content, sessionContext } = this.model.panel;
    if (select(content, result.checked?.id ?? "")) await NotebookActions.run(content, sessionContext);
  }

  /** When Ctrl+Z takes the last of a fix out of the cells, the kernel follows; and again on a redo. */
  followText(): void {
    if (this.pending) return;
    const { applied, results } = this.model;
    const [id, side] = applied ? [applied.result.card.id, this.sideOf(applied)] : [null, undefined];
    const wasWritten = this.seenWritten === id;
    this.seenWritten = side === "after" || (wasWritten && !side) ? id : null;
    const undone = this.undoneByTyping;
    if (applied && wasWritten && side === "before") {
      void this.waitFor(STEPS.before.doing, async () => {
        if (await this.tellKernel("undo", applied)) this.undoneByTyping = applied;
      });
    } else if (undone && this.sideOf(undone) === "after") {
      this.undoneByTyping = null;
      const isOffered = results.some(({ card }) => card.id === undone.result.card.id);
      if (isOffered && id !== undone.result.card.id) void this.apply(undone);
    }
  }

  /** Offers a restart for a fix that the kernel refuses. Which cells it needs is never guessed: all run. */
  async offerRunFromTop(choice: Choice): Promise<void> {
    if (this.pending || this.refuses("Not applied", () => this.objection(choice))) return;
    const { content, sessionContext } = this.model.panel;
    const cellsToRun = () => {
      const { cells } = this.model;
      return cells.slice(0, cells.findIndex((cell) => cell === choice.result.checked) + 1);
    };
    const texts = () => cellsToRun().map((cell) => cell.sharedModel.getSource());
    const [cells, asked] = [cellsToRun(), texts()];
    const replies = await this.waitFor("Reading the cells", () =>
      this.model.ask({ type: "survey", texts: asked }),
    );
    const survey = replies.find((reply) => reply.type === "survey");
    if (!survey) return;
    const effects = cells.map((cell, index) => ({ title: this.model.titleOf(cell), ...survey.cells[index] }));
    const answer = await askToRunFromTop(choice, effects);
    if (answer === "cancel") return;
    const objection = () =>
      JSON.stringify(texts()) === JSON.stringify(asked)
        ? this.objection(choice)
        : "The cells changed meanwhile.";
    if (this.refuses("Not applied", objection) || !this.write(choice, "after") || answer === "edit") return;
    await sessionContext.restartKernel();
    const last = content.widgets.findIndex(({ model }) => model === cells.at(-1));
    content.deselectAll();
    content.activeCellIndex = 0;
    content.extendContiguousSelectionTo(last);
    const running = NotebookActions.run(content, sessionContext);
    content.deselectAll();
    await running;
  }

  private async change(choice: Choice, side: Side, objection: () => string | null): Promise<void> {
    const { request, opposite, doing, failure } = STEPS[side];
    if (this.pending || this.refuses(failure, objection)) return;
    // The cells may be edited for as long as the kernel is busy, so look again once it is free.
    await this.waitFor(`${doing}, once the kernel is free`, async () => {
      await this.model.ask({ type: "hello" });
      if (this.refuses(failure, objection)) return;
      this.pending = doing;
      if ((await this.tellKernel(request, choice)) && !this.write(choice, side))
        await this.tellKernel(opposite, choice);
    });
  }

  /** The side of its edits that a fix's cells read as, if they agree on one. */
  private sideOf(choice: Choice): Side | undefined {
    const result = this.fresh(choice);
    const [side, ...others] = editsOfCells(choice.fix).map((edit) => result.side(edit));
    return others.every((other) => other === side) ? side : undefined;
  }

  private async tellKernel(type: "apply" | "undo", { result: { card, ids }, fix }: Choice): Promise<boolean> {
    const cells = card.cells.map((_, position) => ids[position] ?? null);
    const replies = await this.model.ask({ type, card: card.id, fix: card.fixes.indexOf(fix), cells });
    return replies.some((reply) => reply.type === "done");
  }

  private async waitFor<T>(what: string, work: () => Promise<T>): Promise<T> {
    this.pending = what;
    this.model.update();
    try {
      return await work();
    } finally {
      this.pending = null;
      this.model.update();
    }
  }

  /** Whether there is an objection. It shows as a problem for as long as it stands. */
  private refuses(failure: string, objection: () => string | null): boolean {
    const reason = objection();
    this.model.setProblem(
      reason ? { text: `${failure}: ${reason}`, stands: () => objection() === reason } : null,
    );
    return reason !== null;
  }

  /** Why Apply would be refused without asking the kernel, if it would. */
  private objection(choice: Choice): string | null {
    const outdated = this.fresh(choice).outdatedBesides(choice.fix.edits);
    return outdated ? outdated.reason : this.objectionToWriting(choice, "after");
  }

  private objectionToWriting(choice: Choice, side: Side): string | null {
    if (this.model.panel.context.model.readOnly) return "The notebook is read-only.";
    try {
      writerOf(this.fresh(choice), editsOfCells(choice.fix), side);
      return null;
    } catch (error) {
      if (error instanceof Refusal) return error.message;
      throw error;
    }
  }

  /** The choice's card, set against the notebook as it is by now. */
  private fresh({ result }: Choice): Result {
    return this.model.resultOf(result.original);
  }
}

import { ICodeCellModel } from "@jupyterlab/cells";
import { NotebookActions, NotebookPanel } from "@jupyterlab/notebook";
import { Signal } from "@lumino/signaling";

import { codeCells, findCell, goTo, titleOf } from "./cells";
import { Choice, Fixer } from "./fixer";
import { KernelLink, LinkStatus } from "./link";
import { markLines } from "./marks";
import { Applied, Card, CellName, Message, Request, State, TensorTable } from "./protocol";
import { Result } from "./result";
import { loadState, storeState } from "./storage";

/** A warning in a banner. It goes once it no longer `stands`, or a cell has run. */
interface Problem {
  text: string;
  stands?: () => boolean;
}

/** All that the sidebar knows about one notebook, and can do to it. */
export class SidebarModel {
  readonly changed = new Signal<this, void>(this);
  readonly fixer = new Fixer(this);
  /** What the kernel last said; null if that is not known. */
  state: State | null = null;
  tensors: TensorTable | null = null;
  progress: string | null = null;
  problem: Problem | null = null;
  /** What the banner of the applied fix said when the user closed it. */
  acknowledged: string | null = null;

  private link: KernelLink | null = null;
  /** For each card, by its id: the ids of the cells that it was found to speak of. */
  private cellIds = new Map<string, (string | undefined)[]>();
  private shown = false;
  private tensorsAreStale = true;
  private isFetchingTensors = false;
  private updateIsDue = false;

  constructor(readonly panel: NotebookPanel) {
    panel.sessionContext.kernelChanged.connect(() => this.linkToKernel(), this);
    panel.context.model.contentChanged.connect(() => {
      if (this.state?.cards.length || this.state?.applied) this.update();
    }, this);
    panel.content.activeCellChanged.connect(() => this.changed.emit(), this);
    NotebookActions.executed.connect((_, { notebook, cell, success }) => {
      if (notebook === panel.content && success) this.dismissOutdated(cell.model.id);
    }, this);
    panel.disposed.connect(() => {
      this.link?.dispose();
      Signal.clearData(this);
    });
    this.linkToKernel();
  }

  get status(): LinkStatus | "no-kernel" {
    return this.link?.status ?? "no-kernel";
  }

  get cells(): ICodeCellModel[] {
    return this.panel.isDisposed ? [] : codeCells(this.panel.content);
  }

  /** This notebook's cards, in the order of its cells. Another notebook may share the kernel. */
  get results(): Result[] {
    const cells = this.cells;
    const order = ({ checked }: Result) => cells.findIndex((cell) => cell === checked);
    return (cells.length ? (this.state?.cards ?? []) : [])
      .map((card) => this.resultOf(card))
      .filter((result) => result.checked)
      .sort((one, other) => order(one) - order(other));
  }

  /** The last fix that took effect in the kernel. */
  get applied(): (Choice & Pick<Applied, "remarks" | "hasRun">) | null {
    const applied = this.panel.isDisposed ? null : this.state?.applied;
    if (!applied) return null;
    const [result, fix] = [this.resultOf(applied.card), applied.card.fixes[applied.fix]];
    return fix && result.checked ? { result, fix, remarks: applied.remarks, hasRun: applied.hasRun } : null;
  }

  get activeCell(): ICodeCellModel | undefined {
    return this.cells.find((cell) => cell === this.panel.content.activeCell?.model);
  }

  get canCheck(): boolean {
    return this.progress === null && this.status !== "no-kernel" && this.status !== "other-language";
  }

  /** Says whether the panel shows this model. While it does not, the kernel is asked for nothing. */
  setShown(shown: boolean): void {
    this.shown = shown;
    void this.fetchTensors();
  }

  async connect(): Promise<void> {
    await this.link?.connect();
    this.update();
  }

  async check(cell = this.activeCell): Promise<void> {
    if (!cell || !this.canCheck) return;
    const request = { id: cell.id, count: cell.executionCount, text: cell.sharedModel.getSource() };
    this.progress = "Waiting for the kernel";
    this.setProblem(null);
    await this.ask({ type: "check", ...request });
    this.progress = null;
    this.update();
  }

  async setWatching(on: boolean): Promise<void> {
    this.state &&= { ...this.state, watching: on };
    this.setProblem(null);
    await this.ask({ type: "watch", on });
  }

  async ask(request: Request): Promise<Message[]> {
    const link = this.link;
    return link && (await link.connect()) ? link.send(request) : [];
  }

  /** Has the kernel look again: the file may be a module, with the fix copied in. */
  noteSavedFile(): void {
    if (this.state?.unsaved.length) void this.link?.send({ type: "hello" });
  }

  dismiss({ card }: Result): void {
    this.state &&= { ...this.state, cards: this.state.cards.filter(({ id }) => id !== card.id) };
    void this.ask({ type: "dismiss", card: card.id });
    this.update();
  }

  setProblem(problem: Problem | null): void {
    this.problem = problem;
    this.update();
  }

  acknowledge(news: string | null): void {
    this.acknowledged = news;
    this.update();
  }

  resultOf(card: Card): Result {
    const ids = this.cellIds.get(card.id) ?? [];
    this.cellIds.set(card.id, ids);
    return new Result(card, this.panel.content, ids);
  }

  titleOf(cell: ICodeCellModel): string {
    return titleOf(this.panel.content, cell, null);
  }

  find(name: CellName | null): ICodeCellModel | undefined {
    return name ? findCell(this.cells, name) : undefined;
  }

  goTo(cell: ICodeCellModel, line?: number): void {
    void goTo(this.panel.content, cell, line);
  }

  /** Redraws the panel and the marks, soon: an editor cannot take new marks in the middle of its own edit. */
  update(): void {
    if (this.updateIsDue) return;
    this.updateIsDue = true;
    queueMicrotask(() => {
      this.updateIsDue = false;
      if (this.panel.isDisposed) return;
      if (this.problem?.stands?.() === false) this.problem = null;
      this.fixer.followText();
      markLines(this.cells, this.results);
      this.changed.emit();
    });
  }

  /** An outdated finding has done its job once its cell runs through, unless that ran the old code. */
  private dismissOutdated(id: string): void {
    for (const result of this.results) {
      const { outdated } = result;
      if (result.checked?.id === id && outdated && !outdated.isKernelBehind) this.dismiss(result);
    }
  }

  private get kernelId(): string | undefined {
    return this.panel.sessionContext.session?.kernel?.id;
  }

  private linkToKernel(): void {
    const kernel = this.panel.sessionContext.session?.kernel;
    this.link?.dispose();
    this.link = kernel
      ? new KernelLink(kernel, {
          message: (message) => this.receive(message),
          statusChanged: () => this.followStatus(),
          cellRan: () => {
            if (this.problem) this.setProblem(null);
            this.outdateTensors();
          },
        })
      : null;
    this.followStatus();
  }

  private followStatus(): void {
    if (this.status !== "ready") {
      this.setState(this.status === "asking" ? loadState(this.kernelId) : null);
      this.tensors = this.problem = null;
    }
    this.tensorsAreStale = ["ready", "asking", "unconnected"].includes(this.status);
    this.update();
    void this.fetchTensors();
  }

  private setState(state: State | null): void {
    this.state = state;
    storeState(this.kernelId, state);
    const cards = [...(state?.cards ?? []), ...(state?.applied ? [state.applied.card] : [])];
    this.cellIds = new Map(cards.map(({ id }) => [id, this.cellIds.get(id) ?? []]));
  }

  private receive(message: Message): void {
    switch (message.type) {
      case "state":
        this.setState(message);
        break;
      case "tensors":
        this.tensors = message;
        break;
      case "progress":
        this.progress &&= message.text;
        break;
      case "done":
        if (message.remarks.length) this.problem = { text: message.remarks.join(" ") };
        this.outdateTensors();
        break;
      case "problem":
        this.problem = { text: message.text };
    }
    this.update();
  }

  private outdateTensors(): void {
    this.tensorsAreStale = true;
    void this.fetchTensors();
  }

  /** Asks for the table while it is stale: one request at a time, so a run of many cells costs one or two. */
  private async fetchTensors(): Promise<void> {
    if (this.isFetchingTensors) return;
    this.isFetchingTensors = true;
    try {
      // After %unload_ext, the user has to ask for it again.
      while (this.shown && this.tensorsAreStale && this.link && this.status !== "unloaded") {
        const link = this.link;
        this.tensorsAreStale = false;
        if (await link.connect()) {
          this.tensorsAreStale = false;
          await link.send({ type: "tensors" });
        }
      }
    } finally {
      this.isFetchingTensors = false;
    }
  }
}

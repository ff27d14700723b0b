/** Lend Apply to the report's widget. Its side is `applyAction` in autograd_magic/views/static/actions.js. */
import { SidebarModel } from "./model";
import { Edit } from "./protocol";

const APPLY = Symbol.for("autograd-magic.apply");

interface WidgetEdit {
  before: string;
  after: string;
}

export function offerApply(
  modelAround: (element: Element) => SidebarModel | undefined,
  show: () => void,
): void {
  /**
   * The edits only select one of the kernel's own fixes. Gives the reason, if it is refused at once;
   * what the kernel then answers is shown in the panel.
   */
  const apply = (button: Element, edits: WidgetEdit[]): string | null => {
    const model = modelAround(button);
    if (!model) return "Not applied: this output is outside its notebook.";
    const owner = model.panel.content.widgets.find(({ node }) => node.contains(button))?.model;
    const matches = model.results.flatMap((result) =>
      result.card.fixes
        .filter((_, index) => isSame(result.original.fixes[index]?.edits ?? [], edits))
        .map((fix) => ({ result, fix })),
    );
    // Two cells may read the same, and have the same fix.
    const match = matches.length === 1 ? matches[0] : matches.find(({ result }) => result.checked === owner);
    show();
    if (!match) model.setProblem({ text: "Not applied: this report is out of date. Check the cell again." });
    else if (match.result.card.isApplied)
      model.setProblem({ text: "A fix of this report is applied already." });
    else void model.fixer.apply(match);
    return model.problem?.text ?? null;
  };
  Object.assign(globalThis, { [APPLY]: apply });
}

function isSame(edits: Edit[], others: WidgetEdit[]): boolean {
  return (
    edits.length === others.length &&
    edits.every(
      ({ before, after }, index) => before === others[index]?.before && after === others[index].after,
    )
  );
}

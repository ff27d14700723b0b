// The buttons on a fix. An action takes { edit, edits }, one edit and its whole repair, and gives a button.
import { element } from "./dom.js";

const FEEDBACK_MS = 2000;
const REFUSAL_MS = 6000;

export function copyAction({ edit }) {
  const label = edit.file ? "Copy fixed file" : "Copy fixed cell";
  const button = element("button", { type: "button", ariaLive: "polite" }, label);
  button.addEventListener("click", async () => {
    button.textContent = (await copy(edit.after, button)) ? "Copied" : "The browser refused to copy";
    setTimeout(() => (button.textContent = label), FEEDBACK_MS);
  });
  return button;
}

/** Lent by the JupyterLab extension, where there is one: see labextension/src/widget.ts. */
const APPLY = Symbol.for("autograd-magic.apply");

/** One button for the whole repair, on its first edit. It opens the sidebar, which says how it went. */
export function applyAction({ edit, edits }) {
  if (!globalThis[APPLY] || edit !== edits[0]) return "";
  const button = element("button", { type: "button" }, edits.length === 1 ? "Apply" : "Apply all");
  button.addEventListener("click", () => {
    const reason = globalThis[APPLY](button, edits);
    if (!reason) return;
    const refusal = element("p", { className: "refusal", role: "alert" }, reason);
    button.closest(".edit-bar").after(refusal);
    setTimeout(() => refusal.remove(), REFUSAL_MS);
  });
  return button;
}

export function addActions(root, repairs, actions) {
  for (const slot of root.querySelectorAll(".actions")) {
    const edits = repairs[slot.dataset.repair];
    slot.append(...actions.map((action) => action({ edit: edits[slot.dataset.edit], edits })));
  }
}

async function copy(text, button) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    // There is no clipboard API over plain HTTP, and a frame may be denied it.
    const area = element("textarea", { value: text, style: "position: fixed; opacity: 0" });
    button.after(area);
    area.select();
    const copied = document.execCommand("copy");
    area.remove();
    button.focus();
    return copied;
  }
}

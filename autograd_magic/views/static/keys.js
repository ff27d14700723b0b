/** Keeps the keys that work the report from the notebook, and leaves it all the others. */
export function shareKeys(root, onEscape, signal) {
  // JupyterLab may hear a key before the report does, and goes by this attribute. The window hears it first.
  const declare = (event) => root.toggleAttribute("data-lm-suppress-shortcuts", isOwnKey(event));
  window.addEventListener("keydown", declare, { capture: true, signal });
  root.addEventListener("keydown", (event) => {
    if (event.key === "Escape") onEscape();
    if (isOwnKey(event)) event.stopPropagation();
  });
}

export function isPlainKey({ shiftKey, ctrlKey, metaKey, altKey }) {
  return !(shiftKey || ctrlKey || metaKey || altKey);
}

function isOwnKey(event) {
  const isInGraph = Boolean(event.target.closest?.(".graph"));
  return (
    isPlainKey(event) && (["Enter", " "].includes(event.key) || (isInGraph && event.key.startsWith("Arrow")))
  );
}

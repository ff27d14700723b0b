// The entry point in a notebook.
import { applyAction, copyAction } from "./actions.js";
import { mountReport } from "./report.js";

const VIS = Symbol.for("autograd-magic.vis-network");

/** vis-network, from the kernel, once a page. The request waits while the kernel is busy. */
function requestVis(model) {
  return (
    globalThis[VIS] ??
    new Promise((resolve) => {
      model.on("msg:custom", (message, buffers) => {
        if (message.type === "vis") resolve((globalThis[VIS] ??= importVis(buffers[0])));
      });
      model.send({ type: "need-vis" });
    })
  );
}

async function importVis(source) {
  // Shadowing these keeps the UMD bundle away from the page's globals and from RequireJS.
  const parts = [
    "const exports = {}, module = { exports }, define = undefined;\n",
    source,
    "\nexport default exports;",
  ];
  const url = URL.createObjectURL(new Blob(parts, { type: "text/javascript" }));
  try {
    return (await import(url)).default;
  } finally {
    URL.revokeObjectURL(url);
  }
}

/** The JSON that widget.py has deflated and put in base64. */
function unpack(packed) {
  const bytes = Uint8Array.from(atob(packed), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
}

export default {
  async render({ model, el }) {
    const options = { loadVis: async () => requestVis(model), actions: [applyAction, copyAction] };
    return mountReport(el, await unpack(model.get("data")), options);
  },
};

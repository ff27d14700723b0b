import { element } from "./dom.js";
import { counted } from "./unfold.js";

const TENSORS_LISTED = 6;
const HEADINGS = ["Tensor", "Shape", "Dtype", "Device", "Made in"];

/** What is known about the selection: its lines, and each tensor's shape, dtype, device and origin. */
export function describe(selection, data) {
  const { node, places = [] } = selection;
  const tensors = data.tensors.filter(({ name }) => selection.tensors.includes(name));
  if (!node && !places.length && !tensors.length) return [];
  const cut = tensors.find((tensor) => tensor.cut)?.cut;
  const operations = node?.operations.map(([name, count]) => counted(name, count)).join(", ");
  const members = node && !tensors.length && node.tensors.length > 1 ? node.tensors.join(", ") : "";
  return [
    node &&
      element(
        "p",
        {},
        element("code", {}, node.name),
        " ",
        element("span", { className: "where" }, node.lane),
      ),
    places.length && sourceLines(places),
    (operations || members) && element("p", { className: "aside" }, operations || members),
    tensors.length && tensorTable(tensors.slice(0, TENSORS_LISTED)),
    cut && sourceLines([{ where: `Cut at ${cut.where}`, text: cut.text }]),
  ].filter(Boolean);
}

function sourceLines(places) {
  const cells = ({ where, text }) => [
    element("span", { className: "where" }, where),
    element("pre", {}, text),
  ];
  return element("div", { className: "source" }, ...places.flatMap(cells));
}

function tensorTable(tensors) {
  const row = (cell, texts) => element("tr", {}, ...texts.map((text) => element(cell, {}, text)));
  const facts = ({ name, shape, dtype, device, place }) => [
    name,
    shape,
    dtype,
    device,
    place?.where ?? "unknown",
  ];
  return element("table", {}, row("th", HEADINGS), ...tensors.map((tensor) => row("td", facts(tensor))));
}

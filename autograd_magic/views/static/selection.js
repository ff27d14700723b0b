// A selection ties together findings, tensors and nodes: { findings, tensors, node?, places? }.

export const NOTHING = { findings: [], tensors: [] };

export function selectFinding(data, index) {
  return { findings: [index], ...data.findings[index] };
}

export function selectTensors(data, tensors) {
  const findings = data.findings.flatMap((finding, index) =>
    overlap(finding.tensors, tensors) ? [index] : [],
  );
  const place = data.tensors.find(({ name }) => name === tensors[0])?.place;
  return { findings, tensors, places: place ? [place] : [] };
}

export function selectNode(data, node) {
  const findings = node.findings.length ? node.findings : selectTensors(data, node.tensors).findings;
  return { findings, tensors: node.tensors, node, places: node.places };
}

export function includesNode(selection, node) {
  if (selection.node) return selection.node.id === node.id;
  return overlap(selection.findings, node.findings) || overlap(selection.tensors, node.tensors);
}

export function overlap(items, others) {
  return items.some((item) => others.includes(item));
}

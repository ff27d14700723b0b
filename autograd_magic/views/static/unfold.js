export const OPERATION_HEIGHT = 15;
const OPERATIONS_LISTED = 10;
const LIST_PADDING = 8;

/** A graph in which one node has grown to list its operations, and all below it has moved down. */
export function unfold(graph, id) {
  const opened = graph.nodes.find((node) => node.id === id);
  if (!opened?.operations.length) return graph;

  const lines = operationLines(opened.operations);
  const extra = lines.length * OPERATION_HEIGHT + LIST_PADDING;
  const bottom = opened.y + opened.height / 2;
  const lower = (y) => (y > bottom ? y + extra : y);
  const grown = { ...opened, lines, y: opened.y + extra / 2, height: opened.height + extra };
  return {
    ...graph,
    height: graph.height + extra,
    nodes: graph.nodes.map((node) => (node === opened ? grown : { ...node, y: lower(node.y) })),
    edges: graph.edges.map((edge) => ({
      ...edge,
      points: edge.points.map(([x, y]) => [x, edge.from === id && y === bottom ? y + extra : lower(y)]),
      tag: edge.tag && { ...edge.tag, y: lower(edge.tag.y) },
    })),
  };
}

export function counted(name, count) {
  return count > 1 ? `${count.toLocaleString("en")} × ${name}` : name;
}

function operationLines(operations) {
  // The inspector has room for the full names.
  const lines = operations.map(([name, count]) => counted(name.replace(/Backward\d*$/, ""), count));
  const hidden = lines.length - OPERATIONS_LISTED;
  return hidden > 1 ? [...lines.slice(0, OPERATIONS_LISTED), `and ${hidden} more kinds`] : lines;
}

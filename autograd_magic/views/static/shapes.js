// Lanes, nodes and tags on the canvas. picture.css gives the static picture the same look.
import { OPERATION_HEIGHT } from "./unfold.js";

export function paintLanes(ctx, graph, theme) {
  ctx.textAlign = "left";
  for (const { x, width, title, caption } of graph.lanes) {
    ctx.beginPath();
    ctx.roundRect(x, 0, width, graph.height, 6);
    ctx.fillStyle = theme.lane;
    ctx.fill();
    write(ctx, title, [x + 12, 19, width - 16], `600 11.5px ${theme.sans}`, theme.ink);
    write(ctx, caption, [x + 12, 33, width - 16], `10.5px ${theme.sans}`, theme.muted);
  }
  for (const { text, x, y } of graph.headings) write(ctx, text, [x, y], `10.5px ${theme.mono}`, theme.muted);
}

export function paintNode(ctx, node, theme, picked) {
  const { x, y, width, height } = node;
  const { fill, border, borderWidth = 1, dashes, ink = theme.ink, faint = theme.muted } = nodeColours(node, theme);
  const radius = node.kind === "parameter" ? 20 : 5;
  if (picked) {
    outline(ctx, { x, y, width: width + 7, height: height + 7 }, radius + 3);
    strokeWith(ctx, theme.accent, 2);
  }
  outline(ctx, node, radius);
  ctx.fillStyle = fill;
  ctx.fill();
  strokeWith(ctx, border, borderWidth, dashes);

  const top = y - height / 2;
  ctx.textAlign = "center";
  write(ctx, node.label, [x, top + (node.caption ? 18 : 24), width - 10], `12px ${theme.mono}`, ink);
  write(ctx, node.caption, [x, top + 32, width - 10], `10.5px ${theme.sans}`, faint);
  node.lines?.forEach((line, index) => {
    write(ctx, line, [x, top + 52 + index * OPERATION_HEIGHT, width - 10], `10.5px ${theme.sans}`, ink);
  });
}

export function paintTag(ctx, tag, colour, theme) {
  outline(ctx, tag, tag.height / 2);
  ctx.fillStyle = colour;
  ctx.fill();
  ctx.textAlign = "center";
  write(ctx, tag.text, [tag.x, tag.y + 4, tag.width - 10], `600 11px ${theme.sans}`, theme.paper);
}

function nodeColours(node, theme) {
  if (node.tone === "blamed") return { fill: theme["fault-tint"], border: theme.fault, borderWidth: 2.5 };
  if (node.tone === "repaired") return { fill: theme["cut-tint"], border: theme.cut, borderWidth: 2 };
  if (node.tone === "idle") return { fill: theme.card, border: theme.flow, dashes: [3, 3] };
  if (node.kind === "parameter") return { fill: theme["accent-tint"], border: theme.accent };
  if (node.kind === "backward") return { fill: theme.muted, border: theme.muted, ink: theme.paper, faint: theme.paper };
  return { fill: theme.card, border: theme.flow };
}

function outline(ctx, { x, y, width, height }, radius) {
  ctx.beginPath();
  ctx.roundRect(x - width / 2, y - height / 2, width, height, radius);
}

function strokeWith(ctx, colour, width, dashes = []) {
  ctx.strokeStyle = colour;
  ctx.lineWidth = width;
  ctx.setLineDash(dashes);
  ctx.stroke();
  ctx.setLineDash([]);
}

function write(ctx, text, [x, y, widest], font, colour) {
  ctx.font = font;
  ctx.fillStyle = colour;
  ctx.textBaseline = "alphabetic";
  ctx.fillText(text, x, y, widest);
}

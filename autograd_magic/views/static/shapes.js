// Lanes, nodes and tags on the canvas. picture.css gives the static picture the same look.
import { OPERATION_HEIGHT } from "./unfold.js";

// In pixels. Baselines are measured from the top of a lane or a node.
const BASELINE = { laneTitle: 19, laneCaption: 33, label: 18, loneLabel: 24, caption: 32, operations: 52 };
const RADIUS = { lane: 6, node: 5, parameter: 20 };
const LANE_INDENT = 12;
const LANE_PADDING = 16;
const TEXT_PADDING = 10;
const PICKED_GAP = 3.5;

export function paintLanes(ctx, graph, theme) {
  ctx.textAlign = "left";
  for (const { x, width, title, caption } of graph.lanes) {
    ctx.beginPath();
    ctx.roundRect(x, 0, width, graph.height, RADIUS.lane);
    ctx.fillStyle = theme.lane;
    ctx.fill();
    const room = width - LANE_PADDING;
    write(ctx, title, [x + LANE_INDENT, BASELINE.laneTitle, room], `600 11.5px ${theme.sans}`, theme.ink);
    write(ctx, caption, [x + LANE_INDENT, BASELINE.laneCaption, room], `10.5px ${theme.sans}`, theme.muted);
  }
  for (const { text, x, y } of graph.headings) write(ctx, text, [x, y], `10.5px ${theme.mono}`, theme.muted);
}

export function paintNode(ctx, node, theme, picked) {
  const { x, y, width, height } = node;
  const {
    fill,
    border,
    borderWidth = 1,
    dashes,
    ink = theme.ink,
    faint = theme.muted,
  } = nodeColours(node, theme);
  const radius = node.kind === "parameter" ? RADIUS.parameter : RADIUS.node;
  if (picked) {
    outline(
      ctx,
      { x, y, width: width + 2 * PICKED_GAP, height: height + 2 * PICKED_GAP },
      radius + PICKED_GAP,
    );
    strokeWith(ctx, theme.accent, 2);
  }
  outline(ctx, node, radius);
  ctx.fillStyle = fill;
  ctx.fill();
  strokeWith(ctx, border, borderWidth, dashes);

  const at = (baseline) => [x, y - height / 2 + baseline, width - TEXT_PADDING];
  ctx.textAlign = "center";
  write(ctx, node.label, at(node.caption ? BASELINE.label : BASELINE.loneLabel), `12px ${theme.mono}`, ink);
  write(ctx, node.caption, at(BASELINE.caption), `10.5px ${theme.sans}`, faint);
  node.lines?.forEach((line, index) => {
    write(ctx, line, at(BASELINE.operations + index * OPERATION_HEIGHT), `10.5px ${theme.sans}`, ink);
  });
}

export function paintTag(ctx, tag, colour, theme) {
  outline(ctx, tag, tag.height / 2);
  ctx.fillStyle = colour;
  ctx.fill();
  ctx.textAlign = "center";
  write(ctx, tag.text, [tag.x, tag.y + 4, tag.width - TEXT_PADDING], `600 11px ${theme.sans}`, theme.paper);
}

function nodeColours(node, theme) {
  if (node.tone === "blamed") return { fill: theme["fault-tint"], border: theme.fault, borderWidth: 2.5 };
  if (node.tone === "repaired") return { fill: theme["cut-tint"], border: theme.cut, borderWidth: 2 };
  if (node.tone === "idle") return { fill: theme.card, border: theme.flow, dashes: [3, 3] };
  if (node.kind === "parameter") return { fill: theme["accent-tint"], border: theme.accent };
  if (node.kind === "backward")
    return { fill: theme.muted, border: theme.muted, ink: theme.paper, faint: theme.paper };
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

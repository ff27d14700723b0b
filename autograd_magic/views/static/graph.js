import { element, setPressed } from "./dom.js";
import { isPlainKey } from "./keys.js";
import { includesNode } from "./selection.js";
import { paintLanes, paintNode, paintTag } from "./shapes.js";
import { readTheme, watchTheme } from "./theme.js";
import { unfold } from "./unfold.js";
import { wire } from "./wires.js";

const ARROW_KEYS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

/** Draws a laid-out graph with vis-network, in place of the static picture. */
export class GraphView {
  #frame;
  #canvas = element("div", {});
  #surface = element("div", { className: "stage", role: "group" }, this.#canvas);
  #buttons = new Map();
  #network;
  #on;
  #graph;
  #unfolded;
  #selection;
  #theme;
  #tabStop;
  #needsScroll = false;

  /** `on.node(node)`, `on.finding(index)` and `on.nothing()` report what the user picks. */
  constructor(frame, vis, options, on, signal) {
    this.#frame = frame;
    this.#on = on;
    frame.replaceChildren(this.#surface);
    this.#network = new vis.Network(this.#canvas, {}, options);
    this.#canvas.firstChild.removeAttribute("tabindex");
    this.#network.on(
      "beforeDrawing",
      (ctx) => this.#unfolded && paintLanes(ctx, this.#unfolded, this.#theme),
    );
    this.#network.on("click", ({ pointer }) => {
      (this.#pickAt(pointer.DOM) ?? on.nothing)();
      // A canvas takes no focus, so the keys would stay with the notebook.
      this.#focus(this.#selection.node ?? this.#tabStop, { preventScroll: true });
    });
    this.#canvas.addEventListener("pointermove", ({ offsetX: x, offsetY: y }) => {
      this.#canvas.style.cursor = this.#pickAt({ x, y }) ? "pointer" : "";
    });

    // A frame later: JupyterLab hides the notebook while it changes theme.
    const drawSoon = () => requestAnimationFrame(() => signal.aborted || this.#draw());
    let width = 0;
    const resizes = new ResizeObserver(() => {
      if (width !== frame.clientWidth) drawSoon();
      width = frame.clientWidth;
    });
    resizes.observe(frame);
    watchTheme(drawSoon, signal);
    signal.addEventListener("abort", () => {
      resizes.disconnect();
      this.#network.destroy();
    });
  }

  show(graph, selection) {
    if (graph !== this.#graph) {
      this.#buttons = new Map(graph.nodes.map((node, index) => [node.id, this.#button(node, index)]));
      for (const stale of this.#surface.querySelectorAll("button")) stale.remove();
      this.#surface.append(...this.#buttons.values());
      [this.#tabStop] = graph.nodes;
      this.#surface.ariaLabel = graph.title;
      this.#needsScroll = true;
    }
    this.#graph = graph;
    this.#selection = selection;
    this.#draw();
  }

  #draw() {
    if (!this.#graph || !this.#frame.clientWidth) return;
    this.#theme = readTheme(this.#frame);
    const graph = (this.#unfolded = unfold(this.#graph, this.#selection.node?.id));
    const scale = Math.max(graph.smallest, Math.min(1, this.#frame.clientWidth / graph.width));
    const [width, height] = [graph.width, graph.height].map((length) => `${Math.floor(length * scale)}px`);
    Object.assign(this.#surface.style, { width, height });
    this.#network.setSize(width, height);
    this.#network.setData(this.#visData(graph));
    this.#network.moveTo({ position: { x: graph.width / 2, y: graph.height / 2 }, scale });
    this.#network.redraw();
    for (const node of graph.nodes) this.#placeButton(node, scale);

    if (this.#needsScroll) {
      const room = this.#frame.clientWidth;
      this.#frame.scrollLeft = centreOfInterest(graph, room / scale) * scale - room / 2;
      this.#needsScroll = false;
    }
  }

  #visData(graph) {
    const theme = this.#theme;
    const picked = this.#selection.node?.id;
    const wires = graph.edges.map((edge, index) => {
      const lit = edge.from === picked || edge.to === picked;
      return {
        lit,
        ...wire(edge, `wire ${index}`, theme, { curved: graph.curved, lit, faded: picked && !lit }),
      };
    });
    wires.sort((one, other) => one.lit - other.lit);
    const boxes = graph.nodes.map((node) =>
      painted(`node ${node.id}`, node, (ctx) =>
        paintNode(ctx, node, theme, includesNode(this.#selection, node)),
      ),
    );
    const tags = graph.edges.flatMap(({ tag, stroke }, index) =>
      tag
        ? [
            painted(`tag ${index}`, tag, (ctx) =>
              paintTag(ctx, tag, theme[stroke === "cut" ? "cut" : "fault"], theme),
            ),
          ]
        : [],
    );
    return {
      nodes: [...wires.flatMap(({ joints }) => joints), ...boxes, ...tags],
      edges: wires.flatMap(({ pieces }) => pieces),
    };
  }

  /** What a click at this point would pick, as a function; undefined on the background. */
  #pickAt(point) {
    const id = this.#network.getNodeAt(point);
    const node = this.#graph.nodes.find((candidate) => `node ${candidate.id}` === id);
    if (node) return () => this.#on.node(node);
    const finding = this.#graph.edges.find((_, index) => `tag ${index}` === id)?.finding ?? null;
    return finding === null ? undefined : () => this.#on.finding(finding);
  }

  #button(node, index) {
    const verdict = { blamed: "at fault", repaired: "repaired" }[node.tone];
    const ariaLabel = [node.name, node.lane, node.caption, verdict].filter(Boolean).join(", ");
    const button = element("button", { type: "button", ariaLabel, tabIndex: index ? -1 : 0 });
    button.addEventListener("click", () => this.#on.node(node));
    button.addEventListener("keydown", (event) => {
      if (!(event.key in ARROW_KEYS && isPlainKey(event))) return;
      event.preventDefault();
      this.#focus(nearest(this.#graph.nodes, node, ARROW_KEYS[event.key]));
    });
    return button;
  }

  /** Gives a node the focus, and makes it the graph's one stop for the Tab key. */
  #focus(node, options) {
    this.#tabStop = node;
    for (const [id, button] of this.#buttons) button.tabIndex = id === node.id ? 0 : -1;
    this.#buttons.get(node.id).focus(options);
  }

  #placeButton(node, scale) {
    const button = this.#buttons.get(node.id);
    const { x, y, width, height } = node;
    for (const [side, length] of Object.entries({
      left: x - width / 2,
      top: y - height / 2,
      width,
      height,
    })) {
      button.style[side] = `${length * scale}px`;
    }
    setPressed(button, includesNode(this.#selection, node));
  }
}

/** The middle of the first tagged edge; its tag, if its ends are too far apart to be seen together. */
function centreOfInterest({ edges }, room) {
  const edge = edges.find(({ tag }) => tag);
  if (!edge) return 0;
  const [[start], [end]] = [edge.points[0], edge.points.at(-1)];
  return Math.abs(end - start) < room / 2 ? (start + end) / 2 : edge.tag.x;
}

/** A node for vis-network that we paint ourselves. */
function painted(id, { x, y, width, height }, paint) {
  const ctxRenderer = ({ ctx }) => ({ drawNode: () => paint(ctx), nodeDimensions: { width, height } });
  return { id, x, y, shape: "custom", ctxRenderer };
}

/** The closest node in a direction, or the node itself at the graph's edge. */
function nearest(nodes, from, [dx, dy]) {
  const ahead = nodes.filter(({ x, y }) =>
    dx ? (x - from.x) * dx > 0 : x === from.x && (y - from.y) * dy > 0,
  );
  ahead.sort(
    (a, b) =>
      Math.abs(a.x - from.x) - Math.abs(b.x - from.x) || Math.abs(a.y - from.y) - Math.abs(b.y - from.y),
  );
  return ahead[0] ?? from;
}

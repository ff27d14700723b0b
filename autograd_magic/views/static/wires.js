const CORNER_RADIUS = 6;
const ARROW_ROOM = 14;
const FADED_OPACITY = 0.2;
const STROKES = {
  flow: { colour: "flow", width: 1, dashes: false, head: 0.45 },
  fault: { colour: "fault", width: 3, dashes: false, head: 0.6 },
  broken: { colour: "fault", width: 2.5, dashes: [5, 6], head: 0.55 },
  cut: { colour: "cut", width: 2, dashes: [5, 4], head: 0.55 },
  trains: { colour: "accent", width: 1.5, dashes: false, head: 0.45 },
  unused: { colour: "flow", width: 1, dashes: [2, 4], head: 0.45 },
};
const CURVE = { type: "cubicBezier", forceDirection: "horizontal", roundness: 0.5 };
const INVISIBLE = {
  shape: "custom",
  ctxRenderer: () => ({ drawNode() {}, nodeDimensions: { width: 1, height: 1 } }),
};

/**
 * One routed edge for vis-network, which cannot bend an edge: short edges between invisible joints.
 *
 * It is `lit` if it touches the picked node, and else `faded`. Curves cross, so only they really fade.
 */
export function wire(edge, name, theme, { curved, lit, faded }) {
  const [start, end] = [edge.points[0], edge.points.at(-1)];
  const points = curved ? [start, [end[0] - ARROW_ROOM, end[1]], end] : roundCorners(edge.points);
  const { colour, width, dashes, head } = STROKES[edge.stroke];
  const color = {
    color: theme[lit && !curved && colour === "flow" ? "accent" : colour],
    opacity: curved && faded ? FADED_OPACITY : 1,
    inherit: false,
  };
  const joints = points.map(([x, y], index) => ({ id: `${name}:${index}`, x, y, ...INVISIBLE }));
  const pieces = joints.slice(1).map((to, index) => {
    const from = joints[index];
    const bends = from.x !== to.x && from.y !== to.y;
    return {
      from: from.id,
      to: to.id,
      width,
      dashes,
      color,
      smooth:
        bends &&
        (curved ? CURVE : { type: joints[index - 1].y === from.y ? "horizontal" : "vertical", roundness: 1 }),
      arrows: { to: { enabled: to === joints.at(-1), scaleFactor: head } },
      arrowStrikethrough: false,
    };
  });
  return { joints, pieces };
}

function roundCorners(points) {
  return points.flatMap((point, index) => {
    const neighbours = [points[index - 1], points[index + 1]];
    return neighbours.every(Boolean) ? neighbours.map((neighbour) => stepTowards(point, neighbour)) : [point];
  });
}

function stepTowards(point, target) {
  const step = (distance) => Math.sign(distance) * Math.min(CORNER_RADIUS, Math.abs(distance) / 3);
  return point.map((value, axis) => value + step(target[axis] - value));
}

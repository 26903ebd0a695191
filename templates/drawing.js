// One drawing, coloured by one set of scores.

const WIDTH = 400;

// The full width, so that all drawings share a scale, and only as much height as is inked.
const viewOf = ({ box: [, top, , height] }) => [0, top, WIDTH, height];

const largest = (values) => values.reduce((a, b) => Math.max(a, b), -Infinity);
const smallest = (values) => values.reduce((a, b) => Math.min(a, b), Infinity);

// The scores that get no colour and full colour.
function rangeOf(values, signed) {
  return signed ? [0, largest(values.map(Math.abs))] : [smallest(values), largest(values)];
}

const byStrength = (values, signed) =>
  [...values.keys()].sort((a, b) => (signed ? Math.abs(values[b]) - Math.abs(values[a]) : values[b] - values[a]));

function paint(drawing, layer, share) {
  const { x, y, radius } = drawing;
  const [from, to] = drawing.edges;
  const molecule = "lines" in drawing;
  const ink = "currentColor";
  const [plus, minus] = layer.signed ? [colour("raises"), colour("lowers")] : [colour(layer.hue), null];
  const tint = (value) => (layer.signed && value < 0 ? minus : plus);
  const strength = (value, [low, high]) =>
    high > low ? Math.min(Math.max(((layer.signed ? Math.abs(value) : value) - low) / (high - low), 0), 1) : 0;
  const order = byStrength(layer.nodes, layer.signed);
  const kept = new Set(order.slice(0, Math.ceil(share * order.length)));
  const segment = (edge) => `M${x[from[edge]]} ${y[from[edge]]}L${x[to[edge]]} ${y[to[edge]]}`;

  const edges = [];
  layer.edges?.forEach((value, edge) => {
    const weight = kept.has(from[edge]) && kept.has(to[edge]) ? strength(value, layer.edgeRange) : 0;
    if (weight < 0.08) return;
    edges.push(svg("path", {
      d: segment(edge), stroke: tint(value), "stroke-opacity": weight * (molecule ? 0.45 : 0.9),
      "stroke-width": molecule ? radius * 0.8 : 1.5 + 3 * weight, "data-edge": edge, "data-value": value,
    }));
  });

  // The strongest nodes come last and largest, so that a few stay visible among hundreds.
  const nodes = order.reverse().map((node) => {
    const value = layer.nodes[node];
    const weight = kept.has(node) ? strength(value, layer.range) : 0;
    return svg("circle", {
      cx: x[node], cy: y[node], r: molecule ? radius : radius + Math.max(9 - radius, 0) * weight ** 2,
      fill: tint(value), "fill-opacity": weight * (molecule ? 0.75 : 1), "data-node": node, "data-value": value,
    });
  });

  const outline = { fill: "none", stroke: ink, "stroke-linecap": "round" };
  if (molecule) {
    return [
      svg("g", {}, edges), svg("g", {}, nodes),
      svg("path", { ...outline, d: drawing.lines, "stroke-width": Math.min(radius / 4.5, 2.2) }),
      svg("path", { d: drawing.glyphs, fill: ink }),
    ];
  }
  return [
    svg("path", { ...outline, d: from.map((_, edge) => segment(edge)).join(""), "stroke-opacity": 0.25, "stroke-width": 1.2 }),
    svg("g", {}, edges),
    svg("g", { stroke: ink, "stroke-opacity": 0.4 }, nodes),
  ];
}

function nearestNode(drawing, picture, event) {
  const point = new DOMPoint(event.clientX, event.clientY).matrixTransform(picture.getScreenCTM().inverse());
  const distances = drawing.x.map((x, node) => Math.hypot(x - point.x, drawing.y[node] - point.y));
  const nearest = smallest(distances);
  return nearest < Math.max(2 * drawing.radius, 16) ? distances.indexOf(nearest) : null;
}

function standalone(picture) {
  const copy = picture.cloneNode(true);
  copy.querySelector(".cursor").remove();
  const { y, width, height } = picture.viewBox.baseVal;
  copy.prepend(svg("rect", { y, width, height, fill: colour("card") }));
  return new XMLSerializer().serializeToString(fill(copy, { color: colour("ink"), width: 2 * width, height: 2 * height }, []));
}

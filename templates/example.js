// One example: its outcome under each model, and panels that share a cursor.

const FAR_BELOW = 0.3;
const sharedRanges = new Map();

// One range for an explainer over all examples. A few outliers may not wash out the rest.
function sharedRange(findings, model, name, part) {
  const key = JSON.stringify([model, name, part]);
  if (!sharedRanges.has(key)) {
    const ranges = findings.examples
      .map((example) => example.results[model].scores[name][part])
      .filter((values) => values?.length)
      .map((values) => rangeOf(values, findings.explainers[name].signed));
    const at = (side, share) =>
      ranges.map((range) => range[side]).sort((a, b) => a - b)[Math.floor(share * (ranges.length - 1) + 0.5)];
    sharedRanges.set(key, [at(0, 0.5), at(1, 0.95)]);
  }
  return sharedRanges.get(key);
}

function layersOf(findings, example, model, view) {
  const layers = Object.entries(example.results[model].scores).map(([name, scores]) => {
    const { title, signed } = findings.explainers[name];
    // A mask means the same in every graph, so stretching it would invent a selection.
    const shared = view.scale === "shared" || name === "rationale";
    const range = (part) => (shared ? sharedRange(findings, model, name, part) : rangeOf(scores[part], signed));
    const edgeRange = scores.edges?.length ? range("edges") : null;
    return { name, title, signed, hue: "importance", ...scores, range: range("nodes"), edgeRange };
  });
  if (!example.truth) return layers;
  const range = example.truth.signed ? rangeOf(example.truth.nodes, true) : [0, 1];
  return [{ name: "truth", title: "Known answer", hue: "truth", ...example.truth, range, edgeRange: [0, 1] }, ...layers];
}

function panel(example, layer, view, point) {
  const { drawing } = example;
  const isMask = layer.name === "truth" && !layer.signed;
  const [low, high] = layer.range.map((value) => short(value, 2));
  const scale = isMask ? "" : layer.signed ? `±${high}` : `${low} to ${high}`;
  const reading = html("span", { class: "reading" }, scale);
  const cursor = svg("circle", {
    class: "cursor", r: Math.max(drawing.radius + 3, 12), fill: "none", stroke: "currentColor",
    "stroke-width": 2.5, visibility: "hidden",
  });
  const order = byStrength(layer.nodes, layer.signed);
  let place = -1;
  const picture = svg("svg", {
    viewBox: viewOf(drawing).join(" "), role: "img", tabindex: 0, "aria-label": `${layer.title} for ${example.id}`,
    onpointermove: (event) => point(nearestNode(drawing, picture, event)),
    onpointerleave: () => point(null),
    onfocus: () => reading.setAttribute("aria-live", "polite"),
    onblur: () => {
      reading.removeAttribute("aria-live");
      point(null);
    },
    onkeydown: (event) => {
      const step = { ArrowRight: 1, ArrowDown: 1, ArrowLeft: -1, ArrowUp: -1 }[event.key];
      if (!step) return;
      event.preventDefault();
      place = Math.min(Math.max(place + step, 0), order.length - 1);
      point(order[place]);
    },
  }, paint(drawing, layer, layer.name === "truth" ? 1 : view.share), cursor);

  const onclick = () => save(`${example.id}-${layer.name}.svg`, "image/svg+xml", standalone(picture));
  const button = html("button", { type: "button", class: "quiet", "aria-label": `Save ${layer.title} as SVG`, onclick }, "SVG");
  const caption = html("figcaption", {}, html("span", { class: "title" }, layer.title), reading, button);
  return {
    element: html("figure", { class: "panel", "data-layer": layer.name }, picture, caption),
    show(node) {
      cursor.setAttribute("visibility", node === null ? "hidden" : "visible");
      reading.classList.toggle("live", node !== null);
      reading.textContent = scale;
      if (node === null) return;
      fill(cursor, { cx: drawing.x[node], cy: drawing.y[node] }, []);
      const value = isMask ? ["no", "yes"][layer.nodes[node]] : layer.nodes[node];
      reading.textContent = `${drawing.names ? `${drawing.names[node]} ` : ""}#${node}: ${value}`;
    },
  };
}

function outcome(findings, example, model) {
  const result = example.results[model];
  const { classes, kind } = findings.task;
  const shown = (value) => (kind === "regression" ? short(value, 4) : value);
  const note = (text) => html("span", { class: "bounds" }, text);
  const chanceOf = kind === "multiclass" ? "" : ` of “${classes[1]}”`;
  return html("p", { class: "outcome" },
    findings.models.length > 1 && html("strong", {}, findings.models[model].name),
    html("span", {}, kind === "regression" ? `Predicted ${shown(result.prediction)}` : `Predicted “${result.prediction}”`),
    result.correct === true && html("span", { class: "badge good" }, "right"),
    result.correct === false && html("span", { class: "badge bad" }, `wrong: it is ${example.label}`),
    result.error !== null && note(`true value ${shown(example.label)}`),
    result.probability !== null && note(`probability${chanceOf}: ${result.probability.toFixed(2)}`),
    result.target !== null && note(`explaining “${result.target}”`),
    result.similarity !== null && note(`similarity to training set: ${result.similarity.toFixed(2)}`),
    result.similarity !== null && result.similarity < FAR_BELOW && html("span", { class: "badge" }, "far from training set"));
}

function scoresCsv(findings, examples) {
  const rows = [["id", "model", "explainer", "node", "other_node", "score"]];
  for (const { id, results, drawing } of examples) {
    results.forEach((result, model) => {
      for (const [name, { nodes, edges }] of Object.entries(result.scores)) {
        const start = [id, findings.models[model].name, name];
        nodes.forEach((score, node) => rows.push([...start, node, "", score]));
        edges?.forEach((score, edge) => rows.push([...start, drawing.edges[0][edge], drawing.edges[1][edge], score]));
      }
    });
  }
  return csv(rows);
}

function exampleCard(findings, position, view) {
  const example = findings.examples[position];
  const panels = [];
  const point = (node) => panels.forEach((each) => each.show(node));
  const blocks = example.results.flatMap((_, model) => {
    const own = layersOf(findings, example, model, view).map((layer) => panel(example, layer, view, point));
    panels.push(...own);
    // Molecules need room to be read, so they get three panels to a row.
    const style = "lines" in example.drawing ? "--panel: 290px" : "";
    return [outcome(findings, example, model), html("div", { class: "panels", style }, own.map((each) => each.element))];
  });
  const onclick = () => save(`${example.id}.csv`, "text/csv", scoresCsv(findings, [example]));
  const head = html("div", { class: "example-head" },
    html("h3", {}, example.id),
    html("span", { class: "about" },
      Object.values(example.groups).join(", "), " ", example.smiles && html("span", { class: "smiles" }, example.smiles)),
    html("a", { class: "permalink screen-only", href: `#example-${position + 1}`, "aria-label": `Link to ${example.id}` }, "Link"),
    html("button", { type: "button", class: "quiet save-scores", "aria-label": `Save the scores of ${example.id} as CSV`, onclick }, "CSV"));
  return html("article", { class: "example", "data-example": position }, head, blocks);
}

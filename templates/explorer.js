// Filtering, sorting and paging. Only one page is ever drawn, so the count of examples is free.

const PAGE_SIZE = 6;

function startExplorer(findings) {
  const { examples, task } = findings;
  const form = document.getElementById("controls");
  const byId = (id) => document.getElementById(id);
  const first = (position) => examples[position].results[0];
  const disagreements = examples.map((_, position) => first(position).disagreement).sort((a, b) => a - b);
  const quartile = (share) => disagreements[Math.floor(share * (examples.length - 1))];
  const sortKeys = {
    sample: (position) => position,
    doubt: (position) => Math.abs(first(position).probability - (task.kind === "multiclass" ? 0 : 0.5)),
    value: (position) => -first(position).prediction,
    error: (position) => -first(position).error,
    disagreement: (position) => -first(position).disagreement,
    size: (position) => examples[position].drawing.x.length,
  };
  let subset = null;
  let page = 0;
  let matching = [];

  function matches(position, choice) {
    const { id, smiles, groups, results } = examples[position];
    const { prediction, disagreement } = first(position);
    const search = choice.search.trim();
    // Case matters in a SMILES: c is aromatic and C is not.
    const found = [id, ...Object.values(groups)].some((text) => text.toLowerCase().includes(search.toLowerCase()));
    return (found || smiles?.includes(search))
      && (!choice.predicted || prediction === task.classes[choice.predicted])
      && (choice.outcome !== "right" || results.every((result) => result.correct))
      && (choice.outcome !== "wrong" || results.some((result) => result.correct === false))
      && (choice.agreement !== "agree" || disagreement <= quartile(0.25))
      && (choice.agreement !== "disagree" || disagreement >= quartile(0.75));
  }

  function render() {
    const choice = Object.fromEntries(new FormData(form));
    const key = sortKeys[choice.sort];
    const collator = new Intl.Collator("en", { numeric: true });
    matching = (subset?.positions ?? [...examples.keys()])
      .filter((position) => matches(position, choice))
      .sort(key ? (a, b) => key(a) - key(b) : (a, b) => collator.compare(examples[a].id, examples[b].id));
    const start = page * PAGE_SIZE;
    const shown = matching.slice(start, start + PAGE_SIZE);
    const view = { scale: choice.scale, share: choice.share / 100 };
    form.elements.shareText.value = `${choice.share}%`;
    byId("examples").replaceChildren(...shown.map((position) => exampleCard(findings, position, view)));
    byId("status").textContent = shown.length
      ? `${start + 1}–${start + shown.length} of ${matching.length}${subset?.title ?? ""}`
      : "No example matches.";
    byId("reset").hidden = matching.length === examples.length;
    byId("previous").disabled = page === 0;
    byId("next").disabled = start + PAGE_SIZE >= matching.length;
  }

  function restrict(chosen) {
    form.reset();
    [subset, page] = [chosen, 0];
    render();
    if (chosen) byId("explorer").scrollIntoView();
  }

  function followLink(hash) {
    const position = Number(/^#example-(\d+)$/.exec(hash)?.[1]) - 1;
    if (examples[position]) restrict({ positions: [position], title: " linked" });
  }

  function turn(step) {
    page += step;
    render();
    form.scrollIntoView();
    byId("examples").querySelector("a").focus({ preventScroll: true });
  }

  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("input", (event) => {
    if (!["share", "scale"].includes(event.target.name)) page = 0;
    render();
  });
  byId("previous").onclick = () => turn(-1);
  byId("next").onclick = () => turn(1);
  byId("reset").onclick = () => restrict(null);
  byId("save-all").onclick = () =>
    save("scores.csv", "text/csv", scoresCsv(findings, matching.map((position) => examples[position])));
  document.addEventListener("click", (event) => {
    const link = event.target.closest("a[href^='#']");
    if (!link) return;
    // In a notebook's frame, following the link would load the notebook itself.
    if (location.protocol === "about:") {
      event.preventDefault();
      byId(link.hash.slice(1))?.scrollIntoView();
    }
    followLink(link.hash);
    if (!link.dataset.pattern) return;
    const [model, group, rank] = link.dataset.pattern.split(" ");
    const pattern = findings.models[model].patterns[group].patterns[rank];
    restrict({ positions: [...pattern.examples], title: ` with ${pattern.name}` });
  });
  addEventListener("hashchange", () => followLink(location.hash));
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", render);
  render();
  followLink(location.hash);
}

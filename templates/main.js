// The explorer starts first, since unpacking Plotly takes longer. `data-ready` tells how far it is.

const root = document.documentElement;
const findings = JSON.parse(await unpack("packed-findings"));
root.classList.add("scripted");
startExplorer(findings);
root.dataset.ready = "explorer";
performance.mark("explorer");
// A frame is painted before Plotly occupies the thread.
await new Promise((resume) => setTimeout(resume, 50));
await startCharts(findings);
root.dataset.ready = "charts";

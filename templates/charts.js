// The Plotly charts. Each entry turns one model's findings into traces and axis titles.

// Okabe and Ito's colours, which stay distinct under colour blindness.
const SERIES = ["#7a55d6", "#e69f00", "#009e73", "#56b4e9", "#d55e00", "#cc79a7", "#0072b2"];
const SYMBOLS = ["circle", "square", "diamond", "triangle-up"];

// Plotly reads a subset of HTML in its labels.
const label = (text) => String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

const line = (x, y, extra = {}) => ({ x, y, mode: x.length > 1 ? "lines" : "markers", line: { color: SERIES[0], width: 2 }, ...extra });
const guide = (x0, y0, x1, y1, extra = {}) =>
  ({ type: "line", x0, y0, x1, y1, line: { color: colour("soft"), width: 1, dash: "dot" }, ...extra });

function deletionChart(kind, verb) {
  return (model, findings) => ({
    traces: Object.entries(model.evaluation.explainers).map(([name, { faithfulness }]) => {
      const place = Object.keys(findings.explainers).indexOf(name);
      const color = name === "random" ? colour("soft") : SERIES[place % SERIES.length];
      return {
        x: faithfulness.curves.shares, y: faithfulness.curves[kind], name: label(findings.explainers[name].title),
        mode: "lines+markers", line: { color, width: 2, dash: name === "random" ? "dash" : "solid" },
        marker: { size: 6, symbol: SYMBOLS[place % SYMBOLS.length] },
      };
    }),
    x: { title: `Share ${verb}`, tickformat: ".0%" },
    y: { title: "Confidence lost", autorangeoptions: { include: [0, 0.1] } },
  });
}

const CHARTS = {
  removed: deletionChart("removed", "deleted"),
  kept: deletionChart("kept", "kept"),
  roc: ({ diagnostics: { roc } }) => ({
    traces: [line(roc.false, roc.true)],
    x: { title: "False positive rate" }, y: { title: "True positive rate" }, shapes: [guide(0, 0, 1, 1)],
  }),
  calibration: ({ diagnostics: { calibration } }) => ({
    traces: [line(calibration.stated, calibration.observed, { mode: "lines+markers", text: calibration.graphs.map((n) => `n = ${n}`) })],
    x: { title: "Stated probability" }, y: { title: "Observed share" }, shapes: [guide(0, 0, 1, 1)],
  }),
  parity: ({ diagnostics: { parity } }, findings) => {
    const [low, high] = rangeOf([...parity.measured, ...parity.predicted], false);
    return {
      traces: [{ x: parity.measured, y: parity.predicted, mode: "markers", marker: { color: SERIES[0], size: 5, opacity: 0.6 } }],
      x: { title: label(findings.task.name) }, y: { title: "Predicted" }, shapes: [guide(low, low, high, high)],
    };
  },
  loss: ({ description: { history } }) => ({
    traces: [line(history.map((entry) => entry.epoch), history.map((entry) => entry.loss))],
    x: { title: "Epoch" }, y: { title: "Loss" },
  }),
  validation: ({ description: { history, best_epoch: kept } }, findings) => ({
    traces: Object.keys(history[0]).filter((key) => key.startsWith("valid") && key !== "valid_loss").map((key, place) =>
      line(history.map((entry) => entry.epoch), history.map((entry) => entry[key]), {
        name: key === "valid" ? "Prediction" : label(`Its ${key.slice("valid_".length)}`),
        line: { color: SERIES[place], width: 2 },
      })),
    x: { title: "Epoch" },
    y: { title: { multiclass: "Accuracy", regression: "RMSE" }[findings.task.kind] ?? "ROC-AUC", tickformat: ".3~f" },
    shapes: [guide(kept, 0, kept, 1, { yref: "paper" })],
  }),
};

async function drawCharts(findings) {
  const axis = ({ title, ...rest }) => ({
    title: { text: title, standoff: 6 }, gridcolor: "rgba(128,128,128,0.22)", zeroline: false, fixedrange: true,
    automargin: true, ...rest,
  });
  for (const plot of document.querySelectorAll(".plot")) {
    const { traces, x, y, shapes = [] } = CHARTS[plot.dataset.chart](findings.models[plot.dataset.model], findings);
    await Plotly.react(plot, traces, {
      xaxis: axis({ ...x, showgrid: false }), yaxis: axis({ ...y, hoverformat: ".3f" }), shapes,
      margin: { l: 48, r: 8, t: 8, b: 40 }, showlegend: traces.length > 1,
      legend: { orientation: "h", y: 1, yanchor: "bottom", x: 0 },
      paper_bgcolor: "rgba(0,0,0,0)", plot_bgcolor: "rgba(0,0,0,0)",
      font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: colour("soft") },
    }, { displayModeBar: false, responsive: true });
    // Between charts the page stays responsive.
    await new Promise((resume) => setTimeout(resume));
  }
}

// Paper is narrower than the screen that the charts were drawn for; a view box lets them shrink.
function scaleChartsForPrint() {
  for (const layer of document.querySelectorAll(".plot .main-svg")) {
    layer.setAttribute("viewBox", `0 0 ${layer.getAttribute("width")} ${layer.getAttribute("height")}`);
  }
}

function unscaleCharts() {
  for (const layer of document.querySelectorAll(".plot .main-svg")) layer.removeAttribute("viewBox");
}

async function startCharts(findings) {
  document.head.append(html("script", {}, await unpack("packed-plotly")));
  await drawCharts(findings);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => drawCharts(findings));
  addEventListener("beforeprint", scaleChartsForPrint);
  addEventListener("afterprint", unscaleCharts);
}

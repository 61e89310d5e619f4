"use strict";
// The two plots. No name from the graph reaches Plotly, which would read tags in it.

const data = JSON.parse(document.getElementById("data").textContent);
const BUCKETS = 1000;
const PLOT_CONFIG = { responsive: true, displayModeBar: false, doubleClick: "autosize", showTips: false };

const byId = (id) => document.getElementById(id);
const color = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();
const number = (value) => value.toLocaleString("en-US");
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

function formatSize(size) {
  if (data.unit !== "bytes") return counted(size, data.unit.replace(/s$/, ""));
  if (size < 1000) return `${size} B`;
  let prefix = -1;
  for (; size >= 999.5 && prefix < 5; prefix++) size /= 1000;
  return `${size.toFixed(size < 9.995 ? 2 : size < 99.95 ? 1 : 0)} ${"kMGTPE"[prefix]}B`;
}

const highest = (sizes) => sizes.reduce((best, size, at) => (size > sizes[best] ? at : best), 0);
const peakSteps = { given: highest(data.orders.given.profile), scheduled: data.peakStep };
const peakOf = (order) => data.orders[order].profile[peakSteps[order]] ?? 0;
const ORDER_NAMES = { given: "given order", scheduled: "new order" };

// The steps to draw between `from` and `to`: each stretch keeps its lowest and its highest, so no
// peak is ever hidden. The first and last steps stay, so that zooming out finds the whole order.
function thinned(profile, from, to) {
  const start = Math.max(0, Math.floor(from) - 1);
  const stop = Math.min(profile.length, Math.ceil(to) + 2);
  const width = Math.max(1, Math.ceil((stop - start) / BUCKETS));
  const steps = new Set([0]);
  for (let first = start; first < stop; first += width) {
    let low = first, high = first;
    for (let step = first; step < Math.min(stop, first + width); step++) {
      if (profile[step] < profile[low]) low = step;
      if (profile[step] > profile[high]) high = step;
    }
    steps.add(Math.min(low, high)).add(Math.max(low, high));
  }
  return profile.length ? [...steps.add(profile.length - 1)] : [];
}

// Round ticks up to `top`, written as the sizes in the text are.
function sizeAxis(top) {
  const power = 10 ** Math.floor(Math.log10(Math.max(1, top / 6)));
  const gap = power * [1, 2, 5, 10].find((times) => 6 * times * power >= top);
  const tickvals = Array.from({ length: 8 }, (_, at) => at * gap);
  const text = (size) => (data.unit === "bytes" ? formatSize(size).replace(/\.0+ |(\.\d)0 /, "$1 ") : number(size));
  const title = { text: data.unit === "bytes" ? "" : data.unit, standoff: 6 };
  return { tickvals, ticktext: tickvals.map(text), ticklabelstandoff: 6, title, range: [0, 1.14 * top || 1] };
}

function layout(xaxis, top) {
  const axis = { gridcolor: color("line"), linecolor: color("line"), zeroline: false, automargin: true };
  return {
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    font: { family: "system-ui, sans-serif", color: color("faint") },
    margin: { l: 10, r: 10, t: 26, b: 10 },
    legend: { orientation: "h", x: 1, xanchor: "right", y: 1, yanchor: "bottom" },
    hovermode: "x unified",
    hoverlabel: { bgcolor: color("card"), bordercolor: color("line"), font: { color: color("ink") } },
    xaxis: { ...axis, showgrid: false, spikethickness: 1, ...xaxis },
    yaxis: { ...axis, fixedrange: true, ...sizeAxis(top) },
  };
}

function line(name, x, y, style) {
  const hovertemplate = `${name}: %{text}<extra></extra>`;
  return { name, x, y, text: y.map(formatSize), hovertemplate, mode: "lines", line: style };
}

// `range` is the zoomed span of steps, or null; `picked` is the step to mark.
function drawProfile(range, picked) {
  const count = data.ops.name.length;
  const whole = [-0.5, Math.max(1, count) - 0.5];
  const [from, to] = range ?? whole;
  const traces = ["given", "scheduled"].map((order) => {
    const { profile } = data.orders[order];
    const steps = thinned(profile, from, to);
    const sizes = steps.map((step) => profile[step]);
    const style = { color: color(order), width: 1.6, shape: "hvh" };
    const mode = to - from < 60 ? "lines+markers" : "lines";
    return { ...line(ORDER_NAMES[order], steps, sizes, style), mode, fill: "tozeroy", fillcolor: `${color(order)}22` };
  });
  const dashes = { color: color("bound"), width: 1.4, dash: "dash" };
  traces.push({ ...line("bound", whole, [data.bound, data.bound], dashes), hovertemplate: null, hoverinfo: "skip" });
  const xaxis = { title: { text: "step", standoff: 4 }, range: [from, to], tickformat: ",d", hoverformat: ",d" };
  if (to - from < 12) xaxis.dtick = 1;
  const mark = { type: "line", x0: picked, x1: picked, yref: "paper", y0: 0, y1: 1 };
  // Where two labels would collide, the new order's stays.
  const top = Math.max(peakOf("given"), peakOf("scheduled"));
  const apart = Math.abs(peakOf("given") - peakOf("scheduled")) > top / 10
    || Math.abs(peakSteps.given - peakSteps.scheduled) > (to - from) / 8;
  const annotations = (apart ? ["given", "scheduled"] : ["scheduled"]).map((order) => {
    const x = peakSteps[order];
    return {
      x, y: peakOf(order), text: `<b>${formatSize(peakOf(order))}</b>`, showarrow: false, yshift: 2,
      xanchor: x > from + 0.9 * (to - from) ? "right" : "left", yanchor: "bottom",
      font: { color: color(order), size: 13 }, bgcolor: `${color("card")}d0`,
    };
  });
  return Plotly.react("profile", traces, {
    ...layout(xaxis, top),
    annotations,
    shapes: [{ ...mark, line: { color: color("picked"), width: 1.5 } }],
  }, PLOT_CONFIG);
}

function drawProgress() {
  if (!data.workers.some(({ seconds }) => seconds.length > 1)) {
    byId("progress").hidden = true;
    byId("no-progress").hidden = false;
    byId("no-progress").textContent = data.workers.length
      ? "The search ended with its first order."
      : "No progress was recorded with this schedule.";
    return;
  }
  const traces = data.workers.flatMap((worker, index) =>
    [["peak", "scheduled", "solid"], ["bound", "bound", "dash"]].map(([field, hue, dash]) => ({
      ...line(field, worker.seconds, worker[field], { color: color(hue), width: 1.6, shape: "hv", dash }),
      mode: "lines+markers",
      marker: { size: 4 },
      legendgroup: field,
      showlegend: index === 0,
    })));
  const xaxis = { title: { text: "seconds", standoff: 4 }, hoverformat: ".3f", rangemode: "tozero" };
  const top = Math.max(...data.workers.map(({ peak }) => Math.max(...peak)));
  return Plotly.react("progress", traces, layout(xaxis, top), PLOT_CONFIG);
}

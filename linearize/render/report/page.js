// The picked step and the zoom, and the controls that change them.

const view = { step: 0, range: null };
const lastStep = data.ops.name.length - 1;

function pick(step) {
  view.step = Math.max(0, Math.min(lastStep, Math.round(step)));
  byId("step").value = view.step;
  if (view.range && (view.step < view.range[0] || view.step > view.range[1])) view.range = null;
  if (lastStep >= 0) listTensors(byId("order").value, view.step, byId("grouping").value);
  return window.Plotly && drawProfile(view.range, view.step);
}

const pickPeak = () => pick(peakSteps[byId("order").value]);

function onZoom(change) {
  if (change["xaxis.autorange"]) view.range = null;
  else if ("xaxis.range[0]" in change || "xaxis.range[1]" in change) {
    view.range = [...byId("profile").layout.xaxis.range];
  } else return;
  drawProfile(view.range, view.step);
}

function onClick({ points }) {
  // On a thinned line the two orders keep different steps, and the listed order's is meant.
  pick((points.find((point) => point.data.name === ORDER_NAMES[byId("order").value]) ?? points[0]).x);
}

// A wide drawing takes a row of its own, and then scrolls to its peak rather than shrink past reading.
function fitDrawing() {
  const frame = document.querySelector(".drawing"), svg = frame.firstElementChild;
  const { width } = svg.viewBox.baseVal;
  byId("graph").style.flexBasis = `${0.9 * width + 40}px`;
  Object.assign(svg.style, { minWidth: `${0.8 * width}px`, width: `${1.15 * width}px` });
  if (byId("graph").offsetTop === byId("live").offsetTop) {
    byId("list").style.setProperty("--drawing-height", `${frame.clientHeight - 70}px`);
  }
  const peak = svg.querySelector(".peak")?.getBoundingClientRect();
  if (peak) frame.scrollLeft = peak.x + peak.width / 2 - frame.offsetLeft - frame.clientWidth / 2;
}

// Plotly takes a second or so to start, so everything else is painted first.
async function startPlotly() {
  await new Promise((painted) => requestAnimationFrame(() => setTimeout(painted)));
  document.body.append(element("script", "", byId("plotly").textContent));
  byId("plotly").remove();
}

async function start() {
  fitDrawing();
  document.body.classList.toggle("unsized", data.unit !== "bytes");
  byId("step").max = Math.max(0, lastStep);
  if (!data.types.some(Boolean)) byId("grouping").value = "prefix";
  byId("controls").onsubmit = (event) => event.preventDefault();
  byId("step").oninput = ({ target }) => target.value && pick(Number(target.value));
  byId("to-peak").onclick = byId("order").onchange = pickPeak;
  byId("grouping").onchange = () => pick(view.step);
  pickPeak();
  await startPlotly();
  matchMedia("(prefers-color-scheme: dark)").onchange = () => {
    drawProfile(view.range, view.step);
    drawProgress();
  };
  await pick(view.step);
  byId("profile").on("plotly_click", onClick);
  byId("profile").on("plotly_relayout", onZoom);
  await drawProgress();
  document.body.classList.add("ready");
}

start();

// `show` is the one way to change the view. The controls call it, and it redraws every part.

function show(change) {
  Object.assign(view, change);
  view.step = Math.max(0, stepNear(view.step));
  const [from, to] = shownRange();
  if (!("range" in change) && "step" in change && (view.step < from || view.step > to)) {
    view.range = rangeOf(to - from, view.step, 0.5);
  }
  // Writing to the field while the user types in it would move the caret.
  if (document.activeElement !== byId("step")) byId("step").value = view.step;
  byId("order").value = view.order;
  drawProfile();
  describeFound();
  if (stepCount) listTensors();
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

function listenToControls() {
  for (const form of document.forms) form.onsubmit = (event) => event.preventDefault();
  byId("step").oninput = ({ target }) => target.value && show({ step: Number(target.value) });
  byId("step").onblur = ({ target }) => (target.value = view.step);
  byId("order").onchange = ({ target }) => show({ order: target.value });
  byId("to-peak").onclick = () => show({ step: data.orders[view.order].peakStep });
  byId("zoom-in").onclick = () => zoom(1 / 2);
  byId("zoom-out").onclick = () => zoom(2);
  byId("zoom-all").onclick = () => show({ range: null });
  byId("grouping").onchange = byId("with-persistent").onchange = () => show({});
  byId("query").oninput = () => listMatches();
  byId("query").onkeydown = (event) => {
    if (event.key !== "Enter") return;
    event.preventDefault();
    listMatches();
    byId("matches").querySelector("button")?.click();
  };
}

// The arena's buffers are the storages, in their order, and then the workspaces.
function listenToArena(frame) {
  frame.onpointerover = ({ target }) => {
    if (target.dataset.buffer) byId("pointed").textContent = target.textContent;
  };
  frame.onclick = ({ target }) => {
    const tensor = data.storages[target.dataset.buffer];
    if (tensor !== undefined) reveal({ tensor });
  };
}

function start() {
  fitDrawing();
  chooseGroupings();
  document.body.classList.toggle("unsized", data.unit !== "bytes");
  byId("order").parentElement.hidden = !data.orders.given;
  byId("step").max = Math.max(0, stepCount - 1);
  if (stepCount) {
    listenToControls();
    listenToPointer(byId("profile"));
    listenToKeys(byId("profile"));
    listenToArena(byId("arena"));
  }
  show({ step: data.orders.scheduled.peakStep });
  drawProgress();
  window.onresize = () => {
    drawProfile();
    drawProgress();
  };
}

start();

// The plot of memory over steps, and what the pointer and the keys do in it.

const BUCKETS = 1000;
const FEWEST_STEPS = 4; // that a zoom shows
const DRAG_PIXELS = 6, SNAP_PIXELS = 3, NEAR_PIXELS = 16, MOST_READERS = 300;

const wholeRange = [-0.5, Math.max(1, stepCount) - 0.5];
const shownRange = () => view.range ?? wholeRange;
const stepNear = (value) => clamp(Math.round(value), 0, stepCount - 1);
let axes;

// The steps to draw: each stretch keeps its lowest and its highest, so no peak is ever hidden.
function thinned(profile, start, end) {
  const width = Math.ceil((end - start + 1) / BUCKETS), steps = new Set([start]);
  for (let first = start; first <= end; first += width) {
    const last = Math.min(end, first + width - 1), high = highest(profile, first, last);
    let low = first;
    for (let step = first; step <= last; step++) if (profile[step] < profile[low]) low = step;
    steps.add(Math.min(low, high)).add(Math.max(low, high));
  }
  return [...steps];
}

// From zero for the whole order. A zoom also closes in on the sizes in view.
function sizeRange(sizes) {
  const high = Math.max(1, ...sizes), low = view.range ? Math.min(...sizes) : 0;
  const room = Math.max(1, 0.14 * (high - low || high));
  return [Math.max(0, low - room), high + room];
}

function drawProfile() {
  const [from, to] = shownRange();
  const lines = ["given", "scheduled"].filter((name) => stepCount && data.orders[name]).map((name) => {
    const { profile } = data.orders[name], steps = thinned(profile, stepNear(from), stepNear(to - 0.01));
    return { name, steps, sizes: steps.map((step) => profile[step]) };
  });
  const legend = Object.fromEntries(lines.map(({ name }) => [name, ORDER_NAMES[name]]));
  if (data.bound) legend.bound = "bound";
  const options = { title: "step", leastGap: 1, legend };
  axes = chart(byId("profile"), [from, to], sizeRange(lines.flatMap(({ sizes }) => sizes)), options);
  const { x, y, add, left, right, top, bottom } = axes;
  for (const { name, steps, sizes } of lines) {
    const path = staircase(axes, steps.map((step) => step - 0.5), sizes, to);
    add("path", { class: `area ${name}`, d: `${path}V${bottom}H${left}Z` });
    add("path", { class: `line ${name}${name === view.order ? " chosen" : ""}`, d: path });
  }
  if (data.bound) add("path", { class: "line bound", d: `M${left} ${y(data.bound)}H${right}` });
  if (view.found?.tensor !== undefined) drawLife(lifeOf(view.found.tensor));
  add("path", { class: "line picked", d: `M${x(view.step)} ${top}V${bottom}` });
  drawPeaks(lines.map(({ name }) => name).reverse());
}

// Where two labels would collide, the new order's stays.
function drawPeaks(names) {
  const taken = [];
  for (const name of names) {
    const { profile, peakStep } = data.orders[name];
    const x = axes.x(peakStep), y = axes.y(profile[peakStep]), side = x > axes.right - 90 ? -1 : 1;
    if (x < axes.left || x > axes.right) continue;
    if (taken.some(([u, v]) => Math.abs(u - x) < 150 && Math.abs(v - y) < 16)) continue;
    taken.push([x, y]);
    const place = { x: x + 4 * side, y: y - 6, "text-anchor": side > 0 ? "start" : "end" };
    axes.add("text", { class: `peak ${name}`, "data-order": name, ...place }, formatSize(profile[peakStep]));
  }
}

function drawLife({ first, last, readers }) {
  const { x, add, top, bottom } = axes;
  const width = Math.max(2, x(last + 0.5) - x(first - 0.5));
  add("rect", { class: "life", x: x(first - 0.5), y: top, width, height: bottom - top });
  const marks = readers.slice(0, MOST_READERS).map((op) => `M${x(data.orders[view.order].stepOf[op])} ${bottom}v-10`);
  add("path", { class: "line read", d: marks.join("") });
}

// The range of this many steps that keeps `anchor` where it is, or null if it holds them all.
function rangeOf(width, anchor, share) {
  if (width >= stepCount) return null;
  width = Math.max(width, Math.min(FEWEST_STEPS, stepCount));
  const from = clamp(anchor - share * width, wholeRange[0], wholeRange[1] - width);
  return [from, from + width];
}

function zoom(factor) {
  const [from, to] = shownRange();
  show({ range: rangeOf((to - from) * factor, view.step, 0.5) });
}

function pixelOf(event) {
  const frame = byId("profile").getBoundingClientRect();
  return [clamp(event.clientX - frame.left, axes.left, axes.right), event.clientY - frame.top];
}

// The order and step that a pointer means. Near a line, that is the line's highest step there.
function pointedAt(event) {
  const label = event.target.dataset.order;
  if (label) return { order: label, step: data.orders[label].peakStep };
  const [x, y] = pixelOf(event), exact = stepNear(axes.valueAt(x));
  const snap = axes.x(1) - axes.x(0) < SNAP_PIXELS ? SNAP_PIXELS : 0;
  const [first, last] = [x - snap, x + snap].map((pixel) => stepNear(axes.valueAt(pixel)));
  let best = { order: view.order, step: exact }, least = NEAR_PIXELS;
  for (const order of new Set([view.order, ...Object.keys(data.orders)])) {
    const { profile } = data.orders[order], step = highest(profile, first, last);
    const distance = Math.abs(axes.y(profile[step]) - y);
    if (distance < least) [best, least] = [{ order, step }, distance - 1];
  }
  return best;
}

function showTip(event) {
  byId("profile").querySelector(".tip")?.remove();
  if (!event) return;
  const { order, step } = pointedAt(event), [x] = pixelOf(event);
  const rows = Object.entries(data.orders).map(([name, { profile, ops: steps }]) =>
    element("div", name === order ? "meant" : "", element("span", `key ${name}`, formatSize(profile[step])), " ", ops.name[steps[step]]));
  const tip = element("div", "tip", `step ${number(step)}`, ...rows), width = byId("profile").clientWidth;
  Object.assign(tip.style, x < width / 2 ? { left: `${x + 14}px` } : { right: `${width - x + 14}px` });
  byId("profile").append(tip);
}

// The style sheet leaves a vertical swipe to the browser, which scrolls and cancels the pointer.
function listenToPointer(frame) {
  let start = null, meant, band, beforeClick;
  const endDrag = () => {
    band?.remove();
    start = band = null;
  };
  frame.onpointerdown = (event) => {
    if (event.button) return;
    [[start], meant] = [pixelOf(event), pointedAt(event)];
    frame.setPointerCapture(event.pointerId);
  };
  frame.onpointermove = (event) => {
    const [x] = pixelOf(event);
    if (start !== null && (band || Math.abs(x - start) > DRAG_PIXELS)) {
      band?.remove();
      const box = { x: Math.min(x, start), width: Math.abs(x - start), y: axes.top, height: axes.bottom };
      band = axes.add("rect", { class: "band", ...box });
    }
    if (start === null || band) showTip(!band && event.pointerType === "mouse" && event);
  };
  frame.onpointerup = (event) => {
    if (band) {
      const [from, to] = [start, pixelOf(event)[0]].map(axes.valueAt).sort((a, b) => a - b);
      meant = null;
      show({ range: rangeOf(to - from, (from + to) / 2, 0.5) });
    }
    endDrag();
  };
  frame.onpointercancel = endDrag;
  frame.onpointerleave = () => showTip(null);
  // The first click of two has picked a step by the time that the second says what it was for.
  frame.onclick = ({ detail }) => {
    if (!meant) return;
    if (detail > 1) return show({ ...beforeClick, range: null });
    beforeClick = { order: view.order, step: view.step };
    show(meant);
  };
}

function listenToKeys(frame) {
  frame.onkeydown = (event) => {
    const [from, to] = shownRange(), stride = event.shiftKey ? Math.ceil((to - from) / 20) : 1;
    const action = {
      ArrowLeft: () => show({ step: view.step - stride }),
      ArrowRight: () => show({ step: view.step + stride }),
      Home: () => show({ step: 0 }),
      End: () => show({ step: stepCount - 1 }),
      "+": () => zoom(1 / 2),
      "=": () => zoom(1 / 2),
      "-": () => zoom(2),
      0: () => show({ range: null }),
    }[event.key];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  };
}

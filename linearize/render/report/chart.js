// Axes and marks in SVG. The style sheet gives the colours, so dark mode needs no redrawing.

const MARGIN = { left: 68, right: 12, top: 24, bottom: 34 };
const PIXELS_A_TICK = 90;

function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

// About `count` round numbers from `low` to `high`, at least `least` apart.
function ticks(low, high, count, least) {
  const power = 10 ** Math.floor(Math.log10((high - low) / count));
  const gap = Math.max(least, power * [1, 2, 5, 10].find((times) => count * times * power >= high - low));
  const first = Math.ceil(low / gap), length = Math.floor(high / gap) - first + 1;
  return Array.from({ length }, (_, at) => (first + at) * gap + 0);
}

// All ticks of an axis share one unit, and have the digits that tell them apart.
function sizeTick(size, top) {
  if (data.unit !== "bytes") return number(size);
  const power = clamp(Math.floor(Math.log10(top) / 3), 0, 6);
  const digits = (size / 1000 ** power).toLocaleString("en-US", { maximumFractionDigits: 9 });
  return `${digits} ${["", ..."kMGTPE"][power]}B`;
}

// Draw the axes into `frame`. `x` and `y` give pixels, and marks added to `plot` are clipped.
function chart(frame, [from, to], [low, high], { title, leastGap, legend }) {
  const sizes = ticks(low, high, 6, 1).map((size) => [size, sizeTick(size, high)]);
  const left = Math.max(MARGIN.left, ...sizes.map(([, text]) => 7.5 * text.length + 10));
  const right = Math.max(left + 1, frame.clientWidth - MARGIN.right);
  const top = MARGIN.top, bottom = frame.clientHeight - MARGIN.bottom;
  const x = (value) => left + ((value - from) * (right - left)) / (to - from);
  const y = (size) => bottom - ((size - low) * (bottom - top)) / (high - low);
  const box = { x: left, y: top, width: right - left, height: bottom - top };
  const plot = shape("svg", { ...box, viewBox: Object.values(box).join(" ") });
  const axes = shape("g", {});
  for (const [size, text] of sizes) {
    axes.append(shape("path", { class: "grid", d: `M${left} ${y(size)}H${right}` }));
    axes.append(shape("text", { class: "ytick", x: left - 6, y: y(size) + 4 }, text));
  }
  for (const value of ticks(from, to, Math.max(2, box.width / PIXELS_A_TICK), leastGap)) {
    axes.append(shape("text", { class: "xtick", x: x(value), y: bottom + 15 }, number(value)));
  }
  axes.append(shape("text", { class: "title", x: (left + right) / 2, y: bottom + 31 }, title));
  const keys = Object.entries(legend).map(([kind, name]) => element("span", `key ${kind}`, name));
  frame.replaceChildren(shape("svg", { class: "canvas" }, axes, plot), element("div", "legend", ...keys));
  const add = (tag, attributes, ...children) => plot.appendChild(shape(tag, attributes, ...children));
  const valueAt = (pixel) => from + ((pixel - left) * (to - from)) / (right - left);
  return { x, y, valueAt, add, left, right, top, bottom };
}

// A path that holds each value from its place on to the next one's, and the last until `end`.
function staircase({ x, y }, places, values, end) {
  const moves = places.map((place, at) => `${at ? "H" : "M"}${x(place).toFixed(1)}${at ? "V" : " "}${y(values[at]).toFixed(1)}`);
  return `${moves.join("")}H${x(end).toFixed(1)}`;
}

function drawProgress() {
  const workers = data.workers.filter(({ seconds }) => seconds.length > 1);
  byId("search").hidden = !workers.length;
  if (!workers.length) return;
  const end = Math.max(0.001, ...workers.map(({ seconds }) => seconds.at(-1)));
  const top = Math.max(1, ...workers.flatMap(({ peak }) => peak));
  const legend = { scheduled: "peak", bound: "bound" };
  const axes = chart(byId("progress"), [0, 1.02 * end], [0, 1.1 * top], { title: "seconds", leastGap: 0.001, legend });
  for (const worker of workers) {
    for (const [kind, field] of Object.entries(legend)) {
      axes.add("path", { class: `line ${kind}`, d: staircase(axes, worker.seconds, worker[field], end) });
      worker[field].forEach((size, at) => {
        const tip = shape("title", {}, `${field} ${formatSize(size)} after ${worker.seconds[at].toFixed(3)} s`);
        axes.add("circle", { class: kind, cx: axes.x(worker.seconds[at]), cy: axes.y(size), r: 2.5 }, tip);
      });
    }
  }
}

"use strict";
// The page's data and what it shows of them. Names enter the page only as text nodes.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const { ops, tensors, texts } = data;
const stepCount = ops.name.length;
const LONGEST_NAME = 80;
const ORDER_NAMES = { given: "given order", scheduled: data.orders.given ? "new order" : "order" };

// `range` is the zoomed span of steps, or null. `found` is `{ tensor }`, `{ op }` or null.
const view = { order: "scheduled", step: 0, range: null, found: null };

const storageOf = new Map(data.storages.map((tensor, storage) => [tensor, storage]));
const persistent = new Set(data.persistent);

for (const order of Object.values(data.orders)) {
  order.peakStep = highest(order.profile, 0, stepCount - 1);
  order.stepOf = new Int32Array(stepCount);
  order.ops.forEach((op, step) => (order.stepOf[op] = step));
}

// The first of the highest steps from `first` to `last`.
function highest(profile, first, last) {
  let best = first;
  for (let step = first; step <= last; step++) if (profile[step] > profile[best]) best = step;
  return best;
}

const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
const number = (value) => value.toLocaleString("en-US");
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const stepsText = (first, last) =>
  first === last ? `step ${number(first)}` : `steps ${number(first)}–${number(last)}`;

function formatSize(size) {
  if (data.unit !== "bytes") return counted(size, data.unit.replace(/s$/, ""));
  if (size < 1000) return `${size} B`;
  let prefix = -1;
  for (; size >= 999.5 && prefix < 5; prefix++) size /= 1000;
  return `${size.toFixed(size < 9.995 ? 2 : size < 99.95 ? 1 : 0)} ${"kMGTPE"[prefix]}B`;
}

// An op's type, module and line, as far as `name` does not say them.
function factsOf(op, name, fields = ["type", "scope", "source"]) {
  const facts = [name];
  for (const text of fields.map((field) => texts[ops[field][op]])) {
    if (!facts.some((said) => said.toLowerCase().includes(text.toLowerCase()))) facts.push(text);
  }
  return facts.slice(1);
}

function element(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...children);
  return node;
}

const link = (text, onclick) => Object.assign(element("button", "link", text), { type: "button", onclick });

// TFLite joins the names of fused ops into one of hundreds of letters. The pointer shows it whole.
function nameLink(name, onclick) {
  if (name.length <= LONGEST_NAME) return link(name, onclick);
  return Object.assign(link(`${name.slice(0, LONGEST_NAME - 25)}…${name.slice(-24)}`, onclick), { title: name });
}

const tensorLink = (tensor) => nameLink(tensors.name[tensor], () => reveal({ tensor }));
const opLink = (op) => nameLink(ops.name[op], () => reveal({ op }));

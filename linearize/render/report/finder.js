// Finding an op or a tensor by name, and showing a tensor's life.

const MATCHES_AT_ONCE = 8, MOST_LINKS = 8;

function eachInput(visit) {
  for (let op = 0, at = 0; op < stepCount; op++) {
    for (const end = at + ops.inputCount[op]; at < end; at++) visit(op, data.inputs[at]);
  }
}

// The steps in which a tensor's storage is held, and the ops that read it, through any view.
function lifeOf(tensor) {
  const root = tensors.root[tensor], order = data.orders[view.order], storage = storageOf.get(root);
  const users = new Set();
  eachInput((op, input) => tensors.root[input] === root && users.add(op));
  const readers = [...users].sort((a, b) => order.stepOf[a] - order.stepOf[b]);
  if (storage !== undefined) return { first: order.first[storage], last: order.last[storage], readers };
  return { first: 0, last: persistent.has(root) ? stepCount - 1 : -1, readers };
}

// Go to an op's step, or to where a tensor is made or first read, with all its life in view.
function reveal(found) {
  const { stepOf } = data.orders[view.order];
  if (found.op !== undefined) show({ found, step: stepOf[found.op] });
  else {
    const { first, last, readers } = lifeOf(found.tensor), producer = tensors.producer[found.tensor];
    const step = stepOf[producer < 0 ? readers[0] : producer] ?? 0;
    const range = last < first ? null : rangeOf(1.5 * (last - first) + 20, (first + last) / 2, 0.5);
    show({ found, step, range });
  }
  byId("found").scrollIntoView({ block: "nearest" });
  byId("profile").scrollIntoView({ block: "nearest" });
}

function links(items, render) {
  const nodes = items.slice(0, MOST_LINKS).flatMap((item) => [", ", render(item)]).slice(1);
  return items.length > MOST_LINKS ? [...nodes, ` and ${number(items.length - MOST_LINKS)} more`] : nodes;
}

function placedOp(op) {
  const facts = [stepsText(...Array(2).fill(data.orders[view.order].stepOf[op])), ...factsOf(op, ops.name[op])];
  return element("span", "", opLink(op), element("span", "faint", ` (${facts.join(", ")})`));
}

function aboutTensor(tensor) {
  const root = tensors.root[tensor], producer = tensors.producer[tensor];
  const { first, last, readers } = lifeOf(tensor);
  let life = `live in ${stepsText(first, last)} of the ${ORDER_NAMES[view.order]}`;
  if (last < first) life = "never used";
  if (persistent.has(root)) life = "persistent: held throughout, and no part of the peak";
  const viewOf = root === tensor ? [] : ["a view of ", tensorLink(root), ", which is "];
  return [
    [element("b", "", tensors.name[tensor]), " is ", ...viewOf, `${formatSize(tensors.size[root])}, ${life}.`],
    producer < 0 ? [] : ["Made by ", placedOp(producer), "."],
    readers.length ? ["Its storage is read by ", ...links(readers, placedOp), "."] : [],
  ];
}

function aboutOp(op) {
  const inputs = [], outputs = [];
  eachInput((reader, input) => reader === op && inputs.push(input));
  tensors.producer.forEach((producer, tensor) => producer === op && outputs.push(tensor));
  const sized = (tensor) => element("span", "", tensorLink(tensor), element("span", "faint", ` (${kindOf(tensor)})`));
  return [
    ["The op ", placedOp(op), "."],
    inputs.length ? ["It reads ", ...links(inputs, sized), "."] : [],
    outputs.length ? ["It makes ", ...links(outputs, sized), "."] : [],
  ];
}

function kindOf(tensor) {
  const root = tensors.root[tensor];
  const kind = root !== tensor ? "view" : persistent.has(root) ? "persistent" : "tensor";
  return `${kind}, ${formatSize(tensors.size[root])}`;
}

function describeFound() {
  const { found } = view, lines = !found ? [] : found.op === undefined ? aboutTensor(found.tensor) : aboutOp(found.op);
  const paragraphs = lines.filter((line) => line.length).map((line) => element("p", "", ...line));
  const close = Object.assign(link("×", () => show({ found: null })), { ariaLabel: "Close" });
  byId("found").replaceChildren(...(found ? [close, ...paragraphs] : []));
  document.querySelector("#arena .found")?.classList.remove("found");
  const storage = storageOf.get(tensors.root[found?.tensor]);
  document.querySelector(`#arena [data-buffer="${storage}"]`)?.classList.add("found");
}

// All words must occur, in any letter case. A whole name leads, then parts of names, then others.
function matchesOf(query) {
  const wanted = query.trim().toLowerCase(), words = wanted.split(/\s+/), matches = [];
  const about = (op) => (op < 0 ? "" : `${texts[ops.type[op]]} ${texts[ops.scope[op]]} ${texts[ops.source[op]]}`);
  const holds = (text) => words.every((word) => text.includes(word));
  function consider(found, name, op, size) {
    const text = name.toLowerCase(), whole = text === wanted || text.endsWith(` (${wanted})`);
    const rank = whole ? 0 : holds(text) ? 1 : holds(`${text} ${about(op).toLowerCase()}`) ? 2 : -1;
    if (rank >= 0) matches.push({ found, name, op, rank, size });
  }
  tensors.name.forEach((name, tensor) => consider({ tensor }, name, tensors.producer[tensor], tensors.size[tensor]));
  ops.name.forEach((name, op) => consider({ op }, name, op, -1));
  return matches.sort((a, b) => a.rank - b.rank || b.size - a.size);
}

function listMatches(count = MATCHES_AT_ONCE) {
  const query = byId("query").value;
  if (!query.trim()) return byId("matches").replaceChildren();
  const matches = matchesOf(query);
  const rows = matches.slice(0, count).map(({ found, name, op }) => {
    const facts = [found.op === undefined ? kindOf(found.tensor) : "op", ...(op < 0 ? [] : factsOf(op, name))];
    const choose = () => {
      byId("matches").replaceChildren();
      reveal(found);
      byId("profile").focus({ preventScroll: true });
    };
    return element("div", "match", nameLink(name, choose), " ", element("span", "faint", facts.join(" · ")));
  });
  if (matches.length > count) rows.push(link(`${number(matches.length - count)} more…`, () => listMatches(count + MORE_AT_ONCE)));
  byId("matches").replaceChildren(...(rows.length ? rows : [element("p", "faint", "No op or tensor matches.")]));
}

// The table of the tensors that are live at a step. Names enter the page only as text nodes.

const FIRST_ROWS = 30, ROWS_IN_A_GROUP = 3, MORE_AT_ONCE = 200;

// A path that every name starts with, such as "model/", tells none of them apart.
const commonPath = (() => {
  let common = data.tensors.name[0] ?? "";
  for (const name of data.tensors.name) {
    while (!name.startsWith(common)) common = common.slice(0, -1);
  }
  return common.match(/^.*[/.:]/s)?.[0] ?? "";
})();

// "block3/conv/out" gives "block3", "mm_345" gives "mm", and "('sum-6f1c', 0)" gives "sum".
function prefixOf(name) {
  const rest = name.slice(commonPath.length).replace(/^[\s/.:@('"]+/, "");
  const [head] = rest.split(/[/.:'"]/, 1);
  if (rest[head.length] === "/") return head;
  return head.replace(/[-_ ][a-f]*\d.*$|\d+$/s, "") || "numbered";
}

function groupOf(tensor, grouping) {
  if (grouping === "prefix") return prefixOf(data.tensors.name[tensor]);
  const producer = data.tensors.producer[tensor];
  return producer < 0 ? "graph inputs" : data.types[data.ops.type[producer]] || "no type";
}

function element(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...children);
  return node;
}

function row(kind, name, remark, span, size, total) {
  const bar = element("div", "");
  bar.style.width = `${(100 * size) / (total || 1)}%`;
  const sizeCell = element("td", "size", formatSize(size));
  sizeCell.title = `${number(size)} ${data.unit}, ${((100 * size) / (total || 1)).toFixed(1)}% of the step`;
  const nameCell = element(kind === "group" ? "th" : "td", "", element("span", "name", name));
  if (!name.toLowerCase().includes(remark.toLowerCase())) nameCell.append(" ", element("span", "faint", remark));
  return element("tr", kind, nameCell, element("td", "span", span), sizeCell, element("td", "share", bar));
}

// Nodes for the first `count` items, and a button for more: a step may hold 100,000 tensors.
function paged(items, count, noun, render, wrap = (node) => node) {
  if (items.length <= count + 1) return items.map(render);
  const rest = items.slice(count);
  const button = element("button", "", `${counted(rest.length, `more ${noun}`)}…`);
  const more = wrap(element("tr", "more", element("td", "", button)));
  button.onclick = () => more.replaceWith(...paged(rest, MORE_AT_ONCE, noun, render, wrap));
  return [...items.slice(0, count).map(render), more];
}

function listTensors(orderName, step, grouping) {
  const { ops, profile, first, last } = data.orders[orderName];
  const { name, size, producer } = data.tensors;
  const op = ops[step], total = profile[step], workspace = data.ops.workspace[op];
  const live = [];
  for (let tensor = 0; tensor < size.length; tensor++) {
    if (first[tensor] <= step && step <= last[tensor]) live.push(tensor);
  }
  live.sort((a, b) => size[b] - size[a]);

  const type = data.types[data.ops.type[op]];
  byId("picked").replaceChildren(
    element("b", "", data.ops.name[op]),
    `${data.ops.name[op].toLowerCase().includes(type.toLowerCase()) ? "" : ` (${type})`} runs with ${formatSize(total)} in use`,
    data.unit === "bytes" ? `, in ${counted(live.length, "tensor")}` : "",
    workspace ? ` and ${formatSize(workspace)} of workspace.` : ".",
  );

  const tensorRow = (tensor, underItsType) => {
    const [from, to] = [first[tensor], last[tensor]].map(number);
    const origin = producer[tensor] < 0 ? "graph input" : data.types[data.ops.type[producer[tensor]]];
    const span = from === to ? `step ${from}` : `steps ${from}–${to}`;
    const node = row("tensor", name[tensor], underItsType ? "" : origin, span, size[tensor], total);
    if (producer[tensor] >= 0) node.cells[0].title = `made by ${data.ops.name[producer[tensor]]}`;
    return node;
  };
  const body = (...rows) => element("tbody", "", ...rows);
  if (grouping === "none") {
    return byId("tensors").replaceChildren(body(...paged(live, FIRST_ROWS, "tensor", (tensor) => tensorRow(tensor))));
  }
  const groups = new Map();
  for (const tensor of live) {
    const key = groupOf(tensor, grouping);
    if (!groups.has(key)) groups.set(key, { key, members: [], size: 0 });
    groups.get(key).members.push(tensor);
    groups.get(key).size += size[tensor];
  }
  const few = live.length <= FIRST_ROWS;
  const rows = few ? FIRST_ROWS : Math.max(ROWS_IN_A_GROUP, Math.floor(FIRST_ROWS / groups.size));
  const groupBody = ({ key, members, size }) => {
    if (members.length === 1) return body(tensorRow(members[0]));
    return body(
      row("group", key, "", counted(members.length, "tensor"), size, total),
      ...paged(members, rows, "tensor", (tensor) => tensorRow(tensor, grouping === "type")),
    );
  };
  const largestFirst = [...groups.values()].sort((a, b) => b.size - a.size);
  byId("tensors").replaceChildren(...paged(largestFirst, FIRST_ROWS, "group", groupBody, body));
}

// The tensors that are live at a step, as a tree of groups.

const FIRST_ROWS = 30, ROWS_IN_A_GROUP = 3, MORE_AT_ONCE = 200;
const OPEN_SHARE = 0.1; // of the step; a smaller group starts closed

const toggled = new Map(); // the groups that the user has opened or closed, by path

// A path that every name starts with, such as "model/", tells none of them apart.
const commonPath = (() => {
  let common = tensors.name[data.storages[0]] ?? "";
  for (const tensor of data.storages) {
    while (!tensors.name[tensor].startsWith(common)) common = common.slice(0, -1);
  }
  return common.match(/^.*[/.:]/s)?.[0] ?? "";
})();

// "block3/conv/out" gives "block3", "mm_345" gives "mm", and "('sum-6f1c', 0)" gives "sum".
function prefixOf(name) {
  const rest = name.slice(name.startsWith(commonPath) ? commonPath.length : 0).replace(/^[\s/.:@('"]+/, "");
  const [head] = rest.split(/[/.:'"]| \(/, 1);
  if (rest[head.length] === "/") return head;
  return head.replace(/[-_ ][a-f]*\d.*$|\d+$/s, "") || "numbered";
}

// The groups that hold a tensor, from the outermost. Each part of a scope keeps its separator.
function pathOf(tensor, grouping) {
  if (grouping === "none") return [];
  if (grouping === "prefix") return [prefixOf(tensors.name[tensor])];
  const producer = tensors.producer[tensor];
  const other = persistent.has(tensor) ? "weights and state" : producer < 0 ? "graph inputs" : "others";
  if (grouping in tensors) {
    const scope = texts[tensors[grouping][tensor]] || other;
    return scope.split(scope.includes("/") ? /(?=\/)/ : /(?=\.)/);
  }
  return [(producer >= 0 && texts[ops[grouping][producer]]) || other];
}

function treeOf(members, grouping) {
  const group = (name) => ({ name, groups: new Map(), members: [], size: 0, count: 0 });
  const root = group("");
  for (const tensor of members) {
    let node = root;
    for (const part of pathOf(tensor, grouping)) {
      if (!node.groups.has(part)) node.groups.set(part, group(part));
      node = node.groups.get(part);
      node.size += tensors.size[tensor];
      node.count++;
    }
    node.members.push(tensor);
  }
  return root;
}

function row(kind, depth, name, remark, span, size, total) {
  const share = (100 * size) / (total || 1), bar = element("div", "");
  bar.style.width = `${share}%`;
  const sizeCell = element("td", "size", formatSize(size));
  sizeCell.title = `${number(size)} ${data.unit}, ${share.toFixed(1)}% of the step`;
  name.classList.add("name");
  const nameCell = element("td", "", name, " ", element("span", "faint", remark));
  nameCell.style.paddingLeft = `${4 + 14 * Math.min(depth, 8)}px`;
  return element("tr", kind, nameCell, element("td", "span", span), sizeCell, element("td", "share", bar));
}

// The rows of the first `count` items, and a button for more: a step may hold 100,000 tensors.
function paged(items, count, depth, render) {
  if (items.length <= count + 1) return items.flatMap(render);
  const rest = items.slice(count), size = rest.reduce((sum, item) => sum + item.size, 0);
  const open = () => more.replaceWith(...paged(rest, MORE_AT_ONCE, depth, render));
  const more = row("more", depth, link(`${number(rest.length)} more…`, open), "", "", size, Infinity);
  return [...items.slice(0, count).flatMap(render), more];
}

function listTensors() {
  const { ops: steps, profile, first, last } = data.orders[view.order];
  const { step } = view, op = steps[step], grouping = byId("grouping").value;
  const live = data.storages.filter((_, storage) => first[storage] <= step && step <= last[storage]);
  const held = byId("with-persistent").checked ? data.persistent : [];
  const heldSize = held.reduce((sum, tensor) => sum + tensors.size[tensor], 0);
  const total = profile[step] + heldSize, facts = factsOf(op, ops.name[op]);
  byId("picked").replaceChildren(
    `At step ${number(step)} of the ${ORDER_NAMES[view.order]}, `,
    opLink(op),
    `${facts.length ? ` (${facts.join(", ")})` : ""} runs with ${formatSize(profile[step])} in use`,
    data.unit === "bytes" ? `, in ${counted(live.length, "tensor")}` : "",
    ops.workspace[op] ? ` and ${formatSize(ops.workspace[op])} of workspace.` : ".",
    held.length ? ` ${formatSize(heldSize)} more are persistent.` : "",
  );

  function tensorRow(tensor, depth, inItsGroup) {
    const producer = tensors.producer[tensor], storage = storageOf.get(tensor);
    const fields = ["type", "scope", "source"].filter((field) => !inItsGroup || field !== grouping);
    const origin = persistent.has(tensor) ? "" : "graph input";
    const remark = producer < 0 ? origin : factsOf(producer, tensors.name[tensor], fields).join(" · ");
    const span = persistent.has(tensor) ? "persistent" : stepsText(first[storage], last[storage]);
    return row("tensor", depth, tensorLink(tensor), remark, span, tensors.size[tensor], total);
  }

  const few = live.length + held.length <= FIRST_ROWS;
  function groupRows(node, depth, above) {
    let { name } = node;
    while (!node.members.length && node.groups.size === 1) {
      [node] = node.groups.values();
      name += node.name;
    }
    if (node.count === 1) return tensorRow(node.members[0], depth, false);
    const path = `${above}\n${name}`, isOpen = toggled.get(path) ?? (few || node.size >= OPEN_SHARE * total);
    const toggle = link(name.replace(/^[./]/, ""), () => {
      toggled.set(path, !isOpen);
      listTensors();
      [...byId("tensors").querySelectorAll(".group .name")].find((other) => other.path === path)?.focus();
    });
    Object.assign(toggle, { path, ariaExpanded: String(isOpen) });
    const heading = row("group", depth, toggle, "", counted(node.count, "tensor"), node.size, total);
    return [heading, ...(isOpen ? rowsIn(node, depth + 1, path) : [])];
  }

  function rowsIn(node, depth, path) {
    const members = node.members.map((tensor) => ({ tensor, size: tensors.size[tensor] }));
    const items = [...node.groups.values(), ...members].sort((a, b) => b.size - a.size);
    const count = few || !depth ? FIRST_ROWS : ROWS_IN_A_GROUP + Math.min(node.groups.size, FIRST_ROWS / 3);
    const render = (item) => (item.groups ? groupRows(item, depth, path) : tensorRow(item.tensor, depth, true));
    return paged(items, count, depth, render);
  }

  byId("tensors").replaceChildren(...rowsIn(treeOf([...live, ...held], grouping), 0, grouping));
}

// Offer the groupings that this graph has facts for. Modules lead if most tensors have one.
function chooseGroupings() {
  const scoped = data.storages.filter((tensor) => tensors.scope[tensor]).length;
  const useful = {
    foldedScope: tensors.scope.some((scope, tensor) => scope !== tensors.foldedScope[tensor]),
    scope: tensors.scope.some(Boolean),
    source: ops.source.some(Boolean),
    type: ops.type.some(Boolean),
  };
  for (const option of [...byId("grouping").options]) if (useful[option.value] === false) option.remove();
  byId("grouping").selectedIndex = 0;
  if (2 * scoped < data.storages.length) byId("grouping").value = useful.type ? "type" : "prefix";
  byId("with-persistent").parentElement.hidden = !persistent.size;
}

// The step's data with its numbers turned into references, and its grouping by layer.

const step = JSON.parse(byId("data").textContent);
const { operations, kernels } = step;
const PHASES = ["forward", "backward", "update"];
const NOWHERE = { phase: "forward", layer: "", path: [], lines: [] };
const stepTime = total(kernels, (kernel) => kernel.nanoseconds);

const place = (line) => `${line.file}:${line.number}`;
const where = (site) => site.layer || site.path.slice(-2).join(" › ");

function tally(names) {
  const counts = new Map();
  for (const name of names) counts.set(name, (counts.get(name) ?? 0) + 1);
  return [...counts].map(([name, count]) => (count > 1 ? `${name} ×${count}` : name)).join(", ");
}

function searchText({ name, site }) {
  const lines = site.lines.map((line) => `${place(line)} ${line.text}`);
  return [name, site.phase, site.layer, ...site.path, ...lines].join("\n").toLowerCase();
}

// An operation's `others` are the kernels that compute it, and a kernel's are its operations.
for (const operation of operations) {
  operation.site = step.sites[operation.site];
  operation.operands = operation.operands.map((number) => operations[number]);
  operation.others = [];
}
kernels.forEach((kernel, number) => {
  kernel.number = number;
  kernel.operands = kernel.operands.map((operand) => kernels[operand]);
  kernel.others = kernel.operations.map((operation) => operations[operation]);
  kernel.site = kernel.others[0]?.site ?? NOWHERE;
  kernel.name = tally(
    (kernel.others.length ? kernel.others : kernel.stages).map(({ name }) => name),
  );
  kernel.text = [`#${number} ${kernel.name}`, ...kernel.others.map(searchText)].join("\n");
  for (const operation of kernel.others) operation.others.push(kernel);
});

// A group has a label, all the items under it, and children, which are groups and items.
// With `inRuns`, a layer that is called again is another group, so the items keep their order.
function grouped(items, pathOf, inRuns = false, key = []) {
  const children = [];
  const latest = new Map();
  for (const item of items) {
    const label = pathOf(item)[key.length];
    const group = latest.get(label);
    if (label === undefined) children.push(item);
    else if (group && (!inRuns || group === children.at(-1))) group.items.push(item);
    else children.push(latest.set(label, { label, items: [item] }).get(label));
  }
  for (const group of children.filter((child) => child.items)) {
    group.key = JSON.stringify([...key, group.label]);
    group.children = grouped(group.items, pathOf, inRuns, [...key, group.label]);
    const [only, ...others] = group.children;
    if (only.children && !others.length) {
      const joint = only.items[0].site.layer && !PHASES.includes(group.label) ? "." : " › ";
      Object.assign(group, { label: group.label + joint + only.label, children: only.children });
    }
  }
  return children;
}

// The groups and items that can be seen, each with its depth.
function unfolded(children, isOpen, depth = 0) {
  return children.flatMap((entry) => [
    [entry, depth],
    ...(entry.children && isOpen(entry) ? unfolded(entry.children, isOpen, depth + 1) : []),
  ]);
}

const toggle = (set, member) => set.delete(member) || set.add(member);

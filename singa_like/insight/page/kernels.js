// The table of kernels.

const VIEWS = ["Slowest first", "By layer", "In order"];
const FIRST_ROWS = 12;
const COLUMNS = [
  "Kernel",
  "Layer",
  "Source",
  "Time",
  "Of the step",
  "GFLOP/s",
  "GB/s",
  "Of the roof",
];
const table = { view: VIEWS[0], showsAll: false, open: new Set() };
const timeOf = (entry) => total(entry.items ?? [entry], (kernel) => kernel.nanoseconds);

function meter(share, scale = 1) {
  const bar = html("i", { style: `width:${100 * Math.min(share / scale, 1)}%` });
  return [percent(share), html("span", { class: "meter" }, bar)];
}

function measures(items, longest) {
  const time = total(items, timeOf);
  const rate = (amount) => (total(items, amount) ? digits(total(items, amount) / time) : "");
  const cells = [
    duration(time),
    meter(time / stepTime, longest / stepTime),
    rate((kernel) => kernel.flops),
    rate((kernel) => kernel.bytes),
    meter(total(items, (kernel) => kernel.roofline * kernel.nanoseconds) / time),
  ];
  return cells.map((cell) => html("td", { class: "number" }, cell));
}

function details(kernel) {
  const bySite = new Map();
  for (const operation of [...kernel.operations].sort((a, b) => a - b).map((n) => operations[n])) {
    bySite.set(operation.site, [...(bySite.get(operation.site) ?? []), operation]);
  }
  // A layer's name says which call it is. Without one, the calling lines have to.
  const sources = [...bySite].map(([site, found]) => [
    html(
      "div",
      {},
      dot(site.phase),
      tally(found.map(({ name }) => name)),
      " ",
      faint(found.at(-1).type, " ", site.layer),
    ),
    html(
      "div",
      {},
      site.lines
        .slice(0, site.layer ? 1 : 3)
        .map((line, depth) =>
          html(
            "div",
            { class: depth ? "faint" : "" },
            faint(depth ? "from " : "", place(line), " "),
            html("code", {}, line.text),
          ),
        ),
    ),
  ]);
  const stages = kernel.stages.map((stage) => `${stage.name} ${duration(stage.nanoseconds)}`);
  const notes = `Its roof is ${kernel.bound}. It moves ${size(kernel.bytes)}. Stages: ${stages.join(", ")}.`;
  const cell = html(
    "td",
    { colspan: COLUMNS.length },
    html("div", { class: "source" }, sources),
    faint(notes),
  );
  return html("tr", { class: "details" }, cell);
}

function tableRow(entry, depth, longest, isOpen) {
  const indent = { style: `padding-left:${6 + 16 * depth}px` };
  const folding = pressable(() => {
    toggle(table.open, entry.key ?? entry);
    drawKernels();
  });
  if (entry.children) {
    const name = [fold(isOpen), entry.label, " ", faint(counted(entry.items.length, "kernel"))];
    const first = html("td", { ...indent, colspan: 3 }, name);
    return html("tr", { class: "group", ...folding }, first, measures(entry.items, longest));
  }
  const { site } = entry;
  const source = site.lines
    .slice(0, 1)
    .map((line) => [faint(place(line), " "), html("code", {}, line.text)]);
  const row = html(
    "tr",
    { id: `kernel-${entry.number}`, class: site.phase, ...folding },
    html(
      "td",
      { ...indent, title: entry.name },
      fold(isOpen),
      dot(site.phase),
      faint(`#${entry.number} `),
      entry.name,
    ),
    html("td", { title: site.layer || site.path.join(" › ") }, where(site)),
    html("td", {}, source),
    measures([entry], longest),
  );
  return isOpen ? [row, details(entry)] : row;
}

function slowestFirst(entries) {
  for (const entry of entries) slowestFirst(entry.children ?? []);
  return entries.sort((a, b) => timeOf(b) - timeOf(a));
}

function drawKernels() {
  const words = byId("filter").value.toLowerCase().split(/\s+/);
  const matching = kernels.filter((kernel) => words.every((word) => kernel.text.includes(word)));
  const byLayer = table.view === "By layer";
  const entries = byLayer ? grouped(matching, (kernel) => kernel.site.path) : [...matching];
  if (table.view !== "In order") slowestFirst(entries);
  const isOpen = (entry) => table.open.has(entry.key ?? entry);
  const shown = table.showsAll ? entries : entries.slice(0, FIRST_ROWS);
  const longest = most(entries, timeOf);
  const showAll = () => {
    table.showsAll = !table.showsAll;
    drawKernels();
  };
  const sum = total(matching, timeOf);
  const footer = html(
    "td",
    { colspan: COLUMNS.length, style: "border:0" },
    faint(
      `${counted(matching.length, "kernel")}, ${duration(sum)}, ${percent(sum / stepTime)} of the step `,
    ),
    entries.length > FIRST_ROWS
      ? html("button", { onclick: showAll }, table.showsAll ? "Show fewer" : "Show all")
      : [],
  );
  show(
    "kernels",
    html(
      "tr",
      {},
      COLUMNS.map((name, n) => html("th", { class: n > 2 ? "number" : "" }, name)),
    ),
    unfolded(shown, isOpen).map(([entry, depth]) => tableRow(entry, depth, longest, isOpen(entry))),
    html("tr", {}, footer),
  );
  show(
    "views",
    VIEWS.map((view) =>
      html(
        "button",
        {
          "aria-pressed": view === table.view,
          onclick: () => {
            table.view = view;
            drawKernels();
          },
        },
        view,
      ),
    ),
  );
}

function revealKernel(kernel) {
  byId("filter").value = "";
  Object.assign(table, { view: "In order", showsAll: true, open: new Set([kernel]) });
  drawKernels();
  byId(`kernel-${kernel.number}`).scrollIntoView({ block: "center" });
}

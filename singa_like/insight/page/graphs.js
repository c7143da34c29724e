// The graph before and after optimization: rows that fold by pass and layer, joined by arcs.

const ROW = 22;
const GUTTER = 64;
const FEW_ROWS = 28;

class Graph {
  // `describe` gives an item's text, and what goes at the end of its row.
  constructor(id, items, describe, describeGroup) {
    Object.assign(this, { id, describe, describeGroup });
    const byPhase = PHASES.flatMap((phase) => items.filter((item) => item.site.phase === phase));
    // A layer of one op is named in that op's row, and needs no row of its own.
    const thinned = (entries, depth) =>
      entries.map((entry) => {
        if (!entry.children) return entry;
        return depth && entry.items.length === 1
          ? entry.items[0]
          : { ...entry, children: thinned(entry.children, depth + 1) };
      });
    this.entries = thinned(
      grouped(byPhase, ({ site }) => [site.phase, ...site.path], items === operations),
      0,
    );
    this.open = new Set(this.entries.filter((group) => !group.label.startsWith("update")));
    for (let before = 0; before < this.open.size;) {
      before = this.open.size;
      const deeper = new Set([
        ...this.open,
        ...this.visible()
          .map(([entry]) => entry)
          .filter((entry) => entry.children),
      ]);
      if (unfolded(this.entries, (group) => deeper.has(group)).length <= FEW_ROWS)
        this.open = deeper;
    }
  }

  visible() {
    return unfolded(this.entries, (group) => this.open.has(group));
  }

  draw() {
    const visible = this.visible();
    const itemsOf = (entry) => (entry.children ? entry.items : [entry]);
    this.rowOf = new Map();
    visible.forEach(([entry], number) =>
      itemsOf(entry).forEach((item) => this.rowOf.set(item, number)),
    );
    this.rows = visible.map(([entry, depth], number) =>
      this.row(entry, depth, number, itemsOf(entry)),
    );
    const arcs = new Map();
    for (const [item, to] of this.rowOf) {
      for (const operand of item.operands) {
        const from = this.rowOf.get(operand);
        if (from !== to) arcs.set(`${from} ${to}`, [from, to, operand.site.phase, item.site.phase]);
      }
    }
    const y = (number) => (number + 0.5) * ROW;
    const x = GUTTER - 8;
    this.arcs = [...arcs.values()].map(([from, to, phase, readerPhase]) => {
      const bend =
        x - Math.min(14 * Math.log2(Math.abs(to - from)) + (Math.abs(to - from) > 1 ? 8 : 0), 72);
      const d = `M${x},${y(from)} C${bend},${y(from)} ${bend},${y(to)} ${x},${y(to)}`;
      return [
        from,
        to,
        svg("path", { d, class: `${phase} ${phase === readerPhase ? "" : "across"}` }),
      ];
    });
    const points = visible.flatMap(([entry], number) =>
      this.open.has(entry)
        ? []
        : svg("circle", {
            cx: x,
            cy: y(number),
            r: entry.children ? 4.5 : 3,
            class: itemsOf(entry)[0].site.phase,
          }),
    );
    const drawing = svg(
      "svg",
      { width: GUTTER, height: ROW * visible.length },
      this.arcs.map((arc) => arc[2]),
      points,
    );
    const { scrollTop } = byId(this.id);
    show(this.id, this.rows, drawing);
    byId(this.id).scrollTop = scrollTop;
  }

  row(entry, depth, number, items) {
    const [text, note] = entry.children
      ? [entry.label, this.describeGroup(items)]
      : this.describe(entry);
    const isGone = !entry.children && !entry.others.length;
    const press = () => {
      if (entry.children) {
        toggle(this.open, entry);
        this.draw();
      } else if (entry.stages || !isGone) revealKernel(entry.stages ? entry : entry.others[0]);
    };
    const lines = entry.children
      ? []
      : entry.site.lines.map((line) => `${place(line)}  ${line.text}`);
    return html(
      "div",
      {
        class: `row ${entry.children ? "group" : ""} ${isGone ? "gone" : ""}`,
        style: `padding-left:${GUTTER + 2 + 12 * depth}px`,
        title: [isGone ? "Needs no work of its own" : [], lines].flat().join("\n"),
        onmouseenter: () => this.light(number, items),
        onmouseleave: () => this.light(-1, []),
        ...pressable(press),
      },
      entry.children ? fold(this.open.has(entry)) : html("span", { class: "fold" }),
      html("span", {}, text),
      faint(note),
    );
  }

  light(number, items) {
    for (const [from, to, arc] of this.arcs)
      arc.classList.toggle("lit", from === number || to === number);
    const lit = new Set(
      items.flatMap((item) => item.others).map((other) => this.other.rowOf.get(other)),
    );
    this.other.rows.forEach((row, position) => row.classList.toggle("lit", lit.has(position)));
  }
}

function drawGraphs() {
  const layer = ({ site }) => faint(" ", site.layer);
  const before = new Graph(
    "before",
    operations,
    (operation) => [[operation.name, layer(operation)], operation.type],
    (items) => counted(items.length, "op"),
  );
  const after = new Graph(
    "after",
    kernels,
    (kernel) => [
      [faint(`#${kernel.number} `), kernel.name, layer(kernel)],
      duration(kernel.nanoseconds),
    ],
    (items) => `${counted(items.length, "kernel")}, ${duration(total(items, timeOf))}`,
  );
  [before.other, after.other] = [after, before];
  before.draw();
  after.draw();
  show("before-title", `As recorded: ${counted(operations.length, "operation")}`);
  show(
    "after-title",
    `After optimization: ${counted(step.primitives, "primitive")}, fused into ${counted(kernels.length, "kernel")}`,
  );
}

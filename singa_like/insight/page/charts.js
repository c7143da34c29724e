// The timeline, the memory charts and the roofline.

const HEIGHT = 190;
const label = (x, y, anchor, text, kind = "") =>
  svg("text", { x, y, "text-anchor": anchor, class: kind }, text);
const gridLine = (x1, y1, x2, y2) => svg("line", { x1, y1, x2, y2, class: "grid" });

function kernelMark(tag, kernel, attributes) {
  const title = `#${kernel.number} ${kernel.name}\n${where(kernel.site)}\n${duration(kernel.nanoseconds)}`;
  const own = { class: `datum kernel ${kernel.site.phase}`, onclick: () => revealKernel(kernel) };
  return svg(tag, { ...attributes, ...own }, svg("title", {}, title));
}

function drawTimeline() {
  const width = byId("timeline").clientWidth;
  let start = 0;
  const marks = kernels.map((kernel) => {
    const [x, length] = [start, (width * kernel.nanoseconds) / stepTime];
    start += length;
    return kernelMark("rect", kernel, {
      x,
      y: 0,
      width: length > 4 ? length - 1 : length,
      height: 30,
    });
  });
  show("timeline", svg("svg", { width, height: 30 }, marks));
}

function drawMemory() {
  const width = byId("memory").clientWidth;
  const [left, top, bottom, gap] = [52, 22, HEIGHT - 18, 20];
  const panel = (width - left - gap) / 2;
  const peak = Math.max(
    1,
    most([...step.eager, ...kernels], (item) => item.live_bytes),
  );
  const power = 10 ** Math.floor(Math.log10(peak));
  const tick = [0.5, 1, 2, 5].map((factor) => factor * power).find((each) => 4 * each >= peak);
  const y = (bytes) => bottom - ((bottom - top) * bytes) / peak;
  const marks = [];
  for (let bytes = 0; bytes <= peak; bytes += tick) {
    const text = size(bytes).replace(/\.0+\b/, "");
    marks.push(
      gridLine(left, y(bytes), width, y(bytes)),
      label(left - 6, y(bytes) + 4, "end", text),
    );
  }
  const panels = [
    ["Eager", step.eager, "op"],
    ["Graph", kernels, "kernel"],
  ];
  panels.forEach(([title, items, noun], side) => {
    const [start, each] = [left + side * (panel + gap), panel / items.length];
    const bars = items.map((item, number) => {
      const box = {
        x: start + number * each,
        y: y(item.live_bytes),
        width: each,
        height: bottom - y(item.live_bytes),
      };
      if (side) return kernelMark("rect", item, box);
      return svg(
        "rect",
        { ...box, class: `datum ${item.phase}` },
        svg("title", {}, `${item.name}\n${size(item.live_bytes)}`),
      );
    });
    const heading = `${title}: ${size(most(items, (item) => item.live_bytes))} at most`;
    marks.push(bars, label(start, 11, "start", heading, "strong"));
    marks.push(label(start + panel / 2, HEIGHT - 3, "middle", `${noun}s, in order`));
  });
  show("memory", svg("svg", { width, height: HEIGHT }, marks));
}

function drawRoofline() {
  const products = kernels.filter((kernel) => kernel.flops && kernel.bytes);
  if (!products.length) return show("roofline", faint("This step has no matrix products."));
  const width = byId("roofline").clientWidth;
  const [left, right, top, bottom] = [40, width - 14, 22, HEIGHT - 18];
  const { peak, bandwidths } = step.roofline;
  const bandwidth = bandwidths.at(-1)[1];
  const intensity = (kernel) => kernel.flops / kernel.bytes;
  const rate = (kernel) => kernel.flops / kernel.nanoseconds;

  // A logarithmic axis over whole powers of ten, with its ticks.
  function axis(values, from, to) {
    const low = Math.floor(Math.log10(Math.min(...values)));
    const high = Math.log10(1.3 * Math.max(...values));
    const ticks = Array.from({ length: Math.floor(high) - low + 1 }, (_, n) =>
      Number(`1e${low + n}`),
    );
    return [(value) => from + ((to - from) * (Math.log10(value) - low)) / (high - low), ticks];
  }

  const ridge = peak / bandwidth;
  const [x, xTicks] = axis([ridge / 2, 4 * ridge, ...products.map(intensity)], left, right);
  const [y, yTicks] = axis([peak / 2, peak, ...products.map(rate)], bottom, top);
  const foot = Math.max(xTicks[0], yTicks[0] / bandwidth);
  const longest = most(products, (kernel) => kernel.nanoseconds);
  show(
    "roofline",
    svg(
      "svg",
      { width, height: HEIGHT },
      xTicks.map((tick) => [
        gridLine(x(tick), top, x(tick), bottom),
        label(x(tick), HEIGHT - 3, "middle", tick),
      ]),
      yTicks.map((tick) => [
        gridLine(left, y(tick), right, y(tick)),
        label(left - 6, y(tick) + 4, "end", tick),
      ]),
      svg("path", {
        class: "roof",
        d: `M${x(foot)},${y(foot * bandwidth)} L${x(ridge)},${y(peak)} H${right}`,
      }),
      label(0, 11, "start", "GFLOP/s"),
      label(right, bottom - 5, "end", "FLOPs per byte"),
      label(right, 11, "end", `Roof: ${digits(peak)} GFLOP/s, ${digits(bandwidth)} GB/s`, "strong"),
      products.map((kernel) =>
        kernelMark("circle", kernel, {
          cx: x(intensity(kernel)),
          cy: y(rate(kernel)),
          r: Math.max(2, 8 * Math.sqrt(kernel.nanoseconds / longest)),
        }),
      ),
    ),
  );
}

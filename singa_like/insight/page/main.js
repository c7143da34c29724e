// The figures and notes, and the first drawing of everything.

function drawFigures() {
  const peak = (items) => most(items, (item) => item.live_bytes);
  const least = total(kernels, (kernel) => kernel.roofline * kernel.nanoseconds);
  const work = scaled(step.flops, ["FLOP", "kFLOP", "MFLOP", "GFLOP", "TFLOP"]);
  let [slowest, time] = [0, 0];
  for (const kernel of slowestFirst([...kernels])) {
    if (time < 0.9 * stepTime) slowest += 1;
    time += kernel.nanoseconds;
  }
  const figures = [
    [duration(stepTime), `in kernels, for ${work} of products`],
    [counted(kernels.length, "kernel"), `90% of the time is in ${slowest} of them`],
    [percent(least / (stepTime || 1)), "of this machine's roofline"],
    [size(peak(kernels)), `at the peak, against ${size(peak(step.eager))} in eager`],
  ];
  show(
    "figures",
    figures.map(([value, note]) => html("div", {}, html("b", {}, value), faint(note))),
  );
}

function drawNotes() {
  const phases = PHASES.filter((phase) => kernels.some((kernel) => kernel.site.phase === phase));
  const trains = operations.some(({ site }) => site.phase === "update");
  show(
    "subject",
    `${trains ? "A training step" : "A forward pass"} on ${step.inputs.join(", ")} · ${step.device}`,
  );
  show(
    "legend",
    phases.map((phase) => {
      const time = total(
        kernels.filter((kernel) => kernel.site.phase === phase),
        timeOf,
      );
      return html("span", {}, dot(phase), `${phase} ${duration(time)}`);
    }),
  );
  const splits = new Map(step.flushes.slice(0, -1).map(({ line }) => [place(line), line.text]));
  show(
    "splits",
    [...splits].map(([at, text]) =>
      html("li", {}, `The step is split at ${at}: `, html("code", {}, text)),
    ),
  );
  const { peak, bandwidths } = step.roofline;
  const rates = bandwidths.map(([bytes, rate]) => `${digits(rate)} over ${size(bytes)}`).join(", ");
  show(
    "method",
    [
      `Times are each stage's best of ${counted(step.flushes[0].runs, "run")}, and the mean over the
     threads that share it, so they leave out Python and any waiting. A kernel that spans layers or
     passes is listed under its largest product, or else its longest stage. A forward kernel that
     runs during backward computes a value again, to save memory.`,
      `The roof was measured in the same process, with this library's own float32 kernels. The best product of square matrices
     reached ${digits(peak)} GFLOP/s. A sum in place reached, in GB/s, ${rates}. A kernel's share of the roof is
     the least time that its products, or its bytes at the rate for their size, could take, over the time that it
     took. Only products count as arithmetic, and Winograd convolutions by what they really multiply. Narrower
     floats, or data that is already in a cache, can pass 100%.`,
      `Memory follows from when each value is made and last read. Eager mode needs more where Python holds a value
     longer, or an op has workspace. Graph mode keeps its arena, of
     ${size(most(step.flushes, (flush) => flush.arena_bytes))}, between steps.`,
    ].map((text) => html("p", {}, text)),
  );
}

function drawCharts() {
  // A notebook's frame has no width at first.
  if (!document.documentElement.clientWidth) return;
  drawTimeline();
  drawMemory();
  drawRoofline();
}

drawFigures();
drawNotes();
drawKernels();
drawGraphs();
drawCharts();
byId("filter").addEventListener("input", drawKernels);
addEventListener("resize", drawCharts);

"""Turns measurements into Markdown tables and a chart."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from statistics import geometric_mean

from benchmarks import data_parallel, inference
from benchmarks.families import SETTINGS, Timing, speedup
from benchmarks.training import Result

PEERS = {"torch": "PyTorch eager", "torch.compile": "torch.compile", "jax": "jax.jit"}


def print_table(heading: Iterable[str], rows: Iterable[Iterable[str]]) -> None:
    heading = list(heading)
    for row in (heading, ["---"] * len(heading), *rows):
        print(f"| {' | '.join(row)} |")
    print(flush=True)


def figure(value: float | None, scale: float = 1) -> str:
    return (
        ""
        if value is None
        else f"{value * scale:#.3g}".rstrip(".")
        if value * scale < 999.5
        else f"{value * scale:.0f}"
    )


def print_methods(columns: Mapping[str, Mapping[str, data_parallel.Timing]]) -> None:
    *_, last = columns.values()
    print_table(
        ["Step, ms", *columns, "MB sent"],
        (
            [
                name,
                *(figure(each[name].seconds, 1e3) for each in columns.values()),
                figure(t.sent, 1e-6),
            ]
            for name, t in last.items()
        ),
    )


def print_inference(results: Mapping[str, inference.Result]) -> None:
    heading = [x for n in inference.BATCHES for x in (f"batch {n}, ms", "onnxruntime", "ratio")]
    rows = []
    for name, result in results.items():
        rows.append([name])
        for ours, peer in result.seconds.values():
            rows[-1] += [figure(ours, 1e3), figure(peer, 1e3), f"{peer / ours:.2f}"]
        rows[-1] += [*map(figure, result.first_run), *(figure(n, 1e-6) for n in result.rss)]
    starts = ["first run, s", "onnxruntime", "peak RSS, MB", "onnxruntime"]
    print_table(["", *heading, *starts], rows)


def print_training(results: Mapping[str, Result]) -> None:
    print_table(
        ["Step, ms", "graph", "eager", *PEERS.values(), "best peer ÷ graph", "PyTorch ÷ eager"],
        (
            [
                name,
                *(figure(r.steps.get(who), 1e3) for who in ("graph", "eager", *PEERS)),
                f"{r.best_peer / r.steps['graph']:.2f}",
                f"{r.steps['torch'] / r.steps['eager']:.2f}",
            ]
            for name, r in results.items()
        ),
    )
    print_table(
        [
            "",
            "peak RSS, MB",
            "PyTorch eager",
            "cold start, s",
            "torch.compile",
            "warm start, s",
            "PyTorch eager",
        ],
        (
            [
                name,
                *(figure(r.rss[who], 1e-6) for who in ("graph", "torch")),
                *(figure(r.cold_start.get(who)) for who in ("graph", "torch.compile")),
                *(figure(r.warm_start[who]) for who in ("graph", "torch")),
            ]
            for name, r in results.items()
        ),
    )


def print_families(results: Mapping[str, list[Timing]]) -> None:
    def row(family: str, timings: list[Timing]) -> list[str]:
        parts = [[t for t in timings if (t.size, t.direction) == each] for each in SETTINGS]
        return [
            family,
            *(
                f"{speedup(part, 'graph'):.2f} / {speedup(part, 'eager'):.2f}"
                for part in [*parts, timings]
            ),
        ]

    heading = ["PyTorch ÷ graph / ÷ eager", *map(" ".join, SETTINGS), "all"]
    print_table(heading, (row(family, timings) for family, timings in results.items()))


def print_operations(timings: Iterable[Timing]) -> None:
    print_table(
        ["µs", "graph", "eager", "PyTorch"],
        ([" ".join(t[:3]), *(figure(s, 1e6) for s in t.seconds.values())] for t in timings),
    )


class Scorecard:
    def __init__(self) -> None:
        self.rows: list[tuple[str, str, str, str]] = []

    def at_least(self, what: str, value: float, target: float) -> None:
        self._add(what, value, f"≥ {target}", value >= target)

    def at_most(self, what: str, value: float, target: float) -> None:
        self._add(what, value, f"≤ {target}", value <= target)

    def speedups(self, what: str, ratios: list[float], mean: float, least: float) -> None:
        self.at_least(f"{what}, geometric mean", geometric_mean(ratios), mean)
        self.at_least(f"{what}, lowest", min(ratios), least)

    def _add(self, what: str, value: float, target: str, met: bool) -> None:
        self.rows.append((what, f"{value:.2f}", target, "met" if met else "**missed**"))

    def print(self) -> None:
        print_table(["Ratio", "Measured", "Target", ""], self.rows)


def draw_chart(results: Mapping[str, Result], path: Path) -> None:
    from matplotlib import pyplot  # noqa: PLC0415

    bars = {"graph": "singa_like, graph", "eager": "singa_like, eager", **PEERS}
    colours = ("#0b5cad", "#7fb2e5", "#555555", "#999999", "#cccccc")
    chart, axes = pyplot.subplots(figsize=(11, 3.6), layout="constrained")
    for offset, ((who, label), colour) in enumerate(zip(bars.items(), colours, strict=True)):
        speeds = [r.best_peer / r.steps.get(who, float("inf")) for r in results.values()]
        places = [n + (offset - 2) / 6 for n in range(len(results))]
        drawn = axes.bar(places, speeds, 1 / 6, label=label, color=colour)
        if who == "graph":
            axes.bar_label(drawn, fmt="%.1f")
    axes.axhline(1, color="black", linewidth=0.6)
    axes.set_xticks(range(len(results)), results, fontsize=9)
    axes.set_ylabel("training speed ÷ the fastest peer's")
    axes.spines[["top", "right"]].set_visible(False)
    chart.legend(loc="outside upper center", ncols=len(bars), frameon=False)
    chart.savefig(path, dpi=110)

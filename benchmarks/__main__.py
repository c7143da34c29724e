"""Runs the benchmarks, and prints their figures beside the targets. Keep the machine idle."""

import argparse
import sys
from pathlib import Path

from benchmarks import (
    data_parallel,
    deployed,
    families,
    fitting,
    inference,
    onnx_models,
    overheads,
    published,
    reading,
    report,
    training,
)
from benchmarks.op_cases import FAMILIES
from benchmarks.unseen import UNSEEN
from benchmarks.worker import WORKLOADS
from benchmarks.workloads import MAIN

GROUPS = {"main": list(MAIN), "unseen": list(UNSEEN), "lstm": ["lstm"]}
OTHERS = (
    "ops",
    "memory",
    "lengths",
    "small",
    "import",
    "onnx",
    "published",
    "ranks",
    "fit",
    "reading",
    "deployed",
)


def score_training(card: report.Scorecard, results: dict[str, training.Result]) -> None:
    main, unseen = ([r for name, r in results.items() if name in group] for group in (MAIN, UNSEEN))
    if unseen:
        ratios = [r.best_peer / r.steps["graph"] for r in unseen]
        card.speedups("fastest peer ÷ graph step, unseen models", ratios, 1.8, 1.2)
    if r := results.get("lstm"):
        card.at_least("PyTorch eager ÷ graph step, lstm", r.steps["torch"] / r.steps["graph"], 1.3)
    if not main:
        return
    card.speedups(
        "fastest peer ÷ graph step", [r.best_peer / r.steps["graph"] for r in main], 2.0, 1.3
    )
    card.speedups(
        "PyTorch eager ÷ eager step", [r.steps["torch"] / r.steps["eager"] for r in main], 1.0, 0.8
    )
    for name in ("resnet18", "mobilenetv2"):
        if r := results.get(name):
            card.at_most(
                f"peak RSS ÷ PyTorch eager's, {name}", r.rss["graph"] / r.rss["torch"], 0.6
            )
    if "torch.compile" in main[0].cold_start:
        worst = max(r.cold_start["graph"] / r.cold_start["torch.compile"] for r in main)
        card.at_most("cold start ÷ torch.compile's, highest", worst, 0.2)
    worst = max(r.warm_start["graph"] / r.warm_start["torch"] for r in main)
    card.at_most("warm start ÷ PyTorch eager's, highest", worst, 1.0)


def score_families(card: report.Scorecard, rounds: int, *, each_op: bool) -> None:
    results = {name: families.measure(list(cases), rounds) for name, cases in FAMILIES.items()}
    if each_op:
        report.print_operations(t for timings in results.values() for t in timings)
    report.print_families(results)
    for mode, target in (("graph", 1.0), ("eager", 0.5)):
        lowest = min(families.speedup(timings, mode) for timings in results.values())
        card.at_least(f"PyTorch ÷ {mode} mode, lowest family of operations", lowest, target)


def score_inference(card: report.Scorecard, rounds: int) -> None:
    groups = {"ONNX models": onnx_models.MAIN, "other ONNX models": onnx_models.OTHERS}
    results = {name: inference.measure(name, rounds) for each in groups.values() for name in each}
    report.print_inference(results)
    for title, names in groups.items():
        pairs = [pair for name in names for pair in results[name].seconds.values()]
        card.speedups(
            f"onnxruntime ÷ sonnx, {title}", [peer / ours for ours, peer in pairs], 1.3, 1
        )
    card.at_most("ResNet-50's prepare and first run, s", results["resnet50"].first_run[0], 5)


def score_ranks(card: report.Scorecard, rounds: int) -> None:
    one, two = data_parallel.on_one_host(rounds).values()
    report.print_methods({"1 rank": one, "2 ranks": two})
    step, peer = two["plain"].seconds, min(two[name].seconds for name in data_parallel.DDP)
    card.at_least("PyTorch DDP ÷ DistOpt step, two ranks", peer / step, 2)
    card.at_least("weak-scaling efficiency, two ranks", one["plain"].seconds / step, 0.9)
    extra = max(one[name].seconds for name in data_parallel.METHODS) - one["plain"].seconds
    card.at_most("packing and selecting ÷ that step, highest", extra / step, 0.1)


def score_fit(card: report.Scorecard, rounds: int) -> None:
    results = {name: fitting.measure(name, rounds) for name in fitting.MODELS}
    rows = [[name, *(report.figure(t, 1e3) for t in r.values())] for name, r in results.items()]
    report.print_table(["epoch, ms", "fit", "bare steps", "PyTorch"], rows)
    for name, r in results.items():
        card.at_least(f"bare steps ÷ fit, {name}", r["bare"] / r["fit"], 0.95)
        card.at_least(f"PyTorch with its DataLoader ÷ fit, {name}", r["torch"] / r["fit"], 2)


def score_others(card: report.Scorecard, parts: list[str], rounds: int) -> None:
    rows = []

    def add(what: str, unit: str, scale: float, pair: tuple[float, float], target: float) -> None:
        rows.append([f"{what}, {unit}", *(report.figure(value, scale) for value in pair)])
        card.at_most(f"{what} ÷ the baseline's", pair[0] / pair[1], target)

    if "memory" in parts:
        add("ResNet-50 peak tensor memory", "MB", 1e-6, overheads.tensor_memory(), 0.5)
    if "lengths" in parts:
        add("500 gpt steps over 50 lengths", "s", 1, overheads.varied_lengths(), 1.0)
    for case, pair in overheads.small_ops(rounds).items() if "small" in parts else ():
        add(f"16x16 {case}", "µs", 1e6, pair, 1.5)
    if "import" in parts:
        add("import", "s", 1, overheads.import_time(rounds), 0.2)
    if rows:
        report.print_table(["", "singa_like", "baseline"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    known = dict.fromkeys([*GROUPS, *OTHERS, "link", *WORKLOADS])
    parser.add_argument(
        "parts", nargs="*", help=f"any of {', '.join(known)}; by default, all but link"
    )
    parser.add_argument("--quick", action="store_true", help="leave out torch.compile and JAX")
    parser.add_argument("--each-op", action="store_true", help="list the times within the families")
    parser.add_argument("--rounds", type=int, default=5, help="turns that each contender takes")
    parser.add_argument("--chart", type=Path, help="where to save a chart of the step times")
    options = parser.parse_args()
    parts = options.parts or [*GROUPS, *OTHERS]
    if unknown := set(parts).difference(known):
        parser.error(f"unknown parts: {', '.join(sorted(unknown))}")

    results, card = {}, report.Scorecard()
    for name in [
        name for part in parts if part not in (*OTHERS, "link") for name in GROUPS.get(part, [part])
    ]:
        print(f"timing {name}", file=sys.stderr)
        results[name] = training.measure(
            name, options.rounds, quick=options.quick or name == "lstm"
        )
    if results:
        report.print_training(results)
        score_training(card, results)
    if "ops" in parts:
        score_families(card, min(options.rounds, 3), each_op=options.each_op)
    score_others(card, parts, options.rounds)
    if "onnx" in parts:
        score_inference(card, options.rounds)
    if "published" in parts:
        published.print_results()
    if "ranks" in parts:
        score_ranks(card, min(options.rounds, 3))
    if "fit" in parts:
        score_fit(card, options.rounds)
    if "reading" in parts:
        reading.main([])
    if "deployed" in parts:
        deployed.print_results(options.rounds)
    if "link" in parts:
        report.print_methods(data_parallel.over_a_link())
    card.print()
    if options.chart:
        report.draw_chart(results, options.chart)


if __name__ == "__main__":
    main()

"""Times published ONNX models on inputs whose lengths keep changing, beside onnxruntime."""

from statistics import geometric_mean, median

import numpy as np

from benchmarks.inference import RUNTIMES
from benchmarks.onnx_models import PUBLISHED, downloaded
from benchmarks.processes import Session
from benchmarks.report import figure, print_table

LENGTHS = np.random.default_rng(0).choice(np.arange(24, 160), 12, replace=False).tolist()


def measure(name: str) -> list[list[dict]]:
    """Each runtime's answer for each length."""
    with Session() as session:
        path = str(downloaded(name))
        workers = [session.start("infer_lengths", runtime, name, path) for runtime in RUNTIMES]
        for worker in workers:
            worker.read()
        return [[worker.ask(length) for worker in workers] for length in LENGTHS]


def check(name: str, answers: list[list[dict]], unquantised: list[list[dict]]) -> None:
    """A rounding that falls the other way changes all later ones of a quantised model. So that
    must only be about as near to the original model as it is in onnxruntime."""
    for pair, (_, exact) in zip(answers, unquantised, strict=True):
        ours, theirs = (np.linalg.norm(np.subtract(a["sample"], exact["sample"])) for a in pair)
        if ours > 1.25 * theirs + 1e-3 * np.linalg.norm(exact["sample"]):
            raise SystemExit(f"{name}: the results differ")


def print_results() -> None:
    results, rows = {name: measure(name) for name in PUBLISHED}, []
    for name, answers in results.items():
        check(name, answers, results[name.removesuffix("_int8")])
        row = [name]
        for seconds in (lambda a: median(a["times"]), lambda a: a["first"]):
            ours, theirs = (
                geometric_mean(map(seconds, each)) for each in zip(*answers, strict=True)
            )
            row += [figure(ours, 1e3), figure(theirs, 1e3), f"{theirs / ours:.2f}"]
        rows.append(row)
    beside = ["onnxruntime", "ratio"]
    print_table(["", "known length, ms", *beside, "new length, ms", *beside], rows)

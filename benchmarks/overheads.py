"""The measurements other than a steady training step. Each gives ours and the baseline's."""

import subprocess
import sys
from collections import defaultdict
from statistics import median

import numpy as np

from benchmarks.processes import Session


def tensor_memory() -> tuple[int, int]:
    """Peak bytes for ResNet-50, in graph mode and in eager mode."""
    with Session() as session:
        graph, eager = (
            session.start("tensor_memory", "singa_like", variant, "resnet50").read()["peak_bytes"]
            for variant in ("graph", "eager")
        )
    return graph, eager


def varied_lengths() -> tuple[float, float]:
    with Session() as session:
        ours = session.start("varied_lengths", "singa_like", "graph", "gpt").read()
        theirs = session.start("varied_lengths", "torch", "eager", "gpt").read()
    np.testing.assert_allclose(ours["losses"], theirs["losses"], rtol=1e-3)
    return ours["seconds"], theirs["seconds"]


def small_ops(rounds: int) -> dict[str, tuple[float, float]]:
    times = defaultdict(lambda: ([], []))
    with Session() as session:
        workers = [session.start("small_ops", name, "eager") for name in ("singa_like", "torch")]
        for side, worker in list(enumerate(workers)) * rounds:
            for case, found in worker.time_a_round().items():
                times[case][side].extend(found)
    return {case: (median(ours), median(theirs)) for case, (ours, theirs) in times.items()}


def import_time(rounds: int) -> tuple[float, float]:
    def seconds(module: str) -> float:
        code = f"from time import perf_counter as now; t = now(); import {module}; print(now() - t)"
        return float(subprocess.check_output([sys.executable, "-c", code]))

    ours, theirs = zip(
        *((seconds("singa_like.tensor"), seconds("torch")) for _ in range(rounds)), strict=True
    )
    return median(ours), median(theirs)

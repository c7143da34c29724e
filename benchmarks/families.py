"""Times each family of operations in graph mode, in eager mode and in PyTorch."""

import itertools
from collections import defaultdict
from statistics import geometric_mean, median
from typing import NamedTuple

import numpy as np

from benchmarks.op_cases import COPIES
from benchmarks.processes import Session

CONTENDERS = {
    "graph": ("singa_like", "graph"),
    "eager": ("singa_like", "eager"),
    "torch": ("torch", "eager"),
}
# Otherwise PyTorch would spend most of a large operation on the page faults of its result.
KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 32)}
PASSES = ("forward", "backward")
SETTINGS = list(itertools.product(COPIES, PASSES))


class Timing(NamedTuple):
    """Median seconds for one operation. A backward time includes the forward pass."""

    name: str
    size: str
    direction: str
    seconds: dict[str, float]


def measure(names: list[str], rounds: int) -> list[Timing]:
    jobs = [(name, *setting) for name in names for setting in SETTINGS]
    times = defaultdict(list)
    with Session() as session:
        workers = {
            who: session.start("single_ops", *how, **KEEP_FREED_MEMORY)
            for who, how in CONTENDERS.items()
        }
        for _ in range(rounds):
            answers = {who: worker.ask(jobs) for who, worker in workers.items()}
            for who, answer in answers.items():
                for job, found in zip(jobs, answer["times"], strict=True):
                    times[job, who] += found
                for job, norms, wanted in zip(
                    jobs, answer["norms"], answers["torch"]["norms"], strict=True
                ):
                    tolerance = 0.05 if job[0] == "dropout" else 1e-3
                    np.testing.assert_allclose(norms, wanted, tolerance, err_msg=f"{who}: {job}")
    return [Timing(*job, {who: median(times[job, who]) for who in CONTENDERS}) for job in jobs]


def speedup(timings: list[Timing], who: str) -> float:
    return geometric_mean(t.seconds["torch"] / t.seconds[who] for t in timings)

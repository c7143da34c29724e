"""Times ONNX models beside onnxruntime, each in a process of its own."""

from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np

from benchmarks import onnx_models
from benchmarks.processes import Session

BATCHES = (1, 8)
RUNTIMES = ("singa_like", "onnxruntime")


class Result(NamedTuple):
    seconds: dict[int, list[float]]
    """By batch, the median of each runtime."""
    first_run: list[float]
    """From the path to the first result, with an empty cache."""
    rss: list[int]


def measure(name: str, rounds: int) -> Result:
    with Session() as session:
        path, workers, first_run = onnx_models.model_file(name, Path(session.new_cache())), [], []
        for runtime in RUNTIMES:
            workers.append(session.start("infer", runtime, name, str(path)))
            first_run.append(workers[-1].read()["seconds"])
        seconds = {}
        for batch in BATCHES:
            answers = [[worker.ask(batch) for worker in workers] for _ in range(rounds)]
            ours, theirs = (np.array(answer["sample"]) for answer in answers[0])
            if np.linalg.norm(ours - theirs) > 1e-3 * np.linalg.norm(theirs):
                raise SystemExit(f"{name}: the results differ at batch {batch}")
            by_runtime = zip(*answers, strict=True)
            seconds[batch] = [median(t for a in each for t in a["times"]) for each in by_runtime]
        return Result(seconds, first_run, [worker.rss for worker in workers])

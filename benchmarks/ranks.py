"""One rank of a timed data-parallel job. Rank 0 prints each variant's step times and bytes.

Usage: mpirun -n N python -m benchmarks.ranks FRAMEWORK WORKLOAD STEPS VARIANT...
"""

import importlib
import itertools
import json
import os
import sys
import time

import numpy as np

from benchmarks.workloads import MAIN

WARM_UP_STEPS = 3

if __name__ == "__main__":
    framework_name, name, steps, *variants = sys.argv[1:]
    framework = importlib.import_module(f"benchmarks.with_{framework_name}")
    workload, rank = MAIN[name], int(os.environ["PMI_RANK"])
    x, y = workload.batch()
    labels = itertools.cycle(
        np.random.default_rng(rank).integers(0, workload.classes, (97, *y.shape))
    )
    steppers = {variant: framework.distributed_step(workload, variant) for variant in variants}
    results = {variant: {"times": [], "bytes": []} for variant in variants}
    for turn in range(WARM_UP_STEPS + int(steps)):
        for variant, step in steppers.items():
            start = time.perf_counter()
            sent = step(x, next(labels))
            if turn >= WARM_UP_STEPS:
                results[variant]["times"].append(time.perf_counter() - start)
                results[variant]["bytes"].append(sent)
    if rank == 0:
        print(json.dumps(results))

"""One framework on one job, in a process of its own. It answers each line of input with JSON.

Usage: python -m benchmarks.worker JOB FRAMEWORK VARIANT [WORKLOAD]
"""

import importlib
import itertools
import json
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import op_cases
from benchmarks.unseen import UNSEEN
from benchmarks.workloads import FOR_GPUS, LSTM, MAIN, RESNET50

WORKLOADS = {**MAIN, **UNSEEN, **FOR_GPUS, "resnet50": RESNET50, "lstm": LSTM}
ROUND_SECONDS, OP_SECONDS = 0.6, 0.04


def reply(**fields):
    # Not from getrusage, whose peak starts at that of the process that launched this one.
    status = Path("/proc/self/status").read_text()
    fields["rss"] = 1024 * int(status.partition("VmHWM:")[2].split()[0])
    print(json.dumps(fields), flush=True)


def timed_round(function, seconds=ROUND_SECONDS):
    """Each call's seconds, leaving out the first, which finds its caches cold."""
    function()
    times, deadline = [], time.perf_counter() + seconds
    while len(times) < 2 or time.perf_counter() < deadline:
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return times


def train(framework, variant, name):
    workload = WORKLOADS[name]
    step, (x, y) = framework.training_step(workload, variant), workload.batch()
    reply(loss=step(x, y))
    reply(loss=step(x, y))
    # New labels keep the model from learning its one batch, and the gradients from vanishing.
    labels = itertools.cycle(np.random.default_rng(2).integers(0, workload.classes, (97, *y.shape)))
    for _ in sys.stdin:
        reply(times=timed_round(lambda: step(x, next(labels))))


def epochs(framework, variant, name):
    from benchmarks.fitting import BATCH, digits  # noqa: PLC0415

    workload = WORKLOADS[name]
    ways = framework.epochs(workload, variant, *digits(workload.input_shape), BATCH)
    for run in ways.values():
        run()
    reply()
    for _ in sys.stdin:
        times = {way: [] for way in ways}
        for way, run in [*ways.items()] * 3:
            start = time.perf_counter()
            run()
            times[way].append(time.perf_counter() - start)
        reply(times=times)


def tensor_memory(framework, variant, name):
    workload = WORKLOADS[name]
    step, batch = framework.training_step(workload, variant), workload.batch()
    for _ in range(3):
        step(*batch)
    reply(peak_bytes=framework.peak_tensor_bytes())


def varied_lengths(framework, variant, name):
    workload, random = WORKLOADS[name], np.random.default_rng(3)
    lengths = random.permutation(np.tile(random.choice(np.arange(8, 129), 50, replace=False), 10))
    batches = [workload.batch((workload.input_shape[0], int(length))) for length in lengths]
    start = time.perf_counter()
    step = framework.training_step(workload, variant)
    losses = [step(*batch) for batch in batches]
    reply(seconds=time.perf_counter() - start, losses=losses[:10])


def infer(framework, name, path):
    from benchmarks.onnx_models import inputs  # noqa: PLC0415

    first, start = inputs(name, 1), time.perf_counter()
    run = framework.onnx_model(path)
    run(first)
    reply(seconds=time.perf_counter() - start)
    for line in sys.stdin:
        batch = inputs(name, json.loads(line))
        reply(sample=run(batch)[0].ravel()[-4096:].tolist(), times=timed_round(partial(run, batch)))


def infer_lengths(framework, name, path):
    from benchmarks.onnx_models import sequence  # noqa: PLC0415

    run = framework.onnx_model(path)
    for length in (20, 170):
        run(sequence(name, length))
    reply()
    for line in sys.stdin:
        given, start = sequence(name, json.loads(line)), time.perf_counter()
        sample = run(given)[0].ravel()[:16384]
        first = time.perf_counter() - start
        reply(first=first, sample=sample.tolist(), times=timed_round(partial(run, given)))


def small_ops(framework, variant):
    cases, repeats = framework.small_ops(), 200

    def repeated(function):
        def run():
            for _ in range(repeats):
                function()

        return run

    for _ in sys.stdin:
        times = {name: timed_round(repeated(case)) for name, case in cases.items()}
        reply(times={name: [t / repeats for t in found] for name, found in times.items()})


def single_op(framework, variant, name, size, direction):
    """A function that runs the operation on each copy of its operands, and gives the results."""
    operands = [op_cases.operands(name, size, seed) for seed in range(op_cases.COPIES[size])]
    return framework.single_op(name, operands, variant, backward=direction == "backward")


def single_ops(framework, variant):
    for line in sys.stdin:
        times, norms = [], []
        for name, size, direction in json.loads(line):
            run = single_op(framework, variant, name, size, direction)
            norms.append([float((y.detach() ** 2).sum()) ** 0.5 for y in run()])
            times.append([t / op_cases.COPIES[size] for t in timed_round(run, OP_SECONDS)])
        reply(times=times, norms=norms)


if __name__ == "__main__":
    job, framework_name, *options = sys.argv[1:]
    jobs = (
        train,
        epochs,
        tensor_memory,
        varied_lengths,
        infer,
        infer_lengths,
        small_ops,
        single_ops,
    )
    {f.__name__: f for f in jobs}[job](
        importlib.import_module(f"benchmarks.with_{framework_name}"), *options
    )

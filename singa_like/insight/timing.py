"""Compiles a graph and times its kernels, apart from the device's own plans and counters."""

import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from singa_like.backends.base import Outline, Plan, Stored, element_strides
from singa_like.backends.undisturbed import undisturbed
from singa_like.compiler.stages import Program
from singa_like.device import Device
from singa_like.device.profile import KernelTime, kernel_times
from singa_like.ir.graph import Graph
from singa_like.ir.types import Array, is_dense

_FEWEST_RUNS, _MOST_RUNS = 2, 50


class Timed(NamedTuple):
    program: Program
    plan: Plan
    outline: Outline
    kernels: Sequence[KernelTime]
    runs: int


def timed(
    device: Device,
    graph: Graph,
    arrays: Sequence[Stored],
    replaced: Mapping[int, int],
    seconds: float,
    *,
    sequential: bool = False,
) -> Timed:
    """Each stage's best time, in as many runs as fit in `seconds`. `arrays` stay as they are."""
    with undisturbed():
        program = device.lower(graph, arrays, replaced)
        plan, outline = device.backend.compiler.outlined_plan(program, sequential=sequential)

    def run() -> Array:
        inputs, nanoseconds = list(arrays), np.zeros(len(plan.stages), np.int64)
        for number in replaced.values():  # The plan may write over copies, as it would in training.
            x = arrays[number]
            if is_dense(x.shape, element_strides(x)):
                inputs[number] = device.array(x, x.shape, x.dtype, x.strides)
        device.backend.run(plan, inputs).execute(device.threads, nanoseconds)
        return nanoseconds

    end, runs = time.perf_counter() + seconds, list[Array]()
    while len(runs) < _FEWEST_RUNS or (len(runs) < _MOST_RUNS and time.perf_counter() < end):
        runs.append(run())
    kernels = list(kernel_times(plan, np.min(runs, axis=0), device.threads))
    return Timed(program, plan, outline, kernels, len(runs))

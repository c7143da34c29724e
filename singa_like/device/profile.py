"""Where a device's time goes, kernel by kernel."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from singa_like.backends.base import Plan, StageReport
from singa_like.ir.types import Array


class KernelTime(NamedTuple):
    stages: Sequence[tuple[StageReport, float]]
    """Each with its nanoseconds."""
    memory_bytes: int

    @property
    def name(self) -> str:
        return ", ".join(stage.name for stage, _ in self.stages)

    @property
    def nanoseconds(self) -> float:
        return sum(time for _, time in self.stages)

    @property
    def flops(self) -> int:
        return sum(stage.flops for stage, _ in self.stages)


def kernel_times(plan: Plan, nanoseconds: Array, threads: int) -> Iterator[KernelTime]:
    """From the stages' timers, in which the times of all the threads are added up."""
    stages = zip(plan.stages, nanoseconds.tolist(), strict=True)
    for number, members in itertools.groupby(stages, key=lambda pair: pair[0].kernel):
        kernel = plan.kernels[number]
        busy = min(threads, kernel.tasks)
        yield KernelTime([(stage, time / busy) for stage, time in members], kernel.memory_bytes)


@dataclass
class _Timing:
    plan: Plan
    nanoseconds: Array
    runs: int = 0


class Profile:
    def __init__(self) -> None:
        self.verbosity = 0
        self.skipped_runs = 5
        self._timings: dict[int, _Timing] = {}

    def timers(self, plan: Plan) -> Array | None:
        """Where this run of `plan` is to add its stages' times, once it has warmed up."""
        if not self.verbosity:
            return None
        if id(plan) not in self._timings:
            self._timings[id(plan)] = _Timing(plan, np.zeros(len(plan.stages), np.int64))
        timing = self._timings[id(plan)]
        timing.runs += 1
        return timing.nanoseconds if timing.runs > self.skipped_runs else None

    def clear(self) -> None:
        self._timings.clear()

    def report(self, threads: int) -> str:
        timed = [timing for timing in self._timings.values() if timing.runs > self.skipped_runs]
        if not timed:
            return (
                "Nothing has been timed. Call SetVerbosity(1), then run a step more than "
                f"{self.skipped_runs} times."
            )
        timed.sort(key=lambda timing: -int(timing.nanoseconds.sum()))
        return "\n\n".join(self._table(timing, threads) for timing in timed)

    def _table(self, timing: _Timing, threads: int) -> str:
        plan, runs = timing.plan, timing.runs - self.skipped_runs
        lines, total = [], 0.0
        for number, kernel in enumerate(kernel_times(plan, timing.nanoseconds / runs, threads)):
            elapsed = kernel.nanoseconds
            total += elapsed
            lines.append(_row(str(number), elapsed, kernel.flops, kernel.memory_bytes, kernel.name))
            if self.verbosity > 1 and len(kernel.stages) > 1:
                lines += [_row("", time, s.flops, 0, f"  {s.name}") for s, time in kernel.stages]
        title = f"{len(plan.kernels)} kernels, {total / 1e6:.3f} ms, mean of {runs} runs"
        heading = f"{'kernel':>6} {'ms':>9} {'GFLOP/s':>8} {'GB/s':>7}  stages"
        return "\n".join([title, heading, *lines])


def _row(label: str, nanoseconds: float, flops: int, nbytes: int, name: str) -> str:
    rates = [f"{amount / max(nanoseconds, 1):.1f}" if amount else "" for amount in (flops, nbytes)]
    name = name if len(name) <= 66 else name[:63] + "..."
    return f"{label:>6} {nanoseconds / 1e6:9.3f} {rates[0]:>8} {rates[1]:>7}  {name}"

"""A compiled graph, and one run of it. A run returns once its work is on the stream."""

from __future__ import annotations

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from singa_like.backends.base import CheckFailedError, KernelReport, StageReport
from singa_like.backends.cpu._native import is_exclusive
from singa_like.backends.cuda.array import GpuArray, bytes_of
from singa_like.backends.cuda.gpu import Gpu
from singa_like.backends.cuda.replay import Replayer
from singa_like.ir.types import INT64, Array, DType, Shape, round_up

NUMBER, ARENA, FIRST_INPUT = 0, 1, 2
"""The operands of a run start with these. The first lies at zero, so its offsets are numbers."""
ALIGNMENT = 256

Word: TypeAlias = tuple[int, int]
"""An operand and an offset in bytes."""


class Launch(NamedTuple):
    start: Callable[[list[int], int], None]
    """Takes the values of the words, and a stream."""
    words: Sequence[Word]
    report: int


class Layout(NamedTuple):
    shape: Shape
    dtype: DType
    strides: Shape


@dataclass
class Plan:
    """The `checking` launches compute the `faults`, and the others run only if all are zero."""

    checking: Sequence[Launch]
    faults: Mapping[int, Word]
    launches: Sequence[Launch]
    allocations: Sequence[Layout]
    overwritable: Mapping[int, int]
    """The input that an allocation may be, if nobody else can see that input."""
    outputs: Sequence[tuple[int, Layout | None]]
    """Each is an operand, or a view of one."""
    arena_bytes: int
    stages: Sequence[StageReport]
    kernels: Sequence[KernelReport]
    has_transfers: bool
    replayer: Replayer = field(init=False)

    def __post_init__(self) -> None:
        traffic = sum(kernel.memory_bytes for kernel in self.kernels)
        # NCCL needs all ranks to capture alike, and each would decide that for itself.
        self.replayer = Replayer(0 if self.has_transfers else len(self.launches), traffic)


class Run:
    """An input may be a gapless NumPy array. Those go up together, to just after the arena."""

    __slots__ = ("_gpu", "_operands", "_plan", "_reused", "finished", "outputs")

    def __init__(self, gpu: Gpu, plan: Plan, inputs: list[Any]) -> None:
        self._reused = {
            number: inputs[source]
            for number, source in plan.overwritable.items()
            if type(inputs[source]) is GpuArray and is_exclusive(inputs, source)
        }
        self._gpu, self._plan, self.finished = gpu, plan, False
        self._operands: list[Any] = [None, None, *inputs]
        with gpu.lock, gpu.current():
            for number, layout in enumerate(plan.allocations):
                self._operands.append(self._reused.get(number) or GpuArray(gpu, *layout))
        self.outputs = [self._output(*output) for output in plan.outputs]

    def execute(self, threads: int, nanoseconds: Array | None = None) -> None:
        gpu, plan = self._gpu, self._plan
        if not plan.kernels and not plan.faults:
            self.finished = True
            return
        with gpu.lock, gpu.current():
            addresses = self._addresses()
            replay = None
            if nanoseconds is None:
                replay = plan.replayer.choose(gpu, addresses, self._operands, self._enqueue_all)
            if replay is not None:
                addresses = replay.addresses
                replay.copy_in(gpu, self._operands, len(addresses) - len(plan.allocations))
            if plan.faults:
                self._enqueue(plan.checking, addresses, nanoseconds)
                self._raise_any_fault(addresses)
            with _uninterrupted() if self._reused else contextlib.nullcontext():
                for array in self._reused.values():
                    array.extremes = None
                if replay is None:
                    self._enqueue(plan.launches, addresses, nanoseconds)
                else:
                    replay.launch()
                    replay.copy_out(gpu, self._operands, len(addresses) - len(plan.allocations))
                self.finished = True

    def _output(self, operand: int, layout: Layout | None) -> Any:
        whole = self._operands[operand]
        if layout is None:
            return whole
        if isinstance(whole, np.ndarray):
            return np.ndarray(layout.shape, layout.dtype, bytes_of(whole), 0, layout.strides)
        return GpuArray(self._gpu, *layout, base=whole)

    def _addresses(self) -> list[int]:
        """Of each operand, having put the host's on their way."""
        addresses, offsets, size = [0, 0], {}, 0
        for operand in self._operands[FIRST_INPUT:]:
            if type(operand) is GpuArray:
                addresses.append(operand.address)
            else:
                offsets[len(addresses)] = size
                addresses.append(0)
                size += round_up(operand.nbytes, ALIGNMENT)
        addresses[ARENA] = self._gpu.arena(self._plan.arena_bytes + size)
        start, data = addresses[ARENA] + self._plan.arena_bytes, np.empty(size, np.uint8)
        for number, offset in offsets.items():
            addresses[number], operand = start + offset, self._operands[number]
            data[offset : offset + operand.nbytes] = bytes_of(operand)
        self._gpu.upload(start, data)
        return addresses

    def _enqueue_all(self, addresses: Sequence[int], stream: int) -> None:
        for launch in self._plan.launches:
            _start(launch, addresses, stream)

    def _enqueue(
        self, launches: Sequence[Launch], addresses: Sequence[int], nanoseconds: Array | None
    ) -> None:
        if nanoseconds is None:
            for launch in launches:
                _start(launch, addresses, self._gpu.stream)
            return
        laps: list[int] = []
        with self._gpu.stopwatch(laps) as lap:
            for launch in launches:
                _start(launch, addresses, self._gpu.stream)
                lap()
        for launch, time in zip(launches, laps, strict=True):
            nanoseconds[launch.report] += time

    def _raise_any_fault(self, addresses: Sequence[int]) -> None:
        fault = np.empty((), INT64)
        for number, (operand, offset) in self._plan.faults.items():
            self._gpu.download(fault, addresses[operand] + offset)
            if fault:
                raise CheckFailedError(number, int(fault))


def _start(launch: Launch, addresses: Sequence[int], stream: int) -> None:
    launch.start([addresses[operand] + offset for operand, offset in launch.words], stream)


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    """Ctrl-C waits, so that it cannot come between two launches that overwrite the weights."""
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    received: list[Any] = []
    signal.signal(signal.SIGINT, lambda *arguments: received.append(arguments))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if received:
            handler(*received[0])

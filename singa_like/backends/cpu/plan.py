"""A compiled graph, and one run of it."""

from __future__ import annotations

import math
from array import array
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from singa_like.backends.base import CheckFailedError, KernelReport, StageReport
from singa_like.backends.cpu import _native
from singa_like.ir.graph import Attrs, Op
from singa_like.ir.types import Array, DType, Shape
from singa_like.ops.exchange import Finish, Transfer

if TYPE_CHECKING:
    from singa_like.backends.cpu.jit import Function

# An arena is leased for one run. There is more than one only while runs overlap.
_idle_arenas: list[tuple[int, object]] = []
_NO_OUTCOME = array("q", [0, 0, 0])


def empty(shape: Shape, dtype: DType, strides: Shape | None = None) -> Array:
    """An aligned array. `strides` are in bytes, and must leave no gaps."""
    return np.ndarray(shape, dtype, _native.allocate(math.prod(shape) * dtype.itemsize), 0, strides)


def release_memory() -> None:
    _idle_arenas.clear()
    _native.release_spares()


class View(NamedTuple):
    """An array in one of a run's operands. Offset and strides are in bytes."""

    operand: int
    shape: Shape
    dtype: DType
    offset: int
    strides: Shape


class Allocation(NamedTuple):
    nbytes: int
    shape: Shape
    dtype: DType
    strides: Shape


class Reference(NamedTuple):
    op: Op
    attrs: Attrs
    operands: Sequence[View]
    result: View


class Send(NamedTuple):
    transfer: Transfer
    block: View


class Receive:
    """Waits for the earliest `Send`."""


HostStep: TypeAlias = Reference | Send | Receive


@dataclass
class Plan:
    """A run's operands are the arena, the inputs, and then the `allocations`."""

    steps: Sequence[array[int] | HostStep]
    """Native segments, and the host calls between them."""
    allocations: Sequence[Allocation]
    overwritable: Mapping[int, int]
    """The input that an allocation may be, if nobody else can see that input."""
    outputs: Sequence[int | View]
    arena_bytes: int
    scratch: Sequence[tuple[int, int]]
    """The bytes for each thread, and the most threads, of the kernels that need most."""
    stages: Sequence[StageReport]
    kernels: Sequence[KernelReport]
    functions: Sequence[Function]
    entry_points: array[int]
    leases: dict[int, int] = field(default_factory=dict)

    def lease(self, threads: int) -> int:
        """The bytes of the arena with the scratch memory after it, which this notes in `leases`."""
        scratch = max(each * min(most, threads) for each, most in self.scratch)
        return self.leases.setdefault(threads, self.arena_bytes + scratch)


class Run:
    __slots__ = ("_operands", "_outcome", "_plan", "outputs")

    def __init__(self, plan: Plan, inputs: list[Array]) -> None:
        reused = {
            number: inputs[source]
            for number, source in plan.overwritable.items()
            if _native.is_exclusive(inputs, source)
        }
        operands: list[Any] = [None, *inputs]
        for number, (nbytes, shape, dtype, strides) in enumerate(plan.allocations):
            if number in reused:
                operands.append(reused[number])
            else:
                operands.append(np.ndarray(shape, dtype, _native.allocate(nbytes), 0, strides))
        self._plan, self._operands, self._outcome = plan, operands, _NO_OUTCOME[:]
        self.outputs: list[Array] = []
        for output in plan.outputs:
            self.outputs.append(operands[output] if type(output) is int else self._array(output))  # type: ignore[arg-type]

    @property
    def finished(self) -> bool:
        """Native code sets this, so it is right even if Ctrl-C strikes as `execute` returns."""
        return self._outcome[0] == len(self._plan.steps)

    def execute(self, threads: int, nanoseconds: Array | None = None) -> None:
        plan, outcome = self._plan, self._outcome
        size, arena = _lease_arena(plan.leases.get(threads) or plan.lease(threads))
        self._operands[0] = arena
        in_flight: list[Finish] = []
        try:
            for step in plan.steps:
                if isinstance(step, array):
                    _native.run(
                        step,
                        plan.entry_points,
                        self._operands,
                        plan.arena_bytes,
                        threads,
                        outcome,
                        nanoseconds,
                    )
                    if outcome[1]:
                        raise CheckFailedError(outcome[1] - 1, outcome[2])
                else:
                    self._call_host(step, in_flight)
                    outcome[0] += 1
        finally:
            self._operands[0] = None
            if not in_flight:  # Otherwise another thread may still be writing to it.
                _idle_arenas.append((size, arena))

    def _call_host(self, step: HostStep, in_flight: list[Finish]) -> None:
        if isinstance(step, Send):
            in_flight.append(step.transfer.start(self._array(step.block)))
        elif isinstance(step, Receive):
            in_flight[0]()
            del in_flight[0]
        else:
            self._call_reference(step)

    def _call_reference(self, step: Reference) -> None:
        with np.errstate(all="ignore"):
            result = step.op.reference(*map(self._array, step.operands), **step.attrs)
        self._array(step.result)[...] = result

    def _array(self, view: View) -> Array:
        memory = self._operands[view.operand]
        if isinstance(memory, np.ndarray):
            if view.operand < len(self._operands) - len(self._plan.allocations):
                return memory
            memory = memory.ravel("K")
        return np.ndarray(view.shape, view.dtype, memory, view.offset, view.strides)


def _lease_arena(needed: int) -> tuple[int, object]:
    try:
        size, arena = _idle_arenas.pop()
    except IndexError:
        size, arena = -1, None
    if size < needed:
        del arena
        size, arena = needed, _native.allocate(needed)
    return size, arena

"""What a device needs of a back end."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

from singa_like.compiler.stages import Placement, Program, Stage
from singa_like.ir.graph import Graph
from singa_like.ir.types import Array, DType, Shape


class Stored(Protocol):
    """A computed value: a NumPy array, or one in a GPU's memory. Strides are in bytes."""

    @property
    def shape(self) -> Shape: ...
    @property
    def strides(self) -> Shape: ...
    @property
    def dtype(self) -> DType: ...
    @property
    def nbytes(self) -> int: ...


class StageReport(NamedTuple):
    kernel: int
    name: str
    flops: int


class KernelReport(NamedTuple):
    tasks: int
    memory_bytes: int
    """What it reads from memory and writes to it, apart from scratch memory."""


class Plan(Protocol):
    arena_bytes: int
    stages: Sequence[StageReport]
    kernels: Sequence[KernelReport]


Outline: TypeAlias = Sequence[Sequence[Stage]]
"""The stages of each of a plan's kernels, followed by any `Repetition` that the kernel is in."""


class Run(Protocol):
    """Allocates all that a plan needs, so that `execute` can fail only before it changes anything.

    If the caller gives up the inputs, those that nothing else refers to may be overwritten.
    """

    outputs: list[Any]

    @property
    def finished(self) -> bool: ...

    def execute(self, threads: int, nanoseconds: Array | None = None) -> None:
        """Adds each stage's time to `nanoseconds`, if that is given."""


class Compiler(Protocol):
    def lower(
        self,
        graph: Graph,
        inputs: Sequence[Placement],
        replaced: Mapping[int, int],
        steady: Iterable[int],
    ) -> Program:
        """`replaced` maps outputs to the inputs whose layout, and perhaps memory, they take.

        The `steady` inputs are those that the program's caller will prepare only once.
        """

    def plan(self, program: Program, *, sequential: bool) -> Plan: ...

    def outlined_plan(self, program: Program, *, sequential: bool) -> tuple[Plan, Outline]: ...


class CheckFailedError(Exception):
    def __init__(self, number: int, fault: int) -> None:
        self.number, self.fault = number, fault


class Backend(ABC):
    """Any back end takes NumPy arrays as operands, beside the values that it stores itself."""

    id: int
    name: str

    @abstractmethod
    def array(self, data: Any, shape: Shape, dtype: DType, strides: Shape | None) -> Stored:
        """A new value that holds `data`, broadcast and cast. `strides` must leave no gaps."""

    @property
    @abstractmethod
    def compiler(self) -> Compiler: ...

    @abstractmethod
    def run(self, plan: Any, inputs: list[Any]) -> Run: ...

    @abstractmethod
    def synchronize(self) -> None:
        """Wait for the runs so far."""

    @abstractmethod
    def release_memory(self) -> None: ...

    @abstractmethod
    def counters(self) -> dict[str, int]:
        """`generated`, `live_bytes` and `peak_bytes`."""

    @abstractmethod
    def filter_order(self, rank: int) -> Shape:
        """The memory order of a filter's axes in which convolutions read and write it fastest."""


def element_strides(array: Stored) -> Shape:
    return tuple([stride // array.dtype.itemsize for stride in array.strides])

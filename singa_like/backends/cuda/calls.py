"""What cuBLASLt and cuDNN are asked to do, as plain data. Strides are in elements."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, TypeAlias

from singa_like.compiler.stages import Placement, Stage
from singa_like.ir.types import DType, Shape
from singa_like.ops.window import Window


class Matrix(NamedTuple):
    """Column-major, as cuBLASLt has it. If `is_transposed`, its transpose is what is multiplied."""

    rows: int
    columns: int
    leading: int
    batch_stride: int
    is_transposed: bool = False


class Matmul(NamedTuple):
    """`d = a @ b`, `batch` times. The operands are `a`, `b`, any bias for each row, and `d`."""

    a: Matrix
    b: Matrix
    d: Matrix
    batch: int
    dtype: DType
    allows_tf32: bool
    has_bias: bool
    alignments: Shape = (16, 16, 16)
    """Of `a`, `b` and `d`, in bytes."""


class Strided(NamedTuple):
    shape: Shape
    strides: Shape
    dtype: DType


class Convolution(NamedTuple):
    """The operands are the op's two, and then the one that is wanted."""

    wanted: Literal["result", "image", "filters"]
    operands: tuple[Strided, ...]
    window: Window
    allows_tf32: bool


class Attention(NamedTuple):
    """The operands are those of `attention`, or of `attention_gradient`, and then its results."""

    is_gradient: bool
    operands: tuple[Strided, ...]
    scale: float
    is_causal: bool


Call: TypeAlias = Matmul | Convolution | Attention


class Routine(NamedTuple):
    start: Callable[[list[int], int], None]
    """Takes the addresses of the operands and then of the workspace, and a stream."""
    workspace_bytes: int


Prepare: TypeAlias = Callable[[Call], Routine | None]
"""None means that the library has no kernel for the call."""


class LibraryCall(Stage):
    def __init__(
        self,
        name: str,
        call: Call,
        reads: Sequence[Placement],
        writes: Sequence[Placement],
        flops: int,
    ) -> None:
        super().__init__(name, [p.buffer for p in reads], [p.buffer for p in writes], flops=flops)
        self.call, self.operands = call, [*reads, *writes]


def strided(placement: Placement) -> Strided:
    return Strided(placement.shape, placement.strides, placement.buffer.dtype)

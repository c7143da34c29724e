"""Lowers matrix products to cuBLASLt."""

import math

from singa_like.backends.cuda.calls import LibraryCall, Matmul, Matrix, Prepare
from singa_like.backends.cuda.operands import allows_tf32, in_memory
from singa_like.compiler.lowering import Lowering
from singa_like.compiler.stages import Placement
from singa_like.ir.graph import Node
from singa_like.ir.types import FLOAT32, Shape, TensorType, dense_strides, promote
from singa_like.ops.base import Structured
from singa_like.ops.elementwise import to
from singa_like.ops.linalg import contract, split_axes
from singa_like.ops.movement import reshape


class BiasedProduct(Structured):
    """`linear`, with the bias added by the product's epilogue.

    The epilogues for activations go unused: that for GELU is its tanh form, and that for ReLU does
    not promise to keep a NaN.
    """

    def infer(self, a: TensorType, b: TensorType, bias: TensorType) -> TensorType:
        return contract.infer(a, b, batch=0)


biased_product = BiasedProduct("biased_product")


def lower_product(prepare: Prepare, lowering: Lowering, node: Node) -> Placement:
    a, b, *bias = node.args
    batch = node.attrs.get("batch", 0)
    count, rows, depth = map(math.prod, split_axes(a.shape, b.shape, batch))
    left, right = (
        _as_matrices(lowering, x, shape)
        for x, shape in ((a, (count, rows, depth)), (b, (count, depth, b.shape[-1])))
    )
    result = lowering.allocate(TensorType((count, rows, b.shape[-1]), node.dtype))
    # A row-major matrix is its own transpose in column-major, so the factors change places.
    matrices = (_column_major(each) for each in (right, left, result))
    call = Matmul(*matrices, count, node.dtype, allows_tf32(node), bool(bias))  # type: ignore[call-arg, arg-type]
    if prepare(call) is None:
        return _lower_without_library(lowering, node)
    reads = [right, left, *(in_memory(lowering, each, (0,)) for each in bias)]
    flops = 2 * node.size * depth
    lowering.stages.append(LibraryCall("matmul", call, reads, [result], flops))
    return Placement(result.buffer, node.shape, dense_strides(node.shape))


def _as_matrices(lowering: Lowering, x: Node, shape: Shape) -> Placement:
    def suits(found: Placement) -> bool:
        matrix = _column_major(found)
        return matrix.leading >= matrix.rows and matrix.batch_stride >= 0

    return in_memory(lowering, reshape(x, shape=shape), (0, 1, 2), suits)


def _column_major(matrices: Placement) -> Matrix:
    """What stands for the transposes of (batch, rows, columns)."""
    (_, rows, columns), (apart, down, across) = matrices.shape, matrices.strides
    if across == 1 or columns == 1:
        return Matrix(columns, rows, down if rows > 1 else columns, apart)
    if down == 1 or rows == 1:
        return Matrix(rows, columns, across, apart, is_transposed=True)
    return Matrix(rows, columns, 0, apart)


def _lower_without_library(lowering: Lowering, node: Node) -> Placement:
    a, b, *bias = (to(x, promote(node.dtype, FLOAT32)) for x in node.args)
    total = contract.elementwise(a, b, batch=node.attrs.get("batch", 0))
    lowering.lower(total.args[0])
    return lowering.compute(to(total + bias[0] if bias else total, node.dtype), None)

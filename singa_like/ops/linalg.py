"""Matrix products. `contract` is the one primitive; convolution and attention reduce to it too."""

import enum
import math
from typing import Any

import numpy as np

from singa_like.ir.graph import Node, Op
from singa_like.ir.types import Array, Shape, TensorType, broadcast_shapes
from singa_like.ops.base import (
    Gradients,
    Product,
    ProductComposite,
    Structured,
    require_kind,
    require_same_dtype,
    require_shape,
)
from singa_like.ops.movement import broadcast, move_axis, reshape, transpose
from singa_like.ops.reduction import sum_

# A multiply-add in a matrix product takes this fraction of an elementwise operation's time.
_PRODUCTS_PER_OPERATION = 4


class Triangle(enum.Enum):
    """What a product of matrices may skip. A back end is free not to."""

    LOWER_RESULT = enum.auto()
    """The result is not used above its diagonal."""
    LOWER_LEFT = enum.auto()
    """The left operand is zero above its diagonal."""
    UPPER_LEFT = enum.auto()


class Contract(Structured, Product):
    """`a[batch..., rows..., depth...]` times `b[batch..., depth..., column]`, summed over depth.

    `batch` counts the leading axes. Rows and depth may each span several axes, so that a strided
    view, such as the windows of an image, can be multiplied where it lies. `triangle` may give
    a hint.
    """

    def infer(self, a: TensorType, b: TensorType, *, batch: int, **hints: Triangle) -> TensorType:
        require_same_dtype(a, b)
        shared, rows, depth = split_axes(a.shape, b.shape, batch)
        require_shape("the right operand", b, (*shared, *depth, b.shape[-1]))
        return TensorType((*shared, *rows, b.shape[-1]), a.dtype)

    def reference(self, a: Array, b: Array, *, batch: int, **hints: Triangle) -> Array:
        shared, rows, depth = split_axes(a.shape, b.shape, batch)
        left = a.reshape(*shared, math.prod(rows), math.prod(depth))
        right = b.reshape(*shared, math.prod(depth), b.shape[-1])
        return (left @ right).reshape(*shared, *rows, b.shape[-1])

    def work(self, node: Node) -> int:
        return node.args[0].size * node.shape[-1] // _PRODUCTS_PER_OPERATION

    def gradient(
        self, dy: Node, y: Node, a: Node, b: Node, *, batch: int, **hints: Triangle
    ) -> Gradients:
        shared, rows, depth = split_axes(a.shape, b.shape, batch)
        flat_b = reshape(b, shape=(*shared, math.prod(depth), b.shape[-1]))
        da = contract(dy, move_axis(flat_b, -1, -2), batch=batch)
        first_depth = batch + len(rows)
        depth_first = (*range(batch), *range(first_depth, a.ndim), *range(batch, first_depth))
        db = contract(transpose(a, axes=depth_first), dy, batch=batch)
        return [reshape(da, shape=a.shape), db]

    def elementwise(self, a: Node, b: Node, *, batch: int, **hints: Triangle) -> Node:
        """The same as a product and a sum, for operands that matrix kernels do not suit."""
        shared, rows, depth = split_axes(a.shape, b.shape, batch)
        left = reshape(a, shape=(*a.shape, 1))
        right = reshape(b, shape=(*shared, *[1] * len(rows), *b.shape[batch:]))
        total = sum_(left * right, axes=tuple(range(a.ndim - len(depth), a.ndim)))
        return reshape(total, shape=(*shared, *rows, b.shape[-1]))


class MatMul(Product):
    """NumPy's `matmul`."""

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        require_same_dtype(a, b)
        require_kind(a, "iuf")
        if not a.shape or not b.shape:
            raise ValueError("a 0-d tensor is not a matrix")
        inner = b.shape[-2:][0]
        if a.shape[-1] != inner:
            raise ValueError(f"the inner extents {a.shape[-1]} and {inner} differ")
        batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
        return TensorType((*batch, *a.shape[-2:-1], *b.shape[1:][-1:]), a.dtype)

    def reference(self, a: Array, b: Array) -> Any:
        return np.matmul(a, b)

    def expand(self, a: Node, b: Node) -> Node:
        return matmul_by_products(a, b, contract)


contract = Contract("contract")
matmul = MatMul("matmul")


@ProductComposite
def linear(x: Node, weight: Node, bias: Node) -> Node:
    require_shape("the bias", bias, weight.shape[1:])
    return matmul(x, weight) + bias


def matmul_by_products(a: Node, b: Node, product: Op) -> Node:
    """`product` takes its operands as `contract` does."""
    shape = matmul.infer(a.type, b.type).shape
    if b.ndim <= 2:
        matrix = b if b.ndim == 2 else reshape(b, shape=(*b.shape, 1))
        return reshape(product(a, matrix, batch=0), shape=shape)
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = (broadcast(x, shape=(*batch, *x.shape[-2:])) for x in (a, b))
    return product(a, b, batch=len(batch))


def split_axes(a: Shape, b: Shape, batch: int) -> tuple[Shape, Shape, Shape]:
    """The extents of a contraction's batch, row and depth axes."""
    first_depth = len(a) - (len(b) - batch - 1)
    return a[:batch], a[batch:first_depth], a[first_depth:]

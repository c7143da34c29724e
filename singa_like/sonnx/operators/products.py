"""Products of matrices and tensors, and determinants."""

import math
from typing import Any

from singa_like import autograd, tensor
from singa_like.ir.types import FLOAT64
from singa_like.ops import linalg, movement
from singa_like.sonnx.operators.common import is_float, positions_along, register_op
from singa_like.sonnx.registry import operator
from singa_like.tensor import Tensor
from singa_like.tensor.base import apply
from singa_like.tensor.promotion import cast, widened

register_op("MatMul", linalg.matmul)


@operator("Gemm")
def gemm(
    A: Tensor,
    B: Tensor,
    C: Tensor | None = None,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Any:
    if A.ndim() != 2 and A.shape and B.ndim() == 2:
        A = A.transpose((*range(A.ndim() - 2), -1, -2)) if transA and A.ndim() > 1 else A
        rows, columns = math.prod(A.shape[:-1]), B.shape[0 if transB else 1]
        shape = (*A.shape[:-1], columns)
        if C is not None and C.ndim() > 1:
            C = apply(movement.broadcast, C, shape=shape).reshape((rows, columns))
        return gemm(A.reshape((rows, A.shape[-1])), B, C, alpha, beta, 0, transB).reshape(shape)
    dtype = A.dtype
    if not is_float(A):
        if float(alpha).is_integer() and float(beta).is_integer():
            alpha, beta = int(alpha), int(beta)
        else:
            A, B, C = cast(A, FLOAT64), cast(B, FLOAT64), None if C is None else cast(C, FLOAT64)
    return cast(autograd.gemm(A, B, C, alpha, beta, transA, transB), dtype)


@operator("Einsum")
def einsum(*operands: Tensor, equation: str) -> Tensor:
    return tensor.einsum(equation, *operands)


@operator("Det")
def determinant(x: Tensor) -> Tensor:
    """By Gaussian elimination. Each step removes the first column, and the row of its pivot."""
    if x.ndim() < 2 or x.shape[-1] != x.shape[-2]:
        raise ValueError(f"the matrices must be square, not of shape {x.shape}")
    rest, row_axis = widened(x), x.ndim() - 2
    product = tensor.ones((*x.shape[:-2], 1, 1), x.device, rest.dtype)
    while size := rest.shape[-1]:
        chosen = abs(rest[..., :1]).argmax(row_axis, keepdims=True)
        row = autograd.gather_elements(rest, autograd.expand(chosen, (1, size)), row_axis)
        swapped = autograd.where(rest[..., :1, :], rest, positions_along(rest, row_axis) == chosen)
        pivot, others = row[..., :1], swapped[..., 1:, :]
        product = product * autograd.where(pivot, -pivot, chosen == 0)
        ratios = others[..., :1] / autograd.where(1, pivot, pivot == 0)
        rest = others[..., 1:] - ratios * row[..., 1:]
    return cast(product.reshape(x.shape[:-2]), x.dtype)

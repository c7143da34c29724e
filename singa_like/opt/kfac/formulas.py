"""K-FAC's arithmetic, in ops. A factor is (groups, width, width), or its diagonals."""

import functools
import itertools
import math
from typing import Any

import numpy as np

from singa_like.ir.graph import Node, Op
from singa_like.ir.types import FLOAT64, Array, TensorType
from singa_like.ops.convolution import filters_by_group
from singa_like.ops.elementwise import add, maximum, sqrt, to, where
from singa_like.ops.linalg import contract
from singa_like.ops.movement import concatenate, pad, reshape, section, transpose
from singa_like.ops.reduction import mean, sum_
from singa_like.opt.kfac.blocks import Runs
from singa_like.opt.rules import flushed


class ShiftedInverse(Op):
    """Of each matrix, with its `shift` added to the diagonal. LAPACK finds it, in float64."""

    def infer(self, matrices: TensorType, shift: TensorType) -> TensorType:
        return matrices

    def reference(self, matrices: Array, shift: Array) -> Array:
        shifted, diagonal = matrices.astype(FLOAT64), np.arange(matrices.shape[1])
        shifted[:, diagonal, diagonal] += shift
        # Further threads would go on spinning against the kernels, and change the rounding.
        with _thread_pools().limit(limits=1, user_api="blas"):
            return np.linalg.inv(shifted).astype(matrices.dtype)


shifted_inverse = ShiftedInverse("shifted_inverse")


def averaged(
    a: Node, g: Node, batches: Node, decay: Node, inputs: Node, outputs: Node, *counts: Node
) -> list[Node]:
    """The factors and their count of batches, after one more. One that is not finite is left out.

    The loss is a mean, so a sample's own gradient is `samples` times its share of the batch's.
    """
    rows, samples = counts
    a_batch, g_batch = inputs / rows, outputs * samples
    # No element of a second moment exceeds all those on its diagonal.
    is_finite = _total(_diagonal(a_batch)) + _total(_diagonal(g_batch)) < math.inf
    # A plain mean at first, so that neither the zeros nor the first batch count for too much.
    gain = maximum(1 - decay, 1 / (batches + 1))
    return [
        where(is_finite, flushed(a + gain * (a_batch - a)), a),
        where(is_finite, flushed(g + gain * (g_batch - g)), g),
        where(is_finite, batches + 1, batches),
    ]


def damping_shift(factor: Node, other: Node, damping: Node) -> list[Node]:
    """A factor's part of the damping, which goes by the root of its mean eigenvalue."""
    own, others = (mean(to(_diagonal(x), FLOAT64), axes=(1,)) for x in (factor, other))
    shift = sqrt(damping * where((own > 0) & (others > 0), own / others, 1))
    # Less than the factor's rounding error might leave it singular, or indefinite.
    least = own * (float(np.finfo(factor.dtype).eps) * factor.shape[1])
    return [where(shift + least > 0, maximum(shift, least), 1)]


def preconditioned(
    a_inverse: Node, g_inverse: Node, dw: Node, db: Node | None = None, *, runs: Runs
) -> list[Node]:
    """The natural gradient's product with the gradient, and its parts for the weight and bias."""
    groups, outputs, dtype = *g_inverse.shape[:2], g_inverse.dtype
    inputs = dw.size // (groups * outputs)
    matrices = to(filters_by_group(dw, groups) if dw.ndim > 2 else dw, dtype)
    gradient = reshape(matrices, shape=(groups, inputs, outputs))
    if db is not None:
        row = concatenate(*(section(to(db, dtype), 0, *run) for run in runs), axis=0)
        gradient = concatenate(gradient, reshape(row, shape=(groups, 1, outputs)), axis=1)

    if a_inverse.ndim == 2:
        natural = reshape(a_inverse, shape=(*a_inverse.shape, 1)) * gradient
    else:
        natural = contract(a_inverse, gradient, batch=1)
    if g_inverse.ndim == 2:
        natural = natural * reshape(g_inverse, shape=(groups, 1, outputs))
    else:
        natural = contract(natural, g_inverse, batch=1)

    for_weight = reshape(section(natural, 1, 0, inputs), shape=matrices.shape)
    if dw.ndim > 2:
        by_output = transpose(for_weight, axes=(0, dw.ndim, dw.ndim - 1, *range(1, dw.ndim - 1)))
        for_weight = reshape(by_output, shape=dw.shape)
    results = [_total(to(natural * gradient, FLOAT64)), for_weight]
    if db is not None:
        row = reshape(section(natural, 1, inputs, 1), shape=(groups * outputs,))
        results.append(_put_back(row, runs, db.size))
    return results


def _put_back(row: Node, runs: Runs, size: int) -> Node:
    """A vector of `size` whose `runs` hold `row`, and the rest zeros."""
    places = itertools.accumulate((length for _, length in runs), initial=0)
    parts = [
        pad(section(row, 0, place, length), widths=((start, size - start - length),), fill=0)
        for place, (start, length) in zip(places, runs, strict=False)
    ]
    return functools.reduce(add, parts)


def _diagonal(factor: Node) -> Node:
    if factor.ndim == 2:
        return factor
    groups, width, _ = factor.shape
    return section(reshape(factor, shape=(groups, width * width)), 1, 0, width, width + 1)


def _total(x: Node) -> Node:
    return reshape(sum_(x, axes=tuple(range(x.ndim))), shape=())


@functools.cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController  # noqa: PLC0415

    return ThreadpoolController()

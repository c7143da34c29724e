"""Operators that combine, accumulate or rank the elements along axes."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

from singa_like import autograd, tensor
from singa_like.ir.kernel import identity_of
from singa_like.ir.types import FLOAT64, Array, Shape
from singa_like.ops import elementwise, reduction
from singa_like.sonnx.operators.common import along, flipped, integers, is_float
from singa_like.sonnx.operators.elementwise import divide
from singa_like.sonnx.registry import operator
from singa_like.tensor import Tensor
from singa_like.tensor.axes import checked_axes, checked_axis, reduce, reshaped
from singa_like.tensor.base import apply
from singa_like.tensor.promotion import cast, widened

Reduction: TypeAlias = Callable[[Tensor, Shape], Tensor]
"""The reduced axes stay, with extent 1. The result may be of a wider type."""


def _reduction(name: str) -> Callable[[Reduction], Reduction]:
    def register(function: Reduction) -> Reduction:
        @operator(name, static="axes")
        def translator(
            x: Tensor, axes: Any = None, keepdims: int = 1, noop_with_empty_axes: int = 0
        ) -> Tensor:
            chosen = checked_axes(name, x, integers(axes) or (() if noop_with_empty_axes else None))
            y = cast(function(x, chosen), x.dtype)
            return y if keepdims else reshaped(y, _without(x.shape, chosen))

        return function

    return register


def _without(shape: Shape, axes: Shape) -> Shape:
    return tuple(extent for axis, extent in enumerate(shape) if axis not in axes)


def _count(x: Tensor, axes: Shape) -> int:
    return math.prod(x.shape[axis] for axis in axes)


def _real(x: Tensor) -> Tensor:
    return widened(x) if is_float(x) else cast(x, FLOAT64)


def _filled(x: Tensor, axes: Shape, value: float) -> Tensor:
    shape = [1 if axis in axes else extent for axis, extent in enumerate(x.shape)]
    return tensor.full(shape, value, x.device, x.dtype)


@_reduction("ReduceSum")
def _sum(x: Tensor, axes: Shape) -> Tensor:
    return x.sum(axes, keepdims=True) if axes else x


@_reduction("ReduceMean")
def _mean(x: Tensor, axes: Shape) -> Any:
    return x.mean(axes, keepdims=True) if is_float(x) else divide(_sum(x, axes), _count(x, axes))


def _extreme(op: reduction.Extreme, x: Tensor, axes: Shape) -> Tensor:
    if _count(x, axes):
        return reduce(op, x, axes, keepdims=True)
    return _filled(x, axes, identity_of(op.combine.name, x.dtype))


@_reduction("ReduceMax")
def _max(x: Tensor, axes: Shape) -> Tensor:
    return _extreme(reduction.max_, x, axes)


@_reduction("ReduceMin")
def _min(x: Tensor, axes: Shape) -> Tensor:
    return _extreme(reduction.min_, x, axes)


@_reduction("ReduceProd")
def _product(x: Tensor, axes: Shape) -> Tensor:
    """Multiplies halves, so that the gradient needs no division and holds at zeros."""
    if not _count(x, axes):
        return _filled(x, axes, 1)
    x = widened(x) if is_float(x) else x
    for axis in axes:
        while (extent := x.shape[axis]) > 1:
            half = extent // 2
            pairs = along(x, axis, slice(half)) * along(x, axis, slice(half, 2 * half))
            x = (
                autograd.cat([pairs, along(x, axis, slice(-1, None))], axis)
                if extent % 2
                else pairs
            )
    return x


@_reduction("ReduceL1")
def _l1(x: Tensor, axes: Shape) -> Tensor:
    return _sum(abs(x), axes)


@_reduction("ReduceL2")
def _l2(x: Tensor, axes: Shape) -> Tensor:
    return _real(x).norm(2, axes, keepdims=True)


@_reduction("ReduceSumSquare")
def _sum_of_squares(x: Tensor, axes: Shape) -> Tensor:
    return _sum(tensor.square(x), axes)


@_reduction("ReduceLogSum")
def _log_of_sum(x: Tensor, axes: Shape) -> Tensor:
    return tensor.log(_sum(_real(x), axes))


@_reduction("ReduceLogSumExp")
def _log_sum_exp(x: Tensor, axes: Shape) -> Any:
    return _real(x).logsumexp(axes, keepdims=True)


def _register_position(name: str, op: reduction.ArgExtreme) -> None:
    @operator(name)
    def translator(x: Tensor, axis: int, keepdims: int, select_last_index: int = 0) -> Any:
        axis = checked_axis(name, x, axis)
        if select_last_index:
            return x.shape[axis] - 1 - reduce(op, flipped(x, axis), axis, bool(keepdims))
        return reduce(op, x, axis, bool(keepdims))


_register_position("ArgMax", reduction.argmax)
_register_position("ArgMin", reduction.argmin)


@operator("TopK", static="k")
def top_k(x: Tensor, k: Any, axis: int = -1, largest: int = 1, **_: Any) -> tuple[Tensor, Tensor]:
    """Always sorted, which is one of the orders allowed when that is not asked for."""
    (count,) = integers(k)
    return tensor.topk(x, count, axis, bool(largest))


@operator("CumSum", static="axis")
def cumulative_sum(x: Tensor, axis: Array, exclusive: int = 0, reverse: int = 0) -> Tensor:
    number = checked_axis("CumSum", x, *integers(axis))
    terms = _delayed(x, number, 0, reverse) if exclusive else x
    return cast(tensor.cumsum(terms, number, bool(reverse)), x.dtype)


@operator("CumProd", static="axis")
def cumulative_product(x: Tensor, axis: Array, exclusive: int = 0, reverse: int = 0) -> Tensor:
    number = checked_axis("CumProd", x, *integers(axis))
    factors = _delayed(x, number, 1, reverse) if exclusive else x
    if reverse:
        return flipped(accumulated(elementwise.mul, flipped(factors, number), number), number)
    return accumulated(elementwise.mul, factors, number)


def _delayed(x: Tensor, axis: int, first: int, reverse: int) -> Tensor:
    """Moved on by one place along `axis`."""
    if x.is_empty():
        return x
    pads = [0] * (2 * x.ndim())
    pads[axis], pads[x.ndim() + axis] = (-1, 1) if reverse else (1, -1)
    return autograd.pad(x, "constant", pads, first)


def accumulated(
    combine: elementwise.Elementwise, x: Tensor, axis: int, groups: Tensor | None = None
) -> Tensor:
    """Each element combined with all before it, or with those that have its value in `groups`.

    The `groups` must be sorted. Each step doubles how far back the elements reach.
    """
    reach = 1
    while reach < x.shape[axis]:
        earlier, later = slice(-reach), slice(reach, None)
        joined = apply(combine, along(x, axis, earlier), along(x, axis, later))
        if groups is not None:
            together = along(groups, axis, earlier) == along(groups, axis, later)
            joined = autograd.where(joined, along(x, axis, later), together)
        x = autograd.cat([along(x, axis, slice(reach)), joined], axis)
        reach *= 2
    return x

"""Reductions that are formulas in sums and extremes. Reduced axes stay, with extent 1."""

import math

from singa_like.ir.graph import Node, Op
from singa_like.ir.types import FLOAT64, Shape
from singa_like.ops.base import Composite, Gradients
from singa_like.ops.elementwise import (
    absolute,
    equal,
    exp,
    log,
    power,
    sign,
    sqrt,
    square,
    to,
    where,
)
from singa_like.ops.reduction import max_, mean, sum_


@Composite
def var(x: Node, *, axes: Shape, ddof: int) -> Node:
    return sum_(square(x - mean(x, axes=axes)), axes=axes) / _freedom(x, axes, ddof)


@Composite
def std(x: Node, *, axes: Shape, ddof: int) -> Node:
    """By way of the norm, which does not overflow, and has a gradient where it is zero."""
    return norm(x - mean(x, axes=axes), axes=axes, order=2.0) / math.sqrt(_freedom(x, axes, ddof))


def _freedom(x: Node, axes: Shape, ddof: int) -> int:
    return max(math.prod(x.shape[axis] for axis in axes) - ddof, 0)


class Norm(Op):
    """Powers are added up in float64, where those of a float32 neither overflow nor vanish."""

    def expand(self, x: Node, *, axes: Shape, order: float) -> Node:
        if order == 1 or x.size == 0:
            return sum_(absolute(x), axes=axes)
        if order == math.inf:
            return max_(absolute(x), axes=axes)
        wide = to(x, FLOAT64)
        if order == 2:
            return to(sqrt(sum_(square(wide), axes=axes)), x.dtype)
        return to(power(sum_(power(absolute(wide), order), axes=axes), 1 / order), x.dtype)

    def gradient(self, dy: Node, y: Node, x: Node, *, axes: Shape, order: float) -> Gradients:
        """Zero where the norm is."""
        if order == 1:
            return [dy * sign(x)]
        if order == math.inf:
            greatest = to(equal(absolute(x), y), x.dtype)
            return [sign(x) * greatest * (dy / sum_(greatest, axes=axes))]
        unit = x / where(equal(y, 0), 1, y)
        if order == 2:
            return [dy * unit]
        return [dy * sign(x) * power(where(equal(x, 0), 1, absolute(unit)), order - 1)]


norm = Norm("norm")


class LogSumExp(Op):
    def expand(self, x: Node, *, axes: Shape) -> Node:
        if x.size == 0:
            return log(sum_(x, axes=axes))
        peak = _unless_infinite(max_(x, axes=axes))
        return log(sum_(exp(x - peak), axes=axes)) + peak

    def gradient(self, dy: Node, y: Node, x: Node, *, axes: Shape) -> Gradients:
        """Zero where all the terms are minus infinity."""
        return [dy * exp(x - _unless_infinite(y))]


logsumexp = LogSumExp("logsumexp")


def _unless_infinite(shift: Node) -> Node:
    """Taking an infinity from itself would give NaN."""
    return where(equal(absolute(shift), math.inf), 0, shift)


@Composite
def cosine_similarity(a: Node, b: Node) -> Node:
    """Along the last axis; zero for a vector of zeros."""
    return sum_(_direction(a) * _direction(b), axes=(a.ndim - 1,))


def _direction(x: Node) -> Node:
    size = norm(x, axes=(x.ndim - 1,), order=2.0)
    return x / where(equal(size, 0), 1, size)

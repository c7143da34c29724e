"""Ops that combine the elements along some axes. Reduced axes stay, with extent 1."""

import math
from typing import Any

import numpy as np

from singa_like.ir.graph import Node, Op
from singa_like.ir.types import FLOAT64, INT64, UINT64, Array, Shape, TensorType
from singa_like.ops.base import Composite, Gradients, Structured, require_kind
from singa_like.ops.elementwise import Elementwise, add, equal, maximum, minimum, to, where
from singa_like.ops.movement import broadcast, iota

_LOOP_START = 32


class Reduce(Structured):
    def __init__(self, name: str, combine: Elementwise) -> None:
        super().__init__(name)
        self.combine = combine

    def infer(self, x: TensorType, *, axes: Shape) -> TensorType:
        shape = tuple(1 if axis in axes else n for axis, n in enumerate(x.shape))
        return TensorType(shape, x.dtype)

    def work(self, node: Node) -> int:
        """NumPy starts its inner loop anew for each run of the last axis."""
        x = node.args[0]
        return 3 * x.size + _LOOP_START * math.prod(x.shape[:-1])


class Sum(Reduce):
    def reference(self, x: Array, *, axes: Shape) -> Any:
        # NumPy adds along outer axes one by one, which loses float32 digits quickly.
        wide = FLOAT64 if x.dtype.kind == "f" else x.dtype
        return np.add.reduce(x, axes, wide, keepdims=True).astype(x.dtype)

    def gradient(self, dy: Node, y: Node, x: Node, *, axes: Shape) -> Gradients:
        return [broadcast(dy, shape=x.shape)]


class Extreme(Reduce):
    def infer(self, x: TensorType, *, axes: Shape) -> TensorType:
        if any(x.shape[axis] == 0 for axis in axes):
            raise ValueError(f"there is no element to choose along axes {axes}")
        return super().infer(x, axes=axes)

    def reference(self, x: Array, *, axes: Shape) -> Any:
        return self.combine.reference.reduce(x, axes, keepdims=True)  # type: ignore[attr-defined]

    def gradient(self, dy: Node, y: Node, x: Node, *, axes: Shape) -> Gradients:
        chosen = _attains(x, y)
        return [where(chosen, dy / sum_(to(chosen, dy.dtype), axes=axes), 0)]


class Mean(Op):
    def expand(self, x: Node, *, axes: Shape) -> Node:
        require_kind(x.type, "f")
        return sum_(x, axes=axes) / math.prod(x.shape[axis] for axis in axes)


class ArgExtreme(Op):
    """The row-major position among `axes` of the first extreme element, or the first NaN."""

    def __init__(self, name: str, extreme: Extreme) -> None:
        super().__init__(name)
        self._extreme = extreme

    def expand(self, x: Node, *, axes: Shape) -> Node:
        return first_position(x, self._extreme(x, axes=axes), positions_among(x.shape, axes), axes)


class CumulativeSum(Structured):
    """From the end if `reverse`. Floats are added up in float64."""

    cost = 12

    def infer(self, x: TensorType, *, axis: int, reverse: bool) -> TensorType:
        require_kind(x, "iuf")
        return x

    def reference(self, x: Array, *, axis: int, reverse: bool) -> Array:
        order = (*[slice(None)] * axis, slice(None, None, -1 if reverse else 1))
        wide = FLOAT64 if x.dtype.kind == "f" else x.dtype
        return np.cumsum(x[order], axis, wide)[order].astype(x.dtype)

    def gradient(self, dy: Node, y: Node, x: Node, *, axis: int, reverse: bool) -> Gradients:
        return [cumsum(dy, axis=axis, reverse=not reverse)]


@Composite
def integer_sum(x: Node, *, axes: Shape) -> Node:
    """In 64 bits. As one op, it needs no widened copy in eager mode."""
    return sum_(to(x, UINT64 if x.kind == "u" else INT64), axes=axes)


sum_ = Sum("sum", add)
max_ = Extreme("max", maximum)
min_ = Extreme("min", minimum)
mean = Mean("mean")
argmax = ArgExtreme("argmax", max_)
argmin = ArgExtreme("argmin", min_)
cumsum = CumulativeSum("cumsum")


def positions_among(shape: Shape, axes: Shape) -> Node:
    """Numbers the elements along `axes`, and broadcasts along the others."""
    return iota(shape=tuple(n if axis in axes else 1 for axis, n in enumerate(shape)))


def first_position(x: Node, extreme: Node, positions: Node, axes: Shape) -> Node:
    """The least of `positions` at which `x` attains `extreme`."""
    never = np.iinfo(positions.dtype).max
    return min_(where(_attains(x, extreme), positions, never), axes=axes)


def _attains(x: Node, extreme: Node) -> Node:
    return equal(x, extreme) | ~equal(x, x)

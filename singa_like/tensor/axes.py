"""Checks the axes that users name, and reduces along them."""

import functools
from collections.abc import Sequence
from typing import TypeAlias

from singa_like.ir.graph import Op
from singa_like.ir.types import Shape, TensorType, as_integers
from singa_like.ops.movement import reshape
from singa_like.tensor.base import T, TensorBase, apply
from singa_like.tensor.promotion import require_tensor

Axes: TypeAlias = int | Sequence[int] | None


def checked_axes(name: str, x: TensorBase, axes: Axes, rank: int | None = None) -> Shape:
    """Non-negative and distinct. None means all; `rank` is the result's, if axes are added."""
    if not isinstance(x, TensorBase):
        require_tensor(x)
    return _checked_axes(name, x._type, None if axes is None else as_integers(axes), rank)


@functools.lru_cache(maxsize=4096)
def _checked_axes(name: str, x: TensorType, axes: Shape | None, rank: int | None) -> Shape:
    rank = len(x.shape) if rank is None else rank
    given = tuple(range(rank)) if axes is None else axes
    for axis in given:
        if not -rank <= axis < rank:
            raise ValueError(f"{name}({x}): axis {axis} is out of range for {rank} axes")
    found = tuple([axis % rank for axis in given])
    if len(set(found)) < len(found):
        raise ValueError(f"{name}({x}): axes {given} name the same axis twice")
    return found


def checked_axis(name: str, x: TensorBase, axis: int) -> int:
    if (
        type(axis) is int
        and isinstance(x, TensorBase)
        and -(rank := len(x._type.shape)) <= axis < rank
    ):
        return axis % rank
    return checked_axes(name, x, (axis,))[0]


def reshaped(x: T, shape: Shape) -> T:
    return x if x._type.shape == shape else apply(reshape, x, shape=shape)


def reduce(op: Op, x: T, axes: Axes, keepdims: bool, **attrs: float) -> T:
    given = None if axes is None else as_integers(axes)
    if not isinstance(x, TensorBase):
        require_tensor(x)
    reduced, shape = _reduction(op.name, x._type, given)
    result = apply(op, x, others=None, axes=reduced, **attrs)
    return result if keepdims else reshaped(result, shape)


@functools.lru_cache(maxsize=4096)
def _reduction(name: str, x: TensorType, axes: Shape | None) -> tuple[Shape, Shape]:
    """The axes, and the shape without them."""
    reduced = tuple(sorted(_checked_axes(name, x, axes, None)))
    return reduced, tuple(n for axis, n in enumerate(x.shape) if axis not in reduced)

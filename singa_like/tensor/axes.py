"""Checks the axes that users name, and reduces along them."""

from collections.abc import Sequence
from typing import TypeAlias

from singa_like.ir.graph import Op
from singa_like.ir.types import Shape, as_integers
from singa_like.ops.movement import reshape
from singa_like.tensor.base import T, TensorBase, apply
from singa_like.tensor.promotion import require_tensor

Axes: TypeAlias = int | Sequence[int] | None


def checked_axes(name: str, x: TensorBase, axes: Axes, rank: int | None = None) -> Shape:
    """Non-negative and distinct. None means all; `rank` is the result's, if axes are added."""
    require_tensor(x)
    rank = len(x.shape) if rank is None else rank
    given = tuple(range(rank)) if axes is None else as_integers(axes)
    for axis in given:
        if not -rank <= axis < rank:
            raise ValueError(f"{name}({x._type}): axis {axis} is out of range for {rank} axes")
    found = tuple([axis % rank for axis in given])
    if len(set(found)) < len(found):
        raise ValueError(f"{name}({x._type}): axes {given} name the same axis twice")
    return found


def checked_axis(name: str, x: TensorBase, axis: int) -> int:
    if type(axis) is int and isinstance(x, TensorBase) and -(rank := len(x.shape)) <= axis < rank:
        return axis % rank
    return checked_axes(name, x, (axis,))[0]


def reshaped(x: T, shape: Shape) -> T:
    return x if x.shape == shape else apply(reshape, x, shape=shape)


def reduce(op: Op, x: T, axes: Axes, keepdims: bool, **attrs: float) -> T:
    if type(axes) is int:
        reduced: Shape = (checked_axis(op.name, x, axes),)
    else:
        reduced = tuple(sorted(checked_axes(op.name, x, axes)))
    result = apply(op, x, others=None, axes=reduced, **attrs)
    if keepdims:
        return result
    return reshaped(result, tuple([n for axis, n in enumerate(x.shape) if axis not in reduced]))

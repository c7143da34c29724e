"""Functions that rearrange, reduce and sort Tensors."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from singa_like.ir.types import INT64, ceil_div
from singa_like.ops import elementwise, movement, normalization, reduction, sorting
from singa_like.ops.along import take_along
from singa_like.tensor.axes import Axes, checked_axes, checked_axis
from singa_like.tensor.base import apply
from singa_like.tensor.elementwise import into
from singa_like.tensor.promotion import (
    as_array,
    beside,
    floating,
    promoted,
    require_tensor,
    scalar,
    summable,
)
from singa_like.tensor.tensor import Tensor


def reshape(t: Tensor, shape: Sequence[int]) -> Tensor:
    require_tensor(t)
    return t.reshape(shape)


def transpose(t: Tensor, axes: Sequence[int] | None = None) -> Tensor:
    require_tensor(t)
    return t.transpose(axes)


def concatenate(tensors: Sequence[Tensor], axis: int = 0) -> Tensor:
    if not len(tensors):
        raise ValueError("concatenate: there is nothing to join")
    parts: Sequence[Tensor] = promoted(*tensors)
    return apply(movement.concatenate, *parts, axis=checked_axis("concatenate", parts[0], axis))


def stack(tensors: Sequence[Tensor], axis: int = 0) -> Tensor:
    require_tensor(*tensors)
    if not len(tensors):
        raise ValueError("stack: there is nothing to join")
    parts: Sequence[Tensor] = promoted(*tensors)
    (axis,) = checked_axes("stack", parts[0], (axis,), parts[0].ndim() + 1)
    return apply(movement.stack, *parts, axis=axis)


def pad_sequences(
    sequences: Sequence[Any], value: float = 0, multiple: int = 1
) -> tuple[Tensor, Tensor]:
    """Lists or arrays of unequal lengths as one (batch, steps, ...) Tensor, and those lengths.

    The steps are rounded up to a `multiple`, so that graph mode meets few shapes.
    """
    if any(isinstance(each, Tensor) and each.requires_grad for each in sequences):
        raise TypeError("pad_sequences: gradients would be lost; use autograd.pad and stack")
    arrays = [as_array(each) for each in sequences]
    if not arrays or not all(a.ndim for a in arrays) or operator.index(multiple) < 1:
        raise ValueError("pad_sequences: needs one or more sequences, and a positive multiple")
    # An empty list has neither the others' dtype nor their further axes.
    filled = [a for a in arrays if len(a)] or arrays
    if len(shapes := {a.shape[1:] for a in filled}) > 1:
        raise ValueError(f"pad_sequences: the steps must have one shape, not {sorted(shapes)}")
    items, lengths = np.concatenate(filled), np.array([len(a) for a in arrays], INT64)
    steps = ceil_div(int(lengths.max()), multiple) * multiple
    padded = np.full((len(arrays), steps, *items.shape[1:]), value, items.dtype)
    padded[np.arange(steps) < lengths[:, None]] = items
    return Tensor(data=padded), Tensor(data=lengths)


def repeat(t: Tensor, repeats: int | Sequence[int], axis: int | None = None) -> Tensor:
    require_tensor(t)
    return t.repeat(repeats, axis)


def contiguous(t: Tensor) -> Tensor:
    require_tensor(t)
    return t.contiguous()


def tril(t: Tensor, k: int = 0) -> Tensor:
    """Zeros above diagonal `k` of the last two axes."""
    return _triangle("tril", t, k, 1)


def triu(t: Tensor, k: int = 0) -> Tensor:
    """Zeros below diagonal `k` of the last two axes."""
    return _triangle("triu", t, k, -1)


def _triangle(name: str, t: Tensor, diagonal: int, side: int) -> Tensor:
    rows, columns = (t.shape[axis] for axis in checked_axes(name, t, (-2, -1)))
    row = beside((np.arange(rows)[:, None] + operator.index(diagonal)) * side, t)
    kept = beside(np.arange(columns) * side, t) <= row
    return apply(elementwise.where, kept, t, scalar(0, t.dtype, t))


def sum(t: Tensor, axis: Axes = None, out: Tensor | None = None) -> Tensor:
    require_tensor(t)
    return into(out, t.sum(axis))


def sum_rows(matrix: Tensor) -> Tensor:
    """The rows added up into one."""
    return _sum_of_matrix("sum_rows", matrix, 0)


def sum_columns(matrix: Tensor) -> Tensor:
    """The columns added up into one."""
    return _sum_of_matrix("sum_columns", matrix, 1)


def _sum_of_matrix(name: str, matrix: Tensor, axis: int) -> Tensor:
    require_tensor(matrix)
    if matrix.ndim() != 2:
        raise ValueError(f"{name}({matrix._type}): needs a matrix")
    return matrix.sum(axis)


def average(t: Tensor, axis: Axes = None) -> Tensor:
    require_tensor(t)
    return t.mean(axis)


def var(t: Tensor, axis: Axes = None, keepdims: bool = False, ddof: int = 0) -> Tensor:
    require_tensor(t)
    return t.var(axis, keepdims, ddof)


def cumsum(t: Tensor, axis: int = -1, reverse: bool = False) -> Tensor:
    """Integers and bools add up in 64 bits."""
    axis = checked_axis("cumsum", t, axis)
    return apply(reduction.cumsum, summable(t), axis=axis, reverse=bool(reverse))


def softmax(t: Tensor, out: Tensor | None = None, axis: int = -1) -> Tensor:
    return into(
        out, apply(normalization.softmax, floating(t), axis=checked_axis("softmax", t, axis))
    )


def argsort(t: Tensor, axis: int = -1, descending: bool = False) -> Tensor:
    """Stable. NaN counts as the greatest value."""
    axis = checked_axis("argsort", t, axis)
    return apply(sorting.argsort, t, axis=axis, descending=bool(descending), count=t.shape[axis])


def sort(t: Tensor, axis: int = -1, descending: bool = False) -> Tensor:
    axis = checked_axis("sort", t, axis)
    return topk(t, t.shape[axis], axis, descending)[0]


def topk(t: Tensor, k: int, axis: int = -1, largest: bool = True) -> tuple[Tensor, Tensor]:
    """The `k` greatest or least values, in order, and their positions. The earlier wins a tie."""
    axis, k = checked_axis("topk", t, axis), operator.index(k)
    if not 0 <= k <= t.shape[axis]:
        raise ValueError(f"topk({t._type}): k is {k}, but axis {axis} has {t.shape[axis]} elements")
    positions = apply(sorting.argsort, t, axis=axis, descending=bool(largest), count=k)
    return apply(take_along, t, positions, axis=axis, distinct=True), positions

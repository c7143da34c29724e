"""Operators that make constants, or rearrange elements."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from singa_like import autograd, tensor
from singa_like.ir.types import BOOL, FLOAT32, INT64, Array, as_shape, kind_of
from singa_like.sonnx.operators.common import (
    integers,
    positions_along,
    refuses_type,
)
from singa_like.sonnx.registry import operator
from singa_like.sonnx.values import Value, dtype_of
from singa_like.tensor import Tensor
from singa_like.tensor.axes import checked_axes

operator("DepthToSpace")(autograd.depth_to_space)
operator("Flatten")(autograd.flatten)
operator("SpaceToDepth")(autograd.space_to_depth)


@operator("Constant", refusal=lambda **given: "strings" if "string" in "".join(given) else None)
def constant(**given: Any) -> Array:
    ((name, value),) = given.items()
    return np.asarray(value, FLOAT32 if "float" in name else INT64 if "int" in name else None)


@operator("ConstantOfShape", static="shape")
def constant_of_shape(shape: Array, value: Array | None = None) -> Array:
    fill = np.zeros((), FLOAT32) if value is None else value.reshape(())
    return np.full(as_shape(integers(shape)), fill)


@operator("Range", static="start limit delta")
def range_(start: Array, limit: Array, delta: Array, **_: Any) -> Array:
    """Floats are worked out in 64 bits, whatever the `stash_type`."""
    first, end, step = start.item(), limit.item(), delta.item()
    if step == 0:
        raise ValueError("the step is 0")
    if kind_of(start.dtype) != "f":
        return np.arange(first, end, step, dtype=start.dtype)
    steps: Array = np.arange(math.ceil((end - first) / step)) * step + first
    return steps.astype(start.dtype)


@operator("EyeLike", kind="raw", refusal=refuses_type("dtype"))
def eye_like(x: Tensor | Array, dtype: int | None = None, k: int = 0) -> Array:
    if len(x.shape) != 2:
        raise ValueError(f"the input must be a matrix, not of shape {x.shape}")
    return np.eye(x.shape[0], x.shape[1], k, x.dtype if dtype is None else dtype_of(dtype))


@operator("Identity", kind="raw")
def identity(x: Value) -> Value:
    return x


@operator("Shape", kind="raw")
def shape(x: Tensor | Array, start: int = 0, end: int | None = None) -> Array:
    return np.array(x.shape[start:end], INT64)


@operator("Size", kind="raw")
def size(x: Tensor | Array) -> Array:
    return np.array(math.prod(x.shape), INT64)


@operator("Reshape", static="shape")
def reshape(x: Tensor, shape: Array, allowzero: int = 0) -> Tensor:
    return x.reshape(integers(shape)) if allowzero else autograd.reshape(x, integers(shape))


@operator("Squeeze", static="axes")
def squeeze(x: Tensor, axes: Any = None) -> Tensor:
    return autograd.squeeze(x, integers(axes))


@operator("Unsqueeze", static="axes")
def unsqueeze(x: Tensor, axes: Any) -> Tensor:
    return autograd.unsqueeze(x, integers(axes))


@operator("Transpose")
def transpose(x: Tensor, perm: Sequence[int] | None = None) -> Tensor:
    return x.transpose(perm)


@operator("Concat")
def concatenate(*parts: Tensor, axis: int) -> Tensor:
    return tensor.concatenate(parts, axis)


@operator("Split", static="split")
def split(
    x: Tensor, split: Any = None, *, axis: int = 0, outputs: Sequence[bool], **_: Any
) -> tuple[Tensor, ...]:
    """`num_outputs` can only repeat how many `outputs` there are."""
    return autograd.split(x, axis, integers(split) or None, len(outputs))


@operator("Slice", static="starts ends axes steps")
def slice_(x: Tensor, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Tensor:
    return autograd.slice(
        x, integers(starts), integers(ends), integers(axes) or None, integers(steps) or None
    )


@operator("Expand", static="shape")
def expand(x: Tensor, shape: Array) -> Tensor:
    return autograd.expand(x, integers(shape))


@operator("Tile", static="repeats")
def tile(x: Tensor, repeats: Array) -> Tensor:
    if repeats.size != x.ndim():
        raise ValueError(f"there are {repeats.size} repeats for {x.ndim()} axes")
    return autograd.tile(x, integers(repeats))


@operator("Pad", static="pads axes", if_known="value")
def pad(
    x: Tensor, pads: Any, value: Any = None, axes: Any = None, mode: str = "constant"
) -> Tensor:
    chosen, given = checked_axes("Pad", x, None if axes is None else integers(axes)), integers(pads)
    if len(given) != 2 * len(chosen):
        raise ValueError(f"there are {len(given)} pads for {len(chosen)} axes")
    widths = [0] * (2 * x.ndim())
    for number, axis in enumerate(chosen):
        widths[axis :: x.ndim()] = given[number :: len(chosen)]
    if mode != "constant":
        return autograd.pad(x, mode, widths)
    if min(widths, default=0) >= 0:
        return _framed(x, widths, value)
    # Cropping comes last, since it may reach into what the other side adds.
    framed = _framed(x, [max(width, 0) for width in widths], value)
    return autograd.pad(framed, mode, [min(width, 0) for width in widths])


def _framed(x: Tensor, widths: Sequence[int], value: Any) -> Tensor:
    if not isinstance(value, Tensor):
        return autograd.pad(x, "constant", widths, 0 if value is None else value)
    is_inside = autograd.pad(tensor.ones(x.shape, x.device, BOOL), "constant", widths)
    return autograd.where(autograd.pad(x, "constant", widths), value.reshape(()), is_inside)


@operator("Trilu")
def triangle(x: Tensor, k: Tensor | None = None, upper: int = 1) -> Tensor:
    rows, columns = (positions_along(x, axis) for axis in checked_axes("Trilu", x, (-2, -1)))
    diagonals, last = columns - rows, 0 if k is None else k.reshape(())
    return autograd.where(x, False, diagonals >= last if upper else diagonals <= last)

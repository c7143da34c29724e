"""Functions that make and combine Tensors."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from singa_like.device import Device
from singa_like.ir.types import INT64, Array, as_dtype
from singa_like.ops import elementwise, movement, normalization, reduction
from singa_like.tensor.axes import Axes, checked_axes, checked_axis, reshaped
from singa_like.tensor.base import apply
from singa_like.tensor.promotion import as_array, cast, floating, promoted, require_tensor
from singa_like.tensor.tensor import Tensor


def from_numpy(array: Array, dev: Device | None = None) -> Tensor:
    """A copy of `array`, with its dtype."""
    source = as_array(array)
    return Tensor(device=dev, dtype=source.dtype, data=source)


def to_numpy(t: Tensor) -> Array:
    require_tensor(t)
    return t.numpy()


def zeros(shape: Sequence[int], device: Device | None = None, dtype: Any = None) -> Tensor:
    return Tensor(shape, device, dtype)


def full(
    shape: Sequence[int], value: float, device: Device | None = None, dtype: Any = None
) -> Tensor:
    return Tensor(shape, device, dtype).set_value(value)


def ones(shape: Sequence[int], device: Device | None = None, dtype: Any = None) -> Tensor:
    return full(shape, 1, device, dtype)


def random(shape: Sequence[int], device: Device | None = None) -> Tensor:
    """Uniform in [0, 1)."""
    return Tensor(shape, device).uniform(0, 1)


def zeros_like(t: Tensor) -> Tensor:
    require_tensor(t)
    return zeros(t.shape, t.device, t.dtype)


def ones_like(t: Tensor) -> Tensor:
    return zeros_like(t).set_value(1)


def arange(*bounds: float, device: Device | None = None, dtype: Any = None) -> Tensor:
    """As NumPy's, but floats are float32 unless `dtype` says otherwise."""
    return Tensor(device=device, dtype=dtype and as_dtype(dtype), data=np.arange(*bounds))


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
    if len({t.shape for t in tensors}) > 1:
        raise ValueError(f"stack({', '.join(str(t._type) for t in tensors)}): the shapes differ")
    (axis,) = checked_axes("stack", tensors[0], (axis,), tensors[0].ndim() + 1)
    return concatenate([reshaped(t, (*t.shape[:axis], 1, *t.shape[axis:])) for t in tensors], axis)


def sum(t: Tensor, axis: Axes = None) -> Tensor:
    require_tensor(t)
    return t.sum(axis)


def average(t: Tensor, axis: Axes = None) -> Tensor:
    require_tensor(t)
    return t.mean(axis)


def cumsum(t: Tensor, axis: int = -1) -> Tensor:
    axis = checked_axis("cumsum", t, axis)
    return apply(reduction.cumsum, t if t.dtype.kind == "f" else cast(t, INT64), axis=axis)


def softmax(t: Tensor, out: Tensor | None = None, axis: int = -1) -> Tensor:
    result = apply(normalization.softmax, floating(t), axis=checked_axis("softmax", t, axis))
    return result if out is None else out._update(lambda: result)


def unary(op: elementwise.Elementwise) -> Callable[[Tensor], Tensor]:
    """The function for `op`. One that is only for floats takes integers as float32."""
    floats_only = op.kinds == elementwise.FLOATS

    def function(x: Tensor) -> Tensor:
        return apply(op, floating(x) if floats_only else x)

    function.__name__ = function.__qualname__ = op.name
    return function


abs = unary(elementwise.absolute)
ceil = unary(elementwise.ceil)
exp = unary(elementwise.exp)
log = unary(elementwise.log)
sigmoid = unary(elementwise.sigmoid)
sign = unary(elementwise.sign)
sqrt = unary(elementwise.sqrt)
square = unary(elementwise.square)
tanh = unary(elementwise.tanh)

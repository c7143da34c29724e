"""Differentiable functions on elements, shapes and matrices."""

import builtins
import functools
import math
from collections.abc import Sequence
from typing import Any

from singa_like import tensor
from singa_like.ir.types import BOOL
from singa_like.ops import elementwise, linalg, normalization
from singa_like.tensor import Tensor
from singa_like.tensor.axes import Axes, checked_axis
from singa_like.tensor.base import apply
from singa_like.tensor.functions import unary
from singa_like.tensor.promotion import (
    beside,
    binary,
    compare,
    divide,
    floating,
    power,
    promoted,
    require_tensor,
)
from singa_like.tensor.promotion import cast as cast_to

cos = unary(elementwise.cos)
erf = unary(elementwise.erf)
floor = unary(elementwise.floor)
gelu = unary(elementwise.gelu)
negative = unary(elementwise.negative)
relu = unary(elementwise.relu)
rounde = unary(elementwise.rint)
sin = unary(elementwise.sin)

add = functools.partial(binary, elementwise.add)
sub = functools.partial(binary, elementwise.sub)
mul = functools.partial(binary, elementwise.mul)
matmul = functools.partial(binary, linalg.matmul)
less = functools.partial(compare, elementwise.less)
equal = functools.partial(compare, elementwise.equal)
div = divide
pow = power


def greater(a: Tensor | float, b: Tensor | float) -> Any:
    return less(b, a)


def max(*xs: Tensor | float) -> Any:
    """Elementwise, across the arguments."""
    return _across(elementwise.maximum, xs)


def min(*xs: Tensor | float) -> Any:
    """Elementwise, across the arguments."""
    return _across(elementwise.minimum, xs)


def _across(op: elementwise.Elementwise, xs: Sequence[Any]) -> Any:
    if not xs:
        raise ValueError(f"{op.name}: there is nothing to choose from")
    if len(xs) == 1:
        require_tensor(*xs)
        return xs[0].clone()
    return functools.reduce(functools.partial(binary, op), xs)


def clip(x: Tensor, min: float | None = None, max: float | None = None) -> Tensor:
    require_tensor(x)
    x = x.clone() if min is None else where(min, x, x < min)
    return x if max is None else where(max, x, x > max)


def where(x: Tensor | float, y: Tensor | float, condition: Any) -> Tensor:
    """`x` where `condition` holds, and `y` elsewhere."""
    if not isinstance(x, Tensor) and not isinstance(y, Tensor):
        x = beside(x, condition)
    if_true, if_false = promoted(x, y)
    return apply(elementwise.where, cast_to(beside(condition, if_true), BOOL), if_true, if_false)  # type: ignore[no-any-return]


def cast(x: Tensor, to: Any) -> Tensor:
    require_tensor(x)
    return x.as_type(to)


def softmax(x: Tensor, axis: int = -1) -> Tensor:
    return tensor.softmax(x, axis=axis)


def log_softmax(x: Tensor, axis: int = -1) -> Tensor:
    return apply(normalization.log_softmax, floating(x), axis=checked_axis("log_softmax", x, axis))


def flatten(x: Tensor, axis: int = 1) -> Tensor:
    """A matrix, with the axes before `axis` as its rows."""
    require_tensor(x)
    if builtins.abs(axis) > x.ndim():
        raise ValueError(f"flatten({x._type}): axis {axis} is out of range")
    return x.reshape((math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


def reshape(x: Tensor, shape: Sequence[int]) -> Tensor:
    """As in ONNX, an extent of 0 keeps the input's, and one of -1 is inferred."""
    require_tensor(x)
    return x.reshape([x.shape[i] if n == 0 and i < x.ndim() else n for i, n in enumerate(shape)])


def transpose(x: Tensor, shape: Sequence[int] | None = None) -> Tensor:
    """`shape` is the new order of the axes."""
    return tensor.transpose(x, shape)


def reduce_sum(x: Tensor, axes: Axes = None, keepdims: int = 1) -> Tensor:
    require_tensor(x)
    return x.sum(axes, bool(keepdims))


def reduce_mean(x: Tensor, axes: Axes = None, keepdims: int = 1) -> Tensor:
    require_tensor(x)
    return x.mean(axes, bool(keepdims))

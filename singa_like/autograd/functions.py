"""Differentiable functions on elements, and across matrices."""

import functools
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from singa_like import tensor
from singa_like.ir.types import BOOL
from singa_like.ops import activation, analytic, elementwise, linalg, normalization, statistics
from singa_like.tensor import Tensor
from singa_like.tensor.axes import Axes, checked_axes, checked_axis, reshaped
from singa_like.tensor.base import apply
from singa_like.tensor.elementwise import rounding, unary
from singa_like.tensor.promotion import (
    beside,
    binary,
    compare,
    divide,
    floating,
    power,
    promoted,
    require_tensor,
    widened,
)
from singa_like.tensor.promotion import cast as cast_to
from singa_like.tensor.rows import spread

cos = unary(elementwise.cos)
erf = unary(elementwise.erf)
floor = rounding(elementwise.floor)
negative = unary(elementwise.negative)
reciprocal = unary(elementwise.reciprocal)
round = rounding(elementwise.round_)
rounde = rounding(elementwise.rint)
sin = unary(elementwise.sin)
acos = unary(analytic.acos)
acosh = unary(analytic.acosh)
asin = unary(analytic.asin)
asinh = unary(analytic.asinh)
atan = unary(analytic.atan)
atanh = unary(analytic.atanh)
cosh = unary(analytic.cosh)
expm1 = unary(analytic.expm1)
log1p = unary(analytic.log1p)
sinh = unary(analytic.sinh)
tan = unary(analytic.tan)
relu = unary(activation.relu)
silu = unary(activation.silu)
softplus = unary(activation.softplus)
softsign = unary(activation.softsign)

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


def _not(x: Tensor) -> Any:
    return equal(x, 0)


def _logical(op: elementwise.Elementwise, a: Any, b: Any) -> Any:
    return apply(op, *(cast_to(x, BOOL) for x in promoted(a, b)))


_and = functools.partial(_logical, elementwise.and_)
_or = functools.partial(_logical, elementwise.or_)
_xor = functools.partial(_logical, elementwise.xor)


def identity(x: Tensor) -> Tensor:
    require_tensor(x)
    return x.clone()


def sum(*xs: Tensor | float) -> Any:
    """Elementwise, across the arguments."""
    return _across(elementwise.add, xs)


add_all = sum


def mean(*xs: Tensor | float) -> Any:
    """Elementwise, across the arguments."""
    parts = promoted(*(floating(x) if isinstance(x, Tensor) else x for x in xs)) if xs else ()
    return cast_to(sum(*map(widened, parts)) / len(xs), parts[0].dtype)


def max(*xs: Tensor | float) -> Any:
    """Elementwise, across the arguments."""
    return _across(elementwise.maximum, xs)


def min(*xs: Tensor | float) -> Any:
    """Elementwise, across the arguments."""
    return _across(elementwise.minimum, xs)


def _across(op: elementwise.Elementwise, xs: Sequence[Any]) -> Any:
    if not xs:
        raise ValueError(f"{op.name}: there are no operands")
    if len(xs) == 1:
        require_tensor(*xs)
        return xs[0].clone()
    return functools.reduce(functools.partial(apply, op), promoted(*xs))


def gelu(x: Tensor, approximate: bool = False) -> Tensor:
    """By way of `tanh` if `approximate`."""
    return apply(activation.gelu_by_tanh if approximate else activation.gelu, floating(x))


def log_sigmoid(x: Tensor) -> Tensor:
    return -softplus(-floating(x))


def prelu(x: Tensor, slope: Tensor | float) -> Any:
    return apply(activation.prelu, *map(floating, promoted(x, slope)))


def leakyrelu(x: Tensor, a: float = 0.01) -> Any:
    return prelu(floating(x), a)


def selu(x: Tensor, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805) -> Any:
    return apply(activation.selu, *promoted(floating(x), alpha, gamma))


def elu(x: Tensor, alpha: float = 1) -> Any:
    return selu(x, alpha, 1)


def hardsigmoid(x: Tensor, alpha: float = 0.2, gamma: float = 0.5) -> Any:
    """`alpha * x + gamma`, clipped to [0, 1]."""
    return apply(activation.hardsigmoid, *promoted(floating(x), alpha, gamma))


def clip(x: Tensor, min: Tensor | float | None = None, max: Tensor | float | None = None) -> Any:
    require_tensor(x)
    if x._type.kind in "iu":  # A limit that never binds need not fit the dtype.
        ends = np.iinfo(x.dtype)
        min = None if isinstance(min, int) and min < ends.min else min
        max = None if isinstance(max, int) and max > ends.max else max
    operands = promoted(x, *(limit for limit in (min, max) if limit is not None))
    return apply(activation.clip, *operands, has_min=min is not None, has_max=max is not None)


def where(x: Tensor | float, y: Tensor | float, condition: Any) -> Tensor:
    """`x` where `condition` holds, and `y` elsewhere."""
    if not isinstance(x, Tensor) and not isinstance(y, Tensor):
        require_tensor(condition)
        x = beside(x, condition)
    if isinstance(x, Tensor) and _is_bool(x) and not (_is_bool(y) or _is_bool(condition)):
        warnings.warn("where: the condition comes last, as in where(x, y, condition)", stacklevel=2)
    if_true, if_false = promoted(x, y)
    return apply(elementwise.where, cast_to(beside(condition, if_true), BOOL), if_true, if_false)  # type: ignore[no-any-return]


def _is_bool(x: Any) -> bool:
    return x._type.kind == "b" if isinstance(x, Tensor) else np.asarray(x).dtype == BOOL


def cast(x: Tensor, to: Any) -> Tensor:
    require_tensor(x)
    return x.as_type(to)


def softmax(x: Tensor, axis: int = -1) -> Tensor:
    return tensor.softmax(x, axis=axis)


def log_softmax(x: Tensor, axis: int = -1) -> Tensor:
    return apply(normalization.log_softmax, floating(x), axis=checked_axis("log_softmax", x, axis))


def reduce_sum(x: Tensor, axes: Axes = None, keepdims: int = 1) -> Tensor:
    """As in ONNX, an empty list of axes means all of them."""
    return Tensor.sum(x, checked_axes("reduce_sum", x, axes) or None, bool(keepdims))


def reduce_mean(x: Tensor, axes: Axes = None, keepdims: int = 1) -> Tensor:
    """As in ONNX, an empty list of axes means all of them."""
    return Tensor.mean(x, checked_axes("reduce_mean", x, axes) or None, bool(keepdims))


def add_bias(x: Tensor, b: Tensor, axis: int = 0) -> Any:
    """Adds `b` to each row of the matrix `x`, or with `axis=1` to each column."""
    if axis not in (0, 1):
        raise ValueError(f"add_bias: the axis must be 0 or 1, not {axis}")
    return add(x, spread("add_bias", b, x, as_row=axis == 0))


def gemm(
    A: Tensor,
    B: Tensor,
    C: Tensor | None = None,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Any:
    """`alpha * A @ B + beta * C`, for matrices that may first be transposed. `C` broadcasts."""
    require_tensor(A, B)
    if A.ndim() != 2 or B.ndim() != 2:
        raise ValueError(f"gemm({A._type}, {B._type}): both must be matrices")
    y = tensor.mult(A.T() if transA else A, B.T() if transB else B, alpha=alpha)
    if C is None:
        return y
    C = beside(C, y)
    if C.ndim() > 2 or any(
        n not in (1, m) for n, m in zip(C.shape[::-1], y.shape[::-1], strict=False)
    ):
        raise ValueError(f"gemm: C is {C._type}, which does not broadcast to the product {y._type}")
    return y + (C if beta == 1 else C * beta) if beta else y


def cossim(a: Tensor, b: Tensor) -> Any:
    """The cosine of the angle between each row of `a` and the same row of `b`."""
    a, b = promoted(floating(a), floating(b))
    if a.shape != b.shape or not a.shape:
        raise ValueError(f"cossim({a._type}, {b._type}): both must be rows of one shape")
    return reshaped(apply(statistics.cosine_similarity, a, b), a.shape[:-1])

"""Arithmetic, comparisons, logic and casts, element by element."""

import math
from collections.abc import Callable
from typing import Any

from singa_like import autograd
from singa_like.ir.graph import Op
from singa_like.ir.types import BOOL, FLOAT64, INT64, UINT64, Array
from singa_like.ops import analytic, elementwise
from singa_like.sonnx.operators.common import is_float, refuses_type, register_op
from singa_like.sonnx.registry import operator
from singa_like.sonnx.values import as_tensor, computed, dtype_of
from singa_like.tensor import Tensor
from singa_like.tensor.base import apply
from singa_like.tensor.promotion import binary, cast, power, widened

_SAME_AS_OURS: dict[str, Op] = {
    "Abs": elementwise.absolute,
    "Acos": analytic.acos,
    "Acosh": analytic.acosh,
    "Add": elementwise.add,
    "And": elementwise.and_,
    "Asin": analytic.asin,
    "Asinh": analytic.asinh,
    "Atan": analytic.atan,
    "Atanh": analytic.atanh,
    "BitwiseAnd": elementwise.and_,
    "BitwiseNot": elementwise.not_,
    "BitwiseOr": elementwise.or_,
    "BitwiseXor": elementwise.xor,
    "Ceil": elementwise.ceil,
    "Cos": elementwise.cos,
    "Cosh": analytic.cosh,
    "Equal": elementwise.equal,
    "Exp": elementwise.exp,
    "Expm1": analytic.expm1,
    "Floor": elementwise.floor,
    "Less": elementwise.less,
    "LessOrEqual": elementwise.less_equal,
    "Log": elementwise.log,
    "Log1p": analytic.log1p,
    "Mul": elementwise.mul,
    "Neg": elementwise.negative,
    "Not": elementwise.not_,
    "Or": elementwise.or_,
    "Reciprocal": elementwise.reciprocal,
    "Round": elementwise.rint,
    "Sign": elementwise.sign,
    "Sin": elementwise.sin,
    "Sinh": analytic.sinh,
    "Sqrt": elementwise.sqrt,
    "Sub": elementwise.sub,
    "Tan": analytic.tan,
    "Tanh": elementwise.tanh,
    "Where": elementwise.where,
    "Xor": elementwise.xor,
}
_ACROSS_INPUTS: dict[str, Callable[..., Tensor]] = {
    "Max": autograd.max,
    "Mean": autograd.mean,
    "Min": autograd.min,
    "Sum": autograd.sum,
}
_CHEAP_EXPONENTS = (0.5, 2, 3)


for _name, _op in _SAME_AS_OURS.items():
    register_op(_name, _op)
for _name, _function in _ACROSS_INPUTS.items():
    operator(_name)(_function)


@operator("Greater")
def greater(a: Tensor, b: Tensor) -> Tensor:
    return apply(elementwise.less, b, a)


@operator("GreaterOrEqual")
def greater_or_equal(a: Tensor, b: Tensor) -> Tensor:
    return apply(elementwise.less_equal, b, a)


@operator("Div")
def divide(a: Tensor, b: Tensor | int) -> Any:
    return binary(elementwise.div if is_float(a) else elementwise.truncated_divide, a, b)


@operator("Mod")
def mod(a: Tensor, b: Tensor, fmod: int = 0) -> Any:
    if not fmod:
        return a % b
    if not is_float(a):
        return apply(elementwise.truncated_mod, a, b)
    # By way of `%`, which has a gradient.
    sign = autograd.where(-1, cast(a >= 0, a.dtype), a < 0)
    return (a * sign % abs(b)) * sign


@operator("Pow", if_known="exponent")
def raised(x: Tensor, exponent: Tensor | Array) -> Any:
    is_number = (
        not isinstance(exponent, Tensor) and exponent.size == 1 and exponent.ndim <= x.ndim()
    )
    if is_number and is_float(x) and float(exponent.item()) in _CHEAP_EXPONENTS:
        return power(x, float(exponent.item()))
    y = as_tensor(exponent, x.device)
    if y.dtype == x.dtype:
        return power(x, y)
    if is_float(x):
        return cast(power(widened(x), y), x.dtype)
    wide = FLOAT64 if is_float(y) else INT64
    return cast(power(cast(x, wide), cast(y, wide)), x.dtype)


@operator("Erf")
def erf(x: Tensor) -> Tensor:
    return cast(autograd.erf(x), x.dtype)


@operator("IsNaN")
def is_nan(x: Tensor) -> Tensor:
    return apply(elementwise.not_equal, x, x)


@operator("IsInf")
def is_infinite(x: Tensor, detect_negative: int = 1, detect_positive: int = 1) -> Any:
    return (x == -math.inf) & bool(detect_negative) | (x == math.inf) & bool(detect_positive)


@operator("BitShift")
def bit_shift(x: Tensor, amounts: Tensor, direction: str) -> Any:
    if direction not in ("LEFT", "RIGHT"):
        raise ValueError(f"the direction must be LEFT or RIGHT, not {direction!r}")
    bits = 8 * x.dtype.itemsize
    is_within = (amounts >= 0) & (amounts < bits)
    amounts = autograd.where(amounts, 0, is_within)
    if direction == "RIGHT":
        sign_bits = 0 - cast(x < 0, x.dtype)
        return autograd.where(apply(elementwise.shift_right, x, amounts), sign_bits, is_within)
    factors = binary(elementwise.shift_right, 1 << 63, 63 - cast(amounts, UINT64))
    return autograd.where(x * cast(factors, x.dtype), 0, is_within)


# The other attributes of a cast only concern floats of 8 bits or fewer.
@operator("Cast", refusal=refuses_type("to"))
def cast_to(x: Tensor, to: int, **_: Any) -> Tensor:
    return cast(x, dtype_of(to))


@operator("CastLike", kind="raw")
def cast_like(x: Tensor | Array, like: Tensor | Array, **_: Any) -> Any:
    """A constant stays known, since only the type of `like` matters."""
    return computed(lambda own: cast(own, like.dtype), [x])


@operator("BitCast", refusal=refuses_type("to"))
def bit_cast(x: Tensor, to: int) -> Tensor:
    dtype = dtype_of(to)
    if dtype.itemsize != x.dtype.itemsize:
        raise ValueError(f"{x.dtype} and {dtype} differ in size")
    if BOOL in (dtype, x.dtype):  # Kernels hold a bool in one bit.
        return cast(x, dtype)
    return apply(elementwise.bitcast, x, dtype=dtype)


@operator("Binarizer", domain="ai.onnx.ml")
def binarize(x: Tensor, threshold: float = 0) -> Any:
    return cast(x > threshold, x.dtype)

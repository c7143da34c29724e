"""Ops that apply one scalar function to operands broadcast against each other.

One with a `formula` is written in other ops. One without is a scalar primitive, which each back
end implements under the same name.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from singa_like.ir.graph import Node
from singa_like.ir.types import BOOL, Array, DType, TensorType, broadcast_shapes, kind_of
from singa_like.ops.base import (
    Coordinates,
    Gradients,
    Pointwise,
    Reader,
    require_kind,
    require_same_dtype,
)
from singa_like.ops.movement import broadcast, broadcast_source, unbroadcast

FLOATS, NUMBERS, BITS, INTEGERS, ANY = "f", "iuf", "biu", "iu", "biuf"


class Elementwise(Pointwise):
    def __init__(
        self,
        name: str,
        kinds: str,
        numpy: Callable[..., Any] | None,
        derivative: Callable[..., Gradients] = lambda *_: (),
        *,
        formula: Callable[..., Node] | None = None,
        compares: bool = False,
        cost: int = 1,
    ) -> None:
        super().__init__(name)
        self.kinds = kinds
        self.compares = compares
        self.cost = cost
        self._derivative = derivative
        if numpy:
            self.reference = numpy  # type: ignore[method-assign]
        if formula:
            self.expand = formula  # type: ignore[method-assign]

    def infer(self, *operands: TensorType) -> TensorType:
        require_same_dtype(*operands)
        require_kind(operands[0], self.kinds)
        shape = broadcast_shapes(*(operand.shape for operand in operands))
        return TensorType(shape, BOOL if self.compares else operands[0].dtype)

    def gradient(self, dy: Node, y: Node, *operands: Node, **attrs: Any) -> Gradients:
        return [
            dx and unbroadcast(broadcast(dx, shape=y.shape), x.shape)
            for x, dx in zip(operands, self._derivative(dy, y, *operands), strict=False)
        ]

    def element(self, reader: Reader, node: Node, at: Coordinates, guard: int | None) -> int:
        args = [reader.read(arg, broadcast_source(at, arg.shape), guard) for arg in node.args]
        return reader.body.apply(self.name, *args, dtype=node.dtype)


class Where(Elementwise):
    arithmetic = False

    def infer(self, condition: TensorType, x: TensorType, y: TensorType) -> TensorType:  # type: ignore[override]
        require_kind(condition, "b")
        require_same_dtype(x, y)
        return TensorType(broadcast_shapes(condition.shape, x.shape, y.shape), x.dtype)


class Cast(Elementwise):
    """Floats saturate when they become integers, and NaN becomes 0."""

    arithmetic = False

    def infer(self, x: TensorType, *, dtype: DType) -> TensorType:  # type: ignore[override]
        return TensorType(x.shape, dtype)

    def reference(self, x: Array, *, dtype: DType) -> Array:
        if kind_of(x.dtype) != "f" or dtype.kind not in "iu":
            return x.astype(dtype)
        limits, wide = np.iinfo(dtype), x.astype(np.float64)
        result = np.where(wide >= limits.max, dtype.type(limits.max), wide.astype(dtype))
        result = np.where(wide <= limits.min, dtype.type(limits.min), result)
        return np.where(np.isnan(wide), dtype.type(0), result)


class Bitcast(Cast):
    """The same bits, as another dtype of the same size."""

    def reference(self, x: Array, *, dtype: DType) -> Array:
        return x.view(dtype)


def to(x: Node, dtype: DType) -> Node:
    return x if x.dtype == dtype else cast(x, dtype=dtype)


def _to_winner(dy: Node, y: Node, a: Node, b: Node) -> Gradients:
    """The gradient of `maximum` and `minimum`; a tie is shared."""
    share = where(equal(a, b), dy * 0.5, dy)
    return where(equal(a, y), share, 0), where(equal(b, y), share, 0)


def _power_derivative(dy: Node, y: Node, base: Node, exponent: Node) -> Gradients:
    by_base = where(equal(exponent, 0), 0, dy * exponent * power(base, exponent - 1))
    return by_base, where(equal(base, 0) & (exponent >= 0), 0, dy * y * log(base))


def _integer_power(base: Node, exponent: Node) -> Node:
    """By repeated squaring; a negative exponent gives the true result rounded towards zero."""
    result, square_ = where(equal(exponent & 1, 0), 1, base), base
    for bit in range(1, 8 * base.dtype.itemsize):
        square_ = square_ * square_
        result = where(equal(shift_right(exponent, bit) & 1, 0), result, result * square_)
    return where((exponent < 0) & not_equal(absolute(base), 1), 0, result)


def _overshot(rest: Node, b: Node) -> Node:
    """Whether rounding `a / b` towards zero, which left `rest`, gave more than its floor."""
    return not_equal(rest, 0) & ((rest < 0) ^ (b < 0))


def _mod(a: Node, b: Node) -> Node:
    rest = truncated_mod(a, b)
    return where(_overshot(rest, b), rest + b, rest)


def _floor_divide(a: Node, b: Node) -> Node:
    rest = truncated_mod(a, b)
    borrowed = to(_overshot(rest, b), a.dtype)
    if a.kind != "f":
        return truncated_divide(a, b) - borrowed
    return where(equal(b, 0), a / b, rint((a - rest) / b - borrowed))


def _sign(x: Node) -> Node:
    return where(equal(x, x), to(x > 0, x.dtype) - to(x < 0, x.dtype), x)


def _round_half_away(x: Node) -> Node:
    nearest = rint(x)
    return where(equal(absolute(x - nearest), 0.5), x + sign(x) * 0.5, nearest)


class Erf(Elementwise):
    """NumPy has none, and Python's is so slow that a kernel is worth it for very few elements."""

    def reference(self, x: Array) -> Array:
        return np.fromiter(map(math.erf, x.flat), x.dtype, x.size).reshape(x.shape)

    def work(self, node: Node) -> int:
        return 16 * super().work(node)


cast = Cast("cast", ANY, None, lambda dy, y, x: [to(dy, x.dtype)])
bitcast = Bitcast("bitcast", ANY, None)
where: Where = Where(
    "where", ANY, np.where, lambda dy, y, c, a, b: [None, where(c, dy, 0), where(c, 0, dy)]
)

add = Elementwise("add", ANY, np.add, lambda dy, y, a, b: [dy, dy])
sub = Elementwise("sub", NUMBERS, np.subtract, lambda dy, y, a, b: [dy, -dy])
mul = Elementwise("mul", ANY, np.multiply, lambda dy, y, a, b: [dy * b, dy * a])
div = Elementwise("div", FLOATS, np.divide, lambda dy, y, a, b: [dy / b, -dy * y / b], cost=8)
multiply_add = Elementwise(
    "multiply_add", FLOATS, lambda a, b, c: a * b + c, lambda dy, y, a, b, c: [dy * b, dy * a, dy]
)
power = Elementwise("pow", FLOATS, np.power, _power_derivative, cost=120)
integer_power = Elementwise("integer_pow", INTEGERS, None, formula=_integer_power)
maximum = Elementwise("maximum", ANY, np.maximum, _to_winner)
minimum = Elementwise("minimum", ANY, np.minimum, _to_winner)

# Integer division by zero gives zero, as in NumPy.
truncated_mod = Elementwise("truncated_mod", NUMBERS, np.fmod, cost=40)
truncated_divide = Elementwise(
    "truncated_divide", INTEGERS, lambda a, b: (a - np.fmod(a, b)) // b, cost=40
)
floor_divide = Elementwise("floor_divide", NUMBERS, np.floor_divide, formula=_floor_divide)
mod = Elementwise(
    "mod", NUMBERS, np.mod, lambda dy, y, a, b: [dy, -dy * floor_divide(a, b)], formula=_mod
)

less = Elementwise("less", ANY, np.less, compares=True)
less_equal = Elementwise("less_equal", ANY, np.less_equal, compares=True)
equal = Elementwise("equal", ANY, np.equal, compares=True)
not_equal = Elementwise("not_equal", ANY, np.not_equal, compares=True)

and_ = Elementwise("and", BITS, np.bitwise_and)
or_ = Elementwise("or", BITS, np.bitwise_or)
xor = Elementwise("xor", BITS, np.bitwise_xor)
not_ = Elementwise("not", BITS, np.invert)
shift_right = Elementwise("shift_right", INTEGERS, np.right_shift)

negative = Elementwise("negative", NUMBERS, np.negative, lambda dy, y, x: [-dy])
absolute = Elementwise("abs", NUMBERS, np.abs, lambda dy, y, x: [dy * sign(x)])
sign: Elementwise = Elementwise("sign", NUMBERS, np.sign, formula=_sign)
floor = Elementwise("floor", FLOATS, np.floor)
ceil = Elementwise("ceil", FLOATS, np.ceil)
rint = Elementwise("rint", FLOATS, np.rint)
round_ = Elementwise("round", FLOATS, None, formula=_round_half_away)
reciprocal = Elementwise(
    "reciprocal", FLOATS, np.reciprocal, lambda dy, y, x: [-dy * y * y], formula=lambda x: 1 / x
)
square = Elementwise(
    "square", NUMBERS, np.square, lambda dy, y, x: [dy * (x + x)], formula=lambda x: x * x
)
sqrt = Elementwise("sqrt", FLOATS, np.sqrt, lambda dy, y, x: [dy / (y + y)], cost=8)
exp = Elementwise("exp", FLOATS, np.exp, lambda dy, y, x: [dy * y], cost=16)
log = Elementwise("log", FLOATS, np.log, lambda dy, y, x: [dy / x], cost=24)
sin = Elementwise("sin", FLOATS, np.sin, lambda dy, y, x: [dy * cos(x)], cost=40)
cos: Elementwise = Elementwise("cos", FLOATS, np.cos, lambda dy, y, x: [-dy * sin(x)], cost=40)
tanh = Elementwise("tanh", FLOATS, np.tanh, lambda dy, y, x: [dy * (1 - y * y)], cost=32)
erf = Erf(
    "erf",
    FLOATS,
    None,
    lambda dy, y, x: [dy * exp(-x * x) * (2 / math.sqrt(math.pi))],
    cost=32,
)

"""Inverse trigonometric and hyperbolic functions, in formulas that do not cancel or overflow."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from singa_like.ir.graph import Node
from singa_like.ir.types import FLOAT64
from singa_like.ops.elementwise import (
    FLOATS,
    Elementwise,
    absolute,
    cos,
    equal,
    exp,
    log,
    multiply_add,
    sin,
    sqrt,
    square,
    where,
)
from singa_like.ops.movement import full

# From here on, adding 1 to a square changes nothing.
_HUGE = 1e9


def _function(
    name: str,
    numpy: Callable[..., Any],
    formula: Callable[[Node], Node],
    slope: Callable[[Node, Node], Node],
) -> Elementwise:
    return Elementwise(name, FLOATS, numpy, lambda dy, y, x: [dy * slope(x, y)], formula=formula)


def series(x: Node, coefficients: Sequence[float]) -> Node:
    """Lowest power first."""
    total = full(coefficients[-1], (), x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = multiply_add(total, x, coefficient)
    return total


def _odd(positive: Callable[[Node], Node]) -> Callable[[Node], Node]:
    def formula(x: Node) -> Node:
        size = positive(absolute(x))
        return where(x < 0, -size, where(x > 0, size, x))

    return formula


def _log1p(x: Node) -> Node:
    rounded = x + 1
    lost = (x - (rounded - 1)) / rounded
    return where(equal(x, 0), x, log(rounded) + where(equal(lost, lost), lost, 0))


def _expm1(x: Node) -> Node:
    terms = 15 if x.dtype == FLOAT64 else 8
    near_zero = x * series(x, [1 / math.factorial(n + 1) for n in range(terms)])
    return where(absolute(x) < 0.5, near_zero, exp(x) - 1)


def _angle(rise: Node, run: Node) -> Node:
    """Of a slope whose parts are not negative, measured from the nearest multiple of pi / 4."""
    limit = math.tan(math.pi / 8)
    is_flat, is_steep = rise <= run * limit, run <= rise * limit

    def choose(flat: Node | float, middle: Node, steep: Node | float) -> Node:
        return where(is_flat, flat, where(is_steep, steep, middle))

    ratio = choose(rise, rise - run, -run) / choose(run, rise + run, rise)
    terms = 20 if ratio.dtype == FLOAT64 else 8
    turn = ratio * series(ratio * ratio, [(-1) ** n / (2 * n + 1) for n in range(terms)])
    return choose(0, full(math.pi / 4, (), ratio.dtype), math.pi / 2) + turn


def _other_side(x: Node) -> Node:
    """Of a right triangle with a hypotenuse of 1."""
    return sqrt((1 - x) * (1 + x))


def _acos(x: Node) -> Node:
    acute = _angle(_other_side(x), absolute(x))
    return where(x < 0, math.pi - acute, acute)


def _sinh(size: Node) -> Node:
    """A large argument is halved, since the exponential of the whole overflows too soon."""
    excess = expm1(where(size < 40, size, size * 0.5))
    grown = excess + 1
    return where(size < 40, (excess + excess / grown) * 0.5, grown * 0.5 * grown)


def _cosh(x: Node) -> Node:
    root = exp(absolute(x) * 0.5)
    half = root * 0.5 * root
    return half + 0.25 / half


def _log_of_sum(x: Node, excess: Node) -> Node:
    """The logarithm of `1 + excess`, which is `2 * x` where `x` is huge."""
    return log1p(where(x > _HUGE, x - 1, excess)) + where(
        x > _HUGE, full(math.log(2), (), x.dtype), 0
    )


def _asinh(size: Node) -> Node:
    return _log_of_sum(size, size + size * size / (1 + sqrt(size * size + 1)))


def _asinh_slope(x: Node, y: Node) -> Node:
    return 1 / where(absolute(x) > _HUGE, absolute(x), sqrt(x * x + 1))


def _acosh(x: Node) -> Node:
    return where(x < 1, math.nan, _log_of_sum(x, x - 1 + sqrt((x - 1) * (x + 1))))


def _atanh(size: Node) -> Node:
    return log1p((size + size) / (1 - size)) * 0.5


log1p = _function("log1p", np.log1p, _log1p, lambda x, y: 1 / (x + 1))
expm1 = _function("expm1", np.expm1, _expm1, lambda x, y: exp(x))
tan = _function("tan", np.tan, lambda x: sin(x) / cos(x), lambda x, y: square(y) + 1)
asin = _function(
    "asin", np.arcsin, _odd(lambda x: _angle(x, _other_side(x))), lambda x, y: 1 / _other_side(x)
)
acos = _function("acos", np.arccos, _acos, lambda x, y: -1 / _other_side(x))
atan = _function(
    "atan", np.arctan, _odd(lambda x: _angle(x, full(1, (), x.dtype))), lambda x, y: 1 / (x * x + 1)
)
sinh: Elementwise = _function("sinh", np.sinh, _odd(_sinh), lambda x, y: cosh(x))
cosh: Elementwise = _function("cosh", np.cosh, _cosh, lambda x, y: sinh(x))
asinh = _function("asinh", np.arcsinh, _odd(_asinh), _asinh_slope)
acosh = _function("acosh", np.arccosh, _acosh, lambda x, y: 1 / sqrt(x - 1) / sqrt(x + 1))
atanh = _function("atanh", np.arctanh, _odd(_atanh), lambda x, y: 1 / ((1 - x) * (1 + x)))

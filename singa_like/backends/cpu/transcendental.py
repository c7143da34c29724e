"""Vector float32 functions, within a few units in the last place.

The coefficients are minimax fits on the stated intervals, highest power first.
"""

import math
from collections.abc import Callable, Sequence

from singa_like.backends.cpu.builder import Builder, Value

# ln 2 in two parts; the first has few enough bits that its multiples are exact.
_LN2_HIGH = 2839 / 4096
_LN2_LOW = math.log(2) - _LN2_HIGH
_MANTISSA_BITS, _EXPONENT_BIAS = 23, 127

# exp(r), for |r| <= ln(2) / 2
_EXP = (0.00138145577, 0.00836873577, 0.0416683899, 0.166665205, 0.499999934, 1, 1)
# (log(1 + f) - f) / f**2, for 1 + f within a factor of sqrt(2) of 1
_LOG = (
    *(-0.0763451836, 0.127616726, -0.131602204, 0.14201748, -0.166233526),
    *(0.200012271, -0.250008212, 0.333333317, -0.5),
)
# tanh(x) / x - 1 in powers of x**2, for |x| <= 0.6
_TANH = (-0.0059058606, 0.0208053775, -0.0537866814, 0.133319582, -0.333332993, 0)
# erf(x) / x - 1 in powers of x**2, for |x| <= 0.92
_ERF = (-0.000602180625, 0.00499960141, -0.0267712835, 0.112819549, -0.376125082, 0.128379152)
# log(erfc(x)), for 0.92 <= x <= 4
_LOG_ERFC = (
    *(0.000194876697, -0.00303306533, 0.0221874907, -0.103852026),
    *(-0.637270306, -1.12762491, -0.000207566283),
)


def exp(b: Builder, x: Value) -> Value:
    # Arithmetic that underflows is very slow, so lanes that must give zero skip it.
    vanishes = b.compare("fcmp olt", x, -104)
    return b.select(vanishes, 0, _moderate_exp(b, b.select(vanishes, 0, _at_most(b, x, 89))))


def log(b: Builder, x: Value) -> Value:
    subnormal = b.compare("fcmp olt", x, 2.0 ** (1 - _EXPONENT_BIAS))
    bits = b.convert("bitcast", b.select(subnormal, b.binary("fmul", x, 2.0**32), x), "i32")
    bits_of_root_half = 0x3F3504F3
    power = b.binary("ashr", bits - bits_of_root_half, _MANTISSA_BITS)
    mantissa = b.convert("bitcast", bits - b.binary("shl", power, _MANTISSA_BITS), "float")
    exponent = b.convert("sitofp", b.select(subnormal, power - 32, power), "float")
    f = b.binary("fsub", mantissa, 1)
    small = b.multiply_add(b.binary("fmul", f, f), _polynomial(b, f, _LOG), f)
    result = b.multiply_add(exponent, _LN2_HIGH, b.multiply_add(exponent, _LN2_LOW, small))
    result = b.select(b.compare("fcmp oeq", x, math.inf), x, result)
    result = b.select(b.compare("fcmp oeq", x, 0), -math.inf, result)
    return b.select(b.compare("fcmp ult", x, 0), math.nan, result)


def tanh(b: Builder, x: Value) -> Value:
    def far_from_zero(size: Value) -> Value:
        growth = _moderate_exp(b, b.binary("fmul", _at_most(b, size, 10), 2))
        return b.binary("fdiv", 2, b.binary("fadd", growth, 1))

    return _odd_sigmoid(b, x, 0.6, _TANH, far_from_zero)


def erf(b: Builder, x: Value) -> Value:
    def far_from_zero(size: Value) -> Value:
        return _moderate_exp(b, _polynomial(b, _at_most(b, size, 4), _LOG_ERFC))

    return _odd_sigmoid(b, x, 0.92, _ERF, far_from_zero)


FUNCTIONS = {"exp": exp, "log": log, "tanh": tanh, "erf": erf}


def _odd_sigmoid(
    b: Builder, x: Value, limit: float, near: Sequence[float], shortfall: Callable[[Value], Value]
) -> Value:
    """A polynomial below `limit`, and one minus `shortfall` beyond it."""
    size = b.intrinsic("fabs", x)
    small = b.multiply_add(size, _polynomial(b, b.binary("fmul", x, x), near), size)
    large = b.binary("fsub", 1, shortfall(size))
    return b.intrinsic("copysign", b.select(b.compare("fcmp ult", size, limit), small, large), x)


def _moderate_exp(b: Builder, x: Value) -> Value:
    """For x in [-104, 89], or NaN."""
    # Adding this leaves no bits for a fraction, so the sum's low bits are the rounded integer.
    rounder = 1.5 * 2**_MANTISSA_BITS
    shifted = b.multiply_add(x, 1 / math.log(2), rounder)
    power = b.binary("fsub", shifted, rounder)
    reduced = b.multiply_add(power, -_LN2_LOW, b.multiply_add(power, -_LN2_HIGH, x))
    result = _polynomial(b, reduced, _EXP)
    if x.lanes == 16 and b.target.has("avx512f"):
        options = result, b.constant(-1, "i16"), b.constant(4, "i32")
        scaled = b.call("llvm.x86.avx512.mask.scalef.ps.512", x.type, result, power, *options)
        return b.pure(scaled, "float", 16)
    # In two halves, since 2 ** power need not be a normal number.
    whole = b.convert("bitcast", shifted, "i32") - 0x4B400000
    half = b.binary("ashr", whole, 1)
    for part in (half, whole - half):
        factor = b.binary("shl", part + _EXPONENT_BIAS, _MANTISSA_BITS)
        result = b.binary("fmul", result, b.convert("bitcast", factor, "float"))
    return result


def _at_most(b: Builder, x: Value, limit: float) -> Value:
    """Keeps NaN."""
    return b.select(b.compare("fcmp olt", limit, x), limit, x)


def _polynomial(b: Builder, x: Value, coefficients: Sequence[float]) -> Value:
    total = b.constant(coefficients[0], "float")
    for coefficient in coefficients[1:]:
        total = b.multiply_add(total, x, coefficient)
    return total

"""Vector functions in float32 and float64, within a few units in the last place.

Coefficients come highest power first. Those that are written out are minimax fits for float32 on
the stated intervals; the others are Taylor's.
"""

import functools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import NamedTuple

from singa_like.backends.cpu.builder import Builder, Value, Variable

_LN2 = Fraction("0.69314718055994530941723212145817656807550013436")
_HALF_PI = Fraction("1.57079632679489661923132169163975144209858469969")
# Beyond this, the C library reduces the angle.
_LARGEST_ANGLE = 1 << 16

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


class _Format(NamedTuple):
    integer: str
    mantissa_bits: int
    exponent_bias: int
    exp_range: tuple[int, int]
    """Beyond it, `exp` is zero or infinite."""
    exp: Sequence[float]
    sine_terms: int

    @property
    def rounder(self) -> float:
        """Adding this leaves no bits for a fraction, so the sum's low bits are an integer."""
        return float(3 << self.mantissa_bits - 1)


def _taylor(powers: range, sign: int = 1) -> list[float]:
    return [sign ** (n // 2) / math.factorial(n) for n in reversed(powers)]


_FORMATS = {
    "float": _Format("i32", 23, 127, (-104, 89), _EXP, 5),
    "double": _Format("i64", 52, 1023, (-746, 710), _taylor(range(14)), 9),
}


def exp(b: Builder, x: Value) -> Value:
    low, high = _FORMATS[x.element].exp_range
    # Arithmetic that underflows is very slow, so lanes that must give zero skip it.
    vanishes = b.compare("fcmp olt", x, low)
    return b.select(vanishes, 0, _moderate_exp(b, b.select(vanishes, 0, _at_most(b, x, high))))


def log(b: Builder, x: Value) -> Value:
    integer, width, bias, *_ = _FORMATS[x.element]
    subnormal = b.compare("fcmp olt", x, 2.0 ** (1 - bias))
    bits = b.convert("bitcast", b.select(subnormal, b.binary("fmul", x, 2.0**64), x), integer)
    bits_of_root_half = (bias - 1 << width) + round((math.sqrt(2) - 1) * 2**width)
    power = b.binary("ashr", bits - bits_of_root_half, width)
    mantissa = b.convert("bitcast", bits - b.binary("shl", power, width), x.element)
    power = b.convert("trunc", power, "i32")
    exponent = b.convert("sitofp", b.select(subnormal, power - 64, power), x.element)
    f = b.binary("fsub", mantissa, 1)
    if x.element == "float":
        result = b.multiply_add(b.binary("fmul", f, f), _polynomial(b, f, _LOG), f)
    else:
        ratio = b.binary("fdiv", f, b.binary("fadd", f, 2))
        series = _polynomial(b, b.binary("fmul", ratio, ratio), [2 / n for n in range(21, 0, -2)])
        result = b.binary("fmul", ratio, series)
    for part in reversed(_parts(_LN2, width // 2 + 1, 2)):
        result = b.multiply_add(exponent, part, result)
    result = b.select(b.compare("fcmp oeq", x, math.inf), x, result)
    result = b.select(b.compare("fcmp oeq", x, 0), -math.inf, result)
    return b.select(b.compare("fcmp ult", x, 0), math.nan, result)


def power(b: Builder, base: Value, exponent: Value) -> Value:
    """For float32, whose logarithm has digits to spare in float64."""
    base, exponent = b.alike(base, exponent)
    size = b.intrinsic("fabs", base)
    wide_size, wide_exponent = (b.convert("fpext", x, "double") for x in (size, exponent))
    wide = exp(b, b.binary("fmul", log(b, wide_size), wide_exponent))
    is_whole, is_even = (
        b.compare("fcmp oeq", b.intrinsic("floor", x), x)
        for x in (exponent, b.binary("fmul", exponent, 0.5))
    )
    result = b.select(b.compare("fcmp oeq", size, 1), 1, b.convert("fptrunc", wide, "float"))
    signed = b.select(is_even, result, b.intrinsic("copysign", result, base))
    has_no_root = b.binary(
        "and", b.compare("fcmp olt", base, 0), b.compare("fcmp one", size, math.inf)
    )
    result = b.select(is_whole, signed, b.select(has_no_root, math.nan, result))
    return b.select(b.compare("fcmp oeq", exponent, 0), 1, result)


def tanh(b: Builder, x: Value) -> Value:
    def far_from_zero(size: Value) -> Value:
        growth = _moderate_exp(b, b.binary("fmul", _at_most(b, size, 20), 2), is_normal=True)
        return b.binary("fdiv", 2, b.binary("fadd", growth, 1))

    if x.element == "float":
        return _odd_sigmoid(b, x, 0.6, _TANH, far_from_zero)
    series = [1.0]
    for n in range(1, 13):  # From tanh' = 1 - tanh ** 2.
        series.append(-sum(series[i] * series[n - 1 - i] for i in range(n)) / (2 * n + 1))
    return _odd_sigmoid(b, x, 0.35, [*series[:0:-1], 0], far_from_zero)


def erf(b: Builder, x: Value) -> Value:
    def far_from_zero(size: Value) -> Value:
        return _moderate_exp(b, _polynomial(b, _at_most(b, size, 4), _LOG_ERFC), is_normal=True)

    return _odd_sigmoid(b, x, 0.92, _ERF, far_from_zero)


def sin(b: Builder, x: Value) -> Value:
    return _wave(b, x, "sin", 0)


def cos(b: Builder, x: Value) -> Value:
    return _wave(b, x, "cos", 1)


def truncated_mod(b: Builder, x: Value, y: Value) -> Value:
    """Exact, since a fused multiply-add rounds only its result."""
    x, y = b.alike(x, y)
    if not b.target.fused_multiply_add:
        return b.binary("frem", x, y)
    size, divisor = b.intrinsic("fabs", x), b.intrinsic("fabs", y)
    count = b.intrinsic("floor", b.binary("fdiv", size, divisor))
    rest, other = (b.multiply_add(b.binary("fsub", n, count), divisor, size) for n in (0, 1))
    quick = b.intrinsic("copysign", b.select(b.compare("fcmp olt", rest, 0), other, rest), x)
    is_inexact = b.compare("fcmp uge", count, 2 ** _FORMATS[x.element].mantissa_bits)
    is_hard = b.binary("or", is_inexact, b.compare("fcmp oeq", divisor, math.inf))
    return _unless(b, is_hard, quick, lambda: b.binary("frem", x, y))


FUNCTIONS: dict[tuple[str, str], Callable[..., Value]] = {
    **{
        (f.__name__, element): f
        for f in (exp, log, tanh, sin, cos, truncated_mod)
        for element in _FORMATS
    },
    ("erf", "float"): erf,
    ("pow", "float"): power,
}


def _wave(b: Builder, x: Value, name: str, quarter_turns: int) -> Value:
    """The sine of `x` plus so many quarter turns."""
    form = _FORMATS[x.element]
    shifted = b.multiply_add(x, 2 / math.pi, form.rounder)
    quadrant = b.convert("bitcast", shifted, form.integer) + quarter_turns
    turns, angle = (
        b.convert("fpext", v, "double") for v in (b.binary("fsub", shifted, form.rounder), x)
    )
    for part in _parts(_HALF_PI, 33, 2 if x.element == "float" else 3):
        angle = b.multiply_add(turns, -part, angle)
    angle = b.convert("fptrunc", angle, x.element)
    cosine, sine_ratio = (
        _polynomial(b, b.binary("fmul", angle, angle), _taylor(powers, -1))
        for powers in (range(0, 2 * form.sine_terms + 1, 2), range(1, 2 * form.sine_terms, 2))
    )
    is_odd, is_negative = (b.compare("icmp ne", b.binary("and", quadrant, n), 0) for n in (1, 2))
    size = b.select(is_odd, cosine, b.binary("fmul", angle, sine_ratio))
    quick = b.select(is_negative, b.pure(f"fneg {size}", x.element, x.lanes), size)
    is_large = b.compare("fcmp ogt", b.intrinsic("fabs", x), _LARGEST_ANGLE)
    return _unless(b, is_large, quick, lambda: b.intrinsic(name, x))


def _unless(b: Builder, is_hard: Value, quick: Value, exact: Callable[[], Value]) -> Value:
    """`exact` calls the C library for each lane, so it runs only if some lane needs it."""
    result = Variable(b, quick)
    with b.when(b.any_lane(is_hard)):
        result.set(b.select(is_hard, exact(), quick))
    return result.get()


def _odd_sigmoid(
    b: Builder, x: Value, limit: float, near: Sequence[float], shortfall: Callable[[Value], Value]
) -> Value:
    """A polynomial below `limit`, and one minus `shortfall` beyond it."""
    size = b.intrinsic("fabs", x)
    small = b.multiply_add(size, _polynomial(b, b.binary("fmul", x, x), near), size)
    large = b.binary("fsub", 1, shortfall(size))
    return b.intrinsic("copysign", b.select(b.compare("fcmp ult", size, limit), small, large), x)


def _moderate_exp(b: Builder, x: Value, *, is_normal: bool = False) -> Value:
    """For x in the format's `exp_range`, or NaN. If the result `is_normal`, NaN gives any value."""
    form = _FORMATS[x.element]
    rounder = form.rounder + (0 if is_normal else 2 * form.exponent_bias)
    shifted = b.multiply_add(x, 1 / math.log(2), rounder)
    power = b.binary("fsub", shifted, rounder)
    for part in _parts(_LN2, form.mantissa_bits // 2 + 1, 2):
        x = b.multiply_add(power, -part, x)
    result = _polynomial(b, x, form.exp)
    # Shifting this to the exponent's place drops the rounder's own bits.
    whole = b.convert("bitcast", shifted, form.integer)
    if is_normal:
        bits = b.convert("bitcast", result, form.integer)
        return b.convert("bitcast", bits + b.binary("shl", whole, form.mantissa_bits), x.element)
    if x.element == "float" and x.lanes >= 16 and b.target.has("avx512f"):
        return b.in_pieces(16, functools.partial(_scaled, b), result, power)
    # In two halves, since 2 ** power need not be a normal number.
    half = b.binary("lshr", whole, 1)
    for exponent in (half, whole - half):
        factor = b.binary("shl", exponent, form.mantissa_bits)
        result = b.binary("fmul", result, b.convert("bitcast", factor, x.element))
    return result


def _scaled(b: Builder, x: Value, power: Value) -> Value:
    options = x, b.constant(-1, "i16"), b.constant(4, "i32")
    scaled = b.call("llvm.x86.avx512.mask.scalef.ps.512", x.type, x, power, *options)
    return b.pure(scaled, "float", 16)


def _parts(number: Fraction, bits: int, count: int) -> list[float]:
    """Terms that add up to `number`. All but the last are short, and so multiply exactly."""
    if count == 1:
        return [float(number)]
    unit = Fraction(2) ** (math.frexp(number)[1] - bits)
    head = round(number / unit) * unit
    return [float(head), *_parts(number - head, bits, count - 1)]


def _at_most(b: Builder, x: Value, limit: float) -> Value:
    """Keeps NaN."""
    return b.select(b.compare("fcmp olt", limit, x), limit, x)


def _polynomial(b: Builder, x: Value, coefficients: Sequence[float]) -> Value:
    total = b.constant(coefficients[0], x.element)
    for coefficient in coefficients[1:]:
        total = b.multiply_add(total, x, coefficient)
    return total

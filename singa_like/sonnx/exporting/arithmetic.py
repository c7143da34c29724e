"""Translators for elementwise ops, activations and reductions."""

import functools
import math
from collections.abc import Callable
from typing import Any

from singa_like.ir.graph import Node, Op
from singa_like.ir.types import BOOL, INT32, INT64, UINT64, Shape
from singa_like.ops import activation, analytic, random, reduction, statistics
from singa_like.ops import elementwise as ops
from singa_like.ops.sorting import argsort
from singa_like.sonnx.exporting.draft import Draft, ExportError, Wire
from singa_like.sonnx.exporting.table import Translator, cast, nothing, number, translates

_NAMESAKES = (
    *(ops.add, ops.sub, ops.mul, ops.div, ops.power, ops.less, ops.equal, ops.absolute, ops.sign),
    *(ops.floor, ops.ceil, ops.reciprocal, ops.sqrt, ops.exp, ops.log, ops.erf),
    *(ops.sin, ops.cos, ops.tanh, analytic.tan, analytic.asin, analytic.acos, analytic.atan),
    *(analytic.sinh, analytic.cosh, analytic.asinh, analytic.acosh, analytic.atanh),
    *(activation.sigmoid, activation.gelu, activation.softplus, activation.softsign),
)
_DIRECT: dict[Op, str] = {
    **{op: op.name.capitalize() for op in _NAMESAKES},
    ops.integer_power: "Pow",
    ops.truncated_divide: "Div",
    ops.maximum: "Max",
    ops.minimum: "Min",
    ops.less_equal: "LessOrEqual",
    ops.rint: "Round",
}
_REDUCTIONS: dict[Op, str] = {
    reduction.sum_: "ReduceSum",
    reduction.mean: "ReduceMean",
    reduction.max_: "ReduceMax",
    reduction.min_: "ReduceMin",
}
# These give the same bits for uint64 as for int64.
_WRAPPING = (reduction.sum_, reduction.cumsum)


def in_wide_integers(translator: Translator) -> Translator:
    """Few operators take bools or short integers, and runtimes have kernels for fewer still."""

    @functools.wraps(translator)
    def widened(draft: Draft, node: Node, *operands: Wire, **attrs: Any) -> Wire | None:
        dtype = node.args[-1].dtype
        kept = (INT32, INT64) if node.op in _WRAPPING else (INT32, INT64, UINT64)
        if node.args[-1].kind == "f" or dtype in kept:
            return translator(draft, node, *operands, **attrs)
        wide, conditions = INT32 if dtype.itemsize < 4 else INT64, int(node.op is ops.where)
        others = [cast(draft, x, wide) for x in operands[conditions:]]
        result = translator(draft, node, *operands[:conditions], *others, **attrs)
        is_comparison = getattr(node.op, "compares", False)
        return result if is_comparison else result and cast(draft, result, node.dtype)

    return widened


@translates(*_DIRECT)
@in_wide_integers
def _direct(draft: Draft, node: Node, *operands: Wire) -> Wire:
    return draft(_DIRECT[node.op], *operands)


@translates(ops.where)
@in_wide_integers
def _where(draft: Draft, node: Node, *operands: Wire) -> Wire:
    return draft("Where", *operands)


@translates(ops.not_equal)
@in_wide_integers
def _not_equal(draft: Draft, node: Node, a: Wire, b: Wire) -> Wire:
    return draft("Not", draft("Equal", a, b))


@translates(ops.negative)
def _negative(draft: Draft, node: Node, x: Wire) -> Wire:
    if node.kind == "f":
        return draft("Neg", x)
    return cast(draft, draft("Neg", cast(draft, x, INT64)), node.dtype)


@translates(ops.multiply_add)
def _multiply_add(draft: Draft, node: Node, a: Wire, b: Wire, c: Wire) -> Wire:
    return draft("Add", draft("Mul", a, b), c)


@translates(ops.truncated_mod)
@in_wide_integers
def _truncated_mod(draft: Draft, node: Node, a: Wire, b: Wire) -> Wire:
    if node.kind == "f":
        return draft("Mod", a, b, fmod=1)
    # With `fmod`, runtimes go through floats and lose the digits of large integers.
    return draft("Sub", a, draft("Mul", draft("Div", a, b), b))


@translates(ops.mod)
def _mod(draft: Draft, node: Node, a: Wire, b: Wire) -> Wire | None:
    return None if node.kind == "f" else draft("Mod", a, b)


@translates(ops.and_, ops.or_, ops.xor, ops.not_)
def _logic(draft: Draft, node: Node, *operands: Wire) -> Wire:
    return draft(("" if node.dtype == BOOL else "Bitwise") + node.op.name.capitalize(), *operands)


@translates(ops.shift_right)
def _shift_right(draft: Draft, node: Node, x: Wire, bits: Wire) -> Wire | None:
    return draft("BitShift", x, bits, direction="RIGHT") if node.kind == "u" else None


@translates(ops.cast)
def _cast(draft: Draft, node: Node, x: Wire, **_: Any) -> Wire:
    return cast(draft, x, node.dtype)


def _on_floats(op: Op) -> Callable[[Translator], Translator]:
    """Integers take the op's decomposition."""

    def register(translator: Translator) -> Translator:
        def checked(draft: Draft, node: Node, *operands: Wire, **attrs: Any) -> Wire | None:
            return translator(draft, node, *operands, **attrs) if node.kind == "f" else None

        return translates(op)(checked)

    return register


@_on_floats(activation.relu)
def _relu(draft: Draft, node: Node, x: Wire) -> Wire:
    return draft("Relu", x)


@translates(activation.gelu_by_tanh)
def _gelu_by_tanh(draft: Draft, node: Node, x: Wire) -> Wire:
    return draft("Gelu", x, approximate="tanh")


@_on_floats(activation.prelu)
def _prelu(draft: Draft, node: Node, x: Wire, slope: Wire) -> Wire | None:
    if (alpha := number(slope)) is not None:
        return draft("LeakyRelu", x, alpha=alpha)
    return draft("PRelu", x, slope) if x.shape == node.shape else None


@translates(activation.selu, activation.hardsigmoid)
def _with_two_numbers(draft: Draft, node: Node, x: Wire, *numbers: Wire) -> Wire | None:
    alpha, gamma = map(number, numbers)
    # Attributes are float32.
    if alpha is None or gamma is None or node.dtype.itemsize > 4:
        return None
    if node.op is activation.hardsigmoid:
        return draft("HardSigmoid", x, alpha=alpha, beta=gamma)
    return (
        draft("Elu", x, alpha=alpha) if gamma == 1 else draft("Selu", x, alpha=alpha, gamma=gamma)
    )


@_on_floats(activation.clip)
def _clip(
    draft: Draft, node: Node, x: Wire, *limits: Wire, has_min: bool, has_max: bool
) -> Wire | None:
    if any(limit.shape for limit in limits):
        return None
    # An absent limit would be the largest finite number, which clips an infinity.
    low, high = (node.dtype.type(side)[...] for side in (-math.inf, math.inf))
    return draft("Clip", x, limits[0] if has_min else low, limits[-1] if has_max else high)


@translates(random.dropout)
def _dropout(draft: Draft, node: Node, x: Wire, *_: Wire) -> Wire:
    """In its inference form."""
    return x


@translates(random.uniform, random.gaussian)
def _random(draft: Draft, node: Node, *_: Wire, **__: Any) -> Wire:
    raise ExportError(
        f"it draws {node.op.name} random numbers, which no runtime would reproduce; "
        "make them an input"
    )


@translates(*_REDUCTIONS)
@in_wide_integers
def _reduce(draft: Draft, node: Node, x: Wire, *, axes: Shape) -> Wire:
    return draft(_REDUCTIONS[node.op], x, axes) if axes else x


@translates(statistics.norm)
def _norm(draft: Draft, node: Node, x: Wire, *, axes: Shape, order: float) -> Wire | None:
    return draft(f"ReduceL{order:.0f}", x, axes) if axes and order in (1, 2) else None


@translates(reduction.argmax, reduction.argmin)
def _arg_extreme(draft: Draft, node: Node, x: Wire, *, axes: Shape) -> Wire | None:
    if len(axes) != 1:
        return None
    op_type = "ArgMax" if node.op is reduction.argmax else "ArgMin"
    return draft(op_type, _ordered(draft, node, x), axis=axes[0])


@translates(argsort)
def _argsort(draft: Draft, node: Node, x: Wire, *, axis: int, descending: bool, count: int) -> Wire:
    if not count:
        return nothing(draft, node)
    attrs = {"axis": axis, "largest": int(descending)}
    return draft.add("TopK", [_ordered(draft, node, x), [count]], attrs)[1]


def _ordered(draft: Draft, node: Node, x: Wire) -> Wire:
    source = node.args[0]
    is_narrow = source.kind != "f" and source.dtype not in (INT32, INT64, UINT64)
    return cast(draft, x, INT64) if is_narrow else x


@translates(reduction.cumsum)
@in_wide_integers
def _cumsum(draft: Draft, node: Node, x: Wire, *, axis: int, reverse: bool) -> Wire:
    return draft("CumSum", x, axis, reverse=int(reverse))

"""Python's operators as functions, and the elementary functions."""

import math
from collections.abc import Callable
from typing import Any

from singa_like.ops import activation
from singa_like.ops import elementwise as ops
from singa_like.tensor.base import apply
from singa_like.tensor.promotion import binary, compare, divide, floating, power, require_tensor
from singa_like.tensor.rows import spread
from singa_like.tensor.tensor import Tensor

Operand = Tensor | float


def into(out: Tensor | None, result: Tensor) -> Tensor:
    """`result`, or `out` once it has taken that value in place."""
    if out is None:
        return result
    require_tensor(out)
    out._refuse_if_selection()
    return out._update(result.clone)


def unary(op: ops.Elementwise) -> Callable[[Tensor], Tensor]:
    """The function for `op`. One that is only for floats takes integers as float32."""
    floats_only = op.kinds == ops.FLOATS

    def function(x: Tensor) -> Tensor:
        return apply(op, floating(x) if floats_only else x)

    function.__name__ = function.__qualname__ = op.name
    return function


def rounding(op: ops.Elementwise) -> Callable[[Tensor], Tensor]:
    """The function for `op`. Integers stay as they are, since float32 cannot hold them all."""

    def function(x: Tensor) -> Tensor:
        require_tensor(x)
        return apply(op, x) if x._type.kind == "f" else x.clone()

    function.__name__ = function.__qualname__ = op.name
    return function


abs = unary(ops.absolute)
ceil = rounding(ops.ceil)
exp = unary(ops.exp)
log = unary(ops.log)
sigmoid = unary(activation.sigmoid)
sign = unary(ops.sign)
sqrt = unary(ops.sqrt)
square = unary(ops.square)
tanh = unary(ops.tanh)


def add(lhs: Operand, rhs: Operand, ret: Tensor | None = None) -> Tensor:
    return into(ret, binary(ops.add, lhs, rhs))


def sub(lhs: Operand, rhs: Operand, ret: Tensor | None = None) -> Tensor:
    return into(ret, binary(ops.sub, lhs, rhs))


def eltwise_mult(lhs: Operand, rhs: Operand, ret: Tensor | None = None) -> Tensor:
    return into(ret, binary(ops.mul, lhs, rhs))


def div(lhs: Operand, rhs: Operand, ret: Tensor | None = None) -> Tensor:
    return into(ret, divide(lhs, rhs))


def pow(t: Operand, x: Operand, out: Tensor | None = None) -> Tensor:
    return into(out, power(t, x))


def lt(t: Operand, x: Operand) -> Any:
    return compare(ops.less, t, x)


def le(t: Operand, x: Operand) -> Any:
    return compare(ops.less_equal, t, x)


def gt(t: Operand, x: Operand) -> Any:
    return lt(x, t)


def ge(t: Operand, x: Operand) -> Any:
    return le(x, t)


def eq(t: Operand, x: Operand) -> Any:
    return compare(ops.equal, t, x)


def isnan(t: Tensor) -> Any:
    require_tensor(t)
    return ~eq(t, t)


def isfinite(t: Tensor) -> Any:
    return lt(abs(floating(t)), math.inf)


def axpy(alpha: float, x: Tensor, y: Tensor) -> Tensor:
    """`y += alpha * x`."""
    return add(y, eltwise_mult(x, alpha), y)


def add_row(alpha: float, v: Tensor, beta: float, M: Tensor) -> Tensor:
    """Each row of `M` becomes `alpha * v + beta * row`."""
    return add(spread("add_row", v, M, as_row=True) * alpha, M * beta, M)


def add_column(alpha: float, v: Tensor, beta: float, M: Tensor) -> Tensor:
    """Each column of `M` becomes `alpha * v + beta * column`."""
    return add(spread("add_column", v, M, as_row=False) * alpha, M * beta, M)

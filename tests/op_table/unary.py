"""Functions of one element."""

import math
import operator

import numpy as np

from singa_like import autograd, tensor
from tests import references
from tests.op_table.rows import (
    ANY,
    COMPARES,
    FLOATS,
    NUMBERS,
    POSITIVE,
    SPECIAL,
    Bad,
    Case,
    Given,
    Row,
    X,
    as_float,
    flipped,
)


def unary(name, call, reference, dtypes=(*FLOATS, "int32"), *, span=(-1.5, 2.5), **options):
    samples = [Case(X(3, 19, span=span)), Case(X(span=span)), Case(X(0, 3))]
    samples.append(Case(X(5, 7, span=span, view="reversed")))
    options = {"result": as_float, "bad": [Bad(Case([1.0]), TypeError, "list")]} | options
    return Row(name, call, reference, samples, dtypes, edges=[Case(Given(SPECIAL))], **options)


def exact_unary(name, call, reference, **options):
    return unary(name, call, reference, NUMBERS, result=lambda dtype: dtype, **options)


def rounding(name, reference):
    row = exact_unary(name, getattr(autograd, name), reference, differentiable=False)
    return row._replace(edges=[*row.edges, Case(Given([2**24 + 1], "int32"))])


UNIT = (-0.9, 0.9)


def with_options(name, reference, *options, **others):
    """Also with each of `options` in place of the defaults."""
    row = unary(name, getattr(autograd, name), reference, **others)
    return row._replace(samples=[*row.samples, *(Case(X(3, 19), *given) for given in options)])


ROWS = [
    exact_unary("abs", tensor.abs, np.abs),
    exact_unary("abs_operator", abs, np.abs, bad=[]),
    exact_unary("negative", autograd.negative, np.negative),
    exact_unary("neg", operator.neg, np.negative, bad=[]),
    exact_unary("sign", tensor.sign, np.sign, differentiable=False),
    exact_unary("square", tensor.square, np.square),
    exact_unary("relu", autograd.relu, lambda x: np.maximum(x, 0), heavy=[Case(X(301, 233))]),
    rounding("ceil", np.ceil),
    rounding("floor", np.floor),
    rounding("rounde", np.rint),
    unary("exp", tensor.exp, np.exp, heavy=[Case(flipped(67, 131))]),
    unary("log", tensor.log, np.log, span=POSITIVE),
    unary("sqrt", tensor.sqrt, np.sqrt, span=POSITIVE),
    unary("sin", autograd.sin, np.sin),
    unary("cos", autograd.cos, np.cos),
    unary("tanh", tensor.tanh, np.tanh),
    unary("erf", autograd.erf, references.erf),
    unary("sigmoid", tensor.sigmoid, lambda x: 1 / (1 + np.exp(-x))),
    unary("gelu", autograd.gelu, lambda x: x * (1 + references.erf(x / math.sqrt(2))) / 2),
    unary("clip_to_numbers", lambda x: autograd.clip(x, -0.5, 1.25), lambda x: x.clip(-0.5, 1.25)),
    unary("squared", lambda x: x**2, np.square, FLOATS, bad=[]),
    unary("root", lambda x: x**0.5, np.sqrt, FLOATS, span=POSITIVE, bad=[]),
    Row(
        "invert", operator.invert, np.invert, [Case(X(19))], ("int32", "bool"), differentiable=False
    ),
    Row(
        "autograd.cast",
        lambda x: autograd.cast(x, "float64"),
        lambda x: x.astype(np.float64),
        [Case(X(3, 19)), Case(X())],
        ANY,
        result=lambda _: "float64",
    ),
    Row(
        "Tensor.as_type",
        lambda x: x.as_type("int"),
        lambda x: np.trunc(np.nan_to_num(x).clip(-(2**31), 2**31 - 1)),
        [Case(X(3, 19, span=(-9, 9)))],
        edges=[Case(Given([*SPECIAL, 3e9, -3e9]))],
        differentiable=False,
        result=lambda _: "int32",
    ),
    rounding("round", lambda x: np.trunc(x + np.copysign(0.5, x))),
    unary("reciprocal", autograd.reciprocal, lambda x: 1 / x, span=POSITIVE),
    unary("tan", autograd.tan, np.tan, span=(-1.2, 1.2)),
    unary("asin", autograd.asin, np.arcsin, span=UNIT),
    unary("acos", autograd.acos, np.arccos, span=UNIT),
    unary("atan", autograd.atan, np.arctan),
    unary("sinh", autograd.sinh, np.sinh),
    unary("cosh", autograd.cosh, np.cosh),
    unary("asinh", autograd.asinh, np.arcsinh),
    unary("acosh", autograd.acosh, np.arccosh, span=(1.2, 5)),
    unary("atanh", autograd.atanh, np.arctanh, span=UNIT),
    unary("expm1", autograd.expm1, np.expm1),
    unary("log1p", autograd.log1p, np.log1p, span=(-0.8, 3)),
    unary("silu", autograd.silu, lambda x: x / (1 + np.exp(-x))),
    unary("softplus", autograd.softplus, lambda x: np.logaddexp(x, 0)),
    unary("softsign", autograd.softsign, lambda x: x / (1 + abs(x))),
    unary("gelu_by_tanh", lambda x: autograd.gelu(x, approximate=True), references.gelu_by_tanh),
    unary("cubed", lambda x: x**3, lambda x: x**3, FLOATS, bad=[]),
    with_options("leakyrelu", lambda x, a=0.01: np.where(x > 0, x, a * x), [0.3], [2]),
    with_options("elu", lambda x, alpha=1: references.selu(x, alpha, 1), [0.3]),
    with_options("selu", references.selu, [0.3, 2]),
    with_options(
        "hardsigmoid",
        lambda x, alpha=0.2, gamma=0.5: np.clip(alpha * x + gamma, 0, 1),
        [0.7, 0.1],
        span=(-4, 4),
    ),
    exact_unary("identity", autograd.identity, np.copy),
    exact_unary("pos", operator.pos, np.positive, bad=[]),
    unary("_not", autograd._not, np.logical_not, ANY, **COMPARES),
    Row(
        "log_sigmoid",
        autograd.log_sigmoid,
        lambda x: -np.logaddexp(0, -x),
        [Case(X(3, 19))],
        ["float32"],
        edges=[Case(Given([-1e4, 1e4, -np.inf]))],
    ),
    *(
        Row(
            name,
            getattr(tensor, name),
            getattr(np, name),
            [Case(Given(SPECIAL))],
            ["float32"],
            **COMPARES,
        )
        for name in ("isnan", "isfinite")
    ),
]

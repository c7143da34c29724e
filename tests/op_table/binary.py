"""Functions of elements that broadcast against each other."""

import functools
import operator

import numpy as np

from singa_like import autograd, tensor
from tests import references
from tests.op_table.rows import (
    ANY,
    COMPARES,
    FLOATS,
    INTEGERS,
    NUMBERS,
    POSITIVE,
    SPECIAL,
    SPECIAL_PAIRS,
    Bad,
    Case,
    Given,
    Row,
    X,
    alias,
    as_float,
    flags,
    flipped,
)

MISMATCH = Case(X(2, 3), X(4))


def binary(name, call, reference=None, dtypes=NUMBERS, *, span=(-1.5, 2.5), **options):
    samples = [
        Case(X(3, 19, span=span), X(19, span=span)),
        Case(X(2, 1, 5, span=span, view="reversed"), X(3, 1, span=span)),
        Case(X(7, 5, span=span, view="transposed"), X(span=span)),
        Case(X(0, 3), X(1, 3)),
        Case(X(19, span=span), 3),
        Case(2, X(19, span=span)),
    ]
    pairs = Case(Given([[x] for x in SPECIAL]), Given(SPECIAL))
    mismatch = Bad(MISMATCH, ValueError, r"\w+\(\w+\[\d.*\).*\(\d.*do not broadcast")
    options = {"edges": [pairs], "bad": [mismatch]} | options
    return Row(name, call, reference or call, samples, dtypes, **options)


def comparison(name):
    beyond_range = Case(Given([0, 200], "uint8"), 300)
    row = binary(name, getattr(operator, name), dtypes=ANY, **COMPARES)
    return row._replace(edges=[*row.edges, beyond_range])


def bitwise(name):
    call = getattr(operator, name)
    floats = Bad(Case(X(2, dtype="float32"), X(2, dtype="float32")), TypeError, "float32")
    return binary(
        name, call, None, (*INTEGERS, "bool"), differentiable=False, edges=[], bad=[floats]
    )


INT32_ENDS = [-(2**31), -9, -1, 0, 5, 9, 2**31 - 1]
DIVISIONS = Case(Given([[n] for n in INT32_ENDS], "int32"), Given([-4, -1, 0, 4], "int32"))


def across(name, reference, dtypes=NUMBERS, **options):
    samples = [
        Case(X(3, 19), X(19), flipped(3, 19)),
        Case(X(4)),
        Case(1, 2, X()),
        Case(X(0, 3), X(3)),
    ]
    bad = [Bad(Case(), ValueError, "no operands"), Bad(MISMATCH, ValueError, "do not broadcast")]
    return Row(
        f"autograd.{name}", getattr(autograd, name), reference, samples, dtypes, bad=bad, **options
    )


def logical(name, reference):
    return binary(name, getattr(autograd, name), reference, ANY, **COMPARES)


def onto_matrix(name, axis):
    def call(alpha, v, beta, matrix):
        return getattr(tensor, name)(alpha, v, beta, matrix.clone())

    def reference(alpha, v, beta, matrix):
        return alpha * np.expand_dims(v.ravel(), axis) + beta * matrix

    size = (19, 3)[axis]
    samples = [Case(2, X(size), 0.5, X(3, 19)), Case(1, X(size, 1), -1, flipped(3, 19))]
    bad = [Bad(Case(1, X(4), 1, X(3, 19)), ValueError, rf"{name}.*\[4\].*\[3,19\]")]
    return Row(f"tensor.{name}", call, reference, samples, bad=bad)


ROWS = [
    binary("add", operator.add, dtypes=ANY, heavy=[Case(flipped(301, 233), X(301, 1))]),
    binary("sub", operator.sub),
    binary("mul", operator.mul, dtypes=ANY, heavy=[Case(X(5, 33, 21, 23), X(33, 1, 1))]),
    binary("truediv", operator.truediv, span=POSITIVE, result=as_float),
    binary("floordiv", operator.floordiv, differentiable=False, edges=[SPECIAL_PAIRS, DIVISIONS]),
    binary("mod", operator.mod, edges=[SPECIAL_PAIRS, DIVISIONS]),
    binary("pow", operator.pow, dtypes=(*FLOATS, "uint8"), span=POSITIVE),
    binary("maximum", autograd.max, references.maximum, ANY),
    binary("minimum", autograd.min, references.minimum, ANY),
    *map(comparison, ("lt", "le", "gt", "ge", "eq", "ne")),
    *map(bitwise, ("and_", "or_", "xor")),
    alias("autograd.add", autograd.add, np.add),
    alias("autograd.sub", autograd.sub, np.subtract),
    alias("autograd.mul", autograd.mul, np.multiply),
    alias("autograd.div", autograd.div, np.divide),
    alias("autograd.pow", lambda a, b: autograd.pow(abs(a), b), lambda a, b: abs(a) ** b),
    alias("autograd.matmul", autograd.matmul, np.matmul),
    alias("less", autograd.less, np.less, **COMPARES),
    alias("greater", autograd.greater, np.greater, **COMPARES),
    alias("equal", autograd.equal, np.equal, **COMPARES),
    Row(
        "where",
        autograd.where,
        lambda x, y, condition: np.where(condition, x, y),
        [Case(X(3, 19), X(19), flags(3, 1)), Case(X(19), 0.5, flags(19)), Case(X(), X(), flags())],
        ANY,
        bad=[
            Bad(Case(X(2), X(3), flags(2)), ValueError, r"where.*\(3,\)"),
            Bad(Case(1, 0, [True]), TypeError, "list"),
        ],
    ),
    alias("tensor.add", tensor.add, np.add),
    alias("tensor.sub", tensor.sub, np.subtract),
    alias("eltwise_mult", tensor.eltwise_mult, np.multiply),
    alias("tensor.div", tensor.div, np.divide),
    alias("tensor.pow", lambda a, b: tensor.pow(abs(a), b), lambda a, b: abs(a) ** b),
    alias("tensor.axpy", lambda y, x: tensor.axpy(0.5, x, y.clone()), lambda y, x: y + x / 2),
    *(
        Row(
            f"tensor.{name}",
            getattr(tensor, name),
            getattr(operator, name),
            [Case(X(3, 19), X(19)), Case(X(19), 1)],
            ["float32"],
            edges=[SPECIAL_PAIRS],
            **COMPARES,
        )
        for name in ("lt", "le", "gt", "ge", "eq")
    ),
    logical("_and", np.logical_and),
    logical("_or", np.logical_or),
    logical("_xor", np.logical_xor),
    across("sum", lambda *xs: functools.reduce(np.add, xs)),
    across(
        "mean",
        lambda *xs: sum(np.float64(x) for x in xs) / len(xs),
        result=as_float,
        edges=[Case(Given([6e4], "float16"), Given([6e4], "float16"))],
    ),
    across("max", references.maximum),
    across("min", references.minimum),
    binary("prelu", autograd.prelu, lambda x, slope: np.where(x > 0, x, x * slope), FLOATS),
    Row(
        "clip",
        autograd.clip,
        lambda x, min=None, max=None: np.clip(x, min, max),
        [
            Case(X(3, 19), X(19, span=(0, 0.6)), X(span=(1, 2))),
            Case(X(19), max=1),
            Case(X(19), min=0),
            Case(X(19), 2, 1),
            Case(X(), 0, 1),
            Case(X(0, 3), 0, 1),
        ],
        NUMBERS,
        edges=[
            SPECIAL_PAIRS,
            Case(SPECIAL_PAIRS.args[0], None, Given(SPECIAL)),
            Case(Given([0, 9, 255], "uint8"), -1, 300),
        ],
        bad=[Bad(MISMATCH, ValueError, "clip.*do not broadcast")],
    ),
    Row(
        "add_bias",
        autograd.add_bias,
        lambda x, b, axis=0: x + np.expand_dims(b.ravel(), axis),
        [Case(X(3, 19), X(19)), Case(flipped(3, 3), X(3), 1), Case(X(0, 3), X(1, 3))],
        NUMBERS,
        bad=[
            Bad(Case(X(2, 3), X(2)), ValueError, r"add_bias.*\[2\].*\[2,3\]"),
            Bad(Case(X(2, 3), X(3), 2), ValueError, "add_bias.*axis"),
        ],
    ),
    onto_matrix("add_row", 0),
    onto_matrix("add_column", 1),
]

"""One row for each public operation. `test_ops` checks every row in every way."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from singa_like import autograd, tensor
from singa_like.tensor import Tensor
from tests import references

FLOATS = ("float32", "float64", "float16")
INTEGERS = ("int32", "int64", "uint8")
NUMBERS = FLOATS + INTEGERS
ANY = (*NUMBERS, "bool")


class X:
    """An operand of the dtype under test. Its values are evenly spaced, so that none are tied."""

    def __init__(self, *shape, span=(-1.5, 2.5), view=None, dtype=None):
        self.shape, self.span, self.view, self.dtype = shape, span, view, dtype

    def draw(self, random, dtype):
        dtype, size, (low, high) = np.dtype(self.dtype or dtype), math.prod(self.shape), self.span
        unit = (random.permutation(size) + random.uniform(0.1, 0.9)) / max(size, 1)
        values = low + unit * (high - low)
        if dtype.kind == "b":
            values = unit > 0.4
        elif dtype.kind != "f":
            values = np.floor(values if self.dtype else values * 4).astype(np.int64)
        return values.astype(dtype).reshape(self.shape)


class Given(X):
    def __init__(self, values, dtype=None):
        super().__init__(*np.shape(values), dtype=dtype)
        self.values = values

    def draw(self, random, dtype):
        return np.array(self.values, self.dtype or dtype)


class Case:
    """The arguments of one call. Each `X` among them becomes a Tensor, or an array."""

    def __init__(self, *args, **options):
        self.args, self.options = args, options

    def __str__(self):
        args = [list(x.shape) if isinstance(x, X) else x for x in self.args]
        return ",".join(map(str, [*args, *self.options.values()])).replace(" ", "")


class Bad(NamedTuple):
    case: Case
    error: type[Exception]
    message: str


class Row(NamedTuple):
    name: str
    call: Callable
    reference: Callable
    samples: Sequence[Case]
    """All are run in the first dtype, and the first of them in every dtype."""
    dtypes: Sequence[str] = FLOATS
    heavy: Sequence[Case] = ()
    """Large enough for generated kernels in eager mode too. Also run as on other hosts."""
    edges: Sequence[Case] = ()
    """Only their values are checked, since they have no derivative."""
    bad: Sequence[Bad] = ()
    differentiable: bool = True
    result: Callable[[np.dtype], object] = lambda dtype: dtype


def as_float(dtype):
    return dtype if dtype.kind == "f" else "float32"


def as_total(dtype):
    return {"f": dtype, "u": "uint64"}.get(dtype.kind, "int64")


def ids(*shape, below):
    return X(*shape, span=(0, below), dtype="int64")


def flags(*shape):
    return X(*shape, dtype="bool")


def weights(*shape):
    return X(*shape, span=(-1, 1))


def flipped(*shape):
    return X(*shape, view="transposed")


POSITIVE = (0.3, 3)
# Not a multiple of any vector width, with special values in both the body and the tail.
SPECIAL = [np.nan, np.inf, -np.inf, 0.0, -0.0, 0.5, 1.5, 2.5, -0.5, np.nan, -1.5, 1, -1, 3, -3, 7]
SPECIAL += [np.inf, -np.inf, np.nan]
MISMATCH = Case(X(2, 3), X(4))


def unary(name, call, reference, dtypes=(*FLOATS, "int32"), *, span=(-1.5, 2.5), **options):
    samples = [Case(X(3, 19, span=span)), Case(X(span=span)), Case(X(0, 3))]
    samples.append(Case(X(5, 7, span=span, view="reversed")))
    options = {"result": as_float, "bad": [Bad(Case([1.0]), TypeError, "list")]} | options
    return Row(name, call, reference, samples, dtypes, edges=[Case(Given(SPECIAL))], **options)


def exact_unary(name, call, reference, **options):
    return unary(name, call, reference, NUMBERS, result=lambda dtype: dtype, **options)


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


def alias(name, call, reference, **options):
    """Another spelling of a binary operator that has a full row."""
    return Row(name, call, reference, [Case(X(3, 19), X(19))], ["float32"], **options)


COMPARES = {"differentiable": False, "result": lambda _: "bool"}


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


def reduction(name, reference=None, *, several=True, heavy=(), edges=(), bad=(), **options):
    samples = [
        Case(X(5, 19), axis=-1),
        Case(X(3, 5, 7)),
        Case(X(19, 5, view="reversed"), axis=0, keepdims=True),
        Case(flipped(3, 5, 18), axis=(0, -1) if several else 1),
        Case(X()),
        Case(X(0, 3), axis=1),
    ]
    heavy = [Case(X(70_001)), Case(X(3001, 23), axis=0), Case(X(1030, 67), axis=1), *heavy]
    edges = [Case(Given([SPECIAL, np.nan_to_num(SPECIAL, posinf=9, neginf=-9)]), axis=1), *edges]
    bad = [Bad(Case(X(2, 3), axis=2), ValueError, rf"{name}\(float32\[2,3\]\).*axis 2"), *bad]
    call, reference = getattr(Tensor, name), reference or getattr(np, name)
    return Row(name, call, reference, samples, ANY, heavy, edges, bad, **options)


def extreme(name, **options):
    return reduction(name, bad=[Bad(Case(X(0, 3), axis=0), ValueError, r"\[0,3\]")], **options)


def softmax(name):
    return Row(
        name,
        getattr(autograd, name),
        getattr(references, name),
        [Case(X(5, 19)), Case(flipped(3, 5, 7), axis=1), Case(X(0, 3)), Case(X(4, 1))],
        heavy=[Case(X(67, 1001)), Case(X(301, 37), axis=0)],
        edges=[Case(Given([[1e4, 1e4 - 1, -np.inf], [np.nan, 0, 1]]))],
        bad=[Bad(Case(X(2, 3), axis=-3), ValueError, rf"{name}\(float32\[2,3\]\).*-3")],
    )


def pool(name):
    return Row(
        name,
        getattr(autograd, name),
        getattr(references, name),
        [
            Case(X(2, 3, 7, 9), 2),
            Case(X(2, 3, 11), 3, 2, padding=1),
            Case(flipped(1, 2, 5, 6), (3, 2), 1, padding=(1, 0, 0, 1)),
            Case(X(1, 2, 7, 8), 3, 2, pad_mode="SAME_LOWER"),
            Case(X(1, 2, 4, 5, 6), 2),
            Case(X(1, 2, 9, 9), 2, 3),
            Case(X(0, 2, 4, 4), 2),
        ],
        heavy=[Case(X(8, 20, 24, 24), 2), Case(X(3, 35, 27, 25), 3, 2, padding=1)],
        edges=[Case(Given([[SPECIAL]]), 2, 1)],
        bad=[
            Bad(Case(X(1, 1, 2, 2), 3), ValueError, rf"{name}\(float32\[1,1,2,2\]\).*\(3, 3\)"),
            Bad(Case(X(1, 1, 4, 4), 2, 0), ValueError, f"{name}.*positive"),
            Bad(Case(X(1, 1, 4, 4), 2, padding=2), ValueError, f"{name}.*padding"),
            Bad(Case(X(4, 4), 2), ValueError, rf"{name}\(float32\[4,4\]\)"),
        ],
    )


def joining(name, bad):
    return Row(
        name,
        lambda *xs, **options: getattr(tensor, name)(xs, **options),
        lambda *xs, **options: getattr(np, name)(xs, **options),
        [
            Case(X(3, 19), flipped(3, 19), X(3, 19, view="reversed"), axis=-1),
            Case(X(2, 5), X(2, 5)),
            Case(X(2, 0), X(2, 0), axis=1),
            Case(X(3)),
        ],
        ANY,
        heavy=[Case(X(130, 301), flipped(130, 301), axis=1)],
        bad=[Bad(Case(), ValueError, name), Bad(Case(X(2), axis=2), ValueError, "axis 2"), bad],
    )


def assign(x, key, values):
    x = x.clone() if isinstance(x, Tensor) else x.copy()
    x[key] = values
    return x


def training_batch_norm(x, scale, bias):
    autograd.training = True
    return autograd.batch_norm(x, scale, bias, tensor.zeros_like(bias), tensor.ones_like(bias))


def with_channels(x, axis):
    return Case(x, X(x.shape[axis]), X(x.shape[axis]))


def attending(batch, queries, keys, size, *mask, **options):
    shapes = ((queries, size), (keys, size), (keys, size + 1))
    return Case(*(weights(*batch, *shape) for shape in shapes), *mask, **options)


INT32_ENDS = [-(2**31), -9, -1, 0, 5, 9, 2**31 - 1]
DIVISIONS = Case(Given([[n] for n in INT32_ENDS], "int32"), Given([-4, -1, 0, 4], "int32"))
SPECIAL_PAIRS = Case(Given([[x] for x in SPECIAL]), Given(SPECIAL))

ROWS = [
    exact_unary("abs", tensor.abs, np.abs),
    exact_unary("abs_operator", abs, np.abs, bad=[]),
    exact_unary("negative", autograd.negative, np.negative),
    exact_unary("neg", operator.neg, np.negative, bad=[]),
    exact_unary("sign", tensor.sign, np.sign, differentiable=False),
    exact_unary("square", tensor.square, np.square),
    exact_unary("relu", autograd.relu, lambda x: np.maximum(x, 0), heavy=[Case(X(301, 233))]),
    unary("ceil", tensor.ceil, np.ceil, differentiable=False),
    unary("floor", autograd.floor, np.floor, differentiable=False),
    unary("rounde", autograd.rounde, np.rint, differentiable=False),
    unary("exp", tensor.exp, np.exp, heavy=[Case(flipped(67, 131))]),
    unary("log", tensor.log, np.log, span=POSITIVE),
    unary("sqrt", tensor.sqrt, np.sqrt, span=POSITIVE),
    unary("sin", autograd.sin, np.sin),
    unary("cos", autograd.cos, np.cos),
    unary("tanh", tensor.tanh, np.tanh),
    unary("erf", autograd.erf, references.erf),
    unary("sigmoid", tensor.sigmoid, lambda x: 1 / (1 + np.exp(-x))),
    unary("gelu", autograd.gelu, lambda x: x * (1 + references.erf(x / math.sqrt(2))) / 2),
    unary("clip", lambda x: autograd.clip(x, -0.5, 1.25), lambda x: x.clip(-0.5, 1.25)),
    unary("squared", lambda x: x**2, np.square, FLOATS, bad=[]),
    unary("root", lambda x: x**0.5, np.sqrt, FLOATS, span=POSITIVE, bad=[]),
    Row(
        "invert", operator.invert, np.invert, [Case(X(19))], ("int32", "bool"), differentiable=False
    ),
    Row(
        "cast",
        lambda x: autograd.cast(x, "float64"),
        lambda x: x.astype(np.float64),
        [Case(X(3, 19)), Case(X())],
        ANY,
        result=lambda _: "float64",
    ),
    Row(
        "as_type",
        lambda x: x.as_type("int"),
        lambda x: np.trunc(np.nan_to_num(x).clip(-(2**31), 2**31 - 1)),
        [Case(X(3, 19, span=(-9, 9)))],
        edges=[Case(Given([*SPECIAL, 3e9, -3e9]))],
        differentiable=False,
        result=lambda _: "int32",
    ),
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
        bad=[Bad(Case(X(2), X(3), flags(2)), ValueError, r"where.*\(3,\)")],
    ),
    reduction(
        "sum",
        result=as_total,
        heavy=[Case(X(9, 21, 19, 23), axis=(0, 2, 3)), Case(flipped(3, 50_001), axis=1)],
        edges=[Case(X(0, 3), axis=0)],
        bad=[Bad(Case(X(2, 3), axis=(1, -1)), ValueError, r"sum.*\(1, -1\)")],
    ),
    reduction("mean", references.mean, result=as_float, edges=[Case(X(0, 3), axis=0)]),
    extreme("max"),
    extreme("min"),
    extreme("argmax", several=False, differentiable=False, result=lambda _: "int64"),
    extreme("argmin", several=False, differentiable=False, result=lambda _: "int64"),
    Row("tensor.sum", tensor.sum, np.sum, [Case(X(5, 19), -1)]),
    Row("average", tensor.average, np.mean, [Case(X(5, 19), -1)]),
    Row("reduce_sum", autograd.reduce_sum, lambda x: x.sum(keepdims=True), [Case(X(5, 19))]),
    Row("reduce_mean", autograd.reduce_mean, lambda x: x.mean(keepdims=True), [Case(X(5, 19))]),
    Row(
        "cumsum",
        tensor.cumsum,
        np.cumsum,
        [Case(X(5, 19), -1), Case(X(5, 7, view="reversed"), 0), Case(X(0, 3), 0)],
        ANY,
        heavy=[Case(flipped(301, 233), 1)],
        bad=[Bad(Case(X(2), 1), ValueError, "cumsum.*axis 1")],
        result=lambda dtype: dtype if dtype.kind == "f" else "int64",
    ),
    softmax("softmax"),
    softmax("log_softmax"),
    Row("clone", Tensor.clone, np.copy, [Case(X(3, 19)), Case(flipped(3, 5)), Case(X())]),
    Row(
        "reshape",
        tensor.reshape,
        np.reshape,
        [
            Case(flipped(4, 6, 5), (3, -1, 4)),
            Case(X(6, 5, view="reversed"), (30,)),
            Case(X(1, 1), ()),
            Case(X(0, 3), (3, 0, 2)),
        ],
        ANY,
        heavy=[Case(flipped(30, 77, 35), (55, -1, 21))],
        bad=[
            Bad(Case(X(2, 3), (4, 2)), ValueError, r"reshape\(float32\[2,3\]\).*\(4, 2\)"),
            Bad(Case(X(2, 3), (-1, -1)), ValueError, r"reshape.*\(-1, -1\)"),
            Bad(Case(X(2, 3), (1.5, 4)), TypeError, "1.5"),
        ],
    ),
    Row(
        "autograd.reshape",
        lambda x: autograd.reshape(x, (0, -1)),
        lambda x: x.reshape(len(x), -1),
        [Case(X(2, 3, 4))],
    ),
    Row(
        "flatten",
        autograd.flatten,
        lambda x, axis=1: x.reshape(math.prod(x.shape[:axis]), -1),
        [Case(flipped(2, 3, 4)), Case(X(2, 3, 4), 0), Case(X(2, 3, 4), -1)],
        bad=[Bad(Case(X(2, 3), 3), ValueError, "flatten.*axis 3")],
    ),
    Row(
        "transpose",
        autograd.transpose,
        np.transpose,
        [Case(X(3, 5, 19), (-1, 0, 1)), Case(X(3, 5, view="reversed")), Case(X()), Case(X(0, 2))],
        ANY,
        bad=[
            Bad(Case(X(2, 3), (0, 0)), ValueError, r"transpose.*\(0, 0\)"),
            Bad(Case(X(2, 3), (0,)), ValueError, r"transpose\(float32\[2,3\]\)"),
        ],
    ),
    Row("T", Tensor.T, np.transpose, [Case(X(3, 19))]),
    joining("concatenate", Bad(Case(X(2, 3), X(2, 4)), ValueError, r"concatenate.*\[2,4\]")),
    joining("stack", Bad(Case(X(2, 3), X(2, 4)), ValueError, r"stack.*\[2,4\]")),
    Row(
        "getitem",
        operator.getitem,
        operator.getitem,
        [
            Case(X(5, 37), np.s_[1:4, ::-2]),
            Case(X(5, 3), ids(2, 7, below=5)),
            Case(X(4, 5, 6), np.s_[[0, 0, -1], :, [1, 1, 2]]),
            Case(X(4, 5), flags(4, 5)),
            Case(X(4, 5), np.s_[-1, None, ..., 2]),
            Case(X(4, 5), np.s_[3:1]),
        ],
        ANY,
        heavy=[Case(X(301, 467), np.s_[::-1, 3::2])],
        bad=[
            Bad(Case(X(4, 2), 4), IndexError, r"float32\[4,2\].* 4,"),
            Bad(Case(X(4, 2), [0, -5]), IndexError, r"float32\[4,2\].* -5,"),
            Bad(Case(X(4, 2), (0, 0, 0)), IndexError, "3 indices for 2"),
            Bad(Case(X(4, 2), 1.5), IndexError, "1.5"),
            Bad(Case(X(4, 2), flags(3)), IndexError, r"\(3,\)"),
        ],
    ),
    Row(
        "setitem",
        assign,
        assign,
        [
            Case(X(5, 37), np.s_[1:4, ::-2], X(19)),
            Case(X(5, 3), [0, 2, 0], X(3, 3)),
            Case(X(4, 5), flags(4, 5), X()),
            Case(X(4, 5), np.s_[3:1], 1.0),
        ],
        ANY,
        heavy=[Case(X(301, 233), np.s_[5:, 3::2], X(296, 1))],
        bad=[Bad(Case(X(4, 2), 0, X(3)), ValueError, r"\[3\].*\(2,\)")],
    ),
    Row(
        "embedding",
        autograd.embedding,
        lambda x, w: w[x],
        [Case(ids(3, 7, below=5), X(5, 19)), Case(ids(0, below=5), X(5, 3))],
        heavy=[Case(ids(16, 70, below=50), X(50, 67))],
        bad=[Bad(Case(X(2), X(5, 3)), TypeError, "embedding.*float32")],
    ),
    Row(
        "matmul",
        operator.matmul,
        np.matmul,
        [
            Case(X(5, 19), X(19, 7)),
            Case(X(19), X(19)),
            Case(X(19), X(2, 19, 3)),
            Case(X(2, 3, 19), X(19)),
            Case(X(2, 1, 3, 5), X(4, 5, 6, view="reversed")),
            Case(X(3, 0), X(0, 4)),
            Case(X(0, 3), X(3, 4)),
        ],
        NUMBERS,
        heavy=[
            Case(weights(67, 131), weights(131, 93)),
            Case(weights(1, 700), weights(700, 517)),
            Case(weights(3, 300), weights(300, 1001)),
            Case(weights(1001, 301), weights(301, 1)),
            Case(weights(2050, 65), weights(65, 3)),
            Case(weights(5, 30_001), weights(30_001, 7)),
            Case(weights(601, 1), weights(1, 523)),
            Case(flipped(129, 70), flipped(70, 50)),
            Case(X(100, 77, view="reversed"), X(77, 49, view="reversed")),
            Case(weights(3, 5, 33, 41), flipped(5, 41, 35)),
            Case(weights(7, 45, 64), weights(64, 48)),
            Case(weights(260, 1100), weights(1100, 530)),
        ],
        edges=[Case(Given([SPECIAL, [0] * 19]), X(19, 17, span=POSITIVE))],
        bad=[
            Bad(Case(X(2, 3), X(4, 5)), ValueError, r"matmul\(float32\[2,3\], float32\[4,5\]\)"),
            Bad(Case(X(), X(3)), ValueError, "matmul.*0-d"),
            Bad(Case(X(2, 3, 3), X(4, 3, 3)), ValueError, "matmul.*broadcast"),
        ],
    ),
    Row(
        "linear",
        autograd.linear,
        lambda x, w, b=0: x @ w + b,
        [Case(X(2, 5, 19), X(19, 7), X(7)), Case(X(19), X(19, 7))],
        heavy=[Case(X(64, 200), weights(200, 90), X(90))],
        bad=[Bad(Case(X(2, 3), X(3, 4), X(3)), ValueError, r"linear.*bias.*\(4,\)")],
    ),
    Row(
        "conv",
        autograd.conv,
        references.conv,
        [
            Case(X(2, 3, 7, 9), weights(5, 3, 3, 2), X(5), padding=1),
            Case(X(2, 3, 10), weights(4, 3, 3), dilation=2, pad_mode="SAME_UPPER"),
            Case(X(1, 2, 7, 8), weights(3, 2, 2, 3), stride=2, pad_mode="SAME_LOWER"),
            Case(flipped(2, 4, 6, 5), weights(6, 2, 3, 3), group=2, padding=(0, 2, 1, 0)),
            Case(X(2, 3, 6, 5, view="reversed"), weights(6, 1, 3, 3), group=3),
            Case(X(1, 2, 4, 4), weights(3, 2, 1, 1), padding=2),
            Case(X(1, 1, 3, 3), weights(1, 1, 3, 3)),
            Case(X(0, 2, 4, 4), weights(3, 2, 3, 3)),
        ],
        heavy=[
            Case(X(4, 17, 301), weights(21, 17, 5), stride=3, dilation=2, padding=4),
            Case(X(8, 1, 28, 28), weights(20, 1, 5, 5), X(20)),
            Case(X(2, 3, 45, 37), weights(18, 3, 7, 7), stride=2, padding=3),
            Case(X(3, 19, 17, 23), weights(35, 19, 3, 3), stride=(2, 1), padding=(1, 0, 2, 1)),
            Case(X(2, 24, 15, 13), weights(30, 8, 3, 3), group=3, dilation=2, padding=2),
            Case(X(3, 37, 18, 15), weights(37, 1, 3, 3), group=37, padding=1),
            Case(X(3, 48, 17, 16), weights(48, 1, 5, 5), group=48, stride=2, padding=2),
            Case(X(4, 40, 9, 11), weights(70, 40, 1, 1)),
            Case(X(4, 40, 14, 14), weights(72, 40, 1, 1), stride=2),
            Case(X(2, 5, 7, 9, 8), weights(11, 5, 3, 2, 3), stride=(1, 2, 1), padding=1),
            Case(X(4, 32, 16, 16), weights(32, 32, 3, 3), padding=1),
            Case(X(3, 67, 13, 18), weights(45, 67, 3, 3), X(45), pad_mode="SAME_UPPER"),
            Case(X(8, 200, 4, 4), weights(136, 200, 3, 3), padding=1),
            Case(X(2, 64, 11, 10), weights(96, 64, 3, 3)),
        ],
        bad=[
            Bad(Case(X(1, 3, 5, 5), X(2, 4, 3, 3)), ValueError, "conv.*4 channels, not 3"),
            Bad(Case(X(1, 3, 2, 2), X(2, 3, 3, 3)), ValueError, r"conv.*\(3, 3\).*\(2, 2\)"),
            Bad(Case(X(1, 4, 5), X(3, 2, 3), group=2), ValueError, "conv.*3 filters.*2 groups"),
            Bad(Case(X(1, 1, 5), X(1, 1, 3), stride=0), ValueError, "conv.*positive"),
            Bad(Case(X(1, 1, 5), X(1, 1, 3), padding=-1), ValueError, "conv.*negative"),
            Bad(Case(X(1, 1, 5), X(1, 1, 3), pad_mode="FULL"), ValueError, "conv.*FULL"),
            Bad(Case(X(1, 1, 5), X(2, 1, 3), X(3)), ValueError, r"conv.*bias.*\(3,\)"),
        ],
    ),
    pool("max_pool"),
    pool("avg_pool"),
    Row(
        "layer_norm",
        autograd.layer_norm,
        references.layer_norm,
        [with_channels(x, -1) for x in (X(5, 19), flipped(2, 3, 7), X(7), X(0, 4))],
        heavy=[with_channels(X(7, 75, 131), -1)],
        bad=[Bad(Case(X(2, 3), X(2), X(3)), ValueError, r"layer_norm.*scale.*\(2,\)")],
    ),
    Row(
        "batch_norm",
        training_batch_norm,
        references.batch_norm,
        [with_channels(x, 1) for x in (X(4, 3, 5, 7), X(9, 19), flipped(3, 5, 7))],
        heavy=[with_channels(x, 1) for x in (X(8, 35, 17, 15), flipped(9, 3, 61, 47))],
        bad=[
            Bad(Case(X(2, 3), X(2), X(2)), ValueError, r"batch_norm.*3 channels.*\(2,\)"),
            Bad(with_channels(X(0, 3), 1), ValueError, "batch_norm.*empty"),
        ],
    ),
    Row(
        "batch_norm_in_evaluation",
        autograd.batch_norm,
        references.fixed_batch_norm,
        [Case(X(4, 3, 5, 7), X(3), X(3), X(3), X(3, span=POSITIVE))],
    ),
    Row(
        "attention",
        autograd.attention,
        references.attention,
        [
            attending((2, 3), 5, 7, 4),
            attending((1, 2), 6, 6, 3, causal=True),
            attending((2, 2), 5, 7, 4, X(5, 7)),
            attending((2, 2), 5, 7, 4, flags(2, 1, 5, 1)),
        ],
        heavy=[
            attending((2, 3), 70, 70, 24, causal=True),
            attending((2, 2), 37, 150, 19, flags(2, 1, 1, 150)),
            attending((1, 1), 260, 260, 32, X(260, 260), causal=True),
        ],
        bad=[
            Bad(Case(X(1, 2, 3), X(1, 2, 4), X(1, 2, 4)), ValueError, "attention.*keys"),
            Bad(attending((1,), 2, 3, 4, flags(2, 2)), ValueError, r"attention.*bool\[2,2\]"),
        ],
    ),
    Row(
        "softmax_cross_entropy",
        autograd.softmax_cross_entropy,
        references.softmax_cross_entropy,
        [
            Case(X(5, 19), ids(5, below=19)),
            Case(flipped(5, 3), ids(5, 1, below=3)),
            Case(X(5, 3), X(5, 3, span=(0, 1))),
            Case(X(2, 5, 3), ids(2, 5, below=3)),
        ],
        heavy=[Case(X(301, 257), ids(301, below=257))],
        edges=[Case(Given([[1e4, 0, -np.inf]]), Given([1], "int32"))],
        bad=[
            Bad(Case(X(5, 3), ids(4, below=3)), ValueError, r"cross_entropy.*\[5,3\].*\[4\]"),
            Bad(Case(X(5, 3), X(5)), TypeError, "cross_entropy.*float32"),
        ],
    ),
    Row(
        "mse_loss",
        autograd.mse_loss,
        lambda x, t: np.mean((x - t) ** 2).reshape(1),
        [Case(X(5, 19), X(5, 19)), Case(X(), X())],
        bad=[Bad(Case(X(5, 1), X(5)), ValueError, r"mse_loss.*\[5,1\].*\[5\]")],
    ),
]

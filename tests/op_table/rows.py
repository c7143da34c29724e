"""What a row of the op table is made of."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from singa_like.ir.types import kind_of

FLOATS = ("float32", "float64", "float16", "bfloat16")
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
        elif kind_of(dtype) != "f":
            values = np.floor(values if self.dtype else values * 4).astype(np.int64)
        return values.astype(dtype).reshape(self.shape)


class Given(X):
    def __init__(self, values, dtype=None):
        super().__init__(*np.shape(values), dtype=dtype)
        self.values = values

    def draw(self, random, dtype):
        return np.array(self.values, self.dtype or dtype)


class Tied(X):
    """Few distinct values, with both zeros, both infinities and NaN among them."""

    def draw(self, random, dtype):
        return random.choice(SPECIAL, self.shape).astype(self.dtype or dtype)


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
    at_flush: bool = False
    """Whether only the values show the fault, which graph mode then reports when it runs."""


class Row(NamedTuple):
    name: str
    """If `call` wraps a public op, that op's full name, such as `autograd.clip`."""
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
    return dtype if kind_of(dtype) == "f" else "float32"


def as_total(dtype):
    return {"f": dtype, "u": "uint64"}.get(kind_of(dtype), "int64")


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


def alias(name, call, reference, **options):
    """Another spelling of a binary operator that has a full row."""
    return Row(name, call, reference, [Case(X(3, 19), X(19))], ["float32"], **options)


POSITIONS = {"differentiable": False, "result": lambda _: "int64"}
COMPARES = {"differentiable": False, "result": lambda _: "bool"}
SPECIAL_PAIRS = Case(Given([[x] for x in SPECIAL]), Given(SPECIAL))

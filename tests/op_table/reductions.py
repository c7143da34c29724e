"""Reductions, running sums and sorting."""

import functools
import math

import numpy as np

from singa_like import autograd, tensor
from singa_like.tensor import Tensor
from tests import references
from tests.op_table.rows import (
    ANY,
    COMPARES,
    NUMBERS,
    POSITIONS,
    SPECIAL,
    Bad,
    Case,
    Given,
    Row,
    Tied,
    X,
    as_float,
    as_total,
    flipped,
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


def spread(name):
    row = reduction(
        name,
        getattr(references, name),
        result=as_float,
        edges=[
            Case(X(0, 3), axis=0),
            Case(X(3, 1), axis=1, ddof=1),
            Case(Given([-900, 900], "float16")),
        ]
        if name == "std"
        else [Case(X(0, 3), axis=0)],
    )
    return row._replace(samples=[*row.samples, Case(X(5, 7), axis=0, ddof=1)])


def by_onnx(name, reference, **options):
    def reduce(x, axes=None, keepdims=1):
        return reference(x, tuple(axes) if axes else None, keepdims=bool(keepdims))

    samples = [
        Case(X(5, 19)),
        Case(flipped(3, 5, 7), [0, -1], 0),
        Case(X(2, 3), []),
        Case(X()),
        Case(X(0, 3), [1]),
    ]
    bad = [Bad(Case(X(2, 3), [2]), ValueError, "axis 2")]
    return Row(name, getattr(autograd, name), reduce, samples, NUMBERS, bad=bad, **options)


def of_matrix(name, axis):
    bad = [
        Bad(Case(X(2, 3, 4)), ValueError, rf"{name}.*matrix"),
        Bad(Case(X(2)), ValueError, rf"{name}.*matrix"),
    ]
    return Row(
        name, getattr(tensor, name), lambda x: x.sum(axis), [Case(X(5, 19)), Case(X(0, 3))], bad=bad
    )


WIDE_INTEGERS = ("int8", "uint32", "uint64")


def ordering(name):
    return Row(
        name,
        getattr(tensor, name),
        getattr(references, name),
        [
            Case(X(5, 19)),
            Case(flipped(3, 5, 7), -2, True),
            Case(X(0, 3)),
            Case(X(0, 3), 0),
            Case(X(4, 1)),
        ],
        (*ANY, *WIDE_INTEGERS),
        heavy=[Case(X(70_001)), Case(flipped(301, 233), 0, True)],
        edges=[
            Case(Tied(3, 19)),
            Case(Tied(3001, 23), 0),
            Case(Tied(67, 1030), 1, True),
            Case(Tied(3, 19, dtype="bfloat16"), 1, True),
        ],
        bad=[
            Bad(Case(X(2, 3), 2), ValueError, f"{name}.*axis 2"),
            Bad(Case(X()), ValueError, f"{name}.*0 axes"),
        ],
        **POSITIONS if name == "argsort" else {},
    )


def topk(which, **options):
    return Row(
        "tensor.topk",
        lambda *args: tensor.topk(*args)[which],
        lambda *args: references.topk(*args)[which],
        [
            Case(X(5, 19), 3),
            Case(flipped(3, 5, 7), 5, -2, False),
            Case(X(2, 3), 0),
            Case(X(0, 3), 2),
        ],
        ANY,
        heavy=[Case(X(67, 1030), 9)],
        edges=[Case(Tied(67, 1030), 300), Case(Tied(3001, 23), 400, 0, False)],
        bad=[
            Bad(Case(X(2, 3), 4), ValueError, "topk.*k is 4"),
            Bad(Case(X(2, 3), -1), ValueError, "topk.*k is -1"),
        ],
        **options,
    )


ROWS = [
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
    extreme("argmax", several=False, **POSITIONS),
    extreme("argmin", several=False, **POSITIONS),
    Row("tensor.sum", tensor.sum, np.sum, [Case(X(5, 19), -1)]),
    Row("average", tensor.average, np.mean, [Case(X(5, 19), -1)]),
    Row(
        "cumsum",
        tensor.cumsum,
        references.cumsum,
        [
            Case(X(5, 19), -1),
            Case(X(5, 7, view="reversed"), 0),
            Case(X(0, 3), 0),
            Case(X(3, 4, 5), -2, True),
            Case(X(3, 1), 1, True),
        ],
        ANY,
        heavy=[
            Case(flipped(301, 233), 1),
            Case(X(70_001)),
            Case(X(70_001), 0, True),
            *(Case(X(41, 43, 45), axis, reverse) for axis in range(3) for reverse in (False, True)),
        ],
        edges=[
            Case(Given([SPECIAL[1:], SPECIAL[:-1]]), 1),
            Case(Given([SPECIAL[:9]]), 1, True),
            Case(Given([1] * 5000, "float16")),
        ],
        bad=[Bad(Case(X(2), 1), ValueError, "cumsum.*axis 1")],
        result=as_total,
    ),
    reduction("any", **COMPARES),
    reduction("all", **COMPARES),
    spread("var"),
    spread("std"),
    Row("tensor.var", tensor.var, references.var, [Case(X(5, 19), 0, True, 1)]),
    reduction(
        "norm",
        references.norm,
        result=as_float,
        edges=[Case(X(0, 3), axis=0), Case(Given([3e30, 4e30])), Case(Given([3e-30, 4e-30]))],
        bad=[Bad(Case(X(2), 0), ValueError, "norm.*positive")],
    ),
    *(
        Row(
            f"norm_{order}",
            functools.partial(Tensor.norm, ord=order),
            functools.partial(references.norm, ord=order),
            [Case(X(5, 19), axis=-1), Case(X())],
            edges=[Case(Given(SPECIAL[1:9])), Case(X(0, 3), axis=0)],
        )
        for order in (0.5, 1, 3, math.inf)
    ),
    Row(
        "cossim",
        autograd.cossim,
        references.cossim,
        [
            Case(X(5, 19), X(5, 19)),
            Case(flipped(2, 3, 4), X(2, 3, 4)),
            Case(X(7), X(7)),
            Case(X(0, 3), X(0, 3)),
        ],
        heavy=[Case(X(301, 233), flipped(301, 233))],
        edges=[
            Case(
                Given([[0, 0], [3e-25, 4e-25], [3e25, 4e25]]),
                Given([[1, 2], [1e-25, 0], [1e25, 0]]),
            )
        ],
        bad=[Bad(Case(X(2, 3), X(3)), ValueError, r"cossim.*\[2,3\].*\[3\]")],
    ),
    by_onnx("reduce_sum", np.sum, result=as_total),
    by_onnx("reduce_mean", references.mean, result=as_float),
    of_matrix("sum_rows", 0),
    of_matrix("sum_columns", 1),
    ordering("sort"),
    ordering("argsort"),
    topk(0),
    topk(1, **POSITIONS),
    Row(
        "logsumexp",
        Tensor.logsumexp,
        np.logaddexp.reduce,
        [Case(X(5, 19), axis=1)],
        ["float32"],
        edges=[
            Case(Given([[1e4, 1e4], [-np.inf, -np.inf], [np.inf, 0]]), axis=1),
            Case(X(0, 3), axis=0),
        ],
    ),
]

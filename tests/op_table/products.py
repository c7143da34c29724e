"""Matrix and tensor products."""

import operator

import numpy as np

from singa_like import autograd, tensor
from tests import references
from tests.op_table.rows import (
    NUMBERS,
    POSITIVE,
    SPECIAL,
    Bad,
    Case,
    Given,
    Row,
    Tied,
    X,
    flipped,
    weights,
)


def summing(subscripts, *shapes):
    return Case(subscripts, *(weights(*shape) for shape in shapes))


ROWS = [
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
        "tensor.mult",
        lambda a, b, c=None, *scales: tensor.mult(a, b, c if c is None else c.clone(), *scales),
        lambda a, b, c=None, alpha=1, beta=0: alpha * (a @ b) + (beta * c if beta else 0),
        [
            Case(X(5, 19), X(19, 7), X(5, 7), 0.5, 2),
            Case(flipped(5, 3), X(3)),
            Case(X(2, 3, 4), X(2, 4, 5), None, 2),
        ],
        edges=[Case(X(2, 3), X(3, 19), Tied(2, 19))],
        bad=[Bad(Case(X(2, 3), X(3, 4), X(2, 3)), ValueError, r"\[2,4\].*\[2,3\]")],
    ),
    Row(
        "gemm",
        autograd.gemm,
        references.gemm,
        [
            Case(X(5, 19), X(19, 7), X(7), 0.5, 2),
            Case(X(3, 5), flipped(4, 3), X(5, 1), transA=1, transB=1),
            Case(X(2, 3), X(3, 4)),
            Case(X(2, 0), X(0, 4), X()),
        ],
        heavy=[Case(weights(131, 67), weights(93, 131), X(93), 0.5, 2, 1, 1)],
        edges=[Case(X(2, 3), X(3, 19), Tied(2, 19), beta=0)],
        bad=[
            Bad(Case(X(3), X(3, 4)), ValueError, "gemm.*matrices"),
            Bad(Case(X(2, 3), X(4, 4)), ValueError, r"\[2,3\].*\[4,4\]"),
            Bad(Case(X(1, 3), X(3, 4), X(5, 4)), ValueError, r"gemm.*\[5,4\].*\[1,4\]"),
            Bad(Case(X(2, 3), X(3, 4), X(3)), ValueError, r"gemm.*\[3\].*\[2,4\]"),
        ],
    ),
    Row(
        "tensordot",
        tensor.tensordot,
        np.tensordot,
        [
            Case(X(3, 4, 5), X(4, 5, 2)),
            Case(flipped(3, 4, 5), X(4, 2, 3), ([1, 0], [0, -1])),
            Case(X(3, 4), X(3, 2), (0, 0)),
            Case(X(2, 3), X(4), 0),
            Case(X(2, 3), X(3, 2), np.array([[0], [1]])),
            Case(X(), X(), 0),
            Case(X(2, 0), X(0, 3), 1),
            Case(X(2, 1), X(1, 3), 1),
        ],
        NUMBERS,
        heavy=[Case(weights(21, 33, 19), weights(19, 45, 21), ([0, 2], [2, 0]))],
        bad=[
            Bad(Case(X(2, 3), X(2, 3), 1), ValueError, "tensordot.*do not match"),
            Bad(Case(X(2), X(2), 2), ValueError, "tensordot.*axis -2"),
            Bad(Case(X(2), X(2), -1), ValueError, "tensordot.*negative"),
            Bad(Case(X(2), X(2), [0]), ValueError, "tensordot.*pair"),
        ],
    ),
    Row(
        "einsum",
        tensor.einsum,
        np.einsum,
        [
            Case("bij,bkj->kbi", X(2, 3, 19), flipped(2, 5, 19)),
            summing("ij,jk,kl", (2, 3), (3, 4), (4, 5)),
            summing("bA", (2, 3)),
            summing("ii", (3, 3)),
            summing("iji->ji", (3, 2, 3)),
            summing("...ij, ...j -> ...i", (2, 1, 3, 4), (5, 4)),
            summing("i...,i...", (3, 2), (3, 4, 1)),
            summing("ij,ij->i", (3, 1), (3, 4)),
            summing("i,j,k->kij", (2,), (3,), (4,)),
            summing(",i->", (), (3,)),
            summing("ij,jk", (2, 0), (0, 3)),
            summing("ij,jk,kl->il", (0, 2), (2, 3), (3, 0)),
            summing("ii->i", (0, 0)),
            summing("", ()),
        ],
        NUMBERS,
        heavy=[
            summing("bqhd,bkhd->bhqk", (2, 45, 3, 24), (2, 37, 3, 24)),
            summing("bi,oij,bj->bo", (33, 21), (19, 21, 23), (33, 23)),
        ],
        bad=[
            Bad(summing("ij,jk", (2, 3), (4, 5)), ValueError, r"einsum.*\[2,3\].*\[4,5\]"),
            Bad(summing("ij,jk", (2, 3)), ValueError, "einsum.*2 operands"),
            Bad(summing("i", (2, 3)), ValueError, "einsum.*every axis"),
            Bad(summing("ii", (2, 3)), ValueError, "einsum.*one extent"),
            Bad(summing("i->j", (2,)), ValueError, "einsum.*result"),
            Bad(summing("i1", (2, 2)), ValueError, "einsum.*letters"),
            Bad(Case(X(2), X(2)), TypeError, "einsum.*subscripts"),
        ],
    ),
]

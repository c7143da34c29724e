"""The losses."""

import numpy as np

from singa_like import autograd
from tests import references
from tests.op_table.rows import Bad, Case, Given, Row, X, flags, flipped, ids, weights


def likely(*shape):
    return X(*shape, span=(0.05, 0.95))


def paired(name, x, t, *samples, **options):
    samples = [Case(x(5, 19), t(5, 19)), Case(x(7), t(7)), Case(x(), t()), *samples]
    heavy = [Case(x(301, 233), t(301, 233))]
    bad = [Bad(Case(x(5, 1), t(5)), ValueError, rf"{name}.*\[5,1\].*\[5\]")]
    return Row(
        name,
        getattr(autograd, name),
        getattr(references, name),
        samples,
        heavy=heavy,
        bad=bad,
        **options,
    )


def huber(x, t, delta):
    near = np.minimum(abs(x - t), delta)
    return np.mean(near**2 / 2 + delta * (abs(x - t) - near)).reshape(1)


ROWS = [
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
    Row(
        "softmax_cross_entropy_with_options",
        autograd.softmax_cross_entropy,
        references.softmax_cross_entropy,
        [
            Case(X(9, 5), ids(9, below=5), ignore_index=2, label_smoothing=0.1),
            Case(flipped(4, 3), Given([-100, 2, 0, -100], "int32"), ignore_index=-100),
            Case(X(2, 2, 3), Given([[255, 2], [0, 1]], "uint8"), ignore_index=255),
            Case(X(2, 3), Given([1, 1], "int64"), ignore_index=1),
            Case(X(5, 3), ids(5, 1, below=3), label_smoothing=1),
            Case(X(5, 3), likely(5, 3), label_smoothing=0.2),
        ],
        heavy=[Case(X(3001, 23), ids(3001, below=23), ignore_index=0, label_smoothing=0.1)],
        edges=[
            Case(Given([[np.nan, np.inf], [1, 2]]), Given([-1, 0], "int32"), ignore_index=-1),
            Case(X(2, 3), Given([[0, 1, 0], [1, 0, 0]], "int32"), label_smoothing=0.1),
        ],
        bad=[
            Bad(Case(X(2, 3), [0, 1], label_smoothing=2), ValueError, "label_smoothing"),
            Bad(Case(X(2, 3), X(2, 3), ignore_index=0), ValueError, "ignore_index.*class ids"),
            Bad(Case(X(2, 3), [-1, 3], ignore_index=-1), IndexError, "label is 3", at_flush=True),
        ],
    ),
    Row(
        "cross_entropy",
        autograd.cross_entropy,
        references.cross_entropy,
        [
            Case(likely(5, 19), ids(5, below=19)),
            Case(likely(5, 3), likely(5, 3)),
            Case(likely(2, 5, 3), ids(2, 5, 1, below=3)),
        ],
        heavy=[Case(likely(301, 233), ids(301, below=233))],
        edges=[Case(Given([[0, 1], [0, 1]]), Given([0, 1], "int32"))],
        bad=[
            Bad(Case(X(5, 3), ids(4, below=3)), ValueError, r"cross_entropy.*\[5,3\].*\[4\]"),
            Bad(Case(X(1, 3), [3]), IndexError, "label is 3", at_flush=True),
        ],
    ),
    paired(
        "binary_cross_entropy",
        likely,
        likely,
        Case(likely(5, 2), flags(5, 2)),
        edges=[Case(Given([0, 0, 1, 1]), Given([0, 1, 0, 1]))],
    ),
    paired(
        "sigmoid_cross_entropy",
        X,
        likely,
        Case(Given([12, -14]), Given([1, 0], "int32")),
        edges=[
            Case(Given([1e4, -1e4]), Given([0, 1])),
            Case(Given([np.inf, -np.inf, 1]), Given([1, 0, 0])),
        ],
    ),
    paired("ranking_loss", X, weights, Case(flipped(5, 3), X(5, 3), 1.5)),
    Row(
        "l1_loss",
        autograd.l1_loss,
        lambda x, t: np.mean(abs(x - t)).reshape(1),
        [Case(X(5, 19), weights(5, 19))],
        ["float32"],
    ),
    Row(
        "huber_loss",
        autograd.huber_loss,
        huber,
        [Case(X(5, 19), weights(5, 19), 0.7)],
        ["float32"],
        bad=[Bad(Case(X(2), X(2), 0), ValueError, "delta must be positive")],
    ),
]

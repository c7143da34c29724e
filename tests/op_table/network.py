"""Softmax, the norms, attention and dropout."""

import numpy as np

from singa_like import autograd, tensor
from tests import references
from tests.op_table.rows import POSITIVE, Bad, Case, Given, Row, X, flags, flipped, weights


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


def training_batch_norm(x, scale, bias):
    autograd.training = True
    return autograd.batch_norm(x, scale, bias, tensor.zeros_like(bias), tensor.ones_like(bias))


def with_channels(x, axis):
    return Case(x, X(x.shape[axis]), X(x.shape[axis]))


def attending(batch, queries, keys, size, *mask, **options):
    shapes = ((queries, size), (keys, size), (keys, size + 1))
    return Case(*(weights(*batch, *shape) for shape in shapes), *mask, **options)


def grouped(x, groups):
    return Case(x, groups, X(x.shape[1]), X(x.shape[1]))


ROWS = [
    softmax("softmax"),
    softmax("log_softmax"),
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
    Row("tensor.softmax", tensor.softmax, references.softmax, [Case(X(5, 19), axis=0)]),
    Row(
        "rms_norm",
        autograd.rms_norm,
        references.rms_norm,
        [
            Case(X(5, 19), X(19)),
            Case(flipped(2, 3, 7), X(7), 0.1),
            Case(X(7), X(7)),
            Case(X(0, 4), X(4)),
        ],
        heavy=[Case(X(7, 75, 131), X(131))],
        edges=[
            Case(Given([0, 0]), X(2)),
            Case(Given([900, -700], "float16"), X(2, dtype="float16")),
        ],
        bad=[Bad(Case(X(2, 3), X(2)), ValueError, r"rms_norm.*scale.*\(2,\)")],
    ),
    Row(
        "group_norm",
        autograd.group_norm,
        references.group_norm,
        [
            grouped(X(2, 6, 3, 5), 3),
            grouped(flipped(2, 4, 7), 1),
            grouped(X(3, 8), 2),
            grouped(X(0, 4, 3), 2),
        ],
        heavy=[grouped(X(4, 36, 21, 23), 4), grouped(flipped(3, 10, 2501), 5)],
        bad=[
            Bad(grouped(X(2, 6, 3), 4), ValueError, "group_norm.*4 groups"),
            Bad(grouped(X(2, 6, 3), 0), ValueError, "group_norm.*0 groups"),
            Bad(Case(X(2, 6, 3), 2, X(2), X(2)), ValueError, r"group_norm.*\(6,\)"),
        ],
    ),
    Row(
        "instance_norm",
        autograd.instance_norm,
        lambda x, scale, bias: references.group_norm(x, x.shape[1], scale, bias),
        [with_channels(x, 1) for x in (X(2, 3, 4, 5), flipped(2, 3, 19), X(0, 2, 3))],
        heavy=[with_channels(X(4, 35, 21, 23), 1)],
        bad=[Bad(with_channels(X(2, 3), 1), ValueError, r"instance_norm\(float32\[2,3\]\)")],
    ),
    Row(
        "dropout_in_evaluation",
        autograd.dropout,
        lambda x, ratio: x,
        [Case(X(3, 19), 0.5)],
        bad=[Bad(Case(X(2), 1.5), ValueError, "dropout.*1.5")],
    ),
]

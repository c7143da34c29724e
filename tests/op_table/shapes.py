"""Ops that only rearrange elements."""

import math

import numpy as np

from singa_like import autograd, tensor
from singa_like.tensor import Tensor
from tests import references
from tests.op_table.rows import ANY, POSITIONS, Bad, Case, Given, Row, Tied, X, flipped, ids


def joining(name, bad):
    return Row(
        f"tensor.{name}",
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


def triangle(name):
    samples = [
        Case(X(2, 5, 19)),
        Case(flipped(5, 4), 1),
        Case(X(4, 5), -2),
        Case(X(3, 3), 9),
        Case(X(0, 3)),
    ]
    edges, bad = [Case(Tied(19, 19))], [Bad(Case(X(3)), ValueError, rf"{name}\(float32\[3\]\)")]
    bad.append(Bad(Case(X(3, 3), 0.5), TypeError, "float"))
    return Row(name, getattr(tensor, name), getattr(np, name), samples, ANY, edges=edges, bad=bad)


def blocks(name, shape, heavy):
    return Row(
        name,
        getattr(autograd, name),
        getattr(references, name),
        [
            Case(X(*shape), 2),
            Case(flipped(*shape), 2, "CRD"),
            Case(X(*shape), 1),
            Case(X(0, *shape[1:]), 2),
        ],
        ANY,
        heavy=[Case(X(*heavy), 3)],
        bad=[
            Bad(Case(X(*shape), 5), ValueError, f"{name}.*blocks of 5"),
            Bad(Case(X(*shape), 2, "RCD"), ValueError, f"{name}.*RCD"),
            Bad(Case(X(4, 4), 2), ValueError, rf"{name}\(float32\[4,4\]\)"),
        ],
    )


def split_piece(x, axis, parts, count=None):
    return np.split(x, np.cumsum(parts or [-(-x.shape[axis] // count)] * count), axis)[1]


ROWS = [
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
    Row(
        "autograd.cat",
        lambda *xs, axis: autograd.cat(xs, axis),
        lambda *xs, axis: np.concatenate(xs, axis),
        [Case(X(3, 19), flipped(3, 2), axis=-1)],
    ),
    joining("stack", Bad(Case(X(2, 3), X(2, 4)), ValueError, r"stack.*\[2,4\]")),
    Row("Tensor.reshape", Tensor.reshape, np.reshape, [Case(flipped(4, 6), -1)]),
    Row("Tensor.transpose", Tensor.transpose, np.transpose, [Case(X(2, 3, 4), (1, -1, 0))]),
    Row("tensor.transpose", tensor.transpose, np.transpose, [Case(X(2, 3, 4))]),
    Row("contiguous", tensor.contiguous, np.copy, [Case(flipped(3, 5))]),
    Row("Tensor.repeat", Tensor.repeat, np.repeat, [Case(X(2, 3), 2, 0)]),
    Row(
        "repeat",
        tensor.repeat,
        np.repeat,
        [
            Case(X(3, 19), 2, -1),
            Case(flipped(3, 4), [2, 0, 3], 0),
            Case(flipped(2, 3), 2),
            Case(X(), 3),
            Case(X(2, 3), 0, 1),
            Case(X(0, 3), 2, 0),
        ],
        ANY,
        bad=[
            Bad(Case(X(2, 3), [1, 2], 1), ValueError, "repeat.*one count or 3"),
            Bad(Case(X(2), -1), ValueError, "repeat.*negative"),
            Bad(Case(X(2), 1, 1), ValueError, "repeat.*axis 1"),
        ],
    ),
    triangle("tril"),
    triangle("triu"),
    Row(
        "shape",
        autograd.shape,
        lambda x: np.array(x.shape),
        [Case(X(3, 19)), Case(X()), Case(X(0, 3))],
        **POSITIONS,
    ),
    Row(
        "constant_of_shape",
        autograd.constant_of_shape,
        lambda x, value=0: np.full(x.astype(int), float(value)),
        [Case(Given([2, 3]), 1.5), Case(Given([2, 0])), Case(Given([]), 7)],
        ("int64", "float32"),
        bad=[
            Bad(Case(Given([2, -1])), ValueError, "negative"),
            Bad(Case(Given([2.5], "float32")), ValueError, "constant_of_shape.*whole"),
            Bad(Case(Given([np.nan], "float32")), ValueError, "constant_of_shape.*whole"),
            Bad(Case(Given([2]), [1, 2]), ValueError, "constant_of_shape.*one value"),
        ],
        differentiable=False,
        result=lambda _: "float32",
    ),
    Row(
        "squeeze",
        autograd.squeeze,
        lambda x, axis=None: np.squeeze(x, axis or None),
        [
            Case(X(1, 3, 1, 5)),
            Case(flipped(1, 3, 1, 5), -2),
            Case(X(1, 3, 1), (0, 2)),
            Case(X(1, 1), []),
            Case(X()),
            Case(X(0, 1)),
        ],
        ANY,
        bad=[
            Bad(Case(X(2, 1), 0), ValueError, "squeeze.*extent 1"),
            Bad(Case(X(2, 1), 2), ValueError, "squeeze.*axis 2"),
        ],
    ),
    Row(
        "unsqueeze",
        autograd.unsqueeze,
        lambda x, axis=-1: np.expand_dims(x, axis),
        [Case(X(3, 5)), Case(flipped(3, 5), (-1, 0, 2)), Case(X(), 0), Case(X(0, 3), 1)],
        ANY,
        bad=[
            Bad(Case(X(2), 2), ValueError, "unsqueeze.*axis 2"),
            Bad(Case(X(2), (0, -3)), ValueError, "unsqueeze.*twice"),
        ],
    ),
    Row(
        "slice",
        autograd.slice,
        references.sliced,
        [
            Case(X(5, 19), [1, -15], [4, 99]),
            Case(flipped(5, 7), [2**63 - 1], [-(2**63)], [-1], [-2]),
            Case(X(5, 7), [-99, 0], [-99, 7], [1, 0], [-1, 3]),
            Case(X(5, 7), [3], [1]),
            Case(X(0, 3), [-1], [-9], [0], [-1]),
            Case(X(), [], []),
        ],
        ANY,
        bad=[
            Bad(Case(X(4), [0], [4], [0], [0]), ValueError, "slice.*step"),
            Bad(Case(X(4, 4), [0, 0], [4]), ValueError, "slice.*an end"),
            Bad(Case(X(4), [0], [4], [1]), ValueError, "slice.*axis 1"),
        ],
    ),
    Row(
        "autograd.split",
        lambda *args: autograd.split(*args)[1],
        split_piece,
        [
            Case(X(3, 19), -1, [4, 9, 6]),
            Case(flipped(7, 3), 0, None, 2),
            Case(X(4, 3), 0, [4, 0], 2),
            Case(X(0, 3), 0, None, 2),
        ],
        ANY,
        bad=[
            Bad(Case(X(5), 0, [2, 2]), ValueError, r"split.*\(2, 2\)"),
            Bad(Case(X(5), 0, [6, -1]), ValueError, r"split.*\(6, -1\)"),
            Bad(Case(X(5), 0, [2, 3], 3), ValueError, "split.*num_output 3"),
            Bad(Case(X(5), 0, None), ValueError, "split"),
        ],
    ),
    Row(
        "expand",
        autograd.expand,
        lambda x, shape: x * np.ones(shape, x.dtype),
        [
            Case(X(3, 1), (2, 1, 19)),
            Case(flipped(3, 5), (1,)),
            Case(X(), (2, 3)),
            Case(X(1, 3), (0, 1)),
        ],
        ANY,
        bad=[
            Bad(Case(X(2, 3), (4,)), ValueError, r"expand\(float32\[2,3\]\).*\(4,\)"),
            Bad(Case(X(2), (-1,)), ValueError, "negative"),
        ],
    ),
    Row(
        "tile",
        autograd.tile,
        np.tile,
        [
            Case(X(3, 5), (2, 3)),
            Case(flipped(3, 5), 2),
            Case(X(3), (2, 1, 2)),
            Case(X(), (3,)),
            Case(X(2, 3), (0, 2)),
        ],
        ANY,
        heavy=[Case(X(31, 47), (7, 9))],
        bad=[Bad(Case(X(2), -1), ValueError, "negative")],
    ),
    Row(
        "pad",
        autograd.pad,
        references.pad,
        [
            Case(X(3, 19), "constant", [1, 2, 0, 3], 1),
            Case(flipped(4, 5), "constant", [-1, 2, 1, -3]),
            *(Case(X(3, 4), mode, [1, 6, 2, -1]) for mode in ("reflect", "edge", "wrap")),
            Case(X(1, 2), "reflect", [2, 0, 1, 0]),
            Case(X(0, 2), "constant", [1, 0, 1, 1], 1),
            Case(X(0, 2), "edge", [0, 1, 0, 1]),
            Case(X(), "constant", []),
        ],
        ANY,
        heavy=[
            Case(X(2, 9, 61, 67), mode, [0, 0, 2, 3, 0, 0, 1, 4])
            for mode in ("constant", "reflect")
        ],
        edges=[Case(X(3), "constant", [1, 1], fill) for fill in (np.nan, -np.inf)],
        bad=[
            Bad(Case(X(3), "mirror", [1, 1]), ValueError, "pad.*reflect"),
            Bad(Case(X(3), "edge", [1]), ValueError, "pad.*2 pads"),
            Bad(Case(X(3), "edge", [-2, -2]), ValueError, "pad.*crop"),
            Bad(Case(X(0), "edge", [1, 1]), ValueError, "pad.*no elements"),
            Bad(Case(X(3), "constant", [1, 1], [1, 2]), ValueError, "pad.*one number"),
            Bad(Case(ids(3, below=3), "constant", [1, 1], np.nan), ValueError, "NaN"),
        ],
    ),
    blocks("depth_to_space", (2, 8, 3, 4), (2, 27, 33, 41)),
    blocks("space_to_depth", (2, 3, 4, 6), (2, 3, 99, 123)),
    Row(
        "swapaxes",
        Tensor.swapaxes,
        np.swapaxes,
        [Case(X(2, 3, 4), 0, -1), Case(X(2, 3), 1, 1)],
        ["float32"],
        bad=[Bad(Case(X(2, 3), 0, 2), ValueError, "swapaxes.*axis 2")],
    ),
    Row(
        "flatten_method",
        Tensor.flatten,
        lambda x, start=0: x.reshape(*x.shape[:start], -1),
        [Case(X(2, 3, 4), -2), Case(X())],
        ["float32"],
        bad=[Bad(Case(X(2, 3), 2), ValueError, "flatten.*axis 2")],
    ),
    Row("squeeze_method", Tensor.squeeze, np.squeeze, [Case(X(1, 3, 1))], ["float32"]),
    Row("unsqueeze_method", Tensor.unsqueeze, np.expand_dims, [Case(X(3), -1)], ["float32"]),
]

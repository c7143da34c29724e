"""Reading and writing at given positions."""

import operator

import numpy as np

from singa_like import autograd
from singa_like.tensor import Tensor
from tests import references
from tests.op_table.rows import (
    ANY,
    NUMBERS,
    POSITIONS,
    SPECIAL,
    Bad,
    Case,
    Given,
    Row,
    X,
    flags,
    flipped,
    ids,
)


def assign(x, key, values):
    x = x.clone() if isinstance(x, Tensor) else x.copy()
    x[key] = values
    return x


def signed_ids(*shape, below):
    return X(*shape, span=(-below, below), dtype="int64")


def scattering(name, dtypes):
    return Row(
        name,
        getattr(autograd, name),
        getattr(references, name),
        [
            Case(X(5, 19), signed_ids(7, 19, below=5), X(7, 19)),
            Case(flipped(3, 4, 5), signed_ids(2, 3, 9, below=5), flipped(2, 3, 9), -1),
            Case(X(4, 3), ids(2, 3, below=4), 1.5),
            Case(X(4, 3), ids(0, 3, below=4), X(0, 3)),
            Case(X(0, 3), ids(0, 2, below=3), X(0, 2), 1),
        ],
        dtypes,
        heavy=[
            Case(X(301, 233), signed_ids(290, 300, below=233), X(290, 300), 1),
            Case(X(7, 23), ids(3001, 23, below=7), X(3001, 23)),
        ],
        bad=[
            Bad(Case(X(4), [4], X(1)), IndexError, f"{name}.* 4,", at_flush=True),
            Bad(Case(X(4), [0, 1], X(3)), ValueError, rf"{name}.*shape \(2,\), not \(3,\)"),
            Bad(Case(X(4), X(1), X(1)), TypeError, f"{name}.*float32"),
            Bad(Case(X(4, 2), [0], X(1)), ValueError, f"{name}.*axes"),
        ],
    )


ROWS = [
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
        "gather",
        autograd.gather,
        lambda x, axis, indices: np.take(x, np.array(indices, int), axis),
        [
            Case(X(5, 19), -1, signed_ids(2, 7, below=19)),
            Case(flipped(3, 4, 5), 1, [3, -1, 0]),
            Case(X(4, 3), 0, 2),
            Case(X(4, 3), 0, (1, 1)),
            Case(X(4, 3), 1, []),
            Case(X(4), 0, ids(below=4)),
        ],
        ANY,
        heavy=[Case(X(9, 50, 67), 1, signed_ids(130, below=50))],
        bad=[
            Bad(Case(X(4, 2), 0, [-5]), IndexError, "-5"),
            Bad(Case(X(4, 2), 2, [0]), ValueError, "gather.*axis 2"),
            *(
                Bad(Case(X(2), 0, wrong), TypeError, "gather.*integer")
                for wrong in (flags(2), [True, False], None, np.s_[:], X(2))
            ),
        ],
    ),
    Row(
        "gather_elements",
        autograd.gather_elements,
        lambda x, indices, axis=0: x[references.places(indices, axis)],
        [
            Case(X(5, 19), signed_ids(7, 19, below=5)),
            Case(flipped(3, 4, 5), signed_ids(2, 3, 9, below=5), -1),
            Case(X(4, 3), ids(0, 3, below=4)),
            Case(X(0, 3), ids(0, 2, below=3), 1),
        ],
        ANY,
        heavy=[
            Case(flipped(301, 233), signed_ids(290, 300, below=233), 1),
            Case(X(7, 23), ids(3001, 23, below=7)),
        ],
        bad=[
            Bad(Case(X(4), [4]), IndexError, "gather_elements.* 4,", at_flush=True),
            Bad(Case(X(4, 2), ids(1, 3, below=4)), ValueError, "gather_elements.*axis 0"),
            Bad(Case(X(4), X(2)), TypeError, "gather_elements.*float32"),
        ],
    ),
    scattering("scatter_elements", ANY),
    scattering("scatter_add", NUMBERS),
    Row(
        "onehot",
        autograd.onehot,
        references.onehot,
        [
            Case(-1, signed_ids(3, 19, below=7), 5, X(2)),
            Case(0, ids(3, 4, below=5), 5, X(2)),
            Case(1, ids(0, 4, below=5), 5, X(2)),
            Case(0, ids(below=3), 3, X(2)),
        ],
        bad=[
            Bad(Case(2, ids(3, below=2), 2), ValueError, "onehot.*axis 2"),
            Bad(Case(0, ids(3, below=2), 0), ValueError, "onehot.*depth"),
            Bad(Case(0, ids(3, below=2), 2, [1]), ValueError, "onehot.*two values"),
        ],
    ),
    Row(
        "onehot_of_numbers",
        autograd.onehot,
        references.onehot,
        [Case(1, X(3, 4, span=(0, 2)), 5), Case(-1, X(7, span=(-1, 1)), 300, [-1.0, 2.5])],
        ("int32", "uint8", "float32"),
        differentiable=False,
        result=lambda _: "float32",
    ),
    Row(
        "nonzero",
        autograd.nonzero,
        lambda x: np.array(np.nonzero(x)),
        [
            Case(Given([[0, 1, 2], [3, 0, 0]])),
            Case(flipped(2, 3, 2)),
            Case(X(0, 3)),
            Case(Given([0, 0])),
        ],
        ANY,
        edges=[Case(Given(SPECIAL))],
        **POSITIONS,
    ),
]

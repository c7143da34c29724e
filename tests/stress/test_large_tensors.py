"""Tensors whose indices do not fit in 32 bits."""

import resource

import numpy as np
import pytest

from singa_like import device, tensor

pytestmark = pytest.mark.one_device

ROWS, COLUMNS = 32_771, 65_537
SIZE = ROWS * COLUMNS
MARKS = {5: 3, 2**31 - 1: 4, 2**31: 5, 2**31 + 77: 9, SIZE - 1: 7}
"""The places that do not hold 1."""


@pytest.fixture(scope="module")
def large():
    """Also bounds the memory, so that a copy in a wider type fails and does not swap."""
    limits = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (9 << 30, limits[1]))
    ones = tensor.full((SIZE,), 1, dtype=np.uint8)
    ones._read()[list(MARKS)] = list(MARKS.values())
    yield ones
    ones.reset_like(tensor.ones((1,)))
    device.get_default_device().ResetGraph()
    resource.setrlimit(resource.RLIMIT_DATA, limits)


@pytest.fixture
def x(large, graph):
    return large


def marks_of(t, usual=1):
    """Reads a piece at a time, to need no copy of the whole."""
    found, flat, piece = {}, t._read().reshape(-1), 1 << 24
    for start in range(0, len(flat), piece):
        if (part := flat[start : start + piece]).min() != usual or part.max() != usual:
            found |= {start + int(at): int(part[at]) for at in np.flatnonzero(part != usual)[:9]}
    return found


@pytest.mark.usefixtures("x")
def test_fill_and_assignment():
    x = tensor.full((SIZE,), 1, dtype=np.uint8)
    for place in list(MARKS)[-2:]:
        x[place] = MARKS[place]
    assert marks_of(x) == dict(list(MARKS.items())[-2:])


def test_elementwise(x):
    assert marks_of(x * x + 2, 3) == {place: mark**2 + 2 for place, mark in MARKS.items()}


def test_reductions(x):
    assert (int(x.max()), int(x.argmax())) == (9, 2**31 + 77)
    for axis in (0, 1):
        expected = np.ones((COLUMNS, ROWS)[axis], np.uint8)
        for place, mark in MARKS.items():
            np.maximum.at(expected, divmod(place, COLUMNS)[1 - axis], mark)
        np.testing.assert_array_equal(x.reshape((ROWS, COLUMNS)).max(axis).numpy(), expected)


def test_a_sum(x):
    assert int(x.sum()) == SIZE + sum(MARKS.values()) - len(MARKS)


def test_slices_and_gathers(x):
    assert x[2**31 - 2 : 2**31 + 2].numpy().tolist() == [1, 4, 5, 1]
    assert (x[:: 2**31] + 1).numpy().tolist() == [2, 6]
    assert marks_of(x[::-1] + 0) == {SIZE - 1 - place: mark for place, mark in MARKS.items()}
    places = np.tile([*MARKS, -1], 50_000)
    assert x[places].numpy().tolist() == [*MARKS.values(), 7] * 50_000
    assert x.reshape((ROWS, COLUMNS))[np.array([ROWS - 1, 0])].numpy()[:, -1].tolist() == [7, 1]
    with pytest.raises(IndexError):
        x[tensor.from_numpy(np.array([SIZE]))].numpy()


def test_transposition(x):
    moved = {place % COLUMNS * ROWS + place // COLUMNS: mark for place, mark in MARKS.items()}
    assert marks_of(x.reshape((ROWS, COLUMNS)).T().reshape((-1,))) == moved

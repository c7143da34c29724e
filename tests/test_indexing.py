"""Getting and setting with random keys, against NumPy."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from singa_like import tensor
from tests.support import assert_same, mode, seeded


@st.composite
def advanced_keys(draw, shape):
    """Arrays that broadcast together, or one mask, among slices, integers and new axes."""
    key = [draw(st.slices(n) | st.integers(-n, n - 1)) for n in shape]
    if draw(st.booleans()):
        first = draw(st.integers(0, len(shape) - 1))
        last = draw(st.integers(first + 1, len(shape)))
        key[first:last] = [draw(arrays.arrays(bool, shape[first:last]))]
    else:
        for axis in draw(st.sets(st.integers(0, len(shape) - 1), min_size=1)):
            extents = draw(st.sampled_from([(), (1,), (3,), (2, 1), (2, 3)]))
            indices = st.integers(-shape[axis], shape[axis] - 1)
            key[axis] = draw(arrays.arrays(np.int64, extents, elements=indices))
    if draw(st.booleans()):
        key.insert(draw(st.integers(0, len(key))), draw(st.sampled_from([None, ...])))
    return tuple(key)


@st.composite
def indexed(draw):
    if draw(st.booleans()):
        shape = draw(arrays.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=5))
        key = draw(arrays.basic_indices(shape, allow_newaxis=True))
    else:
        shape = draw(arrays.array_shapes(max_dims=4, max_side=4))
        key = draw(advanced_keys(shape))
    return np.arange(math.prod(shape), dtype=np.float32).reshape(shape), key


def with_tensors(key):
    if not isinstance(key, tuple):
        return key
    return tuple(tensor.from_numpy(k) if isinstance(k, np.ndarray) else k for k in key)


def check_get_and_set(array, key, as_tensors):
    x, own_key = tensor.from_numpy(array), with_tensors(key) if as_tensors else key
    expected, after = np.array(array[key]), array.copy()
    values = -1 - np.arange(expected.size, dtype=np.float32).reshape(expected.shape)
    after[key] = values
    part = x[own_key]
    x[own_key] = tensor.from_numpy(values)
    assert_same(part, expected)
    assert_same(x, after)


@seeded(400)
@given(indexed(), st.booleans())
def test_eager_indexing(case, as_tensors):
    check_get_and_set(*case, as_tensors)


@seeded(50)
@given(indexed(), st.booleans())
def test_graph_indexing(case, as_tensors):
    with mode(graph=True):
        check_get_and_set(*case, as_tensors)


def test_chained_assignment_is_refused(graph):
    with pytest.raises(TypeError, match=r"t\[0, 1\] = v"):
        tensor.zeros((2, 2))[0][1] = 1


def test_augmented_assignment(graph):
    x = tensor.arange(4.0)
    x[1:3] += 10
    x[[0, 3]] *= 2
    assert x.numpy().tolist() == [0, 11, 12, 6]


@pytest.mark.parametrize("index", [4, -5, 2**40])
def test_an_index_tensor_out_of_range_raises(graph, index):
    with pytest.raises(IndexError, match=f"is {index},"):
        tensor.ones((4, 2))[tensor.from_numpy(np.array([0, index]))].numpy()


def test_a_huge_unsigned_index_does_not_count_from_the_end(graph):
    with pytest.raises(IndexError):
        tensor.ones((4, 2))[tensor.from_numpy(np.array([2**64 - 1], np.uint64))].numpy()

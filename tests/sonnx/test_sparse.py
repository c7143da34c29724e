"""Sparse initializers and Constant values."""

import numpy as np
import pytest
from onnx import helper, numpy_helper

from singa_like import sonnx
from singa_like.sonnx import sparse
from tests.support import assert_same

pytestmark = [pytest.mark.one_device, pytest.mark.parametrize("as_nodes", [False, True])]


def model_of(as_nodes, shape, indices, values=(5, 7), names="a"):
    values, indices = np.array(values, np.float32), numpy_helper.from_array(np.array(indices))
    tensors = {
        name: helper.make_sparse_tensor(numpy_helper.from_array(values, name), indices, shape)
        for name in names
    }
    nodes = [helper.make_node("Constant", [], [n], sparse_value=t) for n, t in tensors.items()]
    graph = helper.make_graph(
        [*nodes * as_nodes, helper.make_node("Sum", list(names), ["y"])],
        "sparse",
        [],
        [helper.make_empty_tensor_value_info("y")],
        sparse_initializer=[] if as_nodes else list(tensors.values()),
    )
    return helper.make_model(graph)


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_they_become_dense(as_nodes, indices):
    (y,) = sonnx.prepare(model_of(as_nodes, (2, 3), indices)).run([])
    assert_same(y, np.array([[0, 5, 0], [0, 0, 7]], np.float32))


@pytest.mark.parametrize("shape", [(2**30,), (2**62, 2**62)])
def test_a_huge_one_is_refused(as_nodes, shape):
    with pytest.raises(sonnx.UnsupportedError, match=r"sparse tensor 'a'.*bytes when dense"):
        sonnx.prepare(model_of(as_nodes, shape, [1, 5]))


def test_a_model_has_one_allowance_beyond_what_it_stores(as_nodes, monkeypatch):
    monkeypatch.setattr(sparse, "_SPARE_BYTES", 2000)
    sonnx.prepare(model_of(as_nodes, (1000,), [1, 5]))
    sonnx.prepare(model_of(as_nodes, (1000,), range(4), range(4), "abc"))
    with pytest.raises(sonnx.UnsupportedError, match="sparse tensor 'b'"):
        sonnx.prepare(model_of(as_nodes, (1000,), [1, 5], names="ab"))


@pytest.mark.parametrize("indices", [[1], [0, 1, 2], [-1, 0], [0, 6], [[0, 1], [0, 3]], [0.0, 1.0]])
def test_indices_must_fit_the_values_and_the_shape(as_nodes, indices):
    with pytest.raises(sonnx.ModelError, match="sparse tensor 'a'"):
        sonnx.prepare(model_of(as_nodes, (2, 3), indices))

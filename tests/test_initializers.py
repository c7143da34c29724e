"""The distributions that weights are drawn from."""

import functools

import numpy as np
import pytest

from singa_like import device, initializer, tensor
from tests.support import assert_close, assert_same, parameter


@pytest.mark.parametrize(
    ("shape", "fan_in", "fan_out"), [((300, 100), 300, 100), ((50, 100, 2, 3), 600, 300)]
)
def test_each_has_its_variance_and_shape(graph, shape, fan_in, fan_out):
    for fill, variance, is_uniform in [
        (initializer.glorot_normal, 2 / (fan_in + fan_out), False),
        (initializer.glorot, 2 / (fan_in + fan_out), False),
        (initializer.glorot_uniform, 2 / (fan_in + fan_out), True),
        (initializer.xavier, 2 / (fan_in + fan_out), True),
        (initializer.he_normal, 2 / fan_in, False),
        (initializer.msra, 2 / fan_in, False),
        (initializer.he_uniform, 2 / fan_in, True),
        (initializer.lecun_normal, 1 / fan_in, False),
        (initializer.lecun_uniform, 1 / fan_in, True),
        (functools.partial(initializer.gaussian, fan_in=8), 2 / 8, False),
        (functools.partial(initializer.gaussian, fan_in=8, fan_out=2), 2 / 5, False),
        (functools.partial(initializer.uniform, fan_out=8), 1 / 8, True),
    ]:
        weight = parameter(np.ones(shape))
        assert fill(weight) is weight
        assert (weight.stores_grad, weight.creator) == (True, None)
        values = weight.numpy() / variance**0.5
        assert (values.mean(), values.std()) == pytest.approx((0, 1), abs=0.02)
        assert abs(values).max() <= 3**0.5 + 1e-5 if is_uniform else abs(values).max() > 3


@pytest.mark.parametrize("shape", [(4, 4), (3, 7), (7, 3), (4, 2, 3)])
def test_orthogonal(graph, shape):
    matrix = initializer.orthogonal(tensor.Tensor(shape), 2).numpy().reshape(shape[0], -1)
    wide = matrix if len(matrix) <= matrix.shape[1] else matrix.T
    assert_close(wide @ wide.T, 4 * np.eye(len(wide)))


def test_orthogonal_follows_the_seed_and_favours_no_sign():
    def corners():
        device.get_default_device().SetRandSeed(3)
        return [initializer.orthogonal(tensor.Tensor((2, 2))).numpy()[0, 0] for _ in range(20)]

    assert corners() == corners()
    assert set(np.sign(corners())) == {-1, 1}


def test_eye(graph):
    assert_same(initializer.eye(tensor.ones((2, 3))), np.eye(2, 3, dtype=np.float32))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
@pytest.mark.parametrize("shape", [(3, 2), (0, 2), (2, 0)])
def test_the_type_is_kept(graph, shape, dtype):
    for fill in (initializer.he_uniform, initializer.glorot, initializer.orthogonal):
        values = fill(tensor.Tensor(shape, dtype=dtype)).numpy()
        assert (values.shape, values.dtype.name, values.all()) == (shape, dtype, True)


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda: initializer.he_normal(np.ones((2, 2))), TypeError, "ndarray"),
        (lambda: initializer.he_normal(tensor.arange(4)), TypeError, "floating-point"),
        (lambda: initializer.gaussian(tensor.ones((2,))), ValueError, "fan_in or fan_out"),
        (lambda: initializer.uniform(tensor.ones((2,)), -1, 3), ValueError, "fan_in or fan_out"),
        (lambda: initializer.eye(tensor.ones((2,))), ValueError, "not a matrix"),
        (lambda: initializer.orthogonal(tensor.ones((2,))), ValueError, "two axes"),
    ],
)
def test_misuse_raises(action, error, message):
    with pytest.raises(error, match=message):
        action()

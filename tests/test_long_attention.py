"""Attention over more keys than the cache holds, which the CPU takes in runs."""

import numpy as np
import pytest

from singa_like import autograd, device, tensor
from tests import references
from tests.support import assert_close, device_like, normal, parameter

pytestmark = pytest.mark.one_device


def expected_gradients(q, k, v, mask, causal, dy):
    """Of the queries, keys and values, and of the scores."""
    weights = references.attention(q, k, np.eye(k.shape[-2]), mask, causal)
    dweights = dy @ v.swapaxes(-1, -2)
    dscores = weights * (dweights - (weights * dweights).sum(-1, keepdims=True))
    dproducts = dscores / np.sqrt(q.shape[-1])
    return dproducts @ k, dproducts.swapaxes(-1, -2) @ q, weights.swapaxes(-1, -2) @ dy, dscores


def hiding_whole_runs(queries, keys):
    mask = normal(queries, keys) > 0
    mask[0], mask[1, :200], mask[2, 50:] = False, False, False
    return mask


@pytest.mark.filterwarnings("ignore:invalid value")  # NumPy's, for a query with no key.
@pytest.mark.parametrize(
    ("queries", "keys", "causal", "mask"),
    [
        (70, 300, False, hiding_whole_runs(70, 300)),
        (290, 330, True, normal(290, 330) * 30),
        (330, 290, True, normal(2, 1, 290)),
    ],
    ids=["hidden runs", "unseen keys", "more queries"],
)
def test_runs_of_keys_give_the_values_and_gradients_of_the_whole(queries, keys, causal, mask):
    device.set_default_device(small_cache := device_like("neon"))
    small_cache.EnableGraph(True)
    shapes = (queries, 24), (keys, 24), (keys, 16), (queries, 16)
    *arrays, dy = (normal(2, *shape, seed=n).astype(np.float64) for n, shape in enumerate(shapes))
    leaves = [parameter(x) for x in (*arrays, mask) if x.dtype != bool]
    y = autograd.attention(*leaves, *[tensor.from_numpy(mask)] * (len(leaves) == 3), causal=causal)
    found = autograd.grad(y, leaves, dy)

    assert_close(y, references.attention(*arrays, mask, causal))
    *expected, dscores = expected_gradients(*arrays, mask, causal, dy)
    expected.append(dscores.sum(1, keepdims=True) if mask.ndim == 3 else dscores.sum(0))
    for gradient, wanted in zip(found, expected, strict=False):
        assert_close(gradient, wanted)


def test_memory_is_linear_in_the_length():
    device.set_default_device(dev := device_like("avx2"))
    dev.EnableGraph(True)
    length, leaves = 2048, [parameter(normal(1, 2048, 32, seed=seed)) for seed in range(3)]
    gradients = autograd.grad(autograd.attention(*leaves), leaves)
    assert_close(gradients[2].sum(1), np.full((1, 32), length))
    assert dev.stats()["arena_bytes"] < length * length * 4 / 2

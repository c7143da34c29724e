"""Random numbers: the generator's known answers, the distributions and the streams."""

import numpy as np
import pytest

from singa_like import autograd, device, tensor
from singa_like.ir.graph import Op
from singa_like.ops.random import philox
from singa_like.tensor.base import apply
from tests.support import assert_close, assert_same, mode, parameter

COUNT = 200_000


class PhiloxWords(Op):
    def expand(self, seed, draw, *, count):
        return philox(seed, draw, (count,))


def scalar_philox(counter, key):
    """Philox4x32-10, after Salmon, Moraes, Dror and Shaw (2011)."""
    for _ in range(10):
        high_0, low_0 = divmod(0xD2511F53 * counter[0], 2**32)
        high_1, low_1 = divmod(0xCD9E8D57 * counter[2], 2**32)
        counter = [high_1 ^ counter[1] ^ key[0], low_1, high_0 ^ counter[3] ^ key[1], low_0]
        key = [(key[0] + 0x9E3779B9) % 2**32, (key[1] + 0xBB67AE85) % 2**32]
    return counter


def library_philox(seed, draw, count):
    operands = [tensor.from_numpy(np.array(n, np.uint64)) for n in (seed, draw)]
    others = []
    first = apply(PhiloxWords("philox"), *operands, others=others, count=count)
    return np.stack([first, *others], 1).tolist()


def test_philox_known_answers(graph):
    assert library_philox(0, 0, 1) == [[0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]]
    # No tensor is long enough to reach this published counter, so it vouches for the formula above.
    counter, key = [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344], [0xA4093822, 0x299F31D0]
    assert scalar_philox(counter, key) == [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1]
    expected = [scalar_philox([n, 0, *counter[2:]], key) for n in range(37)]
    assert library_philox(0x299F31D0_A4093822, 0x03707344_13198A2E, 37) == expected


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize(
    ("fill", "mean", "spread"),
    [
        (lambda t: t.uniform(-1, 5), 2, 3**0.5),
        (lambda t: t.gaussian(1, 2), 1, 2),
        (lambda t: t.bernoulli(0.2), 0.2, 0.4),
    ],
    ids=["uniform", "gaussian", "bernoulli"],
)
def test_distributions(fill, mean, spread, dtype):
    values = fill(tensor.zeros((COUNT,), dtype=dtype)).numpy().astype(np.float64)
    assert abs(values.mean() - mean) < 5 * spread / COUNT**0.5
    assert abs(values.std() - spread) < 0.01 * spread


def test_uniform_never_rounds_up_to_one():
    values = tensor.zeros((COUNT,), dtype="float16").uniform(0, 1).numpy()
    assert 0 <= values.min() < values.max() < 1


def test_both_modes_draw_the_same_stream():
    def draws(graph):
        device.get_default_device().SetRandSeed(3)
        with mode(graph=graph):
            tensor.random((2,))  # Unused, but it must still take its turn.
            return tensor.random((5, 7)), tensor.random((5, 7)), tensor.zeros((19,)).gaussian(0, 1)

    eager, graph = draws(graph=False), draws(graph=True)
    assert_same(graph[:2], eager[:2])
    assert_close(graph[2], eager[2])
    assert not np.array_equal(eager[0], eager[1])


@pytest.mark.parametrize("ratio", [0, 0.25, 1])
def test_dropout_scales_what_it_keeps_and_its_gradient_follows(graph, ratio):
    x = parameter(np.ones(COUNT))
    assert_same(autograd.dropout(x, ratio), x)
    autograd.training = True
    y = autograd.dropout(x, ratio)
    assert_same(autograd.grad(y, [x])[0], y)
    kept = y.numpy()[y.numpy() != 0]
    assert abs(kept.size / COUNT - (1 - ratio)) < 0.005
    assert_close(kept * (1 - ratio), np.ones(kept.size))


def test_dropout_refuses_a_bad_ratio():
    with pytest.raises(ValueError, match=r"dropout.*1\.5"):
        autograd.dropout(tensor.ones((2,)), 1.5)


def test_new_random_tensors_have_their_distributions():
    normal = tensor.randn_like(tensor.randn((COUNT,))).numpy()
    assert np.allclose([normal.mean(), normal.std()], [0, 1], atol=0.01)
    values, counts = np.unique(tensor.randint(-1, 3, (COUNT,)).numpy(), return_counts=True)
    assert values.tolist() == [-1, 0, 1, 2]
    assert np.allclose(counts / COUNT, 0.25, atol=0.01)
    with pytest.raises(ValueError, match=r"randint: \[3, 3\)"):
        tensor.randint(3, 3, (1,))


def test_categorical_follows_the_softmax():
    logits = tensor.zeros((COUNT, 1)) + np.array([-np.inf, 0, np.log(3)], "float32")
    never, seldom, _ = np.bincount(tensor.categorical(logits).numpy()) / COUNT
    assert never == 0
    assert abs(seldom - 0.25) < 0.01

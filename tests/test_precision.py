"""Mixed precision rounds the factors of products, in both passes and both modes, and no more."""

import numpy as np
import pytest

from singa_like import autograd, layer, module, opt, tensor
from tests.support import assert_close, assert_same, batch, normal, parameter, randn

PRECISIONS = ["bfloat16", "tf32"]


def rounded(x, precision):
    if precision == "bfloat16":
        return x.astype("bfloat16").astype(np.float64)
    fraction, exponent = np.frexp(x.astype(np.float64))
    return np.ldexp(np.rint(fraction * 2048), exponent - 11)


class Function(module.Module):
    def __init__(self, function, inputs, precision, graph):
        self.function = function
        self.compile(inputs, use_graph=graph, precision=precision)

    def forward(self, *inputs):
        return self.function(*inputs)


def test_bfloat16_rounds_factors_and_results_in_both_passes(graph):
    a, b, dy = normal(9, 40), normal(40, 7, seed=1), normal(9, 7, seed=2)
    x, w = parameter(a), parameter(b)
    y = Function(lambda x, w: x @ w, [x, w], "bfloat16", graph)(x, w)
    # Backward runs outside the Module.
    found = [y, *autograd.grad(y, [x, w], tensor.from_numpy(dy))]
    a, b, dy = (rounded(each, "bfloat16") for each in (a, b, dy))
    for result, exact in zip(found, [a @ b, dy @ b.T, a.T @ dy], strict=True):
        assert result.dtype == "float32"
        assert_same(result.numpy().astype(np.float64), rounded(exact, "bfloat16"))


def test_tf32_keeps_ten_bits_of_each_factor_at_least(graph):
    a, b = normal(64, 64), normal(64, 64, seed=1)
    x, w = parameter(a), parameter(b)
    y = Function(lambda x, w: x @ w, [x, w], "tf32", graph)(x, w)
    assert_close(y, rounded(a, "tf32") @ rounded(b, "tf32"))


@pytest.mark.parametrize("precision", PRECISIONS)
def test_all_else_stays_in_float32(graph, precision):
    x = randn(5, 300)
    function = Function(lambda x: autograd.softmax(x * x, -1).sum(0), [x], precision, graph)
    assert_same(function(x), Function(function.function, [x], "float32", graph)(x))
    assert_close(x @ x.T(), normal(5, 300).astype(np.float64) @ normal(5, 300).T)


class Everything(module.Module):
    """Has each kind of product."""

    def __init__(self):
        self.conv, self.norm = layer.Conv1d(8, 3, padding=1), layer.LayerNorm()
        self.rnn, self.out = layer.GRU(6, 8), layer.Linear(3)
        self.set_optimizer(opt.SGD(0.1))

    def forward(self, x):
        x = self.conv(x.reshape((-1, 1, 6)))
        x = self.norm(self.rnn(x.transpose((1, 0, 2)))[0]).transpose((1, 0, 2))
        return self.out(autograd.attention(x, x, x, causal=True).mean(1))

    def train_one_batch(self, x, y, reads=False):
        scores = self.forward(x)
        if reads:
            scores.numpy()
        loss = autograd.softmax_cross_entropy(scores, y)
        self.optimizer(loss)
        return loss


def losses(precision, *, graph, reads=False):
    x, y = batch(8)
    x.device.SetRandSeed(0)
    model = Everything()
    model.compile([x], use_graph=graph, precision=precision)
    found = [float(model(x, y, reads)) for _ in range(3)]
    assert {weight.dtype.name for weight in model.get_params().values()} == {"float32"}
    return np.array(found)


@pytest.mark.parametrize(("precision", "error"), [("bfloat16", 2**-7), ("tf32", 2**-10)])
def test_training_stays_near_float32_wherever_the_flushes_fall(precision, error):
    exact, found = losses("float32", graph=True), losses(precision, graph=True)
    assert 1e-7 < np.abs(found / exact - 1).max() < error
    assert_close(losses(precision, graph=False), found, error / 16)
    assert_close(losses(precision, graph=True, reads=True), found, error / 16)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_second_derivatives(graph, precision):
    x = parameter(normal(6, 6))
    y = Function(lambda x: x @ x, [x], precision, graph)(x)
    (slope,) = autograd.grad(y.sum(), [x], create_graph=True)
    assert_same(autograd.grad(slope.sum(), [x])[0], np.full((6, 6), 12, np.float32))


def test_an_unknown_precision_is_refused():
    with pytest.raises(ValueError, match=r'"tf32" or "bfloat16", not \'half\''):
        Everything().compile([batch()[0]], precision="half")

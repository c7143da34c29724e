"""What layers compute, what they hold and how they name it."""

import copy
import pickle

import numpy as np
import pytest

from singa_like import autograd, layer, tensor
from tests import references
from tests.support import assert_close, assert_same, assert_same_states, normal, parameter, randn

IMAGE = (2, 4, 7, 6)


class Holder(layer.Layer):
    def __init__(self):
        self.plain = layer.Linear(3)
        self.listed = [layer.Linear(3, bias=False), (layer.BatchNorm2d(),)]
        self.named = {"gain": parameter([2]), "again": self.plain}
        hidden = layer.Linear(3)
        self.closure = lambda x: hidden(x) + 1

    def forward(self, x):
        return self.closure(self.listed[1][0](self.listed[0](self.plain(x)))) * self.named["gain"]


def multi_head_attention(x, *weights):
    q, k, v = ((x @ weights[n] + weights[n + 1]).reshape(2, 5, 2, 3) for n in (0, 2, 4))
    mixed = references.attention(*(t.swapaxes(1, 2) for t in (q, k, v)), causal=True)
    return mixed.swapaxes(1, 2).reshape(x.shape) @ weights[6] + weights[7]


@pytest.mark.parametrize(
    ("make", "shape", "reference"),
    [
        (lambda: layer.Linear(3), (2, 5, 4), lambda x, w, b: x @ w + b),
        (lambda: layer.Linear(4, 3, bias=False), (2, 4), np.matmul),
        (
            lambda: layer.Conv2d(4, 5, 3, 2, 1),
            IMAGE,
            lambda *xs: references.conv(*xs, stride=2, padding=1),
        ),
        (
            lambda: layer.Conv2d(6, (3, 1), group=2, bias=False, activation="RELU"),
            IMAGE,
            lambda *xs: references.conv(*xs, group=2).clip(0),
        ),
        (lambda: layer.MaxPool2d(2), IMAGE, lambda x: references.max_pool(x, 2)),
        (
            lambda: layer.AvgPool2d(3, 2, 1),
            IMAGE,
            lambda x: references.avg_pool(x, 3, 2, padding=1),
        ),
        (lambda: layer.BatchNorm2d().train(), IMAGE, references.batch_norm),
        (layer.LayerNorm, (3, 7), references.layer_norm),
        (lambda: layer.MultiHeadAttention(2, causal=True), (2, 5, 6), multi_head_attention),
        (
            lambda: layer.Sequential(
                layer.ReLU(), layer.Flatten(), layer.Dropout(), layer.Sigmoid()
            ),
            IMAGE,
            lambda x: 1 / (1 + np.exp(-x.clip(0).reshape(2, -1))),
        ),
    ],
)
def test_layers_compute_their_formulas(graph, make, shape, reference):
    built, x = make(), randn(*shape)
    built(x)
    shapes = {name: t.shape for name, t in built.get_params().items()}
    weights = {name: normal(*shapes[name], seed=n) for n, name in enumerate(shapes, 1)}
    built.set_params(weights)
    assert_close(built(x), reference(*(np.array(t, np.float64) for t in (x, *weights.values()))))


def test_first_weights_have_the_documented_spread():
    assert np.std(layer.Linear(300, 100).W.numpy()) == pytest.approx((2 / 400) ** 0.5, rel=0.02)
    assert np.std(layer.Conv2d(50, 70, 3).W.numpy()) == pytest.approx((2 / 520) ** 0.5, rel=0.02)


def test_momentum_weighs_the_old_statistics(graph):
    norm, x = layer.BatchNorm2d(4, momentum=0.75).train(), normal(*IMAGE).astype(np.float64) + 2
    norm(tensor.Tensor(data=x))
    assert_close(norm.running_mean, 0.25 * x.mean((0, 2, 3)))
    assert_close(norm.running_var, 0.75 + 0.25 * x.var((0, 2, 3)))


def test_layers_register_from_lists_dicts_and_closures(graph):
    holder = Holder()
    holder(randn(2, 4))
    parameters = holder.get_params()
    assert list(parameters) == [
        *("plain.W", "plain.b", "listed.0.W", "listed.1.0.scale", "listed.1.0.bias"),
        *("named.gain", "Linear_0.W", "Linear_0.b"),
    ]
    assert [t.name for t in parameters.values()] == list(parameters)
    statistics = holder.get_states().keys() - parameters.keys()
    assert statistics == {"listed.1.0.running_mean", "listed.1.0.running_var"}


def test_register_layers():
    outer, inner = layer.Layer(), layer.Linear(2, 3)
    outer.register_layers(inner)
    assert list(map(id, outer.get_params().values())) == [id(inner.W), id(inner.b)]


def test_states_carry_over_to_another_instance(graph):
    source, target, x = Holder(), Holder(), randn(5, 4)
    source.train()(x)
    target(x)
    target.set_states(source.get_states())
    assert_same(target(x), source.eval()(x))


def test_a_mismatch_changes_nothing_and_lists_every_difference():
    linear = layer.Linear(2, 3)
    before = linear.get_states()
    with pytest.raises(ValueError, match=r"W has shape \(2, 3\), not \(3, 2\); there is no c"):
        linear.set_params({"b": np.ones(3), "W": np.ones((3, 2)), "c": np.ones(1)})
    assert_same_states(linear.get_states(), before)


def test_a_layer_follows_the_surrounding_mode_until_it_has_its_own(graph):
    inner, x = layer.Dropout(1), tensor.ones(())
    outer = layer.Sequential(inner)
    assert float(outer(x)) == 1
    autograd.training = True
    assert float(outer(x)) == 0
    assert float(outer.eval()(x)) == 1
    inner.train()
    assert float(outer(x)) == 0


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda t: pickle.loads(pickle.dumps(t))])
def test_a_copy_is_equal_and_independent(graph, duplicate):
    original, x = layer.Sequential(layer.Conv2d(3, 3), layer.BatchNorm2d()), randn(*IMAGE)
    expected = original(x).numpy()
    twin = duplicate(original)
    original.layers[0].W.set_value(0)
    assert twin.get_params().keys() == original.get_params().keys()
    assert_same(twin(x), expected)


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda: layer.Linear(0), ValueError, "Linear.*positive"),
        (lambda: layer.Linear(2, 3)(randn(4, 5)), ValueError, r"linear\(float32\[4,5\]"),
        (lambda: layer.Linear(3)(normal(4, 5)), TypeError, "ndarray"),
        (lambda: layer.Conv2d(3), TypeError, "Conv2d"),
        (lambda: layer.Conv2d(3, 3)(randn(4, 5)), ValueError, r"Conv2d\(float32\[4,5\]\)"),
        (lambda: layer.Conv2d(4, 3, 3, group=2), ValueError, "2 groups"),
        (lambda: layer.MultiHeadAttention(4)(randn(1, 2, 6)), ValueError, "4 heads.*6"),
        (lambda: layer.Layer()(randn(1)), NotImplementedError, "forward"),
    ],
)
def test_misuse_raises(graph, action, error, message):
    with pytest.raises(error, match=message):
        action()


def test_a_weight_assigned_before_the_first_call_is_kept():
    linear = layer.Linear(2)
    linear.W = given = tensor.Tensor(data=np.eye(2), stores_grad=True)
    assert linear(tensor.Tensor(data=[[1.0, 2.0]])).numpy().tolist() == [[1, 2]]
    assert linear.W is given


def test_parameters_can_be_swapped():
    norm = layer.LayerNorm(2)
    norm.set_params({"scale": norm.bias, "bias": norm.scale})
    assert (norm.scale.numpy().tolist(), norm.bias.numpy().tolist()) == ([0, 0], [1, 1])


def test_sizes_may_be_named_but_not_given_twice():
    assert layer.Conv2d(3, 8, kernel_size=1).W.shape == (8, 3, 1, 1)
    assert layer.Linear(in_features=3, out_features=2).W.shape == (3, 2)
    with pytest.raises(TypeError, match="both by position and by name"):
        layer.Conv2d(3, 8, 3, 1, stride=2)
    with pytest.raises(TypeError, match="no argument 'groups'"):
        layer.Conv2d(8, 3, groups=2)

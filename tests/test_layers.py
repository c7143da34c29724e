"""What layers compute, what they hold and how they name it."""

import copy
import pickle

import numpy as np
import pytest

from singa_like import autograd, layer, tensor
from tests import references
from tests.support import assert_close, assert_same, assert_same_states, normal, parameter, randn

IMAGE, VOLUME = (2, 4, 7, 6), (2, 2, 3, 4, 5)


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


def conv_transpose(x, w, b=0, stride=1, padding=0, extra=0):
    """Each pixel adds a copy of its filter to the result."""
    image, kernel = np.array(x.shape[2:]), np.array(w.shape[2:])
    size = (image - 1) * stride + kernel + extra
    y = np.zeros((len(x), w.shape[1], *size))
    for place in np.ndindex(*image):
        start = np.array(place) * stride
        y[(..., *map(slice, start, start + kernel))] += np.tensordot(x[(..., *place)], w, 1)
    y = y[(..., *(slice(padding, n - padding) for n in size))]
    return y + np.reshape(b, (-1, *[1] * len(size)))


def group_norm(x, scale, bias, groups):
    y = references.layer_norm(x.reshape(len(x), groups, -1), 1, 0).reshape(x.shape)
    return y * scale[:, None, None] + bias[:, None, None]


@pytest.mark.parametrize(
    ("make", "shape", "reference"),
    [
        (lambda: layer.Gemm(3, 2, 0.5), (2, 4), lambda x, w, b: 2 * x @ w.T + 0.5 * b),
        (lambda: layer.Gemm(3, 1, 1, True, False, False), (4, 2), lambda x, w: x.T @ w),
        (
            lambda: layer.Conv1d(3, 2, padding=(2, 0), dilation=2),
            (2, 4, 7),
            lambda *xs: references.conv(*xs, padding=(2, 0), dilation=2),
        ),
        (
            lambda: layer.Conv3d(2, 3, 2, pad_mode="SAME_LOWER"),
            VOLUME,
            lambda *xs: references.conv(*xs, pad_mode="SAME_LOWER"),
        ),
        (
            lambda: layer.SeparableConv2d(4, 5, 3, 2, 1),
            IMAGE,
            lambda x, a, b: references.conv(references.conv(x, a, None, 4, stride=2, padding=1), b),
        ),
        (
            lambda: layer.SeparableConv2d(5, 3, bias=True),
            IMAGE,
            lambda x, *ws: references.conv(references.conv(x, *ws[:2], 4), *ws[2:]),
        ),
        (lambda: layer.ConvTranspose1d(3, 2, bias=False), (2, 4, 5), conv_transpose),
        (
            lambda: layer.ConvTranspose2d(4, 3, 3, 2, 1, output_padding=1),
            IMAGE,
            lambda *xs: conv_transpose(*xs, 2, 1, 1),
        ),
        (lambda: layer.ConvTranspose3d(3, 2, stride=2), VOLUME, lambda *xs: conv_transpose(*xs, 2)),
        (lambda: layer.MaxPool1d(2), IMAGE, lambda x: references.max_pool(x, (1, 2))),
        (lambda: layer.AvgPool1d(3, 1), (2, 4, 7), lambda x: references.avg_pool(x, 3, 1)),
        (lambda: layer.Pooling2d(2, is_max=False), IMAGE, lambda x: references.avg_pool(x, 2)),
        (lambda: layer.MaxPool3d(2), VOLUME, lambda x: references.max_pool(x, 2)),
        (lambda: layer.AvgPool3d(2, 1), VOLUME, lambda x: references.avg_pool(x, 2, 1)),
        (lambda: layer.BatchNorm1d().train(), (5, 3), references.batch_norm),
        (lambda: layer.BatchNorm3d(2).train(), VOLUME, references.batch_norm),
        (lambda: layer.GroupNorm(2), IMAGE, lambda *xs: group_norm(*xs, 2)),
        (layer.InstanceNorm, IMAGE, lambda *xs: group_norm(*xs, 4)),
        (
            layer.RMSNorm,
            (3, 7),
            lambda x, scale: x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * scale,
        ),
        (layer.Tanh, (3,), np.tanh),
        (layer.GELU, (3,), lambda x: x * (1 + references.erf(x / 2**0.5)) / 2),
        (layer.SiLU, (3,), lambda x: x / (1 + np.exp(-x))),
        (lambda: layer.LeakyReLU(0.2), (3,), lambda x: np.maximum(x, 0.2 * x)),
        (lambda: layer.SoftMax(0), (3, 2), lambda x: references.softmax(x, 0)),
        (lambda: layer.Reshape((0, -1)), IMAGE, lambda x: x.reshape(2, -1)),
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
        (lambda: layer.Linear(in_features=3), TypeError, "only the first may be left out"),
        (lambda: layer.Linear(2, in_features=3), TypeError, "only the first may be left out"),
        (lambda: layer.Conv2d(in_channels=3, kernel_size=3), TypeError, "only the first"),
        (lambda: layer.Conv2d(3, 8, 3, kernel_size=1), TypeError, "once each"),
        (lambda: layer.Conv1d(3, (2, 2)), ValueError, "1 spatial axes"),
        (lambda: layer.MaxPool3d(2)(randn(*IMAGE)), ValueError, "5 axes"),
        (lambda: layer.GroupNorm(3)(randn(*IMAGE)), ValueError, "3 groups"),
        (lambda: layer.InstanceNorm()(randn(2, 3)), ValueError, "instance_norm"),
        (lambda: layer.RMSNorm(3)(randn(2, 1)), ValueError, "rms_norm"),
        (lambda: layer.Embedding(2, 3)(tensor.arange(3)).numpy(), IndexError, "2"),
        (lambda: layer.Reshape()(randn(1)), TypeError, "no shape"),
        (lambda: layer.Linear(2, 3).to_type("int32"), TypeError, "floating-point"),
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
    assert layer.Conv2d(3, nb_kernels=8, kernel_size=1).W.shape == (8, 3, 1, 1)
    assert layer.Linear(in_features=3, out_features=2).W.shape == (3, 2)
    with pytest.raises(TypeError, match="both by position and by name"):
        layer.Conv2d(3, 8, 3, 1, stride=2)
    with pytest.raises(TypeError, match="no argument 'groups'"):
        layer.Conv2d(8, 3, groups=2)


def test_layers_of_several_inputs(graph):
    x, y = np.float32([[0.25, 0.75]]), np.float32([[0, 1]])
    a, b = tensor.from_numpy(x), tensor.from_numpy(y)
    assert_same(layer.Add()(a, b), x + y)
    assert_same(layer.Cat(1)([a, b]), np.hstack([x, y]))
    assert_close(layer.MeanSquareError()(a, b), [1 / 16])
    assert_close(layer.CrossEntropy()(a, b), [-np.log(0.75)])
    assert_close(layer.BinaryCrossEntropy()(a, b), [-2 * np.log(0.75)])
    smoothed = references.softmax_cross_entropy(x, np.array([[0.1, 0.9]]))
    assert_close(layer.SoftMaxCrossEntropy(label_smoothing=0.2)(a, b), smoothed)


def test_embedding_looks_rows_up(graph):
    table, rows = layer.Embedding(5, 3), np.array([[4, 0], [4, 2]])
    assert_same(table(tensor.from_numpy(rows)), table.W.numpy()[rows])


def test_attention_to_a_context_ignores_what_is_masked(graph):
    attend, x, context = layer.MultiHeadAttention(2), randn(2, 3, 6), randn(2, 5, 4, seed=1)
    assert_close(attend(x, context, mask=tensor.arange(5) < 2), attend(x, context[:, :2]).numpy())


@pytest.mark.parametrize(
    ("dtype", "statistics", "tolerance"),
    [("float64", "float64", 1e-5), ("float16", "float32", 4e-3), ("bfloat16", "float32", 3e-2)],
)
def test_to_type_converts_the_weights_in_place(graph, dtype, statistics, tolerance):
    net, x = layer.Sequential(layer.Conv2d(3, 3), layer.BatchNorm2d().train()), randn(*IMAGE)
    expected, weights = net(x).numpy(), net.get_params()
    y = net.to_type(dtype)(x.as_type(dtype))
    assert_close(y.as_type("float32"), expected, tolerance)
    gradients = autograd.gradients(y)
    assert {t.dtype.name for w in weights.values() for t in (y, w, gradients[w])} == {dtype}
    assert net.layers[1].running_var.dtype.name == statistics


def test_weights_made_later_take_the_dtype_of_the_input(graph):
    net = layer.Sequential(layer.SeparableConv2d(3, 3), layer.GroupNorm(3), layer.Linear(2))
    net(randn(*IMAGE).as_type("float64"))
    assert {t.dtype.name for t in net.get_states().values()} == {"float64"}


def test_a_weight_that_a_constant_replaces_is_still_a_state():
    net = layer.Sequential(layer.Embedding(3, 2), layer.Linear(2, 2))
    net[0].W = tensor.ones((3, 2))
    assert [(name, p.name) for name, p in net.get_params().items()] == [
        ("layers.1.W", "layers.1.W"),
        ("layers.1.b", "layers.1.b"),
    ]
    assert list(net.get_states()) == ["layers.0.W", "layers.1.W", "layers.1.b"]
    with pytest.raises(TypeError, match="not list"):
        layer.Sequential([layer.ReLU()])


def test_identity_softplus_and_elu_are_their_functions():
    x = tensor.linspace(-2, 2, 5)
    found = layer.Sequential(layer.ELU(0.5), layer.Identity(), layer.Softplus())(x)
    assert found.tolist() == autograd.softplus(autograd.elu(x, 0.5)).tolist()

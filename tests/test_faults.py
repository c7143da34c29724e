"""Kinds of fault that users of other libraries have met, in both modes and over several calls."""

import gc

import numpy as np
import pytest

from singa_like import autograd, device, layer, module, opt, tensor
from tests import references
from tests.support import (
    Classifier,
    assert_close,
    assert_same,
    assert_same_states,
    batch,
    mode,
    normal,
    parameter,
    randn,
)


class Descent(module.Module):
    """Its one weight always has a gradient of 1."""

    def __init__(self, optimizer, graph):
        self.w, self.optimizer = parameter([0]), optimizer
        self.graph(graph)

    def train_one_batch(self):
        self.optimizer(self.w * 1)


class Function(module.Module):
    def __init__(self, function, graph):
        self.function = function
        self.graph(graph)

    def forward(self, *args):
        return self.function(*args)


class LSTMCell(layer.Layer):
    def __init__(self):
        self.gates = layer.Linear(32)

    def forward(self, x, h, c):
        gates = self.gates(tensor.concatenate([x, h], 1))
        i, f, o, g = (gates[:, n : n + 8] for n in range(0, 32, 8))
        c = tensor.sigmoid(f) * c + tensor.sigmoid(i) * tensor.tanh(g)
        return tensor.sigmoid(o) * tensor.tanh(c), c


class Recurrent(module.Module):
    def __init__(self, graph, *, detach):
        self.cell, self.optimizer, self.detach = LSTMCell(), opt.SGD(0.1), detach
        self.state = tensor.zeros((4, 8)), tensor.zeros((4, 8))
        self.graph(graph)

    def train_one_batch(self, xs):
        h, c = self.state
        for x in xs:
            h, c = self.cell(x, h, c)
        self.optimizer(autograd.mse_loss(h, tensor.ones_like(h)))
        self.state = (h.detach(), c.detach()) if self.detach else (h, c)


def test_a_new_learning_rate_takes_effect_without_a_compile(graph):
    model, cpu = Descent(opt.SGD(0.1), graph), device.get_default_device()
    for _ in range(3):
        model()
    compiles, model.optimizer.lr = cpu.stats()["compiles"], 0.01
    for _ in range(3):
        model()
    assert_close(model.w, [-0.33])
    assert cpu.stats()["compiles"] == compiles


def test_python_values_are_never_frozen(graph):
    x = tensor.ones((2,))
    by_argument = Function(lambda x, k: x * k, graph)
    by_closure = Function(lambda x: x * k, graph)
    by_attribute = Function(lambda x: x * by_attribute.k, graph)
    for k in (1, 2, 3, 4):
        by_attribute.k = k
        for result in (by_argument(x, k), by_closure(x), by_attribute(x)):
            assert result.numpy().tolist() == [k, k]


def test_momentum_starts_from_zero_and_carries_over(graph):
    model = Descent(opt.SGD(0.1, momentum=0.9), graph)
    for _ in range(3):
        model()
    assert_close(model.w, [-0.561])


def test_dropout_masks_differ_and_repeat_after_reseeding():
    def masks(graph):
        device.get_default_device().SetRandSeed(7)
        model = Function(layer.Dropout(0.5), graph)
        return [model(tensor.ones((100,))).numpy().tobytes() for _ in range(5)]

    first = masks(graph=True)
    assert len(set(first)) == 5
    assert first == masks(graph=True) == masks(graph=False)


def test_kept_outputs_are_not_overwritten(graph):
    model = Function(lambda x: x + 1, graph).eval()
    outputs = [model(tensor.full((70_000,), n)) for n in range(4)]
    assert [float(y.mean()) for y in outputs] == [1, 2, 3, 4]


def test_a_short_batch_between_full_ones():
    def trained(graph):
        w, adam = parameter(normal(6, 3)), opt.Adam(0.01)
        with mode(graph=graph):
            for seed, size in enumerate((4, 4, 1, 4)):
                x, y = batch(size, seed)
                adam(autograd.softmax_cross_entropy(x @ w, y))
        return w.numpy()

    assert_close(trained(graph=True), trained(graph=False))


def test_evaluation_repeats_and_leaves_statistics_alone(graph):
    model, (x, y) = Classifier(opt.SGD(), graph=graph, dropout=0.5), batch()
    model(x, y)
    trained = model.get_states()
    model.eval()
    assert_same(model(x), model(x))
    assert_same_states(model.get_states(), trained)

    model.train()(x, y)
    moved = model.get_states()
    assert not np.array_equal(moved["norm.running_mean"], trained["norm.running_mean"])

    model.norm.eval()
    model(x, y)
    assert_same(model.norm.running_mean, moved["norm.running_mean"])
    assert not np.array_equal(model.norm.scale, moved["norm.scale"])


def test_replacing_a_parameter_takes_effect(graph):
    model = Descent(opt.SGD(0.1), graph)
    model()
    old, model.w = model.w, parameter([5])
    model()
    assert_close(old, [-0.1])
    assert_close(model.w, [4.9])


def test_replacing_a_sublayer_takes_effect(graph):
    model = Classifier(opt.SGD(), graph=graph)
    model(*batch())
    old, model.out = model.out, layer.Linear(8, 3)
    before = old.get_states()
    model(*batch())
    assert_same_states(old.get_states(), before)
    assert model.out.b.numpy().any()


@pytest.mark.parametrize("flag", ["requires_grad", "stores_grad"])
def test_freezing_a_parameter_takes_effect(graph, flag):
    model = Classifier(opt.SGD(momentum=0.9), graph=graph)
    model(*batch())
    before = model.get_states()
    setattr(model.hidden.W, flag, False)
    model(*batch())
    assert_same(model.hidden.W, before["hidden.W"])
    assert not np.array_equal(model.out.W, before["out.W"])


def test_a_generator_learns_through_a_discriminator_in_evaluation_mode(graph):
    generator, discriminator = Function(layer.Linear(6, 6), graph), Classifier(None, graph=graph)
    discriminator.eval()
    before, sgd, losses = discriminator.get_states(), opt.SGD(0.05), []
    for _ in range(10):
        noise, wanted = batch()
        loss = autograd.softmax_cross_entropy(discriminator(generator(noise)), wanted)
        sgd(loss, params=generator.get_params().values())
        losses.append(float(loss))
    assert losses[-1] < losses[0] / 2
    assert_same_states(discriminator.get_states(), before)


def test_a_detached_recurrent_state_keeps_memory_flat(graph):
    model, xs, live = Recurrent(graph, detach=True), randn(3, 4, 5), []
    for _ in range(8):
        model(xs)
        gc.collect(1)
        live.append(xs.device.stats()["live_bytes"])
    assert max(live[3:]) <= live[2]
    assert model.state[0].creator is None


def test_a_recurrent_state_with_history_is_a_clear_error(graph):
    model, xs = Recurrent(graph, detach=False), randn(3, 4, 5)
    model(xs)
    with pytest.raises(RuntimeError, match=r"detach\(\)"):
        model(xs)


@pytest.mark.parametrize("size", [3, 1_000_000])
def test_a_tensor_does_not_follow_its_ndarray(graph, size):
    source = np.ones(size, np.float32)
    tensors = [tensor.from_numpy(source), tensor.Tensor(data=source), tensor.zeros((1,)) + source]
    tensors.append(tensor.zeros((size,)).copy_from_numpy(source))
    source[:] = 2
    assert all((t.numpy() == 1).all() for t in tensors)


@pytest.mark.parametrize(
    "function",
    [
        autograd.relu,
        lambda x: autograd.clip(x, 0, 1),
        lambda x: autograd.max(x, 0),
        lambda x: autograd.max(0, x),
        lambda x: autograd.max_pool(tensor.stack([x, x * 0], 1)[None], 2).reshape(-1),
    ],
)
def test_nan_survives_in_vector_body_and_tail(graph, function):
    x = normal(19)
    x[[0, 9, 18]] = np.nan
    assert_same(np.isnan(function(tensor.from_numpy(x)).numpy()), np.isnan(x))


def test_integer_division_floors_and_never_traps(graph):
    a = tensor.Tensor(data=[-9, 9, -(2**31), 5], dtype="int32")
    b = tensor.Tensor(data=[4, -4, -1, 0], dtype="int32")
    assert (a // b).numpy().tolist() == [-3, -3, -(2**31), 0]
    assert (a % b).numpy().tolist() == [3, -3, 0, 0]


def test_ceil_mode_drops_a_window_that_starts_in_the_padding(graph):
    x = tensor.arange(1.0, 6).reshape((1, 1, 5))
    assert autograd.max_pool(x, 2, 2, padding=1, ceil_mode=True).tolist() == [[[1, 3, 5]]]


@pytest.mark.parametrize("index", [4, -5])
@pytest.mark.parametrize(
    "look_up",
    [
        lambda w, ids: w[ids],
        lambda w, ids: autograd.embedding(ids, w),
        lambda w, ids: autograd.gather(w, 0, ids),
        lambda w, ids: autograd.gather_elements(w, ids[:, None]),
        lambda w, ids: autograd.scatter_elements(w, ids[:, None], 1),
        lambda w, ids: autograd.scatter_add(w, ids[:, None], 1),
    ],
)
def test_an_index_out_of_range_leaves_the_parameters_alone(graph, look_up, index):
    w, sgd = parameter(normal(4, 2)), opt.SGD(0.1)

    def step(last):
        sgd(look_up(w, tensor.Tensor(data=[0, last])).sum())
        return w.numpy()

    before = step(3)
    with pytest.raises(IndexError, match=f" {index},"):
        step(index)
    assert_same(w, before)
    assert not np.array_equal(step(3), before)


def test_same_padding_counts_the_dilation(graph):
    x, w = randn(1, 1, 10), randn(1, 1, 3)
    same = autograd.conv(x, w, dilation=2, pad_mode="SAME_UPPER")
    assert_same(same, autograd.conv(x, w, dilation=2, padding=(2, 2)))


def test_a_long_mean_does_not_stall(graph):
    assert tensor.ones((20_000_000, 2)).mean(0).numpy().tolist() == [1, 1]


@pytest.mark.parametrize("shape", [(16, 3, 4, 4), (32, 5, 24, 24)])
def test_batch_norm_far_from_zero(graph, shape):
    x = normal(*shape) + np.float32(10_000)
    expected = references.batch_norm(x.astype(np.float64), 1, 0)
    assert_close(layer.BatchNorm2d().train()(tensor.from_numpy(x)), expected)


@pytest.mark.parametrize(
    ("rows", "counts"), [([0, 2, 0, 0], [3, 0, 1]), (np.zeros(100_000, int), [100_000, 0, 0])]
)
def test_gradients_of_repeated_rows_add_up(graph, rows, counts):
    table = parameter(normal(3, 2))
    (gradient,) = autograd.grad(table[tensor.from_numpy(np.array(rows))].sum(), [table])
    assert gradient.numpy().tolist() == [[n, n] for n in counts]


def test_kept_states_can_be_restored_after_more_training(graph):
    model = Classifier(opt.Adam(0.1), graph=graph)
    model(*batch())
    best = model.get_states()
    values = {name: t.numpy() for name, t in best.items()}
    for _ in range(2):
        model(*batch())
        model(*batch())
        model.set_states(best)
        assert_same_states(model.get_states(), values)

"""`autograd.checkpoint` saves memory, and changes nothing else."""

import gc

import pytest

from singa_like import autograd, device, layer, opt, tensor
from tests.support import Classifier, assert_close, batch, normal, parameter, randn
from tests.test_user_operators import Cube


def plainly(function, *args, **options):
    return function(*args, **options)


@pytest.fixture
def no_cycle_collector():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


def test_training_is_the_same_with_dropout_and_batch_norm(graph):
    class Thrifty(Classifier):
        def forward(self, x):
            return autograd.checkpoint(super().forward, x)

    dev, found = device.get_default_device(), []
    for kind in (Classifier, Thrifty):
        model, compiles = kind(opt.SGD(0.1), graph=graph, dropout=0.5), set()
        dev.SetRandSeed(1)
        for seed in range(3):
            model(*batch(seed=seed))
            compiles.add(dev.stats()["compiles"])
        found.append(model.get_states() | {"next draw": tensor.random((3,))})
        dev.Sync()
        assert len(compiles) == 1
    for name, value in found[0].items():
        assert_close(found[1][name], value.numpy())


def nested(run, x, w):
    return run(lambda x: autograd.sin(run(lambda y: autograd.tanh(y @ w), x * x)) * x, x)


def several_results(run, x, w):
    found = run(lambda x, *, by: {"a": (a := autograd.exp(x)), "b": a @ by, "c": a * a}, x, by=w)
    return found["a"] * found["b"]


def closure_with_history(run, x, w):
    outer = autograd.tanh(w)
    return run(lambda: autograd.sin(x @ outer)) @ outer


def in_place(run, x, w):
    def function(x):
        y = x * x
        y[0] = w[1]
        y *= autograd.sin(y.detach())
        return y * (y > 0.1) * y.sum()

    return run(function, x)


def changed_afterwards(run, x, w):
    scale = tensor.ones((3,)) * 2
    y = run(lambda: autograd.sin(x * scale) @ w)
    scale[0] = 7
    w.data *= 2
    return y


def with_an_operator(run, x, w):
    return run(lambda: autograd.sin(Cube()(x @ w)[0]))


def with_an_inner_gradient(run, x, w):
    return run(lambda: autograd.grad(autograd.tanh(x @ w), x, create_graph=True)[0] * x)


def differentiated_twice(run, x, w):
    return autograd.grad(run(lambda: autograd.tanh(x @ w) * x), x, create_graph=True)[0]


def recurrent(run, x, w):
    return run(lambda: autograd.recurrent(x[:, None], [w, w, x[0]], [x[:1]], "tanh")[0] ** 2)


@pytest.mark.parametrize(
    "program",
    [
        *(nested, several_results, closure_with_history, in_place, changed_afterwards),
        *(with_an_operator, with_an_inner_gradient, differentiated_twice, recurrent),
    ],
)
def test_gradients_are_as_without_it(graph, program):
    found = []
    for run in (plainly, autograd.checkpoint):
        x, w = parameter(normal(2, 3)), parameter(normal(3, 3, seed=1) / 2)
        y = program(run, x, w)
        found.append([y, *autograd.grad(y, [x, w], retain_graph=True), *autograd.grad(y, [x, w])])
    for wanted, value in zip(*found, strict=True):
        assert_close(value, wanted.numpy())


def test_an_error_in_the_function_ends_the_segment():
    with pytest.raises(ZeroDivisionError):
        autograd.checkpoint(lambda: 1 / 0)
    assert hasattr((parameter([1]) * 2).creator, "pullback")


def blocks(count):
    return [
        layer.Sequential(*(part for _ in range(4) for part in (layer.Linear(32, 32), layer.Tanh())))
        for _ in range(count)
    ]


def forward(run, net, x):
    for block in net:
        x = run(block, x)
    return x.sum()


def test_the_peak_of_memory_falls(graph, no_cycle_collector):
    dev, net, x, peaks = device.get_default_device(), blocks(6), randn(8192, 32), []
    for run in (plainly, autograd.checkpoint):
        dev.ResetGraph()
        before = dev.stats()["live_bytes"]
        opt.SGD(0)(forward(run, net, x))
        dev.Sync()
        peaks.append(dev.stats()["peak_bytes"] - before)
    assert peaks[1] < 0.6 * peaks[0]


@pytest.mark.parametrize("differentiated", [False, True])
def test_memory_is_freed_without_the_cycle_collector(graph, no_cycle_collector, differentiated):
    dev, net = device.get_default_device(), blocks(1)
    dev.ResetGraph()
    before = dev.stats()["live_bytes"]
    loss = forward(autograd.checkpoint, net, randn(8192, 32))
    if differentiated:
        opt.SGD(0)(loss)
    else:
        dev.Sync()
        del loss
    dev.ResetGraph()
    assert dev.stats()["live_bytes"] - before < 100_000

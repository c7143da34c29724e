"""Where one step ends and the next begins, and whose mode a call runs in."""

import copy

import numpy as np
import pytest

from singa_like import autograd, device, layer, module, opt, tensor
from singa_like.device import recording


class Encoder(module.Module):
    def __init__(self):
        self.norm, self.drop = layer.BatchNorm2d(), layer.Dropout(0.5)

    def forward(self, x):
        return self.drop(self.norm(x))


class Outer(module.Module):
    def __init__(self):
        self.encoder = Encoder()

    def forward(self, x):
        return self.encoder(x)


class Classifier(module.Module):
    def __init__(self):
        self.linear = layer.Linear(4, 3)

    def forward(self, x):
        return self.linear(x)

    loss = staticmethod(autograd.softmax_cross_entropy)


def images():
    return tensor.random((4, 2, 5, 5)) + 1


def drops(y):
    return bool((y.numpy() == 0).any())


def test_a_part_called_by_itself_has_the_mode_of_the_whole(graph):
    model, x = Outer().eval(), images()
    model.graph(graph)
    np.testing.assert_array_equal(model.encoder(x).numpy(), model(x).numpy())
    assert not model.encoder.norm.running_mean.numpy().any()
    assert drops(model.train().encoder(x))


def test_compiling_a_part_does_not_pin_its_mode():
    model, x = Outer(), images()
    model.encoder.compile([x])
    assert not drops(model.eval()(x))


def test_forward_runs_in_its_own_modules_mode():
    class Direct(Outer):
        def forward(self, x):
            return self.encoder.forward(x)

    model = Direct()
    model.encoder.eval()
    assert not drops(model(images()))


@pytest.mark.parametrize("by_hand", [False, True])
def test_steps_that_nothing_ends_neither_pile_up_nor_fail_together(by_hand):
    def train(graph):
        device.get_default_device().SetRandSeed(1)
        model, sgd, x = Classifier(), opt.SGD(0.1), tensor.random((2, 4))
        model.graph(graph)

        def step(label):
            for p, g in autograd.backward(model.loss(model(x), np.array([0, label]))):
                if by_hand:
                    p.data -= 0.1 * g
                else:
                    sgd.update(p, g)

        for _ in range(5):
            step(1)
        with pytest.raises(IndexError):
            step(3) or device.get_default_device().Sync()
        return model.linear.W.numpy()

    np.testing.assert_allclose(train(True), train(False), rtol=1e-5)


def test_a_recording_does_not_hoard_past_inputs(dev, monkeypatch):
    monkeypatch.setattr(recording, "_MOST_HELD_BYTES", 1 << 20)
    before, total = dev.stats()["live_bytes"], tensor.zeros(())
    for _ in range(100):
        total = total + tensor.ones((1 << 16,)).sum()
        assert dev.stats()["live_bytes"] - before < 4 << 20
    assert float(total) == 100 << 16


def test_a_closures_layer_belongs_to_each_module_that_calls_it():
    hidden, x = layer.Linear(3), tensor.ones((2, 4))

    class Caller(module.Module):
        def forward(self, x):
            return hidden(x)

    hidden(x)
    for model in (Caller(), Caller()):
        model(x)
        assert list(model.get_params()) == ["Linear_0.W", "Linear_0.b"]
    with pytest.raises(TypeError, match="no attribute holds"):
        copy.deepcopy(model)


def test_a_module_leaves_common_attribute_names_to_its_user():
    model = Classifier()
    model.sequential, model.dev = layer.Linear(2, 2), device.get_default_device()
    model.graph(True)
    twin = copy.deepcopy(model)
    assert "sequential.W" in twin.get_params()
    assert twin.dev is model.dev

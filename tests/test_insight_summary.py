"""`summary` counts what a model has and does, and leaves it as it was."""

import numpy as np
import pytest

from singa_like import autograd, device, insight, layer, module, opt, sonnx, tensor
from tests.support import Classifier, assert_same, assert_same_states, batch, parameter, randn

HOSTILE = "</td><img src=x onerror=alert(1)>[bold]\x1b[2J"


class Tied(module.Module):
    def __init__(self):
        self.conv = layer.Conv2d(4, 3)
        self.body = layer.Sequential(layer.Linear(8), layer.ReLU())
        self.again, self.twin = layer.Linear(8, 8), layer.Linear(8, 8)
        self.twin.W = self.again.W
        self.spare = layer.Linear(2, 2)
        self.calls = 0

    def forward(self, x):
        self.calls += 1
        self.last = self.body(autograd.flatten(self.conv(x)))
        return self.twin(self.again(self.again(self.last)))


def test_rows_nest_and_count_repeats_and_shared_weights_once():
    found = Tied().summary(randn(2, 3, 5, 5))
    conv, body, square = 2 * (2 * 4 * 9) * 27, 2 * 2 * 36 * 8, 2 * 2 * 8 * 8
    assert [tuple(row) for row in found.rows] == [
        ("", "Tied", 0, [(2, 8)], 1, 112 + 296 + 72 + 8 + 6, 0, conv + body + 3 * square),
        ("conv", "Conv2d", 1, [(2, 4, 3, 3)], 1, 112, 0, conv),
        ("body", "Sequential", 1, [(2, 8)], 1, 296, 0, body),
        ("body.layers.0", "Linear", 2, [(2, 8)], 1, 296, 0, body),
        ("body.layers.1", "ReLU", 2, [(2, 8)], 1, 0, 0, 0),
        ("again", "Linear", 1, [(2, 8)], 2, 72, 0, 2 * square),
        ("twin", "Linear", 1, [(2, 8)], 1, 8, 64, square),
        ("spare", "Linear", 1, [], 0, 6, 0, 0),
    ]
    assert (found.parameters, found.parameter_bytes) == (494, 4 * 494)
    lines = [" ".join(line.split()) for line in str(found).splitlines()]
    assert {"again Linear (2, 8), 2 calls 72 512", "spare Linear not called 6"} <= set(lines)
    assert "twin Linear (2, 8) 8 + 64 shared 256" in lines


def test_it_makes_the_weights_that_compile_would_and_nothing_else(dev):
    dev.EnableGraph(False)
    x, summed, compiled = randn(2, 3, 5, 5), Tied(), Tied()
    dev.SetRandSeed(1)
    summed.summary(x)
    after = tensor.random((3,))
    dev.SetRandSeed(1)
    compiled.compile([x])
    assert_same(tensor.random((3,)), after)
    assert_same(summed.conv.W, compiled.conv.W)
    assert (summed.calls, summed.training) == (0, True)
    assert not {"last", "forward"} & vars(summed).keys()
    before = dev.stats()["kernels"]
    assert [row.name for row in summed.summary(randn(9999, 3, 5, 5), depth=0).rows] == [""]
    assert dev.stats()["kernels"] == before


def test_statistics_modes_and_draws_stay():
    model, (x, _) = Classifier(opt.SGD(0.1), dropout=0.5), batch()
    model.norm.train()
    model.out.W.stores_grad = False
    states, draws = model.get_states(), device.get_default_device()._random_state
    found = model.summary(x)
    assert (found.parameters, found.trainable) == (48 + 16 + 27, 48 + 16 + 3)
    assert_same_states(model.get_states(), states)
    assert model.norm._mode is True
    assert device.get_default_device()._random_state == draws


@pytest.mark.parametrize(
    ("make", "shape", "flops"),
    [
        (lambda: layer.LSTM(3, 4), (5, 2, 3), 2 * 5 * 2 * (3 + 4) * 16),
        (lambda: layer.Conv2d(4, 4, 3, group=4), (1, 4, 5, 5), 2 * 36 * 9),
        (lambda: layer.ConvTranspose2d(2, 3, 2), (1, 2, 4, 4), 2 * 32 * 12),
    ],
)
def test_flops_of_other_products(make, shape, flops):
    assert insight.summary(make(), randn(*shape)).flops == flops


def test_a_model_may_read_values_and_use_weights_that_it_does_not_hold():
    outside = parameter(np.ones((3, 7)))

    class Branches(module.Module):
        def forward(self, x):
            return x @ outside if (x * x).sum() > 0 else x

    found = Branches().summary(randn(2, 3))
    assert (found.rows[0].outputs, found.parameters, found.flops) == ([(2, 7)], 21, 84)


def test_what_initialize_sets_and_what_a_cache_holds_keep_their_values():
    cache = {}

    class Centred(module.Module):
        def __init__(self):
            self.dense = layer.Linear(2, 2)

        def initialize(self, x):
            self.dense.b.copy_data(x.sum(0))

        def forward(self, x):
            return self.dense(x) * cache.setdefault("scale", tensor.ones((2,)) * 3)

    model = Centred()
    insight.summary(layer.Sequential(layer.ReLU(), model), tensor.ones((4, 2)))
    assert_same(model.dense.b, np.float32([4, 4]))
    assert_same(cache["scale"], np.float32([3, 3]))


def test_an_onnx_model_is_counted_every_time():
    x = randn(2, 3)
    model = sonnx.SONNXModel(sonnx.export(layer.Linear(5), [x]))
    assert [model.summary(x).flops for _ in range(2)] == [60, 60]


def test_a_failure_leaves_no_trace():
    model = Tied()
    with pytest.raises(ValueError, match="Conv2d"):
        model.summary(randn(2))
    assert model.calls == 0
    assert not any("forward" in vars(each) for each in (model, model.conv))


def test_names_stay_text():
    class Named(module.Module):
        def forward(self, x):
            return self.parts[HOSTILE](x)

    model = Named()
    model.parts = {HOSTILE: layer.ReLU()}
    found = model.summary(randn(2))
    assert "<img" not in found._repr_html_()
    assert "&lt;/td&gt;&lt;img src=x" in found._repr_html_()
    assert r"[bold]\x1b[2J" in str(found)

"""An imported model trains, saves and exports as any Module does."""

import copy
import pickle

import numpy as np
import pytest

from singa_like import autograd, layer, opt, sonnx, tensor
from tests.sonnx.test_import import by_onnxruntime, model_of
from tests.support import assert_close, assert_same_states, normal, randn


def backbone():
    text = """m (float[1, 2, 6, 6] x) => (float[1, 5] y) {
        shift = Identity(bias)
        filters = Constant <value = float[4, 2, 1, 1] {1, -2, 3, 1, -1, 2, 1, 1}> ()
        c = Conv(x, filters, bias)
        n = BatchNormalization(c, gain, shift, centre, spread)
        big = Resize(n, "", scales)
        masked = Mul(big, mask)
        halved = Mul(masked, half)
        r = Relu(halved)
        pooled = GlobalAveragePool(r)
        features = Flatten(pooled)
        y = Gemm <transB = 1> (features, train)
    }"""
    ones = np.ones(4, np.float32)
    weights = {"bias": 0 * ones, "gain": ones, "centre": 0 * ones, "spread": ones}
    constants = {"scales": np.float32([1, 1, 2, 2]), "mask": np.tri(12, dtype=np.float32)}
    # The last weight has the name of a method.
    return model_of(text, **weights, **constants, half=np.float32(0.5), train=normal(5, 4))


class Tuned(sonnx.SONNXModel):
    def __init__(self, *, graph=True):
        super().__init__(backbone())
        self.head = layer.Linear(4, 3)
        self.head.W.copy_from_numpy(normal(4, 3))
        self.set_optimizer(opt.Adam(0.05))
        self.graph(graph)

    def forward(self, x):
        return self.head(super().forward(x, last_layers=-1)[0])

    def train_one_batch(self, x, y):
        loss = autograd.softmax_cross_entropy(self.forward(x), y)
        self.optimizer(loss)
        return loss


def train(model, steps):
    x, y = randn(6, 2, 6, 6), tensor.from_numpy(np.arange(6) % 3)
    return [float(model.train()(x, y)) for _ in range(steps)]


def test_weights_train_and_statistics_are_states_and_the_rest_are_constants():
    model = sonnx.SONNXModel(backbone())
    assert sorted(model.get_params()) == ["bias", "filters", "gain", "shift", "train"]
    assert model.get_states().keys() - model.get_params().keys() == {"centre", "spread"}
    x = normal(1, 2, 6, 6)
    assert_close(model.eval()(tensor.from_numpy(x))[0], by_onnxruntime(backbone(), x)[0])


def test_fine_tuning_moves_everything_under_the_new_head_alike_in_both_modes():
    model, eager = Tuned(), Tuned(graph=False)
    before, losses = model.get_states(), train(model, 8)
    assert losses[-1] < losses[0]
    assert losses[:2] == pytest.approx(train(eager, 2), rel=1e-4)
    moved = {name for name, t in model.get_states().items() if (t != before[name]).any()}
    # The batch norm cancels the bias, whose gradient is only rounding.
    assert moved | {"bias"} == before.keys() - {"train"}


def test_evaluation_sees_each_update():
    model, x = Tuned(), randn(2, 2, 6, 6)
    for _ in range(2):
        train(model, 1)
        with autograd.enable_grad():
            expected = model.eval()(x)
        assert_close(model(x), expected)


def test_a_run_resumes_from_a_checkpoint_or_a_copy(tmp_path):
    model, resumed = Tuned(), Tuned()
    train(model, 2)
    model.eval()(randn(2, 2, 6, 6))
    model.save_states(tmp_path / "model")
    resumed.load_states(tmp_path / "model")
    twins = [resumed, copy.deepcopy(model), pickle.loads(pickle.dumps(model))]
    losses = train(model, 2)
    for twin in twins:
        assert train(twin, 2) == losses
        assert_same_states(twin.get_states(), model.get_states())


def test_a_tuned_model_exports_again():
    model, x = Tuned(), normal(5, 2, 6, 6)
    train(model, 3)
    exported = sonnx.export(model, [randn(2, 2, 6, 6)], dynamic_axes={0: {0: "batch"}})
    assert_close(by_onnxruntime(exported, x)[0], model.eval()(tensor.from_numpy(x)))
    assert {"filters", "gain", "head.W"} <= sonnx.SONNXModel(exported).get_params().keys()

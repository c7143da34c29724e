"""What the graph optimizer decides, as seen through `stats()`."""

import gc

import numpy as np
import pytest

from singa_like import autograd, device, layer, opt, tensor
from singa_like.backends.cpu.backend import CpuBackend
from singa_like.backends.cpu.target import host
from singa_like.device import recording, signature
from tests.support import Classifier, assert_close, assert_same, batch, normal, parameter, randn

pytestmark = pytest.mark.one_device

MEBIBYTE = 1 << 20


def cost(dev, function):
    """How each counter changes while `function` runs and its result is computed."""
    dev.Sync()
    before = dev.stats()
    result = function()
    dev.Sync()
    after = dev.stats()
    del result
    return {name: after[name] - before[name] for name in after}


@pytest.mark.parametrize(
    ("function", "most"),
    [
        (lambda x: tensor.tanh(autograd.relu(x * 2 + 1)) - x, 1),
        (lambda x: (x.T()[::2] + 1).reshape((-1,)) * 2, 1),
        (lambda x: tensor.exp(x * 2).sum(1), 1),
        (autograd.softmax, 1),
        (lambda x: autograd.relu(x @ x + 1), 2),
    ],
    ids=["chain", "views", "reduction", "softmax", "matmul"],
)
def test_work_is_fused(dev, function, most):
    x = randn(64, 64)
    assert 1 <= cost(dev, lambda: function(x))["kernels"] <= most


def test_a_fused_chain_stores_nothing_between_its_ops(dev):
    x = randn(MEBIBYTE)
    assert cost(dev, lambda: tensor.tanh(x * 2 + 1) * x)["kernels"] == 1
    assert dev.stats()["arena_bytes"] < 4096


def test_dead_code_never_runs(dev):
    x = randn(64, 64)
    assert cost(dev, lambda: (x @ x).shape)["kernels"] == 0
    assert cost(dev, lambda: [tensor.cumsum(x @ x) @ x, x + 1][1])["kernels"] == 1


def test_common_subexpressions_run_once(dev):
    x = randn(64, 64)

    def chain():
        return tensor.cumsum(tensor.cumsum(x + x) * x)

    once = cost(dev, lambda: chain() + 1)["kernels"]
    assert cost(dev, lambda: chain() + chain())["kernels"] == once


def test_views_that_cancel_are_folded_away(dev):
    x = randn(8, 6)
    cost(dev, lambda: x + 1)
    spent = cost(dev, lambda: x.T().T().reshape((48,)).reshape((8, 6)) + 1)
    assert (spent["kernels"], spent["generated"]) == (1, 0)


def test_the_arena_reuses_the_memory_of_dead_values(dev):
    def chain():
        x = randn(512, 512)
        for turn in range(12):
            x = tensor.cumsum(x, turn % 2) * 0.01
        return x

    cost(dev, chain)
    assert MEBIBYTE <= dev.stats()["arena_bytes"] <= 3 * MEBIBYTE


def test_an_update_overwrites_only_what_nobody_else_sees(dev):
    x = tensor.ones((MEBIBYTE,))

    def address_after_update():
        x.__iadd__(1)
        return x._read().ctypes.data

    first = address_after_update()
    assert address_after_update() == first
    kept = x.detach()
    assert address_after_update() != first
    assert (float(kept.mean()), float(x.mean())) == (3, 4)


def test_a_repeated_step_compiles_and_keeps_nothing_more(dev):
    model = Classifier(opt.Adam(), dropout=0.5)
    model(*batch())
    gc.collect()
    for step in range(1, 4):
        model.optimizer.lr, model.drop.ratio = 0.1 / step, 0.1 * step
        spent = cost(dev, lambda step=step: model(*batch(seed=step)).shape)
        assert spent["compiles"] <= (step == 1)
        assert step == 1 or spent["live_bytes"] == 0


def test_the_second_step_reuses_the_plan_of_the_first(dev):
    model = Classifier(opt.SGD(momentum=0.9))
    model(*batch())
    assert cost(dev, lambda: model(*batch(seed=1)))["compiles"] == 0


def test_new_scalars_and_slice_offsets_compile_nothing(dev):
    array = normal(20, 5)
    x = tensor.from_numpy(array)
    for n in range(10):
        assert_close(x[n : n + 4] * (n + 0.5) + x[n], array[n : n + 4] * (n + 0.5) + array[n])
    assert dev.stats()["compiles"] == 1


def test_ever_new_shapes_soon_stop_generating_code_and_keep_their_bits(dev):
    def run(rows):
        w = parameter(normal(40, 24))
        loss = autograd.log_softmax(randn(rows, 40) @ w).mean()
        return [t.numpy() for t in (loss, *autograd.grad(loss, [w]))]

    run(100)
    first = dev.stats()["generated"]
    run(101)
    general = dev.stats()["generated"]
    results = {rows: run(rows) for rows in range(102, 202)}
    # A larger size may cross into another schedule, but all together cost less than one shape did.
    assert dev.stats()["generated"] - general < first
    for rows in (161, 176):
        device.set_default_device(device.Device())
        for found, expected in zip(results[rows], run(rows), strict=True):
            assert_same(found, expected)


def test_plans_outlast_a_full_trie(dev, monkeypatch):
    monkeypatch.setattr(recording, "_MOST_TRIE_ENTRIES", 8)
    monkeypatch.setattr(signature, "_MOST_WEIGHT", 8)
    gru = layer.GRU(3, 4)

    def run(steps, axis):
        x = parameter(normal(steps, 2, 3))
        y = autograd.softmax(gru(x)[0], axis)
        return autograd.grad((y * tensor.argsort(y)).sum(), [x])[0].numpy()

    cases = [(2, 1), (3, 1), (3, 2)]
    first = [run(*case) for case in cases]
    assert not np.allclose(first[1], first[2])
    run(*cases[0])
    compiles = dev.stats()["compiles"]
    for case, expected in zip(cases, first, strict=True):
        assert_same(run(*case), expected)
    assert dev.stats()["compiles"] == compiles


@pytest.mark.parametrize("activation", [autograd.gelu, autograd.silu])
def test_backward_keeps_an_activation_s_slope_and_not_its_parts(dev, activation):
    x, first, second = randn(8192, 8), parameter(normal(8, 256)), parameter(normal(256, 8))
    hidden = activation(x @ first) @ second
    gradients = autograd.grad((hidden - hidden.mean()).norm(), [first, second])
    dev.Sync()
    assert len(gradients) == 2
    # The result and the slope take 8 MiB each.
    assert dev.stats()["arena_bytes"] < 20 * MEBIBYTE


def test_a_host_call_runs_between_native_segments(dev):
    for seed in range(3):
        x = normal(5, 19, seed=seed)
        y = tensor.argsort(tensor.from_numpy(x).T() * 2, 0) + 1
        assert_same(y, np.argsort(x.T * 2, 0) + 1)
    assert dev.stats()["compiles"] == 1
    assert dev.stats()["kernels"] == 2 * 3


def test_peak_memory_covers_live_memory(dev):
    gc.collect()
    assert cost(dev, lambda: tensor.ones((MEBIBYTE,)))["live_bytes"] >= 4 * MEBIBYTE
    stats = dev.stats()
    assert stats["peak_bytes"] >= stats["live_bytes"] + 4 * MEBIBYTE


def test_run_graph_never_replays(dev):
    y = tensor.ones((3,)) + 1
    dev.RunGraph()
    assert dev.stats()["kernels"] == 1
    with pytest.raises(RuntimeError, match="run the step's code again"):
        dev.RunGraph()
    assert y.numpy().tolist() == [2, 2, 2]


@pytest.mark.parametrize("batch", [1, 32])
@pytest.mark.parametrize(("channels", "size"), [(64, 56), (256, 14), (512, 7)])
def test_a_convolution_is_cut_up_for_many_cores(batch, channels, size, monkeypatch):
    many = device.Device(CpuBackend(host()._replace(cores=64)))
    plans = []
    monkeypatch.setattr(many, "launch", lambda plan, run: plans.append(plan))
    x, w = (
        tensor.zeros((batch, channels, size, size), many),
        tensor.zeros((channels, channels, 3, 3), many),
    )
    autograd.conv(x, w, padding=1)
    (plan,) = plans
    assert min(plan.kernels[stage.kernel].tasks for stage in plan.stages if stage.flops) >= 16

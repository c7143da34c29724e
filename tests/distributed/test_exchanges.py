"""Exchanges as ops, and DistOpt with no launcher."""

from dataclasses import dataclass, field

import numpy as np
import pytest

from singa_like import autograd, device, layer, opt, tensor
from singa_like.distributed.step import Step
from singa_like.distributed.transfers import start
from tests.support import assert_close, assert_same, normal, parameter, randn

pytestmark = pytest.mark.one_device


@dataclass(eq=False)
class Doubling:
    log: list = field(default_factory=list)

    def start(self, block):
        self.log.append(("start", block.size))
        block.view("i4")[...] += 1 << 23
        return lambda: self.log.append(("end", block.size))


def test_exchanges_are_never_dropped_merged_or_reordered(dev):
    transfer, x, y = Doubling(), randn(3), randn(2)
    start(transfer, [autograd.matmul(randn(3, 3), randn(3, 3)).sum(0)], [(0,)])
    results = [start(transfer, [t], [(0,)])()[0] for t in (y, x, x)]
    assert_same(results[1], 2 * x.numpy())
    assert [size for what, size in transfer.log if what == "start"] == [3, 2, 3, 3]


def test_an_exchange_leaves_alone_what_others_read(dev):
    x = randn(40, 50)
    total = x.sum(0)
    (doubled,) = start(Doubling(), [total], [(0,)])()
    del total
    assert_close(doubled - x.sum(0), x.numpy().sum(0))


def test_a_chunk_is_sent_before_backward_reaches_earlier_layers(graph, monkeypatch):
    cpu, transfer = device.get_default_device(), Doubling()
    weights = [parameter(normal(200, 300) / 20), parameter(normal(300, 400) / 20)]
    loss = autograd.tanh(autograd.tanh(randn(64, 200) @ weights[0]) @ weights[1]).sum()
    expected = [2 * g.numpy() for g in autograd.grad(loss, weights, retain_graph=True)][::-1]
    step, launch, plans = Step(loss, None, {}), cpu.launch, []

    def noting(plan, run):
        transfer.log.append(("plan", 0))
        plans.append(plan)
        launch(plan, run)

    monkeypatch.setattr(cpu, "launch", noting)
    found = step.gradients(
        1, [[w] for w in weights[::-1]], lambda _, g: start(transfer, g, [(0, 1)])
    )
    for (_, gradient), each in zip(found, expected, strict=True):
        assert_close(gradient, each)
    if graph:
        kinds = [type(each).__name__ for each in plans[0].steps]
        assert kinds[:5] == ["array", "Send", "array", "Send", "Receive"]
    else:
        assert "plan" in [
            what for what, _ in transfer.log[transfer.log.index(("start", 120_000)) :]
        ]


@pytest.mark.parametrize("method", ["update", "update_half", "partial_update", "sparse_update"])
def test_one_rank_trains_as_the_plain_optimizer_does(graph, method):
    x, results = randn(8, 5), []
    for wraps in (False, True):
        device.get_default_device().SetRandSeed(1)
        net, optimizer = layer.Linear(3), opt.SGD(0.1, 0.9)
        options = {"spars": 0} if method == "sparse_update" else {}
        shared = getattr(opt.DistOpt(optimizer), f"backward_and_{method}")
        for _ in range(3):
            loss = (net(x) ** 2).mean()
            shared(loss, **options) if wraps else optimizer(loss)
        results.append(net.W.numpy())
    np.testing.assert_allclose(*results, atol=2e-3 if method == "update_half" else 1e-6)


def test_attributes_are_the_inner_optimizers():
    shared = opt.DistOpt(inner := opt.SGD(0.1))
    shared.lr = 0.5
    assert (inner.lr, shared.lr_value, shared.world_size) == (0.5, 0.5, 1)


def test_bad_arguments_are_named():
    shared = opt.DistOpt(opt.SGD())
    with pytest.raises(ValueError, match="spars must be a share"):
        shared.backward_and_sparse_update(parameter(2).sum(), spars=5, topK=True)
    with pytest.raises(RuntimeError, match="depends on no parameter"):
        shared.backward_and_update_half(tensor.ones((1,)))
    with pytest.raises(TypeError, match="expected an optimizer"):
        opt.DistOpt(shared)

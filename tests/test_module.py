"""The Module's two protocols and its modes."""

import pytest

from singa_like import autograd, layer, model, module, opt
from tests.support import Classifier, assert_close, assert_same, assert_same_states, batch, randn


class ThreeCalls(module.Module):
    """The protocol of SINGA 3.0."""

    def __init__(self, inner):
        self.inner, self.optimizer = inner, opt.SGD(0.1, 0.9)

    def forward(self, x):
        return self.inner.forward(x)

    def loss(self, out, y):
        return layer.SoftMaxCrossEntropy()(out, y)

    def optim(self, loss):
        self.optimizer(loss)

    def step(self, x, y):
        loss = self.loss(self(x), y)
        self.optim(loss)
        return loss


def test_model_is_module():
    assert model.Model is module.Module


@pytest.mark.parametrize("sequential", [False, True])
def test_both_protocols_learn_alike(graph, sequential):
    one_call = Classifier(opt.SGD(0.1, 0.9), graph=False)
    three_calls = ThreeCalls(Classifier(None))
    three_calls.graph(graph, sequential)
    losses = [three_calls.step(*batch()) for _ in range(8)]
    assert_close(losses, [one_call(*batch()) for _ in range(8)])
    assert float(losses[-1]) < float(losses[0]) / 2


def test_the_three_calls_make_one_graph(dev):
    dev.EnableGraph(False)
    net = ThreeCalls(Classifier(None))
    before = dev.stats()["compiles"]
    for _ in range(3):
        net.step(*batch())
    assert dev.stats()["compiles"] == before + 1


def test_compile_makes_the_weights_and_moves_no_statistic(graph):
    net = ThreeCalls(layer.Sequential(layer.Linear(5), layer.BatchNorm2d().train()))
    net.compile([randn(4, 6)], is_train=True, use_graph=graph)
    states = net.get_states()
    assert states["inner.layers.0.W"].shape == (6, 5)
    assert not states["inner.layers.1.running_mean"].numpy().any()
    assert (net.training, autograd.training, net._uses_graph) == (True, True, graph)


def test_a_call_runs_under_its_own_modules_mode(graph):
    net, x = Classifier(None, graph=graph, dropout=0.5).eval(), randn(4, 6)
    autograd.training = True
    assert_same(net(x), net(x))
    assert autograd.training


def test_evaluation_keeps_no_tape_unless_asked(graph):
    net, x = ThreeCalls(layer.Linear(3)).eval(), randn(4, 6)
    net.inner = layer.Sequential(net.inner)
    net.graph(graph)
    assert not net(x).requires_grad
    assert not net(x).requires_grad
    with autograd.enable_grad():
        assert len(autograd.gradients(net(x))) == 2
    x.requires_grad = True
    (dx,) = autograd.grad(net(x), [x])
    assert_close(dx.numpy()[0], net.inner.layers[0].W.numpy().sum(1))


def test_a_part_in_evaluation_mode_still_trains(graph):
    net = ThreeCalls(layer.Sequential(Classifier(None).eval()))
    net.graph(graph)
    part = net.inner.layers[0]
    net.step(*batch())
    assert part.out.b.numpy().any()
    assert not part.norm.running_mean.numpy().any()


def test_a_step_may_branch_on_a_value(graph):
    class Picky(Classifier):
        def train_one_batch(self, x, y):
            if x.sum() > 0:
                super().train_one_batch(x, y)

    net, (x, y) = Picky(opt.SGD(), graph=graph), batch()
    for sign in (1, -1, 1, -1):
        net(abs(x) * sign, y)
    assert net.optimizer.step_counter == 2


def test_a_module_recovers_from_an_error_in_its_step(graph):
    net, untroubled = (Classifier(opt.SGD(), graph=graph) for _ in range(2))
    with pytest.raises(ValueError, match=r"\[4,5\]"):
        net(randn(4, 5), batch()[1])
    for each in (net, untroubled):
        each(*batch())
    assert_same_states(net.get_states(), untroubled.get_states())

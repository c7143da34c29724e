"""The tape and the ways to ask for gradients. Each op's own gradient is in `test_ops`."""

import numpy as np
import pytest

from singa_like import autograd, layer, module, opt, tensor
from tests.support import assert_close, normal, parameter, randn


def values(tensors):
    return [t.numpy().tolist() for t in tensors]


def test_a_value_used_many_times_sums_its_gradients(graph):
    w = parameter([1, 2])
    shared = w * w
    assert values(autograd.grad(shared * shared + shared + w, [w])) == [[7, 37]]


def test_backward_yields_only_parameters(graph):
    w, x = parameter([1, 2]), tensor.Tensor(data=[3.0, 4.0], requires_grad=True)
    ((found, gradient),) = autograd.backward(w * x, 2.0)
    assert found is w
    assert values([gradient, autograd.gradients(w * x)[w]]) == [[6, 8], [3, 4]]


def test_grad_gives_zeros_for_what_is_ignored(graph):
    w, unused = parameter([1, 2]), parameter([3])
    assert values(autograd.grad(w * w.detach(), [w, unused])) == [[1, 2], [0]]


def test_tensor_backward_accumulates(graph):
    w = parameter([1, 2])
    for _ in range(3):
        (w * w).sum().backward()
    assert values([w.grad]) == [[6, 12]]


def test_the_tape_is_released_unless_retained(graph):
    w = parameter([1, 2])
    y = w * w
    assert values(autograd.grad(y, [w], retain_graph=True)) == values(autograd.grad(y, [w]))
    with pytest.raises(RuntimeError, match="retain_graph"):
        autograd.grad(y, [w])


def test_tapes_of_one_form_with_other_links_are_told_apart(graph):
    a, b = parameter([2]), parameter([3])
    assert values(autograd.grad(a * b * a, [a, b])) == [[12], [4]]
    assert values(autograd.grad(a * b * b, [a, b])) == [[9], [12]]


def test_a_long_tape_needs_no_recursion():
    y = w = parameter([1])
    for _ in range(5000):
        y = y + w
    assert values(autograd.grad(y, [w])) == [[5001]]


def test_scopes_decide_what_is_recorded(graph):
    w = parameter([1])
    with autograd.no_grad():
        assert not (w * 2).requires_grad
        with autograd.enable_grad():
            assert (w * 2).requires_grad
    assert (w * 2).requires_grad


def test_in_place_ops_are_recorded_except_on_parameters(graph):
    w = parameter([1, 2])
    y = w * 1
    y *= w
    w -= 1
    assert w.creator is None
    assert values(autograd.grad(y, [w])) == [[2, 4]]


def test_a_fill_drops_the_history(graph):
    y = (parameter([1]) * 2).set_value(3)
    with pytest.raises(RuntimeError, match="requires a gradient"):
        y.backward()


def test_a_numpy_number_is_a_seed_too(graph):
    w = parameter([1, 2])
    assert values(autograd.grad(w * w, w, np.float32(2))) == [[4, 8]]


def test_a_seed_of_the_wrong_shape_is_refused(graph):
    with pytest.raises(ValueError, match=r"float32\[3\].*float32\[2\]"):
        autograd.gradients(parameter([1, 2]) * 2, tensor.ones((3,)))


def test_layers_are_reachable_under_their_old_names():
    assert autograd.Linear is layer.Linear


def test_grad_nests_to_the_third_order(graph):
    x = parameter([0.5, -2])
    found, at = [x**4 + autograd.sin(x)], np.array([0.5, -2])
    for _ in range(3):
        found += autograd.grad(found[-1], x, create_graph=True)
    assert_close(found[2], 12 * at**2 - np.sin(at))
    assert_close(found[3], 24 * at - np.cos(at))


def test_a_gradient_has_a_history_only_if_asked(graph):
    w, dy = parameter([1, 2]), parameter([3, 4])
    assert not autograd.grad(w * w, w, dy)[0].requires_grad
    (gradient,) = autograd.grad(w * w, w, dy, create_graph=True)
    assert values(autograd.grad(gradient, [w, dy])) == [[6, 8], [2, 4]]


def test_a_second_derivative_uses_the_values_of_the_forward_pass(graph):
    w = parameter([2])
    y = w * w * w
    w.set_value(10)
    assert values(autograd.grad(autograd.gradients(y, create_graph=True)[w], w)) == [[12]]


def test_grad_for_values_with_a_history(graph):
    w = parameter([1, 2])
    near = w * 3
    far = near * near
    y, unused = far * 2 + near, w * 5
    found = autograd.grad(y, [y, far, near, near, w, unused])
    assert values(found) == [[1, 1], [2, 2], [13, 25], [13, 25], [39, 75], [0, 0]]


def test_grad_leaves_the_tape_before_its_values_alone(graph):
    w = parameter([1, 2])
    middle = w * w
    (gradient,) = autograd.grad(middle * 3, middle)
    assert values(autograd.grad(middle, w, gradient)) == [[6, 12]]


def test_each_gradient_is_the_callers_own(graph):
    a, b = parameter([1]) * 1, parameter([2]) * 1
    first, second, again = autograd.grad(a + b, [a, b, a])
    first.set_value(5)
    assert values([second, again]) == [[1], [1]]


class Critic(module.Module):
    def __init__(self):
        self.hidden, self.out = layer.Linear(3, 4, bias=False), layer.Linear(4, 1, bias=False)
        self.optimizer = opt.SGD(0.1)

    def train_one_batch(self, x):
        x.requires_grad = True
        (slope,) = autograd.grad(self.out(autograd.tanh(self.hidden(x))), x, create_graph=True)
        self.optimizer(((slope.norm(axis=1) - 1) ** 2).mean())


def test_a_gradient_penalty_trains(graph):
    def penalty(x, flat):
        w, v = flat[:12].reshape(3, 4), flat[12:]
        slope = (1 - np.tanh(x @ w) ** 2) * v @ w.T
        return ((np.sqrt((slope**2).sum(1)) - 1) ** 2).mean()

    def weights():
        return np.concatenate([t.numpy().ravel() for t in critic.get_params().values()])

    critic, compiles = Critic(), set()
    critic.graph(graph)
    flat = weights().astype(np.float64)
    for seed in range(3):
        critic(randn(5, 3, seed=seed))
        compiles.add(critic.out.W.device.stats()["compiles"])
        slopes = [penalty(normal(5, 3, seed=seed), flat + d).imag for d in 1e-30j * np.eye(16)]
        flat -= 0.1 * np.array(slopes) * 1e30
    assert_close(weights(), flat)
    assert len(compiles) == 1


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (lambda x, w: autograd.max_pool(autograd.conv(x, w), 2) ** 2, [(1, 1, 4), (2, 1, 2)]),
        (lambda x, w: autograd.group_norm(x, 1, w, w), [(1, 2, 2), (2,)]),
        (
            lambda x, h, *weights: autograd.recurrent(x, weights, [h, h]),
            [(2, 1, 1), (1, 1), (1, 4), (1, 4), (4,)],
        ),
    ],
    ids=["conv", "norm", "lstm"],
)
def test_second_derivatives_of_layers(function, shapes):
    inputs = [randn(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    assert autograd.gradcheck(function, inputs, order=2)


def test_grad_refuses_what_nothing_is_recorded_for(graph):
    class Adapting(module.Module):
        def __init__(self):
            self.w = parameter([3])

        def forward(self, x):
            return autograd.grad(self.w * x, [self.w])[0]

    model = Adapting()
    model.training = False
    for x in (tensor.ones((1,)), parameter([1])):
        with pytest.raises(RuntimeError, match="enable_grad"):
            model(x)
        with autograd.enable_grad():
            assert float(model(x)) == 1
    earlier = x * 2
    with autograd.no_grad():
        assert [float(g) for g in autograd.grad(earlier, [x, model.w])] == [2, 0]
        with pytest.raises(RuntimeError, match="enable_grad"):
            autograd.grad(x * 2, [x])


def test_cat_takes_singas_keyword():
    assert autograd.cat(xs=[randn(2), randn(3)], axis=0).shape == (5,)


def test_a_gradient_keeps_the_value_that_a_weight_had(graph):
    w = parameter([1, 2])
    y = w * w * w
    w.data.set_value(0)
    (slope,) = autograd.grad(y, w, create_graph=True)
    assert values([slope, *autograd.grad(slope, w)]) == [[3, 12], [6, 12]]


def test_backward_through_a_gradient_is_one_op(monkeypatch):
    w = parameter([1, 2])
    (slope,) = autograd.grad(w * w * w, w, create_graph=True)
    monkeypatch.delattr("singa_like.tensor.backward.pull_back")
    assert values([autograd.gradients(slope)[w]]) == [[6, 12]]

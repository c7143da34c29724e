"""Operators with a gradient that the user writes, and `gradcheck`, which checks it."""

import numpy as np
import pytest

from singa_like import autograd, module, opt, tensor
from tests.support import assert_close, parameter, randn


class Cube(autograd.Operator):
    def forward(self, x):
        self.x = x
        return x * x * x

    def backward(self, dy):
        return 3 * self.x * self.x * dy


class Several(autograd.Operator):
    def forward(self, a, scale, b, shift=0):
        self.a, self.b, self.scale = a, b, scale
        return a * b, a > b, a * scale + shift

    def backward(self, dproduct, _, dscaled):
        return dproduct * self.b + dscaled * self.scale, dproduct * self.a


class Given(autograd.Operator):
    def __init__(self, forward, backward):
        self.forward, self.backward = forward, backward


def test_an_instance_keeps_each_calls_attributes_apart(graph):
    cube, w = Cube(), parameter([1, 2])
    (y,) = cube(cube(w)[0])
    cube(tensor.ones((5,)))
    w.set_value(0)
    assert_close(autograd.gradients(y)[w], [9, 9 * 2**8])


def test_the_written_gradient_replaces_the_true_one(graph):
    w = parameter([0.4, 1.6])
    (y,) = Given(lambda x: tensor.from_numpy(x.numpy().round()), lambda dy: dy * 2)(w * 1)
    (y * y).sum().backward()
    assert_close(w.grad, [0, 8])


def test_several_results_of_which_some_are_unused(graph):
    a, b = parameter([1, 5]), parameter([3, 4])
    product, above, scaled = Several()(a, 10, b, shift=1)
    assert (above.requires_grad, scaled.numpy().tolist()) == (False, [11, 51])
    assert_close(tensor.stack(autograd.grad(scaled, [a, b], retain_graph=True)), [[10, 10], [0, 0]])
    total = product + product + scaled
    assert_close(tensor.stack(autograd.grad(total, [a, b])), [[16, 18], [2, 10]])
    with pytest.raises(RuntimeError, match="released"):
        autograd.grad(scaled, a)


def test_none_and_constants_get_no_gradient(graph):
    a, b = parameter([1]), parameter([2])
    operator = Given(lambda *xs: sum(xs), lambda dy: (None, dy, dy.as_type("float64")))
    ((found, gradient),) = autograd.backward(operator(a, tensor.ones((1,)), b)[0])
    assert (found is b, gradient.dtype) == (True, b.dtype)
    with autograd.no_grad():
        assert not operator(a, a, b)[0].requires_grad
    assert not operator.requires_grad


def test_writing_in_place_changes_nothing_outside(graph):
    w, operator = parameter([1]), Given(lambda x: x.__imul__(2), lambda dy: dy.__imul__(2))
    assert_close(autograd.grad(operator(w)[0] + w, w)[0], [3])
    assert float(w) == 1


def test_an_operator_trains_inside_one_graph(dev):
    class Model(module.Module):
        def train_one_batch(self):
            self.optimizer(Cube()(self.w)[0])

    model, expected = Model(), 1
    model.w, model.optimizer = parameter([1]), opt.SGD(0.1)
    for _ in range(3):
        model()
        expected -= 0.3 * expected**2
    assert_close(model.w, [expected])
    assert dev.stats()["compiles"] == 1


@pytest.mark.parametrize(
    ("forward", "backward", "error", "message"),
    [
        (np.asarray, None, TypeError, "Given.forward must return Tensors"),
        (abs, lambda dy: (dy, dy), ValueError, "2 gradients for 1"),
        (abs, np.asarray, TypeError, "not ndarray"),
        (abs, lambda dy: dy.sum(), ValueError, r"float32\[\] for input 0, a float32\[2\]"),
    ],
)
def test_a_bad_operator_is_named(graph, forward, backward, error, message):
    with pytest.raises(error, match=message):
        autograd.gradients(Given(forward, backward)(parameter([1, 2]))[0])


def test_a_tensor_that_would_miss_its_gradient_is_refused():
    w = parameter([1])
    with pytest.raises(TypeError, match="by position"):
        Several()(w, 1, b=w)
    with pytest.raises(TypeError, match="by position"):
        Given(sum, None)([w, w])


def test_gradcheck_accepts_right_gradients(graph):
    autograd.training = True
    assert autograd.gradcheck(Cube(), randn(), order=3)
    assert autograd.gradcheck(Several(), [randn(2), 3, randn(2, seed=1)], order=2)
    assert autograd.gradcheck(lambda x, _: autograd.dropout(x), [randn(8), randn(0)])


@pytest.mark.parametrize(
    ("backward", "place"),
    [
        (lambda dy: dy * 1.001, r"at \(0,\)"),
        (lambda dy: dy[::-1], r"at \(0,\)"),
        (lambda dy: dy * np.nan, r"at \(0,\)"),
        (lambda dy: None, r"at \(0,\)"),
        (lambda dy: dy * np.array([1, 1, 0]), r"at \(2,\)"),
    ],
)
def test_gradcheck_finds_a_wrong_gradient(graph, backward, place):
    with pytest.raises(AssertionError, match=f"input 0, {place}, the derivative of order 1"):
        autograd.gradcheck(Given(lambda x: x, backward), randn(3))


def test_gradcheck_finds_a_wrong_second_derivative():
    class Forgetful(Cube):
        def backward(self, dy):
            return 3 * self.x * self.x.detach() * dy

    assert autograd.gradcheck(Forgetful(), randn(2))
    with pytest.raises(AssertionError, match="order 2"):
        autograd.gradcheck(Forgetful(), randn(2), order=2)


def test_gradcheck_needs_something_to_check():
    with pytest.raises(ValueError, match="needs a floating-point"):
        autograd.gradcheck(abs, tensor.arange(2))
    with pytest.raises(ValueError, match="must return"):
        autograd.gradcheck(lambda x: x > 0, randn(2))


def test_a_backward_in_numpy_refuses_a_second_derivative(graph):
    class Sine(autograd.Operator):
        def forward(self, x):
            self.x = x.numpy()
            return tensor.from_numpy(np.sin(self.x))

        def backward(self, dy):
            return tensor.from_numpy(dy.numpy() * np.cos(self.x))

    x = tensor.Tensor(data=[0.0], requires_grad=True)
    (slope,) = autograd.grad(Sine()(x)[0], [x], create_graph=True)
    assert float(slope) == 1
    with pytest.raises(RuntimeError, match="Sine cannot be differentiated twice"):
        autograd.grad(slope * x, [x])


@pytest.mark.parametrize(("rule", "expected"), [(lambda dy: dy, 1), (tensor.zeros_like, 0)])
def test_a_constant_gradient_has_a_second_derivative(graph, rule, expected):
    class Rounding(autograd.Operator):
        def forward(self, x):
            return autograd.round(x)

        def backward(self, dy):
            return rule(dy)

    x = tensor.Tensor(data=[0.3], requires_grad=True)
    (slope,) = autograd.grad(Rounding()(x)[0], [x], create_graph=True)
    assert float(autograd.grad(slope * x, [x])[0]) == expected

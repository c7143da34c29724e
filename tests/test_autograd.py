"""The tape and the ways to ask for gradients. Each op's own gradient is in `test_ops`."""

import pytest

from singa_like import autograd, layer, tensor
from tests.support import parameter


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


def test_a_seed_of_the_wrong_shape_is_refused(graph):
    with pytest.raises(ValueError, match=r"float32\[3\].*float32\[2\]"):
        autograd.gradients(parameter([1, 2]) * 2, tensor.ones((3,)))


def test_layers_are_reachable_under_their_old_names():
    assert autograd.Linear is layer.Linear

"""What a habit from PyTorch or NumPy gets wrong here is answered with what to write."""

import numpy as np
import pytest

from singa_like import autograd, data, layer, opt, sonnx, tensor
from tests.support import parameter

pytestmark = pytest.mark.one_device


@pytest.mark.parametrize(
    ("mistake", "error", "advice"),
    [
        (lambda x: tensor.Tensor([1.0, 2.0]), TypeError, r"Tensor\(data="),
        (lambda x: tensor.Tensor(2, 3), TypeError, r"one tuple, as in Tensor\(\(2, 3\)\)$"),
        (lambda x: tensor.randn(2, 3), TypeError, r"one tuple; write randn\(\(2, 3\)\)$"),
        (lambda x: tensor.zeros(2, 3), TypeError, r"one tuple; write zeros\(\(2, 3\)\)$"),
        (lambda x: tensor.ones(1, 2, 3, 4, dtype=int), TypeError, r"ones\(\(1, 2, 3, 4\)\)$"),
        (lambda x: tensor.full(2, 3, 0.5), TypeError, r"write full\(\(2, 3\), value\)$"),
        (lambda x: tensor.full(2, 3, value=1), TypeError, r"write full\(\(2, 3\), value\)$"),
        (lambda x: tensor.zeros((2, 3), x.dtype), TypeError, "give the dtype by name"),
        (lambda x: tensor.sin, AttributeError, "use autograd.sin$"),
        (lambda x: autograd.stack([x]), AttributeError, "use tensor.stack$"),
        (lambda x: tensor.argmax, AttributeError, "use the method Tensor.argmax$"),
        (lambda x: autograd.grad(x, x), ValueError, "set its requires_grad"),
        (lambda x: layer.MultiHeadAttention(64, 4), TypeError, r"takes \(heads, causal\)"),
        (lambda x: layer.Sequential(layer.ReLU), TypeError, r"write ReLU\(\)"),
        (lambda x: opt.Adam([x]), TypeError, "not list. An optimizer is given no parameters"),
        (lambda x: opt.SGD()(x.sum()), RuntimeError, "stores_grad=True"),
    ],
)
def test_the_error_says_what_to_write(mistake, error, advice):
    with pytest.raises(error, match=advice):
        mistake(tensor.ones(2))


def test_where_with_the_condition_first_warns():
    x = tensor.ones(2)
    with pytest.warns(UserWarning, match="condition comes last"):
        autograd.where(x > 0, x, 0)


def test_a_second_derivative_without_create_graph_warns():
    x = parameter([1, 2])
    (slope,) = autograd.grad(x * x, x)
    with pytest.warns(UserWarning, match="create_graph=True"):
        autograd.grad(slope[0], x)
    (constant,) = autograd.grad(x * 2, x, create_graph=True)
    assert autograd.grad(constant, x)[0].tolist() == [0, 0]


def test_backward_and_then_step_warns():
    w = parameter([1, 2])
    (w * w).backward()
    with pytest.warns(UserWarning, match=r"call optimizer\(loss\)"):
        opt.SGD().step()
    w.grad = None


@pytest.mark.parametrize(
    "use",
    [
        tensor.from_numpy,
        lambda a: tensor.ones((2,)) + a,
        lambda a: tensor.ones((2,))[a],
        lambda a: tensor.Tensor(data=[a, a]),
        lambda a: list(data.Loader((a, a), 2)),
        lambda a: data.from_arrays([a, [1, 2, 3]]),
        lambda a: list(data.Loader(np.ones(2), 2, transform=lambda *_: {"samples": a})),
        lambda a: sonnx.prepare(sonnx.export(lambda x: x + 1, [np.arange(2)])).run([a]),
    ],
)
def test_what_a_masked_array_hides_is_never_used(use):
    use(np.ma.array([0, 1], mask=False))
    with pytest.raises(ValueError, match="masked elements"):
        use(np.ma.array([0, 1], mask=[False, True]))

"""Cases that are awkward for the ops which are built from others."""

import itertools

import numpy as np
import pytest

from singa_like import autograd, device, tensor
from singa_like.ir.graph import Graph, placeholder
from singa_like.ir.types import FLOAT32, TensorType
from singa_like.ops.padding import pad_with_copies
from singa_like.ops.resampling import resample, resizing_taps
from tests.support import OTHER_HOSTS, assert_close, assert_same, device_like, mode, randn

COPYING_MODES = ["reflect", "edge", "wrap"]


def check_padding(shape, widths, kind):
    places = np.arange(np.prod(shape)).reshape(shape)
    x = tensor.Tensor(data=places, dtype="float64", requires_grad=True)
    y = autograd.pad(x, kind, np.transpose(widths).ravel().tolist())
    expected = np.pad(places, widths, kind)
    weights = np.arange(expected.size, dtype=np.float64).reshape(expected.shape)
    (dx,) = autograd.grad((y * weights).sum(), [x])
    assert_same(y.numpy(), expected.astype(np.float64))
    assert_same(dx.numpy(), np.bincount(expected.ravel(), weights.ravel()).reshape(shape))


@pytest.mark.parametrize("kind", COPYING_MODES)
def test_margins_of_every_width(kind):
    for extent, before, after in itertools.product((1, 2, 3), (0, 1, 2, 3, 4, 9), (0, 2, 3, 8)):
        check_padding((extent, 3), [(before, after), (1, before)], kind)


@pytest.mark.parametrize("kind", COPYING_MODES)
def test_margins_far_wider_than_the_input(kind):
    with mode(graph=True):
        check_padding((5, 3, 2), [(1, 2), (0, 4), (2001, 1500)], kind)


@pytest.mark.parametrize("kind", COPYING_MODES)
def test_wider_margins_take_no_more_ops(kind):
    def count(width):
        x = placeholder(TensorType((3,), FLOAT32))
        return len(Graph([x], [pad_with_copies.expand(x, widths=((width, 1),), mode=kind)]).nodes)

    assert count(10_000) == count(100)


@pytest.mark.parametrize(("old", "new"), [((4, 900), (900, 4)), ((900, 4), (5, 900))])
def test_resizing_shrinks_one_axis_before_it_stretches_another(old, new):
    tables = [
        placeholder(TensorType(table.shape, table.dtype))
        for n, m in zip(old, new, strict=True)
        for table in resizing_taps(n, m, n / m, 0.0, True, FLOAT32)
    ]
    x = placeholder(TensorType(old, FLOAT32))
    y = resample.expand(x, *tables, axes=(0, 1))
    assert max(node.size for node in Graph([x, *tables], [y]).nodes) <= 2 * y.size


def recur_on_itself(x):
    states = [x[-3:], x[:3]]
    weights = [tensor.concatenate([x * 0.01] * 4, 1), autograd.tile(x.T() * 0.01, (1, 4))]
    weights.append(x[:4].reshape((-1,)))
    outputs, _, memory = autograd.recurrent(x[::-1].reshape((-1, 3, len(x))), weights, states)
    return tensor.concatenate([outputs[1:].reshape((-1, len(x))), memory])


REARRANGEMENTS = {
    "running sum": lambda x: tensor.cumsum(x, 1, reverse=True) * 0.1,
    "running sum of a view": lambda x: tensor.cumsum(x.T(), 0) * 0.1,
    "swapped halves": lambda x: tensor.concatenate([x[:, 135:], x[:, :135] * 2], 1),
    "shift": lambda x: autograd.pad(x, "reflect", [2, -1, -2, 1]),
    "zoom": lambda x: autograd.upsample(x[:135, :135], "linear", [2, 2]),
    "scatter": lambda x: autograd.scatter_add(x, np.arange(270**2).reshape(270, -1) % 269, x, 1),
    "recurrence": recur_on_itself,
}


@pytest.mark.parametrize("unit", OTHER_HOSTS)
@pytest.mark.parametrize("name", REARRANGEMENTS)
def test_a_result_may_replace_its_own_operand(name, unit):
    def result(*, graph):
        x = randn(270, 270)
        for _ in range(2):
            with mode(graph=graph):
                x.copy_data(REARRANGEMENTS[name](x))
        return x.numpy()

    expected = result(graph=False)
    device.set_default_device(device_like(unit))
    assert_close(result(graph=True), expected)


def test_a_fill_of_negative_zero_does_not_leak_into_later_pads(graph):
    x = tensor.ones((3,))
    for fill in (-0.0, 0.0):
        assert not np.signbit(autograd.pad(x, "constant", [5, 6], fill).numpy()).any()

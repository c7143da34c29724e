"""Each way of sharing a nest among threads, at sizes that the op table does not reach."""

import numpy as np
import pytest

from singa_like import autograd, opt, tensor
from tests.support import assert_close, assert_same, mode, normal, parameter, randn

pytestmark = pytest.mark.usefixtures("on_gpu")


def kernels_of(gpu, function):
    """The result of `function` in graph mode, and how many launches that takes."""
    before = gpu.stats()["kernels"]
    with mode(graph=True):
        result = function()
    gpu.Sync()
    return result, gpu.stats()["kernels"] - before


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((300_001,), (0,)),
        ((3, 70_000), (1,)),
        ((5, 9000), (1,)),
        ((700, 130), (1,)),
        ((3000, 7), (1,)),
        ((5000, 3), (0,)),
        ((3000, 64), (0,)),
        ((40, 1027), (0,)),
        ((30, 6, 200), (0, 2)),
        ((7, 300, 12), (1,)),
    ],
)
def test_reductions(shape, axes):
    x = normal(*shape) + 1
    small = (x * 10).astype(np.int8)
    t, s = tensor.from_numpy(x), tensor.from_numpy(small)
    found = [t.sum(axes), t.max(axes), t.T().sum([len(shape) - 1 - a for a in axes]), s.min(axes)]
    assert_close(found[0], x.sum(axes, np.float64), 1e-6)
    assert_same(found[1], x.max(axes))
    assert_close(found[2], x.sum(axes, np.float64).T, 1e-6)
    assert_same(found[3], small.min(axes))


def test_many_reductions_in_one_kernel_fit_in_shared_memory(on_gpu):
    x = np.abs(normal(2, 8192) * 20).round()
    t, dtypes = tensor.from_numpy(x), ["float64", "int64", "uint64"]
    cases = [(dtype, name) for dtype in dtypes for name in ("sum", "max", "min")]
    found, count = kernels_of(on_gpu, lambda: [getattr(t.as_type(d), f)(1) for d, f in cases])
    for result, (dtype, name) in zip(found, cases, strict=True):
        assert_same(result, getattr(x.astype(dtype), name)(1))
    assert count == 1


@pytest.mark.parametrize("shape", [(3, 10), (70, 128), (9, 1001), (2, 20_000)])
def test_softmax_and_layer_norm_are_one_kernel_each(on_gpu, shape):
    x, scale, bias = normal(*shape), normal(shape[1], seed=1), normal(shape[1], seed=2)
    operands = [*map(tensor.from_numpy, (x, scale, bias))]
    weights, count = kernels_of(on_gpu, lambda: autograd.softmax(operands[0], -1))
    wide = x.astype(np.float64)
    assert_close(weights, np.exp(wide) / np.exp(wide).sum(1, keepdims=True))
    assert count == 1
    y, count = kernels_of(on_gpu, lambda: autograd.layer_norm(*operands))
    unit = (wide - wide.mean(1, keepdims=True)) / np.sqrt(wide.var(1, keepdims=True) + 1e-5)
    assert_close(y, unit * scale + bias)
    assert count == 1


def test_rows_that_read_each_other_are_not_merged(on_gpu):
    x = normal(64, 64)
    t = tensor.from_numpy(x)
    found, count = kernels_of(on_gpu, lambda: t - t.sum(1))
    assert_close(found, x - x.sum(1))
    assert count == 2


@pytest.mark.parametrize("dtype", ["uint8", "bfloat16", "float32", "float64"])
def test_packs_stop_at_the_end_and_allow_for_any_start(dtype):
    x = (np.arange(1100) % 100).astype(dtype)
    t = tensor.from_numpy(x)
    cuts = [np.s_[start:stop] for start in (0, 1, 8) for stop in (9, 1024, 1027)]
    for cut, found in zip(cuts, [t[cut] + t[cut] for cut in cuts], strict=True):
        assert_same(found, x[cut] + x[cut])


def test_one_launch_updates_every_parameter(on_gpu):
    values = [normal(*shape, seed=n) for n, shape in enumerate([(3,), (40, 70), (1030,), (5, 2)])]
    weights, optimizer = [*map(parameter, values)], opt.SGD(0.5, momentum=0.5)
    gradients = [tensor.from_numpy(value * 4) for value in values]

    def step():
        for pair in zip(weights, gradients, strict=True):
            optimizer.update(*pair)
        optimizer.step()

    step()
    _, count = kernels_of(on_gpu, step)
    for weight, value in zip(weights, values, strict=True):
        assert_close(weight, value * (1 - 2 - 3))
    assert count == 1


@pytest.mark.parametrize("rows", [1, 3, 400])
def test_scatters_add_in_the_order_of_their_indices(rows):
    indices, updates = np.random.default_rng(0).integers(0, rows, 500), normal(500, 6)
    table = parameter(np.zeros((rows, 6)))
    y = autograd.embedding(tensor.from_numpy(indices), table)
    expected = np.zeros((rows, 6), np.float32)
    np.add.at(expected, indices, updates)
    assert_same(autograd.grad(y, table, tensor.from_numpy(updates))[0], expected)


@pytest.mark.parametrize("dtype", ["float32", "int64"])
@pytest.mark.parametrize("length", [1, 33, 2100])
def test_sorting_is_stable(dtype, length):
    x = (normal(3, length) * 20).round().astype(dtype)
    assert_same(tensor.argsort(tensor.from_numpy(x)), np.argsort(x, kind="stable"))


def test_random_numbers_are_those_of_the_cpu(on_gpu):
    draws = []
    for device in (on_gpu, on_gpu.host()):
        device.SetRandSeed(5)
        draws.append([tensor.random((1001,), device), tensor.permutation(50, device)])
    for found, expected in zip(*draws, strict=True):
        assert_same(found, expected)


def test_new_lengths_soon_need_no_new_kernels(on_gpu):
    def generated(lengths):
        for length in lengths:
            x = randn(6, length)
            assert_close(autograd.softmax(x + x, -1).sum(1), np.ones(6))
        return on_gpu.stats()["generated"]

    assert generated([132, 136, 140]) == generated(range(144, 256, 16))


def test_large_tensors_are_indexed_in_64_bits(machine, on_gpu):
    x = tensor.ones((1 << 16,), dtype="uint8")
    on_gpu.Sync()
    with mode(graph=True):
        total = (x[:, None] * x).max()
    on_gpu.flush()
    assert any("Index = int64" in function.source for function in machine.launched)
    machine.discard_work()
    assert total.shape == ()

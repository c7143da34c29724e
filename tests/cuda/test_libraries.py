"""Which calls cuBLASLt and cuDNN get, and what runs when they have no kernel."""

import itertools

import numpy as np
import pytest

from singa_like import autograd, tensor
from singa_like.backends.cuda.calls import Attention, Convolution, Matmul
from tests.support import assert_close, mode, normal, parameter, randn

pytestmark = pytest.mark.usefixtures("on_gpu")


@pytest.fixture
def routines(on_gpu, monkeypatch):
    """The libraries' routine, or None, for each call that is planned. It needs no simulator."""
    compiler, found = on_gpu.backend.compiler, {}
    prepare = compiler.prepare
    monkeypatch.setattr(compiler, "prepare", lambda call: found.setdefault(call, prepare(call)))
    return found


def laid_out(x, layout):
    """A Tensor equal to `x`, as a view of memory that lies otherwise."""
    if layout == "transposed":
        return tensor.from_numpy(x.mT.copy()).transpose((0, 2, 1))
    if layout == "part":
        return autograd.split(tensor.from_numpy(np.concatenate([x, x], -1)), -1, [x.shape[-1]] * 2)[
            1
        ]
    return tensor.from_numpy(x)


@pytest.mark.parametrize("shape", [(2, 5, 8, 12), (3, 1, 4, 7), (1, 6, 1, 3), (2, 4, 5, 1)])
def test_products_of_matrices_in_any_layout(shape):
    batch, rows, depth, columns = shape
    a, b = normal(batch, rows, depth), normal(batch, depth, columns, seed=1)
    with mode(graph=True):
        layouts = itertools.product(["plain", "transposed", "part"], repeat=2)
        products = [laid_out(a, left) @ laid_out(b, right) for left, right in layouts]
    for product in products:
        assert_close(product, a.astype(np.float64) @ b)


def test_a_linear_layer_and_its_gradients_copy_nothing(machine):
    x, w, b = parameter(normal(4, 6, 8)), parameter(normal(8, 12)), parameter(normal(12))
    dy = randn(4, 6, 12)
    with mode(graph=True):
        y = autograd.linear(x, w, b)
        dx, dw = autograd.grad(y, [x, w], dy)
    assert_close(y, normal(4, 6, 8) @ normal(8, 12) + normal(12))
    assert_close(dx, dy.numpy() @ w.numpy().T)
    assert_close(dw, x.numpy().reshape(-1, 8).T @ dy.numpy().reshape(-1, 12))
    assert [machine.calls[n] for n in ("matmul float32", "matmul with bias", "kernel")] == [3, 1, 0]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_product_that_the_library_refuses_is_generated(machine, monkeypatch, dtype):
    monkeypatch.setattr(machine, "has_matmul", False)
    x, w, b = (normal(*shape).astype(dtype) for shape in [(13, 41), (41, 11), (11,)])
    y = autograd.linear(*map(tensor.from_numpy, (x, w, b)))
    assert_close(y, x.astype(np.float64) @ w.astype(np.float64) + b.astype(np.float64))
    assert machine.calls["matmul"] == 0


def convolved(device, dtype, **options):
    x, w = (
        tensor.Tensor(device=device, dtype=dtype, data=normal(*shape), requires_grad=True)
        for shape in [(2, 8, 9, 7), (16, 8 // options.get("group", 1), 3, 3)]
    )
    y = autograd.conv(x, w, padding=1, **options)
    return [y, *autograd.grad(y, [x, w], tensor.ones_like(y))]


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("options", [{}, {"stride": 2}, {"group": 8}], ids=str)
def test_convolutions_go_to_cudnn_in_their_own_dtype(machine, on_gpu, dtype, options):
    found, expected = (convolved(d, dtype, **options) for d in (on_gpu, on_gpu.host()))
    for pair in zip(found, expected, strict=True):
        assert_close(*pair)
    assert [machine.calls[f"conv_{n} {dtype}"] for n in ("fprop", "dgrad", "wgrad")] == [1, 1, 1]


@pytest.mark.parametrize("options", [{"stride": 2}, {"group": 2}, {"group": 8}], ids=str)
def test_a_convolution_that_cudnn_refuses_is_decomposed(on_gpu, monkeypatch, options):
    compiler = on_gpu.backend.compiler
    prepare = compiler.prepare
    monkeypatch.setattr(
        compiler, "prepare", lambda c: None if type(c) is Convolution else prepare(c)
    )
    with mode(graph=True):
        found, expected = (convolved(d, "float32", **options) for d in (on_gpu, on_gpu.host()))
    for pair in zip(found, expected, strict=True):
        assert_close(*pair)


def attended(device, shape, dtype, *, causal):
    arrays = [normal(*shape, seed=seed).astype(dtype) for seed in range(4)]
    *operands, dy = (tensor.Tensor(device=device, dtype=dtype, data=x) for x in arrays)
    for operand in operands:
        operand.requires_grad = True
    y = autograd.attention(*operands, causal=causal)
    return [y, *autograd.grad(y, operands, dy)]


@pytest.mark.parametrize(
    ("shape", "causal", "dtype", "calls"),
    [
        ((2, 3, 16, 8), True, "bfloat16", 1),
        ((2, 20, 16), False, "float16", 1),
        ((2, 3, 16, 6), True, "bfloat16", 0),
        ((2, 3, 16, 8), True, "float32", 0),
        ((1, 4, 264), False, "bfloat16", 0),
    ],
)
def test_attention_in_16_bits_goes_to_cudnn(machine, on_gpu, shape, causal, dtype, calls):
    found, expected = (attended(d, shape, dtype, causal=causal) for d in (on_gpu, on_gpu.host()))
    for pair in zip(found, expected, strict=True):
        assert_close(*pair)
    assert machine.calls["sdpa"] == machine.calls["sdpa_backward"] == calls


def test_a_single_query_is_kept_from_cudnn(on_gpu, routines):
    q, k = (normal(2, 3, steps, 8).astype("bfloat16") for steps in (1, 20))
    with mode(graph=True):
        found, expected = (
            autograd.attention(*(tensor.from_numpy(x, on) for x in (q, k, k)))
            for on in (on_gpu, on_gpu.host())
        )
    assert_close(found, expected)
    assert {type(call) for call in routines} == {Matmul}


def test_long_attention_stays_with_cudnn_whatever_its_workspace(machine, on_gpu, routines):
    with mode(graph=True):
        results = attended(on_gpu, (1, 1, 1 << 15, 8), "bfloat16", causal=True)
    on_gpu.flush()
    machine.discard_work()
    assert results[0].shape == (1, 1, 1 << 15, 8)
    assert machine.calls["sdpa_backward"] == 1
    assert max(routine.workspace_bytes for routine in routines.values()) > 1 << 30


def multiplied(device, dtype):
    x, w, b = (
        tensor.Tensor(device=device, dtype=dtype, data=normal(*shape), requires_grad=True)
        for shape in [(40, 24), (24, 16), (16,)]
    )
    y = autograd.linear(x, w, b)
    return [y, *autograd.grad(y, [x, w], tensor.ones_like(y))]


@pytest.mark.parametrize(
    ("kind", "count", "dtype"),
    [
        *itertools.product([Matmul, Convolution], [3], ["float32", "float16", "bfloat16"]),
        *itertools.product([Attention], [2], ["float16", "bfloat16"]),
    ],
)
def test_the_libraries_take_usual_calls_and_match_the_cpu(on_gpu, routines, kind, count, dtype):
    """A refusal costs only speed, so on a real GPU nothing else would show it."""
    function = {
        Matmul: multiplied,
        Convolution: convolved,
        Attention: lambda on, dtype: attended(on, (2, 3, 40, 32), dtype, causal=True),
    }[kind]
    with mode(graph=True):
        found, expected = (function(on, dtype) for on in (on_gpu, on_gpu.host()))
    for pair in zip(found, expected, strict=True):
        assert_close(*pair)
    assert all(routines.values())
    assert sum(type(call) is kind for call in routines) >= count

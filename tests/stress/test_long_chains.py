"""Deep graphs need no recursion, and compile in time that is linear in their size."""

import gc
import time
import weakref

import numpy as np
import pytest

from singa_like import autograd, tensor
from tests.support import assert_close, normal, parameter

pytestmark = pytest.mark.one_device

OPS = 100_000


def chain(x, ops):
    for _ in range(ops // 2):
        x = autograd.sin(x) * 1.00001
    return x


def test_forward_and_backward(graph):
    value, slope = np.array([0.001, 0.002, -0.003]), np.ones(3)
    x = tensor.Tensor(data=value, dtype=np.float64, requires_grad=True)
    y = chain(x, OPS)
    (gradient,) = autograd.grad(y, [x])
    for _ in range(OPS // 2):
        value, slope = np.sin(value) * 1.00001, slope * np.cos(value) * 1.00001
    assert_close(y.numpy(), value, 1e-10)
    assert_close(gradient.numpy(), slope, 1e-10)


def test_a_chain_that_is_dropped_is_freed(graph):
    x = parameter([0.1, 0.2])
    y, leaf = chain(x, OPS), weakref.ref(x)
    del x, y
    gc.collect()
    assert leaf() is None


def layers(x, ops):
    w = parameter(normal(8, 8) / 3)
    for _ in range(ops // 2):
        x = tensor.tanh(x @ w)
    return x


def branches(x, ops):
    return sum(autograd.sin(x * number).sum() for number in range(ops // 4))


def norms(x, ops):
    for _ in range(ops // 3):
        x = x + autograd.sin(x).mean()
    return x


@pytest.mark.parametrize("program", [chain, layers, branches, norms])
def test_compile_time_is_linear(program, dev):
    def seconds(ops):
        x, start = parameter(normal(4, 8)), time.process_time()
        autograd.grad(program(x, ops), [x])[0].numpy()
        return time.process_time() - start

    seconds(700)  # Makes the machine code, whose cost does not grow and would hide the rest.
    short, long = seconds(600), seconds(4800)
    print(f"{short:.2f} s, and {long:.2f} s for 8 times the ops")
    assert long < 2 * 8 * short

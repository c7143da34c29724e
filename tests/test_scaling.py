"""Programs whose size once cost accuracy, or time and code out of all proportion."""

import os
import threading

import numpy as np
import pytest

from singa_like import autograd, tensor
from singa_like.backends.cpu import compile as pipeline
from tests.support import run_python

pytestmark = pytest.mark.one_device


def leaf(values):
    return tensor.Tensor(data=values, requires_grad=True)


@pytest.mark.parametrize(("rows", "columns", "rounds"), [(7, 30, 40), (7, 100_000, 5)])
def test_a_long_chain_of_shuffles(rows, columns, rounds, dev):
    expected = np.arange(rows * columns, dtype=np.float32)
    x = tensor.from_numpy(expected)
    for _ in range(rounds):
        x = x.reshape((rows, columns)).T().reshape((-1,))
        expected = expected.reshape(rows, columns).T.reshape(-1)
    np.testing.assert_array_equal(x.numpy(), expected)


@pytest.mark.parametrize("table_rows", [3, 1_000_000])
def test_many_gradients_for_one_row_add_up_exactly(table_rows, graph):
    table, rows = leaf(np.zeros((table_rows, 2))), np.tile([1, 1, 1, -1], 50_000)
    (found,) = autograd.grad(table[rows] * 0.1, [table])
    expected = np.zeros((table_rows, 2))
    expected[1], expected[-1] = 15_000, 5_000
    np.testing.assert_allclose(found.numpy(), expected, rtol=1e-6)


def test_busy_and_quiet_rows_of_a_large_table_each_get_their_gradients(graph):
    random = np.random.default_rng(0)
    rows = random.permutation(
        [*[7] * 513, *[-2] * 2000, *[0] * 512, *random.integers(0, 9000, 999)]
    )
    table, dy = leaf(np.zeros((9000, 5))), random.uniform(size=(len(rows), 5)).astype(np.float32)
    dy[np.flatnonzero(rows == 7)[0], 0] = np.inf
    (found,) = autograd.grad(table[rows], [table], dy)
    np.add.at(expected := np.zeros(table.shape), rows, dy)
    np.testing.assert_allclose(found.numpy(), expected, rtol=2e-6)


def test_filling_and_reading_a_sequence_touches_each_step_once(dev, monkeypatch):
    plans, launch = [], dev.launch
    monkeypatch.setattr(dev, "launch", lambda plan, run: plans.append(plan) or launch(plan, run))
    values = np.random.default_rng(0).normal(size=(64, 40, 50))
    x, out = leaf(values), tensor.zeros(values.shape)
    for step in range(len(values)):
        out[step] = x[-1 - step] * step
    (gradient,) = autograd.grad(out, [x])
    steps = np.arange(64)[:, None, None]
    np.testing.assert_allclose(out.numpy(), values[::-1] * steps, rtol=1e-6)
    np.testing.assert_array_equal(gradient.numpy(), np.broadcast_to(steps[::-1], values.shape))
    assert sum(kernel.memory_bytes for plan in plans for kernel in plan.kernels) < 16 * x.memsize()


def test_the_parts_of_a_stack_share_their_code(dev):
    parts = [tensor.full((3, 5), number) for number in range(100)]
    found = tensor.stack(parts).numpy()
    np.testing.assert_array_equal(found[:, 0, 0], np.arange(100))
    assert len(dev.backend.compiler.jit.variants) <= 6


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_can_compile_though_another_thread_was_compiling(dev, monkeypatch):
    started, optimize = threading.Event(), pipeline.optimize
    monkeypatch.setattr(pipeline, "optimize", lambda *args: started.set() or optimize(*args))
    compiling = threading.Thread(target=lambda: tensor.exp(tensor.ones((300, 300))).numpy())
    compiling.start()
    started.wait()
    if (child := os.fork()) == 0:
        os._exit(int(float(tensor.ones((9,)).sum()) != 9))
    compiling.join()
    assert os.waitpid(child, 0)[1] == 0


def test_a_sequence_can_be_read_while_it_is_filled(graph):
    start, out = leaf(np.ones(30)), tensor.zeros((20, 30))
    out[0] = start
    views = []
    for step in range(1, 20):
        views.append(out[step][:5])
        out[step] = out[step - 1] * 2 + out[step]
    (gradient,) = autograd.grad(out, [start])
    assert out.numpy()[:, 0].tolist() == [2**step for step in range(20)]
    assert gradient.numpy().tolist() == [2**20 - 1] * 30
    assert not np.any([view.numpy() for view in views])


def test_kernels_link_when_free_addresses_lie_far_apart():
    script = """if True:
        import mmap
        import llvmlite.binding as llvm
        from singa_like import device, tensor

        link, kept = llvm.JITLibraryBuilder.link, []

        def with_one_free_page_far_from_the_rest(*arguments):
            kept.extend(mmap.mmap(-1, mmap.PAGESIZE) for _ in range(3000))
            kept.append(mmap.mmap(-1, 1 << 36, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, 0))
            kept.extend(mmap.mmap(-1, mmap.PAGESIZE) for _ in range(3000))
            kept[-6001].close()
            return link(*arguments)

        llvm.JITLibraryBuilder.link = with_one_free_page_far_from_the_rest
        device.get_default_device().EnableGraph(True)
        print(round(float(tensor.exp(tensor.ones((1000,)) * 0.3).sum())))
    """
    assert run_python("-c", script).stdout == "1350\n"

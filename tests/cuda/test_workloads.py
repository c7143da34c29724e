"""The benchmark models train as on the CPU, and at full size their kernels compile."""

import pytest

from benchmarks.with_singa_like import Model, training_step
from benchmarks.workloads import MAIN
from singa_like import device, tensor
from tests.test_workloads import SMALL_BATCHES


@pytest.mark.parametrize("name", MAIN)
def test_losses_match_the_cpu(name, gpu):
    losses, data = [], MAIN[name].batch(SMALL_BATCHES[name])
    for on in (gpu.host(), gpu):
        device.set_default_device(on)
        step = training_step(MAIN[name], "graph")
        losses.append([step(*data) for _ in range(2)])
    expected, found = losses
    assert found[0] == pytest.approx(expected[0], rel=1e-5)
    # Rounding can flip a ReLU, and in a deep network an update amplifies the difference.
    assert found[1] == pytest.approx(expected[1], abs=0.01 * expected[0])


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", MAIN)
def test_at_full_size_every_kernel_compiles_and_cudnn_has_a_plan(name, precision, machine, on_gpu):
    model, (x, y) = Model(MAIN[name]), map(tensor.from_numpy, MAIN[name].batch())
    model.compile([x], precision=precision)
    on_gpu.Sync()
    model(x, y)
    machine.discard_work()
    filters = sum(weight.ndim() == 4 for weight in model.functions.weights)
    assert [machine.calls[f"conv_{n} {precision}"] for n in ("fprop", "wgrad")] == [filters] * 2
    assert machine.calls["matmul"] == machine.calls[f"matmul {precision}"] > 0
    assert machine.calls["sdpa_backward"] == (4 if (name, precision) == ("gpt", "bfloat16") else 0)

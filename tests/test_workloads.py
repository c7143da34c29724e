"""The benchmark models train, and alike in both modes."""

import pytest

from benchmarks.with_singa_like import training_step
from benchmarks.workloads import MAIN

SMALL_BATCHES = {
    "mlp": (8, 784),
    "lenet": (8, 1, 28, 28),
    "resnet18": (8, 3, 16, 16),
    "mobilenetv2": (8, 3, 16, 16),
    "gpt": (2, 32),
}


def losses(name, dtype=None):
    """Of three steps in eager mode, and of three in graph mode."""
    inputs, labels = MAIN[name].batch(SMALL_BATCHES[name])
    inputs = inputs.astype(dtype or inputs.dtype)
    steps = (training_step(MAIN[name], variant) for variant in ("eager", "graph"))
    return [[step(inputs, labels) for _ in range(3)] for step in steps]


@pytest.mark.parametrize("name", MAIN)
def test_both_modes_learn_with_matching_losses(name):
    eager, graph = losses(name)
    assert graph[0] == pytest.approx(eager[0], rel=1e-5)
    # Rounding can flip a ReLU, and in a deep network each update amplifies the difference.
    assert graph[1] == pytest.approx(eager[1], abs=0.01 * eager[0])
    assert max(graph[1:]) < graph[0]
    assert max(eager[1:]) < eager[0]


@pytest.mark.parametrize("name", ["mlp", "lenet", "resnet18", "mobilenetv2"])
def test_in_float64_the_modes_stay_together(name):
    eager, graph = losses(name, "float64")
    assert graph == pytest.approx(eager, rel=1e-6)
    assert graph[2] < graph[1] < graph[0]

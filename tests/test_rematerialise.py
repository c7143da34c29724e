"""Values that are computed twice to save memory."""

import numpy as np
import pytest

from benchmarks.with_singa_like import training_step
from benchmarks.workloads import RESNET50
from singa_like import device
from singa_like.compiler import rematerialise

pytestmark = pytest.mark.one_device


@pytest.fixture
def fresh_device(monkeypatch):
    def make():
        monkeypatch.setattr(device, "_default", device.Device())
        return device.get_default_device()

    return make


def test_a_large_program_takes_less_memory_and_gives_the_same_losses(fresh_device, monkeypatch):
    workload = RESNET50._replace(input_shape=(4, 3, 96, 96))
    x, y = workload.batch()
    batch = x.astype(np.float64), y

    def train():
        dev, step = fresh_device(), training_step(workload, "graph")
        return [step(*batch) for _ in range(2)], dev.stats()["arena_bytes"]

    plain_losses, plain_bytes = train()
    monkeypatch.setattr(rematerialise, "_LARGE_PEAK_BYTES", 0)
    losses, nbytes = train()
    np.testing.assert_allclose(losses, plain_losses, rtol=1e-6)
    assert nbytes < 0.8 * plain_bytes

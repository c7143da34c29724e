"""Memory stays flat over 100,000 training steps."""

import gc
import mmap
import sys
from pathlib import Path

import numpy as np
import pytest

from singa_like import autograd, layer, module, opt, train
from tests.support import batch, normal

pytestmark = pytest.mark.one_device

STEPS, WARM_UP = 100_000, 10_000


class Small(module.Module):
    def __init__(self, *, graph):
        self.drop, self.out = layer.Dropout(0.1), layer.Linear(6, 3)
        self.set_optimizer(opt.SGD(opt.CosineDecay(0.01, STEPS), momentum=0.9))
        self.graph(graph)

    def forward(self, x):
        return self.out(self.drop(x))

    def train_one_batch(self, x, y):
        self.optimizer(loss := autograd.softmax_cross_entropy(self.forward(x), y))
        return loss


class Gauge(train.Callback):
    def __init__(self):
        self.readings = []

    def after_step(self, run):
        self.read(run.step)

    def read(self, step):
        if step in (WARM_UP, STEPS):
            gc.collect()
            # Counted first, since the list of them leaves a megabyte or two resident.
            containers = len(gc.get_objects())
            resident = int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE
            self.readings.append((resident, containers, sys.getallocatedblocks()))

    def assert_flat(self):
        resident, containers, objects = np.diff(self.readings, axis=0)[0]
        print(f"growth: {resident} bytes, {containers} containers, {objects} objects")
        assert resident < 1 << 20
        assert max(containers, objects) < 1000


def test_a_loop_written_by_hand(graph):
    model, gauge = Small(graph=graph), Gauge()
    batches = [batch(4), batch(4, seed=1), batch(3)]
    for step in range(1, STEPS + 1):
        loss = model(*batches[step % 3])
        gauge.read(step)
    assert np.isfinite(float(loss))
    gauge.assert_flat()


def test_fit():
    points, gauge = normal(4 * WARM_UP, 6), Gauge()
    samples = points, points[:, :3].argmax(1)
    train.fit(Small(graph=True), samples, STEPS // WARM_UP, batch_size=4, callbacks=[gauge])
    gauge.assert_flat()

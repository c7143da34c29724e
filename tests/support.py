"""What several test files need."""

import contextlib
import functools
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from hypothesis import Phase, settings

from singa_like import autograd, device, layer, module, tensor
from singa_like.backends.cpu.backend import CpuBackend
from singa_like.backends.cpu.target import host
from singa_like.ir.types import bfloat16

bfloat16()  # So that NumPy knows it by name.

ROOT = Path(__file__).parent.parent
TOLERANCES = {"float16": 2e-3, "float32": 1e-5, "float64": 1e-12}
TOLERANCES["bfloat16"] = 8 * TOLERANCES["float16"]  # It has three bits fewer.
OTHER_HOSTS = {
    "avx2": {"cores": 8, "cache_bytes": 256 << 10},
    "neon": {"cores": 1, "cache_bytes": 32 << 10},
    "avx512": {"cores": 64, "cache_bytes": 2 << 20},
}


@functools.cache
def device_like(unit):
    """A device that tiles and splits its work as another machine would."""
    return device.Device(CpuBackend(host().shaped_like(unit)._replace(**OTHER_HOSTS[unit])))


@contextlib.contextmanager
def mode(*, graph):
    cpu = device.get_default_device()
    before = cpu.graph_enabled()
    cpu.EnableGraph(graph)
    try:
        yield
    finally:
        cpu.EnableGraph(before)


def seeded(examples):
    """The same examples on every run. Set SINGA_LIKE_TEST_EFFORT to multiply their number."""
    examples *= int(os.environ.get("SINGA_LIKE_TEST_EFFORT", "1"))
    return settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.explicit, Phase.generate],
    )


def assert_close(actual, expected, tolerance=None):
    """Floats agree in relative norm, with NaN and infinity in the same places; others exactly."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape
    if actual.dtype.name == "bfloat16":
        tolerance = tolerance or TOLERANCES["bfloat16"]
        actual, expected = actual.astype(np.float32), expected.astype(np.float64)
    if actual.dtype.kind != "f":
        np.testing.assert_array_equal(actual, expected)
        return
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(actual[~finite], expected[~finite])
    wanted = expected[finite].astype(np.float64)
    error = np.linalg.norm(actual[finite] - wanted)
    assert error <= (tolerance or TOLERANCES[actual.dtype.name]) * np.linalg.norm(wanted)


def assert_same(actual, expected):
    """The same shape, dtype and values."""
    np.testing.assert_array_equal(np.asarray(actual), np.asarray(expected), strict=True)


def assert_same_states(actual, expected):
    assert actual.keys() == expected.keys()
    for name, value in actual.items():
        assert_same(value, expected[name])


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def randn(*shape, seed=0):
    return tensor.from_numpy(normal(*shape, seed=seed))


def parameter(values):
    return tensor.Tensor(data=np.asarray(values, np.float32), stores_grad=True)


def batch(size=4, seed=0):
    """Inputs and labels for a `Classifier`."""
    return randn(size, 6, seed=seed), tensor.from_numpy((np.arange(size) + seed) % 3)


class Classifier(module.Module):
    """Has every kind of state: weights, statistics, random draws and an optimizer."""

    def __init__(self, optimizer, *, graph=True, dropout=0.0):
        self.hidden = layer.Linear(6, 8, bias=False)
        self.norm = layer.BatchNorm2d(8)
        self.drop = layer.Dropout(dropout)
        self.out = layer.Linear(8, 3)
        for seed, weight in enumerate((self.hidden.W, self.out.W)):
            weight.copy_from_numpy(normal(*weight.shape, seed=seed))
        self.set_optimizer(optimizer)
        self.graph(graph)

    def forward(self, x):
        return self.out(self.drop(autograd.tanh(self.norm(self.hidden(x)))))

    def train_one_batch(self, x, y):
        loss = autograd.softmax_cross_entropy(self.forward(x), y)
        self.optimizer(loss)
        return loss


def run_python(*arguments, **environment):
    """Runs a new interpreter in the repository's root."""
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=ROOT,
        env=os.environ | {name: str(value) for name, value in environment.items()},
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )


def mpirun(ranks, *arguments):
    """Runs Python under the environment's own launcher, which ends the job at the time limit."""
    launcher = Path(sys.executable).with_name("mpirun")
    return subprocess.run(
        [launcher, "-n", str(ranks), sys.executable, *map(str, arguments)],
        cwd=ROOT,
        env=os.environ | {"MPIEXEC_TIMEOUT": "240"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=260,
        check=False,
    )

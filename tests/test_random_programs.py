"""Random programs mean the same in graph mode as in eager mode.

Values are small whole numbers in float64, so sums are exact in any order, ties break the same way
in both modes, and any difference is a fault.
"""

import math
import random

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from singa_like import autograd, device, tensor
from tests.support import OTHER_HOSTS, assert_close, device_like, mode, seeded

MOST_ELEMENTS = 500_000
SMALL, LARGE = (1, 2, 3, 5, 8, 17), (1, 3, 48, 130, 401, 512)


class Program:
    """Public methods, apart from `run`, are steps. They choose by seed and shapes alone."""

    def __init__(self, extents):
        self.extents = extents
        self.pool, self.leaves, self.seen = [], [], []

    def run(self, steps):
        self.choose = random.Random(steps[0][1])
        for _ in range(2):
            self._keep(self._new(self._shape()))
        for name, seed in steps:
            self.choose = random.Random(seed)
            self._keep(getattr(self, name)(self.choose.choice(self.pool[-3:])))
        kept = [x for x in self.pool[:-1] if self.choose.random() < 0.3] + self.pool[-1:]
        self.pool = []
        if self.choose.random() < 0.6:
            kept += autograd.grad(sum((x * x).sum() for x in kept), self.leaves)
        return self.seen + [x.numpy() for x in kept]

    def _keep(self, x):
        if x is not None and x.size() <= MOST_ELEMENTS:
            self.pool.append(x)

    def _shape(self):
        shape = self.choose.choices(self.extents, k=self.choose.randint(1, 3))
        return tuple(shape if math.prod(shape) <= MOST_ELEMENTS else shape[:2])

    def _new(self, shape):
        values = np.random.default_rng(self.choose.getrandbits(32)).integers(-2, 3, shape)
        if self.choose.random() < 0.3:  # Nothing else holds this one, so it may be overwritten.
            return tensor.Tensor(data=values, dtype="float64")
        leaf = tensor.Tensor(data=values, dtype="float64", requires_grad=True)
        self.leaves.append(leaf)
        return leaf.clone()

    def _partner(self, shape):
        """A Tensor that broadcasts to `shape`: an earlier one if possible."""
        fitting = [
            x
            for x in self.pool
            if x.ndim() <= len(shape)
            and all(n in (1, m) for n, m in zip(x.shape[::-1], shape[::-1], strict=False))
        ]
        if fitting and self.choose.random() < 0.7:
            return self.choose.choice(fitting)
        return self._new(tuple(self.choose.choice((n, n, 1)) for n in shape))

    def _key(self, x):
        def item(n):
            start, stop = sorted(self.choose.sample(range(n + 1), 2))
            return self.choose.choice(
                [
                    slice(None),
                    slice(start, stop),
                    slice(None, None, -1),
                    slice(start, None, 2),
                    start,
                ]
            )

        return tuple(map(item, x.shape))

    def unary(self, x):
        return self.choose.choice([autograd.relu, abs, autograd.negative, lambda x: x * 2 - 1])(x)

    def binary(self, x):
        function = self.choose.choice([autograd.add, autograd.sub, autograd.mul, autograd.max])
        return autograd.clip(function(x, self._partner(x.shape)), -8, 8)

    def select(self, x):
        return autograd.where(x, self._partner(x.shape), self._partner(x.shape) > 0)

    def outer(self, x):
        if x.size() <= MOST_ELEMENTS // 3:
            return x[..., None] + self._new((3,))
        return None

    def transpose(self, x):
        return x.transpose(self.choose.sample(range(x.ndim()), x.ndim()))

    def reshape(self, x):
        rows = self.choose.choice([n for n in range(1, 50) if x.size() % n == 0])
        return x.reshape(self.choose.choice([(rows, -1), (-1, rows), x.shape[::-1]]))

    def slice(self, x):
        return x[self._key(x)].clone()

    def gather(self, x):
        if not x.ndim():
            return None
        rows = self.choose.choices(range(-len(x), len(x)), k=min(len(x) + 1, 40))
        return x[tensor.from_numpy(np.array(rows))].clone()

    def reduce(self, x):
        axes = [axis for axis in range(x.ndim()) if self.choose.random() < 0.5]
        function = self.choose.choice([x.sum, x.sum, x.max, x.min])
        return function(axes, keepdims=self.choose.random() < 0.5)

    def centre(self, x):
        return x - x.max(self.choose.randrange(x.ndim()), keepdims=True) if x.ndim() else None

    def scan(self, x):
        return tensor.cumsum(x, self.choose.randrange(x.ndim())) if x.ndim() else None

    def matmul(self, x):
        width = self.choose.choice(self.extents)
        if not x.ndim() or max(x.size() // x.shape[-1], x.shape[-1]) * width > MOST_ELEMENTS:
            return None
        if x.ndim() == 2 and len(x) < 600 and self.choose.random() < 0.3:
            return autograd.clip(x @ x.T(), -64, 64)
        return autograd.clip(x @ self._new((x.shape[-1], width)), -64, 64)

    def concatenate(self, x):
        if not x.ndim():
            return None
        other = self.choose.choice([y for y in self.pool if y.shape == x.shape])
        return tensor.concatenate([x, other], self.choose.randrange(x.ndim()))

    def join(self, x):
        """Equal parts, which share one nest."""
        parts = [self.choose.choice([x, -x, x[..., ::-1] if x.ndim() else x]) for _ in range(3)]
        return tensor.stack(parts[self.choose.randrange(2) :], self.choose.randint(0, x.ndim()))

    def along(self, x):
        if not x.ndim():
            return None
        axis = self.choose.randrange(x.ndim())
        shape = [self.choose.choice((n, n, n // 2 + 1)) for n in x.shape]
        shape[axis] = self.choose.choice((1, 3, x.shape[axis] + 1))
        draws = np.random.default_rng(self.choose.getrandbits(32))
        indices = tensor.from_numpy(draws.integers(-x.shape[axis], x.shape[axis], shape))
        scatter = self.choose.choice([None, autograd.scatter_elements, autograd.scatter_add])
        if scatter is None:
            return autograd.gather_elements(x, indices, axis)
        return scatter(x, indices, autograd.expand(self._partner(shape), shape), axis)

    def pad(self, x):
        pads = self.choose.choices((0, 0, 1, 2, 7), k=2 * x.ndim())
        kind = self.choose.choice(["constant", "reflect", "edge", "wrap"])
        return autograd.pad(x, kind, pads).clone() if x.ndim() <= 4 else None

    def top(self, x):
        if not x.ndim():
            return None
        axis = self.choose.randrange(x.ndim())
        count = min(self.choose.choice((1, 2, 9)), x.shape[axis])
        # Only keys of 32 bits are shortlisted.
        _, places = tensor.topk(x.as_type(self.choose.choice(["int32", "int16"])), count, axis)
        return autograd.gather_elements(x, places, axis)

    def resample(self, x):
        """Weights that are powers of a half keep the sums exact."""
        scales = [self.choose.choice((1, 1, 2, 0.5 if n > 1 else 4)) for n in x.shape]
        return autograd.upsample(x, self.choose.choice(["nearest", "linear"]), scales).clone()

    def convolve(self, x):
        if x.ndim() not in (3, 4) or x.shape[1] > 64:
            return None
        groups = self.choose.choice([n for n in range(1, 65) if x.shape[1] % n == 0])
        taps = [self.choose.choice((1, 2)) for _ in x.shape[2:]]
        w = self._new((groups * self.choose.choice((1, 2)), x.shape[1] // groups, *taps))
        y = autograd.conv(x, w, None, self.choose.choice((1, 2)), 1, group=groups)
        return autograd.clip(y, -64, 64)

    def recur(self, x):
        """Each unit takes the state of just one other, so that the states grow slowly."""
        width = self.choose.choice(self.extents[:4])
        x = x[:, None] if x.ndim() == 2 else x
        if x.ndim() != 3 or x.size() // x.shape[2] * width > MOST_ELEMENTS:
            return None
        steps, rows, features = x.shape
        wh = autograd.sign(self._new((width, width))) * np.roll(np.eye(width), 1, 0)
        state = autograd.expand(self._partner((rows, width)), (rows, width))
        lengths = self.choose.choice([None, self.choose.choices(range(1, steps + 1), k=rows)])
        weights = [self._new((features, width)), wh, self._new((2 * width,))[1 : width + 1]]
        reverse = self.choose.random() < 0.5
        results = autograd.recurrent(x, weights, [state], "relu", reverse, lengths)
        return autograd.clip(self.choose.choice(results), -64, 64)

    def update(self, x):
        x += self._partner(x.shape)

    def replace(self, x):
        """Keeps the old value, in memory that the update would like to reuse."""
        self.read(x)
        old = x.clone()
        x *= 2
        return old

    def assign(self, x):
        key = self._key(x)
        x[key] = self._partner(np.empty(x.shape)[key].shape)

    def read(self, x):
        self.seen.append(x.numpy())


KINDS = [name for name in vars(Program) if name != "run" and not name.startswith("_")]
STEPS = st.lists(st.tuples(st.sampled_from(KINDS), st.integers(0, 2**32)), min_size=4, max_size=14)


def compare_modes(extents, steps, graph_device):
    device.set_default_device(device.create_cpu_device())
    eager = Program(extents).run(steps)
    device.set_default_device(graph_device)
    with mode(graph=True):
        graph = Program(extents).run(steps)
    for found, expected in zip(graph, eager, strict=True):
        # Ties share a gradient in thirds and the like, which can cancel to almost nothing.
        assert_close(found + 0.123, expected + 0.123, 1e-8)


@seeded(40)
@given(STEPS)
def test_small_programs(steps):
    compare_modes(SMALL, steps, device.create_cpu_device())


@seeded(20)
@given(STEPS, st.sampled_from(list(OTHER_HOSTS)))
def test_programs_large_enough_to_be_blocked(steps, unit):
    compare_modes(LARGE, steps, device_like(unit))

"""Measures the most arithmetic and the most memory traffic that a device manages."""

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from singa_like.device import Device
from singa_like.insight.timing import timed
from singa_like.ir.graph import Graph, Op, placeholder
from singa_like.ir.types import FLOAT32, Shape, TensorType
from singa_like.ops.elementwise import add
from singa_like.ops.linalg import matmul

_LONG_ENOUGH_NANOSECONDS = 8e6
_SECONDS_EACH = 0.05


class Roofline(NamedTuple):
    """Rates are per nanosecond, and so in GFLOP/s and GB/s."""

    peak: float
    bandwidths: Sequence[tuple[int, float]]
    """For working sets of more and more bytes, which fit in ever slower caches."""

    def bandwidth(self, nbytes: int) -> float:
        """The best for a working set of about this size, or a larger one."""
        larger = [rate for size, rate in self.bandwidths if 2 * size >= nbytes]
        return max(larger, default=self.bandwidths[-1][1])


@functools.lru_cache(maxsize=8)
def roofline(device: Device, threads: int) -> Roofline:
    """From float32 products of square matrices, and sums in place. `threads` keys the cache."""
    products = _trials(device, matmul, [(128 << k, 128 << k) for k in range(7)], {})
    sums = _trials(device, add, [(1 << k,) for k in range(12, 25, 2)], {0: 0})
    moved = [(3 * of.size * FLOAT32.itemsize, time) for of, time in sums]
    peak = max(2 * of.size * of.shape[0] / time for of, time in products)
    return Roofline(peak, [(nbytes, nbytes / time) for nbytes, time in moved])


def _trials(
    device: Device, op: Op, shapes: Iterable[Shape], replaced: Mapping[int, int]
) -> Iterator[tuple[TensorType, float]]:
    for shape in shapes:
        of = TensorType(shape, FLOAT32)
        inputs = placeholder(of), placeholder(of)
        arrays = [device.array(1, shape, FLOAT32) for _ in inputs]
        kernels = timed(
            device, Graph(inputs, [op(*inputs)]), arrays, replaced, _SECONDS_EACH
        ).kernels
        time = max(sum(kernel.nanoseconds for kernel in kernels), 1)
        yield of, time
        if time > _LONG_ENOUGH_NANOSECONDS:
            return

"""Stable sorting. Kernels turn the values into integer keys for NumPy's vectorised sort."""

import numpy as np

from singa_like.ir.graph import Node, Op
from singa_like.ir.types import INT32, INT64, UINT32, UINT64, Array, TensorType
from singa_like.ops.base import Composite
from singa_like.ops.elementwise import bitcast, equal, shift_right, to, where
from singa_like.ops.movement import iota, move_axis, row_major

_LONGEST_PACKED = 1 << 32


class Least(Op):
    """The `count` least keys along the last axis, in order."""

    cost = 16

    def infer(self, keys: TensorType, *, count: int) -> TensorType:
        return TensorType((*keys.shape[:-1], count), INT64)

    def reference(self, keys: Array, *, count: int) -> Array:
        if 0 < 2 * count < keys.shape[-1]:
            keys = np.partition(keys, count - 1)[..., :count]
        return np.sort(keys)[..., :count]


class PlacesOfLeast(Least):
    def reference(self, keys: Array, *, count: int) -> Array:
        return np.argsort(keys, kind="stable")[..., :count].astype(INT64)


least = Least("least")
places_of_least = PlacesOfLeast("places_of_least")


@Composite
def argsort(x: Node, *, axis: int, descending: bool, count: int) -> Node:
    """The first `count` positions. NaN is the greatest, and equal values keep their order."""
    keys = _keys(move_axis(x, axis, -1))
    keys = ~keys if descending else keys
    if keys.dtype == INT64 or x.shape[axis] > _LONGEST_PACKED:
        return move_axis(places_of_least(row_major(keys), count=count), -1, axis)
    # With its position in its lower half, each key is distinct and says where it came from.
    packed = to(keys, INT64) * _LONGEST_PACKED + iota(shape=keys.shape[-1:])
    return move_axis(least(row_major(packed), count=count) & _LONGEST_PACKED - 1, -1, axis)


def _keys(x: Node) -> Node:
    """Signed integers that are ordered as `x` is."""
    signed = INT64 if x.dtype.itemsize == 8 else INT32
    limits = np.iinfo(signed)
    if x.dtype in (UINT32, UINT64):
        return to(x, signed) ^ limits.min
    if x.kind != "f":
        return to(x, signed)
    bits = bitcast(x + 0, dtype=signed)  # The addition makes -0.0 equal 0.0.
    return where(equal(x, x), bits ^ (shift_right(bits, limits.bits - 1) & limits.max), limits.max)

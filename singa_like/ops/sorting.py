"""Stable sorting. Kernels turn the values into integer keys for NumPy's vectorised sort."""

import math

import numpy as np

from singa_like.ir.graph import Node, Op
from singa_like.ir.types import INT32, INT64, UINT32, UINT64, Array, TensorType, ceil_div, round_up
from singa_like.ops.along import take_along
from singa_like.ops.base import Composite
from singa_like.ops.elementwise import (
    bitcast,
    equal,
    minimum,
    shift_right,
    to,
    truncated_mod,
    where,
)
from singa_like.ops.movement import iota, move_axis, pad, reshape, row_major
from singa_like.ops.reduction import min_

_LONGEST_PACKED = 1 << 32
_FEWEST_CARDS, _HANDS_AT_ONCE, _NO_CARD = 4, 16, np.iinfo(INT64).max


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
    return move_axis(_places(_shortlisted(packed, count), count), -1, axis)


def _places(packed: Node, count: int) -> Node:
    return least(row_major(packed), count=count) & _LONGEST_PACKED - 1


def _shortlisted(packed: Node, count: int) -> Node:
    """Dealt into hands, the `count` least keys are in the `count` hands with the least minima."""
    *rows, length = packed.shape
    cards = math.isqrt(length // max(count, 1))
    if cards < _FEWEST_CARDS or not packed.size or not count:
        return packed
    hands, last = round_up(ceil_div(length, cards), _HANDS_AT_ONCE), len(rows)
    widths = (*[(0, 0)] * last, (0, cards * hands - length))
    padded = pad(packed, widths=widths, fill=_NO_CARD)
    minima = min_(reshape(padded, shape=(*rows, cards, hands)), axes=(last,))
    chosen = truncated_mod(_places(minima, count), hands) + iota(shape=(cards, 1)) * hands
    chosen = reshape(chosen, shape=(*rows, cards * count))
    taken = take_along(packed, minimum(chosen, length - 1), axis=last, distinct=False)
    return where(chosen < length, taken, _NO_CARD)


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

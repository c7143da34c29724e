"""Resizing, one axis at a time: each new element is a weighted sum of a few old ones."""

import functools
from typing import NamedTuple

import numpy as np

from singa_like.ir.graph import Node, Op
from singa_like.ir.types import INT64, Array, DType, Shape
from singa_like.ops.base import Gradients
from singa_like.ops.elementwise import equal, where
from singa_like.ops.indexing import take
from singa_like.ops.movement import move_axis, reshape
from singa_like.ops.reduction import sum_


class Taps(NamedTuple):
    """For each new element, a row of old positions and one of their weights."""

    sources: Array
    weights: Array


class Resample(Op):
    """Takes, for each of `axes`, its `Taps` and then those of their transpose.

    With the latter, the gradient needs no scatter.
    """

    def expand(self, x: Node, *tables: Node, axes: Shape) -> Node:
        steps = list(zip(axes, tables[::4], tables[1::4], strict=True))
        # Axes shrink before any grows, so no value on the way is larger than both ends. The last
        # axis is the slowest to resize, so it goes while the images are smallest.
        shrinking = [step for step in steps if step[1].shape[0] <= x.shape[step[0]]]
        growing = [step for step in steps if step[1].shape[0] > x.shape[step[0]]]
        for axis, sources, weights in shrinking + growing[::-1]:
            x = move_axis(_mixed(move_axis(x, axis, 0), sources, weights), 0, axis)
        return x

    def gradient(self, dy: Node, y: Node, x: Node, *tables: Node, axes: Shape) -> Gradients:
        return [resample(dy, *(tables[number ^ 2] for number in range(len(tables))), axes=axes)]


def _mixed(rows: Node, sources: Node, weights: Node) -> Node:
    taken = take(rows, sources)
    weights = reshape(weights, shape=(*weights.shape, *[1] * (rows.ndim - 1)))
    # A tap with no weight must not spread a NaN.
    total = sum_(where(equal(weights, 0), 0, taken * weights), axes=(1,))
    return reshape(total, shape=(total.shape[0], *total.shape[2:]))


resample = Resample("resample")


@functools.lru_cache(maxsize=256)
def resizing_taps(
    old: int, new: int, step: float, start: float, linear: bool, dtype: DType
) -> tuple[Array, ...]:
    """The operands of `resample` for which new element `i` lies at `start + i * step`."""
    places = np.clip(start + np.arange(new) * step, 0, old - 1)
    # A place that is a whole number on paper must not fall just short of it.
    places = np.where(abs(places - np.rint(places)) < 1e-9, np.rint(places), places)
    below = places.astype(INT64)
    if linear:
        sources = np.stack([below, np.minimum(below + 1, old - 1)], 1)
        taps = Taps(sources, np.stack([1 - (places - below), places - below], 1).astype(dtype))
    else:
        taps = Taps(below[:, None], np.ones((new, 1), dtype))
    return (*taps, *transposed_taps(taps, old))


def transposed_taps(taps: Taps, old: int) -> Taps:
    readers, columns = np.nonzero(taps.weights)
    order = np.argsort(taps.sources[readers, columns], kind="stable")
    readers, columns = readers[order], columns[order]
    sources = taps.sources[readers, columns]
    turns = np.arange(len(sources)) - np.searchsorted(sources, sources)
    shape = (old, turns.max(initial=0) + 1)
    back = Taps(np.zeros(shape, INT64), np.zeros(shape, taps.weights.dtype))
    back.sources[sources, turns], back.weights[sources, turns] = (
        readers,
        taps.weights[readers, columns],
    )
    return back

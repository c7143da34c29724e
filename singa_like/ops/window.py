"""Sliding windows over the spatial axes of (batch, channels, spatial...) tensors, and pooling."""

import math
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from singa_like.ir.graph import Node, Op
from singa_like.ir.index import Index
from singa_like.ir.types import INT32, Array, Shape, TensorType, ceil_div
from singa_like.ops.base import Coordinates, Gradients, Pointwise, Reader, View, require_kind
from singa_like.ops.elementwise import equal, to, where
from singa_like.ops.indexing import Scatter
from singa_like.ops.movement import full, move_axis, pad, reshape, row_major, section
from singa_like.ops.reduction import first_position, max_, positions_among, sum_

_CHANNELS_TO_VECTORISE = 8
_EVERY_CHANNEL = (slice(None), slice(None))


class Window(NamedTuple):
    """The geometry of a sliding window, with one entry for each spatial axis."""

    size: Shape
    stride: Shape
    dilation: Shape
    padding: tuple[tuple[int, int], ...]

    @property
    def rank(self) -> int:
        return len(self.size)

    @property
    def span(self) -> Shape:
        return tuple((k - 1) * d + 1 for k, d in zip(self.size, self.dilation, strict=True))

    def padded(self, image: Shape) -> Shape:
        return tuple(n + sum(pair) for n, pair in zip(image, self.padding, strict=True))

    def positions(self, image: Shape) -> Shape:
        """How many places the window takes along each axis of an unpadded image."""
        if len(image) != self.rank:
            raise ValueError(f"the input must have batch, channel and {self.rank} spatial axes")
        if min(self.size + self.stride + self.dilation) < 1 or min(map(min, self.padding)) < 0:
            raise ValueError(f"{self} needs positive sizes and steps, and no negative padding")
        room = [n - span for n, span in zip(self.padded(image), self.span, strict=True)]
        if min(room) < 0:
            raise ValueError(f"a window of {self.span} exceeds the padded {self.padded(image)}")
        return tuple(n // stride + 1 for n, stride in zip(room, self.stride, strict=True))

    def unpadded(self) -> "Window":
        return self._replace(padding=((0, 0),) * self.rank)


class Unfold(View):
    """(batch, channels, spatial...) to (batch, channels, positions..., taps...), unpadded."""

    def infer(self, x: TensorType, *, window: Window) -> TensorType:
        return TensorType((*x.shape[:2], *window.positions(x.shape[2:]), *window.size), x.dtype)

    def reference(self, x: Array, *, window: Window) -> Array:
        spatial = tuple(range(2, x.ndim))
        every: Array = sliding_window_view(x, window.span, spatial)
        return every[tuple(slice(None, None, n) for n in (1, 1, *window.stride, *window.dilation))]

    def gradient(self, dy: Node, y: Node, x: Node, *, window: Window) -> Gradients:
        return [fold(dy, window=window, image=x.shape[2:])]

    def source(self, reader: Reader, node: Node, at: Coordinates) -> Coordinates:
        return (*at[:2], *_pixel(node.attrs["window"], at[2:]))


class Overlaps(Pointwise):
    """For each pixel of an image, the taps of unfolded windows that may lie on it, or zeros."""

    def infer(self, x: TensorType, *, window: Window, image: Shape) -> TensorType:
        geometry = zip(window.size, window.stride, window.dilation, strict=True)
        taps = [ceil_div(size, stride) if gap == 1 else size for size, stride, gap in geometry]
        return TensorType((*x.shape[:2], *image, *taps), x.dtype)

    def element(self, reader: Reader, node: Node, at: Coordinates, guard: int | None) -> int:
        window = node.attrs["window"]
        places, taps, misses = [], [], []
        for axis, (stride, gap) in enumerate(zip(window.stride, window.dilation, strict=True)):
            pixel, turn = at[2 + axis] + window.padding[axis][0], at[2 + window.rank + axis]
            if gap == 1:
                place, tap, miss = pixel // stride - turn, pixel % stride + turn * stride, Index()
            else:
                start = pixel - turn * gap
                place, tap, miss = start // stride, turn, start % stride
            places.append(place)
            taps.append(tap)
            misses.append(miss)
        value = reader.read_or(node.args[0], (*at[:2], *places, *taps), guard, 0)
        hit = reader.body.inside(misses, (1,) * window.rank)
        if hit is None:
            return value
        return reader.body.apply("where", hit, value, reader.body.constant(0, node.dtype))


class Fold(Op):
    """Adds unfolded windows back onto an image: the transpose of `windows`."""

    def infer(self, x: TensorType, *, window: Window, image: Shape) -> TensorType:
        return TensorType((*x.shape[:2], *image), x.dtype)

    def reference(self, x: Array, *, window: Window, image: Shape) -> Array:
        total = np.zeros((*x.shape[:2], *window.padded(image)), x.dtype)
        for tap in np.ndindex(window.size):
            geometry = zip(tap, window.dilation, window.stride, x.shape[2:], strict=False)
            covered = [slice(k * gap, k * gap + n * step, step) for k, gap, step, n in geometry]
            total[_EVERY_CHANNEL + tuple(covered)] += x[(..., *tap)]
        margins = zip(window.padding, image, strict=True)
        return total[_EVERY_CHANNEL + tuple(slice(low, low + n) for (low, _), n in margins)]

    def expand(self, x: Node, *, window: Window, image: Shape) -> Node:
        return over_taps(sum_, overlaps(x, window=window, image=image))

    def gradient(self, dy: Node, y: Node, x: Node, *, window: Window, image: Shape) -> Gradients:
        return [windows(dy, window)]


class AddWindows(Scatter):
    """Adds (batch, positions..., taps..., channels) onto padded, channels-last images."""

    def infer(self, images: TensorType, patches: TensorType, *, window: Window) -> TensorType:  # type: ignore[override]
        return images

    def place(self, reader: Reader, node: Node, at: Coordinates) -> tuple[Coordinates, Shape]:
        window = node.attrs["window"]
        return (at[0], *_pixel(window, at[1:-1]), at[-1]), tuple(range(1, 1 + window.rank))


class Pool(Op):
    def infer(self, x: TensorType, *, window: Window) -> TensorType:
        require_kind(x, "f")
        positions = window.positions(x.shape[2:])
        margins = zip(window.padding, window.span, strict=True)
        if 0 in x.shape[2:] or any(max(pair) >= span for pair, span in margins):
            raise ValueError(f"with {window}, some windows would hold nothing but padding")
        return TensorType((*x.shape[:2], *positions), x.dtype)


class MaxPool(Pool):
    def expand(self, x: Node, *, window: Window) -> Node:
        return over_taps(max_, windows(x, window, -math.inf))

    def gradient(self, dy: Node, y: Node, x: Node, *, window: Window) -> Gradients:
        patches = windows(x, window, -math.inf)
        taps, per_window = _tap_axes(patches), (*y.shape, *[1] * window.rank)
        numbers = to(positions_among(patches.shape, taps), INT32)
        winner = first_position(patches, reshape(y, shape=per_window), numbers, taps)
        routed = where(equal(winner, numbers), _per_window(dy, window), 0)
        return [fold(routed, window=window, image=x.shape[2:])]


class AveragePool(Pool):
    """The mean leaves padding out."""

    def expand(self, x: Node, *, window: Window) -> Node:
        total = over_taps(sum_, windows(x, window))
        if window == window.unpadded():
            return total / math.prod(window.size)
        return total / over_taps(sum_, windows(full(1, (1, 1, *x.shape[2:]), x.dtype), window))

    def gradient(self, dy: Node, y: Node, x: Node, *, window: Window) -> Gradients:
        count = over_taps(sum_, windows(full(1, (1, 1, *x.shape[2:]), x.dtype), window))
        share = _per_window(dy / count, window)
        return [fold(share * full(1, window.size, x.dtype), window=window, image=x.shape[2:])]


unfold = Unfold("unfold")
overlaps = Overlaps("overlaps")
add_windows = AddWindows("add_windows", "add")
fold = Fold("fold")
max_pool = MaxPool("max_pool")
average_pool = AveragePool("avg_pool")


def channels_last(x: Node) -> Node:
    """`x`, laid out in memory with its channels innermost."""
    return move_axis(row_major(move_axis(x, 1, -1)), -1, 1)


def padded(x: Node, window: Window, fill: float = 0) -> Node:
    if window == window.unpadded():
        return x
    return pad(x, widths=((0, 0), (0, 0), *window.padding), fill=fill)


def windows(x: Node, window: Window, fill: float = 0) -> Node:
    return unfold(padded(x, window, fill), window=window.unpadded())


def over_taps(reduce: Op, patches: Node) -> Node:
    taps = _tap_axes(patches)
    return reshape(reduce(patches, axes=taps), shape=patches.shape[: taps[0]])


def _pixel(window: Window, at: Coordinates) -> Coordinates:
    """From the positions and then the taps."""
    steps = zip(at, window.stride, at[window.rank :], window.dilation, strict=False)
    return tuple(place * stride + tap * gap for place, stride, tap, gap in steps)


def fold_by_adding(patches: Node, window: Window, image: Shape) -> Node:
    """`fold`, for patches with their channels innermost. It spends no time on taps that miss."""
    zeros = full(0, (patches.shape[0], *window.padded(image), patches.shape[1]), patches.dtype)
    total = add_windows(zeros, move_axis(patches, 1, -1), window=window)
    for axis, ((before, _), extent) in enumerate(zip(window.padding, image, strict=True), 1):
        total = section(total, axis, before, extent)
    return move_axis(total, -1, 1)


def _per_window(dy: Node, window: Window) -> Node:
    """A pooled gradient, to broadcast over the taps. Each tap reads it, along the channels."""
    laid_out = channels_last(dy) if dy.shape[1] >= _CHANNELS_TO_VECTORISE else dy
    return reshape(laid_out, shape=(*dy.shape, *[1] * window.rank))


def _tap_axes(patches: Node) -> Shape:
    return tuple(range(patches.ndim // 2 + 1, patches.ndim))

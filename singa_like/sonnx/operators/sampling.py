"""Operators that read images at places which are themselves computed."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from singa_like import autograd, tensor
from singa_like.ir.types import INT64, Shape
from singa_like.sonnx.operators.convolution import filter_window, with_bias
from singa_like.sonnx.operators.resizing import cubic_weights
from singa_like.sonnx.registry import operator
from singa_like.tensor import Tensor
from singa_like.tensor.promotion import beside, cast, floating, widened

_FAR = 2.0**30
_GRID_MODES = ("nearest", "linear", "bilinear", "cubic", "bicubic")


class _Tap(NamedTuple):
    """Positions along one axis, all inside the image, and their weights."""

    position: Tensor
    weight: Tensor


def _taps(
    places: Tensor, extent: int, mode: str = "linear", padding: str = "zeros", aligned: int = 0
) -> list[_Tap]:
    places = autograd.clip(places, -_FAR, _FAR)
    first = autograd.rounde(places) if mode == "nearest" else autograd.floor(places)
    beyond = places - first
    if mode == "nearest":
        weights = {0: tensor.ones_like(places)}
    elif "linear" in mode:
        weights = {0: 1 - beyond, 1: beyond}
    else:
        before, after = (cubic_weights(gap, gap + 1, -0.75) for gap in (beyond, 1 - beyond))
        weights = {-1: before[1], 0: before[0], 1: after[0], 2: after[1]}
    taps = []
    for offset, weight in weights.items():
        index = cast(first, INT64) + offset
        index = _reflected(index, extent, aligned) if padding == "reflection" else index
        inside = autograd.clip(index, 0, extent - 1)
        kept = autograd.where(weight, 0, index == inside) if padding == "zeros" else weight
        taps.append(_Tap(inside, kept))
    return taps


def _reflected(index: Tensor, extent: int, aligned: int) -> Any:
    """In the centres of the outermost pixels if `aligned`, and otherwise in their edges."""
    period = max(2 * (extent - aligned), 1)
    phase = index % period
    return autograd.min(phase, period - (1 - aligned) - phase)


def _terms(x: Tensor, images: Tensor, axes: Sequence[Sequence[_Tap]]) -> Iterator[Tensor]:
    """For each corner around the places, its weighted pixels of `x[images]`, channels last."""
    pixels = x.transpose((0, *range(2, x.ndim()), 1)).reshape((-1, x.shape[1]))
    for corner in itertools.product(*axes):
        row = images
        for extent, tap in zip(x.shape[2:], corner, strict=True):
            row = row * extent + tap.position
        weight = functools.reduce(autograd.mul, (tap.weight for tap in corner))
        yield autograd.embedding(row, pixels) * autograd.unsqueeze(weight)


def _numbers(count: int, rank: int, x: Tensor) -> Tensor:
    """Counts along the first of `rank` axes."""
    return tensor.arange(count, device=x.device, dtype=INT64).reshape((count, *[1] * (rank - 1)))


def _channels_first(x: Tensor) -> Tensor:
    return x.transpose((0, x.ndim() - 1, *range(1, x.ndim() - 1)))


def _grid_refusal(mode: str, padding_mode: str, **_: Any) -> str | None:
    is_known = mode in _GRID_MODES and padding_mode in ("zeros", "border", "reflection")
    return None if is_known else f"the modes {mode!r} and {padding_mode!r}"


@operator("GridSample", refusal=_grid_refusal)
def grid_sample(
    x: Tensor, grid: Tensor, mode: str, padding_mode: str, align_corners: int
) -> Tensor:
    if grid.shape[-1] != x.ndim() - 2 or len(grid) != len(x):
        raise ValueError(f"a grid of {grid.shape} does not fit images of {x.shape}")
    axes = []
    for number, extent in enumerate(x.shape[2:]):
        spanned = (widened(grid[..., -1 - number]) + 1) * (extent - align_corners)
        places = (spanned - (1 - align_corners)) / 2
        axes.append(_taps(places, extent, mode, padding_mode, align_corners))
    y = autograd.sum(*_terms(x, _numbers(len(x), grid.ndim() - 1, x), axes))
    return cast(_channels_first(y), x.dtype)


@operator("DeformConv")
def deform_conv(
    x: Tensor,
    w: Tensor,
    offset: Tensor,
    b: Tensor | None = None,
    mask: Tensor | None = None,
    group: int = 1,
    offset_group: int = 1,
    **geometry: Any,
) -> Tensor:
    window, image = filter_window(x, w, **geometry), x.shape[2:]
    positions, count, taps = window.positions(image), len(x) * offset_group, math.prod(window.size)
    shifts = widened(offset).reshape((count, taps, window.rank, math.prod(positions)))
    axes = []
    for axis, extent in enumerate(image):
        starts = np.indices(positions)[axis].ravel() * window.stride[axis] - window.padding[axis][0]
        regular = starts + np.indices(window.size)[axis].reshape(-1, 1) * window.dilation[axis]
        axes.append(_taps(shifts[:, :, axis] + regular.astype(float), extent))
    samples = autograd.sum(*_terms(x.reshape((count, -1, *image)), _numbers(count, 3, x), axes))
    if mask is not None:
        samples = samples * mask.reshape((count, taps, -1, 1))
    columns = _channels_first(samples).reshape((len(x), group, -1, math.prod(positions)))
    y = (w.reshape((group, len(w) // group, -1)) @ columns).reshape((len(x), len(w), *positions))
    return cast(with_bias(y, b), x.dtype)


@operator("RoiAlign")
def roi_align(
    x: Tensor,
    rois: Tensor,
    batch_indices: Tensor,
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: str = "output_half_pixel",
) -> Tensor:
    """Without a `sampling_ratio`, the regions are read, since they decide the number of samples."""
    bins = (output_height, output_width)
    if not len(rois):
        return tensor.zeros((0, x.shape[1], *bins), x.device, x.dtype)
    is_centred = coordinate_transformation_mode == "half_pixel"
    # The samples' axes are (regions, rows, columns, rows in a bin, columns in a bin).
    corners = (widened(rois) * spatial_scale - 0.5 * is_centred).reshape((-1, 4, 1, 1, 1, 1))
    axes, counts, used = [], [], []
    for axis, extent in enumerate(x.shape[2:]):
        start, end = corners[:, 1 - axis], corners[:, 3 - axis]
        size = (end - start if is_centred else autograd.max(end - start, 1)) / bins[axis]
        count = beside(sampling_ratio, size) if sampling_ratio > 0 else autograd.ceil(size.detach())
        most = sampling_ratio if sampling_ratio > 0 else max(int(count.max().item()), 1)
        turns, divisor = floating(_numbers(most, 2 - axis, x)), autograd.max(count, 1)
        places = start + _numbers(bins[axis], 4 - axis, x) * size + (turns + 0.5) * size / divisor
        counted = (turns < count) & (places >= -1) & (places <= extent)
        taps = _taps(autograd.clip(places, 0, extent - 1), extent, padding="border")
        axes.append([_Tap(index, weight * counted) for index, weight in taps])
        counts.append(divisor)
        used.append(turns < divisor)
    terms = _terms(x, batch_indices.reshape((-1, 1, 1, 1, 1)), axes)
    if mode == "max":  # Of the weighted corners, not of their sums, in onnx and onnxruntime alike.
        is_used = autograd.unsqueeze(used[0] & used[1])
        y = autograd.where(autograd.max(*terms), -math.inf, is_used).max((3, 4))
    else:
        y = autograd.sum(*terms).sum((3, 4)) / (counts[0] * counts[1]).reshape((-1, 1, 1, 1))
    return cast(_channels_first(y), x.dtype)


@operator("MaxRoiPool")
def max_roi_pool(x: Tensor, rois: Tensor, pooled_shape: Shape, spatial_scale: float) -> Tensor:
    corners = autograd.round(widened(rois[:, 1:].detach()) * spatial_scale).reshape((-1, 4, 1, 1))
    y = autograd.embedding(cast(rois[:, 0], INT64), x)
    for axis, (bins, extent) in enumerate(zip(pooled_shape, x.shape[2:], strict=True)):
        start, end = corners[:, 1 - axis], corners[:, 3 - axis]
        size, number = autograd.max(end - start + 1, 1) / bins, _numbers(bins, 2, x)
        pixel = _numbers(extent, 1, x) - start
        low, high = autograd.floor(number * size), autograd.ceil((number + 1) * size)
        inside = autograd.unsqueeze((low <= pixel) & (pixel < high), (1, 4))
        # Each turn pools the first spatial axis, and leaves it last.
        y = autograd.where(autograd.unsqueeze(y, 2), -math.inf, inside).max(3)
        y = y.transpose((0, 1, 3, 2))
    return autograd.where(0, y, y == -math.inf)

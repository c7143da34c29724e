"""Bilinear sampling of batches of images, a few at a time so that the work stays in the cache."""

import functools
import math
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

from singa_like.ir.types import FLOAT32, Array, as_integers, kind_of

Size: TypeAlias = tuple[int, int]
"""Height and width."""

_PIXELS_AT_ONCE = 1 << 14
_BAND = 16
"""Rows or columns of a result at once: so few that BLAS starts no threads beside the kernels'."""


def as_size(size: Any) -> Size:
    sides = as_integers(size)
    if len(sides) not in (1, 2) or min(sides) < 1:
        raise ValueError(f"a size is a positive number or (height, width), not {size!r}")
    return sides[0], sides[-1]


def warped(images: Array, maps: Array, size: Size) -> Array:
    """Samples each image where its map says, as `Geometric.draw` defines that. Outside is zero."""
    count, *channels, height, width = images.shape
    planes = images.reshape(count, math.prod(channels), height, width)
    result = np.empty((*planes.shape[:2], *size), FLOAT32)
    # With a frame of zeros, one pixel wide before and two after, a position that is clipped to the
    # frame has all its four neighbours.
    pitch, area = width + 3, (height + 3) * (width + 3)
    rows, columns = (np.arange(n) - (n - 1) / 2 for n in size)
    by_row = maps[:, :2, 0, None] * rows + maps[:, :2, 2, None]
    by_row += [[(height + 1) / 2], [(width + 1) / 2]]
    by_row = by_row.astype(FLOAT32).swapaxes(0, 1)[..., None]
    by_column = (maps[:, :2, 1, None] * columns).astype(FLOAT32).swapaxes(0, 1)[:, :, None]
    for some in _runs(count, max(height * width, math.prod(size))):
        taken = len(planes[some])
        framed = np.zeros((planes.shape[1], taken, height + 3, pitch), FLOAT32)
        framed[..., 1:-2, 1:-2] = planes[some].swapaxes(0, 1)
        starts = area * np.arange(taken)[:, None, None]
        for strip in _runs(size[0], taken * size[1]):
            down, right = places = by_row[:, some, strip] + by_column[:, some]
            down.clip(0, height + 1, out=down)
            right.clip(0, width + 1, out=right)
            floors = np.floor(places)
            places -= floors
            top, left = floors.astype(np.int32)
            corners = top * pitch + left + starts
            for channel, plane in enumerate(framed.reshape(len(framed), -1)):
                upper, lower = (_along(plane[n:], corners, right) for n in (0, pitch))
                result[some, channel, strip] = _blend(upper, lower, down)
    return result.reshape(count, *channels, *size)


def resized(images: Array, size: Size) -> Array:
    if kind_of(images.dtype) != "f" or (is_finite := np.isfinite(images)).all():
        return _resized_by_bands(images, size)
    # Times the zeros of a band, a NaN or an infinity would spoil the whole of it.
    result = _resized_by_bands(np.where(is_finite, images, 0), size)
    marks = {math.inf: images == math.inf, -math.inf: images == -math.inf}
    with np.errstate(invalid="ignore"):
        for value, places in (marks | {math.nan: np.isnan(images)}).items():
            result[_resized_by_bands(places, size) > 0] += value
    return result


def _resized_by_bands(images: Array, size: Size) -> Array:
    *leading, height, width = images.shape
    planes = images.reshape(-1, height, width)
    result = np.empty((len(planes), *size), FLOAT32)
    # Large planes go eight at a time too, or the many calls would outweigh the small products.
    for some in _runs(len(planes), min(height * width // 4, _PIXELS_AT_ONCE // 8)):
        source = planes[some].astype(FLOAT32)
        between = np.empty((len(source), size[0], width), FLOAT32)
        for new, old, weights in _bands(height, size[0]):
            np.matmul(weights.T, source[:, old], out=between[:, new])
        for new, old, weights in _bands(width, size[1]):
            np.matmul(between[..., old], weights, out=result[some, :, new])
    return result.reshape(*leading, *size)


def _runs(count: int, pixels_each: int) -> Iterator[slice]:
    step = max(1, _PIXELS_AT_ONCE // max(1, pixels_each))
    return (slice(start, start + step) for start in range(0, count, step))


def _along(plane: Array, corners: Array, share: Array) -> Array:
    # Every position is in range, and "wrap" is the quickest at finding that.
    return _blend(plane.take(corners, mode="wrap"), plane[1:].take(corners, mode="wrap"), share)


def _blend(first: Array, second: Array, share: Array) -> Array:
    """In the memory of `second`."""
    second -= first
    second *= share
    second += first
    return second


@functools.lru_cache(64)
def _bands(old: int, new: int) -> list[tuple[slice, slice, Array]]:
    """The (old, new) matrix that resizes one axis, as the blocks of it that are not zero."""
    scale, bands = old / new, []
    for start in range(0, new, _BAND):
        centres = (np.arange(start, min(start + _BAND, new)) + 0.5) * scale - 0.5
        weights = np.maximum(1 - abs(np.arange(old)[:, None] - centres) / max(scale, 1), 0)
        reached = np.flatnonzero(weights.any(1))
        within = slice(reached[0], reached[-1] + 1)
        block = (weights[within] / weights.sum(0)).astype(FLOAT32)
        bands.append((slice(start, start + _BAND), within, block))
    return bands

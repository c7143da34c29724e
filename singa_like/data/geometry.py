"""Transforms that move the pixels of images, which lie along a batch's last two axes."""

from __future__ import annotations

from abc import abstractmethod
from typing import Any, TypeAlias, TypeGuard

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from singa_like.data.resampling import Size, as_size, resized, warped
from singa_like.data.transforms import Transform
from singa_like.ir.types import Array

Amount: TypeAlias = float | tuple[float, float]
"""A range to draw from evenly: (low, high), or a number for so much either way."""

_ROW, _COLUMN, _SHIFT = range(3)
_PADDING_MODES = "zeros", "reflect", "edge"


class Geometric(Transform):
    """An affine map for each image. A subclass that moves whole pixels has a quicker `__call__`."""

    interpolates = True
    is_affine = True

    @abstractmethod
    def draw(self, maps: Array, size: Size, random: np.random.Generator) -> Size:
        """Fills in `maps`, which start as identities, and gives the size of the results.

        Each takes a result's (row, column, 1) to the source's, both measured from the centre.
        """

    def __call__(self, values: Array, random: np.random.Generator) -> Array:
        return Warp(self)(values, random)


class Warp(Transform):
    """Several steps in one resampling, which blurs less and loses no corners on the way."""

    def __init__(self, first: Geometric) -> None:
        super().__init__(first.field)
        self.steps = [first]

    def can_absorb(self, step: object) -> TypeGuard[Geometric]:
        return isinstance(step, Geometric) and step.is_affine and step.field == self.field

    def __call__(self, values: Array, random: np.random.Generator) -> Array:
        size, whole = _size_of(values, self.steps[0]), _identities(len(values))
        for step in self.steps:
            maps = _identities(len(values))
            size = step.draw(maps, size, random)
            whole = whole @ maps
        return warped(values, whole, size)


class Rotate(Geometric):
    """About the centre, anticlockwise."""

    def __init__(self, degrees: Amount, *, field: str | None = None) -> None:
        super().__init__(field)
        self._degrees = _range(degrees, self)

    def draw(self, maps: Array, size: Size, random: np.random.Generator) -> Size:
        angles = np.radians(random.uniform(*self._degrees, len(maps)))
        maps[:, _ROW, _ROW] = maps[:, _COLUMN, _COLUMN] = np.cos(angles)
        maps[:, _ROW, _COLUMN], maps[:, _COLUMN, _ROW] = np.sin(angles), -np.sin(angles)
        return size


class _AlongAxes(Geometric):
    def __init__(self, x: Amount = 0, y: Amount = 0, *, field: str | None = None) -> None:
        super().__init__(field)
        self._ranges = _range(x, self), _range(y, self)

    def _amounts(self, count: int, random: np.random.Generator) -> Array:
        return np.array([random.uniform(*each, count) for each in self._ranges])


class Shear(_AlongAxes):
    """In degrees: `x` moves the lower rows right, and then `y` moves the right side down."""

    def draw(self, maps: Array, size: Size, random: np.random.Generator) -> Size:
        x, y = np.tan(np.radians(self._amounts(len(maps), random)))
        maps[:, _ROW, _COLUMN], maps[:, _COLUMN, _ROW] = -y, -x
        maps[:, _COLUMN, _COLUMN] += x * y
        return size


class Translate(_AlongAxes):
    """By `x` pixels to the right and `y` down, fractions included."""

    def draw(self, maps: Array, size: Size, random: np.random.Generator) -> Size:
        maps[:, _COLUMN, _SHIFT], maps[:, _ROW, _SHIFT] = -self._amounts(len(maps), random)
        return size


class Flip(Geometric):
    """Mirrors each image with a probability: left to right, or top to bottom if `vertical`."""

    interpolates = False

    def __init__(
        self, probability: float = 0.5, vertical: bool = False, *, field: str | None = None
    ) -> None:
        super().__init__(field)
        if not 0 <= probability <= 1:
            raise ValueError(f"Flip: {probability} is not a probability")
        self._probability, self._axis = probability, _ROW if vertical else _COLUMN

    def draw(self, maps: Array, size: Size, random: np.random.Generator) -> Size:
        maps[self._chosen(len(maps), random), self._axis, self._axis] = -1
        return size

    def __call__(self, values: Array, random: np.random.Generator) -> Array:
        _size_of(values, self)
        chosen, result = self._chosen(len(values), random), values.copy()
        result[chosen] = np.flip(values, self._axis - 2)[chosen]
        return result

    def _chosen(self, count: int, random: np.random.Generator) -> Array:
        return random.random(count) < self._probability


class RandomCrop(Geometric):
    """A window at a random place, after `padding` on each side: zeros, "reflect" or "edge"."""

    interpolates = False

    def __init__(
        self, size: Any, padding: int = 0, mode: str = "zeros", *, field: str | None = None
    ) -> None:
        super().__init__(field)
        if not isinstance(padding, int | np.integer) or padding < 0 or mode not in _PADDING_MODES:
            raise ValueError(
                f"RandomCrop: needs one whole padding from 0 up and the mode zeros, reflect or "
                f"edge, not {padding} and {mode!r}"
            )
        self._size, self._padding, self._mode = as_size(size), padding, mode
        self.is_affine = not padding

    def draw(self, maps: Array, size: Size, random: np.random.Generator) -> Size:
        slack = self._slack(size)
        maps[:, :_SHIFT, _SHIFT] = self._corners(len(maps), slack, random) - slack / 2
        return self._size

    def __call__(self, values: Array, random: np.random.Generator) -> Array:
        top, left = self._corners(len(values), self._slack(_size_of(values, self)), random).T
        if self._padding:
            widths = [(0, 0)] * (values.ndim - 2) + [(self._padding, self._padding)] * 2
            mode: Any = "constant" if self._mode == "zeros" else self._mode
            values = np.pad(values, widths, mode)
        windows = sliding_window_view(values, self._size, (-2, -1))
        crops: Array = windows[np.arange(len(values)), ..., top, left, :, :]
        return crops

    def _slack(self, size: Size) -> Array:
        slack: Array = np.subtract(size, self._size) + 2 * self._padding
        if slack.min() < 0:
            raise ValueError(f"{type(self).__name__}: {self._size} does not fit images of {size}")
        return slack

    def _corners(self, count: int, slack: Array, random: np.random.Generator) -> Array:
        return random.integers(slack + 1, size=(count, 2))


class CenterCrop(RandomCrop):
    """The window in the middle, or half a pixel up and left of it."""

    is_random = False

    def __init__(self, size: Any, *, field: str | None = None) -> None:
        super().__init__(size, field=field)

    def __call__(self, values: Array, random: Any = None) -> Array:
        return super().__call__(values, random)

    def _corners(self, count: int, slack: Array, random: np.random.Generator) -> Array:
        return np.broadcast_to(slack // 2, (count, 2))


class Resize(Transform):
    """Bilinear, and averaging over all the pixels covered when it shrinks, as Pillow's is."""

    is_random = False

    def __init__(self, size: Any, *, field: str | None = None) -> None:
        super().__init__(field)
        self._size = as_size(size)

    def __call__(self, values: Array, random: np.random.Generator | None = None) -> Array:
        _size_of(values, self)
        return resized(values, self._size)


def _identities(count: int) -> Array:
    return np.tile(np.eye(3), (count, 1, 1))


def _size_of(images: Array, who: Transform) -> Size:
    if images.ndim < 3:
        raise ValueError(
            f"{type(who).__name__}: needs a batch of shape (samples, ..., height, width), not "
            f"{images.shape}"
        )
    return images.shape[-2], images.shape[-1]


def _range(amount: Amount, who: Transform) -> tuple[float, float]:
    ends = np.array(amount, float)
    ends = np.array([-ends, ends]) if not ends.ndim else ends
    if ends.shape != (2,) or not np.isfinite(ends).all() or ends[0] > ends[1]:
        raise ValueError(
            f"{type(who).__name__}: needs a number from 0 up or (low, high), not {amount}"
        )
    return ends[0], ends[1]

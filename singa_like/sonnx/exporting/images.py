"""Translators for convolution, pooling and resizing."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from singa_like.ir.graph import Node
from singa_like.ir.types import INT64, Shape
from singa_like.ops import convolution, resampling
from singa_like.ops.window import Window, average_pool, max_pool, unfold
from singa_like.sonnx.exporting.draft import Draft, Wire
from singa_like.sonnx.exporting.movement import as_pads
from singa_like.sonnx.exporting.table import translates

# From the old and new extents to the step and start of the old positions.
_PLACEMENTS: dict[str, Callable[[int, int], tuple[float, float]]] = {
    "half_pixel": lambda old, new: (old / new, (old / new - 1) / 2),
    "asymmetric": lambda old, new: (old / new, 0),
    "align_corners": lambda old, new: ((old - 1) / max(new - 1, 1), 0),
}


def _geometry(window: Window) -> dict[str, Any]:
    return {
        "kernel_shape": window.size,
        "strides": window.stride,
        "dilations": window.dilation,
        "pads": as_pads(window.padding),
    }


@translates(convolution.conv, convolution.conv_with_bias)
def _conv(draft: Draft, node: Node, *operands: Wire, window: Window, groups: int) -> Wire:
    return draft("Conv", *operands, group=groups, **_geometry(window))


@translates(convolution.conv_transpose)
def _conv_transpose(
    draft: Draft, node: Node, x: Wire, *weights: Wire, window: Window, groups: int, extra: Shape
) -> Wire:
    # Runtimes want an output padding below the stride. A zero more of `x` adds a whole stride.
    strides, rest = zip(*map(divmod, extra, window.stride), strict=True)
    if any(strides):
        x = draft("Pad", x, (0,) * (node.ndim + 2) + strides)
    attrs = {"group": groups, "output_padding": rest, **_geometry(window)}
    return draft("ConvTranspose", x, *weights, **attrs)


@translates(max_pool)
def _max_pool(draft: Draft, node: Node, x: Wire, *, window: Window) -> Wire:
    # Runtimes refuse a margin as wide as the kernel, even if that is dilated.
    if any(max(pair) >= size for pair, size in zip(window.padding, window.size, strict=True)):
        pads = as_pads(((0, 0), (0, 0), *window.padding))
        x, window = draft("Pad", x, pads, np.asarray(-math.inf, node.dtype)), window.unpadded()
    return draft("MaxPool", x, **_geometry(window))


@translates(average_pool)
def _average_pool(draft: Draft, node: Node, x: Wire, *, window: Window) -> Wire:
    return draft("AveragePool", x, **_geometry(window))


@translates(unfold)
def _unfold(draft: Draft, node: Node, x: Wire, *, window: Window) -> Wire:
    for axis in reversed(range(window.rank)):
        places = np.arange(node.shape[2 + axis], dtype=INT64) * window.stride[axis]
        taps = np.arange(window.size[axis], dtype=INT64) * window.dilation[axis]
        x = draft("Gather", x, draft("Add", places[:, None], taps), axis=2 + axis)
    return draft("Transpose", x, perm=[0, 1, *range(2, node.ndim, 2), *range(3, node.ndim, 2)])


@translates(resampling.resample)
def _resample(draft: Draft, node: Node, x: Wire, *tables: Wire, axes: Shape) -> Wire | None:
    """The op has only tables, so this looks for a mode of Resize that gives the same."""
    if not axes:
        return x
    if min(axes) < 2 or node.ndim not in (4, 5) or node.kind != "f":
        return None
    extents = [(node.args[0].shape[axis], node.shape[axis]) for axis in axes]

    def gives_tables(placement: str, *, linear: bool) -> bool:
        for (old, new), *own in zip(extents, tables[::4], tables[1::4], strict=True):
            places = _PLACEMENTS[placement](old, new)
            taps = resampling.resizing_taps(old, new, *places, linear, node.dtype)
            if not all(map(np.array_equal, taps, [table.constant for table in own])):  # type: ignore[arg-type]
                return False
        return True

    def resize(placement: str, **attrs: str) -> Wire:
        attrs["coordinate_transformation_mode"] = placement
        return draft("Resize", x, None, None, node.shape, **attrs)

    # With any other factor, a runtime's rounding could choose a neighbouring pixel.
    if all(new % old == 0 for old, new in extents) and gives_tables("asymmetric", linear=False):
        return resize("asymmetric", mode="nearest", nearest_mode="floor")
    for placement in _PLACEMENTS:
        if gives_tables(placement, linear=True):
            return resize(placement, mode="linear")
    return None

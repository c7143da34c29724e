"""Convolution in any number of dimensions, and its two gradients.

Images are (batch, channels, spatial...) and filters (outputs, channels / groups, taps...). Each op
expands to a contraction over a channels-last view of the windows, so nothing like an im2col matrix
is ever stored. With one channel to a group there is no matrix, and it is a sum of products.
"""

import math

from singa_like.ir.graph import Node, Op
from singa_like.ir.types import Shape, TensorType
from singa_like.ops.base import (
    Gradients,
    Product,
    ProductComposite,
    require_kind,
    require_same_dtype,
    require_shape,
)
from singa_like.ops.linalg import contract
from singa_like.ops.movement import move_axis, pad, reshape, row_major, section, transpose
from singa_like.ops.reduction import sum_
from singa_like.ops.window import Window, channels_last, fold, over_taps, padded, unfold

_NARROW_GROUP = 16


class Conv(Product):
    def infer(self, x: TensorType, w: TensorType, *, window: Window, groups: int) -> TensorType:
        require_kind(x, "f")
        require_same_dtype(x, w)
        positions = window.positions(x.shape[2:])
        require_shape("the filters", w, (*w.shape[:2], *window.size))
        if groups < 1 or w.shape[0] % groups:
            raise ValueError(f"{w.shape[0]} filters do not divide into {groups} groups")
        if x.shape[1] != w.shape[1] * groups:
            raise ValueError(f"the filters take {w.shape[1] * groups} channels, not {x.shape[1]}")
        return TensorType((x.shape[0], w.shape[0], *positions), x.dtype)

    def expand(self, x: Node, w: Node, *, window: Window, groups: int) -> Node:
        if _is_depthwise(w.shape, groups):
            return over_taps(sum_, _patches(x, window) * _per_channel(w))
        return conv_by_products(x, w, window, groups, contract)

    def gradient(
        self, dy: Node, y: Node, x: Node, w: Node, *, window: Window, groups: int
    ) -> Gradients:
        return [
            conv_input_gradient(dy, w, window=window, groups=groups, image=x.shape[2:]),
            conv_filter_gradient(x, dy, window=window, groups=groups),
        ]


class ConvInputGradient(Product):
    def infer(
        self, dy: TensorType, w: TensorType, *, window: Window, groups: int, image: Shape
    ) -> TensorType:
        return TensorType((dy.shape[0], w.shape[1] * groups, *image), dy.dtype)

    def expand(self, dy: Node, w: Node, *, window: Window, groups: int, image: Shape) -> Node:
        reverse = reversed_window(window)
        if reverse and _is_depthwise(w.shape, groups):
            return conv(dy, flipped(w), window=reverse, groups=groups)
        patches = self.patches(dy, w, groups)
        if reverse and math.prod(window.size) == 1:
            return reshape(patches, shape=patches.shape[: dy.ndim])
        return fold(patches, window=window, image=image)

    @staticmethod
    def patches(dy: Node, w: Node, groups: int) -> Node:
        """The gradient of each window, as `fold` takes it."""
        if _is_depthwise(w.shape, groups):
            return reshape(dy, shape=(*dy.shape, *[1] * (w.ndim - 2))) * _per_channel(w)
        filters = move_axis(filters_by_group(w, groups), -1, 1)
        matrix = reshape(filters, shape=(*filters.shape[:2], math.prod(filters.shape[2:])))
        flat = contract(by_group(channels_last(dy), groups), matrix, batch=1)
        return _from_groups(reshape(flat, shape=(*flat.shape[:-1], *filters.shape[2:])))

    def gradient(
        self, dz: Node, z: Node, dy: Node, w: Node, *, window: Window, groups: int, image: Shape
    ) -> Gradients:
        return [
            conv(dz, w, window=window, groups=groups),
            conv_filter_gradient(dz, dy, window=window, groups=groups),
        ]


class ConvFilterGradient(Product):
    def infer(self, x: TensorType, dy: TensorType, *, window: Window, groups: int) -> TensorType:
        return TensorType((dy.shape[1], x.shape[1] // groups, *window.size), x.dtype)

    def expand(self, x: Node, dy: Node, *, window: Window, groups: int) -> Node:
        shape = self.infer(x.type, dy.type, window=window, groups=groups).shape
        patches, rank = _patches(x, window), window.rank
        if _is_depthwise(shape, groups):
            # Sliding over `dy` in place of `x` reuses the windows of the input gradient.
            reverse = reversed_window(window)
            patches, other = (_patches(dy, reverse), x) if reverse else (patches, dy)
            spread = reshape(channels_last(other), shape=(*other.shape, *[1] * rank))
            dw = reshape(sum_(patches * spread, axes=(0, *range(2, dy.ndim))), shape=shape)
            return flipped(dw) if reverse else dw
        taps_first = (0, *range(2 + rank, 3 + 2 * rank), *range(1, 2 + rank))
        left = transpose(patches_by_group(x, window, groups), axes=taps_first)
        dw = contract(left, by_group(channels_last(dy), groups), batch=1)
        return reshape(
            transpose(dw, axes=(0, 2 + rank, 1 + rank, *range(1, 1 + rank))), shape=shape
        )

    def gradient(
        self, dz: Node, z: Node, x: Node, dy: Node, *, window: Window, groups: int
    ) -> Gradients:
        return [
            conv_input_gradient(dy, dz, window=window, groups=groups, image=x.shape[2:]),
            conv(x, dz, window=window, groups=groups),
        ]


@ProductComposite
def conv_with_bias(x: Node, w: Node, bias: Node, *, window: Window, groups: int) -> Node:
    return _with_bias(conv(x, w, window=window, groups=groups), bias)


@ProductComposite
def conv_transpose(
    x: Node, w: Node, *bias: Node, window: Window, groups: int, extra: Shape
) -> Node:
    require_kind(x.type, "f")
    limits = map(max, window.stride, window.dilation)
    if len(extra) != window.rank or not all(
        0 <= n < most for n, most in zip(extra, limits, strict=True)
    ):
        raise ValueError(f"the output padding {extra} must be less than each stride or dilation")
    if x.shape[1] != w.shape[0] or groups < 1 or w.shape[0] % groups:
        raise ValueError(f"the filters take {w.shape[0]} channels, in {groups} groups")
    geometry = zip(x.shape[2:], window.stride, window.span, window.padding, extra, strict=True)
    image = tuple((n - 1) * step + span - sum(cut) + more for n, step, span, cut, more in geometry)
    if min(image + x.shape[2:]) < 1:
        raise ValueError(f"the result would have spatial extents {image}")
    # With a large output padding, the last windows have no element of `x`.
    missing = [(0, a - b) for a, b in zip(window.positions(image), x.shape[2:], strict=True)]
    x = pad(x, widths=((0, 0), (0, 0), *missing), fill=0) if max(map(max, missing)) else x
    y = conv_input_gradient(x, w, window=window, groups=groups, image=image)
    return _with_bias(y, *bias) if bias else y


def _with_bias(y: Node, bias: Node) -> Node:
    require_shape("the bias", bias, y.shape[1:2])
    return y + reshape(bias, shape=(*bias.shape, *[1] * (y.ndim - 2)))


conv = Conv("conv")
conv_input_gradient = ConvInputGradient("conv_input_gradient")
conv_filter_gradient = ConvFilterGradient("conv_filter_gradient")


def conv_by_products(x: Node, w: Node, window: Window, groups: int, product: Op) -> Node:
    """`product` takes its operands as `contract` does."""
    y = product(patches_by_group(x, window, groups), filters_by_group(w, groups), batch=1)
    # Channels-last, as for one group, and not with each group's pixels together.
    return _from_groups(move_axis(row_major(move_axis(y, 0, -2)), -2, 0) if groups > 1 else y)


def filter_order(rank: int) -> Shape:
    """The memory order of a filter's axes in which convolutions read and write it fastest."""
    return (*range(2, 2 + rank), 1, 0)


def reversed_window(window: Window) -> Window | None:
    """The window with which flipped filters carry a gradient back, if there is one."""
    margins = zip(window.span, window.padding, strict=True)
    padding = tuple((span - 1 - before, span - 1 - after) for span, (before, after) in margins)
    if max(window.stride) > 1 or min(map(min, padding)) < 0:
        return None
    return window._replace(padding=padding)


def flipped(w: Node) -> Node:
    for axis in range(2, w.ndim):
        w = section(w, axis, 0, w.shape[axis], -1)
    return w


def _is_depthwise(filters: Shape, groups: int) -> bool:
    return filters[:2] == (groups, 1)


def _patches(x: Node, window: Window) -> Node:
    return unfold(channels_last(padded(x, window)), window=window.unpadded())


def patches_by_group(x: Node, window: Window, groups: int) -> Node:
    """(groups, batch, positions..., taps..., channels / groups)."""
    batch, width = x.shape[0], x.shape[1] // groups
    if groups == 1 or width >= _NARROW_GROUP:
        return by_group(_patches(x, window), groups)
    # With each group an image of its own, a row of taps is one run of memory.
    patches = _patches(reshape(x, shape=(batch * groups, width, *x.shape[2:])), window)
    return by_group(reshape(patches, shape=(*x.shape[:2], *patches.shape[2:])), groups)


def _per_channel(w: Node) -> Node:
    """Depthwise filters, shaped to broadcast against patches."""
    by_tap = move_axis(row_major(move_axis(w, 0, -1)), -1, 0)
    return reshape(by_tap, shape=(w.shape[0], *[1] * (w.ndim - 2), *w.shape[2:]))


def by_group(x: Node, groups: int) -> Node:
    """(batch, channels, rest...) to (groups, batch, rest..., channels / groups)."""
    split = reshape(x, shape=(x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]))
    return transpose(split, axes=(1, 0, *range(3, split.ndim), 2))


def _from_groups(x: Node) -> Node:
    """The inverse of `by_group`."""
    split = transpose(x, axes=(1, 0, x.ndim - 1, *range(2, x.ndim - 1)))
    return reshape(split, shape=(x.shape[1], x.shape[0] * x.shape[-1], *x.shape[2:-1]))


def filters_by_group(w: Node, groups: int) -> Node:
    """To (groups, taps..., channels / groups, outputs / groups)."""
    split = reshape(w, shape=(groups, w.shape[0] // groups, *w.shape[1:]))
    return transpose(split, axes=(0, *range(3, split.ndim), 2, 1))

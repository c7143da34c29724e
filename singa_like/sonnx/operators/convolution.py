"""Convolutions, and the geometry that they share with the pools."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from singa_like import autograd
from singa_like.autograd.windows import window_over
from singa_like.ir.types import Array, Shape, as_integers
from singa_like.ops import convolution
from singa_like.ops.window import Window, fold
from singa_like.sonnx.registry import operator
from singa_like.tensor import Tensor
from singa_like.tensor.base import apply


def window_of(
    x: Tensor,
    kernel_shape: Shape,
    strides: Shape = (),
    pads: Shape = (),
    dilations: Shape = (),
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
) -> Window:
    """From the attributes that ONNX's sliding windows have in common."""
    half = len(pads) // 2
    sides = [side for both in zip(pads[:half], pads[half:], strict=True) for side in both]
    # VALID is no padding, to which `ceil_mode` still applies, as in onnx's shape inference.
    padding, mode = (0, "NOTSET") if auto_pad == "VALID" else (sides or 0, auto_pad or "NOTSET")
    return window_over(
        "window", x, kernel_shape, strides or 1, padding, dilations or 1, mode, bool(ceil_mode)
    )


def along_channels(values: Tensor, rank: int) -> Tensor:
    """One value, or one for each channel, to broadcast against images with `rank` axes."""
    return values.reshape((-1, *[1] * (rank - 2)))


def with_bias(y: Tensor, b: Tensor | None) -> Tensor:
    total: Tensor = y if b is None else y + along_channels(b, y.ndim())
    return total


def filter_window(x: Tensor, w: Tensor, kernel_shape: Shape = (), **geometry: Any) -> Window:
    if kernel_shape not in ((), w.shape[2:]):
        raise ValueError(f"kernel_shape {kernel_shape} does not fit filters of shape {w.shape}")
    return window_of(x, w.shape[2:], **geometry)


@operator("Conv")
def conv(x: Tensor, w: Tensor, b: Tensor | None = None, group: int = 1, **geometry: Any) -> Tensor:
    window = filter_window(x, w, **geometry)
    if b is None:
        return apply(convolution.conv, x, w, window=window, groups=group)
    return apply(convolution.conv_with_bias, x, w, b, window=window, groups=group)


@operator("ConvTranspose")
def conv_transpose(
    x: Tensor,
    w: Tensor,
    b: Tensor | None = None,
    group: int = 1,
    output_padding: Shape = (),
    output_shape: Shape = (),
    auto_pad: str = "NOTSET",
    **geometry: Any,
) -> Tensor:
    window, image = filter_window(x, w, **geometry), x.shape[2:]
    extra = np.array(output_padding or (0,) * window.rank)
    if output_shape or auto_pad.startswith("SAME"):
        wanted = output_shape[-window.rank :] or np.multiply(image, window.stride)
        surplus = np.subtract(image, 1) * window.stride + window.span + extra - wanted
        window = window._replace(padding=_cuts(surplus.clip(0).tolist(), auto_pad))
        extra += (-surplus).clip(0)
    if (extra < np.maximum(window.stride, window.dilation)).all():
        operands: Sequence[Tensor] = (x, w) if b is None else (x, w, b)
        return apply(
            convolution.conv_transpose,
            *operands,
            window=window,
            groups=group,
            extra=as_integers(extra),
        )
    befores, afters = np.transpose(window.padding)
    whole = autograd.conv_transpose(x, w, None, window.stride, 0, 0, window.dilation, group)
    y = autograd.pad(whole, "constant", [0, 0, *-befores, 0, 0, *(extra - afters)])
    return with_bias(y, b)


def _cuts(totals: Sequence[int], auto_pad: str) -> tuple[tuple[int, int], ...]:
    befores = [(total + (auto_pad != "SAME_UPPER")) // 2 for total in totals]
    return tuple((before, total - before) for before, total in zip(befores, totals, strict=True))


@operator("Col2Im", static="image_shape block_shape")
def col2im(x: Tensor, image_shape: Array, block_shape: Array, **geometry: Any) -> Tensor:
    image, block = as_integers(image_shape), as_integers(block_shape)
    window = window_of(x.reshape((*x.shape, *[1] * (len(image) - 1))), block, **geometry)
    columns = x.transpose((0, 2, 1)).reshape((len(x), *window.positions(image), -1, *block))
    channels = 1 + window.rank
    order = (0, channels, *range(1, channels), *range(channels + 1, columns.ndim()))
    return apply(fold, columns.transpose(order), window=window, image=image)

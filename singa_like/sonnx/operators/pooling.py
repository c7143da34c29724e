"""Pools, and the inverse of the max pool."""

import math
from typing import Any

import numpy as np

from singa_like import autograd, tensor
from singa_like.ir.types import INT64, Array, Shape, as_integers
from singa_like.ops import window as window_ops
from singa_like.ops.window import Window
from singa_like.sonnx.operators.convolution import window_of
from singa_like.sonnx.registry import operator
from singa_like.tensor import Tensor
from singa_like.tensor.base import apply
from singa_like.tensor.promotion import beside, cast, floating, widened


@operator("MaxPool")
def max_pool(
    x: Tensor, outputs: tuple[bool, ...], storage_order: int = 0, **geometry: Any
) -> tuple[Tensor, Tensor | None]:
    # The only integers allowed have 8 bits, which floats hold exactly.
    real, window = floating(x), window_of(x, **geometry)
    y = apply(window_ops.max_pool, real, window=window)
    indices = _winners(real, y, window, storage_order) if any(outputs[1:]) else None
    return cast(y, x.dtype), indices


def _winners(x: Tensor, largest: Tensor, window: Window, column_major: int) -> Tensor:
    """The place in the flattened `x` of the first element of each window that is its largest."""
    image, pixels = x.shape[2:], math.prod(x.shape[2:])
    numbers = tensor.arange(pixels, device=x.device, dtype=INT64).reshape((1, 1, *image))
    patches = _patches(x, window)
    wins = (patches == largest.reshape((*largest.shape, *[1] * window.rank))) | (patches != patches)
    last = pixels - 1
    first = autograd.where(_patches(numbers, window, last), last, wins).min(_taps(window))
    if column_major:
        first = beside(np.arange(pixels).reshape(image, order="F").ravel(), first)[first]
    planes = tensor.arange(math.prod(x.shape[:2]), device=x.device, dtype=INT64)
    indices: Tensor = first + planes.reshape((*x.shape[:2], *[1] * window.rank)) * pixels
    return indices


def _disputed_average(
    dilations: Shape = (), ceil_mode: int = 0, count_include_pad: int = 0, **_: Any
) -> str | None:
    """onnx's tests then count the taps that hang over the end, and onnxruntime does not."""
    is_disputed = max(dilations, default=1) > 1 and ceil_mode and count_include_pad
    return "dilations, ceil_mode and count_include_pad together" if is_disputed else None


@operator("AveragePool", refusal=_disputed_average)
def average_pool(
    x: Tensor, count_include_pad: int = 0, ceil_mode: int = 0, **geometry: Any
) -> Tensor:
    window = window_of(x, ceil_mode=ceil_mode, **geometry)
    if count_include_pad:
        # What `ceil_mode` adds to the padding never counts.
        counted = np.minimum(window.padding, window_of(x, **geometry).padding)
        x = _padded(x, counted)
        window = window._replace(padding=tuple(map(tuple, (window.padding - counted).tolist())))
    return apply(window_ops.average_pool, x, window=window)


@operator("LpPool")
def lp_pool(x: Tensor, p: int = 2, **geometry: Any) -> Tensor:
    window = window_of(x, **geometry)
    return cast(_patches(widened(x), window).norm(p, _taps(window)), x.dtype)


@operator("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    return autograd.globalaveragepool(x)


@operator("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return x.max(range(2, x.ndim()), keepdims=True)


@operator("GlobalLpPool")
def global_lp_pool(x: Tensor, p: int = 2) -> Tensor:
    return x.norm(p, range(2, x.ndim()), keepdims=True)


@operator("MaxUnpool", static="output_shape")
def max_unpool(
    x: Tensor, indices: Tensor, output_shape: Array | None = None, **geometry: Any
) -> Tensor:
    window = window_of(x, **geometry)
    axes = zip(x.shape[2:], window.stride, window.size, window.padding, strict=True)
    shape = (*x.shape[:2], *((n - 1) * step + size - sum(cut) for n, step, size, cut in axes))
    shape = shape if output_shape is None else as_integers(output_shape)
    zeros = tensor.zeros((math.prod(shape),), x.device, x.dtype)
    return autograd.scatter_elements(zeros, indices.reshape(-1), x.reshape(-1)).reshape(shape)


def _padded(x: Tensor, padding: Any, fill: float = 0) -> Tensor:
    befores, afters = np.transpose(padding)
    pads = [0, 0, *befores, 0, 0, *afters]
    return autograd.pad(x, "constant", pads, fill) if any(pads) else x


def _patches(x: Tensor, window: Window, fill: float = 0) -> Tensor:
    return apply(window_ops.unfold, _padded(x, window.padding, fill), window=window.unpadded())


def _taps(window: Window) -> Shape:
    return tuple(range(-window.rank, 0))

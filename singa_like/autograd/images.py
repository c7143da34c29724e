"""Convolution, pooling and resizing. Images are (batch, channels, spatial...)."""

import math
from collections.abc import Sequence

from singa_like.autograd.windows import Sizes, per_axis, window_over
from singa_like.ir.types import Array, as_shape
from singa_like.ops import convolution, resampling
from singa_like.ops import window as window_ops
from singa_like.tensor import Tensor
from singa_like.tensor.base import apply
from singa_like.tensor.promotion import cast, floating, promoted, require_tensor, widened


def conv(
    x: Tensor,
    w: Tensor,
    b: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    group: int = 1,
    pad_mode: str = "NOTSET",
) -> Tensor:
    """`w` is (outputs, channels / group, kernel...)."""
    operands: Sequence[Tensor] = promoted(x, w) if b is None else promoted(x, w, b)
    window = window_over(
        "conv", operands[0], operands[1].shape[2:], stride, padding, dilation, pad_mode
    )
    op = convolution.conv if b is None else convolution.conv_with_bias
    return apply(op, *operands, window=window, groups=group)


def conv_transpose(
    x: Tensor,
    w: Tensor,
    b: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    dilation: Sizes = 1,
    group: int = 1,
) -> Tensor:
    """The gradient of `conv` for its input. `w` is (inputs, outputs / group, kernel...).

    `padding` is cut from the result, and `output_padding` lengthens it at the far end.
    """
    operands: Sequence[Tensor] = promoted(x, w) if b is None else promoted(x, w, b)
    x, w, *bias = operands
    window = window_over("conv_transpose", x, w.shape[2:], stride, padding, dilation, "NOTSET")
    extra = per_axis(output_padding, window.rank)
    return apply(convolution.conv_transpose, x, w, *bias, window=window, groups=group, extra=extra)


def max_pool(
    x: Tensor,
    kernel: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    pad_mode: str = "NOTSET",
    ceil_mode: bool = False,
    dilation: Sizes = 1,
) -> Tensor:
    """With `ceil_mode`, a last window may hang over the end, as long as it starts in the image."""
    window = window_over("max_pool", x, kernel, stride, padding, dilation, pad_mode, ceil_mode)
    return apply(window_ops.max_pool, floating(x), window=window)


def avg_pool(
    x: Tensor,
    kernel: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    pad_mode: str = "NOTSET",
    ceil_mode: bool = False,
) -> Tensor:
    """The mean leaves padding out."""
    window = window_over("avg_pool", x, kernel, stride, padding, 1, pad_mode, ceil_mode)
    return apply(window_ops.average_pool, floating(x), window=window)


def globalaveragepool(x: Tensor, data_format: str = "channels_first") -> Tensor:
    """The mean over the spatial axes, which stay with extent 1."""
    require_tensor(x)
    if data_format not in ("channels_first", "channels_last") or x.ndim() < 3:
        raise ValueError(
            f"globalaveragepool({x._type}): needs images, in channels_first or channels_last format"
        )
    first = 2 if data_format == "channels_first" else 1
    return x.mean(range(first, first + x.ndim() - 2), keepdims=True)


def upsample(x: Tensor, mode: str, scales: Sequence[float]) -> Tensor:
    """ONNX's Upsample, with a scale for every axis: element `i` comes from `i / scale`."""
    require_tensor(x)
    factors = [float(scale) for scale in scales]
    if len(factors) != x.ndim() or not all(0 < factor < math.inf for factor in factors):
        raise ValueError(
            f"upsample({x._type}): needs a positive scale for each axis, not {factors}"
        )
    # An extent that is a whole number on paper must not fall just short of it.
    places = [
        (int(round(n * factor, 9)), 1 / factor, 0.0)
        for n, factor in zip(x.shape, factors, strict=True)
    ]
    return _resampled("upsample", x, mode, places)


def resize(x: Tensor, size: Sizes, mode: str = "linear", align_corners: bool = False) -> Tensor:
    """To the spatial extents `size`, by `nearest` or by `linear`, which is bilinear on two axes.

    The images' edges are lined up or, with `align_corners`, the centres of their corner pixels.
    """
    require_tensor(x)
    extents = as_shape(per_axis(size, x.ndim() - 2))
    if x.ndim() < 3 or len(extents) != x.ndim() - 2:
        raise ValueError(f"resize({x._type}): size {size} must describe the spatial axes of images")
    places = [(n, 1.0, 0.0) for n in x.shape[:2]]
    for old, new in zip(x.shape[2:], extents, strict=True):
        step = (old - 1) / max(new - 1, 1) if align_corners else old / max(new, 1)
        if mode == "nearest":
            places.append((new, step, 0.5 if align_corners else 0))
        else:
            places.append((new, step, 0 if align_corners else (step - 1) / 2))
    return _resampled("resize", x, mode, places)


def _resampled(
    name: str, x: Tensor, mode: str, places: Sequence[tuple[int, float, float]]
) -> Tensor:
    """`places` has each axis's new extent, and the step and start of its old positions."""
    if mode not in ("nearest", "linear", "bilinear"):
        raise ValueError(f"{name}: the mode must be nearest or linear, not {mode!r}")
    linear = mode != "nearest"
    x = floating(x) if linear else x
    # Weights of 16 bits would not add up to 1.
    wide = widened(x) if linear else x
    axes, tables = [], list[Array]()
    for axis, (old, (new, step, start)) in enumerate(zip(x.shape, places, strict=True)):
        if new and not old:
            raise ValueError(f"{name}({x._type}): axis {axis} has no elements to resize")
        if (new, step) != (old, 1) and new:
            axes.append(axis)
            tables += resampling.resizing_taps(old, new, step, start, linear, wide.dtype)
    if 0 in (shape := [new for new, _, _ in places]):
        return x.reshape(x.size())[:0].reshape(shape)
    return cast(
        apply(resampling.resample, wide, *map(x._from_array, tables), axes=tuple(axes)), x.dtype
    )

"""Linear quantisation, and the products of quantised tensors."""

from typing import Any

import numpy as np

from singa_like import autograd
from singa_like.ir.types import FLOAT32, FLOAT64, INT32, DType, as_dtype
from singa_like.ops.quantized import byte_conv, byte_matmul
from singa_like.sonnx.operators.common import refuses_type
from singa_like.sonnx.operators.convolution import along_channels, filter_window, with_bias
from singa_like.sonnx.registry import operator
from singa_like.sonnx.values import dtype_of
from singa_like.tensor import Tensor
from singa_like.tensor.axes import checked_axis
from singa_like.tensor.base import apply
from singa_like.tensor.promotion import cast, widened

_INT8, _UINT8, _INT16 = map(as_dtype, (np.int8, np.uint8, np.int16))


def _refusal(output_dtype: int = 0, **_: Any) -> str | None:
    return refuses_type("to")(to=output_dtype) if output_dtype else None


@operator("QuantizeLinear", refusal=_refusal)
def quantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    """`saturate` concerns only the 8-bit floats."""
    working = dtype_of(precision) if precision else scale.dtype
    working = FLOAT64 if working == INT32 else working
    steps = cast(x, working) / cast(_spread(scale, x, axis, block_size), working)
    if zero is None:
        return _saturated(steps, None, dtype_of(output_dtype) if output_dtype else _UINT8)
    return _saturated(steps, _spread(zero, x, axis, block_size), zero.dtype)


@operator("DequantizeLinear", refusal=_refusal)
def dequantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    steps = _centred(x, None if zero is None else _spread(zero, x, axis, block_size), FLOAT32)
    y: Tensor = steps * widened(_spread(scale, x, axis, block_size))
    return cast(y, dtype_of(output_dtype) if output_dtype else scale.dtype)


@operator("DynamicQuantizeLinear")
def quantize_dynamically(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    low, high = (autograd.clip(x.min(), max=0), autograd.clip(x.max(), min=0))
    scale = autograd.where(1, (high - low) / 255, high == low).reshape(())
    zero = _saturated(-low.reshape(()) / scale, None, _UINT8)
    return _saturated(x / scale, zero, _UINT8), scale, zero


@operator("MatMulInteger")
def matmul_integer(
    a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    a_zero = None if a_zero is None else _per_row(a_zero)
    return apply(byte_matmul, _factors(a, a_zero), _factors(b, b_zero))


@operator("ConvInteger")
def conv_integer(
    x: Tensor,
    w: Tensor,
    x_zero: Tensor | None = None,
    w_zero: Tensor | None = None,
    group: int = 1,
    **geometry: Any,
) -> Tensor:
    w_zero = None if w_zero is None else w_zero.reshape((-1, *[1] * (w.ndim() - 1)))
    window = filter_window(x, w, **geometry)
    return apply(byte_conv, _factors(x, x_zero), _factors(w, w_zero), window=window, groups=group)


@operator("QLinearMatMul")
def quantized_matmul(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
) -> Tensor:
    scale = widened(_per_row(a_scale)) * widened(b_scale) / widened(_per_row(y_scale))
    steps = cast(matmul_integer(a, b, a_zero, b_zero), FLOAT32) * scale
    return _saturated(steps, _per_row(y_zero), y_zero.dtype)


@operator("QLinearConv")
def quantized_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
    b: Tensor | None = None,
    **options: Any,
) -> Tensor:
    total = with_bias(conv_integer(x, w, x_zero, w_zero, **options), b)
    steps = cast(total, FLOAT32) * along_channels(x_scale * w_scale / y_scale, x.ndim())
    return _saturated(steps, y_zero, y_zero.dtype)


def _spread(values: Tensor, x: Tensor, axis: int, block_size: int) -> Tensor:
    """Scales or zero points, to broadcast against `x`."""
    if values.size() == 1:
        return values.reshape(())
    axis = checked_axis("quantisation", x, axis)
    if not block_size:
        return values.reshape((x.shape[axis], *[1] * (x.ndim() - axis - 1)))
    return autograd.slice(values.repeat(block_size, axis), [0], [x.shape[axis]], [axis])


def _per_row(values: Tensor) -> Tensor:
    if values.size() == 1:
        return values.reshape(())
    return values.reshape((-1, 1)) if values.ndim() == 1 else values


def _centred(x: Tensor, zero: Tensor | None, dtype: DType) -> Tensor:
    wide = cast(x, dtype)
    return wide if zero is None else autograd.sub(wide, cast(zero, dtype))


def _factors(x: Tensor, zero: Tensor | None) -> Tensor:
    if x.dtype not in (_INT8, _UINT8) or (zero is not None and zero.dtype != x.dtype):
        raise TypeError(f"needs int8 or uint8 operands with zero points to match, not {x.dtype}")
    return _centred(x, zero, _INT16)


def _saturated(steps: Tensor, zero: Tensor | None, dtype: DType) -> Tensor:
    whole, limits = autograd.rounde(widened(steps)), np.iinfo(dtype)
    shifted = whole if zero is None else whole + cast(zero, whole.dtype)
    clipped: Tensor = autograd.clip(shifted, limits.min, limits.max)
    return cast(clipped, dtype)

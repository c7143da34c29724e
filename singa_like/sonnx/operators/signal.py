"""Fourier transforms, as products with tables, and the mel filters."""

import functools
import math

import numpy as np

from singa_like import autograd, tensor
from singa_like.ir.types import FLOAT64, Array
from singa_like.sonnx.registry import operator
from singa_like.sonnx.values import dtype_of
from singa_like.tensor import Tensor
from singa_like.tensor.axes import checked_axis
from singa_like.tensor.promotion import cast

_LONGEST_TABLE = 128
"""Longer transforms are split into shorter ones, unless their length is prime."""


@operator("DFT", static="length axis")
def dft(
    x: Tensor,
    length: Array | None = None,
    axis: Array | int | None = None,
    inverse: int = 0,
    onesided: int = 0,
) -> Tensor:
    along, last = (
        checked_axis("DFT", x, -2 if axis is None else np.array(axis).item()),
        x.ndim() - 1,
    )
    if along == last or x.shape[last] not in (1, 2):
        raise ValueError("the last axis must hold the real and any imaginary parts, and no signal")
    order = (*(n for n in range(last) if n != along), along, last)
    # Sums that cancel on paper would leave noise in float32.
    signal, given = cast(x, FLOAT64).transpose(order), x.shape[along]
    is_half = bool(inverse and onesided)
    count = length.item() if length is not None else 2 * (given - 1) if is_half else given
    if count < 1:
        raise ValueError(f"the length must be positive, not {count}")
    if is_half:
        # Each frequency that has a mirror image stands for both, in the real part of the result.
        frequencies = np.arange(count // 2 + 1)[:, None]
        signal = _fitted(signal, len(frequencies)) * np.where(2 * frequencies % count, 2.0, 1.0)
    y = _transformed(_fitted(signal, count), 1 if inverse else -1)
    if onesided:
        y = y[..., :1] if inverse else y[..., : count // 2 + 1, :]
    return cast((y / count if inverse else y).transpose(np.argsort(order).tolist()), x.dtype)


@operator("STFT", static="frame_step frame_length")
def stft(
    x: Tensor,
    frame_step: Array,
    window: Tensor | None = None,
    frame_length: Array | None = None,
    onesided: int = 1,
) -> Tensor:
    x = autograd.unsqueeze(x) if x.ndim() == 2 else x  # As PyTorch exports it.
    usual = x.shape[1] if window is None else len(window)
    length = usual if frame_length is None else frame_length.item()
    if frame_step.item() < 1 or length > x.shape[1]:
        raise ValueError("frames must have a positive step, and be no longer than the signal")
    starts = np.arange(0, x.shape[1] - length + 1, frame_step.item())
    frames = autograd.gather(x, 1, starts[:, None] + np.arange(length))
    frames = frames if window is None else frames * window.reshape((length, 1))
    return dft(frames, onesided=onesided)


def _fitted(signal: Tensor, count: int) -> Tensor:
    """Cut, or padded with zeros."""
    missing = count - signal.shape[-2]
    pads = [*[0] * (2 * signal.ndim() - 2), missing, 0]
    return autograd.pad(signal, "constant", pads) if missing else signal


def _transformed(signal: Tensor, sign: int) -> Tensor:
    """From (..., samples, 1 or 2) to (..., frequencies, 2), by Cooley and Tukey's splitting."""
    *batch, count, parts = signal.shape
    inner = max(n for n in range(1, math.isqrt(count) + 1) if count % n == 0)
    if count <= _LONGEST_TABLE or inner == 1:
        rows = signal.reshape((math.prod(batch), count * parts))
        table = signal._from_array(_table(count, parts, sign))
        return autograd.linear(rows, table).reshape((*batch, count, 2))
    outer, swapped = count // inner, (0, 2, 1, 3)
    y = _transformed(signal.reshape((-1, inner, outer, parts)).transpose(swapped), sign)
    cos, sin = map(signal._from_array, _roots(outer, inner, count, sign))
    real, imaginary = y[..., 0], y[..., 1]
    turned = tensor.stack([real * cos - imaginary * sin, real * sin + imaginary * cos], 3)
    y = _transformed(turned.transpose(swapped), sign)
    return y.transpose(swapped).reshape((*batch, count, 2))


@functools.lru_cache(maxsize=16)
def _roots(rows: int, columns: int, count: int, sign: int) -> tuple[Array, Array]:
    steps = np.outer(np.arange(rows), np.arange(columns)) % count
    angles = steps * (sign * math.tau / count)
    cos, sin = np.cos(angles), np.sin(angles)
    # Or else noise would give a real frequency an imaginary part, and so its phase a random sign.
    is_on_an_axis = 4 * steps % count == 0
    return np.where(is_on_an_axis, cos.round(), cos), np.where(is_on_an_axis, sin.round(), sin)


@functools.lru_cache(maxsize=16)
def _table(count: int, parts: int, sign: int) -> Array:
    """From each part of each sample to each part of each frequency."""
    cos, sin = _roots(count, count, count, sign)
    from_parts = [np.stack([cos, sin], 2), np.stack([-sin, cos], 2)][:parts]
    return np.stack(from_parts, 1).reshape(count * parts, count * 2)


@operator("MelWeightMatrix", static="bands dft_length sample_rate lowest highest")
def mel_weight_matrix(
    bands: Array,
    dft_length: Array,
    sample_rate: Array,
    lowest: Array,
    highest: Array,
    output_datatype: int,
) -> Array:
    """Triangles, whose corners are evenly spaced in mels and then rounded down to whole bins."""
    if not (0 <= lowest.item() <= highest.item() < math.inf and sample_rate.item() > 0):
        raise ValueError(f"there are no bands from {lowest} to {highest} Hz at {sample_rate} Hz")
    length = dft_length.item()
    shifted = np.geomspace(700 + lowest.item(), 700 + highest.item(), bands.item() + 2, False)
    corners = (length + 1) * (shifted - 700) // sample_rate.item()
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    offsets = np.arange(length // 2 + 1)[:, None] - peak
    widths = np.where(offsets < 0, peak - left, right - peak).clip(1)
    weights: Array = (1 - abs(offsets) / widths).clip(0)
    return weights.astype(dtype_of(output_datatype))

"""The GGUF formats whose blocks have 32 elements and one scale."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from singa_like import autograd
from singa_like.ir.types import FLOAT16, FLOAT32, INT32, Array, Shape
from singa_like.sonnx.registry import operator
from singa_like.sonnx.values import dtype_of
from singa_like.tensor import Tensor
from singa_like.tensor.promotion import cast

_BLOCK = 32
_MXFP4 = np.array([0, 1, 2, 3, 4, 6, 8, 12])
_IQ4 = np.array([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113])


class _Format(NamedTuple):
    """A block holds a scale, any offset, any fifth bits of the codes, and their other bits."""

    levels: Array
    """What each code stands for."""
    offset_bytes: int = 0
    scale_bytes: int = 2


_FORMATS = {
    "gguf:q4_0": _Format(np.arange(-8, 8)),
    "gguf:q4_1": _Format(np.arange(16), offset_bytes=2),
    "gguf:q5_0": _Format(np.arange(-16, 16)),
    "gguf:q5_1": _Format(np.arange(32), offset_bytes=2),
    "gguf:q8_0": _Format(np.arange(256).astype(np.int8)),
    "gguf:iq4_nl": _Format(_IQ4),
    "gguf:mxfp4": _Format(np.concatenate([_MXFP4, -_MXFP4]), scale_bytes=1),
}


def _refusal(format: str, **_: Any) -> str | None:
    return None if format in _FORMATS else f"the format {format!r}"


@operator("DequantizePacked", refusal=_refusal)
def dequantize_packed(x: Tensor, format: str, shape: Shape, output_dtype: int) -> Tensor:
    levels, offset_bytes, scale_bytes = _FORMATS[format]
    bits = len(levels).bit_length() - 1
    fields = (scale_bytes, offset_bytes, _BLOCK * bits // 8)
    blocks = cast(x, INT32).reshape((math.prod(shape) // _BLOCK, sum(fields)))
    scale, offset, packed = autograd.split(blocks, 1, fields)
    y: Tensor = _number(scale) * _looked_up(levels.astype(FLOAT32), _codes(packed, bits))
    y = y + _number(offset) if offset_bytes else y
    return cast(y.reshape(shape), dtype_of(output_dtype))


def _codes(packed: Tensor, bits: int) -> Any:
    if bits == 8:
        return packed
    nibbles = autograd.cat([packed[:, -16:] % 16, packed[:, -16:] // 16], 1)
    if bits == 4:
        return nibbles
    fifth = autograd.unsqueeze(packed[:, :4]) // 2 ** np.arange(8, dtype=INT32) % 2
    return nibbles + 16 * fifth.reshape(nibbles.shape)


def _number(field: Tensor) -> Tensor:
    """One byte is an exponent, and two are a float16."""
    if field.shape[1] == 1:
        return _looked_up(np.ldexp(np.float32(1), np.arange(-128, 128)), field)
    return cast(_looked_up(_every_half(), field[:, :1] + 256 * field[:, 1:]), FLOAT32)


@functools.cache
def _every_half() -> Array:
    return np.arange(2**16, dtype=np.uint16).view(FLOAT16)


def _looked_up(table: Array, codes: Tensor) -> Tensor:
    return autograd.embedding(codes, codes._from_array(table))

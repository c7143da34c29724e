"""Attention. What the library's own op cannot express is left to onnx's definition."""

import math
from typing import Any

import numpy as np
from onnx import TensorProto

from singa_like import autograd
from singa_like.ir.types import BOOL
from singa_like.sonnx.registry import operator
from singa_like.tensor import Tensor
from singa_like.tensor.promotion import beside


@operator("Attention")
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    key_counts: Tensor | None = None,
    *,
    outputs: tuple[bool, ...],
    is_causal: int,
    softcap: float,
    qk_matmul_output_mode: int,
    scale: float | None = None,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    softmax_precision: int | None = None,
    left_window_size: int = -1,
    right_window_size: int = -1,
) -> Any:
    past = 0 if past_key is None else past_key.shape[2]
    if (
        softcap
        or any(outputs[3:])
        or key_counts is not None
        or max(left_window_size, right_window_size) >= 0
        or softmax_precision not in (None, TensorProto.FLOAT)
        or v.dtype != q.dtype
        or (mask is not None and not _is_plain(mask, past + k.shape[-2]))
    ):
        return NotImplemented
    has_joined_heads = q.ndim() == 3
    if has_joined_heads:
        q, k, v = _by_head(q, q_num_heads), _by_head(k, kv_num_heads), _by_head(v, kv_num_heads)
    if past_key is not None and past_value is not None:
        k, v = autograd.cat([past_key, k], 2), autograd.cat([past_value, v], 2)
    if scale is not None and not math.isclose(factor := scale * q.shape[3] ** 0.5, 1, rel_tol=1e-7):
        q = q * factor
    if is_causal and past:
        mask = _without_the_future(mask, q, past, k.shape[2])
    sharers = q.shape[1] // k.shape[1]
    keys, values = (each.repeat(sharers, 1) if sharers > 1 else each for each in (k, v))
    y = autograd.attention(q, keys, values, mask, causal=bool(is_causal) and not past)
    return autograd.reshape(y.transpose((0, 2, 1, 3)), (0, 0, -1)) if has_joined_heads else y, k, v


def _is_plain(mask: Tensor, keys: int) -> bool:
    return mask._type.kind in "bf" and mask.shape[-1:] == (keys,)


def _by_head(x: Tensor, heads: int) -> Tensor:
    if heads < 1:
        raise ValueError("inputs with three axes need q_num_heads and kv_num_heads")
    return x.reshape((*x.shape[:2], heads, x.shape[2] // heads)).transpose((0, 2, 1, 3))


def _without_the_future(mask: Tensor | None, q: Tensor, past: int, keys: int) -> Tensor:
    visible = beside(np.tri(q.shape[2], keys, past, dtype=BOOL), q)
    if mask is None:
        return visible
    return autograd.where(mask, False if mask.dtype == BOOL else -math.inf, visible)

"""The functions behind the layers. Images are (batch, channels, spatial...)."""

import functools
from collections.abc import Sequence
from typing import TypeAlias

from singa_like.device.scope import current
from singa_like.ir.types import as_integers
from singa_like.ops import attention as attention_ops
from singa_like.ops import convolution, linalg, normalization, random
from singa_like.ops import window as window_ops
from singa_like.ops.indexing import take
from singa_like.ops.window import Window
from singa_like.tensor import Tensor
from singa_like.tensor.base import apply
from singa_like.tensor.bounds import checked_indices
from singa_like.tensor.promotion import beside, cast, floating, promoted, require_tensor, scalar
from singa_like.tensor.tensor import random_key

Sizes: TypeAlias = int | Sequence[int]


def linear(x: Tensor, w: Tensor, b: Tensor | None = None) -> Tensor:
    """`x @ w + b`."""
    if b is None:
        return apply(linalg.matmul, *promoted(x, w))  # type: ignore[no-any-return]
    return apply(linalg.linear, *promoted(x, w, b))  # type: ignore[no-any-return]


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
    window = _window(
        "conv", operands[0], operands[1].shape[2:], stride, padding, dilation, pad_mode
    )
    op = convolution.conv if b is None else convolution.conv_with_bias
    return apply(op, *operands, window=window, groups=group)


def max_pool(
    x: Tensor,
    kernel: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    pad_mode: str = "NOTSET",
) -> Tensor:
    window = _window("max_pool", x, kernel, stride, padding, 1, pad_mode)
    return apply(window_ops.max_pool, floating(x), window=window)


def avg_pool(
    x: Tensor,
    kernel: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    pad_mode: str = "NOTSET",
) -> Tensor:
    """The mean leaves padding out."""
    window = _window("avg_pool", x, kernel, stride, padding, 1, pad_mode)
    return apply(window_ops.average_pool, floating(x), window=window)


def batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    momentum: float = 0.9,
    eps: float = 1e-5,
) -> Tensor:
    """In training mode, uses the batch's statistics and moves the running ones towards them."""
    operands: Sequence[Tensor] = promoted(x, scale, bias, running_mean, running_var)
    if not current.scope.is_training:
        return apply(normalization.fixed_batch_norm, *operands, eps=eps)
    weight = scalar(momentum, operands[0].dtype, x)
    statistics: list[Tensor] = []
    y = apply(normalization.batch_norm, *operands, weight, others=statistics, eps=eps)
    mean, variance, *_ = statistics
    running_mean._assign(cast(mean, running_mean.dtype)._value)
    running_var._assign(cast(variance, running_var.dtype)._value)
    return y


def layer_norm(x: Tensor, scale: Tensor, bias: Tensor, eps: float = 1e-5) -> Tensor:
    """Over the last axis."""
    return apply(normalization.layer_norm, *promoted(x, scale, bias), eps=eps)  # type: ignore[no-any-return]


def attention(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None, causal: bool = False
) -> Tensor:
    """On (batch, heads, steps, size). A bool `mask` marks the keys to see; any other is added."""
    operands: list[Tensor] = [*promoted(q, k, v)]
    if mask is not None:
        mask = beside(mask, operands[0])
        operands.append(cast(mask, operands[0].dtype) if mask.dtype.kind == "f" else mask)
    return apply(attention_ops.attention, *operands, causal=bool(causal))


def embedding(x: Tensor, w: Tensor) -> Tensor:
    """The rows of `w` that the integers `x` name."""
    require_tensor(w)
    return apply(take, w, checked_indices(beside(x, w), 0, len(w), "embedding: an index"))


def dropout(x: Tensor, ratio: float = 0.5) -> Tensor:
    """In training mode, zeroes each element with probability `ratio` and scales up the rest."""
    if not 0 <= ratio <= 1:
        raise ValueError(f"dropout: the ratio must be from 0 to 1, not {ratio}")
    x = floating(x)
    if ratio == 0 or not current.scope.is_training:
        return x.clone()
    return apply(random.dropout, x, scalar(ratio, x.dtype, x), *random_key(x))


def _window(
    name: str,
    x: Tensor,
    kernel: Sizes,
    stride: Sizes | None,
    padding: Sizes,
    dilation: Sizes,
    pad_mode: str,
) -> Window:
    require_tensor(x)
    options = (kernel, kernel if stride is None else stride, dilation, padding)
    try:
        return _cached_window(x.shape[2:], pad_mode, *map(as_integers, options))
    except ValueError as error:
        raise ValueError(f"{name}({x._type}): {error}") from None


@functools.lru_cache(maxsize=1024)
def _cached_window(image: tuple[int, ...], pad_mode: str, *options: tuple[int, ...]) -> Window:
    rank = len(image)
    if rank == 0:
        raise ValueError("the input must have batch, channel and spatial axes")
    size, stride, dilation, padding = (
        given * rank if len(given) == 1 else given for given in options
    )
    if len(padding) == rank:
        padding = tuple(side for both in padding for side in (both, both))
    if {len(size), len(stride), len(dilation), len(padding) / 2} != {rank}:
        raise ValueError(
            f"kernel {size}, stride {stride}, dilation {dilation} and padding {options[3]} must "
            f"each describe {rank} spatial axes"
        )
    window = Window(size, stride, dilation, tuple(zip(padding[::2], padding[1::2], strict=True)))
    if pad_mode == "NOTSET":
        return window
    if pad_mode not in ("SAME_UPPER", "SAME_LOWER") or min(stride) < 1:
        raise ValueError(
            f"pad_mode {pad_mode!r} must be NOTSET, "
            "or SAME_UPPER or SAME_LOWER with positive strides"
        )
    totals = [
        max(span - ((n - 1) % s + 1), 0)
        for n, s, span in zip(image, stride, window.span, strict=True)
    ]
    befores = [(total + (pad_mode == "SAME_LOWER")) // 2 for total in totals]
    return window._replace(padding=tuple((b, t - b) for b, t in zip(befores, totals, strict=True)))

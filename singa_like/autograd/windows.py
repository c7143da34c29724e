"""Turns the kernels, strides and paddings that users give into a `Window`."""

import functools
from collections.abc import Sequence
from typing import TypeAlias

from singa_like.ir.types import Shape, as_integers, ceil_div
from singa_like.ops.window import Window
from singa_like.tensor import Tensor
from singa_like.tensor.promotion import require_tensor

Sizes: TypeAlias = int | Sequence[int]


def per_axis(sizes: Sizes, rank: int) -> Shape:
    """One number stands for all the axes."""
    given = as_integers(sizes)
    return given * rank if len(given) == 1 else given


def window_over(
    name: str,
    x: Tensor,
    kernel: Sizes,
    stride: Sizes | None,
    padding: Sizes,
    dilation: Sizes,
    pad_mode: str,
    ceil_mode: bool = False,
) -> Window:
    require_tensor(x)
    options = (kernel, kernel if stride is None else stride, dilation, padding)
    try:
        return _cached_window(x.shape[2:], pad_mode, ceil_mode, *map(as_integers, options))
    except ValueError as error:
        raise ValueError(f"{name}({x._type}): {error}") from None


@functools.lru_cache(maxsize=1024)
def _cached_window(
    image: tuple[int, ...], pad_mode: str, ceil_mode: bool, *options: tuple[int, ...]
) -> Window:
    rank = len(image)
    if rank == 0:
        raise ValueError("the input must have batch, channel and spatial axes")
    size, stride, dilation, padding = (per_axis(given, rank) for given in options)
    if len(padding) == rank:
        padding = tuple(side for both in padding for side in (both, both))
    if {len(size), len(stride), len(dilation), len(padding) / 2} != {rank}:
        raise ValueError(
            f"kernel {size}, stride {stride}, dilation {dilation} and padding {options[3]} must "
            f"each describe {rank} spatial axes"
        )
    window = Window(size, stride, dilation, tuple(zip(padding[::2], padding[1::2], strict=True)))
    if pad_mode == "VALID":
        return window._replace(padding=((0, 0),) * rank)
    if pad_mode == "NOTSET":
        return _rounded_up(window, image) if ceil_mode and min(stride) > 0 else window
    if pad_mode not in ("SAME_UPPER", "SAME_LOWER") or min(stride) < 1:
        raise ValueError(
            f"pad_mode {pad_mode!r} must be NOTSET, VALID, "
            "or SAME_UPPER or SAME_LOWER with positive strides"
        )
    totals = [
        max(span - ((n - 1) % s + 1), 0)
        for n, s, span in zip(image, stride, window.span, strict=True)
    ]
    befores = [(total + (pad_mode == "SAME_LOWER")) // 2 for total in totals]
    return window._replace(padding=tuple((b, t - b) for b, t in zip(befores, totals, strict=True)))


def _rounded_up(window: Window, image: Shape) -> Window:
    padding = []
    for n, span, step, (before, after) in zip(
        image, window.span, window.stride, window.padding, strict=True
    ):
        last = min(ceil_div(before + n + after - span, step), (before + n - 1) // step)
        padding.append((before, max(last * step + span - before - n, 0) if last >= 0 else after))
    return window._replace(padding=tuple(padding))

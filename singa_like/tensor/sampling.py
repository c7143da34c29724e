"""New Tensors of random numbers, from the device's generator, which checkpoints hold."""

import operator
from collections.abc import Sequence
from typing import Any

from singa_like.device import Device
from singa_like.ir.types import FLOAT32, FLOAT64, INT64, promote
from singa_like.ops.sorting import argsort
from singa_like.tensor.axes import checked_axis
from singa_like.tensor.base import apply
from singa_like.tensor.creation import takes_shape, zeros_like
from singa_like.tensor.elementwise import log
from singa_like.tensor.promotion import cast
from singa_like.tensor.tensor import Tensor


@takes_shape
def random(shape: Sequence[int], device: Device | None = None, dtype: Any = None) -> Tensor:
    """Uniform in [0, 1)."""
    return Tensor(shape, device, dtype).uniform(0, 1)


@takes_shape
def randn(shape: Sequence[int], device: Device | None = None, dtype: Any = None) -> Tensor:
    """Standard normal."""
    return Tensor(shape, device, dtype).gaussian(0, 1)


def randn_like(t: Tensor) -> Tensor:
    return zeros_like(t).gaussian(0, 1)


@takes_shape
def randint(low: int, high: int, shape: Sequence[int], device: Device | None = None) -> Tensor:
    """int64, from `low` up to but not including `high`."""
    low, count = operator.index(low), operator.index(high) - operator.index(low)
    if not 0 < count <= 2**53:  # A float64 draw has no more values than that.
        raise ValueError(f"randint: [{low}, {high}) must hold from 1 to 2**53 integers")
    return cast(random(shape, device, FLOAT64) * count, INT64) + low  # type: ignore[no-any-return]


def permutation(count: int, device: Device | None = None) -> Tensor:
    """The integers below `count`, shuffled."""
    draws = random((count,), device, FLOAT64)
    return apply(argsort, draws, axis=0, descending=False, count=draws.size())


def categorical(logits: Tensor, axis: int = -1) -> Tensor:
    """A position along `axis`, drawn with the probabilities `softmax(logits)`."""
    axis = checked_axis("categorical", logits, axis)
    draws = random(logits.shape, logits.device, promote(logits.dtype, FLOAT32))
    # Gumbel noise. The offset keeps it finite, so that a logit of minus infinity never wins.
    return (logits - log(-log(draws + 2.0**-100))).argmax(axis)  # type: ignore[no-any-return]

"""The norms, and dropout."""

import math
from collections.abc import Callable

from singa_like import autograd, tensor
from singa_like.device.scope import current, scoped
from singa_like.ir.types import BOOL, Array
from singa_like.ops import random
from singa_like.sonnx.registry import operator
from singa_like.sonnx.values import dtype_of
from singa_like.tensor import Tensor
from singa_like.tensor.axes import checked_axis, reshaped
from singa_like.tensor.base import apply
from singa_like.tensor.promotion import beside, cast, widened
from singa_like.tensor.tensor import random_key


@operator("BatchNormalization")
def batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    outputs: tuple[bool, ...],
    version: int,
    epsilon: float,
    momentum: float,
    training_mode: int = 0,
    spatial: int = 1,
) -> tuple[Tensor, ...]:
    is_tuning = current.scope.is_training
    trains = is_tuning or bool(training_mode) or (version < 14 and any(outputs[1:]))
    images = x if spatial and x.ndim() > 1 else autograd.flatten(x)
    running = [each.clone() if trains and not is_tuning else each for each in (mean, variance)]
    flat = [reshaped(each, (each.size(),)) for each in (scale, bias, *running)]
    with scoped(training=trains):
        y = autograd.batch_norm(images, flat[0], flat[1], flat[2], flat[3], momentum, epsilon)
    moved = [reshaped(each, mean.shape) for each in flat[2:]]
    if any(outputs[3:]):
        others = (0, *range(2, images.ndim()))
        moved += [reshaped(each, mean.shape) for each in (images.mean(others), images.var(others))]
    return cast(reshaped(y, x.shape), x.dtype), *moved


@operator("InstanceNormalization")
def instance_norm(x: Tensor, scale: Tensor, bias: Tensor, epsilon: float) -> Tensor:
    return autograd.instance_norm(x, scale, bias, epsilon)


@operator("GroupNormalization")
def group_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    num_groups: int,
    epsilon: float,
    version: int,
    stash_type: int = 1,
) -> Tensor:
    if version < 21 and len(scale) == num_groups:  # The weights were for each group at first.
        scale, bias = (each.repeat(x.shape[1] // num_groups, 0) for each in (scale, bias))
    return autograd.group_norm(x, num_groups, scale, bias, epsilon)


@operator("LayerNormalization")
def layer_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int,
    epsilon: float,
    stash_type: int,
    outputs: tuple[bool, ...],
) -> tuple[Tensor, ...]:
    bias = tensor.zeros(scale.shape, x.device, x.dtype) if bias is None else bias
    y = _from_axis(autograd.layer_norm, x, axis, epsilon, scale, bias)
    if not any(outputs[1:]):
        return (y,)
    wide, axes = widened(x), range(axis % x.ndim(), x.ndim())
    statistics = wide.mean(axes, True), 1 / tensor.sqrt(wide.var(axes, True) + epsilon)
    return y, *(cast(each, dtype_of(stash_type)) for each in statistics)


@operator("RMSNormalization")
def rms_norm(x: Tensor, scale: Tensor, axis: int, epsilon: float, stash_type: int) -> Tensor:
    return cast(_from_axis(autograd.rms_norm, x, axis, epsilon, scale), scale.dtype)


def _from_axis(
    norm: Callable[..., Tensor], x: Tensor, axis: int, epsilon: float, *weights: Tensor
) -> Tensor:
    """Applies a norm of the last axis to all those from `axis`, with weights that broadcast."""
    axis = checked_axis("the norm", x, axis)
    width = math.prod(x.shape[axis:])
    rows = reshaped(x, (*x.shape[:axis], width))
    if all(each.shape == x.shape[axis:] for each in weights):
        return reshaped(norm(rows, *(reshaped(w, (width,)) for w in weights), epsilon), x.shape)
    scale, *bias = weights
    neutral = [tensor.full((width,), n, x.device, x.dtype) for n in (1, 0)[: len(weights)]]
    y: Tensor = sum(bias, reshaped(norm(rows, *neutral, epsilon), x.shape) * scale)
    return y


@operator("LpNormalization")
def lp_normalization(x: Tensor, axis: int, p: int) -> Tensor:
    length = widened(x).norm(p, axis, keepdims=True)
    unit: Tensor = x / autograd.where(1, length, length == 0)
    return cast(unit, x.dtype)


@operator("LRN")
def local_response_norm(x: Tensor, size: int, alpha: float, beta: float, bias: float) -> Tensor:
    pads, channels = [0] * (2 * x.ndim()), x.shape[1]
    pads[1], pads[x.ndim() + 1] = (size - 1) // 2, size // 2
    squares = autograd.pad(widened(x) ** 2, "constant", pads)
    total = autograd.sum(*(squares[:, first : first + channels] for first in range(size)))
    y: Tensor = x / (bias + alpha / size * total) ** beta
    return cast(y, x.dtype)


@operator("Dropout", static="training_mode", kind="random")
def dropout(
    x: Tensor,
    ratio: Tensor | float | None = None,
    training_mode: Array | None = None,
    *,
    outputs: tuple[bool, ...],
    version: int,
    seed: int | None = None,
) -> tuple[Tensor, Tensor | None]:
    """The numbers come from the device's stream, whatever the `seed`."""
    mask_dtype, has_mask = BOOL if version >= 10 else x.dtype, any(outputs[1:])
    if not (current.scope.is_training or training_mode):
        return x, tensor.ones(x.shape, x.device, mask_dtype) if has_mask else None
    share = reshaped(cast(beside(0.5 if ratio is None else ratio, x), x.dtype), ())
    key = random_key(x, differs_by_rank=True)
    y = apply(random.dropout, x, share, *key)
    if not has_mask:
        return y, None
    kept = apply(random.dropout, tensor.ones(x.shape, x.device, x.dtype), share, *key) != 0
    return y, cast(kept, mask_dtype)

"""The functions behind the dense, normalising, attending and recurrent layers."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from singa_like.autograd.functions import where
from singa_like.device.scope import current
from singa_like.distributed.group import Group
from singa_like.distributed.job import data_group
from singa_like.distributed.transfers import Sum
from singa_like.ir.types import FLOAT32, promote
from singa_like.ops import attention as attention_ops
from singa_like.ops import linalg, normalization, random
from singa_like.ops.recurrent import CELLS
from singa_like.ops.recurrent import recurrent as recurrent_op
from singa_like.tensor import Tensor
from singa_like.tensor.axes import checked_axis
from singa_like.tensor.base import apply
from singa_like.tensor.bounds import checked_indices
from singa_like.tensor.indexing import Selection
from singa_like.tensor.promotion import beside, cast, floating, promoted, require_tensor, scalar
from singa_like.tensor.tensor import random_key


def linear(x: Tensor, w: Tensor, b: Tensor | None = None) -> Tensor:
    """`x @ w + b`."""
    if b is None:
        return apply(linalg.matmul, *promoted(x, w))  # type: ignore[no-any-return]
    return apply(linalg.linear, *promoted(x, w, b))  # type: ignore[no-any-return]


def batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    momentum: float = 0.9,
    eps: float = 1e-5,
    *,
    synchronized: bool | Sequence[Group] = False,
) -> Tensor:
    """In training mode, uses the batch's statistics and moves the running ones towards them.

    If `synchronized`, the batch is that of all the ranks together, or of the given groups.
    """
    operands: list[Tensor] = [*promoted(x, scale, bias)]
    require_tensor(running_mean, running_var)
    # The statistics may be float32 beside 16-bit operands.
    wide = promote(operands[0].dtype, FLOAT32)
    operands += [cast(running_mean, wide), cast(running_var, wide)]
    if not current.scope.is_training:
        return apply(normalization.fixed_batch_norm, *operands, eps=eps)
    weight = scalar(momentum, wide, x)
    statistics: list[Tensor] = []
    op, attrs = normalization.batch_norm, dict[str, Any](eps=eps)
    operands.append(weight)
    groups = (
        synchronized
        if isinstance(synchronized, Sequence)
        else [data_group()]
        if synchronized
        else []
    )
    if adding := tuple(Sum(group.engine(x.device)) for group in groups if group.size > 1):
        op, attrs["adding"] = normalization.shared_batch_norm, adding
        operands.append(scalar(data_group().samples != 0, wide, x))
    y = apply(op, *operands, others=statistics, **attrs)
    mean, variance, *_ = statistics
    running_mean._assign(cast(mean, running_mean.dtype)._value)
    running_var._assign(cast(variance, running_var.dtype)._value)
    return y


def layer_norm(x: Tensor, scale: Tensor, bias: Tensor, eps: float = 1e-5) -> Tensor:
    """Over the last axis."""
    x, *weights = _with_weights("layer_norm", x, -1, scale, bias)
    return apply(normalization.layer_norm, x, *weights, eps=eps)


def rms_norm(x: Tensor, scale: Tensor, eps: float = 1e-5) -> Tensor:
    """Divides by the root mean square along the last axis."""
    return apply(normalization.rms_norm, *_with_weights("rms_norm", x, -1, scale), eps=eps)


def group_norm(x: Tensor, groups: int, scale: Tensor, bias: Tensor, eps: float = 1e-5) -> Tensor:
    """Over each of `groups` runs of channels, in each of (batch, channels, spatial...) images."""
    operands = _with_weights("group_norm", x, 1, scale, bias)
    return apply(normalization.group_norm, *operands, groups=operator.index(groups), eps=eps)


def instance_norm(x: Tensor, scale: Tensor, bias: Tensor, eps: float = 1e-5) -> Tensor:
    """Over each channel of each image."""
    return group_norm(x, x.shape[checked_axis("instance_norm", x, 2) - 1], scale, bias, eps)


def _with_weights(name: str, x: Tensor, axis: int, *weights: Tensor) -> Sequence[Tensor]:
    operands: Sequence[Tensor] = promoted(x, *weights)
    shape = operands[0].shape
    wanted = shape[axis:][:1]
    for weight in operands[1:]:
        if weight.shape != wanted or not wanted:
            raise ValueError(
                f"{name}({operands[0]._type}): the scale and any bias must have shape {wanted}, "
                f"that of axis {axis}, not {weight.shape}"
            )
    return operands


def attention(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None, causal: bool = False
) -> Tensor:
    """On (batch, heads, steps, size). A bool `mask` marks the keys to see; any other is added."""
    operands: list[Tensor] = [*promoted(q, k, v)]
    if mask is not None:
        mask = beside(mask, operands[0])
        operands.append(cast(mask, operands[0].dtype) if mask._type.kind == "f" else mask)
    return apply(attention_ops.attention, *operands, causal=bool(causal))


def dropout(x: Tensor, ratio: float = 0.5) -> Tensor:
    """In training mode, zeroes each element with probability `ratio` and scales up the rest."""
    if not 0 <= ratio <= 1:
        raise ValueError(f"dropout: the ratio must be from 0 to 1, not {ratio}")
    x = floating(x)
    if ratio == 0 or not current.scope.is_training:
        return x.clone()
    return apply(random.dropout, x, scalar(ratio, x.dtype, x), *random_key(x, differs_by_rank=True))


def recurrent(
    x: Tensor,
    weights: Sequence[Tensor],
    states: Sequence[Tensor],
    kind: str = "lstm",
    reverse: bool = False,
    lengths: Tensor | Sequence[int] | None = None,
) -> tuple[Tensor, ...]:
    """One direction of one layer, over `x` of (steps, batch, features), with `Wx`, `Wh` and `b`.

    `kind` is tanh, relu, lstm or gru. Gives `h` after each step, and then the last of each state.
    Beyond a sequence's length, its states stay as they are and its outputs are zero.
    """
    if kind not in CELLS or (len(weights), len(states)) != (3, CELLS[kind].states):
        raise ValueError(
            f"recurrent: needs a kind among {tuple(CELLS)}, three weights and its states"
        )
    x = floating(x)
    live = [] if lengths is None else [_live_steps(x, beside(lengths, x))]
    # A NaN in the padding would otherwise reach the weights' gradients, as zero times NaN.
    operands: Sequence[Tensor] = promoted(where(x, 0, *live) if live else x, *weights, *states)
    y = apply(recurrent_op, *operands, *live, kind=kind, reverse=bool(reverse))
    steps = len(x)
    outputs = Selection(y, slice(0, steps) if reverse else slice(1, steps + 1)).get()
    last = [Selection(y, row).get() for row in (0 if reverse else steps, *range(steps + 1, len(y)))]
    return where(outputs, 0, *live) if live else outputs, *last


def _live_steps(x: Tensor, lengths: Tensor) -> Tensor:
    if x.ndim() != 3 or lengths.shape != x.shape[1:2]:
        raise ValueError(
            f"recurrent({x._type}): the lengths must be one for each sequence, not "
            f"{lengths._type}. The input is (steps, batch, features), unless a layer is batch_first"
        )
    if lengths.is_empty():  # An empty list counts as floats.
        lengths = lengths.as_type(np.int64)
    lengths = checked_indices(lengths, 0, len(x) + 1, "recurrent: a length")
    return beside(np.arange(len(x))[:, None, None], x) < lengths.reshape((-1, 1))  # type: ignore[no-any-return]

"""Losses. Each has shape (1,), and refuses targets that would fit only by broadcasting."""

import math

from singa_like.autograd.functions import log_softmax, where
from singa_like.ops.loss import negative_log_likelihood
from singa_like.tensor import Tensor, square
from singa_like.tensor.axes import reshaped
from singa_like.tensor.base import apply
from singa_like.tensor.bounds import checked_indices
from singa_like.tensor.promotion import beside, floating


def softmax_cross_entropy(x: Tensor, t: Tensor) -> Tensor:
    """The mean over the batch, for logits `x` of shape (batch..., classes).

    `t` holds class ids, shaped (batch...) or (batch..., 1), or weights shaped like `x`.
    """
    x = floating(x)
    t, batch = beside(t, x), x.shape[:-1]
    if x.ndim() < 2 or t.shape not in (batch, (*batch, 1), x.shape):
        raise ValueError(
            f"softmax_cross_entropy({x._type}, {t._type}): the logits must be (batch, classes), "
            "and the targets (batch,), (batch, 1) or (batch, classes)"
        )
    if t.shape == x.shape and (x.shape[-1] > 1 or t.dtype.kind == "f"):
        return _mean(-(t * _finite_unless_weighted(log_softmax(x), t)).sum(-1))
    labels = checked_indices(t, 0, x.shape[-1], "softmax_cross_entropy: a label")
    return apply(negative_log_likelihood, x, reshaped(labels, batch))


def mse_loss(x: Tensor, t: Tensor) -> Tensor:
    """The mean of all the squared differences."""
    x = floating(x)
    t = beside(t, x)
    if t.shape != x.shape:
        raise ValueError(f"mse_loss({x._type}, {t._type}): the shapes must be equal")
    return _mean(square(x - t))


def _finite_unless_weighted(logs: Tensor, weights: Tensor) -> Tensor:
    """A class with a logit of minus infinity, and no weight, adds nothing."""
    return where(0, logs, (weights == 0) & (logs == -math.inf))


def _mean(losses: Tensor) -> Tensor:
    return reshaped(losses.mean(keepdims=True), (1,))

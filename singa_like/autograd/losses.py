"""Losses. Each has shape (1,), and refuses targets that would fit only by broadcasting."""

import math

from singa_like.autograd.functions import log_softmax, where
from singa_like.autograd.indexing import onehot
from singa_like.ir.graph import Op
from singa_like.ops import loss
from singa_like.tensor import Tensor
from singa_like.tensor.axes import reshaped
from singa_like.tensor.base import apply
from singa_like.tensor.bounds import checked_indices
from singa_like.tensor.promotion import beside, floating, promoted, scalar


def softmax_cross_entropy(
    x: Tensor, t: Tensor, ignore_index: int | None = None, label_smoothing: float = 0
) -> Tensor:
    """The mean over the batch, for logits `x` of shape (batch..., classes).

    `t` holds class ids, shaped (batch...) or (batch..., 1), or weights shaped like `x`. Rows whose
    id is `ignore_index` do not count. `label_smoothing` is spread evenly over the classes.
    """
    name = "softmax_cross_entropy"
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"{name}: label_smoothing must be from 0 to 1, not {label_smoothing}")
    x, t, are_ids = _with_targets(name, x, t)
    if not are_ids:
        if ignore_index is not None:
            raise ValueError(f"{name}: ignore_index needs class ids, not weights")
        _, t = promoted(x, t)
        weights = (
            t * (1 - label_smoothing) + label_smoothing / x.shape[-1] if label_smoothing else t
        )
        logs = log_softmax(x)
        # A class with a logit of minus infinity, and no weight, adds nothing.
        logs = where(0, logs, (weights == 0) & (logs == -math.inf))
        losses: Tensor = -(weights * logs).sum(-1)
        return reshaped(losses.mean(keepdims=True), (1,))
    if ignore_index is None:
        labels = checked_indices(t, 0, x.shape[-1], f"{name}: a label")
    else:
        ignored = t == ignore_index
        labels = where(
            -1, checked_indices(where(0, t, ignored), 0, x.shape[-1], f"{name}: a label"), ignored
        )
    smoothing = [scalar(label_smoothing, x.dtype, x)] if label_smoothing else []
    return apply(
        loss.negative_log_likelihood, x, labels, *smoothing, skips=ignore_index is not None
    )


def cross_entropy(x: Tensor, t: Tensor) -> Tensor:
    """As `softmax_cross_entropy`, for probabilities. A logarithm counts as no less than -100."""
    x, t, are_ids = _with_targets("cross_entropy", x, t)
    classes = x.shape[-1]
    if are_ids:
        t = onehot(-1, checked_indices(t, 0, classes, "cross_entropy: a label"), classes, (0, 1))
    rows = (math.prod(x.shape[:-1]), classes)
    return _paired(loss.cross_entropy, reshaped(x, rows), reshaped(t, rows))


def binary_cross_entropy(x: Tensor, t: Tensor) -> Tensor:
    """The sum for all the probabilities `x`, divided by the size of the batch."""
    return _paired(loss.binary_cross_entropy, x, t)


def sigmoid_cross_entropy(x: Tensor, t: Tensor) -> Tensor:
    """`binary_cross_entropy(sigmoid(x), t)`, which stays exact however large the logits."""
    return _paired(loss.sigmoid_cross_entropy, x, t)


def mse_loss(x: Tensor, t: Tensor) -> Tensor:
    """The mean of all the squared differences."""
    return _paired(loss.mse_loss, x, t)


def l1_loss(x: Tensor, t: Tensor) -> Tensor:
    """The mean of all the absolute differences."""
    return _paired(loss.l1_loss, x, t)


def huber_loss(x: Tensor, t: Tensor, delta: float = 1) -> Tensor:
    """The mean of half of each squared difference, which grows only linearly beyond `delta`."""
    if not delta > 0:
        raise ValueError(f"huber_loss: delta must be positive, not {delta}")
    return _paired(loss.huber_loss, x, t, delta)


def ranking_loss(pos: Tensor, neg: Tensor, M: float = 0.2) -> Tensor:
    """By how much `pos` fails to beat `neg` by the margin `M`, divided by the size of the batch."""
    return _paired(loss.ranking_loss, pos, neg, M)


def _paired(op: Op, x: Tensor, t: Tensor, *numbers: float) -> Tensor:
    x = floating(x)
    t = beside(t, x)
    if t.shape != x.shape:
        raise ValueError(f"{op.name}({x._type}, {t._type}): the shapes must be equal")
    batched = (reshaped(each, x.shape or (1,)) for each in (x, t))
    return apply(op, *promoted(*batched, *numbers))  # type: ignore[no-any-return]


def _with_targets(name: str, x: Tensor, t: Tensor) -> tuple[Tensor, Tensor, bool]:
    """Also whether the targets are class ids, which are then shaped as the batch."""
    x = floating(x)
    t, batch = beside(t, x), x.shape[:-1]
    if x.ndim() < 2 or t.shape not in (batch, (*batch, 1), x.shape):
        raise ValueError(
            f"{name}({x._type}, {t._type}): the scores must be (batch, classes), "
            "and the targets (batch,), (batch, 1) or (batch, classes)"
        )
    if t.shape == x.shape and (x.shape[-1] > 1 or t._type.kind == "f"):
        return x, t, False
    return x, reshaped(t, batch), True

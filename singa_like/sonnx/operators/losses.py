"""The usual cross entropy. Its other forms, and the other losses, use onnx's definitions."""

from typing import Any

from singa_like import autograd
from singa_like.sonnx.registry import operator
from singa_like.tensor import Tensor


@operator("SoftmaxCrossEntropyLoss")
def softmax_cross_entropy(
    scores: Tensor,
    labels: Tensor,
    weights: Tensor | None = None,
    *,
    outputs: tuple[bool, ...],
    reduction: str,
    ignore_index: int | None = None,
) -> Any:
    if weights is not None or reduction != "mean" or any(outputs[1:]):
        return NotImplemented
    if scores.ndim() > 2:
        scores = scores.transpose((0, *range(2, scores.ndim()), 1))
    return autograd.softmax_cross_entropy(scores, labels, ignore_index).reshape(())

"""Losses whose gradients are simpler than those of their parts."""

from singa_like.ir.graph import Node, Op
from singa_like.ir.types import INT32
from singa_like.ops.base import Gradients, require_kind
from singa_like.ops.elementwise import equal, exp, log, to, where
from singa_like.ops.movement import iota, reshape
from singa_like.ops.reduction import max_, mean, sum_


class NegativeLogLikelihood(Op):
    """The mean, over the rows of logits, of minus the log-softmax at the label; of shape (1,).

    Also gives each row's peak and its sum of exponentials, for the gradient.
    """

    def expand(self, logits: Node, labels: Node) -> tuple[Node, ...]:
        require_kind(logits.type, "f")
        classes = (logits.ndim - 1,)
        peak = max_(logits, axes=classes)
        total = sum_(exp(logits - peak), axes=classes)
        chosen = sum_(where(_is_label(logits, labels), logits, 0), axes=classes)
        loss = mean(peak - chosen + log(total), axes=tuple(range(logits.ndim)))
        return reshape(loss, shape=(1,)), peak, total

    def gradient(self, dy: Node, y: Node, logits: Node, labels: Node) -> Gradients:
        _, peak, total = y.results()
        probabilities = exp(logits - peak) * (1 / total)
        error = probabilities - to(_is_label(logits, labels), logits.dtype)
        return [error * (dy / peak.size)]


negative_log_likelihood = NegativeLogLikelihood("softmax_cross_entropy")


def _is_label(logits: Node, labels: Node) -> Node:
    column = reshape(to(labels, INT32), shape=(*labels.shape, 1))
    return equal(to(iota(shape=logits.shape[-1:]), INT32), column)

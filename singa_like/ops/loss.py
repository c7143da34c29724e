"""Losses whose gradients are simpler than those of their parts."""

from singa_like.ir.graph import Node, Op
from singa_like.ir.types import INT32
from singa_like.ops.base import Gradients, require_kind
from singa_like.ops.elementwise import equal, exp, log, to, where
from singa_like.ops.movement import iota, reshape
from singa_like.ops.reduction import max_, sum_


class NegativeLogLikelihood(Op):
    """For each row of logits, minus the log-softmax at its label.

    Also gives each row's peak and its sum of exponentials, for the gradient.
    """

    def expand(self, logits: Node, labels: Node) -> tuple[Node, ...]:
        require_kind(logits.type, "f")
        classes = (logits.ndim - 1,)
        peak = max_(logits, axes=classes)
        total = sum_(exp(logits - peak), axes=classes)
        chosen = sum_(where(_is_label(logits, labels), logits, 0), axes=classes)
        return reshape(peak - chosen + log(total), shape=labels.shape), peak, total

    def gradient(self, dy: Node, y: Node, logits: Node, labels: Node) -> Gradients:
        _, peak, total = y.results()
        probabilities = exp(logits - peak) * (1 / total)
        error = probabilities - to(_is_label(logits, labels), logits.dtype)
        return [error * reshape(dy, shape=peak.shape)]


negative_log_likelihood = NegativeLogLikelihood("softmax_cross_entropy")


def _is_label(logits: Node, labels: Node) -> Node:
    column = reshape(to(labels, INT32), shape=(*labels.shape, 1))
    return equal(to(iota(shape=logits.shape[-1:]), INT32), column)

"""The losses, each of shape (1,)."""

from singa_like.ir.graph import Node, Op
from singa_like.ir.types import INT32
from singa_like.ops.activation import relu, sigmoid, softplus
from singa_like.ops.analytic import log1p
from singa_like.ops.base import Composite, Gradients, require_kind
from singa_like.ops.elementwise import absolute, equal, exp, log, maximum, square, to, where
from singa_like.ops.movement import iota, reshape
from singa_like.ops.reduction import max_, mean, sum_

# These keep the loss and the gradient of a probability that has rounded to 0 or 1 finite.
_LEAST_LOG, _LEAST_DIVISOR = -100, 1e-12


class NegativeLogLikelihood(Op):
    """The mean, over the rows of logits, of minus the log-softmax at the label.

    If it `skips`, rows with a negative label do not count. An optional operand is the share of the
    label's weight to spread over all the classes. Also gives each row's peak and its sum of
    exponentials, for the gradient.
    """

    def expand(self, logits: Node, labels: Node, *smoothing: Node, skips: bool) -> tuple[Node, ...]:
        require_kind(logits.type, "f")
        classes = (logits.ndim - 1,)
        peak = max_(logits, axes=classes)
        total = sum_(exp(logits - peak), axes=classes)
        chosen = sum_(where(_is_label(logits, labels), logits, 0), axes=classes)
        for share in smoothing:
            chosen = chosen * (1 - share) + mean(logits, axes=classes) * share
        losses = peak - chosen + log(total)
        if skips:
            return _total(where(_counts(labels), losses, 0)) / _count(labels, logits), peak, total
        return _total(losses) / losses.size, peak, total

    def gradient(
        self, dy: Node, y: Node, logits: Node, labels: Node, *smoothing: Node, skips: bool
    ) -> Gradients:
        _, peak, total = y.results()
        wanted = to(_is_label(logits, labels), logits.dtype)
        for share in smoothing:
            wanted = wanted * (1 - share) + share / logits.shape[-1]
        error = exp(logits - peak) * (1 / total) - wanted
        if skips:
            return [where(_counts(labels), error * (dy / _count(labels, logits)), 0)]
        return [error * (dy / peak.size)]


class CrossEntropy(Op):
    def expand(self, x: Node, t: Node) -> Node:
        return _total(t * maximum(log(x), _LEAST_LOG)) / -x.shape[0]

    def gradient(self, dy: Node, y: Node, x: Node, t: Node) -> Gradients:
        each = dy / -x.shape[0]
        return [t / maximum(x, _LEAST_DIVISOR) * each, maximum(log(x), _LEAST_LOG) * each]


class BinaryCrossEntropy(Op):
    def expand(self, x: Node, t: Node) -> Node:
        yes, no = _both_logs(x)
        return _total(t * yes + (1 - t) * no) / -x.shape[0]

    def gradient(self, dy: Node, y: Node, x: Node, t: Node) -> Gradients:
        (yes, no), each = _both_logs(x), dy / x.shape[0]
        return [(x - t) / maximum(x * (1 - x), _LEAST_DIVISOR) * each, (no - yes) * each]


class SigmoidCrossEntropy(Op):
    """Its formulas start from the side that `x` favours, so that nothing cancels."""

    def expand(self, x: Node, t: Node) -> Node:
        miss = where(x > 0, 1 - t, t)
        return (
            _total(where(equal(miss, 0), 0, miss * absolute(x)) + softplus(-absolute(x)))
            / x.shape[0]
        )

    def gradient(self, dy: Node, y: Node, x: Node, t: Node) -> Gradients:
        doubt = sigmoid(where(x > 0, -x, x))
        error = where(x > 0, 1 - t - doubt, doubt - t)
        return [error * (dy / x.shape[0]), x * (dy / -x.shape[0])]


negative_log_likelihood = NegativeLogLikelihood("softmax_cross_entropy")
cross_entropy = CrossEntropy("cross_entropy")
binary_cross_entropy = BinaryCrossEntropy("binary_cross_entropy")
sigmoid_cross_entropy = SigmoidCrossEntropy("sigmoid_cross_entropy")


@Composite
def mse_loss(x: Node, t: Node) -> Node:
    return _total(square(x - t)) / x.size


@Composite
def l1_loss(x: Node, t: Node) -> Node:
    return _total(absolute(x - t)) / x.size


@Composite
def huber_loss(x: Node, t: Node, delta: Node) -> Node:
    size = absolute(x - t)
    return _total(where(size <= delta, square(x - t) / 2, delta * (size - delta / 2))) / x.size


@Composite
def ranking_loss(positive: Node, negative: Node, margin: Node) -> Node:
    return _total(relu(margin - (positive - negative))) / positive.shape[0]


def _total(x: Node) -> Node:
    return reshape(sum_(x, axes=tuple(range(x.ndim))), shape=(1,))


def _both_logs(probability: Node) -> tuple[Node, Node]:
    return maximum(log(probability), _LEAST_LOG), maximum(log1p(-probability), _LEAST_LOG)


def _counts(labels: Node) -> Node:
    return reshape(labels >= 0, shape=(*labels.shape, 1))


def _count(labels: Node, like: Node) -> Node:
    return to(maximum(_total(to(labels >= 0, labels.dtype)), 1), like.dtype)


def _is_label(logits: Node, labels: Node) -> Node:
    column = reshape(to(labels, INT32), shape=(*labels.shape, 1))
    return equal(to(iota(shape=logits.shape[-1:]), INT32), column)

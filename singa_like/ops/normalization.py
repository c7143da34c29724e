"""Softmax and the norms. Results after the first are statistics kept for the gradient."""

import math
from collections.abc import Callable, Sequence

from singa_like.ir.graph import Node, Op
from singa_like.ir.types import FLOAT64, Shape
from singa_like.ops.base import Gradients, require_kind, require_shape
from singa_like.ops.elementwise import exp, log, maximum, sqrt, to
from singa_like.ops.exchange import Transfer, exchange
from singa_like.ops.movement import reshape, unbroadcast
from singa_like.ops.reduction import max_, mean, sum_


class Softmax(Op):
    def expand(self, x: Node, *, axis: int) -> Node:
        require_kind(x.type, "f")
        if x.size == 0:
            return x
        weights = exp(x - max_(x, axes=(axis,)))
        return weights * (1 / sum_(weights, axes=(axis,)))

    def gradient(self, dy: Node, y: Node, x: Node, *, axis: int) -> Gradients:
        return [y * (dy - sum_(dy * y, axes=(axis,)))]


class LogSoftmax(Op):
    def expand(self, x: Node, *, axis: int) -> Node:
        require_kind(x.type, "f")
        if x.size == 0:
            return x
        shifted = x - max_(x, axes=(axis,))
        return shifted - log(sum_(exp(shifted), axes=(axis,)))

    def gradient(self, dy: Node, y: Node, x: Node, *, axis: int) -> Gradients:
        return [dy - exp(y) * sum_(dy, axes=(axis,))]


class LayerNorm(Op):
    """Over the last axis. Gives the result, the mean and the reciprocal standard deviation."""

    def expand(self, x: Node, scale: Node, bias: Node, *, eps: float) -> tuple[Node, ...]:
        unit, *statistics = _standardised(x, (x.ndim - 1,), eps)
        return unit * scale + bias, *statistics

    def gradient(
        self, dy: Node, y: Node, x: Node, scale: Node, bias: Node, *, eps: float
    ) -> Gradients:
        _, centre, inverse_spread = y.results()
        last = (x.ndim - 1,)
        unit, scaled = (x - centre) * inverse_spread, dy * scale
        dx = scaled - mean(scaled, axes=last) - unit * mean(scaled * unit, axes=last)
        return [
            dx * inverse_spread,
            unbroadcast(dy * unit, scale.shape),
            unbroadcast(dy, bias.shape),
        ]


class GroupNorm(Op):
    """As `LayerNorm`, over each of `groups` runs of channels in each image."""

    def expand(
        self, x: Node, scale: Node, bias: Node, *, groups: int, eps: float
    ) -> tuple[Node, ...]:
        if groups < 1 or x.shape[1] % groups:
            raise ValueError(f"{groups} groups do not divide the channels")
        unit, *statistics = _standardised(_grouped(x, groups), tuple(range(2, x.ndim + 1)), eps)
        y = unit * _by_group(scale, unit) + _by_group(bias, unit)
        return reshape(y, shape=x.shape), *statistics

    def gradient(
        self, dy: Node, y: Node, x: Node, scale: Node, bias: Node, *, groups: int, eps: float
    ) -> Gradients:
        _, centre, inverse_spread = y.results()
        dy, unit = _grouped(dy, groups), (_grouped(x, groups) - centre) * inverse_spread
        gain, count = _by_group(scale, unit) * inverse_spread, max(math.prod(unit.shape[2:]), 1)
        # Every other sum follows from those over each channel of each image.
        sums = [sum_(each, axes=tuple(range(3, unit.ndim))) for each in (dy * unit, dy)]
        slope, level = (sum_(each * gain, axes=(2,)) / count for each in sums)
        dx = reshape(dy * gain - unit * slope - level, shape=x.shape)
        return [dx, *(reshape(sum_(each, axes=(0,)), shape=scale.shape) for each in sums)]


class RootMeanSquareNorm(Op):
    """Over the last axis. Also gives the reciprocal of the root."""

    def expand(self, x: Node, scale: Node, *, eps: float) -> tuple[Node, ...]:
        require_kind(x.type, "f")
        inverse_root = 1 / sqrt(mean(x * x, axes=(x.ndim - 1,)) + eps)
        return x * inverse_root * scale, inverse_root

    def gradient(self, dy: Node, y: Node, x: Node, scale: Node, *, eps: float) -> Gradients:
        unit, scaled = x * y.result(1), dy * scale
        dx = scaled - unit * mean(scaled * unit, axes=(x.ndim - 1,))
        return [dx * y.result(1), unbroadcast(dy * unit, scale.shape)]


class BatchNorm(Op):
    """Normalises each channel by the statistics of this batch.

    Gives the result, the new running mean and variance, and the batch's mean and reciprocal
    standard deviation. `momentum` weighs the old running values.
    """

    def expand(
        self,
        x: Node,
        scale: Node,
        bias: Node,
        running_mean: Node,
        running_variance: Node,
        momentum: Node,
        *,
        eps: float,
    ) -> tuple[Node, ...]:
        _check_channels(x, scale, bias, running_mean, running_variance)
        if x.size == 0:
            raise ValueError("an empty batch has no statistics")
        return self._normalised(
            x, scale, bias, running_mean, running_variance, momentum, *_channel_moments(x), eps=eps
        )

    @staticmethod
    def _normalised(
        x: Node, scale: Node, bias: Node, *others: Node, eps: float
    ) -> tuple[Node, ...]:
        running_mean, running_variance, momentum, exact_centre, variance = others
        centre = to(exact_centre, x.dtype)
        inverse_spread = to(1 / sqrt(variance + eps), x.dtype)
        gain = inverse_spread * scale
        # What rounding took from the mean is put back through the bias.
        shift = bias - to(exact_centre - to(centre, FLOAT64), x.dtype) * gain
        y = (x - _along_channels(centre, x)) * _along_channels(gain, x) + _along_channels(shift, x)
        return (
            y,
            running_mean * momentum + centre * (1 - momentum),
            running_variance * momentum + to(variance, x.dtype) * (1 - momentum),
            exact_centre,
            inverse_spread,
        )

    def gradient(self, dy: Node, y: Node, x: Node, scale: Node, *_: Node, eps: float) -> Gradients:
        count = x.size // x.shape[1]
        return self._gradients(dy, y, x, scale, lambda *sums: [each / count for each in sums])

    @staticmethod
    def _gradients(
        dy: Node, y: Node, x: Node, scale: Node, means: Callable[[Node, Node], Sequence[Node]]
    ) -> list[Node]:
        """`means` turns sums for each channel into means over the batch."""
        exact_centre, inverse_spread = y.result(3), y.result(4)
        centre = to(exact_centre, x.dtype)
        rounding = to(exact_centre - to(centre, FLOAT64), x.dtype)
        centred = x - _along_channels(centre, x)
        dbias = _channel_sum(dy)
        dscale = (_channel_sum(dy * centred) - rounding * dbias) * inverse_spread
        gain = inverse_spread * scale
        slope, level = means(dscale * inverse_spread * gain, dbias * gain)
        level -= rounding * slope
        gain, slope, level = (_along_channels(term, x) for term in (gain, slope, level))
        return [dy * gain - centred * slope - level, dscale, dbias]


class SharedBatchNorm(BatchNorm):
    """By the statistics of all the ranks' batches. The last operand is 0 if this one's is filler.

    It also gives how many elements each channel has in all. Each rank gets the gradients for its
    own part of the batch.
    """

    has_effects = True

    def expand(  # type: ignore[override]
        self, x: Node, *others: Node, eps: float, adding: Sequence[Transfer]
    ) -> tuple[Node, ...]:
        *weights, momentum, presence = others
        _check_channels(x, *weights)
        if x.size == 0:
            raise ValueError("an empty batch has no statistics")
        own = reshape(to(presence, FLOAT64) * (x.size // x.shape[1]), shape=(1,))
        own_centre, own_variance = _channel_moments(x)
        squares = own_variance + own_centre * own_centre
        count, total, squares = _over_ranks(adding, own, own_centre * own, squares * own)
        centre = total / count
        variance = maximum(squares / count - centre * centre, 0)
        return (*self._normalised(x, *weights, momentum, centre, variance, eps=eps), count)

    def gradient(  # type: ignore[override]
        self,
        dy: Node,
        y: Node,
        x: Node,
        scale: Node,
        *others: Node,
        eps: float,
        adding: Sequence[Transfer],
    ) -> Gradients:
        share = to(to(others[-1], FLOAT64) / y.result(5), x.dtype)
        return self._gradients(
            dy, y, x, scale, lambda *sums: [each * share for each in _over_ranks(adding, *sums)]
        )


class FixedBatchNorm(Op):
    """Normalises each channel by given statistics."""

    def expand(
        self, x: Node, scale: Node, bias: Node, centre: Node, variance: Node, *, eps: float
    ) -> Node:
        _check_channels(x, scale, bias, centre, variance)
        gain = _along_channels(scale / sqrt(variance + eps), x)
        return (x - _along_channels(centre, x)) * gain + _along_channels(bias, x)


softmax = Softmax("softmax")
log_softmax = LogSoftmax("log_softmax")
layer_norm = LayerNorm("layer_norm")
group_norm = GroupNorm("group_norm")
rms_norm = RootMeanSquareNorm("rms_norm")
batch_norm = BatchNorm("batch_norm")
shared_batch_norm = SharedBatchNorm("shared_batch_norm")
fixed_batch_norm = FixedBatchNorm("fixed_batch_norm")


def _over_ranks(adding: Sequence[Transfer], *vectors: Node) -> Sequence[Node]:
    """A transfer for each axis of the grid of ranks."""
    for transfer in adding:
        vectors = exchange(*vectors, transfer=transfer, orders=((0,),) * len(vectors)).results()
    return vectors


def _standardised(x: Node, axes: Shape, eps: float) -> tuple[Node, Node, Node]:
    require_kind(x.type, "f")
    centre = mean(x, axes=axes)
    centred = x - centre
    inverse_spread = 1 / sqrt(mean(centred * centred, axes=axes) + eps)
    return centred * inverse_spread, centre, inverse_spread


def _grouped(x: Node, groups: int) -> Node:
    return reshape(x, shape=(x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]))


def _by_group(weights: Node, grouped: Node) -> Node:
    return reshape(weights, shape=(*grouped.shape[1:3], *[1] * (grouped.ndim - 3)))


def _check_channels(x: Node, *per_channel: Node) -> None:
    require_kind(x.type, "f")
    if x.ndim < 2:
        raise ValueError("the input must have a batch and a channel axis")
    for operand in per_channel:
        require_shape(
            f"for {x.shape[1]} channels, each statistic and weight", operand, x.shape[1:2]
        )


def _other_axes(x: Node) -> Shape:
    return (0, *range(2, x.ndim))


def _along_channels(values: Node, x: Node) -> Node:
    return reshape(values, shape=(*values.shape, *[1] * (x.ndim - 2)))


def _channel_sum(x: Node) -> Node:
    return reshape(sum_(x, axes=_other_axes(x)), shape=x.shape[1:2])


def _channel_moments(x: Node) -> tuple[Node, Node]:
    """The mean and variance of each channel, in float64."""
    count = math.prod(x.shape[axis] for axis in _other_axes(x))
    wide = to(x, FLOAT64)
    centre = _channel_sum(wide) / count
    if x.dtype == FLOAT64:
        centred = x - _along_channels(centre, x)
        return centre, _channel_sum(centred * centred) / count
    # The wider sums have digits to spare for the cancellation, so one pass over `x` is enough.
    return centre, maximum(_channel_sum(wide * wide) / count - centre * centre, 0)

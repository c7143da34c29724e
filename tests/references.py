"""Plain NumPy formulas for the op table. They share no code with the library."""

import functools
import math
from fractions import Fraction

import numpy as np

erf = np.vectorize(math.erf, otypes=[np.float64])


def maximum(*xs):
    return functools.reduce(np.maximum, xs)


def minimum(*xs):
    return functools.reduce(np.minimum, xs)


def mean(x, axis=None, keepdims=False):
    return x.sum(axis, keepdims=keepdims) / np.ones(x.shape).sum(axis, keepdims=keepdims)


def var(x, axis=None, keepdims=False, ddof=0):
    squares = (x - mean(x, axis, keepdims=True)) ** 2
    count = np.ones(x.shape).sum(axis, keepdims=keepdims)
    return squares.sum(axis, keepdims=keepdims) / np.maximum(count - ddof, 0)


def std(x, **options):
    return np.sqrt(var(x, **options))


def norm(x, ord=2, axis=None, keepdims=False):
    sizes = abs(x.astype(np.float64))
    if ord == math.inf:
        return sizes.max(axis, keepdims=keepdims, initial=0)
    return (sizes**ord).sum(axis, keepdims=keepdims) ** (1 / ord)


def cossim(a, b):
    sizes = norm(a, axis=-1) * norm(b, axis=-1)
    return np.where(sizes == 0, 0, (a * b).sum(-1) / sizes)


def cumsum(x, axis=-1, reverse=False):
    return np.flip(np.flip(x, axis).cumsum(axis), axis) if reverse else x.cumsum(axis)


def argsort(x, axis=-1, descending=False):
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    return np.argsort(-ranks if descending else ranks, axis, kind="stable")


def sort(x, axis=-1, descending=False):
    return np.flip(np.sort(x, axis), axis) if descending else np.sort(x, axis)


def topk(x, k, axis=-1, largest=True):
    return [f(x, axis, largest).take(range(k), axis) for f in (sort, argsort)]


def selu(x, alpha=1.6732632423543772, gamma=1.0507009873554805):
    return gamma * np.where(x > 0, x, alpha * np.expm1(x))


def gelu_by_tanh(x):
    return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


def gemm(a, b, c=0, alpha=1, beta=1, transA=0, transB=0):
    return alpha * (a.T if transA else a) @ (b.T if transB else b) + (beta * c if beta else 0)


def sliced(x, starts, ends, axes=None, steps=None):
    """By the words of ONNX's Slice."""
    axes, steps = axes or range(len(starts)), steps or [1] * len(starts)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        extent, back = x.shape[axis], step < 0
        first, last = (n + extent if n < 0 else n for n in (start, end))
        first, last = min(max(first, 0), extent - back), min(max(last, -back), extent - back)
        x = x.take(np.arange(first, last, step), axis)
    return x


def pad(x, mode, pads, constant=0):
    if not x.ndim:
        return x
    sides = np.reshape(pads, (2, -1)).T
    crops = np.maximum(-sides, 0)
    x = x[tuple(map(slice, crops[:, 0], x.shape - crops[:, 1]))]
    return np.pad(
        x, sides + crops, mode, **{"constant_values": constant} if mode == "constant" else {}
    )


def _blocks(depth, size, mode):
    """For each place in a block: its pixels in the wide image, and its channels in the deep one."""
    for number, (row, column) in enumerate(np.ndindex(size, size)):
        channels = np.arange(depth)
        channels = number * depth + channels if mode == "DCR" else channels * size**2 + number
        yield np.s_[..., row::size, column::size], np.s_[:, channels]


def depth_to_space(x, size, mode="DCR"):
    y = np.empty((len(x), x.shape[1] // size**2, x.shape[2] * size, x.shape[3] * size), x.dtype)
    for pixels, channels in _blocks(y.shape[1], size, mode):
        y[pixels] = x[channels]
    return y


def space_to_depth(x, size, mode="DCR"):
    y = np.empty((len(x), x.shape[1] * size**2, x.shape[2] // size, x.shape[3] // size), x.dtype)
    for pixels, channels in _blocks(x.shape[1], size, mode):
        y[channels] = x[pixels]
    return y


def places(indices, axis):
    key = list(np.indices(indices.shape))
    key[axis] = indices
    return tuple(key)


def scatter_elements(x, indices, updates, axis=0):
    y = x.copy()
    y[places(indices, axis)] = updates
    return y


def scatter_add(x, indices, updates, axis=0):
    y = x.copy()
    np.add.at(y, places(indices, axis), updates)
    return y


def onehot(axis, indices, depth, values=(0.0, 1.0)):
    wanted, classes = indices.astype(np.int64)[..., None], np.arange(depth)
    is_on = (wanted == classes) | (wanted == classes - depth)
    return np.moveaxis(np.where(is_on, values[1], values[0]), -1, axis)


def log_softmax(x, axis=-1):
    shifted = x - x.max(axis, keepdims=True, initial=-np.inf)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def softmax(x, axis=-1):
    return np.exp(log_softmax(x, axis))


def softmax_cross_entropy(x, t, ignore_index=None, label_smoothing=0):
    return _mean_surprise(log_softmax(x), t, ignore_index, label_smoothing)


def cross_entropy(x, t):
    return _mean_surprise(np.maximum(np.log(x), -100), t)


def _mean_surprise(logs, t, ignore_index=None, smoothing=0):
    rows = logs.reshape(-1, logs.shape[-1])
    if t.shape == logs.shape:
        chosen = (t.reshape(rows.shape) * rows).sum(1)
    else:
        counted = t.ravel() != ignore_index
        rows = rows[counted]
        chosen = rows[np.arange(len(rows)), t.ravel()[counted]]
    if smoothing:
        chosen = (1 - smoothing) * chosen + smoothing * rows.mean(1)
    return -chosen.sum(keepdims=True) / max(len(rows), 1)


def _per_sample(losses):
    losses = np.atleast_1d(losses)
    return losses.sum().reshape(1) / len(losses)


def binary_cross_entropy(x, t):
    yes, no = np.maximum(np.log([x, 1 - x]), -100)
    return _per_sample(-t.astype(float) * yes - (1 - t) * no)


def sigmoid_cross_entropy(x, t):
    yes, no = np.logaddexp(0, [-x, x])
    return _per_sample(np.where(t == 0, 0, t * yes) + np.where(t == 1, 0, (1 - t) * no))


def ranking_loss(pos, neg, margin=0.2):
    return _per_sample(np.maximum(margin - pos + neg, 0))


def layer_norm(x, scale, bias, eps=1e-5):
    centred = x - x.mean(-1, keepdims=True)
    return centred / np.sqrt(x.var(-1, keepdims=True) + eps) * scale + bias


def rms_norm(x, scale, eps=1e-5):
    return x / np.sqrt(mean(x * x, -1, keepdims=True) + eps) * scale


def group_norm(x, groups, scale, bias):
    rows = x.reshape(len(x), groups, math.prod(x.shape[1:]) // groups)
    last = np.moveaxis(layer_norm(rows, 1, 0).reshape(x.shape), 1, -1)
    return np.moveaxis(last * scale + bias, -1, 1)


def fixed_batch_norm(x, scale, bias, centre, variance):
    last = np.moveaxis(x, 1, -1)
    return np.moveaxis((last - centre) / np.sqrt(variance + 1e-5) * scale + bias, -1, 1)


def batch_norm(x, scale, bias):
    others = (0, *range(2, x.ndim))
    return fixed_batch_norm(x, scale, bias, x.mean(others), x.var(others))


def attention(q, k, v, mask=None, causal=False):
    scores = q @ k.swapaxes(-1, -2) / math.sqrt(q.shape[-1])
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
    if causal:
        scores = np.where(np.tri(*scores.shape[-2:], dtype=bool), scores, -np.inf)
    sees_nothing = np.isneginf(scores).all(-1, keepdims=True)
    return np.where(sees_nothing, 0, softmax(scores)) @ v


def conv(x, w, b=None, group=1, **geometry):
    filters = w.reshape(group, len(w) // group, w.shape[1], -1)
    y = 0
    for tap, seen in enumerate(_taps(x, w.shape[2:], 0, **geometry)):
        places = seen.shape[2:]
        columns = seen.reshape(len(x), group, w.shape[1], math.prod(places))
        y = y + np.ascontiguousarray(filters[..., tap]) @ columns
    y = y.reshape(len(x), len(w), *places)
    return y if b is None else y + b.reshape(-1, *[1] * len(places))


def conv_transpose(x, w, b=None, *, stride=1, padding=0, output_padding=0, dilation=1, group=1):
    """Each pixel stamps its filters onto a canvas, whose margins are then cut off."""
    rank, image, kernel = x.ndim - 2, np.array(x.shape[2:]), np.array(w.shape[2:])
    stride, sides = np.broadcast_to(stride, rank), _sides(padding, rank)
    reach = (image - 1) * stride + 1
    canvas = reach + (kernel - 1) * dilation + output_padding
    y = np.zeros((len(x), group * w.shape[1], *canvas))
    pixels = x.reshape(len(x), group, len(w) // group, image.prod())
    for tap in np.ndindex(*kernel):
        filters = w[(..., *tap)].reshape(group, -1, w.shape[1]).swapaxes(1, 2)
        starts = np.multiply(tap, dilation)
        stamps = (filters @ pixels).reshape(*y.shape[:2], *image)
        y[(..., *map(slice, starts, starts + reach, stride))] += stamps
    y = y[(..., *map(slice, sides[:, 0], canvas - sides[:, 1]))]
    return y if b is None else y + b.reshape(-1, *[1] * rank)


def global_average_pool(x, data_format="channels_first"):
    spatial = range(2, x.ndim) if data_format == "channels_first" else range(1, x.ndim - 1)
    return mean(x, tuple(spatial), keepdims=True)


def upsample(x, mode, scales):
    for axis, written in enumerate(scales):
        scale = Fraction(str(written))
        x = _sampled(x, axis, [i / scale for i in range(int(x.shape[axis] * scale))], mode)
    return x


def resize(x, size, mode="linear", align_corners=False):
    half = Fraction(1, 2)
    for axis, new in enumerate(np.broadcast_to(size, x.ndim - 2).tolist(), 2):
        old = x.shape[axis]
        if align_corners:
            at = [
                Fraction(i * (old - 1), max(new - 1, 1)) + half * (mode == "nearest")
                for i in range(new)
            ]
        else:
            shift = half * (mode != "nearest")
            at = [(i + shift) * Fraction(old, new) - shift for i in range(new)]
        x = _sampled(x, axis, at, mode)
    return x


def _sampled(x, axis, at, mode):
    if mode == "nearest":
        return x.take(np.array([int(place) for place in at], int), axis)
    at = np.clip(np.array(at, float), 0, x.shape[axis] - 1)
    tents = np.maximum(1 - abs(at[:, None] - np.arange(x.shape[axis])), 0)
    return np.moveaxis(np.tensordot(tents, x, (1, axis)), 0, axis)


def max_pool(x, kernel, stride=None, **geometry):
    return maximum(*_taps(x, kernel, -np.inf, stride or kernel, **geometry))


def avg_pool(x, kernel, stride=None, **geometry):
    total, count = (
        sum(_taps(image, kernel, 0, stride or kernel, **geometry)) for image in (x, np.ones_like(x))
    )
    return total / count


def _sides(padding, rank):
    return np.broadcast_to(
        np.reshape(padding, (rank, -1)) if np.ndim(padding) else padding, (rank, 2)
    )


def _taps(x, kernel, fill, stride=1, *, padding=0, dilation=1, pad_mode="NOTSET", ceil_mode=False):
    """For each tap of a window, the pixel that it sees from each place."""
    rank, image = x.ndim - 2, np.array(x.shape[2:])
    kernel, stride, dilation = (np.broadcast_to(n, rank) for n in (kernel, stride, dilation))
    span = (kernel - 1) * dilation + 1
    if pad_mode in ("NOTSET", "VALID"):
        sides = _sides(padding, rank).copy()
        if ceil_mode:
            short = -(image + sides.sum(1) - span) % stride
            last_start = image + sides.sum(1) + short - span
            sides[:, 1] += short * (last_start < image + sides[:, 0])
    else:
        total = np.maximum((-(-image // stride) - 1) * stride + span - image, 0)
        sides = np.stack([total // 2, total - total // 2], 1)
        sides = sides if pad_mode == "SAME_UPPER" else sides[:, ::-1]
    padded = np.pad(x, [(0, 0), (0, 0), *sides], constant_values=fill)
    room = np.array(padded.shape[2:]) - span + 1
    for tap in np.ndindex(*kernel):
        starts = tap * dilation
        yield padded[(..., *map(slice, starts, starts + room, stride))]

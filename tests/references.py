"""Plain NumPy formulas for the op table. They share no code with the library."""

import functools
import math

import numpy as np

erf = np.vectorize(math.erf, otypes=[np.float64])


def maximum(*xs):
    return functools.reduce(np.maximum, xs)


def minimum(*xs):
    return functools.reduce(np.minimum, xs)


def mean(x, axis=None, keepdims=False):
    return x.sum(axis, keepdims=keepdims) / np.ones(x.shape).sum(axis, keepdims=keepdims)


def log_softmax(x, axis=-1):
    shifted = x - x.max(axis, keepdims=True, initial=-np.inf)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def softmax(x, axis=-1):
    return np.exp(log_softmax(x, axis))


def softmax_cross_entropy(x, t):
    if t.dtype.kind == "f":
        return -(t * log_softmax(x)).sum(-1).mean().reshape(1)
    return -np.take_along_axis(log_softmax(x), t.reshape(*x.shape[:-1], 1), -1).mean().reshape(1)


def layer_norm(x, scale, bias, eps=1e-5):
    centred = x - x.mean(-1, keepdims=True)
    return centred / np.sqrt(x.var(-1, keepdims=True) + eps) * scale + bias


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


def max_pool(x, kernel, stride=None, **geometry):
    return maximum(*_taps(x, kernel, -np.inf, stride or kernel, **geometry))


def avg_pool(x, kernel, stride=None, **geometry):
    total, count = (
        sum(_taps(image, kernel, 0, stride or kernel, **geometry)) for image in (x, np.ones_like(x))
    )
    return total / count


def _taps(x, kernel, fill, stride=1, padding=0, dilation=1, pad_mode="NOTSET"):
    """For each tap of a window, the pixel that it sees from each place."""
    rank, image = x.ndim - 2, np.array(x.shape[2:])
    kernel, stride, dilation = (np.broadcast_to(n, rank) for n in (kernel, stride, dilation))
    span = (kernel - 1) * dilation + 1
    if pad_mode == "NOTSET":
        sides = np.reshape(padding, (rank, -1)) if np.ndim(padding) else padding
        sides = np.broadcast_to(sides, (rank, 2))
    else:
        total = np.maximum((-(-image // stride) - 1) * stride + span - image, 0)
        sides = np.stack([total // 2, total - total // 2], 1)
        sides = sides if pad_mode == "SAME_UPPER" else sides[:, ::-1]
    padded = np.pad(x, [(0, 0), (0, 0), *sides], constant_values=fill)
    room = np.array(padded.shape[2:]) - span + 1
    for tap in np.ndindex(*kernel):
        starts = tap * dilation
        yield padded[(..., *map(slice, starts, starts + room, stride))]

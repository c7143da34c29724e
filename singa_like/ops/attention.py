"""Scaled dot-product attention on (batch..., steps, size) tensors."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from singa_like.ir.graph import Node, Types
from singa_like.ir.types import INT32, TensorType, broadcast_shapes
from singa_like.ops.base import Gradients, Product, require_kind, require_shape
from singa_like.ops.elementwise import equal, exp, log, maximum, to, where
from singa_like.ops.linalg import Triangle, contract
from singa_like.ops.movement import afresh, iota, move_axis, unbroadcast
from singa_like.ops.reduction import max_, sum_


class Attended(NamedTuple):
    """For each query, sums over some keys, whose weights are relative to the `peak` score."""

    weighted: Node
    total: Node
    peak: Node

    def joined(self, other: "Attended") -> "Attended":
        peak = maximum(self.peak, other.peak)
        a, b = (exp(part.peak - _finite(peak)) for part in (self, other))
        return Attended(
            self.weighted * a + other.weighted * b, self.total * a + other.total * b, peak
        )

    def results(self) -> tuple[Node, Node]:
        total = where(equal(self.total, 0), 1, self.total)
        return self.weighted * (1 / total), _finite(self.peak) + log(total)


class Attention(Product):
    """Gives the result and each query's log-sum-exp, from which backward recomputes the weights.

    An optional mask is added to the scores or, if bool, marks the keys that may be seen. A query
    that may see no key gives zeros.
    """

    def expand(self, q: Node, k: Node, v: Node, *mask: Node, causal: bool) -> tuple[Node, Node]:
        require_kind(q.type, "f")
        if min(q.ndim, k.ndim, v.ndim) < 2:
            raise ValueError("queries, keys and values must have a step and a feature axis")
        require_shape("the keys", k, (*q.shape[:-2], k.shape[-2], q.shape[-1]))
        require_shape("the values", v, (*k.shape[:-1], v.shape[-1]))
        return attend(q, k, v, mask, causal).results()

    def gradient(
        self, dy: Node, y: Node, q: Node, k: Node, v: Node, *mask: Node, causal: bool
    ) -> Gradients:
        return attention_gradient(q, k, v, y, dy, y.result(1), *mask, causal=causal).results()


class AttentionGradient(Product):
    """Of the queries, keys, values and any mask. It is one op so that a library can take it."""

    def infer(self, *operands: TensorType, causal: bool) -> Types:
        q, k, v, _, _, _, *mask = operands
        return q, k, v, *(TensorType(m.shape, q.dtype) for m in mask)

    def expand(
        self, q: Node, k: Node, v: Node, y: Node, dy: Node, logs: Node, *mask: Node, causal: bool
    ) -> list[Node]:
        weights = exp(_scores(afresh(q), afresh(k), mask, causal) - logs)
        expected = sum_(dy * y, axes=(y.ndim - 1,))
        dscores = weights * (_product(dy, _transposed(v), Triangle.LOWER_RESULT, causal) - expected)
        dproducts = dscores * _scale(q)
        return [
            _product(dproducts, k, Triangle.LOWER_LEFT, causal),
            _product(_transposed(dproducts), q, Triangle.UPPER_LEFT, causal),
            _product(_transposed(weights), dy, Triangle.UPPER_LEFT, causal),
            *(unbroadcast(dscores, m.shape) for m in mask),
        ]


attention = Attention("attention")
attention_gradient = AttentionGradient("attention_gradient")


def attend(q: Node, k: Node, v: Node, masks: Sequence[Node], causal: bool) -> Attended:
    scores = _scores(q, k, masks, causal)
    keys = (scores.ndim - 1,)
    peak = max_(scores, axes=keys)
    weights = exp(scores - _finite(peak))
    total = sum_(weights, axes=keys)
    return Attended(_product(weights, v, Triangle.LOWER_LEFT, causal), total, peak)


def _finite(peak: Node) -> Node:
    return where(equal(peak, -math.inf), 0, peak)


def _scale(q: Node) -> float:
    return 1 / math.sqrt(max(q.shape[-1], 1))


def _transposed(x: Node) -> Node:
    return move_axis(x, -1, -2)


def _product(a: Node, b: Node, triangle: Triangle, causal: bool) -> Node:
    return contract(a, b, batch=a.ndim - 2, **({"triangle": triangle} if causal else {}))


def _scores(q: Node, k: Node, masks: Sequence[Node], causal: bool) -> Node:
    scores = _product(q, _transposed(k), Triangle.LOWER_RESULT, causal) * _scale(q)
    for mask in masks:
        if broadcast_shapes(mask.shape, scores.shape) != scores.shape:
            raise ValueError(f"the mask does not broadcast to the scores' shape {scores.shape}")
        require_kind(mask.type, "bf")
        scores = where(mask, scores, -math.inf) if mask.dtype.kind == "b" else scores + mask
    if causal:
        query, key = iota(shape=(q.shape[-2], 1)), iota(shape=(k.shape[-2],))
        scores = where(to(key, INT32) <= to(query, INT32), scores, -math.inf)
    return scores

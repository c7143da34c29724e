"""Rewrites a traced model for inference.

Batch norms fold into the convolutions before them, and what an exporter took apart becomes one op
again. The graph has concrete shapes, so none of the model's shape arithmetic is in the way.
"""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from singa_like.device.trace import Traced
from singa_like.ir.graph import Graph, Node, Op
from singa_like.ir.types import is_half
from singa_like.ops import elementwise as ops
from singa_like.ops.activation import gelu, gelu_by_tanh
from singa_like.ops.attention import attention
from singa_like.ops.convolution import conv, conv_with_bias
from singa_like.ops.linalg import matmul
from singa_like.ops.movement import constant, full, move_axis, reshape, row_major
from singa_like.ops.normalization import fixed_batch_norm, layer_norm, softmax
from singa_like.ops.reduction import mean

Polynomial = dict[int, float]

# Exporters write constants such as the root of 2 with float32's digits, or fewer.
_CLOSE = 1e-5
_TANH_SLOPE = math.sqrt(2 / math.pi)
_GELUS: dict[Op, tuple[Op, Polynomial]] = {
    ops.erf: (gelu, {1: math.sqrt(0.5)}),
    ops.tanh: (gelu_by_tanh, {1: _TANH_SLOPE, 3: 0.044715 * _TANH_SLOPE}),
}


def for_inference(traced: Traced, arguments: int) -> Traced:
    """The inputs after the `arguments` are fixed. Single numbers among them become constants."""
    graph, kept = traced.graph, {}
    new = {}
    for number, (node, array) in enumerate(zip(graph.inputs, traced.arrays, strict=True)):
        if number >= arguments and node.size == 1:
            new[node] = full(np.asarray(array).item(), node.shape, node.dtype)
        else:
            new[node], kept[node] = node, array
    rewriter = _Rewriter(graph, new, list(kept)[arguments:])
    outputs = [row_major(rewriter.new[node]) for node in graph.outputs]
    checks = [rewriter.new[node] for node in graph.checks]
    return Traced(Graph(kept, outputs, checks), list(kept.values()), traced.errors)


class _Rewriter:
    def __init__(self, graph: Graph, inputs: dict[Node, Node], fixed: Sequence[Node]) -> None:
        self.new, self._fixed = dict(inputs), set(fixed)
        self._readers = Counter[Node]()
        readers = Counter([*graph.outputs, *(arg for node in graph.nodes for arg in node.args)])
        for old in graph.nodes:
            node = old.with_args(self.new[arg] for arg in old.args)
            if node.op is reshape and node.type == node.args[0].type:
                node = node.args[0]
                self._readers[node] -= 1
            elif node.kind == "f" and not is_half(node.dtype):
                better = (
                    self._folded(node) or _gelu(node) or _layer_norm(node) or self._attention(node)
                )
                node = better if better and better.type == node.type else node
            self.new[old] = node
            self._readers[node] += readers[old]

    def _is_fixed(self, node: Node) -> bool:
        """Looks only a few ops deep, which is as far as exporters go to shape a weight."""
        unvisited = [node]
        for _ in range(32):
            unvisited = [n for n in unvisited if n not in self._fixed and n.op is not constant]
            if not unvisited or not unvisited[-1].args:
                break
            unvisited += unvisited.pop().args
        return not unvisited

    def _folded(self, node: Node) -> Node | None:
        """A convolution, with the scaling or shifting of its channels that follows it."""
        for y, *others in (node.args, node.args[::-1]) if node.args else ():
            if y.op not in (conv, conv_with_bias) or self._readers[y] > 1:
                continue
            x, w, *given = y.args
            if not all(map(self._is_fixed, (w, *given, *others))):
                continue
            bias, gain = given[0] if given else full(0, w.shape[:1], w.dtype), None
            if node.op is fixed_batch_norm and y is node.args[0]:
                scale, shift, centre, variance = others
                gain = scale / ops.sqrt(variance + node.attrs["eps"])
                bias = (bias - centre) * gain + shift
            elif node.op in (ops.add, ops.mul) and _is_by_channel(others[0], y):
                term = reshape(others[0], shape=(-1,))
                gain, bias = (term, bias * term) if node.op is ops.mul else (None, bias + term)
            else:
                continue
            w = w if gain is None else w * reshape(gain, shape=(-1, *[1] * (w.ndim - 1)))
            self._fixed.update((w, bias))
            return conv_with_bias(x, w, bias, **y.attrs)
        return None

    def _attention(self, node: Node) -> Node | None:
        """A query that may see no key gives zeros here, and NaN in the original."""
        if node.op is not matmul:
            return None
        weights, v = node.args
        if weights.op is ops.where and _number(weights.args[1]) == 0:  # What some put for that NaN.
            nan, _, kept = weights.args
            weights = kept if nan.op is ops.not_equal and nan.args == (kept, kept) else weights
        elif self._readers[weights] > 1:
            return None
        if weights.op is not softmax or weights.attrs["axis"] != weights.ndim - 1:
            return None
        (scores,) = weights.args
        for scaled, *mask in (
            (scores.args, scores.args[::-1]) if scores.op is ops.add else [[scores]]
        ):
            scale, factors = _factors(scaled)
            if [factor.op for factor in factors] != [matmul] or scaled.shape != scores.shape:
                continue
            (by_q, q), (by_k, k) = map(_without_scale, factors[0].args)
            if (
                q.ndim < 2
                or not q.shape[:-2] == k.shape[:-2] == v.shape[:-2]
                or min(k.ndim, v.ndim) < 2
            ):
                continue
            scale *= by_q * by_k * math.sqrt(q.shape[-1])
            q = q if math.isclose(scale, 1, rel_tol=1e-6) else q * scale
            return attention(q, move_axis(k, -1, -2), v, *mask, causal=False)
        return None


def _gelu(node: Node) -> Node | None:
    scale, factors = _factors(node) if node.op is ops.mul else (0, [])
    for x, gate in (factors, factors[::-1]) if scale == 0.5 and len(factors) == 2 else ():
        for one, curve in (gate.args, gate.args[::-1]) if gate.op is ops.add else ():
            if _number(one) == 1 and curve.op in _GELUS:
                op, wanted = _GELUS[curve.op]
                found = _polynomial(curve.args[0], x) or {}
                if found.keys() == wanted.keys() and all(
                    math.isclose(found[power], wanted[power], rel_tol=_CLOSE) for power in wanted
                ):
                    return op(x)
    return None


def _layer_norm(node: Node) -> Node | None:
    for scaled, bias in (node.args, node.args[::-1]) if node.op is ops.add else ():
        for unit, scale in (scaled.args, scaled.args[::-1]) if scaled.op is ops.mul else ():
            if unit.op is not ops.div or not scale.shape == bias.shape == unit.shape[-1:]:
                continue
            centred, root = unit.args
            if (
                centred.op is not ops.sub
                or root.op is not ops.sqrt
                or root.args[0].op is not ops.add
            ):
                continue
            (x, centre), (variance, small) = centred.args, root.args[0].args
            squares, eps = _averaged(variance), _number(small)
            if (
                _averaged(centre) is x
                and squares
                and eps
                and _polynomial(squares, centred) == {2: 1}
            ):
                return layer_norm(x, scale, bias, eps=eps)
    return None


def _averaged(node: Node) -> Node | None:
    return node.args[0] if node.op is mean and node.attrs["axes"] == (node.ndim - 1,) else None


def _number(node: Node) -> float | None:
    return float(node.attrs["value"]) if node.op is constant and node.size == 1 else None


def _is_by_channel(term: Node, images: Node) -> bool:
    aligned = (1,) * (images.ndim - term.ndim) + term.shape
    return (
        term.ndim <= images.ndim and term.size in (1, aligned[1]) and term.size <= images.shape[1]
    )


def _factors(node: Node, depth: int = 3) -> tuple[float, list[Node]]:
    """A product, as one number and its other factors."""
    if (number := _number(node)) is not None:
        return number, []
    if depth and node.op is ops.mul:
        (a, left), (b, right) = (_factors(arg, depth - 1) for arg in node.args)
        return a * b, left + right
    if depth and node.op is ops.div and (divisor := _number(node.args[1])):
        scale, factors = _factors(node.args[0], depth - 1)
        return scale / divisor, factors
    return 1, [node]


def _without_scale(node: Node) -> tuple[float, Node]:
    scale, factors = _factors(node)
    return (scale, factors[0]) if [x.type for x in factors] == [node.type] else (1, node)


def _polynomial(node: Node, x: Node, depth: int = 6) -> Polynomial | None:
    """The coefficient of each power of `x`, if `node` is a short formula in that alone."""
    if node is x:
        return {1: 1}
    if (number := _number(node)) is not None:
        return {0: number}
    if not depth or node.op not in (ops.add, ops.mul, ops.div, ops.square):
        return None
    first, second = (_polynomial(arg, x, depth - 1) for arg in (node.args[0], node.args[-1]))
    if not first or not second or (node.op is ops.div and (list(second) != [0] or not second[0])):
        return None
    terms = [*first.items(), *second.items()]
    if node.op is not ops.add:
        second = {0: 1 / second[0]} if node.op is ops.div else second
        terms = [(m + n, a * b) for m, a in first.items() for n, b in second.items()]
    return {power: sum(c for n, c in terms if n == power) for power, _ in terms}

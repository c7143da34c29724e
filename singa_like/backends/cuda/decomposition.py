"""Chooses, for each op, between a library's kernel and simpler ops."""

from collections.abc import Callable, Sequence

from singa_like.backends.cuda.attention import attention_call, in_four_axes, may_suit_library
from singa_like.backends.cuda.calls import Prepare
from singa_like.backends.cuda.convolution import WANTED, convolution_call
from singa_like.backends.cuda.operands import as_tf32
from singa_like.backends.cuda.products import biased_product
from singa_like.compiler.precision import to_tf32
from singa_like.ir.graph import Graph, Node, placeholder
from singa_like.ir.types import FLOAT64, ceil_div, is_half
from singa_like.ops.attention import attention, attention_gradient
from singa_like.ops.composite import decompose
from singa_like.ops.elementwise import to, where
from singa_like.ops.linalg import contract, linear
from singa_like.ops.movement import iota, move_axis, pad, reshape, section
from singa_like.ops.reduction import cumsum, sum_
from singa_like.ops.sorting import Least

_RUN = 16


def decompose_for_gpu(node: Node, dnn: Prepare) -> Graph | None:
    op, attrs = node.op, node.attrs
    if not all(x.size for x in (node, *node.args)):
        return decompose(node)
    if op in WANTED:
        call = convolution_call(node)
        return None if call and dnn(call) else decompose(node)
    if op in (attention, attention_gradient):
        if may_suit_library(node) and node.ndim != 4:
            return in_four_axes(node)
        return None if may_suit_library(node) and dnn(attention_call(node)) else decompose(node)
    if op is contract:
        return None if node.kind == "f" else _traced(node, contract.elementwise)
    if op is biased_product:
        return None
    if op is linear and node.kind == "f" and node.args[1].ndim == 2:
        return _traced(node, biased_product)
    if op.is_product:  # Not widened, so that 16-bit factors reach the tensor cores.
        return _traced(node, op.expand)
    if op is to_tf32:
        return _traced(node, as_tf32)
    if op is cumsum and not is_half(node.dtype):
        return _traced(node, _cumulative_sum)
    if isinstance(op, Least) and attrs["count"] < (length := node.args[0].shape[-1]):
        return _traced(node, lambda x, count: section(op(x, count=length), x.ndim - 1, 0, count))
    return decompose(node)


def _traced(node: Node, function: Callable[..., Node | Sequence[Node]]) -> Graph:
    inputs = [placeholder(arg.type) for arg in node.args]
    results = function(*inputs, **node.attrs)
    return Graph(inputs, [results] if isinstance(results, Node) else results)


def _cumulative_sum(x: Node, *, axis: int, reverse: bool) -> Node:
    def in_order(rows: Node) -> Node:
        return section(rows, 0, 0, rows.shape[0], -1) if reverse else rows

    rows = in_order(move_axis(to(x, FLOAT64) if x.kind == "f" else x, axis, 0))
    return to(move_axis(in_order(_running_totals(rows)), 0, axis), x.dtype)


def _running_totals(rows: Node) -> Node:
    """Each row adds up those before it in its run, and the totals of the runs before that."""
    length, *rest = rows.shape
    run, runs, untouched = min(length, _RUN), ceil_div(length, _RUN), ((0, 0),) * len(rest)
    padded = pad(rows, widths=((0, run * runs - length), *untouched), fill=0)
    by_run, ones = reshape(padded, shape=(runs, 1, run, *rest)), (1,) * len(rest)
    is_earlier = iota(shape=(run, *ones)) <= iota(shape=(run, 1, *ones))
    totals = sum_(where(is_earlier, by_run, 0), axes=(2,))
    if runs > 1:
        before = _running_totals(sum_(section(by_run, 0, 0, runs - 1), axes=(2,)))
        totals += pad(before, widths=((1, 0), (0, 0), (0, 0), *untouched), fill=0)
    return section(reshape(totals, shape=(run * runs, *rest)), 0, 0, length)

"""Counts the arithmetic of matrix products and convolutions, as their formulas state it."""

import math

from singa_like.ir.graph import PICK, Graph, Node
from singa_like.ops.composite import decompose
from singa_like.ops.convolution import conv, conv_filter_gradient, conv_input_gradient
from singa_like.ops.linalg import contract
from singa_like.ops.scan import scan


def product_flops(graph: Graph) -> int:
    """A multiply-add is two."""
    return sum(_flops(node) for node in graph.nodes if node.op is not PICK)


def _flops(node: Node) -> int:
    if node.op is contract:
        return 2 * node.args[0].size * node.shape[-1]
    if node.op is conv:
        return _convolution(node, node.args[1])
    if node.op is conv_input_gradient:
        return _convolution(*node.args)
    if node.op is conv_filter_gradient:
        return _convolution(node.args[1], node)
    if node.op is scan:
        turns: int = node.args[node.attrs["carried"]].shape[0]
        return turns * product_flops(node.attrs["body"])
    parts = decompose(node)
    return product_flops(parts) if parts else 0


def _convolution(result: Node, filters: Node) -> int:
    return 2 * result.size * math.prod(filters.shape[1:])

"""Mixed precision: a pass that narrows the operands of matrix products, and nothing else.

It is applied to each op as that is called, and to its gradient. So where values are rounded never
depends on the mode or on where a flush falls, and backward keeps the precision of forward.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from singa_like.ir.graph import Graph, Node, Op, Types, placeholder
from singa_like.ir.types import FLOAT32, UINT32, bfloat16
from singa_like.ops.attention import attention, attention_gradient
from singa_like.ops.base import Gradients
from singa_like.ops.composite import Results, decompose, expand_all, operand_gradients
from singa_like.ops.convolution import conv, conv_filter_gradient, conv_input_gradient
from singa_like.ops.elementwise import FLOATS, Elementwise, bitcast, equal, to, where
from singa_like.ops.linalg import contract, linear
from singa_like.ops.scan import scan

# How many of each product's leading operands it multiplies. Masks and statistics stay wide.
_FACTORS: dict[Op, int] = {
    **dict.fromkeys((contract, conv, conv_input_gradient, conv_filter_gradient), 2),
    attention: 3,
    attention_gradient: 5,
}


def _ten_bits(x: Node) -> Node:
    rounded = (bitcast(x, dtype=UINT32) + 0x1000) & 0xFFFFE000
    return where(equal(x, x), bitcast(rounded, dtype=FLOAT32), x)


to_tf32 = Elementwise("to_tf32", FLOATS, None, lambda dy, y, x: [dy], formula=_ten_bits)

_ROUNDINGS: dict[str, Callable[[Node], Node]] = {
    "bfloat16": lambda x: to(x, bfloat16()),
    "tf32": to_tf32,
}


def checked_precision(precision: str) -> str | None:
    """None stands for true float32."""
    if precision not in ("float32", *_ROUNDINGS):
        raise ValueError(
            f'the precision must be "float32", "tf32" or "bfloat16", not {precision!r}'
        )
    return precision if precision in _ROUNDINGS else None


def narrow_products(graph: Graph, precision: str) -> Graph:
    """`graph` with the factors of its float32 products rounded. Its types stay as they are."""
    # Kept whole, so that a library can add the bias before it rounds the result.
    factors = _FACTORS | {linear: 3 if precision == "bfloat16" else 2}

    def narrowed(node: Node) -> Node | Sequence[Node]:
        if node.op is scan:
            body = narrow_products(node.attrs["body"], precision)
            return scan(*node.args, **{**node.attrs, "body": body})
        if node.op not in factors or node.dtype != FLOAT32:
            return node
        count = factors[node.op]
        product = node.op(
            *map(_ROUNDINGS[precision], node.args[:count]), *node.args[count:], **node.attrs
        )
        return [to(result, FLOAT32) for result in product.results()]

    def opened(node: Node) -> Graph | None:
        return decompose(node) if node.op.multiplies and node.op not in factors else None

    return expand_all(graph, opened).rewrite(narrowed)


class Narrowed(Op):
    """`op`, with its products taken in `precision`."""

    arithmetic = False

    def __init__(self, op: Op, precision: str) -> None:
        self.name, self.saves_operands = op.name, op.saves_operands
        self.op, self.precision = op, precision

    def result_types(self, operands: Types, attrs: Any) -> Types:
        return self.op.result_types(operands, attrs)

    def expand(self, *operands: Node, **attrs: Any) -> Sequence[Node]:
        inputs = [placeholder(operand.type) for operand in operands]
        graph = Graph(inputs, self.op(*inputs, **attrs).results())
        return narrow_products(graph, self.precision)(*operands)

    def gradient(self, dy: Node, y: Node, *operands: Node, **attrs: Any) -> Gradients:
        inputs = [placeholder(operand.type) for operand in operands]
        seed, results = placeholder(dy.type), Results([placeholder(r.type) for r in y.results()])
        found = operand_gradients(self.op(*inputs, **attrs), seed, results)
        graph = Graph([seed, *results.results(), *inputs], filter(None, found))
        narrowed = iter(narrow_products(graph, self.precision)(dy, *y.results(), *operands))
        return [dx and next(narrowed) for dx in found]


@functools.cache
def in_precision(op: Op, precision: str) -> Op:
    return Narrowed(op, precision)
